"""A thread that runs one Python function while the caller is inside the physics, which does not hold Python's lock."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


def _serve(jobs: SimpleQueue[Any], results: SimpleQueue[Any]) -> None:
    while job := jobs.get():
        try:
            results.put((job(), None))
        except BaseException as error:
            results.put((None, error))
        # The job refers to the owner of this thread, which could then never be collected.
        del job


class SideThread:
    """Like a `ThreadPoolExecutor` with one thread, whose futures would cost a good part of the time that is saved."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._results: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=_serve, args=(self._jobs, self._results), name="simshift-resets", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def start(self, job: Callable[[], Any]) -> None:
        """Begin a function."""
        self._jobs.put(job)

    def finish(self) -> Any:
        """Wait for the function, and return its result or raise its error."""
        result, error = self._results.get()
        if error is not None:
            raise error
        return result
