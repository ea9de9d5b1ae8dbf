"""Warns of shifts that make episodes start in an implausible pose, such as a foot inside the floor."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from simshift.adapters.review import Reviewer, StartPose
from simshift.engine.parameters import ParameterShift
from simshift.engine.streams import chain, text_key, to_unit_interval
from simshift.engine.writing import WritingShift, writes_for
from simshift.spec.arrays import Floats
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
        for active, own in zip(shifts, ends, strict=True):
            if own is None:
                draws.append(None)
                continue
            key = np.array([text_key(f"{active.shift.stream}|{trial}")], dtype=np.uint64)
            is_high = to_unit_interval(chain(key, np.arange(own[0].size, dtype=np.uint64))) < 0.5
            draws.append(own[trial] if trial < 2 else np.where(is_high.reshape(own[0].shape), own[1], own[0]))
        yield draws


def warn_of_start_state(reviewer: Reviewer, parameters: Sequence[WritingShift]) -> None:
    """Try the shifts that move geometry at the corners of their ranges, and give a warning to those to blame."""
    shifts = [own for own in parameters if isinstance(own, ParameterShift) and reviewer.moves_geometry(own.selection)]
    if not any(own.reach().changed.any() for own in shifts) or (pose := reviewer.start_pose()) is None:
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
                for active in blamed or shifts[:1]:
                    active.warnings.append(StartStateWarning(f"{when}{problem}. {START_REMEDY}"))
                return


def _problem(pose: StartPose, draws: dict[ParameterShift, Floats | None], end: int) -> str | None:
    """Judge the start under these draws. `end` picks the extreme of each schedule on the training clock."""
    twins: dict[WritingShift, ParameterShift] = {}
    for active, own in draws.items():
        if active.drawn and own is None:
            continue
        twin = twins[active] = copy.copy(active)
        twin.draws, twin.bases = (active.declared_draw if own is None else own)[None], pose.value_of(active.selection)
        twin.beneath = [(twins[other], rows, theirs) for other, rows, theirs in active.beneath if other in twins]
        if schedule := active.schedule:
            twin.multipliers = np.array([schedule.extremes[end] if schedule.clock == "training" else schedule(0)])
    try:
        return pose.problem(writes_for(list(twins.values()), _ONLY_WORLD))
    except ShiftError:
        # These values are valid only beside another shift.
        return None
