"""Shares: runs of neighbouring worlds, each stepped by one process. The parent process keeps the first."""

import mmap
import pickle
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from simshift.core.arrays import Bools
from simshift.envs.divergence import copied
from simshift.envs.layer import Options, executors_of
from simshift.envs.workers import proxies
from simshift.envs.workers.process import Worker, dumps

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# The first step in a worker may take this many seconds, plus this multiple of a step in one process.
_FIRST_STEP_SECONDS, _FIRST_STEP_FACTOR = 5.0, 20


def is_made_of_arrays(space: spaces.Space[Any]) -> bool:
    """Whether the values of a space have a fixed size, so that they fit in shared memory."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(is_made_of_arrays, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, _ARRAY_SPACES)


def _rows_of(space: spaces.Space[Any], batch: Any, rows: slice) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _rows_of(part, batch[key], rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_rows_of(part, values, rows) for part, values in zip(space, batch, strict=True))
    return batch[rows]


def _shared_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(1, int(np.prod(shape)) * np.dtype(dtype).itemsize)))


class Share(SyncVectorEnv):
    """Steps some worlds of `whole`, and writes their rows of the observations."""

    def __init__(self, whole: Any, rows: slice, observations: Any) -> None:
        members = whole._members[rows]
        super().__init__([partial(lambda own: own, own) for own in members], False, "same", whole.autoreset_mode)
        self.rows, self._env_obs = rows, whole._env_obs[rows]
        self._observations = _rows_of(whole.single_observation_space, observations, rows)

    def _add_info(self, infos: dict[str, Any], info: dict[str, Any], world: int) -> dict[str, Any]:
        # The parent merges these in the order of the worlds, because the first value of a key decides its type.
        infos.setdefault("entries", []).append((copied(info), self.rows.start + world))
        return infos

    def close_extras(self, **kwargs: Any) -> None:
        """Do nothing, because the members belong to the whole environment."""


def _leave_parent(share: Share, entropy: int) -> None:
    for member in share.envs:
        for executor in executors_of(member):
            executor.state.clock.is_inherited = False
    # A task that turns to NumPy's global generator only later must not get the same numbers in every worker.
    np.random.seed([entropy, share.rows.start])  # noqa: NPY002


def _step(share: Share, actions: Any, waiting: Bools) -> tuple[Any, ...]:
    share._autoreset_envs = waiting
    *arrays, infos = share.step(actions)[1:]
    return infos["entries"], *arrays


def _reset(share: Share, seeds: list[int | None], options: Options, mask: Bools) -> tuple[Any, ...]:
    if not mask.any():
        return ([],)
    return (share.reset(seed=seeds, options=options and {**options, "reset_mask": mask})[1]["entries"],)


def _pickled(share: Share, function: Callable[..., Any], *arguments: Any) -> tuple[bool, Any]:
    """Run a step or a reset. If an `info` cannot be pickled, refer to the objects in it instead."""
    entries, *arrays = function(share, *arguments)
    try:
        return True, dumps((entries, *arrays))
    except Exception:
        return False, (tuple(proxies.export(entry, copies_data=True) for entry in entries), *arrays)


def _map(share: Share, function: Callable[..., Any], calls: Any, kwargs: Any, copies: bool) -> list[Any]:
    named = {key: proxies.resolved(value) for key, value in kwargs.items()}
    results = [function(share.envs[row], *map(proxies.resolved, args), **named) for row, args in calls]
    return results if copies else [proxies.export(result, copies_data=True) for result in results]


def _members(share: Share) -> tuple[Any, ...]:
    return proxies.export(tuple(share.envs), copies_data=False)


def _close(share: Share) -> None:
    for member in share.envs:
        member.close()


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop()


class Shares:
    """The shares of one vector environment, with a worker for each but the first.

    Attributes:
        observations: The observations of all worlds, in memory that the processes share.
    """

    def __init__(self, whole: Any, count: int) -> None:
        space, self._action_space = whole.single_observation_space, whole.single_action_space
        empty: Any = create_empty_array(space, whole.num_envs, _shared_zeros)
        self.observations = concatenate(space, list(iterate(whole.observation_space, whole._observations)), empty)
        edges = [part * whole.num_envs // count for part in range(count + 1)]
        self._shares = [Share(whole, slice(*edges[at : at + 2]), self.observations) for at in range(count)]
        self._workers: list[Worker] = []
        self.stop = weakref.finalize(self, _stop, self._workers)

    def __len__(self) -> int:
        return len(self._shares)

    def first_step(self, actions: Any, waiting: Bools, usual_seconds: float) -> tuple[list[Any], bool]:
        """Start the workers, and step. Return each share's result, and whether the workers can be used.

        A library may fail or hang after a fork. This process still has the worlds as they were, and then steps them.
        """
        calls, others = self._step_arguments(actions, waiting), None
        own = _step(self._shares[0], *calls[0])
        with suppress(Exception):
            timeout = _FIRST_STEP_SECONDS + _FIRST_STEP_FACTOR * usual_seconds
            for share, arguments in zip(self._shares[1:], calls[1:], strict=True):
                self._workers.append(worker := Worker(share, f"worlds {share.rows.start} to {share.rows.stop - 1}"))
                worker.submit(_leave_parent, int(np.random.get_state()[1][0]))  # type: ignore[index]  # noqa: NPY002
                worker.result(timeout)
                worker.submit(_pickled, _step, *arguments)
            others = [self._received(worker, timeout) for worker in self._workers]
        if others is not None:
            return [own, *others], True
        self.stop()
        return [own, *(_step(share, *args) for share, args in zip(self._shares[1:], calls[1:], strict=True))], False

    def step(self, actions: Any, waiting: Bools) -> list[Any]:
        """Return each share's infos with their worlds, and its rewards, terminations and truncations."""
        return self._run(_step, self._step_arguments(actions, waiting))

    def reset(self, seeds: list[int | None], options: Options, mask: Bools) -> list[Any]:
        """Return each share's infos with their worlds, in a tuple."""
        return self._run(_reset, [(seeds[share.rows], options, mask[share.rows]) for share in self._shares])

    def _step_arguments(self, actions: Any, waiting: Bools) -> list[tuple[Any, ...]]:
        return [(_rows_of(self._action_space, actions, share.rows), waiting[share.rows]) for share in self._shares]

    def _run(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        pairs = list(zip(self._workers, calls[1:], strict=True))
        # A function that the workers borrow may keep a state, so it must be called in the order of the worlds.
        in_turn = any(worker.lent for worker in self._workers)
        for worker, arguments in () if in_turn else pairs:
            worker.submit(_pickled, function, *arguments)
        results = [function(self._shares[0], *calls[0])]
        for worker, arguments in pairs:
            if in_turn:
                worker.submit(_pickled, function, *arguments)
            results.append(self._received(worker))
        return results

    @staticmethod
    def _received(worker: Worker, timeout: float | None = None) -> Any:
        is_pickled, result = worker.result(timeout)
        return pickle.loads(result) if is_pickled else proxies.imported(worker, result)

    def map(self, function: Callable[..., Any], calls: dict[int, Any], kwargs: Any, *, copies: bool) -> list[Any]:
        """Return `function(member, *arguments, **kwargs)` for the worlds and arguments in `calls`.

        With `copies`, every result is pickled. Otherwise a result that is not plain data becomes a proxy.
        """
        results = []
        for share, worker in zip(self._shares, [None, *self._workers], strict=True):
            start, stop = share.rows.start, share.rows.stop
            own = [(world - start, args) for world, args in calls.items() if start <= world < stop]
            if worker is None:
                results += [function(share.envs[row], *args, **kwargs) for row, args in own]
            elif own:
                own = [(row, [proxies.argument(worker, value) for value in args]) for row, args in own]
                named = {key: proxies.argument(worker, value) for key, value in kwargs.items()}
                results += [proxies.imported(worker, one) for one in worker.run(_map, function, own, named, copies)]
        return results

    def members(self) -> list[Any]:
        """Return the members of the first share, and a proxy for each other member."""
        remote = [member for worker in self._workers for member in proxies.imported(worker, worker.run(_members))]
        return [*self._shares[0].envs, *remote]

    def close(self) -> None:
        """Close all members, and end the workers."""
        try:
            _close(self._shares[0])
            for worker in self._workers:
                with suppress(Exception):
                    worker.submit(_close)
                    worker.result(_FIRST_STEP_SECONDS)
        finally:
            self.stop()
