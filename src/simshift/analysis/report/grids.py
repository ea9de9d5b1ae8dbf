"""Sorts the conditions of an evaluation into curves, planes and single conditions, and draws them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import Picture
from simshift.analysis.report.starts import CAPTION, draw_rings, start_problems
from simshift.spec.params import FIXED_KEYS
from simshift.spec.vocabulary import VOCABULARY, Parameter

# Larger figures are hard to read. The tables still have all numbers.
_MOST_PANELS, _MOST_ROWS, _MOST_WRITTEN_CELLS = 24, 60, 144


@dataclass(frozen=True)
class Axis:
    """Conditions sorted by severity. `centre` is the severity of the nominal task, if it is known and on the axis."""

    name: str
    points: list[tuple[float, str]]
    meaning: str
    centre: float | None
    parameter: Parameter | None


class Layout:
    """The conditions of an evaluation, grouped by how they are drawn.

    Attributes:
        nominal: The name of the condition without shifts, if there is one.
        planes: The conditions of each product of two sweeps, by the name of the product.
        others: The names of the conditions that lie on no axis and no plane.
        marked: The names of the conditions whose episodes start in an implausible state.
    """

    def __init__(self, results: Mapping[str, Any]) -> None:
        self.methods, grid = results["methods"], results["grid"]
        plain = (
            condition["name"]
            for condition in grid
            if not (condition["shifts"] or condition.get("env_kwargs") or condition.get("env_id"))
        )
        self.marked = set(start_problems(results))
        self.nominal = next(plain, None)
        lines: dict[str, list[Any]] = {}
        self.planes: dict[str, list[Any]] = {}
        self.others: list[str] = []
        for condition in grid:
            if {"axis", "severity"} <= condition.keys():
                lines.setdefault(condition["axis"], []).append(condition)
            elif len(condition.get("point", ())) == 2:
                self.planes.setdefault(" x ".join(condition["point"]), []).append(condition)
            else:
                self.others.append(condition["name"])
        self.axes = [self._axis(name, members) for name, members in lines.items()]

    def _axis(self, name: str, members: list[Any]) -> Axis:
        points = sorted((condition["severity"], condition["name"]) for condition in members)
        keys = set.intersection(*map(_keys_of_severity, members))
        centre = 1.0 if "factor" in keys else 0.0 if keys & {"offset", "sigma", "steps", "force", "velocity"} else None
        if self.nominal is not None and centre is not None and centre not in dict(points):
            points = sorted([*points, (centre, self.nominal)])
        meaning = "times the nominal value" if "factor" in keys else min(keys, default="severity")
        params = {str(shift.get("params", {}).get("param")) for condition in members for shift in condition["shifts"]}
        parameter = VOCABULARY.get(params.pop()) if len(params) == 1 else None
        return Axis(name, points, meaning, centre if centre in dict(points) else None, parameter)

    def mean(self, method: str, condition: str | None) -> Any:
        """Return the estimate of a mean return, or `None` if the condition was skipped."""
        return self.methods[method]["conditions"].get(condition, {}).get("mean")

    def pictures(self, episodes: int) -> list[Picture]:
        """Draw the curves, the maps of the planes, and the other conditions."""
        over = f"Mean return over {episodes} episodes"
        pictures = []
        if self.axes:
            caption = f"{over} as one quantity changes. Higher is better. The bands are 95% confidence intervals."
            for axis in self.axes[:_MOST_PANELS]:
                if (parameter := axis.parameter) and parameter.name != axis.name:
                    caption += f" “{axis.name}” changes {parameter.name} ({parameter.meaning.lower()})."
            caption += self._note_on(name for axis in self.axes for _, name in axis.points)
            pictures.append(Picture("curves", caption, self._curves()))
        for number, (name, members) in enumerate(list(self.planes.items())[:_MOST_PANELS], 1):
            caption = f"{over} as two quantities change ({name}). The policy fails where the map is dark."
            caption += self._note_on(member["name"] for member in members)
            pictures.append(Picture(f"map-{number}", caption, self._maps(members)))
        if set(self.others) - {self.nominal} or not pictures:
            cut = f" Only the {_MOST_ROWS} hardest are drawn." * (len(self.others) > _MOST_ROWS)
            caption = f"{over}, with 95% confidence intervals.{cut}{self._note_on(self.others)}"
            pictures.append(Picture("conditions", caption, self._rows()))
        return pictures

    def _note_on(self, names: Iterable[str]) -> str:
        return CAPTION * (not self.marked.isdisjoint(names))

    def _marked_means(self, method: str, points: Iterable[tuple[float, str]]) -> list[tuple[float, float]]:
        """Return the position and the mean return of each point whose condition is marked."""
        return [
            (position, mean["value"])
            for position, name in points
            if name in self.marked and (mean := self.mean(method, name))
        ]

    def _curves(self) -> Any:
        axes = self.axes[:_MOST_PANELS]
        figure, panels = drawing.panels(len(axes), sharey=True)
        for panel, axis in zip(panels, axes, strict=True):
            for series, method in enumerate(self.methods):
                drawing.curve(
                    panel,
                    [severity for severity, _ in axis.points],
                    [self.mean(method, condition) for _, condition in axis.points],
                    series,
                )
                draw_rings(panel, self._marked_means(method, axis.points))
                if axis.centre is None and (nominal := self.mean(method, self.nominal)):
                    panel.axhline(nominal["value"], color=drawing.style(series)["color"], linewidth=0.8, linestyle=":")
            if axis.centre is not None:
                panel.axvline(axis.centre, color="0.5", linewidth=0.8, linestyle=":")
            dotted = " (dotted: no shift)" * (self.nominal is not None)
            panel.set(title=drawing.label(axis.name), xlabel=axis.meaning + dotted)
            if not self.marked.isdisjoint(name for _, name in axis.points):
                # Explain the rings here too, because the figure is also saved without its caption.
                panel.set_xlabel(f"{panel.get_xlabel()}\nred rings: implausible start")
            panel.set_ylabel("mean return" * panel.get_subplotspec().is_first_col())
        drawing.legend(figure, list(self.methods))
        return figure

    def _maps(self, members: list[Any]) -> Any:
        across, up = members[0]["point"]
        columns, rows = (sorted({condition["point"][name] for condition in members}) for name in (across, up))
        maps = np.full((len(self.methods), len(rows), len(columns)), np.nan)
        for condition in members:
            means = drawing.columns_of([self.mean(method, condition["name"]) for method in self.methods])[0]
            maps[:, rows.index(condition["point"][up]), columns.index(condition["point"][across])] = means
        low, high = np.nanmin(maps, initial=np.inf), np.nanmax(maps, initial=-np.inf)
        figure, panels = drawing.panels(len(maps), height=3.8, width=4.6)
        for panel, method, values in zip(panels, self.methods, maps, strict=True):
            image = panel.imshow(values, origin="lower", aspect="auto", vmin=min(low, high), vmax=high)
            for ticks, levels in ((panel.set_xticks, columns), (panel.set_yticks, rows)):
                places = range(0, len(levels), -(-len(levels) // 9))
                ticks(places, [f"{levels[place]:.3g}" for place in places])
            panel.set(title=drawing.label(method), xlabel=drawing.label(across), ylabel=drawing.label(up))
            marked = [member["point"] for member in members if member["name"] in self.marked]
            cells = [(columns.index(point[across]), rows.index(point[up])) for point in marked]
            draw_rings(panel, cells, min(600, (170 / max(values.shape)) ** 2))
            for (row, column), value in np.ndenumerate(values) if values.size <= _MOST_WRITTEN_CELLS else ():
                colour, spec = "black" if value > (low + high) / 2 else "white", ".0f" if high - low > 50 else ".2g"
                panel.text(column, row, format(value, spec), color=colour, ha="center", va="center", fontsize=7)
        figure.colorbar(image, ax=list(panels), label="mean return")
        return figure

    def _rows(self) -> Any:
        first, names = next(iter(self.methods)), self.others
        if len(names) > _MOST_ROWS:
            names = sorted(names, key=lambda name: (self.mean(first, name) or {"value": np.inf})["value"])[:_MOST_ROWS]
        figure, (panel,) = drawing.panels(1, height=1 + len(names) * (0.18 + 0.07 * len(self.methods)), width=8)
        drawing.dots(panel, names, [[self.mean(method, name) for name in names] for method in self.methods])
        for method in self.methods:
            draw_rings(panel, [(value, row) for row, value in self._marked_means(method, enumerate(names))])
        panel.set_xlabel("mean return")
        drawing.legend(figure, list(self.methods))
        return figure


def _keys_of_severity(condition: Mapping[str, Any]) -> set[str]:
    """Return the keys in a condition's shifts whose value equals the condition's severity."""
    params = [shift.get("params", {}) for shift in condition["shifts"]]
    keys = {
        key
        for shift_params in params
        for key, value in shift_params.items()
        if value == condition["severity"] and key != "index"
    }
    return keys & set(FIXED_KEYS.values()) or keys
