"""`Log`: one episode of a run, with its states on one clock, and with its angles unwrapped."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simshift.analysis.fit.columns import Columns, Found
from simshift.analysis.fit.subject import Subject
from simshift.core.arrays import Bools, Floats, Ints
from simshift.formats.logs.files import Run
from simshift.formats.logs.mapping import SECONDS, LogMapping
from simshift.formats.logs.table import Table
from simshift.spec.errors import ShiftError, listing

# A step that is this many times as long as the median step is a gap.
GAP = 5
_LEAST_ROWS = 5
_TURN = 2 * np.pi


class Series(NamedTuple):
    """Values at rising times."""

    times: Floats
    values: Floats

    def held_at(self, times: Floats) -> Floats:
        """Return the last value at or before each time. Before the first, the first holds."""
        return self.values[np.maximum(np.searchsorted(self.times, times + 1e-9) - 1, 0)]


@dataclass
class Log:
    """One episode. Time is 0 at the first row of its run's first table.

    Attributes:
        states: (rows, entries of the state), with NaN for what is not logged.
        commands: The commands of each actuator.
    """

    name: str
    times: Floats
    states: Floats
    commands: list[Series]

    @cached_property
    def step(self) -> float:
        """The median time between two rows."""
        return float(np.median(np.diff(self.times)))

    @cached_property
    def firsts(self) -> Ints:
        """The first row of each stretch without a gap, and then the number of rows."""
        return np.array([0, *np.flatnonzero(np.diff(self.times) > GAP * self.step) + 1, len(self.times)])

    @cached_property
    def noise(self) -> Floats:
        """The standard deviation of each entry's noise, from third differences. Smooth motion adds little to those."""
        rows = np.unique(np.linspace(0, len(self.times) - 4, 4000).astype(np.intp))[:, None] + np.arange(4)
        spans = (self.times[rows][:, :, None] - self.times[rows][:, None, :]) / self.step + np.eye(4)
        weights = 1 / spans.prod(axis=2)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        sizes = np.sort(np.abs(np.einsum("rk,rkc->rc", weights, self.states[rows])), axis=0)
        # The largest tenth is left out, for it has the impacts. Of normal noise, the rest has 0.79 of the deviation.
        return np.sqrt(np.mean(sizes[: max(1, len(sizes) * 9 // 10)] ** 2, axis=0)) / 0.79


def logs_of(run: Run, subject: Subject, mapping: LogMapping) -> Iterator[Log]:
    """Yield a log for each episode of a run."""
    columns = Columns(subject, mapping)
    states, commands = columns.states(run), columns.commands(run)
    first = run.states[0]
    if mapping.valid:
        # This raises the error for a column that is not there.
        first[mapping.valid]
    episodes = _episodes(first, mapping)
    for episode in episodes:
        name = str(run.path) if episode is None else f"{run.path}, {mapping.episode} {episode:g}"
        origin = _times(first, mapping, episode, is_commands=False)
        origin = origin[np.isfinite(origin)][:1].sum()
        series = {at: _series(own, mapping, episode, origin) for at, own in states.items()}
        held = [_series(own, mapping, episode, origin, is_commands=True) for own in commands]
        if min(len(own.times) for own in series.values()) < _LEAST_ROWS or not all(len(own.times) for own in held):
            if len(episodes) > 1:
                continue
            raise ShiftError(f"{name} has fewer than {_LEAST_ROWS} usable rows")
        yield _aligned(name, subject, series, held)


def _episodes(table: Table, mapping: LogMapping) -> list[float | None]:
    if mapping.episode is None:
        return [None]
    numbers = table[mapping.episode]
    return list(np.unique(numbers[np.isfinite(numbers)]).tolist())


def _times(table: Table, mapping: LogMapping, episode: float | None, is_commands: bool, rows: int = -1) -> Floats:
    """Return the time of each of `rows` rows, in seconds. It is NaN outside the episode."""
    own = (mapping.ctrl_time or table.find("ctrl_time")) if is_commands else None
    name = own or mapping.time or table.find("time", "timestamp", "t")
    if mapping.rate and not own:
        times = np.arange(max(rows, *map(len, table.columns.values()), 0)) / mapping.rate
    elif name is None:
        raise ShiftError(
            f"{table.source} has no column 'time'. Its columns are {listing(table.columns)}. Name the column with "
            "--map time=COLUMN, or give the rows in a second with --map rate=200"
        )
    else:
        times = table[name] * (1.0 if table.find(name) in table.dates else SECONDS[mapping.time_unit])
    if episode is not None and (table.find(str(mapping.episode)) or not is_commands):
        times = np.where(table[str(mapping.episode)] == episode, times, np.nan)
    return np.where(np.isfinite(times), times, np.nan)


def _series(
    found: Found, mapping: LogMapping, episode: float | None, origin: float, is_commands: bool = False
) -> Series:
    table, values = found.table, found.values
    times = _times(table, mapping, episode, is_commands, len(values))
    # A run has one more state than commands if the last state is logged too.
    if not (mapping.rate or 0 <= len(times) - len(values) <= is_commands):
        remedy = " If the commands have times of their own, name those with ctrl_time." * is_commands
        raise ShiftError(
            f"{table.source}: {found.name!r} has {len(values)} rows, but the time has {len(times)}.{remedy}"
        )
    is_kept = np.isfinite(values + times[: len(values)])
    if mapping.valid and not is_commands and table.find(mapping.valid):
        is_kept &= table[mapping.valid] > 0
    rows = np.flatnonzero(is_kept)
    steps = np.diff(times[rows])
    if (steps < 0).any():
        before, row = rows[(steps < 0).argmax() :][:2]
        raise ShiftError(
            f"{table.place(row)}: the time runs backwards, by {times[before] - times[row]:.3g} s. If a new episode "
            "begins there, save it as another file, or name the column that counts episodes with --map episode=COLUMN"
        )
    if not is_commands and len(steps) and (steps == 0).mean() > 0.3:
        raise ShiftError(
            f"{table.source}: many rows have the same time, so the clock is too coarse. Save the time with more "
            "digits, or give the rows in a second with --map rate=200"
        )
    rows = rows[np.append(steps > 0, True)[: len(rows)]]
    # Seconds since 1970 are exact only to about a microsecond.
    return Series((times[rows] - origin).round(6 if abs(origin) > 1e6 else 12), values[rows])


def _aligned(name: str, subject: Subject, series: dict[int, Series], commands: list[Series]) -> Log:
    """Put all entries on the clock of the first logged joint."""
    for orientation, _ in subject.quaternions:
        series |= _without_flips(name, {at: series[at] for at in orientation.tolist()})
    scalar = [at for at in subject.model.jnt_qposadr[subject.scalar_joints].tolist() if at in series]
    for at in (at for at in scalar if subject.states[at].quantity == "angle"):
        _unwrap(subject, at, series, commands)
    times = series[(scalar or list(series))[0]].times
    states, is_kept = np.full((len(times), len(subject.states)), np.nan), np.ones(len(times), dtype=bool)
    for at, own in series.items():
        states[:, at] = np.interp(times, *own)
        is_known = _is_near(own.times, times)
        states[~is_known, at] = np.nan
        is_kept &= is_known | (subject.states[at].kind == "qvel")
    # Before the first command, nobody knows what drove the robot.
    if commands:
        is_kept &= times >= max(own.times[0] for own in commands) - 2 * np.median(np.diff(times))
    last = min((own.times[-1] for own in commands if len(own.times) > 1), default=np.inf)
    if is_kept.sum() < _LEAST_ROWS or last < times[0]:
        raise ShiftError(f"{name}: the states and the commands do not overlap in time. Log them on the same clock")
    return Log(name, times[is_kept], states[is_kept], commands)


def _is_near(own: Floats, times: Floats) -> Bools:
    """Return which times lie among a series' own, and not in one of its gaps."""
    after = np.clip(np.searchsorted(own, times), 1, len(own) - 1)
    is_between = (own[0] <= times) & (times <= own[-1])
    return np.isin(times, own) | (is_between & (own[after] - own[after - 1] <= GAP * np.median(np.diff(own))))


def _without_flips(name: str, parts: dict[int, Series]) -> dict[int, Series]:
    """Return a quaternion with length 1 and without jumps to its negative, which is the same orientation."""
    times = next(iter(parts.values())).times
    values = np.stack([own.held_at(times) for own in parts.values()], axis=1)
    lengths = np.linalg.norm(values, axis=1)
    if not (is_unit := np.abs(lengths - 1) < 0.1).mean() > 0.9:
        raise ShiftError(f"{name}: an orientation has the length {np.median(lengths):.3g}, so it is no unit quaternion")
    values = values[is_unit] / lengths[is_unit, None]
    values[1:] *= np.cumprod(np.where((values[1:] * values[:-1]).sum(axis=1) < 0, -1, 1))[:, None]
    return {at: Series(times[is_unit], own) for at, own in zip(parts, values.T, strict=True)}


def _unwrap(subject: Subject, at: int, series: dict[int, Series], commands: list[Series]) -> None:
    """Undo a hinge's jumps of a whole turn, and put its servo's targets on the same turn."""
    (times, angles), joint, model = series[at], subject.states[at].joint, subject.model
    # A log that wraps never leaves one turn.
    if np.ptp(angles) > _TURN * 1.01 or np.abs(angles).max() > _TURN * 1.01:
        return
    speeds = series.get(subject.rates[at])
    expected = 0.0 if speeds is None else np.interp(times[1:] - np.diff(times) / 2, *speeds) * np.diff(times)
    jumps = np.diff(angles) - np.clip(expected, -np.pi, np.pi)
    turns = np.append(0, np.cumsum(np.rint(jumps / _TURN) * (np.abs(np.diff(angles)) > np.pi)))
    if model.jnt_limited[joint] and np.ptp(model.jnt_range[joint]) < _TURN:
        turns += np.rint((np.median(angles - _TURN * turns) - model.jnt_range[joint].mean()) / _TURN)
    if turns.any():
        series[at] = unwrapped = Series(times, angles - _TURN * turns)
        for row, channel in enumerate(subject.commands):
            if channel.joint == joint and channel.quantity:
                own = commands[row]
                errors = own.values - unwrapped.held_at(own.times)
                commands[row] = Series(own.times, own.values - _TURN * np.rint(errors / _TURN))
