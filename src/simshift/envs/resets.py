"""The arguments of a vector environment's `reset`, and the errors that all vector environments share."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from simshift.core.arrays import Bools
from simshift.envs.background import check_idle
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_seed


def world_seeds(seed: Any, num_envs: int) -> list[int | None]:
    """Return each world's seed. `seed` is `None`, the seed of world 0, or a list with one seed per world."""
    if not isinstance(seed, Sequence | np.ndarray):
        first = check_seed(seed)
        return [None if first is None else first + world for world in range(num_envs)]
    if len(seed) != num_envs:
        raise ShiftError(f"a list of seeds needs {num_envs} entries, one for each world; got {len(seed)}")
    return [check_seed(world_seed) for world_seed in seed]


def reset_mask(options: Mapping[str, Any] | None, num_envs: int) -> Bools:
    """Return which worlds are to be reset."""
    if options is None or options.get("reset_mask") is None:
        return np.ones(num_envs, dtype=bool)
    mask = np.array(options["reset_mask"])
    if mask.dtype != bool or mask.shape != (num_envs,) or not mask.any():
        raise ShiftError(f"reset_mask must be {num_envs} booleans, at least one true; got {mask!r}")
    return mask


def check_open(envs: Any) -> None:
    """Refuse a vector environment that has been closed, or whose `send` has not been received."""
    if envs.closed:
        raise closed_error()
    check_idle(envs)


def closed_error() -> gymnasium.error.ClosedEnvironmentError:
    """Return the error for the use of a closed environment."""
    return gymnasium.error.ClosedEnvironmentError("this environment is closed")


def check_world(world: Any, num_envs: int) -> int:
    """Return the position of a world, or raise `ShiftError` if there is no such world."""
    if not isinstance(world, int | np.integer) or not 0 <= world < num_envs:
        raise ShiftError(f"there is no world {world!r}; positions run from 0 to {num_envs - 1}")
    return int(world)
