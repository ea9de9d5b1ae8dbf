"""Loads logs, and refuses those whose numbers show a unit that the user has not declared."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from simshift.analysis.fit.logs import Log, logs_of
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.subject import HINGE, Subject
from simshift.analysis.fit.windows import cut, usual_horizon
from simshift.core.arrays import Floats
from simshift.formats.logs.files import read_runs
from simshift.formats.logs.mapping import LogMapping
from simshift.spec.errors import ShiftError, ShiftWarning, silenced, warn

_LONGEST_STEP = 0.24
# How far a joint may be beyond its limits, as a share of its range.
_BEYOND_LIMITS = 0.5
_IN_DEGREES = "If the angles are in degrees, add --map angle_unit=deg; for ticks, give their number in a turn."


def load_logs(paths: Any, subject: Subject, mapping: LogMapping, nominal: Replay) -> list[Log]:
    """Return the episodes of some runs. `paths` is one path, or several."""
    logs = []
    for run in read_runs([paths] if isinstance(paths, str | os.PathLike) else list(paths or ()), mapping):
        own = list(logs_of(run, subject, mapping))
        for log in own:
            _check_time(log, subject, mapping)
            _check_limits(log, subject)
            _check_velocities(log, subject)
        if own and not mapping.declares("angle_unit"):
            with silenced():
                degrees = list(logs_of(run, subject, mapping.model_copy(update={"angle_unit": 360.0})))
            _check_angle_unit(own, degrees, subject, nominal)
        if not own:
            raise ShiftError(f"{run.path} has no episode with enough rows; is {mapping.episode!r} the right column?")
        logs += own
    return logs


def _logged(log: Log, subject: Subject) -> Iterator[int]:
    """Yield the logged angles and lengths."""
    return (at for at in subject.rates if np.isfinite(log.states[0, at]))


def _check_time(log: Log, subject: Subject, mapping: LogMapping) -> None:
    if mapping.declares("time_unit") or mapping.rate:
        return
    # Above 4 kHz, milliseconds look like a usual step. But then the robot seems to creep for hours.
    rows = np.arange(0, len(log.times), 50)
    moves = np.abs(np.diff(log.states[rows][:, list(_logged(log, subject))], axis=0))
    creeps = (
        log.step >= 0.02 and log.times[-1] > 500 and (moves / np.diff(log.times[rows])[:, None]).max(initial=0) < 0.05
    )
    if log.step > _LONGEST_STEP or creeps:
        unit = "ms" if log.step < 200 else "us" if log.step < 2e5 else "ns"
        raise ShiftError(
            f"{log.name}: the rows are {log.step:.4g} apart, and in seconds that is too slow for a robot. Give the "
            f"unit of the time, probably with --map time_unit={unit}"
        )


def _check_limits(log: Log, subject: Subject) -> None:
    model = subject.model
    for at in _logged(log, subject):
        channel = subject.states[at]
        low, high = model.jnt_range[channel.joint]
        if model.jnt_limited[channel.joint] and (far := _beyond(log.states[:, at], low, high, _BEYOND_LIMITS)):
            remedy = _IN_DEGREES if channel.quantity == "angle" else "If the unit is mm, add --map length_unit=mm."
            raise ShiftError(
                f"{log.name}: {channel.name!r} reaches {far:.4g}, but the model limits it to {low:.3g} to {high:.3g}. "
                f"{remedy} Otherwise check its sign and its offset, and the model's limits"
            )
    for row, (channel, (_, values)) in enumerate(zip(subject.commands, log.commands, strict=True)):
        low, high = model.actuator_ctrlrange[row]
        if model.actuator_ctrllimited[row] and (far := _beyond(values, low, high, 0.1)):
            text = (
                f"{log.name}: the command of {channel.name!r} reaches {far:.6g}, but its range is {low:g} to {high:g}."
            )
            if _beyond(values, low, high, 5):
                raise ShiftError(
                    f"{text} Give that column a 'scale'. If it is a signed number that was saved as unsigned, give "
                    "its 'bits' too"
                )
            warn(ShiftWarning(f"{text} MuJoCo clips it to that range."))


def _beyond(values: Floats, low: float, high: float, share: float) -> float | None:
    """Return the farthest value, if more than a few lie beyond a range by this share of its width."""
    distances = np.maximum(low - values, values - high)
    return float(values[distances.argmax()]) if (distances > share * (high - low)).mean() > 0.01 else None


def travel(log: Log, at: int, rate: int, rows: int = 8) -> tuple[Floats, Floats]:
    """Return how far an entry moves in stretches of some rows: by its positions, and by its velocities."""
    steps = np.diff(log.times)
    by_rate = np.where(steps < 2 * log.step, steps * (log.states[1:, rate] + log.states[:-1, rate]) / 2, np.nan)
    moves = np.stack([np.diff(log.states[:, at]), by_rate])[:, : len(steps) // rows * rows]
    moves = moves.reshape(2, -1, rows).sum(axis=2)
    moves = moves[:, np.isfinite(moves).all(axis=0)]
    return moves[0], moves[1]


def _check_velocities(log: Log, subject: Subject) -> None:
    for at in _logged(log, subject):
        moved, by_rate = travel(log, at, subject.rates[at])
        if len(moved) < 4 or np.sqrt(np.mean(moved**2)) < 10 * log.noise[at] + 1e-3:
            continue
        if not 0.4 < (ratio := moved @ by_rate / (moved @ moved)) < 2.5:
            name = subject.states[at].name
            raise ShiftError(
                f"{log.name}: the velocity of {name!r} is {ratio:.3g} times the slope of its position. Check the units "
                "of the time, the positions and the velocities (time_unit, angle_unit, or a 'scale' for the column). "
                "Velocities may also be left out"
            )


def _check_angle_unit(logs: list[Log], in_degrees: list[Log], subject: Subject, nominal: Replay) -> None:
    """Tell radians from degrees by which of the two the model follows better, where no limit tells."""
    hinges = subject.positions_of(HINGE) & np.isfinite(logs[0].states[0])
    if not hinges.any():
        return
    shares, horizon = [], usual_horizon(subject, logs)
    for reading in (logs, in_degrees):
        windows = cut(subject, reading, horizon).moving.spread(8)
        errors = (nominal.predict(windows)[0] - windows.logged)[..., hinges]
        motions = (windows.logged - windows.starts[:, None])[..., hinges]
        # A replay that fails counts as far off.
        errors = np.nan_to_num(np.where(np.isnan(motions), 0, errors), nan=1e6)
        shares.append(np.linalg.norm(errors) / (np.linalg.norm(np.nan_to_num(motions)) + 1e-12))
    largest = max(np.abs(log.states[:, hinges]).max() for log in logs)
    if shares[1] < shares[0] / 3 or (largest > 2.02 * np.pi and shares[1] < 2 * shares[0]):
        raise ShiftError(
            f"{logs[0].name}: the angles reach {largest:.4g}, and they do not behave like radians in this model. "
            f"{_IN_DEGREES} If they are radians, say so with --map angle_unit=rad"
        )
