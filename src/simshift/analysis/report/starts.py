"""How reports mark the conditions whose shifts spoil the state in which episodes start."""

from collections.abc import Mapping, Sequence
from typing import Any

from simshift.analysis.report.parts import Table, in_words

# The cell of a table, and the sentence under a figure.
MARK = "implausible"
CAPTION = " A red ring marks a condition whose episodes start in an implausible state."


def start_problems(results: Mapping[str, Any]) -> Mapping[str, str]:
    """Return what is wrong with the start of each marked condition. Earlier results have no marks."""
    problems: Mapping[str, str] = results.get("start_problems", {})
    return problems


def start_cautions(results: Mapping[str, Any]) -> list[str]:
    """Return the caution that names the marked conditions, if there are any."""
    problems = start_problems(results)
    if not problems:
        return []
    name, problem = next(iter(problems.items()))
    return [
        f"Implausible start: {in_words(list(problems))}. Under {name}, {problem}. Returns in such a condition reflect "
        "that start as well as the shift, and still count in the results."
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
