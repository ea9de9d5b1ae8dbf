"""RobustRLlib's metrics over episode returns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from simshift.analysis.statistics import tail_mean
from simshift.spec.errors import ShiftError

# The returns that score 0 and 100, as RobustRLlib's task cards give them.
REFERENCE_RETURNS = {
    "Hopper-v5": (-20.27, 3234.3),
    "Walker2d-v5": (1.63, 4592.3),
    "HalfCheetah-v5": (-280.18, 12135.0),
    "Pusher-v5": (-146.2, -23.97),
    "LunarLanderContinuous-v3": (-213.9, 136.9),
    "CarRacing-v3": (-30.44, 900.0),
}


def cvar(returns: ArrayLike, alpha: float = 0.1) -> float:
    """Return the mean of the worst share `alpha` of the returns. At least one return is used."""
    return float(tail_mean(np.asarray(returns, dtype=np.float64), alpha))


def threshold(nominal: Any, share: float) -> Any:
    """Return the lowest mean return that still keeps `share` of the nominal return. `nominal` may be negative."""
    return nominal - (1 - share) * np.abs(nominal)


def normalize(value: float, random_score: float, expert_score: float) -> float:
    """Scale a value so that the random score is 0 and the expert score is 1. Return NaN if the scores are equal."""
    return (value - random_score) / (expert_score - random_score) if expert_score != random_score else math.nan


def condition_metrics(
    returns: ArrayLike,
    costs: ArrayLike | None = None,
    successes: Sequence[bool] | None = None,
    norm: Mapping[str, float] | None = None,
    cvar_alpha: float = 0.1,
) -> dict[str, Any]:
    """Summarise the episodes of one condition. `norm` has the keys `"random"` and `"expert"`."""
    values = np.asarray(returns, dtype=np.float64)
    if not values.size:
        raise ShiftError("there are no returns to summarise")
    metrics: dict[str, Any] = {
        "return_mean": float(values.mean()),
        "return_std": float(values.std()),
        "return_min": float(values.min()),
        "cvar": cvar(values, cvar_alpha),
        "n_episodes": len(values),
    }
    if norm is not None:
        metrics["normalized_return"] = normalize(metrics["return_mean"], norm["random"], norm["expert"])
    if costs is not None and np.size(costs):
        metrics["cost_mean"] = float(np.mean(np.asarray(costs, dtype=np.float64)))
        metrics["constraint_violation"] = float(np.mean(np.greater(costs, 0)))
    if successes is not None and len(successes):
        metrics["success_rate"] = float(np.mean(successes))
    return metrics


def summary_metrics(
    per_condition: Mapping[str, Mapping[str, Any]], severity_key: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Summarise conditions. If severities are given, `auc` is the mean height of the curve of return over severity."""
    means = {name: metrics["return_mean"] for name, metrics in per_condition.items() if "return_mean" in metrics}
    if not means:
        return {}
    summary = {
        "return_mean_avg": float(np.mean(list(means.values()))),
        "worst_case_return": min(means.values()),
    }
    normalized = [metrics.get("normalized_return", math.nan) for metrics in per_condition.values()]
    if not np.isnan(normalized).all():
        summary["normalized_return_avg"] = float(np.nanmean(normalized))
        summary["worst_case_normalized"] = float(np.nanmin(normalized))
    points = sorted((severity, means[name]) for name, severity in (severity_key or {}).items() if name in means)
    if points and points[-1][0] > points[0][0]:
        severities, heights = zip(*points, strict=True)
        summary["auc"] = float(scipy.integrate.trapezoid(heights, severities) / (severities[-1] - severities[0]))
    return summary
