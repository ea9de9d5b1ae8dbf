"""The result of one episode."""

from typing import Any, NamedTuple


class Episode(NamedTuple):
    """What one episode came to. `success` is `None` where the task reports no such flag."""

    condition: str
    seed: int
    total_reward: float
    length: int
    terminated: bool
    success: bool | None
    diverged: bool
    draws: dict[str, Any]
