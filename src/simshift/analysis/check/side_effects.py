"""Measures whether a shift has side effects.

There are three checks: the start state stays plausible, the edited model equals a fresh compile, and a tiny shift has
only a tiny effect.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.analysis import start_state
from simshift.analysis.check import effects, fresh_compile, scans
from simshift.analysis.check.rollout_set import PROBE, RolloutSet
from simshift.analysis.runners import EpisodeRunner, Pins
from simshift.analysis.start_state import Start
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.start_state import START_REMEDY
from simshift.spec.errors import ShiftError, listing
from simshift.spec.shift import ShiftSpec

# The size of a tiny change. It is relative to the value, or in the value's unit if the value is 0.
_TINY = 1e-8
# The least relative difference in the first steps that a tiny change cannot explain.
_JUMP = 1e-4
# For these parameters, any change from 0 switches a feature on.
_SWITCHES = ("actuator_force_limit", "enable_wind", "body_kinematic")
# Any change of these parameters puts `solref` in its direct form. MuJoCo combines that form of two geoms differently.
_DIRECT_FORM = ("geom_stiffness", "geom_damping")


def start_problem(rollouts: RolloutSet, shifts: Sequence[ShiftSpec]) -> str | None:
    """Describe how the shifts make the start state implausible at the corners of their ranges, or return `None`."""
    if not start_state.moves_geometry(shifts):
        return None
    with rollouts.settings.open([]) as runner:
        nominal = _starts(rollouts, runner, {})
    with rollouts.settings.open(shifts) as runner:
        for pins in start_state.corner_pins(list(runner.bound_shifts.values())) if nominal else ():
            if problem := start_state.common_problem(_starts(rollouts, runner, pins), nominal):
                return f"{'at an end of its range, ' * bool(pins)}{problem}. {START_REMEDY}"
    return None


def _starts(rollouts: RolloutSet, runner: EpisodeRunner, pins: Pins) -> list[Start]:
    starts: list[Start] = []
    for seed in rollouts.settings.seeds[: start_state.EPISODES]:
        runner.reset(
            1, [seed], {label: np.repeat(draw[None], runner.num_worlds, axis=0) for label, draw in pins.items()}
        )
        starts += filter(None, [runner.start()])
    return starts


def fresh_compile_problem(runner: EpisodeRunner, bound: Any) -> str | None:
    """Describe the fields that differ from a fresh compile of the user's MJCF, at the shift's greatest values."""
    review = runner.executor.backend.review
    if not (isinstance(bound, ParameterShift) and review):
        return None
    value_range = bound.value_range(draws=list(bound.quantiles(np.array([0.0, 1.0]))) if bound.drawn else None)
    values = np.where(value_range.high == bound.selection.nominal[0], value_range.low, value_range.high)
    if not (values.size and (fields := fresh_compile.differing_fields(review, bound.selection, values))):
        return None
    return (
        f"a fresh compile of the MJCF with these values gives another {listing(fields)}. The compiler derives these "
        "fields, but a shift does not update them. Set them explicitly in the MJCF, or use a separate file for the "
        "shifted model"
    )


def tiny_shift_problem(rollouts: RolloutSet, bound: Any) -> str | None:
    """Describe the problem if even a tiny write of this parameter causes a large change in the first steps.

    `rollouts` is the rollout set without shifts. The problem exists if a tiny increase and a tiny decrease give almost
    the same rollouts, and both differ clearly from `rollouts`.
    """
    if not isinstance(bound, ParameterShift) or rollouts.detector.precision is not effects.DOUBLE:
        return None
    name, nominal = bound.selection.parameter.name, bound.selection.nominal[0]
    offsets = _TINY * np.where(nominal == 0, float(name not in _SWITCHES), np.abs(nominal))
    if name in _DIRECT_FORM or bound.selection.parameter.is_stepped or not offsets.any():
        return None
    probe = scans.probe_for(bound)
    probe.params["saturate"] = True
    try:
        with rollouts.settings.open([probe], 2) as runner:
            shape = runner.bound_shifts[PROBE].draw_shape
            up, down = rollouts.play(
                runner, [{PROBE: (sign * offsets).reshape(shape)} for sign in (1, -1)], rollouts.short_sequences[0]
            )
    except ShiftError:
        return None
    apart = effects.greatest_gaps(up, down)
    jumps = np.minimum(effects.greatest_gaps(up, rollouts.trace), effects.greatest_gaps(down, rollouts.trace))
    if not (jumps > np.maximum(_JUMP, 1000 * apart)).all():
        return None
    return (
        f"even a change of {_TINY:g} of its value changes the first steps by {jumps.max():.2g}. So writing this "
        "parameter disturbs another value that the task has set. Make the task set that value after each reset, or "
        "shift another parameter"
    )
