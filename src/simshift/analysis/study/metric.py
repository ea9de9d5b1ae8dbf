"""`Metric`: the number by which a study judges an episode."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from simshift.analysis.episode import Episode
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError, unknown

RETURN, FALL_RATE = "return", "fall_rate"
_DIRECTIONS = {"max": 1, "min": -1}
_LOWER_IS_BETTER = (FALL_RATE, "power", "torque_saturation", "joint_limit_hits", "action_smoothness", "tilt")
_LOSSES = {"error", "cost"}


class Metric(NamedTuple):
    """The return, `fall_rate`, or the mean of a number in `info`. `sign` is 1 if higher is better, and else -1."""

    name: str = RETURN
    sign: int = 1

    @classmethod
    def read(cls, text: Any) -> "Metric":
        """Parse `NAME`, `min:NAME` or `max:NAME`."""
        if not isinstance(text, str) or not text.strip():
            raise ShiftError(f"metric must be a name such as 'tracking_error', got {text!r}")
        prefix, _, name = text.strip().partition(":")
        if name and prefix in _DIRECTIONS:
            return cls(name, _DIRECTIONS[prefix])
        name = text.strip()
        return cls(name, -1 if name in _LOWER_IS_BETTER or _LOSSES.intersection(name.split("_")) else 1)

    def check(self, info_keys: Collection[str]) -> None:
        """Raise `ShiftError` unless a task whose `info` has these numbers gives the metric."""
        if self.name not in (names := [RETURN, FALL_RATE, *info_keys]):
            raise ShiftError(unknown("metric", self.name, names))

    @property
    def settings(self) -> dict[str, Any]:
        """The entries for a study's results. They are empty for the return."""
        return {} if self == Metric() else {"metric": self.name, "higher_is_better": self.sign > 0}

    @property
    def arguments(self) -> list[str]:
        """The command-line arguments that give this metric."""
        prefix = "" if self == Metric.read(self.name) else "max:" if self.sign > 0 else "min:"
        return ["--metric", prefix + self.name] * bool(self.settings)

    def of(self, episodes: Sequence[Sequence[Episode]]) -> Floats:
        """Return the (conditions, episodes) values. An episode that has none, as after a divergence, gets the worst."""
        values = np.array([[self._of_one(episode) for episode in row] for row in episodes])
        if np.isnan(values).all():
            raise ShiftError(f"no episode of {episodes[0][0].condition!r} has a finite {self.name!r} in its info")
        return np.where(np.isnan(values), self.sign * np.nanmin(self.sign * values), values)

    def _of_one(self, episode: Episode) -> float:
        if self.name in (RETURN, FALL_RATE):
            return episode.total_reward if self.name == RETURN else float(episode.terminated)
        return episode.metrics.get(self.name, np.nan)
