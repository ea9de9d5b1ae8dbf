"""Computes the statistics of an evaluation from its returns: for each method, and between methods."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from simshift.analysis.statistics import Estimate, estimate, iqm, rate, tail_estimate, tail_mean
from simshift.core.arrays import Floats

# If there are more methods than this, each method is compared only with the first one.
_MOST_PAIRED = 6
# The number of conditions whose bootstrap resamples are in memory at one time.
_CHUNK = 200

Policies = Mapping[str, Mapping[str, Any]]


def compare(policies: Policies, methods: Mapping[str, Sequence[str]], baseline: str | None = None) -> dict[str, Any]:
    """Return the entries `methods` and `differences` of an evaluation's results.

    The condition `baseline` is left out of every statistic that covers all conditions.
    """
    pairs = list(combinations(methods, 2))[: None if len(methods) <= _MOST_PAIRED else len(methods) - 1]
    runs_of = {method: [policies[name] for name in runs] for method, runs in methods.items()}
    return {
        "methods": {
            method: _describe(runs_of[method], baseline) | {"runs": list(runs)} for method, runs in methods.items()
        },
        "differences": [
            {"method": b, "against": a} | found
            for a, b in pairs
            if (found := _difference(runs_of[b], runs_of[a], baseline))
        ],
    }


def _played_conditions(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name in runs[0]["conditions"] if all("returns" in run["conditions"][name] for run in runs)]


def _table(runs: Sequence[Mapping[str, Any]], names: Sequence[str], key: str = "returns") -> Floats:
    return np.array([[run["conditions"][name][key] for name in names] for run in runs], dtype=np.float64)


def _estimate_by_condition(statistic: Callable[[Floats], Floats], *tables: Floats) -> list[Estimate]:
    chunks = ([table[:, start : start + _CHUNK] for table in tables] for start in range(0, tables[0].shape[1], _CHUNK))
    return [result for chunk in chunks for result in estimate(statistic, *chunk)]


def _mean(table: Floats) -> Floats:
    return np.asarray(table.mean(axis=-1))


def _overall(table: Floats) -> Floats:
    pooled, means = table.reshape(*table.shape[:-2], -1), _mean(table)
    return np.stack([_mean(means), iqm(pooled), tail_mean(pooled), means.min(axis=-1)], axis=-1)


def _describe(runs: Sequence[Mapping[str, Any]], baseline: str | None) -> dict[str, Any]:
    names, labels = _played_conditions(runs), runs[0]["conditions"]
    if not names:
        return {"summary": {}, "axes": {}, "conditions": {}}
    table = _table(runs, names)
    summary_rows = [row for row, name in enumerate(names) if name != baseline]
    summary = {}
    if summary_rows:
        summary = dict(
            zip(("mean", "iqm", "cvar", "worst_case"), estimate(_overall, table[:, summary_rows]), strict=True)
        )
        summary["cvar"] = tail_estimate(summary["cvar"], table.shape[-1], len(summary_rows))
    columns = {
        "mean": _estimate_by_condition(_mean, table),
        "iqm": _estimate_by_condition(iqm, table),
        "cvar": _estimate_by_condition(tail_mean, table),
    }
    columns["cvar"] = [tail_estimate(cvar, table.shape[-1]) for cvar in columns["cvar"]]
    if all("successes" in run["conditions"][name] for run in runs for name in names):
        flags = _table(runs, names, "successes")
        summary |= {"success_rate": rate(flags[:, summary_rows])} if summary_rows else {}
        columns["success_rate"] = [rate(flags[:, [row]]) for row in range(len(names))]
    curves: dict[str, list[tuple[float, int]]] = {}
    for row, name in enumerate(names):
        if {"axis", "severity"} <= labels[name].keys():
            curves.setdefault(labels[name]["axis"], []).append((labels[name]["severity"], row))
    areas = {axis: _area(table, sorted(points)) for axis, points in curves.items() if min(points)[0] < max(points)[0]}
    return {
        "summary": {key: result.to_dict() for key, result in summary.items()},
        "axes": {axis: {"auc": area.to_dict()} for axis, area in areas.items()},
        "conditions": {
            name: {key: column[row].to_dict() for key, column in columns.items()} for row, name in enumerate(names)
        },
    }


def _area(table: Floats, points: Sequence[tuple[float, int]]) -> Estimate:
    severities, rows = zip(*points, strict=True)
    span = severities[-1] - severities[0]
    return estimate(
        lambda returns: np.asarray(scipy.integrate.trapezoid(_mean(returns), severities))[..., None] / span,
        table[:, rows],
    )[0]


def _difference(
    runs: Sequence[Mapping[str, Any]], other_runs: Sequence[Mapping[str, Any]], baseline: str | None
) -> dict[str, Any]:
    names = _played_conditions([*runs, *other_runs])
    summary_rows = [row for row, name in enumerate(names) if name != baseline]
    if not summary_rows:
        return {}
    tables = _table(runs, names), _table(other_runs, names)
    overall = estimate(lambda table: _mean(_mean(table))[..., None], *(table[:, summary_rows] for table in tables))[0]
    by_condition = {
        name: result.to_dict() for name, result in zip(names, _estimate_by_condition(_mean, *tables), strict=True)
    }
    return {"mean": overall.to_dict(), "conditions": by_condition}
