"""Keeps a forked child away from the thread pools that it inherits: their threads stay in the parent."""

import ctypes
import os
from weakref import WeakSet

from simshift.backends.mujoco.versions import Batch

_threaded: WeakSet[Batch] = WeakSet()
_orphaned: WeakSet[Batch] = WeakSet()


def watch(batch: Batch) -> None:
    """Look after a batch when this process forks."""
    if batch.nthread > 1:
        _threaded.add(batch)


def has_lost_threads(batch: Batch) -> bool:
    """Whether a batch comes from before a fork, so that running it would wait for ever."""
    return batch in _orphaned


def _abandon() -> None:
    for batch in _threaded:
        # Freeing it would wait for its threads. A list would not do: the interpreter frees those as it exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))
        _orphaned.add(batch)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
