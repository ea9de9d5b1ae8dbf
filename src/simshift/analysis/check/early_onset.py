"""Rewrites a shift so that its full effect appears within the first steps of a rollout."""

import copy
from dataclasses import replace

import numpy as np

from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule
from simshift.spec.shift import ShiftSpec, origin_of, set_origin
from simshift.spec.validation import fold_keys

# The schedule is evaluated at every step only for episodes with at most this many steps.
_LONGEST = 1_000_000


def with_early_onset(shift: Shift, horizon: int | None) -> list[ShiftSpec]:
    """Return one variant of the shift for each extreme that its schedule reaches within `horizon` steps.

    Each variant has the shift's label, and its schedule jumps to the extreme at step 1. The schedule keeps its clock
    and its value at step 0. So a schedule that is read only at step 0 still has no effect.
    """
    params = _as_often_as_possible(shift.spec.params, shift.spec.mode)
    spec = replace(shift.spec, params=params, name=shift.label)
    set_origin(spec, origin_of(shift.spec))
    if shift.schedule is None or shift.schedule.type == "constant":
        return [spec]
    first = float(shift.schedule(0))
    ends = sorted(set(_extremes(shift.schedule, horizon)) - {first}, key=lambda end: -abs(end)) or [first]
    variants = [copy.copy(spec) for _ in ends]
    for variant, end in zip(variants, ends, strict=True):
        variant.schedule = {"type": "step", "start": first, "end": end, "t1": 1, "clock": shift.schedule.clock}
    return variants


def _extremes(schedule: Schedule, horizon: int | None) -> tuple[float, ...]:
    if schedule.clock == "training" or horizon is None or horizon > _LONGEST:
        return schedule.extremes
    values = schedule(np.arange(horizon))
    return float(values.min()), float(values.max())


def _as_often_as_possible(params: object, mode: str) -> dict[str, object]:
    fields = fold_keys(params, "params")
    if str(fields.get("resample")).strip().removesuffix(".0").isdecimal():
        fields["resample"] = "episode"
    if float(fields.get("probability", 0)):
        # If every reading were lost, no other shift of the observation could show.
        fields["probability"] = max(float(fields["probability"]), 0.5) if mode == "dropout" else 1.0
    return fields
