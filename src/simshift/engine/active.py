"""What every shift has once it is bound to a simulator."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from simshift.engine.clock import Clock
from simshift.engine.streams import SEQUENCES
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning


def check_whole_pins(pins: Floats, what: str, count: int) -> None:
    """Raise `ShiftError` unless the pins are whole numbers below `count`."""
    if ((pins < 0) | (pins >= count) | (pins != np.floor(pins))).any():
        raise ShiftError(f"the pinned value is {what}: a whole number from 0 to {count - 1}")


def check_sequence_pins(pins: Floats) -> None:
    """Raise `ShiftError` unless the pins are numbers of noise sequences."""
    check_whole_pins(pins, "the number of a noise sequence", SEQUENCES)


class ActiveShift(ABC):
    """A shift, with the draw that is in force in each world.

    Attributes:
        draws: (worlds, *draw_shape); NaN before a world's first episode.
        warnings: Found at build, and issued once all shifts are known to be valid.
    """

    # The array attributes that a checkpoint keeps.
    STATE: tuple[str, ...] = ("draws",)
    # Those of them whose second axis may have grown.
    RESIZABLE: ClassVar[tuple[str, ...]] = ()

    def __init__(self, shift: Shift, num_worlds: int, draw_shape: tuple[int, ...] = ()) -> None:
        self.shift = shift
        self.draw_shape = draw_shape
        self.draws = np.full((num_worlds, *draw_shape), np.nan)
        self.warnings: list[ShiftWarning] = []
        schedule = shift.schedule
        if schedule is not None and schedule.ignored_keys:
            self.warnings.append(
                ShiftWarning(f"a {schedule.type!r} schedule ignores {schedule.ignored_keys}; check its 'type'")
            )

    def titled_warnings(self) -> list[ShiftWarning]:
        """Return the warnings, each with the shift's name."""
        return [
            type(warning)(f"{self.shift.title}{' has no effect' * isinstance(warning, NoEffectWarning)}: {warning}.")
            for warning in self.warnings
        ]

    def warn_of_frozen_schedule(self, remedy: str) -> None:
        """Note a schedule on the episode's clock that is read only when the episode begins."""
        self.warnings.append(ShiftWarning(f"this is set only at reset, so the schedule stays at step 0; {remedy}"))

    def warn_if_never_on(self) -> None:
        """Note a schedule that is always 0, for a mode in which 0 means no shift."""
        if self.shift.schedule is not None and not any(self.shift.schedule.extremes):
            self.warnings.append(NoEffectWarning("the schedule is always 0; give it a 'type', 'start' and 'end'"))

    @abstractmethod
    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        """Return the draws for the episodes that begin in `worlds`."""

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        """Raise `ShiftError` unless finite (worlds, *draw_shape) values can stand in for draws."""
        return

    def check_ready(self) -> None:
        """Raise `ShiftError` if something that is given after the build is still missing."""
        return

    def begin(self, clock: Clock, worlds: Ints, pins: Floats | None) -> None:
        """Take up the draws for a new episode."""
        draws = self.draw(clock, worlds)
        self.draws[worlds] = draws if pins is None else pins
