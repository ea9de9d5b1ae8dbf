"""`send` and `recv`, with which a learner works while the worlds step, and `AsyncPool`, which alternates groups."""

import copy
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from simshift.envs import background
from simshift.envs.layer import Options
from simshift.envs.resets import check_open
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_seed

# Observations, rewards, terminations, truncations and `info`.
Step = tuple[Any, Any, Any, Any, dict[str, Any]]


class Sending:
    """Gives a vector environment the three methods with which EnvPool steps in the background."""

    def async_reset(self: Any, *, seed: Any = None, options: Options = None) -> None:
        """Begin a `reset`. `recv` returns its observations and `info`, with rewards of 0 and no episode ended."""
        check_open(self)
        background.start(self, partial(_reset_as_step, self, seed, options))

    def send(self: Any, actions: Any, env_id: Any = None) -> None:
        """Begin a `step` of all worlds, and return at once. The actions are copied.

        Args:
            env_id: The worlds of the actions, as in `info["env_id"]`. To step some worlds alone, use `AsyncPool`.
        """
        check_open(self)
        if env_id is not None and not np.array_equal(_on_host(env_id), np.arange(self.num_envs)):
            raise ShiftError("send() steps all worlds, in order. To step groups of worlds in turn, use AsyncPool")
        background.start(self, partial(self.step, _snapshot(actions)))

    def recv(self: Any) -> Step:
        """Wait for `send` or `async_reset`, and return what `step` returns, with the worlds in `info["env_id"]`."""
        step: Step = background.finish(self)
        step[4].update(env_id=np.arange(self.num_envs), _env_id=np.ones(self.num_envs, dtype=bool))
        return step


def _reset_as_step(envs: Any, seed: Any, options: Options) -> Step:
    observations, info = envs.reset(seed=seed, options=options)
    zeros = [np.zeros(envs.num_envs, kind) for kind in (np.float64, bool, bool)]
    return observations, *map(getattr(envs, "convert", np.asarray), zeros), info  # type: ignore[return-value]


def _on_host(values: Any) -> Any:
    return values.detach().cpu() if hasattr(values, "detach") else values


def _snapshot(actions: Any) -> Any:
    return copy.deepcopy(_on_host(actions))


class AsyncPool:
    """Steps groups of worlds in the background, so that one group's physics runs during another group's inference.

    `recv` returns the groups in the order in which they were sent, so a run does not depend on timing.

    Args:
        groups: Vector environments with the same spaces, each with any wrappers. Their worlds are numbered in a row.

    Attributes:
        num_envs: The number of worlds in all groups.
    """

    def __init__(self, groups: Sequence[VectorEnv]) -> None:
        self.groups = list(groups) if isinstance(groups, list | tuple) else []
        if not self.groups or not all(isinstance(group, VectorEnv) for group in self.groups):
            raise ShiftError("AsyncPool needs a list of vector environments, such as two from make_robust_vec")
        if len({id(group.unwrapped) for group in self.groups}) < len(self.groups):
            raise ShiftError("each group of an AsyncPool needs its own worlds; call make_robust_vec once for each")
        first = self.groups[0]
        self.single_observation_space = first.single_observation_space
        self.single_action_space = first.single_action_space
        for name in ("single_observation_space", "single_action_space"):
            if any(getattr(group, name) != getattr(first, name) for group in self.groups):
                raise ShiftError(f"the groups of an AsyncPool must have the same {name}")
        ends = np.cumsum([group.num_envs for group in self.groups])
        self.num_envs = int(ends[-1])
        self._worlds = np.split(np.arange(self.num_envs), ends[:-1])
        self._sent: deque[int] = deque()
        self._received: deque[int] = deque()
        self._was_reset = False

    def async_reset(self, *, seed: int | None = None) -> None:
        """Begin a reset of all groups. World `i` gets `seed + i`, as in one large vector environment.

        A first reset without a seed takes the seed with which the first group was made. Otherwise, groups with the
        same seed would run the same episodes.
        """
        if self._sent:
            raise ShiftError("some groups are busy; call recv() for each of them before async_reset()")
        seed = check_seed(seed)
        if seed is None and not self._was_reset:
            seed = getattr(self.groups[0].unwrapped, "_seed", None)
        for group, worlds in zip(self.groups, self._worlds, strict=True):
            Sending.async_reset(group, seed=None if seed is None else seed + int(worlds[0]))
        self._sent, self._received, self._was_reset = deque(range(len(self.groups))), deque(), True

    def send(self, actions: Any, env_id: Any = None) -> None:
        """Begin a step of the group with the worlds `env_id`. The default is the group that has waited longest."""
        waiting = (at for at in self._received if env_id is None or np.array_equal(_on_host(env_id), self._worlds[at]))
        if (group := next(waiting, None)) is None:
            raise ShiftError("send() needs a group that recv() has returned, with the whole of its info['env_id']")
        Sending.send(self.groups[group], actions)
        self._received.remove(group)
        self._sent.append(group)

    def recv(self) -> Step:
        """Wait for the group that was sent first, and return its step, with its worlds in `info["env_id"]`."""
        if not self._sent:
            raise ShiftError("there is nothing to receive; call send(actions) or async_reset() before each recv()")
        group = self._sent.popleft()
        self._received.append(group)
        step = Sending.recv(self.groups[group])
        step[4]["env_id"] = self._worlds[group].copy()
        return step

    def step(self, actions: Any, env_id: Any = None) -> Step:
        """Call `send`, and then `recv`, which returns the next group."""
        self.send(actions, env_id)
        return self.recv()

    def close(self) -> None:
        """Close all groups."""
        for group in self.groups:
            background.stop(group)
            group.close()
