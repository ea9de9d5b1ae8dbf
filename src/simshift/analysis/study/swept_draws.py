"""Turns drawn shifts into swept values. Each value is a possible draw of the shift, and has the same effect."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simshift.formats.sweeps import SweptValue
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning
from simshift.spec.params import FIXED_KEYS, FIXED_MODES, Drawn
from simshift.spec.shift import ShiftSpec
from simshift.spec.signal_params import Buffer
from simshift.spec.validation import fold_keys

_ADDRESS_KEYS = {"param", "index", "component"}
# The keys that say how a draw is applied. The other keys say how it is drawn, and a search picks the values itself.
_APPLICATION_KEYS = {*_ADDRESS_KEYS, "operation", "nominal", "stack", "saturate", "per_entity", "per_component"}


@dataclass(frozen=True)
class SweptDraw(SweptValue):
    """A swept value that keeps the keys of the shift from which it was made.

    Attributes:
        template: The shift without the keys of its distribution.
        levels: The possible values if the shift has buckets or is a choice. Otherwise it is empty.
    """

    template: Any = None
    levels: tuple[float, ...] = field(default=())

    @property
    def is_whole(self) -> bool:
        return bool(self.levels) or super().is_whole

    def rounded(self, value: float) -> float:
        if self.levels:
            return min(self.levels, key=lambda level: abs(level - value))
        return min(max(super().rounded(value), self.low), self.high)

    def at(self, value: float) -> ShiftSpec:
        numbers: dict[str, Any] = {
            "scale": {"factor": value},
            "choice": {"values": [value]},
            "buffer": {"low": value, "high": value},
        }
        spec: ShiftSpec = replace(self.template, params=self.template.params | numbers[self.template.mode])
        return spec


def swept_draw_of(shift: Shift, bound: Any) -> tuple[SweptDraw | None, list[ShiftWarning]]:
    """Return the swept value of a shift, and warnings for the user. A shift without a range gives `None`.

    `bound` is the same shift after the engine has bound it to the task.
    """
    params = shift.params
    if isinstance(params, Buffer) and params.low < params.high:
        template = replace(shift.spec, params=fold_keys(shift.spec.params, "params"), name=shift.label)
        return SweptDraw(shift.label, "latency", "fixed", "steps", params.low, params.high, {}, template), []
    if not isinstance(params, Drawn):
        return None, []
    if params.separate_ends or bound.asset_ids is not None:
        return None, [ShiftWarning(f"{shift.title} is not one range, so it is drawn in each episode, and not varied.")]
    notes = []
    if (schedule := shift.schedule) and schedule.clock == "training" and len(set(schedule.extremes)) > 1:
        notes.append(
            f"{shift.title} has a schedule on the training clock, which is at 0 when each episode of a study begins. "
            f"Its multiplier is {float(schedule(0)):g} there. Remove the schedule to search its whole range."
        )
    low, high, levels = possible_draws(bound)
    if low == high:
        return None, [*map(ShiftWarning, notes)]
    if bound.draw_shape:
        notes.append(f"{shift.title} is varied as one number for all its entities and components.")
    address, mode = params.model_dump(include=_ADDRESS_KEYS, exclude_none=True), FIXED_MODES[params.operation]
    template = _template(shift, params, bound)
    swept = SweptDraw(shift.label, shift.spec.target, mode, FIXED_KEYS[mode], low, high, address, template, levels)
    return swept, [*map(ShiftWarning, notes)]


def possible_draws(bound: Any) -> tuple[float, float, tuple[float, ...]]:
    """Return the least and the greatest draw at the start of training, and all possible draws if they are discrete."""
    # An unbounded distribution is truncated to the draws that are valid for every entity.
    rule = bound.rule.truncated_to((np.max(bound.rule.valid[0]), np.min(bound.rule.valid[1])))
    levels = rule.distribution.levels
    draws = np.array(rule.distribution.typical_range) if levels is None else levels
    draws = np.clip(np.clip(draws, *rule.valid), *rule.declared_range)
    if bound.range_schedule:
        draws = rule.weaken(draws, bound.range_schedule.at_reset(0))
    if rule.buckets and levels is None:
        draws = np.linspace(draws[0], draws[-1], 4 * rule.buckets)
    draws = np.unique(rule.snap(draws))
    return float(draws[0]), float(draws[-1]), tuple(draws.tolist()) if rule.buckets or levels is not None else ()


def _template(shift: Shift, params: Drawn, bound: Any) -> ShiftSpec:
    """Return a `scale` shift if that has the same effect as the drawn shift, or else a `choice` shift for one value."""
    schedule = None if bound.range_schedule else shift.spec.schedule
    if params.operation == "scale" and not (params.stack or params.saturate or schedule):
        mode, keys = "scale", params.model_dump(include=_ADDRESS_KEYS, exclude_none=True)
    else:
        mode, keys = "choice", params.model_dump(include=_APPLICATION_KEYS, exclude_defaults=True)
        keys |= {} if bound.draw_shape else {"per_component": False}
    return ShiftSpec(shift.spec.target, mode, keys, schedule, name=shift.label)
