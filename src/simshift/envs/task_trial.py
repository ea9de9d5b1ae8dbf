"""Runs a `BatchedTask` once during the build, and keeps a reset of some worlds from affecting `observe` in others."""

import copy
from typing import Any

import numpy as np

from simshift.core.arrays import Bools
from simshift.envs.dict_observations import packed
from simshift.envs.divergence import copied
from simshift.spec.errors import ShiftError
from simshift.tasks.batched_task import BatchedTask, WorldRandom
from simshift.tasks.managed_worlds import ManagedWorlds

_PROBED_STEPS = 3


def try_methods(task: BatchedTask, sim: ManagedWorlds, actions: np.ndarray) -> Any:
    """Run the methods of a step once, and return the observations. This binds the fields that the methods read."""
    task.act(sim, actions)
    if task.acts_in_physics_steps:
        task.before_physics_step(sim, 0)
    task.reset_info(sim)
    observations, rewards = copied(task.observe(sim)), task.reward(sim, actions)
    shapes = {
        "observe": packed(observations).shape[:1],
        "reward": np.shape(rewards[0] if isinstance(rewards, tuple) else rewards),
        "terminated": np.shape(task.terminated(sim)),
    }
    for method, shape in shapes.items():
        if shape != (len(actions),):
            raise ShiftError(f"{type(task).__name__}.{method} must return an array with one entry for each world")
    return observations


def try_users_task(task: BatchedTask, sim: ManagedWorlds, actions: np.ndarray) -> tuple[Any, bool]:
    """Reset and try a copy of the task, so that the task's own counters and generators do not advance.

    Returns:
        The observations, and whether an extra call of `observe` changes the task's later observations.
    """
    worlds = np.arange(len(actions))
    try:
        trial = _copy_of(task)
        sim.reset_task(trial, worlds, WorldRandom([np.random.default_rng(0)] * len(worlds)))
    except Exception:
        # The task cannot be copied, or its reset needs something that comes after the build, such as ADR's values.
        # If the methods fail too, the traceback shows both errors.
        return _try_in_place(task, sim, actions), False
    sim.start(worlds)
    result = try_methods(trial, sim, actions), len(worlds) > 1 and _shares_memory(trial, sim)
    sim.clear(worlds)
    return result


def _try_in_place(task: BatchedTask, sim: ManagedWorlds, actions: np.ndarray) -> Any:
    try:
        return try_methods(task, sim, actions)
    except AttributeError:
        worlds = np.arange(len(actions))
        sim.reset_task(task, worlds, WorldRandom([np.random.default_rng(0)] * len(worlds)))
        sim.start(worlds)
        return try_methods(task, sim, actions)


def observe_some(task: BatchedTask, sim: ManagedWorlds, others: Bools) -> np.ndarray:
    """Call `observe` for worlds that have been reset between two steps of the `others`.

    `observe` runs on all worlds, and may update the task's arrays. So this function restores the rows of the `others`
    in each array that has one row per world.
    """
    attributes = vars(task)
    before = {name: (array, array[others]) for name, array in attributes.items() if _has_rows(array, len(others))}
    observations = packed(task.observe(sim)).copy()
    for name, (earlier, rows) in before.items():
        array = attributes.get(name)
        if isinstance(array, np.ndarray) and array.shape == earlier.shape and array[others].tobytes() != rows.tobytes():
            # A new array may be a view of the simulation, which must not be written.
            attributes[name] = array = array if array is earlier else array.copy()
            array[others] = rows
    return observations


def _has_rows(value: Any, count: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:1] == (count,)


def _shares_memory(task: BatchedTask, sim: ManagedWorlds) -> bool:
    """Whether `observe` keeps state that `observe_some` cannot restore, such as a queue or a generator."""
    other, everyone = _copy_of(task), np.ones(len(sim.qpos), dtype=bool)
    for step in range(_PROBED_STEPS):
        sim.qpos[...] += 1e-3
        sim.qvel[...] += 1e-3
        sim.start(everyone.nonzero()[0])
        if packed(task.observe(sim)).tobytes() != packed(other.observe(sim)).tobytes():
            # Copies that differ before any extra call use a global generator. The test then shows nothing.
            return step > 0
        observe_some(other, sim, everyone)
    return False


def _copy_of(task: BatchedTask) -> BatchedTask:
    return copy.deepcopy(task, {id(task.model): task.model})
