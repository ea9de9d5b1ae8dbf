"""The base class of the shifts that write a parameter."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Bools, Floats, Ints
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.clock import Clock
from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule


class WritingShift(BoundShift):
    """A shift that gives one selection its values.

    Its state has the array `multipliers`: the schedule's value in each world at the last write.

    Attributes:
        schedule: The schedule that the values follow, if any.
        stacked_on: The earlier shifts whose values this shift starts from. Each entry is the earlier shift, the rows
            of the shared entities in this shift's selection, and their rows in the earlier shift's selection.
        cautions: Texts that say how the shift's effect differs from its declaration. They are also in `warnings`.
    """

    stacked_on: Sequence[tuple["WritingShift", list[int], list[int]]] = ()
    cautions: Sequence[str] = ()

    def __init__(self, shift: Shift, selection: Selection, draw_shape: tuple[int, ...] = ()) -> None:
        super().__init__(shift, draw_shape)
        self.selection = selection
        self.schedule: Schedule | None = shift.schedule
        self.warnings += selection.warnings

    def new_state(self, num_worlds: int) -> ShiftState:
        return super().new_state(num_worlds).add(multipliers=np.ones(num_worlds))

    def begin(self, state: ShiftState, clock: Clock, worlds: Ints, supplied: Floats | None = None) -> None:
        super().begin(state, clock, worlds, supplied)
        if self.schedule:
            state.multipliers[worlds] = clock.multiplier(self.schedule, worlds)

    @abstractmethod
    def values(self, state: ShiftState, worlds: Ints, earlier: Mapping["WritingShift", Write]) -> Floats:
        """Return the values to write in `worlds`. `earlier` has the writes of the shifts in `stacked_on`."""

    @abstractmethod
    def value_range(self) -> ValueRange:
        """Return the least and the greatest values that this shift can write."""

    @property
    def per_entity(self) -> bool | str:
        """Whether the entities of one world draw independently."""
        return False

    @property
    def num_values(self) -> float:
        """How many different values one number can get."""
        if self.schedule is None or len(set(self.schedule.extremes)) == 1:
            return 1.0
        return 2.0 if self.schedule.type == "step" else np.inf

    @property
    def builds_on_placements(self) -> bool:
        """Whether the values start from those that the task's reset has set, and do not replace them."""
        return False

    def note_placement(self, state: ShiftState, worlds: Ints, placed: Bools, live: Floats) -> None:
        """Record that the task's reset has set the `live` values where `placed` is true."""

    def why_inert(self) -> str | None:
        """Say why no draw can change the values on any simulator, or return `None`."""
        return None


def writes_for(shifts: Sequence[WritingShift], states: Mapping[BoundShift, ShiftState], worlds: Ints) -> list[Write]:
    """Return the current write of each shift. An earlier shift that has no entry in `states` is ignored in stacking."""
    done: dict[WritingShift, Write] = {}
    pending = list(reversed(shifts))
    while pending:
        missing = [other for other, _, _ in pending[-1].stacked_on if other not in done and other in states]
        if missing:
            pending += missing
        elif (bound := pending.pop()) not in done:
            done[bound] = Write(bound.selection, bound.values(states[bound], worlds, done))
    return [done[bound] for bound in shifts]
