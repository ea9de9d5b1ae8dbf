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
from simshift.envs.make import build_pipeline
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import silenced
from simshift.spec.shift import ShiftSpec

# Tasks draw their start. A problem counts if it shows in most of so many episodes.
EPISODES = 3
Start = tuple[mujoco.MjModel, Violations]


def moves_geometry(shifts: ShiftsLike) -> list[ShiftSpec]:
    """Return those of the shifts that can spoil a start."""
    return [shift.spec for shift in check_shifts(shifts) if getattr(shift.params, "param", None) in GEOMETRY]


def corner_pins(shifts: Sequence[Any]) -> list[dict[str, Floats]]:
    """Return pins at the corners of the ranges of those bound shifts that move geometry; none if there is none."""
    moving = [own for own in shifts if isinstance(own, ParameterShift) and own.selection.parameter.name in GEOMETRY]
    return [
        {own.shift.label: draw for own, draw in zip(moving, draws, strict=True) if draw is not None}
        for draws in (extreme_draws(moving) if moving else ())
    ]


def common_problem(shifted: Sequence[Start], nominal: Sequence[Start]) -> str | None:
    """Compare the starts of equally seeded episodes, and describe the first if most of them are spoiled."""
    problems = [worst_violation(*ours, theirs[1]) for ours, theirs in zip(shifted, nominal, strict=True)]
    found = list(filter(None, problems))
    return found[0] if 2 * len(found) > len(problems) else None


def start_problem(task_factory: Callable[[], Any], shifts: ShiftsLike, seed: int = 0) -> str | None:
    """Say what the shifts make implausible about the start of a MuJoCo task's episodes, or return `None`.

    Args:
        task_factory: Returns a new Gymnasium environment without shifts.
        shifts: Drawn ones are tried at the corners of their ranges.
    """
    moving = moves_geometry(shifts)
    if not moving:
        return None
    with silenced(), closing(task_factory()) as plain, closing(task_factory()) as other:
        if find_owner(plain.unwrapped) is None:
            return None
        env, nominal = build_pipeline(other, moving, seed), _starts(plain, seed, {})
        for pins in corner_pins([bound for executor in executors_of(env) for bound in executor.shifts]):
            if problem := common_problem(_starts(env, seed, pins), nominal):
                return f"at an end of a range, {problem}" if pins else problem
    return None


def _starts(env: Any, seed: int, pins: Mapping[str, Floats]) -> list[Start]:
    starts, host = [], find_owner(env.unwrapped)
    assert host
    for episode in range(EPISODES):
        env.reset(seed=seed + episode, options={"shifts": pins} if pins else None)
        starts.append((host.model, violations_of(host.model, host.data)))
    return starts
