"""Records the worlds in which a solver has dropped contacts or constraint rows. A reset clears the solver's flags."""

from typing import Any

import warp as wp

from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftWarning, listing, warn

# MuJoCo Warp's overflow bits for constraint rows, their entries, and broad-phase, narrow-phase and convex contacts.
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
    """Accumulates a solver's overflow flags, which are booleans in Steel and bits in MuJoCo Warp.

    Args:
        flags: The solver's flags, or `None` if it has no buffers that can overflow.
        remedy: Tells the user how to enlarge the buffers.
    """

    def __init__(self, flags: wp.array | None, remedy: str, num_worlds: int, device: Any) -> None:
        self._flags, self._remedy, self._warned = flags, remedy, False
        self._seen = wp.zeros(num_worlds, dtype=wp.bool, device=device)

    def note(self) -> None:
        """Add the solver's current flags to the record, on the device."""
        if self._flags is not None:
            kernel = _note_flags if self._flags.dtype == wp.bool else _note_bits
            wp.launch(kernel, len(self._seen), [self._flags, self._seen], device=self._seen.device)

    def worlds(self) -> Bools:
        """Return the worlds that have overflowed so far."""
        self.note()
        return self._seen.numpy().copy()

    def take(self) -> Bools:
        """Return the worlds that have overflowed so far, and clear the record."""
        worlds = self.worlds()
        self._seen.zero_()
        if self._flags is not None:
            self._flags.zero_()
        return worlds

    def warn_once(self) -> None:
        """Warn if any world has overflowed, unless this has warned before."""
        if not self._warned and (worlds := self.worlds()).any():
            self._warned = True
            warn(
                ShiftWarning(
                    f"the solver has dropped contacts or constraint rows in the worlds "
                    f"{listing(worlds.nonzero()[0].tolist())}, so their physics was wrong; {self._remedy}."
                )
            )
