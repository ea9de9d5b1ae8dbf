"""One update of DORAEMON: the widest Beta distributions nearby whose estimated success rate is high enough.

A *shape* is a (2, distributions) array of the parameters alpha and beta. A draw's *statistics* have the same shape: the
sums of `ln x` and `ln (1 - x)` over the numbers that each distribution has drawn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from simshift.core.arrays import Bools, Floats

# The limits of alpha + beta, and of the logarithm of their ratio. A long run without success ends at them.
LEAST_CONCENTRATION, MOST_CONCENTRATION, MOST_LOG_RATIO = 1.0, 1000.0, 7.0
_MOST_ITERATIONS, _TOLERANCE = 100, 1e-4

# A value and its gradient with respect to the shape.
Measured = tuple[float, Floats]


class Round(NamedTuple):
    """Finished episodes. `log_densities` are those of their draws, under the distributions that drew them."""

    statistics: Floats
    log_densities: Floats
    successes: Bools


def log_density(shape: Floats, counts: Floats, statistics: Floats) -> Floats:
    """Return the logarithm of the density of each episode's draws. `counts` has each distribution's number of draws."""
    return (statistics * (shape - 1)).sum((1, 2)) - counts @ special.betaln(*shape)


def _mean_statistics(shape: Floats) -> Floats:
    return special.digamma(shape) - special.digamma(shape.sum(0))


def _times_information(shape: Floats, direction: Floats) -> Floats:
    """Multiply by the Fisher information, which is the derivative of `_mean_statistics`."""
    return special.polygamma(1, shape) * direction - special.polygamma(1, shape.sum(0)) * direction.sum(0)


def divergence(shape: Floats, other: Floats, counts: Floats) -> Measured:
    """Return the KL divergence of `shape` from `other`. From the uniform distribution, that is minus the entropy."""
    each = special.betaln(*other) - special.betaln(*shape) + ((shape - other) * _mean_statistics(shape)).sum(0)
    return float(counts @ each), counts * _times_information(shape, shape - other)


def success_rate(shape: Floats, episodes: Round) -> Measured:
    """Estimate the success rate under `shape`. The weights are normalized, so the estimate stays between 0 and 1."""
    statistics = episodes.statistics.reshape(len(episodes.successes), -1)
    weights = special.softmax(statistics @ (shape - 1).ravel() - episodes.log_densities)
    rate = float(weights @ episodes.successes)
    return rate, ((weights * (episodes.successes - rate)) @ statistics).reshape(shape.shape)


class _Problem:
    """Optimizes ln(alpha / beta) and ln(alpha + beta), scaled so that the KL bound is about a unit ball."""

    def __init__(self, current: Floats, counts: Floats, max_kl: float) -> None:
        self.current, self._counts, self._max_kl = current, counts, max_kl
        self._origin = np.log([current[0] / current[1], current.sum(0)])
        curvature = [(own * _times_information(current, own)).sum(0) for own in self._tangents(current)]
        self._scale = np.sqrt(2 * max_kl / (counts * curvature))
        limits = [[-MOST_LOG_RATIO, np.log(LEAST_CONCENTRATION)], [MOST_LOG_RATIO, np.log(MOST_CONCENTRATION)]]
        low, high = ((np.array(limits)[:, :, None] - self._origin) / self._scale).reshape(2, -1)
        self._bounds = optimize.Bounds(np.clip(low, -3, 0), np.clip(high, 0, 3))

    @staticmethod
    def _tangents(shape: Floats) -> tuple[Floats, Floats]:
        return np.outer([1, -1], shape.prod(0) / shape.sum(0)), shape

    def shape_at(self, point: Floats) -> Floats:
        ratio, concentration = self._origin + self._scale * point.reshape(2, -1)
        return np.exp(concentration) * special.expit([ratio, -ratio])

    def _of_points(
        self, measure: Callable[[Floats], Measured], offset: float, factor: float
    ) -> Callable[..., Measured]:
        def at(point: Floats) -> Measured:
            value, slope = measure(shape := self.shape_at(point))
            gradient = self._scale * [(slope * own).sum(0) for own in self._tangents(shape)]
            return factor * (value - offset), factor * gradient.ravel()

        return at

    def minimize(
        self, cost: Callable[[Floats], Measured], start: Floats, *at_least: tuple[Callable[[Floats], Measured], float]
    ) -> Floats | None:
        """Return the point of least cost within the KL bound and the other constraints, or `None` on a failure."""
        # The margin keeps a solution that is accurate only to the tolerance inside the constraints.
        near = self._of_points(self._distance, self._max_kl * (1 - 2 * _TOLERANCE), -1 / self._max_kl)
        margins = [near, *(self._of_points(measure, least, 10.0) for measure, least in at_least)]
        first, slope = self._of_points(cost, 0.0, 1.0)(start)
        if (steepness := float(np.linalg.norm(slope))) < 1e-9:
            return start
        objective = self._of_points(cost, first, 1 / max(steepness, self._max_kl))
        constraints = [
            {"type": "ineq", "fun": lambda point, own=own: own(point)[0], "jac": lambda point, own=own: own(point)[1]}
            for own in margins
        ]
        options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
        found = optimize.minimize(
            objective, start, method="SLSQP", jac=True, bounds=self._bounds, constraints=constraints, options=options
        )
        is_usable = objective(found.x)[0] <= 0 and all(own(found.x)[0] >= -2 * _TOLERANCE for own in margins)
        return found.x if is_usable else None

    def _distance(self, shape: Floats) -> Measured:
        return divergence(shape, self.current, self._counts)


def updated(current: Floats, counts: Floats, episodes: Round, least_rate: float, max_kl: float) -> Floats:
    """Return the next shape. It is `current` if the solver fails."""

    def rate(shape: Floats) -> Measured:
        return success_rate(shape, episodes)

    def failure(shape: Floats) -> Measured:
        value, slope = rate(shape)
        return -value, -slope

    problem, start, fallback = _Problem(current, counts, max_kl), np.zeros(current.size), current
    if rate(current)[0] < least_rate:
        safest = problem.minimize(failure, start)
        if safest is None or not safest.any():
            return current
        start, fallback = safest, problem.shape_at(safest)
        if rate(fallback)[0] < least_rate:
            return fallback
    widest = problem.minimize(lambda shape: divergence(shape, np.ones_like(shape), counts), start, (rate, least_rate))
    return fallback if widest is None or not widest.any() else problem.shape_at(widest)
