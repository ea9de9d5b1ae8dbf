"""What the logs determine: the error of each value, the unknowns without effect, and those that act only together."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from simshift.analysis.fit.residuals import Residuals
from simshift.analysis.fit.solver import Solution, bounded_step
from simshift.core.arrays import Floats

IDENTIFIED, TOGETHER, ONE_SIDED, UNIDENTIFIABLE = "identified", "only together", "only bounded", "not identifiable"
LEVEL = 0.9
# The variance of an unknown before any log is seen: that of a uniform draw between its bounds.
_PRIOR = 1 / 12
# An unknown counts as undetermined if the logs leave more than this share of its prior deviation.
_UNDETERMINED = 0.5
# The logs rule out a value at which the cost rises by this much.
_RULED_OUT = 60.0
_SCAN = np.linspace(0, 1, 9)


class Certainty(NamedTuple):
    """All numbers are shares of the unknowns' bounds.

    Attributes:
        point: The best point. An unknown that is not identifiable has its nominal value.
        errors: The standard errors.
        intervals: The (2, unknowns) confidence intervals. For an unknown without a slope, the values that remain.
        groups: The unknowns that act only together.
        shares: Each unknown's remaining share of its prior deviation.
    """

    point: Floats
    errors: Floats
    intervals: Floats
    verdicts: list[str]
    groups: list[list[int]]
    shares: Floats


def flat_unknowns(solution: Solution) -> list[int]:
    """Return the unknowns that the logs would not determine near the solution, even if all others were known."""
    matrices = solution.linearization.equations(solution.residuals, solution.at.offsets)[0]
    return list(np.flatnonzero(1 + _PRIOR * np.diag(matrices.sum(axis=0)) < _UNDETERMINED**-2).tolist())


def scan(problem: Residuals, solution: Solution, unknown: int) -> tuple[Floats, Floats]:
    """Return values across an unknown's bounds, and how much the cost rises at each."""
    at, loss = solution.at, solution.linearization.loss

    def rises(shares: Floats) -> Floats:
        points = np.tile(at.point, (len(shares), 1))
        points[:, unknown] = shares
        costs = loss.costs(problem.at(points, at.offsets), at.offsets) - loss.costs(solution.residuals, at.offsets)
        return costs.sum(axis=1)

    ends = rises(_SCAN[[0, -1]])
    if ends.min() > -10 and ends.max() < _RULED_OUT:
        return _SCAN[[0, -1]], ends
    return _SCAN, np.insert(ends, 1, rises(_SCAN[1:-1]))


def certainty(problem: Residuals, solution: Solution) -> Certainty:
    """Judge each unknown at a solution."""
    matrices, gradients = solution.linearization.equations(solution.residuals, solution.at.offsets)
    point, count = solution.at.point.copy(), len(matrices)
    whole = matrices.sum(axis=0) + np.eye(len(point)) / _PRIOR
    covariance = np.linalg.inv(whole)
    deviations = np.sqrt(np.abs(np.diag(covariance)))
    # Leaving out one window at a time shows the errors that the model's own faults cause.
    moves = np.linalg.solve(whole - matrices, (gradients - gradients.mean(axis=0))[..., None])[..., 0]
    errors = np.maximum(deviations, np.sqrt((moves**2).sum(axis=0) * (count - 1) / count))
    reach = stdtrit(max(count - 1, 1), (1 + LEVEL) / 2) * errors
    intervals = np.clip([point - reach, point + reach], 0, 1)
    verdicts, flat = [IDENTIFIED] * len(point), flat_unknowns(solution)
    for unknown in flat:
        values, rises = scan(problem, solution, unknown)
        intervals[:, unknown] = _remaining(values, rises < _RULED_OUT, point[unknown])
        verdicts[unknown] = ONE_SIDED if rises.max() >= _RULED_OUT else UNIDENTIFIABLE
        if verdicts[unknown] == UNIDENTIFIABLE and rises.max() - rises.min() < 4:
            point[unknown] = problem.unknowns.start[unknown]
    shares = deviations / np.sqrt(_PRIOR)
    groups = _groups(covariance / np.outer(deviations, deviations), shares, flat)
    for unknown in (unknown for group in groups for unknown in group):
        verdicts[unknown] = TOGETHER
    return Certainty(point, errors, intervals, verdicts, groups, shares)


def _remaining(values: Floats, is_allowed: np.ndarray, best: float) -> tuple[float, float]:
    """Return the stretch of allowed values around the best one."""
    below, above = (values[~is_allowed & side] for side in (values < best, values > best))
    inside = values[(values > below.max(initial=-1)) & (values < above.min(initial=2)) & is_allowed]
    return float(inside.min(initial=best)), float(inside.max(initial=best))


def _groups(correlations: Floats, shares: Floats, flat: list[int]) -> list[list[int]]:
    """Link each loosely determined unknown to those that can stand in for it."""
    links = np.abs(correlations) - np.eye(len(shares))
    links[flat], links[:, flat] = 0, 0
    is_loose = shares > _UNDETERMINED
    is_linked = links > np.where(is_loose, 0.5, np.where(shares > 0.15, 0.9, 1.0))[:, None]
    is_linked |= is_loose[:, None] & (links == links.max(axis=1, keepdims=True)) & (links > 0)
    labels = connected_components(is_linked, directed=False)[1]
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return [group for group in groups if len(group) > 1]


def logs_with_other_values(problem: Residuals, solution: Solution) -> set[int]:
    """Return the logs whose error would mostly vanish with values of their own, as after a change of payload."""
    linearization, at, which = solution.linearization, solution.at, problem.windows.logs
    matrices, gradients = linearization.equations(solution.residuals, at.offsets)
    costs, found = linearization.loss.costs(solution.residuals, at.offsets), set()
    for log in np.unique(which).tolist() if np.ptp(which) else ():
        matrix, gradient = matrices[which == log].sum(axis=0), gradients[which == log].sum(axis=0)
        step = bounded_step(matrix + np.eye(len(gradient)) / _PRIOR, gradient, at.point)
        gain = -(2 * gradient + matrix @ step) @ step
        # Each unknown would gain about 1 from a log that agrees.
        if gain > max(0.8 * costs[which == log].sum(), 10 * len(step)) and (which == log).sum() >= 5:
            found.add(log)
    return found
