"""Finds the margin on each axis: the value at which half of a policy's episodes fail."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from scipy import stats

from simshift.analysis.audit.axes import Axis
from simshift.analysis.audit.failures import Failures
from simshift.analysis.statistics import LEVEL
from simshift.analysis.study.study import NOMINAL

# Each step outwards multiplies the distance from the nominal value by this factor.
_GROWTH = 2.5
# The number of values that are tried between the last that holds and the first that fails.
_REFINEMENTS = 3
# A margin is close if it is less than this many times the expected change.
_CLOSE_RATIO = 2.0
HOLDS = "holds"
MOST_VALUES = 6 + _REFINEMENTS


class _Scan:
    """The values that have been tried on one axis, ordered from the nominal value outwards."""

    def __init__(self, axis: Axis, failures: Failures, episodes: int, first: Sequence[float]) -> None:
        self.axis, self._failures, self._episodes = axis, failures, episodes
        self.values, self._refinements = sorted({*first}, key=axis.distance), _REFINEMENTS
        # With this many failures or fewer, it is 97.5% sure that less than half of all episodes would fail.
        self._few = int(stats.binom.ppf((1 - LEVEL) / 2, episodes, 0.5)) - 1

    def _counts(self) -> list[tuple[float, int]]:
        nominal = int(self._failures.failed(NOMINAL)[: self._episodes].sum())
        counts = [(value, int(self._failures.failed(self.axis.condition(value)).sum())) for value in self.values]
        return [(self.axis.nominal, nominal), *counts]

    def _crossing(self, counts: list[tuple[float, int]], level: float) -> int | None:
        """Return the position of the first value with at least `level` failures."""
        return next((position for position, (_, count) in enumerate(counts) if count >= level), None)

    def add_next(self) -> bool:
        """Add the next value to try, or return `False` if the scan is finished."""
        axis, counts = self.axis, self._counts()
        half, most = (self._crossing(counts, level) for level in (self._episodes / 2, self._episodes - self._few))
        if most is None:
            growth = _GROWTH if half is None else _GROWTH**0.5
            if self._add(axis.at(growth * axis.distance(self.values[-1]))):
                return True
        if not (half and self._refinements):
            return False
        self._refinements -= 1
        # Halve the widest gap within the interval. The gap in which the margin itself lies counts double.
        low = (self._crossing(counts, self._few + 1) or 1) - 1
        distances = [axis.distance(value) for value, _ in counts]
        gaps = list(pairwise(range(low, (most or len(counts) - 1) + 1)))
        gaps.sort(key=lambda gap: (distances[gap[0]] - distances[gap[1]]) * (1 + (gap[1] == half)))
        return any(self._add(axis.at((distances[near] + distances[far]) / 2)) for near, far in gaps)

    def _add(self, value: float) -> bool:
        known = {self.axis.condition(own).name for own in (self.axis.nominal, *self.values)}
        is_new = self.axis.condition(value).name not in known and self.axis.distance(value) > 0
        if is_new:
            self.values = sorted([*self.values, value], key=self.axis.distance)
        return is_new

    def result(self) -> dict[str, Any]:
        """Return the margin with its interval, and the outcome at each value."""
        axis, counts, half = self.axis, self._counts(), self._episodes / 2
        few, middle, most = (
            self._crossing(counts, level) for level in (self._few + 1, half, self._episodes - self._few)
        )
        value = counts[-1][0] if middle is None else axis.nominal
        if middle:
            (near, before), (far, after) = counts[middle - 1 : middle + 1]
            # Between two neighbouring values of a stepped axis there is nothing to interpolate.
            is_step = abs(far - near) < 1.5 * axis.resolution
            value = near if is_step else near + (far - near) * (half - before) / (after - before)
        low = counts[-1 if few is None else max(few - 1, 0)][0]
        first = next((own for own, count in counts[1:] if count > counts[0][1]), None)
        is_at_risk = counts[0][1] >= half or (first is not None and axis.distance(first) <= 1 + 1e-9)
        is_close = middle is not None and axis.distance(value) < _CLOSE_RATIO
        curve = [{"at": own, **self._failures.summary(axis.condition(own))} for own in self.values]
        return {
            "margin": {"value": value, "near": low, "far": None if most is None else counts[most][0]},
            "found": middle is not None,
            "ratio": axis.distance(value),
            "ratios": [axis.distance(low), axis.distance(counts[-1 if most is None else most][0])],
            "first_failure": first,
            "verdict": "at risk" if is_at_risk else "close" if is_close else HOLDS,
            "curve": curve,
        }


def find_margins(
    axes: Mapping[str, Axis], failures: Failures, seeds: Sequence[int], required: Mapping[str, Sequence[float]]
) -> dict[str, dict[str, Any]]:
    """Scan all axes, and return their results with the smallest margin first. `required` has more values to try."""
    scans = [_Scan(axis, failures, len(seeds), [axis.expected, *required.get(name, ())]) for name, axis in axes.items()]
    running = scans
    while running:
        failures.play([scan.axis.condition(value) for scan in running for value in scan.values], seeds)
        running = [scan for scan in running if scan.add_next()]
    results = {scan.axis.name: scan.result() for scan in scans}
    return dict(sorted(results.items(), key=lambda pair: (not pair[1]["found"], pair[1]["ratio"])))
