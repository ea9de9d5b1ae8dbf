"""Converts observations of any space to flat arrays and to batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def numbers_of(observation: Any) -> np.ndarray:
    """Return all numbers of an observation as one flat array."""
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return np.concatenate([numbers_of(part) for part in parts])
    return np.zeros(0) if isinstance(observation, str) else np.ravel(observation)


def stacked(observations: Sequence[Any] | np.ndarray) -> Any:
    """Return several observations as one batch."""
    if isinstance(observations[0], dict):
        return {key: stacked([observation[key] for observation in observations]) for key in observations[0]}
    return np.asarray(observations)


def by_world(observations: Any) -> np.ndarray:
    """Return a batch as an array whose first axis is the world. For a dict, each item is one world's dict."""
    if not isinstance(observations, dict):
        return observations
    return np.array([dict(zip(observations, parts, strict=True)) for parts in zip(*observations.values(), strict=True)])
