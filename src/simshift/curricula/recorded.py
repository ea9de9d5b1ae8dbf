"""`RecordedCurriculum`: a curriculum that keeps the history of its ranges, plots it, and writes a shift file."""

import io
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simshift.curricula.base import Curriculum
from simshift.formats.document import FilePath
from simshift.formats.files import write_atomically
from simshift.formats.shift_writer import to_yaml
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec

_MOST_RECORDS, _MOST_PANELS, _MOST_TITLE = 500, 60, 36
_PICTURE_FORMATS = ("png", "svg", "pdf")


class RecordedCurriculum(Curriculum):
    """A subclass counts its episodes in `_episodes`, and calls `_record` after each change of its ranges."""

    # These are also the values in a pickle that has no history.
    _episodes = 0
    _history: Sequence[Mapping[str, Any]] = ()

    @property
    @abstractmethod
    def ranges(self) -> dict[str, tuple[float, ...]]:
        """Each parameter's current (low, high)."""

    @abstractmethod
    def _limits(self) -> dict[str, tuple[float, ...]]:
        """Return the widest range of each parameter."""

    @abstractmethod
    def current_shifts(self) -> list[ShiftSpec]:
        """Return all shifts, with the current ranges. They need no curriculum."""

    @property
    def history(self) -> list[dict[str, Any]]:
        """The `ranges` at the start and after each change, with the `episodes` so far. Long runs are thinned out."""
        return [{**record, "ranges": dict(record["ranges"])} for record in self._history]

    def save_shifts(self, path: FilePath) -> None:
        """Write `current_shifts` as a shift file."""
        write_atomically({Path(path): to_yaml(self.current_shifts()).encode()})

    def plot(self, path: FilePath | None = None) -> Any:
        """Return a Matplotlib figure of the `history`, and save it if `path` names a PNG, SVG or PDF file."""
        kind = None if path is None else Path(path).suffix[1:].lower()
        if kind not in (None, *_PICTURE_FORMATS):
            raise ShiftError(f"{path}: the name of a plot must end in .png, .svg or .pdf")
        figure = _figure([*self._history, {"episodes": self._episodes, "ranges": self.ranges}], self._limits())
        if path is not None:
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=130)
            write_atomically({Path(path): picture.getvalue()})
        return figure

    def _record(self, **more: float) -> None:
        history = list(self._history)
        if len(history) >= _MOST_RECORDS:
            # Drop the record whose neighbours are closest, so that the rest stay evenly spread.
            counts = np.array([record["episodes"] for record in history])
            del history[1 + int(np.argmin(counts[2:] - counts[:-2]))]
        ranges = {name: list(ends) for name, ends in self.ranges.items()}
        self._history = [*history, {"episodes": self._episodes, "ranges": ranges, **more}]

    def _saved_history(self) -> dict[str, Any]:
        return {"episodes": self._episodes, "history": self.history}

    @staticmethod
    def _read_history(state: Mapping[str, Any]) -> tuple[int, list[dict[str, Any]]]:
        records = [{**own, "episodes": int(own["episodes"]), "ranges": dict(own["ranges"])} for own in state["history"]]
        return int(state["episodes"]), records


def _figure(records: Sequence[Mapping[str, Any]], limits: Mapping[str, Sequence[float]]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    names, rated = list(limits)[:_MOST_PANELS], [record for record in records if "success_rate" in record]
    count = len(names) + bool(rated)
    columns = min(count, 3 if count < 13 else 5)
    rows = math.ceil(count / columns)
    figure = Figure((0.4 + 3.2 * columns, 0.7 + 2.1 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel, name in zip(panels, names, strict=False):
        known = [(record["episodes"], *record["ranges"][name]) for record in records if name in record["ranges"]]
        episodes, low, high = np.transpose(known)
        panel.fill_between(episodes, low, high, step="post", facecolor="#0072B255", edgecolor="#0072B2")
        for end in filter(math.isfinite, limits[name]):
            panel.axhline(end, color="0.45", linestyle=":", linewidth=1)
        panel.set_title(name if len(name) <= _MOST_TITLE else f"…{name[1 - _MOST_TITLE :]}", parse_math=False, size=10)
    if rated:
        panels[-1].plot(*np.transpose([(own["episodes"], own["success_rate"]) for own in rated]), color="#D55E00")
        panels[-1].set_ylim(-0.03, 1.03)
        panels[-1].set_title("Share of episodes that succeed", size=10)
    for panel in panels:
        panel.set_xlim(0, max(records[-1]["episodes"], 1))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    left_out = f" The first {len(names)} of {len(limits)} ranges are shown." if len(names) < len(limits) else ""
    figure.supxlabel(f"Episodes. Dotted lines are the limits.{left_out}", size=10)
    return figure
