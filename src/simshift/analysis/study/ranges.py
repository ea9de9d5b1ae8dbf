"""The ranges over which a search may move: from the short form of a sweep, or from the drawn shifts of a file."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from simshift.analysis.study.stage import Stage
from simshift.analysis.study.study import NOMINAL, Study
from simshift.envs.layer import layers_of
from simshift.formats.grid import Condition
from simshift.formats.native import load_shifts
from simshift.formats.sweeps import Knob, Sweep, condition_at
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import ShiftError, ShiftWarning, UnknownParameterError, UnsupportedError, listing, silenced
from simshift.spec.params import FIXED_KEYS, FIXED_MODES, Drawn, Gauss
from simshift.spec.shift import ShiftSpec
from simshift.spec.signal_params import Buffer

_USUAL = ("gravity", "body_mass_inertia", "geom_friction", "actuator_gear")
# How far a Gaussian's range reaches, in standard deviations.
_DEVIATIONS = 2


@dataclass(frozen=True)
class Ranges:
    """Attributes:
    knobs: What varies.
    others: The declared shifts that have no range, which act in every episode.
    arguments: How the command would be given all this.
    """

    knobs: Sequence[Knob]
    others: Sequence[ShiftSpec]
    arguments: Sequence[str]

    @property
    def settings(self) -> dict[str, Any]:
        """What the results keep."""
        knobs = [asdict(knob) | {"unit": knob.unit} for knob in self.knobs]
        return {"parameters": knobs, "shifts": [spec.to_dict() for spec in self.others]}

    @property
    def nominal(self) -> Condition:
        """The condition in which nothing varies."""
        return NOMINAL.model_copy(update={"shifts": list(self.others)})

    def along(self, knob: Knob, value: float) -> Condition:
        """Return the condition in which one knob is turned."""
        fields = condition_at([knob], [value])
        fields["shifts"] = [*self.others, *fields["shifts"]]
        return Condition.model_construct(**fields)

    def at(self, name: str, shares: Sequence[float] | np.ndarray) -> Condition:
        """Return the condition in which each knob stands at a share of its range."""
        pairs = zip(self.knobs, shares, strict=True)
        point = {knob.name: knob.rounded(knob.low + (knob.high - knob.low) * float(share)) for knob, share in pairs}
        shifts = [*self.others, *(knob.at(point[knob.name]) for knob in self.knobs)]
        return Condition.model_construct(name=name, point=point, shifts=shifts)


def ranges_for(study: Study, vary: Any, usual: str) -> Ranges:
    """Read and check the ranges. Without any, the usual four parameters vary over the factors `usual`."""
    items = [f"{name}={usual}" for name in _USUAL] if vary is None else vary
    knobs, arguments = [], []
    others: list[Any] = []
    for item in items if isinstance(items, list | tuple) else [items]:
        is_file = isinstance(item, os.PathLike) or (isinstance(item, str) and ("=" not in item or os.path.isfile(item)))
        arguments += ["--vary", os.fspath(item) if isinstance(item, str | os.PathLike) else "SHIFTS.yaml"]
        if isinstance(item, str) and not is_file:
            knobs.append(Sweep.read(item).knob)
        else:
            others += load_shifts(item) if is_file else [item]
    shifts = _expressible(study, check_shifts(others))
    declared = [_knob_of(study, shift) for shift in shifts]
    kept = [shift.spec for shift, knob in zip(shifts, declared, strict=True) if knob is None]
    ranges = Ranges([*knobs, *filter(None, declared)], kept, arguments)
    names = [knob.name for knob in ranges.knobs if knob.low < knob.high]
    if len(set(names)) < max(1, len(ranges.knobs)):
        given = listing(names) or "none"
        raise ShiftError(f"each thing to vary needs a range and a name of its own, as in gravity=0.5:1.5; got {given}")
    ends = [ranges.along(knob, end) for knob in ranges.knobs for end in (knob.low, knob.high)]
    try:
        # Friction that falls on one geom alone does nothing at one end of its range. The results show that.
        study.check([ranges.nominal, *ends], quietly=True)
    except (UnknownParameterError, UnsupportedError) as error:
        if vary is not None:
            raise
        raise ShiftError(f"the usual parameters are MuJoCo's; name others with --vary. ({error})") from None
    return ranges


def _expressible(study: Study, shifts: Sequence[Shift]) -> list[Shift]:
    """Leave out the optional shifts that the simulator lacks, with their warnings."""
    condition = NOMINAL.model_copy(update={"shifts": [shift.spec for shift in shifts]})
    with closing(Stage(study.card, condition, study.seed, 1).alone()) as env:
        bound = {active.shift.label for layer in layers_of(env) for active in layer._episodes.shifts}
    return [shift for shift in shifts if shift.label in bound or shift.spec.mode == "adversarial"]


def _knob_of(study: Study, shift: Shift) -> Knob | None:
    params = shift.params
    if isinstance(params, Buffer) and params.low < params.high:
        return Knob(shift.label, "latency", "fixed", "steps", params.low, params.high)
    if not isinstance(params, Drawn):
        return None
    ends = params.support
    if isinstance(params, Gauss):
        ends = params.mu - _DEVIATIONS * params.sigma, params.mu + _DEVIATIONS * params.sigma
    low, high = np.clip(ends, *params.clip or ends).tolist()
    if low == high:
        return None
    if params.per_entity or shift.schedule:
        study.note(ShiftWarning(f"{shift.title} is varied as one number for all its entities, and with no schedule."))
    address: Mapping[str, Any] = params.model_dump(include={"param", "index", "component"}, exclude_none=True)
    mode = FIXED_MODES[params.operation]
    return Knob(shift.label, shift.spec.target, mode, FIXED_KEYS[mode], low, high, address)


def centre_of(study: Study, knob: Knob) -> float:
    """Return the value at which a knob changes nothing, or the nearest within its range."""
    centre = float(knob.key == "factor")
    if knob.key == "value" and "param" in knob.params:
        condition = NOMINAL.model_copy(update={"shifts": [knob.at(knob.low)]})
        with silenced(), closing(Stage(study.card, condition, study.seed, 1).alone()) as env:
            active: Any = layers_of(env)[0]._episodes.shifts[0]
            centre = float(active.selection.nominal.mean())
    return knob.rounded(min(max(centre, knob.low), knob.high))
