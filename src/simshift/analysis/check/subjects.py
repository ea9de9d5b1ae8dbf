"""Turns the task or simulator to check into an `Opener`, a function that builds it with a list of shifts."""

from collections.abc import Callable, Sequence
from typing import Any

from simshift.adapters.registry import get_adapter
from simshift.analysis.runners import EpisodeRunner, ManualRunner, runner_for
from simshift.envs.task_factory import TaskFactory, task_factory
from simshift.randomizer import Randomizer
from simshift.spec.shift import ShiftSpec

# The arguments are the shifts, and the number of worlds that the caller can use.
Opener = Callable[[Sequence[ShiftSpec], int], EpisodeRunner]
# The pipeline's seed. Each episode also has a seed of its own.
_SEED = 0


def opener_for(subject: Any, data: Any, timestep: float, threads: int | None) -> Opener:
    """Return the function that builds a task, or a bare simulator, with some shifts."""
    if factory := task_factory(subject):
        return task_opener(factory, threads)
    adapter = get_adapter(subject, data=data)
    return lambda shifts, _: ManualRunner(Randomizer(adapter, shifts, _SEED), adapter.motion(timestep))


def task_opener(factory: TaskFactory, threads: int | None) -> Opener:
    """Like `opener_for`, but for a `TaskFactory`."""
    # Reading `is_batched` builds the task, so a wrong name or argument is reported now.
    _ = factory.is_batched
    return lambda shifts, num_worlds: runner_for(factory, shifts, num_worlds, _SEED, threads)
