"""Measures whether shifts make a task's episodes start in an implausible state."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import mujoco

from simshift.backends.mujoco.model_owners import find_owner
from simshift.backends.mujoco.start_pose import GEOMETRY, Violations, violations_of, worst_violation
from simshift.core.arrays import Floats
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.start_state import extreme_draws
from simshift.envs.layer import executors_of
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import silenced
from simshift.spec.shift import ShiftSpec

# A task's start state is random. So this many episodes are tried, and a problem must appear in most of them.
EPISODES = 3
Start = tuple[mujoco.MjModel, Violations]


def moves_geometry(shifts: ShiftsLike) -> list[ShiftSpec]:
    """Return the shifts that change geometry, and so can make a start state implausible."""
    return [shift.spec for shift in check_shifts(shifts) if getattr(shift.params, "param", None) in GEOMETRY]


def corner_pins(shifts: Sequence[Any]) -> list[dict[str, Floats]]:
    """Return pins at the corners of the ranges of the bound shifts that move geometry. The list may be empty."""
    moving = [
        bound for bound in shifts if isinstance(bound, ParameterShift) and bound.selection.parameter.name in GEOMETRY
    ]
    return [
        {bound.shift.label: draw for bound, draw in zip(moving, draws, strict=True) if draw is not None}
        for draws in (extreme_draws(moving) if moving else ())
    ]


def common_problem(shifted: Sequence[Start], nominal: Sequence[Start]) -> str | None:
    """Compare the starts of episodes with equal seeds. If most shifted starts have a problem, describe the first."""
    problems = [
        worst_violation(*start, nominal_start[1]) for start, nominal_start in zip(shifted, nominal, strict=True)
    ]
    found = list(filter(None, problems))
    return found[0] if 2 * len(found) > len(problems) else None


def start_problem(make: Callable[[Sequence[ShiftSpec]], Any], shifts: ShiftsLike, seed: int = 0) -> str | None:
    """Describe how the shifts make the start state of a MuJoCo task implausible. Return `None` if they do not.

    Args:
        make: Returns a new Gymnasium environment with the given shifts.
        shifts: The shifts to test. Drawn shifts are tried at the corners of their ranges.
    """
    moving = moves_geometry(shifts)
    if not moving:
        return None
    with silenced(), closing(make([])) as plain, closing(make(moving)) as env:
        if find_owner(plain.unwrapped) is None:
            return None
        nominal = _starts(plain, seed, {})
        for pins in corner_pins([bound for executor in executors_of(env) for bound in executor.shifts]):
            if problem := common_problem(_starts(env, seed, pins), nominal):
                return f"at an end of a range, {problem}" if pins else problem
    return None


def _starts(env: Any, seed: int, pins: Mapping[str, Floats]) -> list[Start]:
    starts, owner = [], find_owner(env.unwrapped)
    assert owner
    for episode in range(EPISODES):
        env.reset(seed=seed + episode, options={"shifts": pins} if pins else None)
        starts.append((owner.model, violations_of(owner.model, owner.data)))
    return starts
