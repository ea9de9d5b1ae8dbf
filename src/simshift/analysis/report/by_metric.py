"""Writes and draws the section on an evaluation that judges by another metric than the return."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import Numbers, Picture, Section, Table, counted, direction_of, sign_of
from simshift.analysis.report.starts import start_cautions, start_tables
from simshift.analysis.statistics import estimate
from simshift.core.arrays import Floats

Results = Mapping[str, Any]


def _scores(results: Results) -> tuple[list[str], dict[str, Floats]]:
    """Return the conditions that all policies have played, and each method's (runs, conditions, episodes) scores."""
    runs = {name: policy["conditions"] for name, policy in results["policies"].items()}
    names = [entry["name"] for entry in results["grid"] if all("scores" in run[entry["name"]] for run in runs.values())]
    return names, {
        method: np.array([[runs[run][name]["scores"] for name in names] for run in entry["runs"]])
        for method, entry in results["methods"].items()
    }


def _means(table: Floats) -> list[dict[str, Any]]:
    return [mean.to_dict() for mean in estimate(lambda scores: scores.mean(axis=-1), table)]


def describe(results: Results) -> Section:
    """Return the section, without its picture."""
    metric, sign = results["metric"], direction_of(results)
    names, tables = _scores(results)
    section = Section(f"{results['task']} under {counted(len(names), 'condition')}, by {metric}", [results])
    section.cautions += [*start_cautions(results), *results["warnings"]]
    means = {method: _means(table) for method, table in tables.items()}
    numbers = Numbers(mean["value"] for own in means.values() for mean in own)
    section.conclusions.append(f"A {'higher' if sign > 0 else 'lower'} {metric} counts as better.")
    for method, own in means.items():
        best, worst = (int(pick([sign * mean["value"] for mean in own])) for pick in (np.argmax, np.argmin))
        section.conclusions.append(
            f"The {metric} of {method} is best under {names[best]}, at {numbers.interval(own[best])}, and worst under "
            f"{names[worst]}, at {numbers.interval(own[worst])}."
        )
    for first, second in combinations(tables, 2):
        gap = estimate(lambda scores: scores.mean(axis=(-2, -1))[..., None], tables[first], tables[second])[0].to_dict()
        better = {1: f"{first} is better", -1: f"{second} is better", 0: "They cannot be told apart"}
        section.conclusions.append(
            f"On average over the conditions, the {metric} of {first} less that of {second} is "
            f"{numbers.interval(gap)}. {better[sign * sign_of(gap)]}."
        )
    rows = [[name, *(numbers.interval(own[row]) for own in means.values())] for row, name in enumerate(names)]
    section.tables += [Table("mean", f"Mean {metric} in each condition.", ["Condition", *means], rows)]
    section.tables += start_tables(results)
    return section


def illustrate(section: Section, results: Results) -> None:
    """Add the picture."""
    names, tables = _scores(results)
    figure, (panel,) = drawing.panels(1, height=1.2 + 0.3 * len(names), width=8)
    drawing.dots(panel, names, [_means(table) for table in tables.values()])
    panel.set(xlabel=drawing.label(f"mean {results['metric']}"))
    drawing.legend(figure, list(tables))
    section.pictures.append(Picture("metric", f"Mean {results['metric']}, with 95% confidence intervals.", figure))
