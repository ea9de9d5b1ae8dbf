"""Shifts going through episodes: their clock, their draws, their checkpoints."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.engine.pins import resolve_pins
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftWarning

# For a member of a vector environment that is made of single ones: its position, and their number.
Place = tuple[int, int]


class Episodes:
    """What the simulator's `Driver` and `Signals` share. `worlds` are always sorted, distinct positions.

    Attributes:
        running: The worlds in which an episode has begun.
        membership: The position of world 0 in the whole vector environment, and that one's number of worlds.
        upcoming: By label, (all of our worlds, *draw_shape) values that stand in for the draws of the episodes that
            begin next, automatic resets included. Whoever sets them vouches for them. A pin wins over them.
        adr_labels: The labels of the shifts that an `ADR` drives.
    """

    STATE = ("running",)
    adr_labels: tuple[str, ...] = ()
    # The worlds that have begun an episode with the present `upcoming`, or `None` if none has.
    _served: Bools | None = None

    def __init__(self, shifts: Sequence[ActiveShift], num_worlds: int, seed: int | None, place: Place | None) -> None:
        self.shifts = shifts
        self.membership = place or (0, num_worlds)
        self.clock = Clock(num_worlds, seed, self.membership[0])
        self.running = np.zeros(num_worlds, dtype=bool)
        self.upcoming: dict[str, Floats] = {}

    @property
    def warnings(self) -> list[ShiftWarning]:
        """What the user should be told about these shifts."""
        return [warning for active in self.shifts for warning in active.titled_warnings()]

    @property
    def sampled_labels(self) -> tuple[str, ...]:
        """The labels of the shifts that take external samples."""
        return ()

    def resolve_pins(self, pins: Any, worlds: Ints) -> dict[str, Floats]:
        """Check pins, and return them by label with a row for each of `worlds`."""
        return resolve_pins(pins, self.shifts, worlds, *self.membership)

    def check_ready(self) -> None:
        """Raise `ShiftError` if a shift still lacks something that is given after the build."""
        for active in self.shifts:
            active.check_ready()

    def set_upcoming(self, values: Mapping[str, Floats]) -> None:
        """Give each world the values for its next episode."""
        self.upcoming, self._served = dict(values), None

    def _use_upcoming(self, worlds: Ints) -> None:
        if self._served is None:
            self._served = np.zeros_like(self.running)
        if self._served[worlds].any():
            # Their source would have renewed them, so the environment is now being used without it.
            self.upcoming = {}
        self._served[worlds] = True

    def _leave_parent(self, seeds: Sequence[int | None] | None) -> None:
        self.clock.leave_parent(seeds, any(active.shift.seed is not None for active in self.shifts))

    def draw(self, worlds: Ints, seeds: Sequence[int | None] | None, pinned: dict[str, Floats]) -> dict[str, Floats]:
        """Begin new episodes, with new draws. Return the values that stood in for draws."""
        if self.clock.is_inherited:
            self._leave_parent(seeds)
        if self.upcoming:
            self._use_upcoming(worlds)
        given = {label: values[worlds] for label, values in self.upcoming.items()} | pinned
        self.clock.start_episodes(worlds, seeds)
        self._before_draws(worlds)
        for active in self.shifts:
            active.begin(self.clock, worlds, given.get(active.shift.label))
        self.running[worlds] = True
        return given

    def _before_draws(self, worlds: Ints) -> None:
        """Do what is due once the clock stands at the new episodes."""

    def draws(self) -> dict[str, Floats]:
        """Return copies of the draws in force, by label."""
        return {active.shift.label: active.draws.copy() for active in self.shifts}

    def holders(self) -> dict[str, Any]:
        """Return everything whose `STATE` a checkpoint keeps, by a key that names it."""
        shifts = {f"{active.shift.identity}|seed {active.shift.seed}": active for active in self.shifts}
        return {"episodes": self, "clock": self.clock, **shifts}

    def resume(self) -> None:
        """Bring the simulator in line with a checkpoint that has just been loaded."""
