"""Plays a condition's episodes: many at once on the fast path, otherwise one after another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from simshift.analysis.actor import Actor
from simshift.envs.make import make_robust_vec
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError

# Enough to keep the threads busy, and few enough that memory does not grow with the episodes.
_MOST_WORLDS = 256
_OUR_ARGUMENTS = ("env_id", "num_envs", "shifts", "seed", "num_threads", "autoreset_mode")


@dataclass(frozen=True)
class Episode:
    """What one episode came to. `success` is `None` where the task reports no such flag."""

    seed: int
    total_reward: float
    length: int
    terminated: bool
    success: bool | None
    draws: dict[str, Any]


class Stage:
    """A task under one condition. Episode `i` starts from `reset(seed=seed + i)`, with the clocks at 0.

    Building one checks the condition against the simulator.
    """

    def __init__(self, task: str, condition: Condition, seed: int, num_threads: int | None) -> None:
        self.env_id = condition.env_id or task
        arguments = condition.env_kwargs or {}
        if taken := [key for key in _OUR_ARGUMENTS if key in arguments]:
            raise ShiftError(f"env_kwargs: {taken} are not arguments of the task; remove them")
        self._seed = seed
        self._make: Callable[[int], Any] = lambda worlds: make_robust_vec(
            self.env_id,
            worlds,
            condition.shifts,
            seed,
            num_threads=num_threads,
            autoreset_mode=AutoresetMode.DISABLED,
            **arguments,
        )
        envs: Any = self._make(1)
        try:
            self.fast = hasattr(envs, "step_running")
            self.action_space = envs.single_action_space
            self.first_observation = envs.reset()[0][0] if self.fast else envs.envs[0].reset()[0]
            limit = envs.max_episode_steps if self.fast else envs.envs[0].spec.max_episode_steps
            if self.fast and limit is None:
                raise ShiftError("episodes would never end; give 'max_episode_steps' under env_kwargs")
        finally:
            envs.close()

    def play(self, actor: Actor, episodes: int) -> Iterator[Episode]:
        """Yield the episodes as they end."""
        worlds = min(episodes, _MOST_WORLDS) if self.fast and not actor.stateful else 1
        envs = self._make(worlds)
        env = envs if self.fast else envs.envs[0]
        try:
            fresh = env.state_dict()
            for first in range(0, episodes, worlds):
                env.load_state_dict(fresh)
                actor.reset()
                if self.fast:
                    yield from _play_together(env, actor, self._seed + first, episodes - first)
                else:
                    yield _play_alone(env, actor, self._seed + first)
        finally:
            envs.close()


def _play_together(envs: Any, actor: Actor, seed: int, wanted: int) -> Iterator[Episode]:
    observations, info = envs.reset(seed=seed)
    draws = {label: values for label, values in info["shifts"].items() if not label.startswith("_")}
    playing = np.arange(envs.num_envs) < wanted
    totals, length = np.zeros(envs.num_envs), 0
    while playing.any():
        chosen = actor.act(observations[playing])
        actions = np.zeros(envs.action_space.shape, chosen.dtype)
        actions[playing] = chosen
        observations, rewards, terminated, truncated, _ = envs.step_running(actions)
        totals += rewards
        length += 1
        for world in ((terminated | truncated) & playing).nonzero()[0].tolist():
            playing[world] = False
            own = {label: values[world].tolist() for label, values in draws.items()}
            yield Episode(seed + world, float(totals[world]), length, bool(terminated[world]), None, own)


def _play_alone(env: Any, actor: Actor, seed: int) -> Episode:
    observation, info = env.reset(seed=seed)
    draws = {label: np.asarray(value).tolist() for label, value in info["shifts"].items()}
    total, length, success = 0.0, 0, None
    while True:
        observation, reward, terminated, truncated, info = env.step(actor.act([observation])[0])
        total, length = total + float(reward), length + 1
        flag = info.get("success", info.get("is_success"))
        if flag is not None:
            success = bool(success) or bool(flag)
        if terminated or truncated:
            return Episode(seed, total, length, bool(terminated), success, draws)
