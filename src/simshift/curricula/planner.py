"""`Planner`: what a curriculum must do for the wrappers that run it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from simshift.core.arrays import Floats, Ints


class Planner(Protocol):
    """Draws the next episode of each world before that episode begins, so that an automatic reset finds its draws.

    Attributes:
        all_worlds: The positions of all worlds.
        planned: By label, the (worlds, *draw_shape) draws of each world's next episode.
        version: A number that changes whenever `planned` does.
    """

    all_worlds: Ints
    planned: dict[str, Floats]
    version: int

    def plan(self, worlds: Ints) -> None:
        """Draw the next episode of each of `worlds`."""

    def begin(self, worlds: Ints, pinned: Sequence[str] = ()) -> None:
        """Record that the planned episodes have begun. `pinned` are the labels for which the user gave pins."""

    def reseeded(self, worlds: Ints, seeds: Sequence[int | None] | None) -> AbstractContextManager[None]:
        """Return a context for a reset with these seeds, one for every world. If the reset fails, nothing changes."""
