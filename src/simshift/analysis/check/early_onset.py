"""Rewrites a shift so that all that it ever does comes within a rollout's first steps."""

import copy
from dataclasses import replace

import numpy as np

from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule
from simshift.spec.shift import ShiftSpec, origin_of, set_origin
from simshift.spec.validation import fold_keys

# The longest episode whose steps are gone through one by one.
_LONGEST = 1_000_000


def with_early_onset(shift: Shift, horizon: int | None) -> list[ShiftSpec]:
    """Return the shift under its label, once for each far end that its schedule reaches within `horizon` steps.

    The schedule keeps its clock and its value at step 0, so one that is only ever read there stays as dead as it is.
    """
    params = _at_every_chance(shift.spec.params)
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


def _at_every_chance(params: object) -> dict[str, object]:
    fields = fold_keys(params, "params")
    if str(fields.get("resample")).strip().removesuffix(".0").isdecimal():
        fields["resample"] = "episode"
    if float(fields.get("probability", 0)):
        fields["probability"] = 1.0
    return fields
