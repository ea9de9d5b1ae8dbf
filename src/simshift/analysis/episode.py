"""The result of one episode."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Episode(NamedTuple):
    """The result of one episode. `success` is `None` if the task reports no success flag."""

    condition: str
    seed: int
    total_reward: float
    length: int
    terminated: bool
    success: bool | None
    diverged: bool
    draws: dict[str, Any]
    # For each number in `info`, its mean over the steps.
    metrics: Mapping[str, float] = {}
