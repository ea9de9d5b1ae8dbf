"""The ranges that a search covers. They come from sweeps such as `gravity=0.5:2`, or from drawn shifts."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from simshift.adapters.registry import get_adapter
from simshift.analysis.study.inputs import digest_of
from simshift.analysis.study.study import NOMINAL, Study, why_no_attack
from simshift.analysis.study.swept_draws import swept_draw_of
from simshift.core.formulas import interpolate
from simshift.envs.layer import executors_of
from simshift.formats.grid import Condition
from simshift.formats.native import load_shifts
from simshift.formats.sweeps import Sweep, SweptValue, condition_at
from simshift.spec.checked import check_shifts
from simshift.spec.errors import (
    NoEffectWarning,
    ShiftError,
    UnknownParameterError,
    UnsupportedError,
    listing,
    silenced,
    warn,
)
from simshift.spec.params import Drawn
from simshift.spec.shift import ShiftSpec

_DEFAULT_PARAMETERS = ("gravity", "body_mass_inertia", "geom_friction")


class Entry(NamedTuple):
    """One item in the list of shifts that a search uses.

    Attributes:
        footprint: Identifies the simulator values that the shift writes.
        overrides: Whether the shift overwrites what earlier shifts wrote there, even if its own draw is neutral.
    """

    shift: SweptValue | ShiftSpec
    footprint: frozenset[Hashable] = frozenset()
    overrides: bool = False


@dataclass(frozen=True)
class Ranges:
    """The values that a search varies, and the shifts that it keeps fixed.

    Attributes:
        swept_values: The values that vary.
        entries: The swept values and the shifts without a range, in the order in which an environment composes them.
        arguments: The command-line arguments that give these ranges.
    """

    swept_values: Sequence[SweptValue]
    entries: Sequence[Entry]
    arguments: Sequence[str]

    @property
    def settings(self) -> dict[str, Any]:
        """The description of the ranges that is stored in the results."""
        keys = [*(key.name for key in fields(SweptValue)), "unit"]
        return {
            "parameters": [{key: getattr(swept, key) for key in keys} for swept in self.swept_values],
            "shifts": [entry.shift.to_dict() for entry in self.entries if isinstance(entry.shift, ShiftSpec)],
        }

    @property
    def nominal(self) -> Condition:
        """The condition in which nothing varies."""
        return NOMINAL.model_copy(update={"shifts": self._shifts({})})

    def along(self, swept: SweptValue, value: float) -> Condition:
        """Return the condition in which only `swept` varies, and is set to `value`."""
        keys = condition_at([swept], [value])
        keys["shifts"] = self._shifts({swept.name: value})
        return Condition.model_construct(**keys)

    def at(self, name: str, shares: Sequence[float] | np.ndarray) -> Condition:
        """Return the condition that sets every swept value. A share of 0 is the low end, and 1 is the high end."""
        point = {
            swept.name: _value_at(swept, float(share)) for swept, share in zip(self.swept_values, shares, strict=True)
        }
        return Condition.model_construct(name=name, point=point, shifts=self._shifts(point))

    def _shifts(self, point: Mapping[str, float]) -> list[ShiftSpec]:
        """Return the shifts at a point.

        A swept value that is not in `point` is left out. If it overrides an earlier shift, it gets a factor of 1.
        """
        shifts, written = [], set[Hashable]()
        for shift, footprint, overrides in self.entries:
            if isinstance(shift, ShiftSpec):
                shifts.append(shift)
            elif shift.name in point:
                shifts.append(shift.at(point[shift.name]))
            elif overrides and not written.isdisjoint(footprint):
                shifts.append(ShiftSpec(shift.target, "scale", {**shift.params, "factor": 1.0}, name=shift.name))
            else:
                continue
            written |= footprint
        return shifts


def _value_at(swept: SweptValue, share: float) -> float:
    """Return the value at a share of the range. Discrete levels divide the interval from 0 to 1 into equal parts."""
    if levels := getattr(swept, "levels", ()):
        return float(levels[min(int(share * len(levels)), len(levels) - 1)])
    return swept.rounded(interpolate(swept.low, swept.high, share))


def ranges_for(study: Study, vary: Any, usual: str) -> Ranges:
    """Read and check the ranges. If `vary` is `None`, each default parameter is scaled over the range `usual`."""
    # A robot card's actuators are usually servos, on which a gear also moves the set point.
    motors = "actuator_gear" if study.robot is None else "actuator_strength"
    items = [f"{name}={usual}" for name in (*_DEFAULT_PARAMETERS, motors)] if vary is None else vary
    from_text, arguments = [], []
    specs: list[Any] = []
    for item in items if isinstance(items, list | tuple) else [items]:
        is_file = isinstance(item, os.PathLike) or (isinstance(item, str) and ("=" not in item or os.path.isfile(item)))
        arguments += ["--vary", os.fspath(item) if isinstance(item, str | os.PathLike) else "SHIFTS.yaml"]
        if isinstance(item, str) and not is_file:
            from_text.append(Sweep.read(item).swept)
        else:
            specs += load_shifts(item) if is_file else [item]
    declared = _declared_entries(study, specs)
    swept_values = [*from_text, *(entry.shift for entry in declared if isinstance(entry.shift, SweptValue))]
    ranges = Ranges(swept_values, [*declared, *map(Entry, from_text)], arguments)
    names = [swept.name for swept in swept_values if swept.low < swept.high]
    if len(set(names)) < max(1, len(swept_values)):
        given = listing(names) or "none"
        raise ShiftError(f"each thing to vary needs a range and a name of its own, as in gravity=0.5:1.5; got {given}")
    ends = [ranges.along(swept, end) for swept in swept_values for end in (swept.low, swept.high)]
    try:
        # The ends share most of their warnings, so `_note_cautions` issues those that matter, once.
        study.check([ranges.nominal, *ends], quietly=True)
    except (UnknownParameterError, UnsupportedError) as error:
        if vary is not None:
            raise
        raise ShiftError(f"the usual parameters are MuJoCo's; name others with --vary. ({error})") from None
    _note_cautions(study, from_text)
    for name, policy in study.policy_set.policies.items() if any(study.runner_of(end).attacks for end in ends) else ():
        if reason := why_no_attack(policy):
            raise ShiftError(f"policy {name!r}: {reason}")
    if len(swept_values) > len(from_text):
        study.inputs.add("the shift file", digest_of([shift.spec.to_dict() for shift in check_shifts(specs)]))
    return ranges


def _note_cautions(study: Study, swept_values: Sequence[SweptValue]) -> None:
    """Warn about each range that acts differently than its name says, such as a gear on a servo."""
    for swept in (swept for swept in swept_values if "param" in swept.params):
        end = swept.high if swept.high != centre_of(study, swept) else swept.low
        with study.noting_warnings():
            # A part of a range may have no effect, such as a lower friction on one geom. The results show that.
            warnings.simplefilter("ignore", NoEffectWarning)
            study.runner_of(NOMINAL).make_single([swept.at(end)]).close()


def _declared_entries(study: Study, specs: Sequence[Any]) -> list[Entry]:
    """Bind the shifts to the task, and record their warnings. Skip optional shifts that the simulator lacks."""
    shifts, entries = check_shifts(specs), []
    runner = study.runner_of(NOMINAL.model_copy(update={"shifts": [shift.spec for shift in shifts]}))
    with study.noting_warnings(), closing(runner.make_single()) as env:
        bound: dict[str, Any] = {
            shift.shift.label: shift for executor in executors_of(env) for shift in executor.shifts
        }
        for shift in (shift for shift in shifts if shift.label in bound or shift.spec.mode == "adversarial"):
            swept, notes = swept_draw_of(shift, bound.get(shift.label))
            for note in notes:
                warn(note)
            selection = getattr(bound.get(shift.label), "selection", None)
            footprint = () if selection is None else get_adapter(env).footprint(selection)
            overrides = isinstance(shift.params, Drawn) and not shift.params.stack
            entries.append(Entry(swept or shift.spec, frozenset(footprint), overrides))
    return entries


def centre_of(study: Study, swept: SweptValue) -> float:
    """Return the number at which a swept value changes nothing, clipped to its range."""
    centre = float(swept.key == "factor")
    if swept.key == "value" and "param" in swept.params:
        with silenced(), closing(study.runner_of(NOMINAL).make_single([swept.at(swept.low)])) as env:
            bound: Any = executors_of(env)[0].shifts[0]
            centre = float(bound.selection.nominal.mean())
    return swept.rounded(min(max(centre, swept.low), swept.high))
