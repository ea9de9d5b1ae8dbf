"""Builds a vector environment's `info` from whole arrays, laid out as Gymnasium lays it out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simshift.core.arrays import Bools
from simshift.envs.divergence import DIVERGED, has_any


def add_info(info: dict[str, Any], entries: Mapping[str, Any], mask: Bools) -> dict[str, Any]:
    """Add the rows that `mask` selects from each array or nested mapping. `_key` marks the worlds that have `key`."""
    others = (~mask).nonzero()[0]
    for key, values in entries.items():
        if isinstance(values, dict):
            add_info(info.setdefault(key, {}), values, mask)
        else:
            array = values.copy() if type(values) is np.ndarray else np.array(values)
            if len(others):
                array[others] = info[key][others] if key in info else 0
            info[key] = array
        flag = f"_{key}"
        info[flag] = info[flag] | mask if flag in info else mask.copy()
    return info


def add_outcome(info: dict[str, Any], entries: Mapping[str, Any], mask: Bools, diverged: Bools | None) -> None:
    """Add a step's entries for the worlds of `mask`. A diverged world gets only the entry `diverged`."""
    if diverged is not None and (diverged_in_mask := mask & diverged).any():
        add_info(info, {DIVERGED: diverged_in_mask}, diverged_in_mask)
        mask = mask & ~diverged_in_mask
    if has_any(mask):
        add_info(info, entries, mask)


def add_final(
    info: dict[str, Any], observation_of: Callable[[int], Any], entries: Mapping[str, Any], mask: Bools
) -> None:
    """Add the last observation and `info` of the episodes that a same-step autoreset has ended."""
    final = np.full(len(mask), None, dtype=object)
    for world in mask.nonzero()[0].tolist():
        final[world] = observation_of(world)
    info["final_obs"], info["_final_obs"] = final, mask.copy()
    add_info(info, {"final_info": entries}, mask)
