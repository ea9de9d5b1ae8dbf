"""Turns episodes into the content of `results.json` and `episodes.csv`."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simshift.analysis.metrics import condition_metrics, normalize, summary_metrics
from simshift.analysis.rollout import Episode
from simshift.formats.grid import LABELS, Condition, Grid

FORMAT = 1
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

# Episodes by policy and condition.
Played = Mapping[str, Mapping[str, Sequence[Episode]]]


def condition_result(
    condition: Condition, episodes: Sequence[Episode], reference: tuple[float, float] | None
) -> dict[str, Any]:
    """Return one condition's entry. `reference` holds the returns that score 0 and 100."""
    returns = [episode.total_reward for episode in episodes]
    result = condition_metrics(returns, successes=[e.success for e in episodes if e.success is not None])
    if reference is not None:
        result["score"] = 100 * normalize(result["return_mean"], *reference)
    result["episode_length_mean"] = float(np.mean([episode.length for episode in episodes]))
    return {**condition.labels, **result, "returns": returns}


def policy_result(conditions: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return one policy's entry: its conditions, with summaries over all of them and over each axis."""
    axes = {}
    for axis in dict.fromkeys(result["axis"] for result in conditions.values() if "axis" in result):
        members = {name: result for name, result in conditions.items() if result.get("axis") == axis}
        severities = {name: result["severity"] for name, result in members.items() if "severity" in result}
        axes[axis] = _summary(members, severities)
    return {"summary": _summary(conditions, None), "axes": axes, "conditions": conditions}


def _summary(conditions: dict[str, dict[str, Any]], severities: dict[str, float] | None) -> dict[str, float]:
    summary = summary_metrics(conditions, severities)
    played = [result for result in conditions.values() if "skipped" not in result]
    if played and all("score" in result for result in played):
        summary["score"] = float(np.mean([result["score"] for result in played]))
    return summary


def episodes_csv(grid: Grid, played: Played) -> str:
    """Return a row for each episode, with a column for each shift's draw."""
    rows = [
        {
            "policy": policy,
            "condition": condition.name,
            **condition.labels,
            "episode": episode.seed - grid.seed,
            "seed": episode.seed,
            "return": episode.total_reward,
            "length": episode.length,
            "terminated": int(episode.terminated),
            "success": None if episode.success is None else int(episode.success),
            "format": FORMAT,
            **{
                f"draw:{label}": json.dumps(draw) if isinstance(draw, list) else draw
                for label, draw in episode.draws.items()
            },
        }
        for policy, conditions in played.items()
        for condition in grid.conditions
        for episode in conditions.get(condition.name, ())
    ]
    columns = dict.fromkeys(["policy", "condition", *LABELS, *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns))
    writer.writeheader()
    writer.writerows({column: _as_text(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
