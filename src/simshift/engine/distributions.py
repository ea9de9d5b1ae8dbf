"""The drawn modes. Each is one function from uniform numbers to draws."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from simshift.spec.arrays import Floats
from simshift.spec.params import Choice, Drawn, Gauss, LogUniform, Uniform

# The least and greatest draws that are physically valid.
Interval = tuple[Floats, Floats]
UNBOUNDED: Interval = (np.array(-np.inf), np.array(np.inf))


def _uniform(params: Uniform, u: Floats, valid: Interval) -> Floats:
    return params.low + (params.high - params.low) * u


def _loguniform(params: LogUniform, u: Floats, valid: Interval) -> Floats:
    return params.low * np.exp((np.log(params.high) - np.log(params.low)) * u)


def _gauss(params: Gauss, u: Floats, valid: Interval) -> Floats:
    if not params.sigma:
        return np.full(u.shape, params.mu)
    least, greatest = (ndtr((end - params.mu) / params.sigma) for end in valid)
    return np.clip(params.mu + params.sigma * ndtri(least + (greatest - least) * u), *valid)


def _choice(params: Choice, u: Floats, valid: Interval) -> Floats:
    edges = np.cumsum(params.weights or np.ones(len(params.values)))
    return np.array(params.values)[np.searchsorted(edges / edges[-1], u, side="right")]


_QUANTILES: dict[str, Callable[[Any, Floats, Interval], Floats]] = {
    "uniform": _uniform,
    "loguniform": _loguniform,
    "gauss": _gauss,
    "choice": _choice,
}


def declared_range(params: Drawn) -> tuple[float, float]:
    """Return the least and greatest draw, after `clip`. They are infinite for a plain Gaussian."""
    low, high = np.clip(params.support, params.clip[0], params.clip[1]) if params.clip else params.support
    return float(low), float(high)


def draw(mode: str, params: Drawn, u: Floats, valid: Interval) -> Floats:
    """Turn uniform numbers into draws: truncate to `valid` if unbounded, then clip, then snap to buckets."""
    low, high = declared_range(params)
    return snap(params, np.clip(_QUANTILES[mode](params, u, valid), low, high), valid)


def snap(params: Drawn, draws: Floats, valid: Interval = UNBOUNDED) -> Floats:
    """Move draws to their buckets, if there are any."""
    if params.buckets is None:
        return draws
    low, high = declared_range(params)
    first, last = np.asarray(low), np.asarray(high)
    if isinstance(params, Gauss) and np.isinf(high):
        first = np.maximum(params.mu - 2 * params.sigma, valid[0])
        last = np.minimum(params.mu + 2 * params.sigma, valid[1])
    if params.buckets == 1:
        return np.broadcast_to((first + last) / 2, draws.shape)
    spacing = (last - first) / (params.buckets - 1)
    bucket = np.clip(np.rint((draws - first) / np.where(spacing > 0, spacing, 1.0)), 0, params.buckets - 1)
    return np.where(bucket == params.buckets - 1, last, first + bucket * spacing)
