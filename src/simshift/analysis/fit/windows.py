"""Windows: the short stretches of the logs that are replayed, each from its logged start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simshift.analysis.fit import starts
from simshift.analysis.fit.logs import Log
from simshift.analysis.fit.subject import Subject
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError

# In seconds. A replay with contacts soon parts from the log, whatever the parameters are.
_HORIZON, _HORIZON_WITH_CONTACTS = 0.5, 0.1
_SAME_TIME = 1e-9
# On the common timeline, the logs lie this many seconds apart, which is more than any delay or lag.
_PAUSE = 30.0


class Timeline:
    """Some logs one after another, so that one array operation serves the windows of all."""

    def __init__(self, subject: Subject, logs: Sequence[Log], horizon: float) -> None:
        self.subject, self.logs, self.horizon = subject, logs, horizon
        lengths = np.array([log.times[-1] - log.times[0] + 2 * _PAUSE + horizon for log in logs])
        self.shifts = np.cumsum(lengths) - lengths - [log.times[0] for log in logs]
        self.times = np.concatenate([log.times + shift for log, shift in zip(logs, self.shifts, strict=True)])
        self.states = np.concatenate([log.states for log in logs])
        self.log_of_row = np.repeat(np.arange(len(logs)), [len(log.times) for log in logs])
        self._integrals = [self._integral(row) for row in range(subject.model.nu)]

    def _integral(self, actuator: int) -> tuple[Floats, Floats]:
        times, values = [], []
        for log, shift in zip(self.logs, self.shifts, strict=True):
            own, (first, last) = log.commands[actuator], log.times[[0, -1]] + [-_PAUSE, self.horizon]
            knots = np.array([first, *own.times[(first < own.times) & (own.times < last)], last])
            times.append(knots + shift)
            values.append(own.held_at(knots))
        knots = np.concatenate(times)
        return knots, np.append(0, np.cumsum(np.concatenate(values)[:-1] * np.diff(knots)))

    def controls(self, edges: Floats, delays: Floats) -> Floats:
        """Return the (windows, steps, actuators) means of the held commands between `edges`.

        `delays` has the shape (windows, actuators). The mean makes a replay continuous in them.
        """
        controls = np.empty((len(edges), edges.shape[1] - 1, len(self._integrals)))
        for row, integral in enumerate(self._integrals):
            controls[..., row] = np.diff(np.interp(edges - delays[:, row, None], *integral))
        return controls / np.diff(edges)[..., None]

    @cached_property
    def noise(self) -> Floats:
        """The noise of each entry of the state, over all logs. It is NaN for an entry that none has."""
        noises = np.ma.masked_invalid([log.noise for log in self.logs])
        return np.sqrt(np.ma.filled(np.ma.average(noises**2, 0, [len(log.times) for log in self.logs]), np.nan))


@dataclass(frozen=True, eq=False)
class Windows:
    """Some windows of a timeline. Each goes from a row of `firsts` to a row of `lasts`.

    Attributes:
        most_rows: At most this many rows of each window are compared. They are spread evenly.
    """

    timeline: Timeline
    firsts: Ints
    lasts: Ints
    most_rows: int = 500

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, chosen: Any) -> "Windows":
        return replace(self, firsts=self.firsts[chosen], lasts=self.lasts[chosen])

    def spread(self, most: int) -> "Windows":
        """Return at most `most` of the windows, spread evenly."""
        return self if len(self) <= most else self[((np.arange(most) + 0.5) * len(self) / most).astype(np.intp)]

    @property
    def logs(self) -> Ints:
        """The position of each window's log."""
        return self.timeline.log_of_row[self.firsts]

    @cached_property
    def _rows(self) -> tuple[Ints, Bools]:
        lengths = (self.lasts - self.firsts)[:, None]
        counts = np.minimum(lengths, self.most_rows)
        places = np.arange(1, counts.max(initial=1) + 1)
        return self.firsts[:, None] + np.minimum(places, counts) * lengths // counts, places <= counts

    @cached_property
    def ages(self) -> Floats:
        """The (windows, rows) time of each compared row since its window's start."""
        return self.timeline.times[self._rows[0]] - self.timeline.times[self.firsts, None]

    @cached_property
    def logged(self) -> Floats:
        """The (windows, rows, entries) logged states. Rows that a window does not have are NaN."""
        return np.where(self._rows[1][..., None], self.timeline.states[self._rows[0]], np.nan)

    @cached_property
    def _starts(self) -> starts.Starts:
        return starts.start_states(self.timeline.subject, self.timeline.logs, self.logs, self._rows_in_logs)

    @property
    def _rows_in_logs(self) -> Ints:
        return self.firsts - np.searchsorted(self.timeline.log_of_row, self.logs)

    @property
    def starts(self) -> Floats:
        """The state in which each window starts."""
        return self._starts.states

    @property
    def start_noise(self) -> Floats:
        """How far each entry of each start state may be from the truth, as a standard deviation."""
        return self._starts.noise

    @cached_property
    def is_moving(self) -> Bools:
        """Which windows have motion to speak of. The others say little about any parameter."""
        nq, states = self.timeline.subject.model.nq, self.timeline.states
        rows = self.firsts[:, None] + (self.lasts - self.firsts)[:, None] * np.arange(1, 5) // 4
        motions = np.nanmax(np.abs(states[rows, :nq] - states[self.firsts, None, :nq]), axis=(1, 2))
        least = max(0.05 * np.quantile(motions, 0.9), 5 * np.nanmedian(self.timeline.noise[:nq]), 1e-6)
        return motions > least

    @property
    def moving(self) -> "Windows":
        """The windows with motion, or all if there is none."""
        return self[self.is_moving] if self.is_moving.any() else self


def cut(subject: Subject, logs: Sequence[Log], horizon: float) -> Windows:
    """Cut logs into windows. Each ends at the last row within the horizon, and the next begins there."""
    timeline, pairs, before = Timeline(subject, logs, horizon), [], 0
    for log in logs:
        for first, end in zip(log.firsts[:-1].tolist(), log.firsts[1:].tolist(), strict=True):
            while log.times[end - 1] - log.times[first] >= horizon - _SAME_TIME:
                last = int(np.searchsorted(log.times, log.times[first] + horizon + _SAME_TIME, "right")) - 1
                pairs += [(before + first, before + last)] * (last > first)
                first = max(last, first + 1)
        before += len(log.times)
    if not pairs:
        longest = max(np.max(log.times[log.firsts[1:] - 1] - log.times[log.firsts[:-1]]) for log in logs)
        raise ShiftError(
            f"{logs[0].name}: no window of {horizon:g} s fits. The rows are {logs[0].step:.3g} s apart, and the "
            f"longest stretch without a gap lasts {longest:.3g} s. Check the time's unit, or give another --horizon"
        )
    return Windows(timeline, *np.array(pairs).T)


def usual_horizon(subject: Subject, logs: Sequence[Log]) -> float:
    """Return a length of windows that suits a robot and its logs."""
    log = max(logs, key=lambda own: len(own.times))
    rows = np.linspace(0, len(log.times) - 1, 20).astype(np.intp)
    states = starts.start_states(subject, [log], np.zeros_like(rows), rows).states
    horizon = _HORIZON_WITH_CONTACTS if starts.stands_on_contacts(subject, states) else _HORIZON
    seconds = sum(own.step * len(own.times) for own in logs)
    return float(f"{max(min(horizon, seconds / 10), 4 * log.step):.2g}")
