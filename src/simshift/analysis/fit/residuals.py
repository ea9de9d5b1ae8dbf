"""`Residuals`: how far replays are from the logs, as a function of the unknowns and of the start states."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from simshift.analysis.fit.plausibility import travel
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.unknowns import Unknowns
from simshift.analysis.fit.windows import Windows
from simshift.core.arrays import Floats
from simshift.spec.vocabulary import VOCABULARY

_ROWS = 20
_MEDIAN_OF_NORMAL = 0.675
# The steps of the finite differences, as shares of an unknown's bounds.
_STEPS, _LEAST_IF_STEPPED = (3e-4, 3e-3, 0.02, 0.1), 0.03


class Residuals:
    """The residuals of some windows. *Offsets* move the start states, in units of their noise.

    Args:
        noises: The noise of each entry of the state. By default the logs alone say it.

    Attributes:
        entries: The entries of the state that are compared.
        free: The entries of the start states that offsets move.
        counts: The number of residuals in each window.
    """

    def __init__(self, replay: Replay, unknowns: Unknowns, windows: Windows, noises: Floats | None = None) -> None:
        self._replay, self.unknowns, self.windows = replay, unknowns, replace(windows, most_rows=_ROWS)
        self._noises = windows.timeline.noise if noises is None else noises
        self._start_noise = self.windows.start_noise if noises is None else np.fmin(self.windows.start_noise, noises)
        weights = _weights(windows, self._noises)
        self.entries = np.flatnonzero(weights)
        self._weights, self._logged = weights[self.entries], self.windows.logged[..., self.entries]
        self.counts = np.isfinite(self._logged).sum(axis=(1, 2))
        self.free = np.flatnonzero(self._start_noise.any(axis=0))

    @cached_property
    def noise(self) -> float:
        """The size that the residuals would have if the sensors' noise were their only cause."""
        return float(np.sqrt(np.mean((self._noises[self.entries] * self._weights) ** 2)))

    def starts(self, offsets: Floats) -> Floats:
        """Return the start states for (sets, windows, free entries) offsets."""
        starts = np.tile(self.windows.starts, (len(offsets), 1, 1))
        starts[..., self.free] += offsets * self._start_noise[:, self.free]
        return starts

    def offsets_like(self, other: "Residuals", offsets: Floats | None) -> Floats:
        """Return the offsets that give the same start states as these offsets give with another noise."""
        assert offsets is not None
        return offsets * other._start_noise[:, self.free] / np.maximum(self._start_noise[:, self.free], 1e-300)

    def at(self, points: Floats, offsets: Floats | None = None) -> Floats:
        """Return (sets, windows, rows, entries) residuals. Those of a window whose replay fails are NaN.

        `points` and `offsets` may each have a leading axis for the sets.
        """
        draws = self.unknowns.draws(self.unknowns.values(np.atleast_2d(points)))
        starts = None if offsets is None else self.starts(offsets.reshape(-1, *offsets.shape[-2:]))
        errors = self._replay.predict(self.windows, draws, starts)[..., self.entries] - self._logged
        return np.where(np.isnan(self._logged), 0.0, errors * self._weights)

    def noises_at(self, point: Floats, offsets: Floats | None) -> Floats:
        """Return the noise of each entry. A fitted model can show that an entry's roughness is motion, not noise."""
        draws = self.unknowns.draws(self.unknowns.values(point[None]))
        starts = None if offsets is None else self.starts(offsets[None])
        errors = np.abs(self._replay.predict(self.windows, draws, starts)[0] - self.windows.logged)
        # From a logged start, the first row has the noise of two rows, and little else.
        errors = errors[:, 0] / np.sqrt(2) if offsets is None else errors.reshape(-1, errors.shape[2])
        found = np.ma.median(np.ma.masked_invalid(errors), axis=0).filled(np.inf) / _MEDIAN_OF_NORMAL
        return np.minimum(self._noises, found + 1e-7)

    def smooth_step(self, point: Floats, offsets: Floats | None, residuals: Floats) -> float:
        """Return the shortest step whose differences show a trend. Contacts can make the residuals jump."""
        if self._replay.is_rough:
            return _STEPS[-1]
        steps, direction = np.array(_STEPS), np.where(point > 0.5, -1, 1) / np.sqrt(len(point))
        changes = np.nan_to_num(self.at(point + steps[:, None] * direction, offsets) - residuals)
        slopes = np.linalg.norm(changes.reshape(len(steps), -1), axis=1) / steps
        return float(steps[np.argmax(slopes <= 1.5 * slopes[-1])])

    def by_unknowns(self, point: Floats, offsets: Floats | None, residuals: Floats, step: float) -> Floats:
        """Return the (windows, residuals, unknowns) derivatives at a point, whose residuals are given."""
        is_stepped = [VOCABULARY[row.param].is_stepped and row.param != "actuator_delay" for row in self.unknowns.rows]
        steps = np.where(is_stepped, max(step, _LEAST_IF_STEPPED), step) * np.where(point > 0.5, -1, 1)
        return _without_jumps(_slopes(self.at(point + np.diag(steps), offsets), residuals, steps))

    def by_offsets(self, point: Floats, offsets: Floats, residuals: Floats, step: float) -> Floats:
        """Return the (windows, residuals, free entries) derivatives. One replay gives one entry's in all windows."""
        steps = np.full(len(self.free), min(50 * step, 1.0))
        return _slopes(self.at(point, offsets + np.diag(steps)[:, None]), residuals, steps)


def _slopes(moved: Floats, residuals: Floats, steps: Floats) -> Floats:
    return np.nan_to_num((moved - residuals).reshape(len(steps), len(residuals), -1).transpose(1, 2, 0) / steps)


def _without_jumps(slopes: Floats) -> Floats:
    """Drop a slope that dwarfs those of the other windows. Its step has crossed the start of a contact."""
    sizes = np.linalg.norm(slopes, axis=1, keepdims=True)
    third = np.sort(sizes, axis=0)[-min(3, len(sizes))]
    return np.where((sizes > 20 * third) & (np.median(sizes, axis=0) > 0), 0.0, slopes)


def _weights(windows: Windows, noise: Floats) -> Floats:
    """Return the weight of each entry of the state. A radian counts as much as a metre."""
    subject, logs = windows.timeline.subject, windows.timeline.logs
    # A quaternion changes half as fast as its angle.
    weights = np.array([(own.kind == "qpos") * (1.0 if own.quantity else 2.0) for own in subject.states])
    log = max(logs, key=lambda own: len(own.times))
    for at, rate in subject.rates.items():
        # Most robots derive their velocities from their positions. Those add nothing, and they lag.
        if 0 < noise[rate] * log.step < noise[at] / 5:
            moved, by_rate = travel(log, at, rate)
            if len(moved) and np.median(np.abs(moved - by_rate)) < 2 * noise[at]:
                weights[rate] = noise[at] / noise[rate]
    return np.where(np.isnan(noise), 0.0, weights)
