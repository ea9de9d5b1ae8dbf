"""The unknowns of a fit: one number for each independent draw of the shifts in `vary`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simshift.analysis.fit.subject import SLIDE, Subject
from simshift.analysis.study.swept_draws import possible_draws
from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.simulation import find_simulation
from simshift.core.arrays import Floats, Ints
from simshift.core.draws import SeparateRanges
from simshift.engine.plan import Plan
from simshift.engine.shifts.parameters import ParameterShift
from simshift.formats.native import load_shifts
from simshift.formats.sweeps import Sweep
from simshift.spec.capacity import MOST_UNKNOWNS, check_count
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing, warn
from simshift.spec.params import FIXED_KEYS, FIXED_MODES, FIXED_OPERATIONS, ParameterParams
from simshift.spec.shift import ShiftSpec
from simshift.spec.vocabulary import VOCABULARY

# Positive bounds that are more than this factor apart are searched by their logarithm.
_WIDE = 15
_ADDRESS_KEYS = ("param", "index", "component")
_KEPT_KEYS = {*_ADDRESS_KEYS, "per_entity", "per_component", "stack", "saturate", "resample"}


class Unknown(NamedTuple):
    """One number to fit. It is a draw: a factor, an offset or a value, as `operation` says.

    Attributes:
        nominal: The draw that leaves the model as it is, or comes nearest to that.
        why_inert: The engine's reason why the shift can have no effect, if it has one.
    """

    name: str
    label: str
    param: str
    operation: str
    unit: str
    low: float
    high: float
    nominal: float
    why_inert: str | None


def given_shifts(given: Any) -> list[Shift]:
    """Read shift files, shifts, and ranges such as `dof_damping:=0:1`."""
    specs: list[Any] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str) and "=" in item and not os.path.isfile(item):
            swept = Sweep.read(item).swept
            if "param" not in swept.params:
                raise ShiftError(f"{item!r} is no parameter of the simulator; 'simshift params MODEL' lists those")
            ends = {"operation": FIXED_OPERATIONS[swept.mode], "low": swept.low, "high": swept.high}
            specs.append(ShiftSpec(swept.target, "uniform", {**swept.params, **ends}, name=swept.name))
        else:
            specs += load_shifts(item) if isinstance(item, str | os.PathLike) else [item]
    return check_shifts(specs)


def replayed(shifts: Sequence[Shift]) -> list[Shift]:
    """Return the shifts that a replay can have, at their full strength. Warn of the others."""
    kept, others = [], []
    for shift in shifts:
        parameter = VOCABULARY.get(getattr(shift.params, "param", ""))
        if parameter and parameter.name == "timestep":
            raise ShiftError(
                f"{shift.title}: the time step belongs to the simulator, not to the robot; remove this shift"
            )
        if isinstance(shift.params, ParameterParams) and not (parameter and parameter.is_state):
            kept.append(replace(shift.spec, name=shift.label, schedule=None))
        else:
            others.append(shift.label)
    if others:
        warn(ShiftWarning(f"{listing(others)} changes no parameter of the model, so the logs are replayed without it."))
    if scheduled := [shift.label for shift in shifts if shift.schedule and shift.label not in others]:
        warn(ShiftWarning(f"The logs are replayed with the whole range of {listing(scheduled)}, without a schedule."))
    return check_shifts(kept)


def plan_of(subject: Subject, shifts: Sequence[Shift]) -> Plan:
    """Check shifts against a subject that was built for them."""
    return Plan(MujocoBackend(find_simulation(subject.template, None, None)), shifts)


class _Varied(NamedTuple):
    """A drawn shift. `places` has the shape (entities or 1, components or 1), and names each draw's unknown."""

    bound: ParameterShift
    places: Ints


class Unknowns:
    """Maps *points*, which have a number from 0 to 1 for each unknown, to draws and to shifts."""

    def __init__(self, subject: Subject, shifts: Sequence[Shift]) -> None:
        plan = plan_of(subject, shifts)
        self.rows: list[Unknown] = []
        self._has_slides = bool(subject.positions_of(SLIDE).any())
        self._shifts = {bound.shift.label: bound.shift for bound in plan.shifts}
        self._varied: dict[str, _Varied] = {}
        for bound in plan.model_parameters:
            if isinstance(bound, ParameterShift) and bound.drawn:
                self._add(bound)
        if not self.rows:
            raise ShiftError("there is nothing to fit; give --vary a range, such as dof_damping:=0:1, or a drawn shift")
        check_count("unknowns", len(self.rows), MOST_UNKNOWNS)
        # The results explain an unknown without effect.
        for warning in (warning for warning in plan.warnings if not isinstance(warning, NoEffectWarning)):
            warn(warning)
        self.low, self.high, nominal = np.array([(row.low, row.high, row.nominal) for row in self.rows]).T
        self._is_logarithmic = (self.low > 0) & (self.high > _WIDE * self.low)
        self._ends = self._scaled(self.low), self._scaled(self.high)
        self.start = (self._scaled(np.clip(nominal, self.low, self.high)) - self._ends[0]) / np.ptp(self._ends, axis=0)

    def __len__(self) -> int:
        return len(self.rows)

    def _add(self, bound: ParameterShift) -> None:
        selection, parameter, label = bound.selection, bound.selection.parameter, bound.shift.label
        if bound.asset_ids is not None:
            raise ShiftError(f"{bound.shift.title}: there is nothing between two names, so a 'pick' cannot be fitted")
        ends = bound.rule.ends[:, 0] if isinstance(bound.rule, SeparateRanges) else possible_draws(bound)[:2]
        low, high = (np.broadcast_to(end, bound.grid) for end in ends)
        if (low == high).all():
            return
        if (low == high).any():
            raise ShiftError(f"{bound.shift.title}: one of its ranges is a single number; give that a shift of its own")
        names = selection.groups[bound.per_entity] if isinstance(bound.per_entity, str) else selection.names
        reason = next((str(own) for own in bound.warnings if isinstance(own, NoEffectWarning)), None)
        unit = "×" if bound.operation == "scale" else parameter.unit
        # The vocabulary gives the unit for a hinge, and then that for a slide.
        unit = unit if self._has_slides else unit.partition(" or ")[0]
        places = np.zeros(bound.grid, dtype=np.intp)
        for key in dict.fromkeys(bound.draw_keys.ravel().tolist()):
            shares = bound.draw_keys == np.uint64(key)
            entity, component = np.argwhere(shares)[0]
            name = label + (f"[{names[entity]}]" if bound.grid[0] > 1 else "")
            name += f".{parameter.components[selection.components[component]]}" if bound.grid[1] > 1 else ""
            nominal = float(bound.operation == "scale")
            if bound.operation == "set":
                nominal = selection.nominal[0][np.broadcast_to(shares, selection.shape)].mean()
            places[shares] = len(self.rows)
            numbers = map(float, (low[entity, component], high[entity, component], nominal))
            self.rows.append(Unknown(name, label, parameter.name, bound.operation, unit, *numbers, reason))  # type: ignore[call-arg,arg-type]
        self._varied[label] = _Varied(bound, places)

    def _scaled(self, values: Floats) -> Floats:
        return np.where(self._is_logarithmic, np.log(np.where(self._is_logarithmic, values, 1.0)), values)

    def values(self, points: Floats) -> Floats:
        """Return the unknowns' values at some points."""
        scaled = self._ends[0] * (1 - points) + self._ends[1] * points
        values = np.where(self._is_logarithmic, np.exp(scaled * self._is_logarithmic), scaled)
        return np.where(points >= 1, self.high, np.where(points <= 0, self.low, np.clip(values, self.low, self.high)))

    def draws(self, values: Floats) -> dict[str, Floats]:
        """Return the draws by label for (sets, unknowns) values."""
        return {
            label: values[:, places].reshape(len(values), *bound.draw_shape)
            for label, (bound, places) in self._varied.items()
        }

    def ranged(self, low: Floats, high: Floats) -> list[ShiftSpec]:
        """Return the shifts, with these uniform ranges for the unknowns."""
        return [
            self._uniform(label, low, high) if label in self._varied else own.spec
            for label, own in self._shifts.items()
        ]

    def fixed(self, values: Floats) -> list[ShiftSpec]:
        """Return the shifts that give the unknowns these values."""
        specs = self.ranged(values, values)
        for at, spec in enumerate(specs):
            # Only drawn modes have these two keys.
            if spec.name in self._varied and not {"stack", "saturate"} & spec.params.keys():
                mode, address = FIXED_MODES[spec.params["operation"]], spec.params.keys() & _ADDRESS_KEYS
                params = {key: own for key, own in spec.params.items() if key in address}
                specs[at] = replace(spec, mode=mode, params=params | {FIXED_KEYS[mode]: spec.params["low"]})
        return specs

    def _uniform(self, label: str, low: Floats, high: Floats) -> ShiftSpec:
        bound, places = self._varied[label]
        params = bound.params.model_dump(include=_KEPT_KEYS, exclude_defaults=True) | {"operation": bound.operation}
        if not np.ptp(places):
            places = places[0, 0]
        else:
            # A list would otherwise give every entity and component a draw of its own.
            params["per_entity"] = bound.per_entity
            params |= {"per_component": bound.grid[1] > 1} if bound.selection.shape[1] > 1 else {}
            places = places[:, 0] if bound.selection.shape[1] == 1 else places[0] if len(places) == 1 else places
        params |= {"low": low[places].tolist(), "high": high[places].tolist()}
        return ShiftSpec(bound.shift.spec.target, "uniform", params, seed=bound.shift.spec.seed, name=label)
