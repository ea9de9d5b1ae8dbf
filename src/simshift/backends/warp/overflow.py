"""Remembers the worlds in which a solver has dropped contacts or constraint rows, which its resets forget."""

from typing import Any

import warp as wp

from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftWarning, listing, warn

# MuJoCo Warp's bits for rows, their entries, and broad-phase, narrow-phase and convex contacts.
_MUJOCO_CAPACITIES = wp.constant(0b11111)


@wp.kernel(enable_backward=False)
def _note_flags(flags: wp.array[wp.bool], seen: wp.array[wp.bool]) -> None:
    if flags[wp.tid()]:
        seen[wp.tid()] = True


@wp.kernel(enable_backward=False)
def _note_bits(bits: wp.array[wp.int32], seen: wp.array[wp.bool]) -> None:
    if bits[wp.tid()] & _MUJOCO_CAPACITIES:
        seen[wp.tid()] = True


class Overflows:
    """Watches a solver's own flags: Steel's booleans, or MuJoCo Warp's bits.

    Args:
        flags: `None` for a solver that has no such capacities.
        remedy: How to make room.
    """

    def __init__(self, flags: wp.array | None, remedy: str, num_worlds: int, device: Any) -> None:
        self._flags, self._remedy, self._warned = flags, remedy, False
        self._seen = wp.zeros(num_worlds, dtype=wp.bool, device=device)

    def note(self) -> None:
        """Take the flags over, on the device."""
        if self._flags is not None:
            kernel = _note_flags if self._flags.dtype == wp.bool else _note_bits
            wp.launch(kernel, len(self._seen), [self._flags, self._seen], device=self._seen.device)

    def worlds(self) -> Bools:
        """Return the worlds that have overflowed so far."""
        self.note()
        return self._seen.numpy().copy()

    def take(self) -> Bools:
        """Return those worlds, and forget them."""
        worlds = self.worlds()
        self._seen.zero_()
        if self._flags is not None:
            self._flags.zero_()
        return worlds

    def warn_once(self) -> None:
        """Warn, the first time that there are any."""
        if not self._warned and (worlds := self.worlds()).any():
            self._warned = True
            warn(
                ShiftWarning(
                    f"the solver has dropped contacts or constraint rows in the worlds "
                    f"{listing(worlds.nonzero()[0].tolist())}, so their physics was wrong; {self._remedy}."
                )
            )
