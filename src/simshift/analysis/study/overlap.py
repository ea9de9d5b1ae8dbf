"""Plays two batches at a time, so that one runs its Python while the other runs its physics."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch


def play_overlapped(
    batches: Sequence[Batch], play: Callable[[Batch, Event], list[Episode]]
) -> Iterator[tuple[Batch, list[Episode]]]:
    """Yield the batches as they finish. `play` must return soon after its event is set."""
    stop, pool = Event(), ThreadPoolExecutor(2)
    try:
        # Start with the largest batches, so that both threads finish at about the same time.
        futures = {pool.submit(play, batch, stop): batch for batch in sorted(batches, key=lambda own: -len(own.jobs))}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
