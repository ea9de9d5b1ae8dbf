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

# Beside all draws at their least and all at their greatest, so many mixtures of the two are tried.
_MIXTURES = 6
# Among more shifts than this, none is singled out.
_MOST_BLAMED = 8
_ONLY_WORLD = np.arange(1)
START_REMEDY = (
    "The solver then throws the robot out of that pose. Narrow the range, or change the start to match. To raise a "
    "robot, add a 'translate' of 'freejoint_pos', or of its root's 'body_pos' if it has no free joint"
)


def extreme_draws(shifts: Sequence[ParameterShift]) -> Iterator[list[Floats | None]]:
    """Yield a draw for each shift at corners of their ranges; `None` stands for a shift that draws nothing."""
    ends = [
        own.quantiles(np.array([0.0, 1.0])) if own.drawn and not own.is_frozen_at_nominal else None for own in shifts
    ]
    count = sum(own[0].size for own in ends if own is not None)
    for trial in range({0: 1, 1: 2}.get(count, 2 + _MIXTURES)):
        draws: list[Floats | None] = []
        for bound, own in zip(shifts, ends, strict=True):
            if own is None:
                draws.append(None)
                continue
            key = np.array([text_key(f"{bound.shift.stream}|{trial}")], dtype=np.uint64)
            is_high = to_unit_interval(derive_key(key, np.arange(own[0].size, dtype=np.uint64))) < 0.5
            draws.append(own[trial] if trial < 2 else np.where(is_high.reshape(own[0].shape), own[1], own[0]))
        yield draws


def warn_of_start_state(review: Review, parameters: Sequence[WritingShift]) -> None:
    """Try the shifts that move geometry at the corners of their ranges, and give a warning to those to blame."""
    shifts = [own for own in parameters if isinstance(own, ParameterShift) and review.moves_geometry(own.selection)]
    if not any(own.value_range().changed.any() for own in shifts) or (pose := review.start_pose()) is None:
        return
    # A schedule on the training clock has each of its ends in force at some episode's start.
    is_scheduled = any(own.schedule and own.schedule.clock == "training" for own in shifts)
    for draws in extreme_draws(shifts):
        for end in (0, -1) if is_scheduled else (0,):
            drawn = dict(zip(shifts, draws, strict=True))
            if problem := _problem(pose, drawn, end):
                suspects = shifts if len(shifts) <= _MOST_BLAMED else []
                blamed = [own for own in suspects if _problem(pose, {own: drawn[own]}, end)]
                when = "at an end of its range, " if any(own is not None for own in draws) else ""
                when += "" if blamed or len(shifts) == 1 else "together with the other shifts, "
                for bound in blamed or shifts[:1]:
                    bound.warnings.append(StartStateWarning(f"{when}{problem}. {START_REMEDY}"))
                return


def _problem(pose: StartPose, draws: dict[ParameterShift, Floats | None], end: int) -> str | None:
    """Judge the start under these draws. `end` picks the extreme of each schedule on the training clock."""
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
        # These values are valid only beside another shift.
        return None
