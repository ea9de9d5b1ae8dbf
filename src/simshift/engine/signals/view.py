"""Observations and actions of any structure, seen as one row of numbers for each world."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf(NamedTuple):
    """One array of a dict or tuple, or the whole value if `path` is empty."""

    path: tuple[Any, ...]
    space: spaces.Space[Any]

    @property
    def is_numeric(self) -> bool:
        """Whether its values can be added and interpolated."""
        return isinstance(self.space, spaces.Box) and self.space.dtype != bool

    @property
    def is_array(self) -> bool:
        """Whether its values can be stored as numbers."""
        return isinstance(self.space, _ARRAY_SPACES)


def leaves_of(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """Yield the parts of a space that are neither dicts nor tuples."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from leaves_of(part, (*path, key))
    else:
        yield Leaf(path, space)


class View:
    """Some leaves of a space, flattened and concatenated into one row.

    In `read` and `write`, `rows` selects worlds from a batch. `None` means that the value is from a single environment.
    """

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves = leaves
        self._shapes = [leaf.space.shape or () for leaf in leaves]
        self._edges = np.cumsum([0, *(int(np.prod(shape)) for shape in self._shapes)]).tolist()
        self.size: int = self._edges[-1]
        self.low, self.high = (
            self._side_by_side([getattr(leaf.space, side) if leaf.is_numeric else default for leaf in leaves])
            for side, default in (("low", -np.inf), ("high", np.inf))
        )
        self.numeric = self._side_by_side([leaf.is_numeric for leaf in leaves]) > 0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which users see a row. With only one leaf, this is the shape of that leaf."""
        return self._shapes[0] if len(self._shapes) == 1 else (self.size,)

    @property
    def is_integer(self) -> bool:
        """Whether all values are rounded to whole numbers."""
        return all(np.issubdtype(leaf.space.dtype, np.integer) for leaf in self.leaves)

    def _side_by_side(self, values: Sequence[Any]) -> Floats:
        parts = [np.broadcast_to(value, shape).ravel() for value, shape in zip(values, self._shapes, strict=True)]
        return np.concatenate(parts, dtype=np.float64)

    def fit(self, value: Any, field: str) -> Floats:
        """Broadcast a user's value to a row. The value is one number, or one number for each feature."""
        if np.shape(value) == (self.size,):
            return np.array(value, dtype=np.float64)
        try:
            return self._side_by_side([value] * len(self.leaves))
        except ValueError:
            raise ShiftError(
                f"params.{field}: got values of shape {np.shape(value)}; give one number, or shape {self.shape}"
            ) from None

    def read(self, tree: Any, rows: Ints | None) -> Floats:
        """Return (worlds, size) numbers."""
        parts = []
        for leaf, shape in zip(self.leaves, self._shapes, strict=True):
            array = np.asarray(_get(tree, leaf.path), dtype=np.float64)
            array = array[None] if rows is None else array[rows]
            if array.shape[1:] != shape:
                raise ValueError(f"expected a value of shape {shape}, as its space says; got {array.shape[1:]}")
            parts.append(array.reshape(len(array), -1))
        return np.concatenate(parts, axis=1)

    def write(self, tree: Any, rows: Ints | None, values: Floats) -> Any:
        """Return a copy of `tree` with new values, each leaf in the type that it had."""
        for leaf, shape, start, end in zip(self.leaves, self._shapes, self._edges, self._edges[1:], strict=False):
            old = np.asarray(_get(tree, leaf.path))
            # A continuous action must stay a float, even if the caller has passed integers.
            dtype = old.dtype if old.dtype.kind == np.dtype(leaf.space.dtype).kind else leaf.space.dtype
            block = values[:, start:end].reshape(len(values), *shape)
            block = block if np.issubdtype(dtype, np.floating) else np.rint(block)
            if rows is None:
                new = block.astype(dtype)[0]
                new = np.asarray(new) if isinstance(leaf.space, spaces.Box) else new
            else:
                new = old.astype(dtype)
                new[rows] = block
            tree = _replaced(tree, leaf.path, new)
        return tree


class PartView(View):
    """Some features of a value that is one array."""

    def __init__(self, leaves: Sequence[Leaf], features: Ints) -> None:
        super().__init__(leaves)
        self._whole, self._features, self.size = View(leaves), features, len(features)
        self.low, self.high, self.numeric = self.low[features], self.high[features], self.numeric[features]
        self._shapes = [(self.size,)]

    def read(self, tree: Any, rows: Ints | None) -> Floats:
        return self._whole.read(tree, rows)[:, self._features]

    def write(self, tree: Any, rows: Ints | None, values: Floats) -> Any:
        whole = self._whole.read(tree, rows)
        whole[:, self._features] = values
        return self._whole.write(tree, rows, whole)


def _get(tree: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def _replaced(tree: Any, path: tuple[Any, ...], value: Any) -> Any:
    if not path:
        return value
    copy = tree.copy() if isinstance(tree, dict) else list(tree)
    copy[path[0]] = _replaced(tree[path[0]], path[1:], value)
    return copy if isinstance(tree, dict) else tuple(copy)
