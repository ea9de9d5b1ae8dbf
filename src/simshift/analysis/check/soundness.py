"""Measures whether a shift that acts does only what it says: three comparisons with the task as it is."""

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

# A tiny change, as a share of the value or, where that is 0, in the value's own unit.
_TINY = 1e-8
# The least relative difference in the first steps that a tiny change cannot explain.
_JUMP = 1e-4
# From 0, any value of these switches something on.
_SWITCHES = ("actuator_force_limit", "enable_wind", "body_kinematic")
# Any change of these puts the contact in its direct form, which two geoms combine in another way.
_DIRECT_FORM = ("geom_stiffness", "geom_damping")


def start_problem(rollouts: RolloutSet, shifts: Sequence[ShiftSpec]) -> str | None:
    """Say what the shifts make implausible about the start of the episodes, at the corners of their ranges."""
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
    """Say in which fields the shift's greatest values differ from a fresh compile of the user's MJCF with them."""
    review = runner.executor.backend.review
    if not (isinstance(bound, ParameterShift) and review):
        return None
    value_range = bound.value_range(draws=list(bound.quantiles(np.array([0.0, 1.0]))) if bound.drawn else None)
    values = np.where(value_range.high == bound.selection.nominal[0], value_range.low, value_range.high)
    if not (values.size and (fields := fresh_compile.differing_fields(review, bound.selection, values))):
        return None
    return (
        f"a fresh compile of the MJCF with these values gives another {listing(fields)}, which the compiler derives "
        "and a shift leaves alone. Write those numbers out in the MJCF, or give the shifted model a file of its own"
    )


def tiny_shift_problem(rollouts: RolloutSet, bound: Any) -> str | None:
    """Say so if any write of this parameter, however small, moves the first steps far.

    `rollouts` is the one without shifts. A change up and one down then agree with each other, but not with that.
    """
    if not isinstance(bound, ParameterShift) or rollouts.detector.precision is not effects.DOUBLE:
        return None
    name, nominal = bound.selection.parameter.name, bound.selection.nominal[0]
    offsets = _TINY * np.where(nominal == 0, float(name not in _SWITCHES), np.abs(nominal))
    if name in _DIRECT_FORM or not offsets.any():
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
        f"even a change of {_TINY:g} of its value moves the first steps by {jumps.max():.2g}, so writing it disturbs "
        "something else that the task has set. Have the task set that after each reset, or shift another parameter"
    )
