"""Plays a condition's episodes: many at once on the fast path, otherwise one after another."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from simshift.analysis.policies.actor import Actor
from simshift.envs.cards import make_from_card
from simshift.envs.layer import layers_of
from simshift.envs.make import bind_actor, make_robust_vec
from simshift.formats.card import Card
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError, ShiftWarning
from simshift.spec.shift import ShiftSpec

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

    Attributes:
        attacks: Whether a shift needs the policy's differentiable actor.
    """

    def __init__(self, card: Card, condition: Condition, seed: int, num_threads: int | None) -> None:
        self._card = card.model_copy(update={"env_id": condition.env_id or card.env_id})
        self.env_id, self._arguments = self._card.env_id, card.arguments(condition.env_kwargs)
        if taken := [key for key in _OUR_ARGUMENTS if key in self._arguments]:
            raise ShiftError(f"env_kwargs: {taken} are not arguments of the task; remove them")
        self._shifts, self._seed, self._num_threads = condition.shifts, seed, num_threads
        self.attacks = any((spec.target, spec.mode) == ("observation", "adversarial") for spec in self._shifts)
        # A first step, so that a wrong argument shows now. Attacks are left out: their actor comes later.
        shifts = [spec for spec in self._shifts if (spec.target, spec.mode) != ("observation", "adversarial")]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            with closing(make_from_card(self._card, shifts, seed, self._arguments)) as env:
                self.action_space = copy.deepcopy(env.action_space)
                self.action_space.seed(0)
                try:
                    self.first_observation = env.reset()[0]
                    env.step(self.action_space.sample())
                except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                    raise ShiftError(f"{self.env_id} fails with the arguments {self._arguments}: {error!r}") from error
        with closing(self._together(1, shifts)) as envs:
            self.fast = hasattr(envs, "step_running") and card.observation is None
            if self.fast and envs.max_episode_steps is None:
                raise ShiftError("episodes would never end; give 'max_episode_steps' under env_kwargs")

    def check_attacks(self) -> None:
        """Raise `ShiftError` if the attacks do not suit the task. They matter only to a policy with an actor."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            make_from_card(self._card, self._shifts, self._seed, self._arguments).close()

    def _together(self, worlds: int, shifts: list[ShiftSpec]) -> Any:
        return make_robust_vec(
            self.env_id,
            worlds,
            shifts,
            self._seed,
            num_threads=self._num_threads,
            autoreset_mode=AutoresetMode.DISABLED,
            **self._arguments,
        )

    def play(self, actor: Actor, episodes: int) -> Iterator[Episode]:
        """Yield the episodes as they end."""
        worlds = min(episodes, _MOST_WORLDS) if self.fast and not actor.stateful else 1
        env = (
            self._together(worlds, self._shifts)
            if self.fast
            else make_from_card(self._card, self._shifts, self._seed, self._arguments)
        )
        with closing(env):
            if self.attacks:
                bind_actor(env, actor.policy.actor)
            shifted = layers_of(env)[-1]
            fresh = shifted.state_dict()
            for first in range(self._seed, self._seed + episodes, worlds):
                shifted.load_state_dict(fresh)
                actor.begin(range(first, first + worlds))
                if self.fast:
                    yield from _play_together(env, actor, first, self._seed + episodes - first)
                else:
                    yield _play_alone(env, actor, first)


def _play_together(envs: Any, actor: Actor, seed: int, wanted: int) -> Iterator[Episode]:
    observations, info = envs.reset(seed=seed)
    draws = {label: values for label, values in info["shifts"].items() if not label.startswith("_")}
    playing = np.arange(envs.num_envs) < wanted
    totals, length = np.zeros(envs.num_envs), 0
    while playing.any():
        chosen = actor.act(observations[playing], playing.nonzero()[0])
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
        observation, reward, terminated, truncated, info = env.step(actor.act([observation], [0])[0])
        total, length = total + float(reward), length + 1
        flag = info.get("success", info.get("is_success"))
        if flag is not None:
            success = bool(success) or bool(flag)
        if terminated or truncated:
            return Episode(seed, total, length, bool(terminated), success, draws)
