"""Finds the numbers that show a world to have diverged. These run at every step, so they are written for speed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from simshift.core.arrays import Bools

# The key in `info`. It is there only on a step in which a world diverges.
DIVERGED = "diverged"
# Python goes through so many numbers sooner than a NumPy call starts.
_FEW = 64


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
    if type(action) is np.ndarray and action.ndim == 1 and len(action) <= _FEW and action.dtype.kind == "f":
        # Two infinities may add up to NaN too.
        return math.isnan(sum(action.tolist())) and _holds(action, np.isnan, b"\1")
    return _holds(action, np.isnan, b"\1")


def is_finite(value: Any) -> bool:
    """Whether an observation or a reward is free of NaN and infinity."""
    if isinstance(value, float):
        return math.isfinite(value)
    if type(value) is np.ndarray and value.ndim == 1 and len(value) <= _FEW and value.dtype.kind == "f":
        # A sum of finite numbers may overflow.
        return math.isfinite(sum(value.tolist())) or not _holds(value, np.isfinite, b"\0")
    return not _holds(value, np.isfinite, b"\0")


def is_sound(observation: Any, space: spaces.Space[Any]) -> bool:
    """Whether an observation is free of NaN, and infinite only where its space reaches infinity."""
    if is_finite(observation):
        return True
    if isinstance(space, spaces.Dict) and isinstance(observation, dict):
        return all(is_sound(observation[key], part) for key, part in space.items() if key in observation)
    if isinstance(space, spaces.Tuple):
        return all(map(is_sound, observation, space.spaces))
    return not unsound_worlds(np.asarray(observation)[None], space)[0] if isinstance(space, spaces.Box) else False


def unsound_worlds(observations: np.ndarray, space: spaces.Space[Any]) -> Bools:
    """Return in which worlds (first axis) an observation is not sound. `space` is one world's."""
    sound = np.isfinite(observations)
    if isinstance(space, spaces.Box) and space.shape == observations.shape[1:]:
        sound |= (observations == space.low) | (observations == space.high)
    return in_any(~sound)


def has_any(flags: Bools) -> bool:
    """As `flags.any()`, in a fraction of its time."""
    return b"\1" in flags.tobytes()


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
