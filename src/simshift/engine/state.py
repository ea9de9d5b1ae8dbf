"""The state of a list of shifts: which worlds are in an episode, their clock, and each shift's arrays."""

from collections.abc import Sequence

import numpy as np

from simshift.core.arrays import Floats
from simshift.engine.arrays import Arrays, ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.clock import Clock


class State(Arrays):
    """Everything that changes while shifts run. The array `running` marks the worlds whose episode has begun.

    Attributes:
        shifts: The state of each shift, in the order of the declaration.
    """

    def __init__(self, shifts: Sequence[BoundShift], clock: Clock) -> None:
        super().__init__(running=np.zeros(len(clock.seeds), dtype=bool))
        self.clock = clock
        self.shifts: dict[BoundShift, ShiftState] = {bound: bound.new_state(len(clock.seeds)) for bound in shifts}

    def draws(self) -> dict[str, Floats]:
        """Return copies of the current draws, by label."""
        return {bound.shift.label: state.draws.copy() for bound, state in self.shifts.items()}

    def parts(self) -> dict[str, Arrays]:
        """Return all groups of arrays, by their keys in a checkpoint."""
        shifts = {bound.shift.checkpoint_key: state for bound, state in self.shifts.items()}
        return {"episodes": self, "clock": self.clock, **shifts}
