"""The pictures of a fit and of a gap."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import Picture, Section

_MOST_VALUES = 80


def illustrate(section: Section, results: Mapping[str, Any]) -> None:
    """Add the picture of the motion and, for a fit, that of the values."""
    section.pictures.append(_motion(results))
    if "values" in results:
        section.pictures.append(_values(results["values"][:_MOST_VALUES]))


def _motion(results: Mapping[str, Any]) -> Picture:
    trace = results["trace"]
    ages = np.array(trace["ages"], dtype=float)
    times = ages + (ages[:, -1].cumsum() - ages[:, -1])[:, None]
    figure, panels = drawing.panels(len(trace["joints"]), 2.3, 5.4 if len(trace["joints"]) > 1 else 9, 2, sharex=True)
    colours = {"nominal": drawing.style(1)["color"], "fitted": drawing.style(0)["color"], "logged": "black"}

    def with_breaks(values: Any) -> np.ndarray:
        return np.pad(np.array(values, dtype=float), ((0, 0), (0, 1)), constant_values=np.nan).ravel()

    for panel, (name, series) in zip(panels, trace["joints"].items(), strict=True):
        if "low" in series:
            ends = map(with_breaks, (times, series["low"], series["high"]))
            panel.fill_between(*ends, color=colours["fitted"], alpha=0.2, linewidth=0, label="ranges")
        for key in (key for key in colours if key in series):
            style = {"linestyle": ":", "linewidth": 1.6} if key == "logged" else {"linewidth": 1.1}
            panel.plot(with_breaks(times), with_breaks(series[key]), color=colours[key], label=key, **style)
        panel.set(title=drawing.label(name), ylabel="rad" if results["unit"] == "mrad" else "m")
        panel.grid(True)
    for panel in panels[-2:]:
        panel.set_xlabel("Time in the windows (s)")
        panel.tick_params(labelbottom=True)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    held_out = "held-out " * (results["kind"] == "fit")
    caption = f"Some {held_out}windows, side by side, from second {trace['start']:g} of {trace['log']}."
    return Picture(
        "motion",
        f"{caption} Each replay starts again from the log. The joints are those with the largest errors.",
        figure,
    )


def _values(rows: list[Mapping[str, Any]]) -> Picture:
    figure, (panel,) = drawing.panels(1, 0.9 + 0.26 * len(rows), 8.5)
    places, bounds = np.arange(len(rows)), np.array([row["bounds"] for row in rows])

    def shares(key: str) -> np.ndarray:
        values = np.array([row[key] for row in rows]).T
        return np.clip((values - bounds[:, 0]) / (bounds[:, 1] - bounds[:, 0]), 0, 1)

    panel.hlines(places, 0, 1, color="0.85", linewidth=1)
    panel.hlines(
        places, *shares("range"), color=drawing.style(0)["color"], alpha=0.3, linewidth=8, label="range to train on"
    )
    panel.plot(shares("nominal"), places, linestyle="none", label="nominal", **drawing.style(1))
    panel.plot(shares("value"), places, linestyle="none", label="best", **drawing.style(0))
    panel.set_yticks(places, [drawing.label(row["name"]) for row in rows])
    panel.set_xticks([0, 1], ["lower bound", "upper bound"])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return Picture("values", "Each unknown between the bounds of the search.", figure)
