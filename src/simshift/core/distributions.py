"""The distributions of the drawn modes. No other code tests which distribution a shift has.

A distribution is defined by its quantile function, which turns a uniform number into a draw. That function is a
formula (see `namespace.py`), so the same code runs on NumPy and in Warp kernels.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from simshift.core.arrays import Floats
from simshift.core.formulas import ONE, ZERO, interpolate, weaken
from simshift.core.namespace import Formula, formula, xp

# The least and the greatest draw that is physically valid. Each may be an array with one number for each entity.
Interval = tuple[Floats, Floats]
UNBOUNDED: Interval = (np.array(-np.inf), np.array(np.inf))
# The ends of a range may be sums of many steps. A value within this distance of the range counts as inside.
RANGE_TOLERANCE = 1e-9
# The table of a beta distribution: its half-width in standard deviations, the width of a cell, and the last cell.
_TABLE_REACH, _TABLE_SPACING, _LAST_CELL = 8.0, 1 / 256, 4095.0


@dataclass(frozen=True)
class Distribution(ABC):
    """A distribution over numbers.

    A subclass gives `quantile_formula`, `constants` and `support`. If its support is infinite, it also gives
    `share_below`, which is used to truncate it to the valid values. The other members have defaults.

    Attributes:
        quantile_formula: Takes a uniform number and the array of `constants`, and returns a draw.
        scheduled_factor_formula: Takes the same and a strength, and returns a factor under `scheduled: range`. It is
            needed only where weakening each draw would give the wrong shape.
    """

    quantile_formula: ClassVar[Formula]
    scheduled_factor_formula: ClassVar[Formula | None] = None

    @property
    @abstractmethod
    def constants(self) -> Floats:
        """The numbers that the formulas read."""

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The least and the greatest draw. They may be infinite."""

    def share_below(self, draws: Floats) -> Floats:
        """Return the cumulative distribution function at `draws`."""
        raise NotImplementedError(f"{type(self).__name__} has an infinite support, so it needs 'share_below'")

    def quantile(self, u: Floats | float) -> Floats:
        """Turn uniform numbers into draws."""
        return type(self).quantile_formula(u, self.constants)

    @property
    def is_bounded(self) -> bool:
        """Whether both ends of the support are finite."""
        return all(map(math.isfinite, self.support))

    @property
    def centre(self) -> float:
        """The median."""
        return float(self.quantile(0.5))

    @property
    def spread(self) -> float:
        """Half the width of the central 68% of the draws. For a Gaussian, that is its standard deviation."""
        return float(self.quantile(scipy.special.ndtr(1.0)) - self.quantile(scipy.special.ndtr(-1.0))) / 2

    @property
    def typical_range(self) -> tuple[float, float]:
        """The range that buckets divide and searches cover: the support, or two spreads to a side that has no end."""
        low, high = self.support
        return (
            low if math.isfinite(low) else self.centre - 2 * self.spread,
            high if math.isfinite(high) else self.centre + 2 * self.spread,
        )

    @property
    def extreme_range(self) -> tuple[float, float]:
        """The least and the greatest draw that double precision can produce."""
        return float(self.quantile(2.0**-54)), float(self.quantile(1 - 2.0**-53))

    @property
    def levels(self) -> Floats | None:
        """The values that can be drawn, in ascending order, or `None` if the distribution is continuous."""
        return None

    @property
    def num_values(self) -> float:
        """An upper bound on the number of different draws. It is infinite for a continuous distribution."""
        return math.inf

    def with_equal_weights(self) -> "Distribution":
        """Return the distribution that `check` scans. In it, each of the `levels` is equally likely."""
        return self

    def ends_within(self, low: float, high: float) -> tuple[float, float]:
        """Return the least and the greatest draw within a range. The first is greater if the range holds no draw."""
        return low, high

    def quantile_within(self, u: Floats, low: float, high: float) -> Floats:
        """Turn uniform numbers into draws within a range, such as the current range of a curriculum.

        An unbounded distribution is truncated to the range. A bounded one keeps its shape and is scaled to fit.
        """
        if self.is_bounded:
            return np.interp(self.quantile(u), self.support, (low, high))
        return self.quantile(interpolate(self.share_below(np.array(low)), self.share_below(np.array(high)), u))


@formula
def _uniform_quantile(u: Any, constants: Any) -> Any:
    return interpolate(constants[0], constants[1], u)


@dataclass(frozen=True)
class Uniform(Distribution):
    """Every value from `low` to `high` is equally likely."""

    low: float
    high: float
    quantile_formula = _uniform_quantile

    @property
    def constants(self) -> Floats:
        return np.array([self.low, self.high])

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def quantile_within(self, u: Floats, low: float, high: float) -> Floats:
        return replace(self, low=low, high=high).quantile(u)


@formula
def _loguniform_quantile(u: Any, constants: Any) -> Any:
    return constants[0] * xp.exp((xp.log(constants[1]) - xp.log(constants[0])) * u)


@formula
def _loguniform_scheduled_factor(u: Any, constants: Any, strength: Any) -> Any:
    low = weaken(constants[0], strength, ONE)
    return low * xp.exp(xp.log(weaken(constants[1], strength, ONE) / low) * u)


@dataclass(frozen=True)
class LogUniform(Uniform):
    """The logarithm of the draw is uniform. A schedule moves the two ends, so the draws stay log-uniform."""

    quantile_formula = _loguniform_quantile
    scheduled_factor_formula = _loguniform_scheduled_factor


@formula
def _beta_quantile(u: Any, constants: Any) -> Any:
    place = xp.clip((xp.normal_quantile(u) + _TABLE_REACH) / _TABLE_SPACING, ZERO, _LAST_CELL + ONE)
    cell = xp.minimum(xp.floor(place), _LAST_CELL)
    return interpolate(constants[xp.to_index(cell)], constants[xp.to_index(cell + ONE)], place - cell)


@dataclass(frozen=True)
class Beta(Distribution):
    """The beta distribution, stretched from `low` to `high`.

    Kernels have no inverse of its distribution function. So all libraries interpolate in one table of its quantiles.
    """

    low: float
    high: float
    alpha: float
    beta: float
    quantile_formula = _beta_quantile

    @cached_property
    def constants(self) -> Floats:
        """The quantiles at evenly spaced quantiles of the normal distribution, which resolves the tails."""
        shares = scipy.special.ndtr(np.linspace(-_TABLE_REACH, _TABLE_REACH, round(_LAST_CELL) + 2))
        shares[[0, -1]] = 0.0, 1.0
        return interpolate(self.low, self.high, scipy.special.betaincinv(self.alpha, self.beta, shares))

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high


@formula
def _gauss_quantile(u: Any, constants: Any) -> Any:
    return constants[0] + constants[1] * xp.normal_quantile(u)


@dataclass(frozen=True)
class Gauss(Distribution):
    """The normal distribution."""

    mu: float
    sigma: float
    quantile_formula = _gauss_quantile

    @property
    def constants(self) -> Floats:
        return np.array([self.mu, self.sigma])

    @property
    def support(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if self.sigma else (self.mu, self.mu)

    def share_below(self, draws: Floats) -> Floats:
        return scipy.special.ndtr((draws - self.mu) / self.sigma)

    @property
    def spread(self) -> float:
        return self.sigma


@formula
def _choice_quantile(u: Any, constants: Any) -> Any:
    count = xp.size(constants) // 2
    return constants[count + xp.count_at_most(constants, count - 1, u)]


@dataclass(frozen=True)
class Choice(Distribution):
    """One of several values, each with a weight."""

    values: tuple[float, ...]
    weights: tuple[float, ...]
    quantile_formula = _choice_quantile

    @property
    def constants(self) -> Floats:
        """The cumulative share of the weights for each value, followed by the values."""
        totals = np.cumsum(self.weights)
        return np.concatenate([totals / totals[-1], self.values])

    @property
    def support(self) -> tuple[float, float]:
        return min(self.values), max(self.values)

    @property
    def levels(self) -> Floats:
        return np.sort(np.array(self.values)[np.flatnonzero(self.weights)])

    @property
    def num_values(self) -> float:
        return len(self.values)

    def with_equal_weights(self) -> "Choice":
        return Choice(tuple(self.levels), (1.0,) * len(self.levels))

    def ends_within(self, low: float, high: float) -> tuple[float, float]:
        levels = self._within(low, high).levels
        return levels.min(initial=math.inf), levels.max(initial=-math.inf)

    def quantile_within(self, u: Floats, low: float, high: float) -> Floats:
        return self._within(low, high).quantile(u)

    def _within(self, low: float, high: float) -> "Choice":
        values = np.array(self.values)
        is_inside = (values >= low - RANGE_TOLERANCE) & (values <= high + RANGE_TOLERANCE)
        return replace(self, weights=tuple(self.weights * is_inside))
