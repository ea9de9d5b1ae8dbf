"""Plays the batches of a task off the fast path in forked workers. Each episode is independent of the others there."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch
from simshift.envs.workers.process import Worker
from simshift.envs.workers.trial import Trial

# Workers pay off only if the remaining batches would take this many seconds in one process.
_LEAST_SECONDS = 2.0
# Workers count as stuck if none answers within these seconds plus this multiple of the first batch's time.
_PATIENCE, _PATIENCE_IN_BATCHES = 60.0, 20

Played = Iterator[tuple[Batch, list[Episode]]]


def play_forked(batches: Sequence[Batch], play: Callable[[Batch], list[Episode]], most_processes: int) -> Played:
    """Yield the batches as they finish.

    The first batch runs in this process, and shows whether workers are worthwhile and safe. If a worker fails or is
    stuck, the unfinished batches run in this process too. So an error is raised just as it is without workers.
    """
    trial = Trial(len(batches) - 1, most_processes, {})
    with trial.watching("step"):
        episodes = play(batches[0])
    yield batches[0], episodes
    unfinished = dict(enumerate(batches[1:]))
    if trial.most_processes > 1 and trial.seconds[0] * len(unfinished) >= _LEAST_SECONDS:
        yield from _in_workers(
            unfinished, play, trial.most_processes, _PATIENCE + _PATIENCE_IN_BATCHES * trial.seconds[0]
        )
    for batch in unfinished.values():
        yield batch, play(batch)


def _in_workers(
    unfinished: dict[int, Batch], play: Callable[[Batch], list[Episode]], count: int, patience: float
) -> Played:
    """Yield batches, and remove each from `unfinished`. Return early if a worker fails."""
    waiting, running = deque(unfinished), dict[Any, int]()
    with ExitStack() as stack:
        idle: list[Any] = []
        for _ in range(count):
            idle.append(Worker(lambda key: play(unfinished[key]), "a study"))
            stack.callback(idle[-1].stop)
        while unfinished:
            while idle and waiting:
                worker: Any = idle.pop()
                running[worker] = waiting.popleft()
                worker.submit(_call, running[worker])
            finished = None
            with suppress(Exception):
                worker = wait(list(running), patience)[0]
                finished = worker.result()
            if finished is None:
                return
            idle.append(worker)
            yield unfinished.pop(running.pop(worker)), finished


def _call(play: Callable[[int], list[Episode]], key: int) -> list[Episode]:
    return play(key)
