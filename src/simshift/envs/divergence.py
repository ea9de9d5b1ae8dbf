"""Detects NaN and infinity, which show that a world has diverged. Speed matters, because this runs at every step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from simshift.core.arrays import Bools

# The key in `info`. It is there only on a step in which a world diverges.
DIVERGED = "diverged"
# Up to this length, summing an array in Python is faster than the overhead of a NumPy call.
_SHORT_ARRAY = 64


def _any_float_gives(tree: Any, test: Callable[[Any], Any], outcome: bytes) -> bool:
    """Whether `test` gives `outcome` for any float in an array, or in dicts, tuples and lists of arrays."""
    if isinstance(tree, np.ndarray | np.generic):
        # On a short array, searching its bytes takes a fraction of the time of any().
        return tree.dtype.kind == "f" and outcome in test(tree).tobytes()
    if isinstance(tree, dict | tuple | list):
        return any(
            _any_float_gives(part, test, outcome) for part in (tree.values() if isinstance(tree, dict) else tree)
        )
    return isinstance(tree, float) and outcome in test(tree).tobytes()


def has_nan(action: Any) -> bool:
    """Whether an action holds a NaN. Infinity is allowed here, because the task may still clip it."""
    if type(action) is np.ndarray and action.dtype.kind == "f":
        if action.ndim != 1 or len(action) > _SHORT_ARRAY:
            return b"\1" in np.isnan(action).tobytes()
        # Two infinities may add up to NaN too.
        return math.isnan(sum(action.tolist())) and _any_float_gives(action, np.isnan, b"\1")
    return _any_float_gives(action, np.isnan, b"\1")


def is_finite(value: Any) -> bool:
    """Whether an observation or a reward is free of NaN and infinity."""
    if isinstance(value, float) or type(value) is np.float32:
        return math.isfinite(value)
    if type(value) is np.ndarray and value.dtype.kind == "f":
        if value.ndim != 1 or len(value) > _SHORT_ARRAY:
            return b"\0" not in np.isfinite(value).tobytes()
        # A sum of finite numbers may overflow.
        return math.isfinite(sum(value.tolist())) or not _any_float_gives(value, np.isfinite, b"\0")
    return not _any_float_gives(value, np.isfinite, b"\0")


def is_valid_observation(observation: Any, space: spaces.Space[Any]) -> bool:
    """Whether an observation is free of NaN, and infinite only where its space reaches infinity."""
    if is_finite(observation):
        return True
    if isinstance(space, spaces.Dict) and isinstance(observation, dict):
        return all(is_valid_observation(observation[key], part) for key, part in space.items() if key in observation)
    if isinstance(space, spaces.Tuple):
        return all(map(is_valid_observation, observation, space.spaces))
    return not invalid_worlds(np.asarray(observation)[None], space)[0] if isinstance(space, spaces.Box) else False


def invalid_worlds(observations: np.ndarray, space: spaces.Space[Any]) -> Bools:
    """Return the worlds whose observation is not valid, as `is_valid_observation` defines it."""
    valid = np.isfinite(observations)
    if isinstance(space, spaces.Box) and space.shape == observations.shape[1:]:
        valid |= (observations == space.low) | (observations == space.high)
    return in_any(~valid)


def has_any(flags: Bools) -> bool:
    """Like `flags.any()`, but much faster."""
    return b"\1" in flags.tobytes()


def in_any(flags: Bools) -> Bools:
    """Return which worlds (first axis) have any flag set."""
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def copied(tree: Any) -> Any:
    """Copy the arrays of an observation or an `info`. A task may write its next values into the same arrays."""
    if isinstance(tree, np.ndarray):
        return tree.copy()
    if isinstance(tree, dict):
        return {key: copied(part) for key, part in tree.items()}
    return tuple(map(copied, tree)) if type(tree) is tuple else tree
