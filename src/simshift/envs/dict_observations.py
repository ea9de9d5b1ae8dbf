"""The dict observation of a `BatchedTask`, which the vector environment keeps as one array of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from simshift.spec.errors import ShiftError


def packed(observations: Any) -> np.ndarray:
    """Return what a task's `observe` returned as one array."""
    if type(observations) is np.ndarray or not isinstance(observations, Mapping):
        return np.asarray(observations)
    parts = [np.asarray(part) for part in observations.values()]
    if not parts or any(not part.ndim or part.dtype.kind not in "biuf" or len(part) != len(parts[0]) for part in parts):
        raise ShiftError("each entry of the dict from 'observe' must be an array of numbers with a row for each world")
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float64)


def space_like(observations: Any) -> spaces.Space[Any]:
    """Return an unbounded space for one world of these observations."""
    if isinstance(observations, Mapping):
        # A list of pairs keeps the order of the keys.
        return spaces.Dict([(key, space_like(part)) for key, part in observations.items()])
    array = np.asarray(observations)
    ends: Any = {"b": (0, 1), "u": (0, 2 ** (8 * array.itemsize) - 1)}.get(array.dtype.kind, (-np.inf, np.inf))
    return spaces.Box(ends[0], ends[1], array.shape[1:], array.dtype.type)


def layout_of(observations: Any) -> dict[str, tuple[tuple[int, ...], str]] | None:
    """Return the shape and the type of each entry in one world, or `None` if the observation is one array."""
    if not isinstance(observations, Mapping):
        return None
    return {key: (np.shape(part)[1:], np.asarray(part).dtype.str) for key, part in observations.items()}


def unpacked(rows: np.ndarray, layout: Mapping[str, tuple[tuple[int, ...], str]] | None) -> Any:
    """Return a copy of the rows of one world or of many, in the form that the task gave them."""
    if layout is None:
        return rows.copy()
    ends = np.cumsum([int(np.prod(shape)) for shape, _ in layout.values()])
    parts = zip(layout.items(), np.split(rows, ends[:-1], axis=-1), strict=True)
    return {key: part.reshape((*rows.shape[:-1], *shape)).astype(dtype) for (key, (shape, dtype)), part in parts}
