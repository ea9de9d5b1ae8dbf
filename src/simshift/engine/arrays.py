"""Named arrays with a leading world axis. They hold all that changes during a run, and checkpoints save them."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np


class Arrays:
    """Holds arrays as attributes.

    Attributes:
        names: The arrays' names. They are the keys of a checkpoint, so they must never change.
    """

    def __init__(self, **arrays: np.ndarray) -> None:
        self.names = list(arrays)
        vars(self).update(arrays)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...

    def shape_for(self, name: str, loaded: np.ndarray) -> tuple[int, ...]:
        """Return the shape that an array from a checkpoint must have."""
        return getattr(self, name).shape


class ShiftState(Arrays):
    """The state of one shift. Its array `draws` has the current draw of each world.

    Attributes:
        growing: The arrays whose second axis may become longer during a run.
        optional: The arrays that are empty until they are needed, each with the shape that it has then.
        holder_title: The shift's title, if it keeps a draw for longer than one episode.
    """

    growing: Collection[str] = ()
    optional: Mapping[str, tuple[int, ...]] = {}
    holder_title: str | None = None

    def add(self, **arrays: np.ndarray) -> "ShiftState":
        """Add arrays, and return this object."""
        self.names += arrays
        vars(self).update(arrays)
        return self

    def remove(self, name: str) -> None:
        """Remove an array."""
        self.names.remove(name)
        delattr(self, name)

    def shape_for(self, name: str, loaded: np.ndarray) -> tuple[int, ...]:
        shape = super().shape_for(name, loaded)
        if name in self.growing and loaded.ndim == len(shape):
            return shape[0], loaded.shape[1], *shape[2:]
        if name in self.optional:
            return self.optional[name] if loaded.size else (0,)
        return shape
