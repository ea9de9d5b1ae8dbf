"""Marks the conditions whose shifts make episodes start in an implausible state."""

from collections.abc import Mapping, Sequence
from typing import Any

from simshift.analysis.report.parts import Table, in_words

# `MARK` is the text of a table cell, and `CAPTION` is added to the caption of a figure.
MARK = "implausible"
CAPTION = " A red ring marks a condition whose episodes start in an implausible state."


def start_problems(results: Mapping[str, Any]) -> Mapping[str, str]:
    """Return what is wrong with the start of each marked condition. Results of earlier releases have no marks."""
    problems: Mapping[str, str] = results.get("start_problems", {})
    return problems


def start_cautions(results: Mapping[str, Any]) -> list[str]:
    """Return the caution that names the marked conditions, if there are any."""
    problems = start_problems(results)
    if not problems:
        return []
    name, problem = next(iter(problems.items()))
    return [
        f"Implausible start: {in_words(list(problems))}. Under {name}, {problem}. In such a condition, the returns "
        "depend on that start as well as on the shift. They still count in the results."
    ]


def start_tables(results: Mapping[str, Any]) -> list[Table]:
    """Return the table of the marked conditions, if there are any."""
    rows = [[name, problem] for name, problem in start_problems(results).items()]
    caption = "Conditions whose episodes start in an implausible state."
    return [Table("starts", caption, ["Condition", "What is wrong"], rows)] * bool(rows)


def draw_rings(panel: Any, points: Sequence[tuple[float, float]], size: float = 110) -> None:
    """Draw a ring around each point of a figure."""
    if points:
        panel.scatter(*zip(*points, strict=True), s=size, facecolors="none", edgecolors="#d00000", zorder=3)
