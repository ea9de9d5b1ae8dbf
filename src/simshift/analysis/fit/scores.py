"""The measures of a replay: its error, and for ranges their coverage and their band score."""

from typing import NamedTuple

import numpy as np

from simshift.analysis.fit.replay import Draws, Replay
from simshift.analysis.fit.subject import HINGE, SLIDE
from simshift.analysis.fit.windows import Windows
from simshift.core.arrays import Floats, Ints

# A band spans the replays of this many draws.
DRAWS = 32
# A logged value is covered if it is this near the band, in rad or m.
TOLERANCE = 0.002
# The band score counts the distance outside the band this many times. It is least where 90% are inside.
PENALTY = 20


def scored_entries(windows: Windows) -> tuple[Ints, str]:
    """Return the entries of the state that the measures cover, and their unit: the logged hinges, if there are any."""
    subject, is_logged = windows.timeline.subject, np.isfinite(windows.timeline.noise)
    for joints, unit in ((HINGE, "mrad"), (SLIDE, "mm")):
        if (is_scored := subject.positions_of(joints) & is_logged).any():
            return np.flatnonzero(is_scored), unit
    return np.flatnonzero(is_logged[: subject.model.nq]), "mm"


def errors_of(predicted: Floats, logged: Floats) -> Floats:
    """Return the differences from a log. They are NaN where nothing is logged, and infinite where a replay failed."""
    return np.where(np.isnan(predicted) & np.isfinite(logged), np.inf, predicted - logged)


def rms(errors: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """Return the root mean square of the numbers that are not NaN."""
    counts = (~np.isnan(errors)).sum(axis=axis)
    return np.sqrt(np.nansum(errors**2, axis=axis) / np.where(counts, counts, np.nan))


class Band(NamedTuple):
    """The (windows, rows, entries) least and greatest values of some replays, and the number of replays that failed."""

    low: Floats
    high: Floats
    failures: int

    def outside(self, logged: Floats) -> Floats:
        """Return how far each logged value is outside the band."""
        return np.maximum(np.maximum(self.low - logged, logged - self.high), 0)

    def coverage(self, logged: Floats, tolerance: float = TOLERANCE, axis: tuple[int, ...] | None = None) -> Floats:
        """Return the share of the logged values that are in the band or near it."""
        return (self.outside(logged) <= tolerance).sum(axis) / np.maximum(np.isfinite(logged).sum(axis), 1)

    def score(self, logged: Floats) -> float:
        """Return the mean of the band's width and of the penalty for being outside it. Lower is better."""
        scores = (self.high - self.low + PENALTY * self.outside(logged))[np.isfinite(logged)]
        return float(np.nan_to_num(scores, nan=np.inf).mean())


def band_of(replay: Replay, windows: Windows, draws: Draws, entries: Ints, starts: Floats | None = None) -> Band:
    """Replay windows under all sets of draws."""
    low = high = np.full(windows.logged[..., entries].shape, np.nan)
    failures, at_once = 0, max(1, 256 // len(windows))
    for first in range(0, max(map(len, draws.values()), default=1), at_once):
        some = {label: own[first : first + at_once] for label, own in draws.items()}
        predicted = replay.predict(windows, some, starts)[..., entries]
        low, high = np.fmin(low, np.fmin.reduce(predicted)), np.fmax(high, np.fmax.reduce(predicted))
        failures += int(np.isnan(predicted).any(axis=(2, 3)).sum())
    return Band(low, high, failures)
