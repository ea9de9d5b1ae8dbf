"""The loops that play episodes to their ends: in many worlds at once, or in a single environment."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from simshift.analysis.mlp import MlpPolicy
from simshift.analysis.policies.actor import Actor
from simshift.analysis.study.batches import Job
from simshift.envs.divergence import DIVERGED
from simshift.spec.errors import ShiftError

# A task without a time limit may end its episodes itself. After so many steps, it is taken not to.
_MOST_UNLIMITED_STEPS = 100_000
GIVE_A_LIMIT = "give 'max_episode_steps' in the task card or under env_kwargs"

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


class _Group:
    """The worlds from `start` up to `stop`, which the policy is given in one call."""

    def __init__(self, actor: Actor, jobs: Sequence[Job], start: int, stop: int) -> None:
        self.actor, self.start, self.stop = copy.copy(actor), start, stop
        self.actor.begin([job.seed for job in jobs[start:stop]])


def _groups(actor: Actor, jobs: Sequence[Job]) -> list[_Group]:
    """A network's rounding depends on the size of its batch, so it gets each condition's worlds by themselves."""
    if not actor.batched or type(actor.policy) is MlpPolicy:
        return [_Group(actor, jobs, 0, len(jobs))]
    runs = [list(run) for _, run in groupby(range(len(jobs)), lambda world: jobs[world].condition)]
    return [_Group(actor, jobs, run[0], run[-1] + 1) for run in runs]


def play_together(envs: Any, actor: Actor, jobs: Sequence[Job], first: int, watch: Watcher | None) -> Iterator[Episode]:
    """Yield an episode for each world as it ends. `first` is the position of the first job in its batch."""
    # A factor that only other conditions have is 1 in a world, and is none of its draws.
    pins = {label: [job.pins.get(label, 1.0) for job in jobs] for label in {key for job in jobs for key in job.pins}}
    observations, info = envs.reset(seed=[job.seed for job in jobs], options={"shifts": pins})
    draws = {label: values for label, values in info["shifts"].items() if not label.startswith("_")}
    groups, playing, totals, length = _groups(actor, jobs), np.arange(len(jobs)), np.zeros(len(jobs)), 0
    while len(playing):
        for world in playing.tolist() if watch else ():
            watch(first + world, lambda world=world: envs.unwrapped._render([world])[0])  # type: ignore[misc]
        parts = np.split(playing, np.searchsorted(playing, [group.stop for group in groups[:-1]]))
        live = [(group, worlds) for group, worlds in zip(groups, parts, strict=True) if len(worlds)]
        groups = [group for group, _ in live]
        chosen = np.concatenate([group.actor.act(observations[worlds], worlds - group.start) for group, worlds in live])
        actions = np.zeros(envs.action_space.shape, chosen.dtype)
        actions[playing] = chosen
        observations, rewards, terminated, truncated, info = envs.step_running(actions)
        totals += rewards
        length += 1
        ended = (terminated | truncated)[playing]
        for world in playing[ended].tolist():
            job, lost = jobs[world], DIVERGED in info and bool(info[DIVERGED][world])
            drawn = {key: values[world].tolist() for key, values in draws.items() if key in job.pins or key not in pins}
            total = float(totals[world])
            yield Episode(job.condition, job.seed, total, length, bool(terminated[world]), None, lost, drawn)
        playing = playing[~ended]


def play_alone(env: Any, actor: Actor, job: Job, position: int, watch: Watcher | None, has_limit: bool) -> Episode:
    """Play one episode. `has_limit` says whether the task has a time limit."""
    observation, info = env.reset(seed=job.seed)
    actor.begin([job.seed])
    draws = {label: np.asarray(value).tolist() for label, value in info["shifts"].items()}
    total, length, success, ended = 0.0, 0, None, False
    while not ended:
        if length >= _MOST_UNLIMITED_STEPS and not has_limit:
            raise ShiftError(
                f"under {job.condition!r}, the episode with the seed {job.seed} has not ended after {length:,} steps, "
                f"and the task has no time limit; {GIVE_A_LIMIT}"
            )
        if watch:
            watch(position, env.render)
        observation, reward, terminated, truncated, info = env.step(actor.act([observation], [0])[0])
        total, length, ended = total + float(reward), length + 1, terminated or truncated
        flag = info.get("success", info.get("is_success"))
        if flag is not None:
            success = bool(success) or bool(flag)
    return Episode(*job[:2], total, length, bool(terminated), success, bool(info.get(DIVERGED)), draws)
