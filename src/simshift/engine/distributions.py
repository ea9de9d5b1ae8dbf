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
# A draw that rounding errors leave this far below a bucket, in buckets, is in it.
ON_THE_EDGE = 1e-9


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
    return np.array(params.values)[np.searchsorted(choice_edges(params), u, side="right")]


def choice_edges(params: Choice) -> Floats:
    """Return for each value the share of the weights up to and including its own."""
    edges = np.cumsum(params.weights or np.ones(len(params.values)))
    return edges / edges[-1]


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


def draw(mode: str, params: Drawn, u: Floats, valid: Interval, strength: Floats | None = None) -> Floats:
    """Turn uniform numbers into draws: truncate to `valid` if unbounded, clip, weaken, then snap to buckets.

    A `strength` below 1 moves the range towards the draw that changes nothing.
    """
    low, high = declared_range(params)
    if strength is not None and isinstance(params, LogUniform) and params.operation == "scale":
        first, last, least, greatest = (weaken(params, end, strength) for end in (*params.support, low, high))
        return snap(params, np.clip(first * np.exp(np.log(last / first) * u), least, greatest), valid)
    draws = np.clip(_QUANTILES[mode](params, u, valid), low, high)
    return snap(params, draws if strength is None else weaken(params, draws, strength), valid)


def weaken(params: Drawn, draws: Floats | float, strength: Floats | float) -> Floats:
    """Move draws towards the one that changes nothing, which they reach at a `strength` of 0."""
    return np.add(np.multiply(strength, draws), (1 - strength) * (params.operation == "scale"))


def bucket_ends(params: Drawn, valid: Interval) -> Interval:
    """Return the range that buckets divide. A plain Gaussian's reaches two deviations to each side."""
    low, high = declared_range(params)
    if isinstance(params, Gauss) and np.isinf(high):
        return np.maximum(params.mu - 2 * params.sigma, valid[0]), np.minimum(params.mu + 2 * params.sigma, valid[1])
    return np.asarray(low), np.asarray(high)


def snap(params: Drawn, draws: Floats, valid: Interval = UNBOUNDED) -> Floats:
    """Move draws to their buckets, if there are any."""
    if params.buckets is None:
        return draws
    first, last = bucket_ends(params, valid)
    if params.rounding == "down":
        width = last - first
        bucket = np.floor((draws - first) / np.where(width > 0, width, 1.0) * params.buckets + ON_THE_EDGE)
        return first + width * np.clip(bucket, 0, params.buckets - 1) / params.buckets
    if params.buckets == 1:
        return np.broadcast_to((first + last) / 2, draws.shape)
    spacing = (last - first) / (params.buckets - 1)
    bucket = np.clip(np.rint((draws - first) / np.where(spacing > 0, spacing, 1.0)), 0, params.buckets - 1)
    return np.where(bucket == params.buckets - 1, last, first + bucket * spacing)
