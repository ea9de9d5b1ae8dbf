"""The style and the helpers that all figures share. Matplotlib is imported only when a figure is drawn."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_MOST_INCHES = 60
_SETTINGS: Any = {
    # Names come from the user, so a dollar sign in a name must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,
    # Equal results give equal files.
    "svg.hashsalt": "simshift",
}
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def plot_style() -> Iterator[None]:
    """Apply simshift's Matplotlib settings. Make and save figures inside this context."""
    from matplotlib import rc_context

    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|.*constrained_layout")
        yield


def panels(
    count: int, height: float = 3.2, width: float = 3.9, most_columns: int = 3, **shared: bool
) -> tuple[Any, Any]:
    """Return a figure and a flat array of its `count` panels, row by row."""
    from matplotlib.figure import Figure

    columns = 2 if count == 4 else min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((max(width * columns, 6.0), min(height * rows + 0.5, _MOST_INCHES)), layout="constrained")
    cells = figure.subplots(rows, columns, squeeze=False, **shared).ravel()  # type: ignore[call-overload]
    for spare in cells[count:]:
        spare.remove()
    return figure, cells[:count]


def style(position: int) -> dict[str, Any]:
    """Return the colour and marker of a series."""
    return {"color": _COLOURS[position % len(_COLOURS)], "marker": _MARKERS[position % len(_MARKERS)], "markersize": 4}


def legend(figure: Any, names: Sequence[str]) -> None:
    """Add a legend with the names of the series below the panels."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **style(position)) for position in range(len(names))]
    box = figure.legend(handles, [""] * len(names), loc="outside lower center", ncols=min(len(names), 3), frameon=False)
    # The names are set afterwards, because Matplotlib 3.9 drops an entry that starts with an underscore.
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(label(name))


def label(text: str, most: int = 44) -> str:
    """Return a name as one printable line of at most `most` characters."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= most else f"{line[: most - 1]}…"


def columns_of(estimates: Sequence[Mapping[str, Any] | None]) -> np.ndarray:
    """Return a (3, estimates) array of the values, lower ends and upper ends. A missing number is NaN."""
    return np.array(
        [[(estimate or {}).get(key) for estimate in estimates] for key in ("value", "low", "high")], dtype=float
    )


def curve(panel: Any, places: Sequence[float], estimates: Sequence[Mapping[str, Any] | None], series: int) -> None:
    """Draw estimates as a line, and their intervals as a band."""
    value, low, high = columns_of(estimates)
    panel.plot(places, value, **style(series))
    panel.fill_between(places, low, high, color=style(series)["color"], alpha=0.15, linewidth=0)
    panel.grid(True)


def dots(panel: Any, names: Sequence[str], series: Sequence[Sequence[Mapping[str, Any] | None]]) -> None:
    """Draw a row for each name, with each series' estimate and interval."""
    for position, estimates in enumerate(series):
        value, low, high = columns_of(estimates)
        rows = np.arange(len(names)) + 0.6 * ((position + 0.5) / len(series) - 0.5)
        panel.hlines(rows, low, high, color=style(position)["color"], alpha=0.5, linewidth=2)
        panel.plot(value, rows, linestyle="none", **style(position))
    panel.set_yticks(range(len(names)), [label(name) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.grid(True, axis="x")


def saved(figure: Any, kind: str) -> bytes:
    """Return a figure as a `png`, `svg` or `pdf` file."""
    file = io.BytesIO()
    with plot_style():
        figure.savefig(file, format=kind, dpi=130, metadata=_UNDATED.get(kind))
    return file.getvalue()
