"""Takes a `Driver` through the episodes of a loop that the user runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from simshift.engine.driver import Driver
from simshift.spec.arrays import Ints
from simshift.spec.errors import ShiftError


class Loop:
    """`Randomizer`'s calls, carried out on the host.

    Attributes:
        unsettled: The worlds in which the user's reset may have overwritten a shift.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver, self.num_worlds = driver, driver.adapter.num_worlds
        self.unsettled = np.zeros(self.num_worlds, dtype=bool)

    @contextmanager
    def on_host(self, what: str) -> Iterator[None]:
        """Let the driver's arrays be read and changed. `what` names the call in errors."""
        yield

    def resample(self, worlds: Any, seed: int | None, pins: Mapping[str, Any] | None, state: Any) -> None:
        """Begin new episodes."""
        chosen = self.positions(worlds)
        if len(chosen):
            self.driver.begin(chosen, None if seed is None else [seed + world for world in chosen.tolist()], pins)
            self.driver.place(chosen)
            self.unsettled[chosen] = True

    def after_reset(self, worlds: Any) -> None:
        """Write again what the user's reset has overwritten."""
        chosen = self.positions(worlds)
        chosen = chosen[self.unsettled[chosen] & self.driver.running[chosen]]
        if len(chosen):
            self.driver.forget_placements(chosen)
            self.driver.settle(chosen)
            self.unsettled[chosen] = False

    def step(self, worlds: Any) -> None:
        """Finish the last control step, and prepare the next."""
        driver, chosen = self.driver, self.positions(worlds)
        if (driver.clock.episodes < 0).all():
            raise self.nothing_drawn()
        chosen = chosen[driver.running[chosen]]
        if self.unsettled[chosen].any():
            driver.settle(chosen[self.unsettled[chosen]])
            self.unsettled[chosen] = False
        driver.finish_step(chosen)
        driver.after_step(chosen[driver.clock.steps[chosen] > 0])
        driver.before_step(chosen)

    @staticmethod
    def nothing_drawn() -> ShiftError:
        """The error for a step before any episode."""
        return ShiftError("nothing has been drawn yet; call resample() before the first step()")

    def positions(self, worlds: Any) -> Ints:
        """Turn positions or a mask into sorted, distinct positions. `None` means all."""
        return positions_of(worlds, self.num_worlds)


def positions_of(worlds: Any, num_worlds: int) -> Ints:
    """As `Loop.positions`, for so many worlds."""
    if worlds is None:
        return np.arange(num_worlds)
    given = np.atleast_1d(worlds)
    if given.dtype == bool and given.shape == (num_worlds,):
        return given.nonzero()[0]
    valid = given.dtype.kind in "iu" and given.ndim == 1 and ((given >= 0) & (given < num_worlds)).all()
    if given.size and not valid:
        raise ShiftError(
            f"worlds must be positions from 0 to {num_worlds - 1}, or a mask of {num_worlds} booleans; got {worlds!r}"
        )
    return np.unique(given).astype(np.intp)
