"""The base class of every shift that has been bound to a simulator or to a task's signals."""

from abc import ABC, abstractmethod

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.core.streams import SEQUENCES
from simshift.engine.arrays import ShiftState
from simshift.engine.clock import Clock
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning


def check_whole_pins(pins: Floats, what: str, count: int) -> None:
    """Raise `ShiftError` unless the pins are whole numbers below `count`."""
    if ((pins < 0) | (pins >= count) | (pins != np.floor(pins))).any():
        raise ShiftError(f"the pinned value is {what}: a whole number from 0 to {count - 1}")


def check_sequence_pins(pins: Floats) -> None:
    """Raise `ShiftError` unless the pins are numbers of noise sequences."""
    check_whole_pins(pins, "the number of a noise sequence", SEQUENCES)


def draw_records(num_worlds: int) -> dict[str, np.ndarray]:
    """Return the arrays that record when each world last drew, for a shift that has the key `resample`."""
    return {name: np.zeros(num_worlds, dtype=np.int64) for name in ("drawn_in_episode", "drawn_at_step")}


class BoundShift(ABC):
    """A checked shift together with what it acts on. Everything that changes during a run is in its `ShiftState`.

    Attributes:
        draw_shape: The shape of one world's draw.
        warnings: The warnings found during the build. They are issued after all shifts are known to be valid.
    """

    def __init__(self, shift: Shift, draw_shape: tuple[int, ...] = ()) -> None:
        self.shift, self.draw_shape = shift, draw_shape
        self.warnings: list[ShiftWarning] = []
        schedule = shift.schedule
        if schedule is not None and schedule.ignored_keys:
            self.warnings.append(
                ShiftWarning(f"a {schedule.type!r} schedule ignores {schedule.ignored_keys}; check its 'type'")
            )

    def new_state(self, num_worlds: int) -> ShiftState:
        """Return the shift's state before the first episode. Its draws are NaN."""
        return ShiftState(draws=np.full((num_worlds, *self.draw_shape), np.nan))

    @abstractmethod
    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        """Return the draws for the episodes that begin in `worlds`."""

    def begin(self, state: ShiftState, clock: Clock, worlds: Ints, supplied: Floats | None = None) -> None:
        """Draw for new episodes. Values that a source has `supplied` replace the draws, except where they are NaN."""
        # The shift draws in any case, so that its `resample` counters advance.
        draws = self.draw(state, clock, worlds)
        state.draws[worlds] = draws if supplied is None else np.where(np.isnan(supplied), draws, supplied)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        """Raise `ShiftError` unless these finite (worlds, *draw_shape) values can replace draws."""
        return

    def check_ready(self) -> None:
        """Raise `ShiftError` if something that the user gives after the build is still missing."""
        return

    def titled_warnings(self) -> list[ShiftWarning]:
        """Return the warnings, each with the shift's name."""
        return [
            type(warning)(f"{self.shift.title}{' has no effect' * isinstance(warning, NoEffectWarning)}: {warning}.")
            for warning in self.warnings
        ]

    def warn_of_frozen_schedule(self, remedy: str) -> None:
        """Warn that a schedule on the episode's clock is read only at the episode's start."""
        self.warnings.append(ShiftWarning(f"this is set only at reset, so the schedule stays at step 0; {remedy}"))

    def warn_if_never_on(self) -> None:
        """Warn if the schedule is always 0. Call this for a mode in which a multiplier of 0 turns the shift off."""
        if self.shift.schedule is not None and not any(self.shift.schedule.extremes):
            self.warnings.append(NoEffectWarning("the schedule is always 0; give it a 'type', 'start' and 'end'"))
