"""The arguments of a vector environment's `reset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simshift.spec.arrays import Bools
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_seed


def world_seeds(seed: Any, num_envs: int) -> list[int | None]:
    """Return each world's seed, given none, the first, or a list."""
    if not isinstance(seed, Sequence | np.ndarray):
        first = check_seed(seed)
        return [None if first is None else first + world for world in range(num_envs)]
    if len(seed) != num_envs:
        raise ShiftError(f"a list of seeds needs {num_envs} entries, one for each world; got {len(seed)}")
    return [check_seed(own) for own in seed]


def reset_mask(options: Mapping[str, Any] | None, num_envs: int) -> Bools:
    """Return which worlds are to be reset."""
    if options is None or options.get("reset_mask") is None:
        return np.ones(num_envs, dtype=bool)
    mask = np.array(options["reset_mask"])
    if mask.dtype != bool or mask.shape != (num_envs,) or not mask.any():
        raise ShiftError(f"reset_mask must be {num_envs} booleans, at least one true; got {mask!r}")
    return mask
