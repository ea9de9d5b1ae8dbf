"""What the shifts that write a parameter have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from simshift.adapters.selection import Reach, Selection, Write
from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule


class WritingShift(ActiveShift):
    """A shift that gives one selection its values.

    Attributes:
        schedule: The schedule that the values follow, if any.
        multipliers: Its value in each world at the last write.
        beneath: The earlier shifts whose values this one starts from, with the rows that it shares, its own first.
        cautions: How it acts otherwise than it reads. These are among its warnings too.
    """

    STATE: tuple[str, ...] = ("draws", "multipliers")
    beneath: Sequence[tuple["WritingShift", list[int], list[int]]] = ()
    cautions: Sequence[str] = ()

    def __init__(self, shift: Shift, selection: Selection, num_worlds: int, draw_shape: tuple[int, ...] = ()) -> None:
        super().__init__(shift, num_worlds, draw_shape)
        self.selection = selection
        self.schedule: Schedule | None = shift.schedule
        self.multipliers = np.ones(num_worlds)
        self.warnings += selection.warnings

    def begin(self, clock: Clock, worlds: Ints, pins: Floats | None) -> None:
        super().begin(clock, worlds, pins)
        if self.schedule:
            self.multipliers[worlds] = clock.multiplier(self.schedule, worlds)

    @abstractmethod
    def write_for(self, worlds: Ints, earlier: Mapping["WritingShift", Write] | None = None) -> Write:
        """Return the values that are due in `worlds`. `earlier` has those of the shifts beneath it."""

    @abstractmethod
    def reach(self) -> Reach:
        """Return the range of the values."""

    @property
    def per_entity(self) -> bool | str:
        """Whether the entities of one world draw independently."""
        return False

    @property
    def variety(self) -> float:
        """How many different values one number can get."""
        if self.schedule is None or len(set(self.schedule.extremes)) == 1:
            return 1.0
        return 2.0 if self.schedule.type == "step" else np.inf

    def note_placement(self, worlds: Ints, placed: Bools, live: Floats) -> None:
        """Learn that the task's reset has put `live` values where `placed`."""

    def why_inert(self) -> str | None:
        """Say why no draw can change the values, whatever the simulator."""
        return None


def writes_for(shifts: Sequence[WritingShift], worlds: Ints) -> list[Write]:
    """Return the values that are due from each shift. Those of a shift beneath several others are computed once."""
    done: dict[WritingShift, Write] = {}
    pending = list(reversed(shifts))
    while pending:
        missing = [other for other, _, _ in pending[-1].beneath if other not in done]
        if missing:
            pending += missing
        elif (active := pending.pop()) not in done:
            done[active] = active.write_for(worlds, done)
    return [done[active] for active in shifts]
