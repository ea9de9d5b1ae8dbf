"""Detects forked processes that continue with the same random streams.

A fork copies each clock. Before the fork, each clock gets a few bytes of memory that all children share. A child writes
a hash of its stream position there. Another child at the same position then finds its own hash.
"""

import hashlib
import mmap
import os
from typing import Any
from weakref import WeakKeyDictionary

_SLOT_BYTES = 8
# Each clock's shared memory and its offset in that memory, or `None` until the first fork.
_slots: WeakKeyDictionary[Any, tuple[mmap.mmap, int] | None] = WeakKeyDictionary()


def watch(clock: Any) -> None:
    """Register a clock, so that its attribute `is_inherited` is set in each forked child."""
    _slots[clock] = None


def is_taken(clock: Any, position: bytes) -> bool:
    """Record that this child continues an inherited clock from `position`. Return whether another child did so."""
    slot = _slots[clock]
    assert slot is not None
    memory, start = slot
    digest = hashlib.blake2b(position, digest_size=_SLOT_BYTES).digest()
    earlier, memory[start : start + _SLOT_BYTES] = memory[start : start + _SLOT_BYTES], digest
    return earlier == digest


def _share_memory() -> None:
    if new := [clock for clock, slot in list(_slots.items()) if slot is None]:
        memory = mmap.mmap(-1, _SLOT_BYTES * len(new))
        _slots.update({clock: (memory, _SLOT_BYTES * position) for position, clock in enumerate(new)})


def _mark_clocks() -> None:
    for clock, slot in list(_slots.items()):
        clock.is_inherited = slot is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_memory, after_in_child=_mark_clocks)
