"""Warns of shifts that make episodes start in an implausible pose, such as a foot inside the floor."""

from collections.abc import Iterator, Sequence

import numpy as np

from simshift.backends.capabilities import Review, StartPose
from simshift.core.arrays import Floats
from simshift.core.streams import derive_key, text_key, to_unit_interval
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.writing import WritingShift, writes_for
from simshift.spec.errors import ShiftError, StartStateWarning

# The number of corners to try that mix low and high draws. The all-low and all-high corners are tried too.
_NUM_MIXED_CORNERS = 6
# With more shifts than this, they are not tried one by one to find the cause.
_MAX_TESTED_ALONE = 8
_ONLY_WORLD = np.arange(1)
START_REMEDY = (
    "The solver then throws the robot out of that pose. Narrow the range, or change the start to match. To raise a "
    "robot, add a 'translate' of 'freejoint_pos', or of its root's 'body_pos' if it has no free joint"
)


def extreme_draws(shifts: Sequence[ParameterShift]) -> Iterator[list[Floats | None]]:
    """For some corners of the shifts' ranges, yield one draw per shift. A shift that draws nothing gets `None`."""
    ends = [
        bound.quantiles(np.array([0.0, 1.0])) if bound.drawn and not bound.is_frozen_at_nominal else None
        for bound in shifts
    ]
    count = sum(pair[0].size for pair in ends if pair is not None)
    for trial in range({0: 1, 1: 2}.get(count, 2 + _NUM_MIXED_CORNERS)):
        draws: list[Floats | None] = []
        for bound, pair in zip(shifts, ends, strict=True):
            if pair is None:
                draws.append(None)
                continue
            key = np.array([text_key(f"{bound.shift.stream}|{trial}")], dtype=np.uint64)
            is_high = to_unit_interval(derive_key(key, np.arange(pair[0].size, dtype=np.uint64))) < 0.5
            draws.append(pair[trial] if trial < 2 else np.where(is_high.reshape(pair[0].shape), pair[1], pair[0]))
        yield draws


def warn_of_start_state(review: Review, parameters: Sequence[WritingShift]) -> None:
    """Try the shifts that move geometry at the corners of their ranges. Warn of those that cause a bad pose."""
    shifts = [
        bound for bound in parameters if isinstance(bound, ParameterShift) and review.moves_geometry(bound.selection)
    ]
    if not any(bound.value_range().changed.any() for bound in shifts) or (pose := review.start_pose()) is None:
        return
    # With a schedule on the training clock, an episode can start at either extreme of the schedule.
    is_scheduled = any(bound.schedule and bound.schedule.clock == "training" for bound in shifts)
    for draws in extreme_draws(shifts):
        for end in (0, -1) if is_scheduled else (0,):
            drawn = dict(zip(shifts, draws, strict=True))
            if problem := _problem(pose, drawn, end):
                suspects = shifts if len(shifts) <= _MAX_TESTED_ALONE else []
                causes = [bound for bound in suspects if _problem(pose, {bound: drawn[bound]}, end)]
                when = "at an end of its range, " if any(draw is not None for draw in draws) else ""
                when += "" if causes or len(shifts) == 1 else "together with the other shifts, "
                for bound in causes or shifts[:1]:
                    bound.warnings.append(StartStateWarning(f"{when}{problem}. {START_REMEDY}"))
                return


def _problem(pose: StartPose, draws: dict[ParameterShift, Floats | None], end: int) -> str | None:
    """Say what is wrong with the start pose under these draws, or return `None`.

    `end` is 0 or -1. It picks the extreme of each schedule on the training clock.
    """
    shifts = [bound for bound, draw in draws.items() if draw is not None or not bound.drawn]
    states: dict[BoundShift, ShiftState] = {}
    for bound in shifts:
        state, draw = states.setdefault(bound, bound.new_state(1)), draws[bound]
        state.draws[0], state.bases = bound.declared_draw if draw is None else draw, pose.value_of(bound.selection)
        if schedule := bound.schedule:
            state.multipliers[0] = schedule.extremes[end] if schedule.clock == "training" else schedule(0)
    try:
        return pose.problem(writes_for(shifts, states, _ONLY_WORLD))
    except ShiftError:
        # These values are valid only together with another shift.
        return None
