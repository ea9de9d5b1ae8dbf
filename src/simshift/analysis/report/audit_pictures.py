"""Draws the pictures of an audit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import Picture, metric_of
from simshift.analysis.units import Unit

Results = Mapping[str, Any]
_RISK = "#fbe3d5"
# The ranking shows ratios from this value on. A smaller one is drawn at the edge.
_LEAST_RATIO = 0.2


def pictures(results: Results) -> Iterator[Picture]:
    """Yield the ranking of the margins, and the curve of each axis."""
    axes = {axis["name"]: axis for axis in results["axes"]}
    policies = results["policies"].values()
    order = sorted(
        axes, key=lambda name: min((not own["axes"][name]["found"], own["axes"][name]["ratio"]) for own in policies)
    )
    ranked = [axes[name] for name in order]
    caption = (
        "The margin on each axis, as a multiple of the change that is expected of a real machine. In the shaded part, "
        "half of the episodes fail on a machine that is within the expected values. A line is a 95% interval. An "
        "arrow means that the search ended there without finding a margin. Strength and friction are measured in "
        "ratios, so a quarter is twice as far from the nominal value as a half."
    )
    yield Picture("margins", caption, _ranking(results, ranked))
    caption = (
        f"The mean {metric_of(results).replace('_', ' ')} at each value that was tried. A cross marks a "
        "value at which at least half of the episodes fail. The shaded part is what is expected of a real machine."
    )
    yield Picture(
        "curves", caption + " An episode counts until its fall." * results["can_fall"], _curves(results, ranked)
    )


def _ranking(results: Results, ranked: list[Results]) -> Any:
    policies = results["policies"]
    figure, (panel,) = drawing.panels(1, height=0.9 + len(ranked) * (0.2 + 0.14 * len(policies)), width=9.5)
    units, greatest = [Unit(axis["unit"], axis["factor"]) for axis in ranked], 2.0
    for series, policy in enumerate(policies.values()):
        style = drawing.style(series) | {"markersize": 6}
        for row, (axis, unit) in enumerate(zip(ranked, units, strict=True)):
            result, y = policy["axes"][axis["name"]], row + 0.8 * ((series + 0.5) / len(policies) - 0.5)
            margin = result["margin"]
            value, near, far = np.maximum([result["ratio"], *result["ratios"]], _LEAST_RATIO)
            panel.hlines(y, near, far, color=style["color"], alpha=0.5, linewidth=2.5)
            panel.plot(value, y, **style | ({} if result["found"] else {"marker": ">", "markerfacecolor": "white"}))
            text = unit.show(unit.rounded(margin["value"]))
            panel.annotate(
                text, (far, y), (7, 0), textcoords="offset points", va="center", fontsize=8, color=style["color"]
            )
            greatest = max(greatest, far)
    panel.axvspan(_LEAST_RATIO / 1.1, 1, color=_RISK, zorder=0)
    ticks = [tick for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64) if tick < 1.6 * greatest]
    panel.set(xscale="log", xlim=(_LEAST_RATIO / 1.1, 1.6 * greatest), ylim=(len(ranked) - 0.5, -0.5))
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.minorticks_off()
    names = [
        f"{drawing.label(axis['title'], 30)} ({unit.show(axis['expected'])})"
        for axis, unit in zip(ranked, units, strict=True)
    ]
    panel.set_yticks(range(len(ranked)), names)
    panel.hlines(np.arange(len(ranked) - 1) + 0.5, *panel.get_xlim(), color="black", alpha=0.08, linewidth=0.8)
    panel.set(xlabel="margin, as a multiple of the expected change", ylabel="axis (expected value)")
    panel.set_title(drawing.label(f"Where half of the episodes fail: {results['title']}", 80))
    drawing.legend(figure, list(policies))
    return figure


def _curves(results: Results, ranked: list[Results]) -> Any:
    figure, panels = drawing.panels(len(ranked), height=2.0, width=2.6, most_columns=4)
    for panel, axis in zip(panels, ranked, strict=True):
        for series, policy in enumerate(results["policies"].values()):
            curve = [{"at": axis["nominal"], **policy["nominal"]}, *policy["axes"][axis["name"]]["curve"]]
            places, scores, failed = np.array(
                [[own["at"] * axis["factor"], own["score"], own["failed"] / own["episodes"]] for own in curve]
            ).T
            style, holds = drawing.style(series), failed < 0.5
            panel.plot(places, scores, markevery=holds.tolist(), linewidth=1, **style)
            panel.plot(places[~holds], scores[~holds], "x", color=style["color"])
        panel.axvspan(axis["nominal"] * axis["factor"], axis["expected"] * axis["factor"], color=_RISK, zorder=0)
        panel.set_title(drawing.label(axis["title"] + f" ({axis['unit']})" * bool(axis["unit"]), 30), fontsize=10)
        panel.grid(True)
    unit = f" ({results['metric_unit']})" * bool(results["metric_unit"])
    figure.supylabel(drawing.label(metric_of(results).replace("_", " ") + unit), fontsize=10)
    drawing.legend(figure, list(results["policies"]))
    return figure
