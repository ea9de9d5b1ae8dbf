"""Confidence intervals for statistics of returns, by the bootstrap.

A table of returns has the shape (training runs, conditions, episodes). All runs and conditions use the same episode
seeds. A resample picks the same seeds in all of them, so comparisons stay paired. Training runs are resampled
separately.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError

LEVEL = 0.95
_RESAMPLES = 2000
# The maximum count of numbers in one batch of resamples.
_BATCH = 500_000
_UPPER = (1 + LEVEL) / 2
# With fewer episodes in the tail, the interval of a CVaR contains the true value less often than `LEVEL`.
_LEAST_TAIL = 10

# Maps (..., conditions, episodes) returns to (..., k) numbers.
Statistic = Callable[[Floats], Floats]


class Estimate(NamedTuple):
    """A value with its 95% confidence interval. The ends are `None` if there is too little data."""

    value: float
    low: float | None = None
    high: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate in the form that results store."""
        return self._asdict()


def iqm(returns: ArrayLike, axis: int = -1) -> Any:
    """Return the interquartile mean, which is the mean of the middle half of the returns."""
    return stats.trim_mean(np.asarray(returns, dtype=np.float64), 0.25, axis=axis)


def tail_size(count: int, alpha: float) -> int:
    """Return how many of `count` returns make up the worst share `alpha`."""
    # Round first, because 0.07 * 100 is a little above 7 in floating point.
    return max(1, math.ceil(round(alpha * count, 9)))


def tail_mean(returns: Floats, alpha: float = 0.1) -> Floats:
    """Return the CVaR, which is the mean of the worst share `alpha` of the returns, along the last axis."""
    return np.asarray(np.sort(returns)[..., : tail_size(returns.shape[-1], alpha)].mean(axis=-1))


def confidence_interval(returns: ArrayLike, statistic: Callable[..., Any] = np.mean) -> Estimate:
    """Return a statistic of returns with its 95% interval.

    Args:
        returns: (episodes,), or (training runs, episodes) with the same episode seeds in each row.
        statistic: Takes an array and `axis`, as `np.mean` and `iqm` do. With several runs, its mean is estimated.
    """
    return estimate(lambda table: statistic(table, axis=-1), _as_table(returns))[0]


def paired_difference(returns: ArrayLike, others: ArrayLike, statistic: Callable[..., Any] = np.mean) -> Estimate:
    """Like `confidence_interval`, but for the difference `returns` minus `others` on the same episode seeds."""
    first, second = _as_table(returns), _as_table(others)
    if first.shape[-1] != second.shape[-1]:
        raise ShiftError(f"paired returns need the same episodes, got {first.shape[-1]} and {second.shape[-1]}")
    return estimate(lambda table: statistic(table, axis=-1), first, second)[0]


def _as_table(returns: ArrayLike) -> Floats:
    table = np.atleast_2d(np.asarray(returns, dtype=np.float64))
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise ShiftError(f"expected finite returns of shape (episodes,) or (runs, episodes), got shape {table.shape}")
    return table[:, None]


def estimate(statistic: Statistic, table: Floats, minus: Floats | None = None) -> list[Estimate]:
    """Estimate each number of a statistic as a mean over the runs. With `minus`, subtract that table's statistic."""
    groups = [(1.0, table)] if minus is None else [(1.0, table), (-1.0, minus)]
    by_run = [statistic(returns) for _, returns in groups]
    value = np.sum([sign * values.mean(axis=0) for (sign, _), values in zip(groups, by_run, strict=True)], axis=0)
    episodes = table.shape[-1]
    if episodes < 2:
        return [Estimate(number) for number in value.tolist()]
    resampled = [_over_episodes(statistic, returns) for _, returns in groups]
    combined = np.sum([sign * values.mean(axis=0) for (sign, _), values in zip(groups, resampled, strict=True)], axis=0)
    if all(len(values) == 1 for values in by_run):
        ends = value + _widening(episodes) * (np.quantile(combined, [1 - _UPPER, _UPPER], axis=-1) - value)
    else:
        ends = value + np.outer([-1, 1], _half_width(combined, resampled, by_run, episodes))
    return [Estimate(*numbers) for numbers in zip(value.tolist(), *ends.tolist(), strict=True)]


def _widening(count: int) -> float:
    """Return the factor that widens a percentile interval, which is too narrow for a small sample.

    The factor is the ratio of a Student's t interval to a z interval.
    """
    return float(stats.t.ppf(_UPPER, count - 1) / stats.norm.ppf(_UPPER) * math.sqrt(count / (count - 1)))


def tail_estimate(cvar: Estimate, episodes: int, conditions: int = 1) -> Estimate:
    """Widen the interval of a CVaR, because only the worst returns determine it. With too few, remove the interval."""
    tail = tail_size(episodes * conditions, 0.1)
    if tail < _LEAST_TAIL or cvar.low is None or cvar.high is None:
        return Estimate(cvar.value)
    factor = _widening(min(tail, episodes)) / _widening(episodes)
    return Estimate(cvar.value, *(cvar.value + factor * (end - cvar.value) for end in (cvar.low, cvar.high)))


def _bootstrap(count: int, statistic: Callable[[np.ndarray], Floats], size: int) -> Floats:
    """Apply a statistic to resampled positions of shape (batch, count). The result's last axis is the resample."""
    result = stats.bootstrap(
        (np.arange(count),),
        lambda positions, axis: np.moveaxis(statistic(np.atleast_2d(positions)), 0, -1),
        n_resamples=_RESAMPLES,
        batch=max(1, _BATCH // size),
        vectorized=True,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return np.asarray(result.bootstrap_distribution)


def _over_episodes(statistic: Statistic, table: Floats) -> Floats:
    """Return (runs, k, resamples). Tables with equally many episodes get the same resamples, so they are paired."""
    return _bootstrap(table.shape[-1], lambda drawn: statistic(np.moveaxis(table[..., drawn], -2, 0)), table.size)


def _half_width(combined: Floats, resampled: Sequence[Floats], by_run: Sequence[Floats], episodes: int) -> Floats:
    """Return half the width of a t interval.

    A percentile interval is too narrow with few runs, because it cannot extend past the best and the worst run.
    """
    shared, parts = combined.var(axis=-1), []
    for resamples, values in zip(resampled, by_run, strict=True):
        if (runs := len(values)) > 1:
            means = _bootstrap(runs, lambda drawn, values=values: values[drawn].mean(axis=1), values.size)  # type: ignore[misc]
            parts.append((means.var(axis=-1) * runs / (runs - 1), runs - 1))
            # The variance between runs already includes the episode noise of each run, so do not count it twice.
            shared = shared - (resamples - resamples.mean(axis=0)).var(axis=-1).mean(axis=0) / (runs - 1)
    parts.append((np.maximum(shared, 0.0) * episodes / (episodes - 1), episodes - 1))
    variance = np.sum([part for part, _ in parts], axis=0)
    # Welch and Satterthwaite's degrees of freedom.
    spread = np.sum([part**2 / freedom for part, freedom in parts], axis=0)
    freedom = np.divide(variance**2, spread, out=np.ones_like(variance), where=spread > 0)
    return np.asarray(stats.t.ppf(_UPPER, freedom) * np.sqrt(variance))


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Return Wilson's interval for the share `count / total`."""
    wilson = stats.binomtest(count, total).proportion_ci(LEVEL, "wilson")
    return float(wilson.low), float(wilson.high)


def rate(successes: Floats) -> Estimate:
    """Estimate a success rate from (runs, conditions, episodes) flags. The interval is valid at 0% and 100% too."""
    value, low, high = estimate(lambda table: table.mean(axis=(-2, -1))[..., None], successes)[0]
    episodes = successes.shape[-1]
    least, most = share_interval(round(value * episodes), episodes)
    if successes.shape[:2] == (1, 1) or low == high:
        return Estimate(value, min(value, least), max(value, most))
    return Estimate(value, max(0.0, low or 0.0), min(1.0, high or 1.0))
