"""Compares replays with logs: over all, for each joint, for each log, and in the worst windows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.analysis.fit import scores
from simshift.analysis.fit.replay import Draws, Replay
from simshift.analysis.fit.windows import Windows
from simshift.core.arrays import Floats

# More windows than this would take longer, and would hardly change a measure.
_MOST_WINDOWS, _WINDOWS_OF_A_LOG = 240, 6
_WORST = 5
_SHOWN_SECONDS, _SHOWN_WINDOWS, _SHOWN_JOINTS, _SHOWN_ROWS = 5.0, 16, 6, 30
# A log disagrees if its error is this many times the others': as it is, and as a share of its motion.
_DISAGREES = (2.5, 1.5)


def _thousandths(value: Any) -> float | None:
    return float(f"{1e3 * value:.6g}") if np.isfinite(value) else None


class Comparison:
    """Some models on some windows. Errors are in mrad or mm, and are `None` if a replay diverged.

    *Motion* is the error of a model that stands still, which gives the other errors a scale.

    Args:
        models: A replay with one set of draws, by name. The last model decides which windows are the worst.
        ranges: A replay with the draws of a band.
    """

    def __init__(
        self, windows: Windows, models: Mapping[str, tuple[Replay, Draws]], ranges: tuple[Replay, Draws] | None = None
    ) -> None:
        self._count, logs = len(windows), windows.timeline.logs
        self._windows = windows = windows.spread(max(_MOST_WINDOWS, _WINDOWS_OF_A_LOG * len(logs)))
        entries, self.unit = scores.scored_entries(windows)
        self._names = [windows.timeline.subject.states[at].name for at in entries]
        self._logged = windows.logged[..., entries]
        self._predicted = {
            name: replay.predict(windows, draws)[0][..., entries] for name, (replay, draws) in models.items()
        }
        self._errors = {"motion": windows.starts[:, None, entries] - self._logged}
        self._errors |= {name: scores.errors_of(own, self._logged) for name, own in self._predicted.items()}
        self._band = ranges and scores.band_of(ranges[0], windows, ranges[1], entries)
        self._last = list(models)[-1]

    def _measures(self, part: Any) -> dict[str, Any]:
        measures = {name: _thousandths(scores.rms(errors[part])) for name, errors in self._errors.items()}
        if self._band:
            band = scores.Band(self._band.low[part], self._band.high[part], 0)
            measures["coverage"] = round(float(band.coverage(self._logged[part])), 4)
        return measures

    def summary(self) -> dict[str, Any]:
        """Return the measures over all windows."""
        summary = {"windows": len(self._windows), "of_windows": self._count, **self._measures(...)}
        if self._band:
            summary |= {
                "band_score": _thousandths(self._band.score(self._logged)),
                "failed_replays": self._band.failures,
            }
        return summary

    def joints(self) -> list[dict[str, Any]]:
        """Return the measures of each joint."""
        return [{"name": name, **self._measures((..., at))} for at, name in enumerate(self._names)]

    def logs(self) -> list[dict[str, Any]]:
        """Return the measures of each log that has windows here."""
        which = self._windows.logs
        return [
            {"name": log.name, "windows": int((which == at).sum()), **self._measures(which == at)}
            for at, log in enumerate(self._windows.timeline.logs)
            if (which == at).any()
        ]

    def _start_of(self, window: int) -> dict[str, Any]:
        timeline, at = self._windows.timeline, self._windows.logs[window]
        seconds = timeline.times[self._windows.firsts[window]] - timeline.shifts[at]
        return {"log": timeline.logs[at].name, "start": round(float(seconds), 3)}

    def worst_windows(self) -> list[dict[str, Any]]:
        """Return the windows with the largest errors, each with its worst joint."""
        errors = self._errors[self._last]
        return [
            self._start_of(at) | {"joint": self._names[np.nanargmax(scores.rms(errors[at], 0))], **self._measures(at)}
            for at in np.argsort(-scores.rms(errors, (1, 2)), kind="stable")[:_WORST].tolist()
        ]

    def trace(self) -> dict[str, Any]:
        """Return the values to plot: the windows in a row that move most, for the joints with the largest errors."""
        count = min(len(self._windows), _SHOWN_WINDOWS, max(1, round(_SHOWN_SECONDS / self._windows.timeline.horizon)))
        first = int(np.convolve(scores.rms(self._errors["motion"], (1, 2)), np.ones(count), "valid").argmax())
        joints = np.sort(np.argsort(-scores.rms(self._errors[self._last], (0, 1)), kind="stable")[:_SHOWN_JOINTS])
        series = {"logged": self._logged, **self._predicted}
        series |= {"low": self._band.low, "high": self._band.high} if self._band else {}
        rows = np.unique(np.linspace(0, self._logged.shape[1] - 1, _SHOWN_ROWS).astype(np.intp))
        part = slice(first, first + count), rows
        return {
            **self._start_of(first),
            "ages": _listed(self._windows.ages[part]),
            "joints": {
                self._names[at]: {key: _listed(own[part][..., at]) for key, own in series.items()} for at in joints
            },
        }


def _listed(values: Floats) -> list[Any]:
    return list(np.where(np.isfinite(values), values.round(5), None).tolist())  # type: ignore[call-overload]


def far_off(logs: list[dict[str, Any]], model: str) -> list[bool]:
    """Return which logs a model follows much worse than it follows the others."""
    errors = np.array([np.inf if log[model] is None else log[model] for log in logs])
    shares = errors / np.array([log["motion"] + 1e-9 for log in logs])
    return [
        len(logs) > 1
        and errors[at] > 1e3 * scores.TOLERANCE
        and all(
            own[at] > factor * np.median(np.delete(own, at))
            for own, factor in zip((errors, shares), _DISAGREES, strict=True)
        )
        for at in range(len(logs))
    ]
