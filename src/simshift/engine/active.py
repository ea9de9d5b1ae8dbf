"""What every shift has once it is bound to a simulator."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from simshift.engine.clock import Clock
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftWarning


class ActiveShift(ABC):
    """A shift, with the draw that is in force in each world.

    Attributes:
        draws: (worlds, *draw_shape); NaN before a world's first episode.
        warnings: Found at build, and issued by the plan once all shifts are known to be valid.
    """

    # The array attributes that a checkpoint keeps.
    STATE: ClassVar[tuple[str, ...]] = ("draws",)

    def __init__(self, shift: Shift, num_worlds: int, draw_shape: tuple[int, ...] = ()) -> None:
        self.shift = shift
        self.draw_shape = draw_shape
        self.draws = np.full((num_worlds, *draw_shape), np.nan)
        self.warnings: list[ShiftWarning] = []
        schedule = shift.schedule
        if schedule is not None and schedule.ignored_keys:
            self.warnings.append(
                ShiftWarning(
                    f"a {schedule.type!r} schedule ignores {schedule.ignored_keys}; check its 'type'"
                )
            )

    def warn_if_never_on(self) -> None:
        """Note a schedule that is always 0, for a mode in which 0 means no shift."""
        if self.shift.schedule is not None and not any(self.shift.schedule.extremes):
            self.warnings.append(
                NoEffectWarning("the schedule is always 0; give it a 'type', 'start' and 'end'")
            )

    @abstractmethod
    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        """Return the draws for the episodes that begin in `worlds`."""

    @abstractmethod
    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        """Raise `ShiftError` unless (worlds, *draw_shape) values can stand in for draws."""

    def begin(self, clock: Clock, worlds: Ints, pins: Floats | None) -> None:
        """Take up the draws for a new episode."""
        draws = self.draw(clock, worlds)
        self.draws[worlds] = draws if pins is None else pins
