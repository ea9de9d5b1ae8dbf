"""The ranges to train on. They say how far the values must vary to explain the logs, and not how sure their mean is."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from simshift.analysis.fit import scores
from simshift.analysis.fit.identifiability import IDENTIFIED, ONE_SIDED, UNIDENTIFIABLE, Certainty
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.residuals import Residuals
from simshift.analysis.fit.solver import Solution
from simshift.analysis.fit.unknowns import Unknowns
from simshift.core.arrays import Floats

AIM = 0.9
# A band reaches about this many standard deviations of its replays to each side.
_REACH = 1.9
# The ranges are widened by these factors in turn, until the aim is met or the score is this much above its least.
_FACTORS, _MOST_RISE = (1.0, 1.4, 2.0, 2.8), 1.15
_TRIAL_WINDOWS = 32
# Each side is at least three standard errors wide, but that adds at most this share of the bounds.
_MOST_FOR_ERRORS = 0.02


def uniform_draws(unknowns: Unknowns, ends: Floats, seed: int) -> dict[str, Floats]:
    """Return the draws of a band, for (2, unknowns) ranges of values."""
    return unknowns.draws(np.random.default_rng(seed).uniform(ends[0], ends[1], (scores.DRAWS, len(unknowns))))


def explains_all_but_noise(problem: Residuals, solution: Solution) -> bool:
    """Return whether the sensors' noise is all that the fit leaves. Wider ranges would then explain nothing real."""
    return solution.at.offsets is not None and solution.linearization.loss.size < 1.5 * problem.noise


def fit_ranges(
    replay: Replay, problem: Residuals, solution: Solution, known: Certainty, seed: int, note: Callable[[], None]
) -> Floats:
    """Return the (2, unknowns) ends of uniform ranges, as values."""
    unknowns, point, entries = problem.unknowns, known.point, scores.scored_entries(problem.windows)[0]
    is_flat = np.isin(known.verdicts, (ONE_SIDED, UNIDENTIFIABLE))
    room = np.array([point, 1 - point])
    least = np.where(is_flat, np.abs(known.intervals - point), np.minimum(3 * known.errors, _MOST_FOR_ERRORS))
    least = np.minimum(least, room)

    def ends_of(sides: Floats) -> Floats:
        return unknowns.values(point + np.clip(sides, least, np.where(is_flat, least, room)) * [[-1], [1]])

    if explains_all_but_noise(problem, solution):
        # Noise in the start states also biases the values a little, which their standard errors do not show.
        sides = np.maximum(3 * known.errors, np.minimum(10 * known.errors, _MOST_FOR_ERRORS))
        return ends_of(sides * np.isin(known.verdicts, IDENTIFIED))
    sides = _sides_of_least_score(problem, solution, entries, least, room)
    windows = problem.windows[~solution.is_outlier].spread(_TRIAL_WINDOWS)
    logged, best, ends = windows.logged[..., entries], np.inf, ends_of(sides)
    for factor in _FACTORS:
        note()
        band = scores.band_of(replay, windows, uniform_draws(unknowns, ends_of(factor * sides), seed), entries)
        best = min(best, score := band.score(logged))
        if score > _MOST_RISE * best or band.failures:
            break
        ends = ends_of(factor * sides)
        if band.coverage(logged) >= AIM:
            break
    return ends


def _sides_of_least_score(
    problem: Residuals, solution: Solution, entries: np.ndarray, least: Floats, room: Floats
) -> Floats:
    """Return the (2, unknowns) distances below and above the best point that minimize the linearized band score."""
    residuals = solution.residuals if solution.at.offsets is None else problem.at(solution.at.point)[0]
    is_used = np.isin(problem.entries, entries) & ~solution.is_outlier[:, None, None] & (np.nan_to_num(residuals) != 0)
    if not is_used.any():
        return least
    size = np.sqrt(np.mean(residuals[is_used] ** 2))
    errors, slopes = (
        residuals[is_used] / size,
        solution.linearization.slopes.reshape(*residuals.shape, -1)[is_used] / size,
    )
    # In these units, each unknown moves the replays by about one usual error.
    units = 1 / np.maximum(np.sqrt(np.mean(slopes**2, axis=0)), 1.0)
    slopes = slopes * units
    squares = slopes**2

    def score(sides: Floats) -> tuple[float, Floats]:
        below, above = sides.reshape(2, -1)
        misses = errors + slopes @ (above - below) / 2
        reaches = _REACH * np.sqrt(squares @ (above + below) ** 2 / 12 + 1e-9)
        # The kink where a value leaves the band is rounded, for the optimizer.
        beyond = np.abs(misses) - reaches
        rounded = np.hypot(beyond, 0.02)
        by_beyond = scores.PENALTY * (1 + beyond / rounded) / 2
        by_width = (2 - by_beyond) / reaches @ squares * _REACH**2 * (above + below) / 12
        by_centre = by_beyond * np.sign(misses) @ slopes / 2
        total = (2 * reaches + scores.PENALTY * (beyond + rounded) / 2).mean()
        return total, np.concatenate([by_width - by_centre, by_width + by_centre]) / len(errors)

    bounds = np.array([least / units, room / units]).reshape(2, -1)
    start = np.clip(1 / np.sqrt(len(units)), *bounds)
    found = minimize(score, start, jac=True, method="L-BFGS-B", bounds=bounds.T, options={"maxiter": 100})
    return found.x.reshape(2, -1) * units
