"""Plays the episodes of a study until they end, and records their outcomes."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from threading import Event
from typing import Any

import numpy as np

from simshift.analysis.episode import Episode
from simshift.analysis.policies.actor import Actor
from simshift.analysis.policies.isolation import is_pure
from simshift.analysis.runners import EpisodeRunner, SingleRunner
from simshift.analysis.study.batches import Job
from simshift.core.arrays import Bools, Floats, Ints
from simshift.envs.divergence import DIVERGED
from simshift.spec.errors import ShiftError

# A task without a time limit may end its episodes itself. An episode of this many steps is treated as endless.
_MOST_UNLIMITED_STEPS = 100_000
GIVE_A_LIMIT = "give 'max_episode_steps' in the task card or under env_kwargs"

# Called for a running episode after its reset and after each step. The arguments are the position of its job in the
# batch, the runner, and its world in the runner.
Watcher = Callable[[int, EpisodeRunner, int], None]


class _Group:
    """The worlds in `range(start, stop)`. The policy gets their observations in one call."""

    def __init__(self, actor: Actor, jobs: Sequence[Job], start: int, stop: int) -> None:
        self.actor, self.start, self.stop = copy.copy(actor), start, stop
        self.actor.begin([job.seed for job in jobs[start:stop]])


def _groups(actor: Actor, jobs: Sequence[Job]) -> list[_Group]:
    """Give each condition its own group if the policy is batched. A network's rounding may depend on the batch size."""
    if not actor.batched or is_pure(actor.policy):
        return [_Group(actor, jobs, 0, len(jobs))]
    runs = [list(run) for _, run in groupby(range(len(jobs)), lambda world: jobs[world].condition)]
    return [_Group(actor, jobs, run[0], run[-1] + 1) for run in runs]


def is_number(values: Any, shape: tuple[int, ...]) -> bool:
    """Return whether an entry of `info` is a number, or an array of numbers with this shape."""
    is_numeric = isinstance(values, int | float) or getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
    return is_numeric and np.shape(values) == shape


class _InfoMeans:
    """The mean of each number in `info` over the steps of each world's episode."""

    def __init__(self, num_worlds: int, is_single: bool) -> None:
        self._shape = () if is_single else (num_worlds,)
        # By key: the sum and the count in each world.
        self._sums: dict[str, Floats] = defaultdict(lambda: np.zeros((2, num_worlds)))

    def add(self, info: Mapping[str, Any], playing: Bools) -> None:
        """Add one step's entries."""
        for key, values in info.items():
            if not str(key).startswith("_") and key != DIVERGED and is_number(values, self._shape):
                sums = self._sums[str(key)]
                counts = playing & info.get(f"_{key}", True)
                np.add(sums[0], values, out=sums[0], where=counts)
                sums[1] += counts

    def of(self, world: int) -> dict[str, float]:
        """Return one world's finite means."""
        pairs = {key: sums[:, world].tolist() for key, sums in self._sums.items()}
        return {key: total / count for key, (total, count) in pairs.items() if count and math.isfinite(total)}


def play_episodes(
    runner: EpisodeRunner,
    actor: Actor,
    jobs: Sequence[Job],
    first: int,
    watch: Watcher | None,
    has_limit: bool,
    stop: Event | None = None,
) -> Iterator[Episode]:
    """Play one job in each of the runner's worlds, and yield each episode when it ends.

    Args:
        first: The position of the first job in its batch.
        has_limit: Whether the task has a time limit.
        stop: Once it is set, the remaining episodes are abandoned.
    """
    # If a world's condition lacks a factor that other conditions have, the factor is pinned to 1 in that world.
    # It is left out of the draws that are recorded for that world.
    labels = {label for job in jobs for label in job.pins}
    pins = {label: np.array([job.pins.get(label, 1.0) for job in jobs]) for label in labels}
    observations = runner.reset(len(jobs), [job.seed for job in jobs], pins)
    draws, groups, playing = runner.draws(), _groups(actor, jobs), np.ones(len(jobs), dtype=bool)
    totals, length, success = np.zeros(len(jobs)), 0, None
    means = _InfoMeans(len(jobs), isinstance(runner, SingleRunner))
    while len(worlds := playing.nonzero()[0]) and not (stop and stop.is_set()):
        if length >= _MOST_UNLIMITED_STEPS and not has_limit:
            raise ShiftError(
                f"under {jobs[0].condition!r}, the episode with the seed {jobs[0].seed} has not ended after "
                f"{length:,} steps, and the task has no time limit; {GIVE_A_LIMIT}"
            )
        for world in worlds.tolist() if watch else ():
            watch(first + world, runner, world)  # type: ignore[misc]
        if isinstance(runner, SingleRunner):
            result = runner.step(groups[0].actor.act(observations, [0]), playing)
            if (flag := result.info.get("success", result.info.get("is_success"))) is not None:
                success = bool(success) or bool(flag)
        else:
            result = runner.step(_actions(groups, observations, worlds), playing)
        observations, length = result.observations, length + 1
        totals += result.rewards
        means.add(result.info, playing)
        for world in worlds[result.ended[worlds]].tolist():
            job, outcome = jobs[world], (bool(result.terminated[world]), success, bool(result.diverged[world]))
            drawn = {key: values[world].tolist() for key, values in draws.items() if key in job.pins or key not in pins}
            yield Episode(job.condition, job.seed, float(totals[world]), length, *outcome, drawn, means.of(world))
            playing[world] = False


def _actions(groups: Sequence[_Group], observations: np.ndarray, worlds: Ints) -> np.ndarray:
    """Return the actions of all worlds. The policy acts in `worlds`, group by group, and the other worlds get zeros."""
    parts = zip(groups, np.split(worlds, np.searchsorted(worlds, [group.stop for group in groups[:-1]])), strict=True)
    chosen = np.concatenate(
        [group.actor.act(observations[part], part - group.start) for group, part in parts if len(part)]
    )
    actions = np.zeros((len(observations), *chosen.shape[1:]), chosen.dtype)
    actions[worlds] = chosen
    return actions
