"""An evaluation's results, sorted into what can be drawn: curves, planes and single conditions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import Picture
from simshift.analysis.report.starts import CAPTION, draw_rings, start_problems
from simshift.spec.params import FIXED_KEYS
from simshift.spec.vocabulary import VOCABULARY, Parameter

# More would not be read, and their numbers are in the tables.
_MOST_PANELS, _MOST_ROWS, _MOST_WRITTEN_CELLS = 24, 60, 144


@dataclass(frozen=True)
class Axis:
    """Conditions by severity. Where that is known, the nominal task is among them at `centre`."""

    name: str
    points: list[tuple[float, str]]
    meaning: str
    centre: float | None
    parameter: Parameter | None


class Layout:
    """Attributes:
    nominal: The name of the condition without shifts, if there is one.
    planes: The conditions of each product of two sweeps, by its name.
    others: The names of the conditions that lie on no axis and no plane.
    marked: The names of the conditions whose episodes start in an implausible state.
    """

    def __init__(self, results: Mapping[str, Any]) -> None:
        self.methods, grid = results["methods"], results["grid"]
        plain = (own["name"] for own in grid if not (own["shifts"] or own.get("env_kwargs") or own.get("env_id")))
        self.marked = set(start_problems(results))
        self.nominal = next(plain, None)
        lines: dict[str, list[Any]] = {}
        self.planes: dict[str, list[Any]] = {}
        self.others: list[str] = []
        for own in grid:
            if {"axis", "severity"} <= own.keys():
                lines.setdefault(own["axis"], []).append(own)
            elif len(own.get("point", ())) == 2:
                self.planes.setdefault(" x ".join(own["point"]), []).append(own)
            else:
                self.others.append(own["name"])
        self.axes = [self._axis(name, members) for name, members in lines.items()]

    def _axis(self, name: str, members: list[Any]) -> Axis:
        points = sorted((own["severity"], own["name"]) for own in members)
        keys = set.intersection(*map(_keys_of_severity, members))
        centre = 1.0 if "factor" in keys else 0.0 if keys & {"offset", "sigma", "steps", "force", "velocity"} else None
        if self.nominal is not None and centre is not None and centre not in dict(points):
            points = sorted([*points, (centre, self.nominal)])
        meaning = "times the nominal" if "factor" in keys else min(keys, default="severity")
        params = {str(shift.get("params", {}).get("param")) for own in members for shift in own["shifts"]}
        parameter = VOCABULARY.get(params.pop()) if len(params) == 1 else None
        return Axis(name, points, meaning, centre if centre in dict(points) else None, parameter)

    def mean(self, method: str, condition: str | None) -> Any:
        """Return the estimate of a mean return, or `None` if the condition was skipped."""
        return self.methods[method]["conditions"].get(condition, {}).get("mean")

    def pictures(self, episodes: int) -> list[Picture]:
        """Draw all of it."""
        over = f"Mean return over {episodes} episodes"
        pictures = []
        if self.axes:
            caption = f"{over} as one thing changes. Higher is better; bands are 95% confidence intervals."
            for axis in self.axes[:_MOST_PANELS]:
                if (own := axis.parameter) and own.name != axis.name:
                    caption += f" “{axis.name}” changes {own.name} ({own.meaning.lower()})."
            caption += self._note_on(name for axis in self.axes for _, name in axis.points)
            pictures.append(Picture("curves", caption, self._curves()))
        for number, (name, members) in enumerate(list(self.planes.items())[:_MOST_PANELS], 1):
            caption = f"{over} as two things change ({name}). The policy fails where the map is dark."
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
        """Return the place and the mean return of those points whose condition is marked."""
        return [(at, mean["value"]) for at, name in points if name in self.marked and (mean := self.mean(method, name))]

    def _curves(self) -> Any:
        axes = self.axes[:_MOST_PANELS]
        figure, panels = drawing.panels(len(axes), sharey=True)
        for panel, axis in zip(panels, axes, strict=True):
            for series, method in enumerate(self.methods):
                drawing.curve(
                    panel, [at for at, _ in axis.points], [self.mean(method, own) for _, own in axis.points], series
                )
                draw_rings(panel, self._marked_means(method, axis.points))
                if axis.centre is None and (nominal := self.mean(method, self.nominal)):
                    panel.axhline(nominal["value"], color=drawing.style(series)["color"], linewidth=0.8, linestyle=":")
            if axis.centre is not None:
                panel.axvline(axis.centre, color="0.5", linewidth=0.8, linestyle=":")
            dotted = " (dotted: no shift)" * (self.nominal is not None)
            panel.set(title=drawing.label(axis.name), xlabel=axis.meaning + dotted)
            if not self.marked.isdisjoint(name for _, name in axis.points):
                # The figure is also a file by itself, without its caption.
                panel.set_xlabel(f"{panel.get_xlabel()}\nred rings: implausible start")
            panel.set_ylabel("mean return" * panel.get_subplotspec().is_first_col())
        drawing.legend(figure, list(self.methods))
        return figure

    def _maps(self, members: list[Any]) -> Any:
        across, up = members[0]["point"]
        columns, rows = (sorted({own["point"][name] for own in members}) for name in (across, up))
        maps = np.full((len(self.methods), len(rows), len(columns)), np.nan)
        for own in members:
            means = drawing.columns_of([self.mean(method, own["name"]) for method in self.methods])[0]
            maps[:, rows.index(own["point"][up]), columns.index(own["point"][across])] = means
        low, high = np.nanmin(maps, initial=np.inf), np.nanmax(maps, initial=-np.inf)
        figure, panels = drawing.panels(len(maps), height=3.8, width=4.6)
        for panel, method, values in zip(panels, self.methods, maps, strict=True):
            image = panel.imshow(values, origin="lower", aspect="auto", vmin=min(low, high), vmax=high)
            for ticks, own in ((panel.set_xticks, columns), (panel.set_yticks, rows)):
                places = range(0, len(own), -(-len(own) // 9))
                ticks(places, [f"{own[place]:.3g}" for place in places])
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
    """Return the keys of a condition's shifts whose number is its severity."""
    params = [shift.get("params", {}) for shift in condition["shifts"]]
    keys = {key for own in params for key, value in own.items() if value == condition["severity"] and key != "index"}
    return keys & set(FIXED_KEYS.values()) or keys
