"""Says which episodes of an audit have failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simshift.analysis.episode import Episode
from simshift.analysis.study.metric import FALL_RATE, RETURN, Metric
from simshift.analysis.study.study import NOMINAL, Study
from simshift.core.arrays import Bools, Floats
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError

# The default tolerances of a card's tracking error: a share of the commanded speed, at least some m/s, and in m.
_SPEED_SHARE, _LEAST_SPEED, _DISTANCE = 0.5, 0.25, 0.02
# For any other metric, the tolerance is this share of its nominal mean.
_SHARE = 0.5


def choose_metric(study: Study, is_given: bool, tolerance: float | None) -> tuple[float | None, str]:
    """Make a card's tracking error the study's default metric. Return the tolerance, if it is known, and its unit."""
    if tolerance is not None and (
        isinstance(tolerance, bool) or not isinstance(tolerance, int | float) or not 0 < tolerance < np.inf
    ):
        raise ShiftError(f"tolerance must be a number above 0, in the metric's unit; got {tolerance!r}")
    robot, tracking = study.robot, Metric.read("tracking_error")
    if robot is None or not (robot.card.reach or robot.template.base) or (is_given and study.metric != tracking):
        return tolerance, ""
    study.metric, command = tracking, robot.card.command
    if robot.card.reach:
        return tolerance or _DISTANCE, "m"
    speeds = [np.linalg.norm(vector[:2]) for vector in command.extremes]
    return tolerance or float(max(_LEAST_SPEED, _SPEED_SHARE * np.mean(speeds))), "m/s"


def _has_ended_early(episode: Episode, nominal: Episode) -> bool:
    """Whether the task has cut an episode short, at a cost. A mean over its steps may look fine all the same."""
    return episode.terminated and 2 * episode.length < nominal.length and episode.total_reward < nominal.total_reward


@dataclass
class Failures:
    """Judges the episodes of one policy, each against the nominal episode with the same seed.

    An episode fails if the robot falls, if the simulation diverges, or if the metric is worse by more than `tolerance`.
    """

    study: Study
    name: str
    tolerance: float

    @classmethod
    def of(cls, study: Study, name: str, tolerance: float | None) -> "Failures":
        """Return the judge for a policy whose nominal episodes have been played."""
        share = _SHARE * (1.0 if study.metric.name == FALL_RATE else abs(study.scores(name, [NOMINAL]).mean()))
        return cls(study, name, float(tolerance or share))

    def play(self, conditions: Sequence[Condition], seeds: Sequence[int]) -> None:
        """Play the conditions that this policy has not played yet."""
        played = self.study.played[self.name]
        self.study.play(
            list({own.name: own for own in conditions if own.name not in played}.values()), seeds, [self.name]
        )

    def fell(self, condition: Condition) -> Bools:
        """Return a mask of the episodes that ended in a fall. Only a robot card says what a fall is."""
        is_card = self.study.robot is not None
        episodes = self.study.played[self.name][condition.name]
        return np.array([is_card and episode.terminated and not episode.diverged for episode in episodes])

    def failed(self, condition: Condition) -> Bools:
        """Return a mask of the episodes that failed."""
        played, metric = self.study.played[self.name], self.study.metric
        by_seed = {episode.seed: episode for episode in played[NOMINAL.name]}
        episodes = played[condition.name]
        scores, nominal = metric.of([episodes, [by_seed[episode.seed] for episode in episodes]])
        is_cut_short = np.array([episode.diverged for episode in episodes])
        if self.study.robot is None and metric.name != RETURN:
            is_cut_short |= [_has_ended_early(episode, by_seed[episode.seed]) for episode in episodes]
        return self.fell(condition) | is_cut_short | (metric.sign * (nominal - scores) > self.tolerance)

    def scores(self, condition: Condition) -> Floats:
        """Return the metric of each episode. One that has none gets the worst of these and the nominal episodes."""
        played = self.study.played[self.name]
        episodes = played[condition.name]
        return self.study.metric.of([[*episodes, *played[NOMINAL.name]]])[0, : len(episodes)]

    def summary(self, condition: Condition) -> dict[str, Any]:
        """Return the numbers of episodes, failures and falls, and the mean of the metric."""
        failed, scores = self.failed(condition), self.scores(condition)
        counts = {"episodes": len(failed), "failed": int(failed.sum()), "fell": int(self.fell(condition).sum())}
        return {"condition": condition.name, **counts, "score": float(scores.mean())}
