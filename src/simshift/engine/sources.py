"""Draw sources: the one way to replace the draws of a shift. Pins, curricula and external samples are all sources."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.engine.state import State


class DrawRequest(NamedTuple):
    """Asks for the draws of the episodes that begin in `worlds`. The clock already shows those episodes."""

    state: State
    worlds: Ints


class DrawSource(Protocol):
    """Supplies values that replace draws."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the shifts that this source supplies. An executor drops a source that has no labels left."""

    def supply(self, request: DrawRequest) -> Mapping[str, Floats]:
        """Return (worlds, *draw_shape) values by label. Where a value is NaN, the shift keeps its own draw."""


class PinnedDraws:
    """The pins of one reset. `pins.resolve_pins` has checked them, and they have one row for each reset world."""

    def __init__(self, values: Mapping[str, Floats]) -> None:
        self._values, self.labels = values, tuple(values)

    def supply(self, request: DrawRequest) -> Mapping[str, Floats]:
        return self._values


class PlannedDraws:
    """A curriculum's values for the next episode of every world, automatic resets included.

    These values are not validated. Each world uses its row once: a curriculum replaces this source after every reset,
    so a second request means that the environment now runs without the curriculum.
    """

    def __init__(self, values: Mapping[str, Floats]) -> None:
        self._values = dict(values)
        self._is_used: Bools | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._values)

    def supply(self, request: DrawRequest) -> Mapping[str, Floats]:
        if self._is_used is None:
            self._is_used = np.zeros_like(request.state.running)
        if self._is_used[request.worlds].any():
            self._values = {}
        self._is_used[request.worlds] = True
        return {label: values[request.worlds] for label, values in self._values.items()}
