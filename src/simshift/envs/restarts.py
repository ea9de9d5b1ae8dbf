"""Begins new episodes in some worlds of the fast path. For Gymnasium's tasks, most of that overlaps the physics."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from simshift.backends.mujoco.field_store import BatchStore
from simshift.core.arrays import Ints
from simshift.envs.side_thread import SideThread
from simshift.executors.host.executor import HostExecutor
from simshift.tasks.batched_task import BatchedTask, WorldRandom
from simshift.tasks.gymnasium.base import GymnasiumTask
from simshift.tasks.managed_worlds import ManagedWorlds


class Restarter:
    """Draws and writes the shifts of new episodes, and lets the task write their start states.

    Args:
        generators: Each world's generator for the task, or `None` before its first reset. The list is updated in place.
    """

    def __init__(
        self,
        task: BatchedTask,
        sim: ManagedWorlds,
        executor: HostExecutor,
        store: BatchStore,
        generators: list[np.random.Generator | None],
    ) -> None:
        self._task, self._sim, self._executor, self._store, self._generators = task, sim, executor, store, generators
        self._is_bundled = isinstance(task, GymnasiumTask)
        # A user's task may read any world in its `reward`, and so must not find some of them reset early.
        self._overlaps = self._is_bundled and sim.batch.nthread > 1 and not sim.batch.persistent
        self._thread: SideThread | None = None
        self._has_drawn = self._has_start = False

    def restart(self, worlds: Ints, seeds: Sequence[int | None] | None = None, pins: Any = None) -> None:
        """Begin new episodes, or complete the work that `step_beside` has begun for the same worlds."""
        sim, executor = self._sim, self._executor
        has_drawn, has_start, self._has_drawn, self._has_start = self._has_drawn, self._has_start, False, False
        if has_drawn:
            executor.end_pushes(worlds)
        else:
            if sim.own_parameters.written:
                sim.own_parameters.restore(worlds)
            executor.begin(worlds, seeds, pins)
        if not has_start:
            self._write_start(worlds, seeds)
        executor.after_reset(worlds)
        sim.start(worlds)

    def step_beside(self, stepping: Ints, restarting: Ints) -> np.ndarray:
        """Step some worlds as `ManagedWorlds.step` does, and meanwhile prepare the `restart` of others."""
        self.forget()
        if not self._overlaps or self._executor.has_sources:
            return self._sim.step(stepping, self._task)
        store, postponed = self._store, list[Ints]()
        thread, self._thread = self._thread or SideThread(), None
        store.postponed = postponed
        thread.start(partial(self._prepare, restarting))
        try:
            try:
                diverged = self._sim.step(stepping, self._task)
            finally:
                progress = thread.finish()
        finally:
            store.postponed = None
        # After an interrupt, a new thread is made, because the old one may still hold a result.
        self._thread, (self._has_drawn, self._has_start) = thread, progress
        for worlds in postponed:
            store.set_const(worlds)
        return diverged

    def forget(self) -> None:
        """Drop the work of a `step_beside` whose step has failed before its `restart`."""
        self._has_drawn = self._has_start = False

    def _prepare(self, worlds: Ints) -> tuple[bool, bool]:
        """Do the parts of a restart that only write the worlds' own rows. Return which of the two parts are done."""
        has_drawn = self._executor.begin_prefetched(worlds)
        if has_start := has_drawn and self._sim.clears_by_copy(worlds):
            self._write_start(worlds, None)
        return has_drawn, has_start

    def _write_start(self, worlds: Ints, seeds: Sequence[int | None] | None) -> None:
        generators = []
        for world, seed in zip(worlds.tolist(), seeds or [None] * len(worlds), strict=True):
            generator = self._generators[world]
            if seed is not None or generator is None:
                generator = self._generators[world] = seeding.np_random(seed)[0]
            generators.append(generator)
        self._sim.clear(worlds)
        if self._is_bundled:
            self._task.reset(self._sim, worlds, WorldRandom(generators))
        else:
            self._sim.reset_task(self._task, worlds, WorldRandom(generators))
