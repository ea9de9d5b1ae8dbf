"""The picture of a run: return against severity, one panel for each axis."""

import io
import math
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simshift.formats.grid import Condition, Grid

_COLUMNS = 3
_MARKERS = "osD^vP"
_MOST_INCHES = 40


def plot_returns(results: dict[str, Any], grid: Grid) -> bytes:
    """Draw a run as a PNG. Conditions with no axis or no severity share a panel of their own."""
    axes: dict[str, list[Condition]] = {}
    others = []
    for condition in grid.conditions:
        if condition.axis is not None and condition.severity is not None:
            axes.setdefault(condition.axis, []).append(condition)
        else:
            others.append(condition)
    nominal = next((c for c in others if c.is_nominal), None)
    if axes and others == [nominal]:
        others = []
    columns = min(len(axes), _COLUMNS) or 1
    heights = [3.6] * math.ceil(len(axes) / columns) + ([1.2 + 0.3 * len(others)] if others else [])

    # Names are users' text: a dollar sign in one must not start a formula.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        size = (max(4.2 * columns, 7.5), min(sum(heights) + 0.9, _MOST_INCHES))
        figure = Figure(figsize=size, layout="constrained")
        cells = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        first = None
        for position, (axis, conditions) in enumerate(axes.items()):
            panel = figure.add_subplot(cells[divmod(position, columns)], sharey=first)
            first = first or panel
            _draw_axis(panel, axis, conditions, nominal, results["policies"])
        if others:
            _draw_conditions(figure.add_subplot(cells[-1, :]), others, results["policies"])
        names = list(results["policies"])
        handles = [line for line in figure.axes[0].lines if line.get_gid() == "policy"]
        figure.legend(handles, names, loc="outside lower center", ncols=min(len(names), 4), frameon=False)
        figure.suptitle(f"{results['task']}: mean return and standard deviation over {grid.episodes} episodes")
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _style(position: int) -> dict[str, Any]:
    return {
        "color": f"C{position % 10}",
        "marker": _MARKERS[position % len(_MARKERS)],
        "markersize": 4,
        "gid": "policy",
    }


def _statistics(policy: dict[str, Any], names: list[str]) -> np.ndarray:
    results = [policy["conditions"][name] for name in names]
    return np.array([[result.get(key, np.nan) for result in results] for key in ("return_mean", "return_std")])


def _draw_axis(
    panel: Axes, axis: str, conditions: list[Condition], nominal: Condition | None, policies: dict[str, Any]
) -> None:
    points = [(condition.severity or 0.0, condition.name) for condition in conditions]
    # Only where severity is the factor of a scale is the nominal known to lie at 1.
    factors = all(
        any(spec.mode == "scale" and spec.params.get("factor") == condition.severity for spec in condition.shifts)
        for condition in conditions
    )
    if factors and nominal is not None:
        points.append((1.0, nominal.name))
        panel.axvline(1.0, color="0.6", linewidth=0.8, linestyle=":")
    severities, names = (list(column) for column in zip(*sorted(points), strict=True))
    for position, policy in enumerate(policies.values()):
        mean, deviation = _statistics(policy, names)
        style = _style(position)
        panel.plot(severities, mean, **style)
        panel.fill_between(severities, mean - deviation, mean + deviation, color=style["color"], alpha=0.15, lw=0)
        if nominal is not None and not factors:
            panel.axhline(_statistics(policy, [nominal.name])[0, 0], color=style["color"], linewidth=0.8, linestyle=":")
    dotted = "" if nominal is None else "; dotted: nominal"
    panel.set(title=axis, xlabel=f"severity ({'factor' if factors else 'as labelled'}{dotted})", ylabel="return")
    panel.grid(alpha=0.25)


def _draw_conditions(panel: Axes, conditions: list[Condition], policies: dict[str, Any]) -> None:
    names = [condition.name for condition in conditions]
    for position, policy in enumerate(policies.values()):
        mean, deviation = _statistics(policy, names)
        rows = np.arange(len(names)) + 0.6 * ((position + 0.5) / len(policies) - 0.5)
        style = _style(position)
        panel.hlines(rows, mean - deviation, mean + deviation, color=style["color"], alpha=0.4)
        panel.plot(mean, rows, linestyle="none", **style)
    panel.set_yticks(range(len(names)), [name if len(name) <= 40 else f"{name[:39]}…" for name in names])
    panel.set(xlabel="return", ylim=(len(names) - 0.5, -0.5))
    panel.grid(alpha=0.25)
