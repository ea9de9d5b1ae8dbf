"""`limits`: finds how far each parameter can change before a policy loses a given share of its return."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Unpack

import numpy as np

from simshift.analysis.metrics import threshold
from simshift.analysis.policies.sources import BUNDLED_TASK
from simshift.analysis.statistics import confidence_interval, estimate
from simshift.analysis.study.ranges import Ranges, centre_of, ranges_for
from simshift.analysis.study.study import Options, Study
from simshift.core.arrays import Floats
from simshift.formats.document import FilePath
from simshift.formats.grid import FIRST_SEED
from simshift.formats.sweeps import SweptValue
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_whole

# A cell is the interval between two scan points. In each of `_ROUNDS` rounds, the cell in which the return first falls
# below the threshold is divided into `_CUTS` parts.
_CUTS, _ROUNDS = 3, 2


def limits(
    task: Any = BUNDLED_TASK,
    policy: Any = None,
    vary: Any = None,
    *,
    share: float = 0.8,
    points: int = 8,
    episodes: int = 16,
    seed: int = FIRST_SEED,
    out: FilePath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """For each parameter separately, find the range around its nominal value in which a policy keeps its return.

    The whole range is scanned, because the return may fall and rise again. On each side of the nominal value, the scan
    is then refined where the return first falls below the threshold.

    Args:
        task: As for `evaluate`.
        policy: As for `evaluate`.
        vary: Strings such as `"gravity=0.5:2"`, drawn shifts, or a shift file. The default is gravity, masses, friction
            and gears, each from 0.2 to 3 times its nominal value.
        share: The share of the nominal mean return that the policy must keep. With another metric, that metric may
            get worse by `1 - share` of its nominal value.
        points: The number of scan points on each side of the nominal value. A drop between two points is not detected.
        episodes: The number of episodes at each point.
        seed: The seed of the first episode.
        out: As for `evaluate`.
        **options: As for `evaluate`.
    """
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 < share < 1:
        raise ShiftError(f"share must lie between 0 and 1, such as 0.8 for 80%; got {share!r}")
    settings = {
        "share": share,
        "points": check_whole("points", points, 2),
        "episodes": check_whole("episodes", episodes, 2),
    }
    study = Study("limits", task, policy, seed, out, options)
    ranges = ranges_for(study, vary, "0.2:3")
    settings["seed"] = seed
    total = len(study.played) * episodes * (1 + 2 * len(ranges.swept_values) * (points + _ROUNDS * (_CUTS - 1)))
    centres = [centre_of(study, swept) for swept in ranges.swept_values]
    with study.running({**settings, **ranges.settings}, total):
        searches = {name: _Search(study, ranges, name, share, range(seed, seed + episodes)) for name in study.played}
        policies = {name: search.run(centres, points) for name, search in searches.items()}
    words = [word for key, value in settings.items() for word in (f"--{key}", value)]
    return study.finish({"policies": policies}, [*ranges.arguments, *words])


@dataclass
class _Side:
    """The scan of one swept value in one direction. `values` are ordered from the centre outwards."""

    swept: SweptValue
    values: list[float]

    def add(self, first: float, last: float, cells: int) -> None:
        new = map(self.swept.rounded, np.linspace(first, last, cells + 1).tolist())
        self.values = sorted({*self.values, *new}, key=lambda value: abs(value - self.values[0]))


@dataclass
class _Search:
    study: Study
    ranges: Ranges
    name: str
    share: float
    seeds: Sequence[int]

    def run(self, centres: Sequence[float], points: int) -> dict[str, Any]:
        pairs = [
            (_Side(swept, [centre]), _Side(swept, [centre]))
            for swept, centre in zip(self.ranges.swept_values, centres, strict=True)
        ]
        sides = [side for pair in pairs for side in pair]
        for down, up in pairs:
            down.add(down.values[0], down.swept.low, points)
            up.add(up.values[0], up.swept.high, points)
        self.study.play([self.ranges.nominal], self.seeds, [self.name])
        self._play(sides)
        for _ in range(_ROUNDS):
            for side in sides:
                if first := self._first_below_threshold(side):
                    side.add(side.values[first - 1], side.values[first], _CUTS)
            self._play(sides)
        nominal = self.study.scores(self.name, [self.ranges.nominal])[0]
        return {
            "nominal": confidence_interval(nominal).to_dict(),
            "threshold": float(self._threshold(nominal.mean())),
            "parameters": {down.swept.name: self._describe(down, up) for down, up in pairs},
        }

    def _play(self, sides: Sequence[_Side]) -> None:
        conditions = {
            condition.name: condition
            for side in sides
            for condition in (self.ranges.along(side.swept, value) for value in side.values)
        }
        unplayed = [condition for name, condition in conditions.items() if name not in self.study.played[self.name]]
        self.study.play(unplayed, self.seeds, [self.name])

    def _table(self, side: _Side) -> Floats:
        """Return the returns, with shape (1 + values, episodes). The first row is for the nominal task."""
        conditions = [self.ranges.nominal, *(self.ranges.along(side.swept, value) for value in side.values)]
        return self.study.scores(self.name, conditions)

    def _threshold(self, nominal: Any) -> Any:
        sign = self.study.metric.sign
        return sign * threshold(sign * nominal, self.share)

    def _margins(self, table: Floats) -> Floats:
        means = table.mean(axis=-1)
        return np.asarray(self.study.metric.sign * (means[..., 1:] - self._threshold(means[..., :1])))

    def _first_below_threshold(self, side: _Side) -> int | None:
        below = np.flatnonzero(self._margins(self._table(side)) < 0)
        return int(below[0]) if len(below) else None

    def _limit(self, side: _Side) -> dict[str, Any]:
        values = np.array(side.values)

        def crossing(table: Floats) -> Floats:
            margins = self._margins(table)
            first = (margins < 0).argmax(axis=-1, keepdims=True)
            last = np.maximum(first - 1, 0)
            inside, outside = np.take_along_axis(margins, last, -1), np.take_along_axis(margins, first, -1)
            part = np.divide(inside, inside - outside, out=np.zeros_like(inside), where=first > 0)
            found = values[last] + (values[first] - values[last]) * part * (not side.swept.is_whole)
            return np.where((margins < 0).any(axis=-1, keepdims=True), found, values[-1])

        (value, low, high), first = estimate(crossing, self._table(side)[None])[0], self._first_below_threshold(side)
        # The limit may lie anywhere in its cell, even if the returns at both ends of the cell are known exactly.
        cell = values[first - 1 : first + (not side.swept.is_whole)] if first else values[:0]
        ends = np.clip([value, low, high, *cell], values.min(), values.max())
        return {"value": value, "low": float(ends.min()), "high": float(ends.max()), "found": first is not None}

    def _describe(self, down: _Side, up: _Side) -> dict[str, Any]:
        whole = _Side(down.swept, [*down.values[:0:-1], *up.values])
        table = self._table(whole)
        holds = self._margins(table) >= 0
        stretches = [
            [value for value, _ in run]
            for held, run in groupby(zip(whole.values, holds, strict=True), lambda pair: pair[1])
            if held
        ]
        means = estimate(lambda returns: returns.mean(axis=-1), table[None, 1:])
        return {
            "centre": up.values[0],
            "holds_at_centre": bool(holds[len(down.values) - 1]),
            "lower": self._limit(down),
            "upper": self._limit(up),
            "holds_again": [[run[0], run[-1]] for run in stretches if up.values[0] not in run],
            "inert": bool((table == table[0]).all()),
            "curve": [
                {"at": value, **mean.to_dict(), **self.study.mark(self.ranges.along(whole.swept, value))}
                for value, mean in zip(whole.values, means, strict=True)
            ],
        }
