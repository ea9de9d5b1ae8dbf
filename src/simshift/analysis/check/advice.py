"""Explains a verdict, and proposes declarations to try instead. This module does not decide verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simshift.analysis.check.scans import Stretch
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.writing import WritingShift
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning
from simshift.spec.params import Drawn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

# If a shift of the key has no effect, a shift of this related parameter with the same numbers may have one.
_RELATED_PARAMS = {
    "geom_gap": "geom_margin",
    "body_pos": "freejoint_pos",
    "body_pos_xyz": "freejoint_pos",
    "body_inertia": "body_inertia_xyz",
    "geom_size": "geom_size_xyz",
    "geom_friction": "pair_friction",
}
# The key has an effect only if this other parameter is above 0. The number is the value to propose for it.
_PREREQUISITES = {
    "wind": ("air_density", 1.2),
    "wind_power": ("enable_wind", 1),
    "turbulence_power": ("enable_wind", 1),
    "joint_spring_ref": ("joint_stiffness", 1),
    "tendon_rest_length": ("tendon_stiffness", 1),
}
MORE_ROLLOUTS = "Try a --policy, or more --episodes and --steps"
# With fewer episodes or steps than this, rollouts that show no effect are too little evidence for advice.
LEAST_EPISODES, LEAST_STEPS = 4, 100


def has_zero_spread(bound: Any) -> bool:
    """Whether a shift draws with a spread of 0. Some file formats use that to leave a parameter unchanged."""
    if not (isinstance(bound, ParameterShift) and bound.drawn and bound.num_values == 1):
        return False
    return not (bound.shift.schedule or bound.value_range().changed.any() or bound.why_inert())


def known_cause(bound: Any, horizon: int | None) -> str | None:
    """Return the reason why a shift cannot have an effect, if the reason is known without any rollout."""
    for warning in bound.warnings:
        if isinstance(warning, NoEffectWarning):
            return str(warning)
    if frozen := [str(warning) for warning in bound.warnings if "stays at step 0" in str(warning)]:
        return frozen[0]
    schedule = bound.shift.schedule
    if (
        schedule
        and schedule.varies_by_episode_step
        and horizon
        and not np.ptp(schedule(np.arange(min(horizon, 10**6))))
    ):
        return (
            f"its schedule stands still for all {horizon:,} steps. Start the schedule earlier, or use clock: training"
        )
    if isinstance(bound, WritingShift):
        if bound.selection.parameter.is_visual:
            return "it changes images alone, and the task observes no images. Check an environment that observes pixels"
        if not bound.value_range().changed.any():
            return "its values are the nominal ones"
        return ". Also, ".join(bound.cautions) or None
    return None


def situation(bound: Any) -> str | None:
    """If a shift acts only at a limit or in a contact, return a phrase that says this event did not occur."""
    name = bound.selection.parameter.name if isinstance(bound, WritingShift) else ""
    if "limit" in name:
        return "the limit is never reached"
    is_of_contacts = name.startswith(("geom_", "pair_")) and name not in ("geom_mass", "geom_density")
    return "no contact depends on this parameter" if is_of_contacts or name == "friction" else None


def _with(spec: ShiftSpec, **params: Any) -> ShiftSpec:
    fields = fold_keys(spec.params, "params") | params
    return replace(spec, params={key: value for key, value in fields.items() if value is not None})


def narrowed_to(spec: ShiftSpec, names: Sequence[str]) -> ShiftSpec:
    """Return the shift, restricted to the named entities."""
    return _with(spec, index=list(names))


def between(shift: Shift, low: float, high: float) -> ShiftSpec:
    """Return a drawn shift, restricted to a part of its range."""
    # Advice has four significant digits, but a rounded end could exclude the value of a choice.
    if not (isinstance(shift.params, Drawn) and shift.params.distribution().levels is not None):
        low, high = (float(f"{end:.4g}") for end in (low, high))
    keys = shift.params.keys_for_part(low, high) if isinstance(shift.params, Drawn) else {"low": low, "high": high}
    return _with(shift.spec, **keys)


def without_dead_ends(shift: Shift, ends: tuple[float, float], stretches: Sequence[Stretch]) -> list[ShiftSpec]:
    """Remove the inert stretches at the ends of a shift's range. Return the new shift, or `[]` if there is none."""
    low = max([ends[0], *(stretch.high for stretch in stretches if stretch.from_bottom)])
    high = min([ends[1], *(stretch.low for stretch in stretches if stretch.to_top)])
    # Only `clip` narrows an unbounded distribution, and clipping would move all inert draws to the edge.
    is_unbounded = isinstance(shift.params, Drawn) and not shift.params.distribution().is_bounded
    return [between(shift, low, high)] if low < high and (low, high) != ends and not is_unbounded else []


def candidates(bound: Any) -> Iterator[list[ShiftSpec]]:
    """Yield declarations that may have the intended effect of an inert shift. The smallest change comes first."""
    spec, schedule = bound.shift.spec, bound.shift.schedule
    if schedule and schedule.varies_by_episode_step:
        yield [replace(spec, schedule=fold_keys(spec.schedule, "schedule") | {"clock": "training"})]
    if schedule:
        yield [replace(spec, schedule=None)]
    if spec.mode in ("push", "kick"):
        yield [_with(spec, direction="random_x")]
    if not isinstance(bound, ParameterShift):
        return
    name = bound.selection.parameter.name
    if name in _PREREQUISITES:
        needed, value = _PREREQUISITES[name]
        index = {} if bound.selection.parameter.kind == "world" else {"index": bound.params.index}
        yield [ShiftSpec("dynamics", "set", {"param": needed, **index, "value": value}), spec]
    if bound.params.component is not None:
        yield [_with(spec, component=None)]
    if name in _RELATED_PARAMS and name != "geom_friction":
        yield [_with(spec, param=_RELATED_PARAMS[name], component=None)]
    # A factor suits any entity. A value or an offset may suit only the entity that the user chose.
    suits_all = name == "geom_friction" or (bound.operation == "scale" and bound.params.index is None)
    if bound.selection.parameter.kind != "world" and suits_all:
        yield [_with(spec, index="all")]
    if name == "geom_friction":
        yield [_with(spec, param=_RELATED_PARAMS[name], index="all")]
