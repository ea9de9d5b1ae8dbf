"""Watches the first calls of a vector environment, and decides in how many processes its worlds should run."""

import multiprocessing
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from simshift.envs.workers.proxies import is_data

_TIMED_STEPS = 3
# A worker pays off only if a world's step, and the step of all its worlds, take at least this many seconds.
_LEAST_FOR_WORLD, _LEAST_FOR_PROCESS = 50e-6, 500e-6


def can_fork() -> bool:
    """Whether this process may have workers. Only a fork needs no `__main__` guard and no pickle of the task."""
    return sys.platform == "linux" and os.path.isdir("/proc/self") and not multiprocessing.current_process().daemon


def _resources() -> np.ndarray:
    """Count the open files, Python's threads, and all threads."""
    return np.array([len(os.listdir("/proc/self/fd")), threading.active_count(), len(os.listdir("/proc/self/task"))])


class Trial:
    """Times the first steps, and looks for signs that the worlds share something that a fork would separate.

    Args:
        arguments: What every world's task was built with.

    Attributes:
        seconds: The time of each step so far.
        most_processes: It drops to 1 as soon as such a sign is found.
    """

    def __init__(self, num_worlds: int, most_processes: int, arguments: Mapping[str, Any]) -> None:
        self.seconds: list[float] = []
        self.most_processes = min(most_processes, num_worlds) if can_fork() and is_data(dict(arguments)) else 1
        self._num_worlds, self._arguments = num_worlds, arguments

    def _shared_state(self) -> Any:
        torch = sys.modules.get("torch")
        of_torch = torch and torch.get_rng_state().numpy().tobytes()
        return random.getstate(), pickle.dumps((np.random.get_state(), self._arguments)), of_torch  # noqa: NPY002

    @contextmanager
    def watching(self, call: str) -> Iterator[None]:
        """Watch a `"build"`, `"reset"` or `"step"` for new files or threads, and for use of global generators."""
        if self.most_processes == 1:
            yield
            return
        resources, state, start = _resources(), self._shared_state(), time.perf_counter()
        yield
        if call == "step":
            self.seconds.append(time.perf_counter() - start)
        # Numerical libraries start their own threads at any time, so those count only if each world has got one.
        has_opened = (_resources() - resources >= [1, 1, max(self._num_worlds, os.cpu_count() or 1)]).any()
        if has_opened or (call != "build" and self._shared_state() != state):
            self.most_processes = 1

    def verdict(self) -> int | None:
        """Return the number of processes, this one included, or `None` if more steps must be watched."""
        if self.most_processes == 1:
            return 1
        if len(self.seconds) < _TIMED_STEPS:
            return None
        if (step := min(self.seconds)) < _LEAST_FOR_WORLD * self._num_worlds:
            return 1
        return max(1, min(self.most_processes, int(step / _LEAST_FOR_PROCESS)))
