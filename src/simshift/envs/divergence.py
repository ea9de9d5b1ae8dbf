"""Finds the numbers that show a world to have diverged. These run at every step, so they are written for speed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simshift.spec.arrays import Bools

# The key in `info`. It is there only on a step in which a world diverges.
DIVERGED = "diverged"


def _holds(tree: Any, test: Callable[[Any], Any], outcome: bytes) -> bool:
    """Whether `test` has that outcome on any float in an array, or in dicts, tuples and lists of them."""
    if isinstance(tree, np.ndarray | np.generic):
        # On a short array, searching its bytes takes a fraction of the time of any().
        return tree.dtype.kind == "f" and outcome in test(tree).tobytes()
    if isinstance(tree, dict | tuple | list):
        return any(_holds(part, test, outcome) for part in (tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, float) and outcome in test(tree).tobytes()


def has_nan(action: Any) -> bool:
    """Whether an action holds a NaN. An infinite one may yet be clipped, and is judged by what it does."""
    return _holds(action, np.isnan, b"\1")


def is_finite(value: Any) -> bool:
    """Whether an observation or a reward is free of NaN and infinity."""
    return math.isfinite(value) if isinstance(value, float) else not _holds(value, np.isfinite, b"\0")


def in_any(flags: Bools) -> Bools:
    """Return which worlds (first axis) have any flag set."""
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def copied(tree: Any) -> Any:
    """Copy the arrays of an observation or an `info`: a task may write its next values into the same ones."""
    if isinstance(tree, np.ndarray):
        return tree.copy()
    if isinstance(tree, dict):
        return {key: copied(part) for key, part in tree.items()}
    return tuple(map(copied, tree)) if type(tree) is tuple else tree
