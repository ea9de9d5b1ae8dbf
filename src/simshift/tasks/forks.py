"""Stops a forked child from using the thread pools that it inherits. Their threads exist only in the parent."""

import ctypes
import os
from weakref import WeakSet

from simshift.backends.mujoco.versions import Batch

_threaded: WeakSet[Batch] = WeakSet()
# The ids of batches that are never freed.
_orphaned: set[int] = set()


def watch(batch: Batch) -> None:
    """Register a batch, so that a forked child knows that the batch has lost its threads."""
    if batch.nthread > 1:
        _threaded.add(batch)


def has_lost_threads(batch: Batch) -> bool:
    """Whether a batch was inherited through a fork without its threads. Running it would block forever."""
    return id(batch) in _orphaned


def _mark_inherited_batches() -> None:
    for batch in _threaded:
        # Never free the batch, because that would wait for its threads. A reference in a list is not enough, because
        # the interpreter frees lists when it exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))
        _orphaned.add(id(batch))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_inherited_batches)
