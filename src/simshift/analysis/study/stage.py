"""Plays a batch's episodes: all at once on the fast path, otherwise one after another."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from simshift.analysis.policies.actor import Actor
from simshift.analysis.study.batches import Job
from simshift.envs.cards import make_from_card
from simshift.envs.divergence import DIVERGED
from simshift.envs.layer import layers_of
from simshift.envs.make import bind_actor, make_robust_vec
from simshift.formats.card import Card
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError, silenced
from simshift.spec.shift import ShiftSpec

# Enough to keep the threads busy, and few enough that a kill loses under a minute.
_MOST_WORLDS = 512
_MOST_IN_TURN = 16
_OUR_ARGUMENTS = ("env_id", "num_envs", "shifts", "seed", "num_threads", "autoreset_mode")

# Sees an episode after its reset and after each step: its job's position, and a function that renders it.
Watcher = Callable[[int, Callable[[], Any]], None]


class Episode(NamedTuple):
    """What one episode came to. `success` is `None` where the task reports no such flag."""

    condition: str
    seed: int
    total_reward: float
    length: int
    terminated: bool
    success: bool | None
    diverged: bool
    draws: dict[str, Any]


class Stage:
    """A task under one condition. Each episode starts from `reset(seed=...)`, with the clocks at 0.

    Attributes:
        attacks: Whether a shift needs the policy's differentiable actor.
    """

    def __init__(self, card: Card, condition: Condition, seed: int, num_threads: int | None, **more: Any) -> None:
        self._card = card.model_copy(update={"env_id": condition.env_id or card.env_id})
        self.env_id, self._arguments = self._card.env_id, card.arguments(condition.env_kwargs) | more
        if taken := [key for key in _OUR_ARGUMENTS if key in self._arguments]:
            raise ShiftError(f"env_kwargs: {taken} are not arguments of the task; remove them")
        self._shifts, self._seed, self._num_threads = condition.shifts, seed, num_threads
        # Their actor comes later.
        self._plain = [spec for spec in self._shifts if (spec.target, spec.mode) != ("observation", "adversarial")]
        self.attacks = len(self._plain) < len(self._shifts)

    def alone(self, shifts: Sequence[ShiftSpec] | None = None) -> Any:
        """Build one environment, by default without the attacks. This checks the condition, and issues its warnings."""
        return make_from_card(self._card, self._plain if shifts is None else shifts, self._seed, self._arguments)

    def rehearse(self) -> "Stage":
        """Take a first step, so that a wrong argument shows now, and learn the task's spaces and path."""
        with silenced(), closing(self.alone()) as env:
            self.action_space, self.frame_rate = copy.deepcopy(env.action_space), env.metadata.get("render_fps", 30)
            self.action_space.seed(0)
            try:
                self.first_observation = env.reset()[0]
                env.step(self.action_space.sample())
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise ShiftError(f"{self.env_id} fails with the arguments {self._arguments}: {error!r}") from error
        with silenced(), closing(self._together(1, self._plain)) as envs:
            self.fast = hasattr(envs, "step_running") and self._card.observation is None
            if self.fast and envs.max_episode_steps is None:
                raise ShiftError("episodes would never end; give 'max_episode_steps' under env_kwargs")
        return self

    @property
    def batch_size(self) -> int:
        """The most episodes in a batch."""
        return _MOST_WORLDS if self.fast else _MOST_IN_TURN

    def actor_for(self, policy: Any) -> Actor:
        """Raise `ShiftError` unless the policy fits the task, and the attacks suit both."""
        if self.attacks:
            with silenced():
                self.alone(self._shifts).close()
        return Actor(policy, self.first_observation, self.action_space)

    def _together(self, worlds: int, shifts: Sequence[ShiftSpec]) -> Any:
        options = {"num_threads": self._num_threads, "autoreset_mode": AutoresetMode.DISABLED, **self._arguments}
        return make_robust_vec(self.env_id, worlds, shifts, self._seed, **options)

    def play(self, policy: Any, jobs: Sequence[Job], watch: Watcher | None = None) -> Iterator[Episode]:
        """Yield the episodes as they end."""
        actor = self.actor_for(policy)
        worlds = len(jobs) if self.fast and not actor.stateful else 1
        with silenced():
            env = self._together(worlds, self._shifts) if self.fast else self.alone(self._shifts)
        with closing(env):
            if self.attacks:
                bind_actor(env, policy.actor)
            shifted = layers_of(env)[-1]
            fresh = shifted.state_dict() if worlds < len(jobs) else None
            factors = {label: 1.0 for job in jobs for label in job.pins}
            for first in range(0, len(jobs), worlds):
                if first:
                    shifted.load_state_dict(fresh or {})
                own = jobs[first : first + worlds]
                actor.begin([job.seed for job in own])
                full, pins = (
                    [job._replace(pins=factors | dict(job.pins)) for job in own],
                    {job.condition: job.pins for job in own},
                )
                for episode in (_play_together if self.fast else _play_alone)(env, actor, full, first, watch):
                    foreign = factors.keys() - pins[episode.condition].keys()
                    yield episode._replace(
                        draws={key: draw for key, draw in episode.draws.items() if key not in foreign}
                    )


def _play_together(
    envs: Any, actor: Actor, jobs: Sequence[Job], first: int, watch: Watcher | None
) -> Iterator[Episode]:
    pins = {label: [job.pins[label] for job in jobs] for label in jobs[0].pins}
    observations, info = envs.reset(seed=[job.seed for job in jobs], options={"shifts": pins})
    draws = {label: values for label, values in info["shifts"].items() if not label.startswith("_")}
    playing, totals, length = np.arange(len(jobs)), np.zeros(len(jobs)), 0
    while len(playing):
        for world in playing.tolist() if watch else ():
            watch(first + world, lambda world=world: envs.unwrapped._render([world])[0])  # type: ignore[misc]
        chosen = actor.act(observations[playing], playing)
        actions = np.zeros(envs.action_space.shape, chosen.dtype)
        actions[playing] = chosen
        observations, rewards, terminated, truncated, info = envs.step_running(actions)
        totals += rewards
        length += 1
        ended = (terminated | truncated)[playing]
        for world in playing[ended].tolist():
            own = {label: values[world].tolist() for label, values in draws.items()}
            (name, seed, _), lost = jobs[world], DIVERGED in info and bool(info[DIVERGED][world])
            yield Episode(name, seed, float(totals[world]), length, bool(terminated[world]), None, lost, own)
        playing = playing[~ended]


def _play_alone(env: Any, actor: Actor, jobs: Sequence[Job], first: int, watch: Watcher | None) -> Iterator[Episode]:
    (job,) = jobs
    observation, info = env.reset(seed=job.seed, options={"shifts": job.pins} if job.pins else None)
    draws = {label: np.asarray(value).tolist() for label, value in info["shifts"].items()}
    total, length, success, ended = 0.0, 0, None, False
    while not ended:
        if watch:
            watch(first, env.render)
        observation, reward, terminated, truncated, info = env.step(actor.act([observation], [0])[0])
        total, length, ended = total + float(reward), length + 1, terminated or truncated
        flag = info.get("success", info.get("is_success"))
        if flag is not None:
            success = bool(success) or bool(flag)
    yield Episode(*job[:2], total, length, bool(terminated), success, bool(info.get(DIVERGED)), draws)
