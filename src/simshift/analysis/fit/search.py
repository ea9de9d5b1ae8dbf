"""The stages of a fit: few windows first, then all, and then the start states too if their noise matters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simshift.analysis.fit.identifiability import flat_unknowns, scan
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.residuals import Residuals
from simshift.analysis.fit.solver import LEAST_RESIDUAL, Iterate, Solution, solve
from simshift.analysis.fit.unknowns import Unknowns
from simshift.analysis.fit.windows import Windows
from simshift.spec.errors import ShiftError
from simshift.spec.validation import plain

_FIRST_WINDOWS = 20
_ROUGH, _FINE = 0.05, 0.005
# The share of the residuals' variance that the starts' noise must cause, for the starts to be fitted.
_NOISY_STARTS = 0.1


def chosen_windows(windows: Windows, most: int | None) -> Windows:
    """Return the windows to fit. A few without motion stay, because they show the dry friction."""
    places, most = np.arange(len(windows)), most or (80 if windows.timeline.horizon > 0.2 else 120)
    moving, resting = places[windows.is_moving], places[~windows.is_moving]
    if not len(moving):
        raise ShiftError("nothing moves in these logs, so they say nothing about the robot; log it in motion")
    resting = resting[:: max(1, -(-len(resting) * 4 // len(moving)))]
    return windows[np.sort(np.concatenate([moving, resting]))].spread(most)


def search(
    replay: Replay,
    unknowns: Unknowns,
    windows: Windows,
    saved: Mapping[str, Any] | None,
    note: Callable[[dict[str, Any], float], None],
) -> tuple[Residuals, Solution]:
    """Fit the unknowns. Before each iteration, `note` gets the error and plain data that can be given as `saved`."""
    stage, at, noises = 0, Iterate(unknowns.start), None
    if saved:
        point, offsets, noises = (saved[key] and np.array(saved[key], float) for key in ("point", "offsets", "noises"))
        stage, at = saved["stage"], Iterate(point, offsets, saved["damping"], saved["iteration"], saved["step"])

    def noted(own: Iterate, error: float) -> None:
        note(plain({"stage": stage, "noises": noises, **own._asdict()}), error)

    problem = Residuals(replay, unknowns, windows, noises)
    if stage == 0:
        rough = Residuals(replay, unknowns, windows.moving.spread(_FIRST_WINDOWS))
        stage, at = 1, Iterate(_off_plateaus(rough, solve(rough, at, _ROUGH, noted)))
    if stage == 1:
        solution = solve(problem, at, _FINE, noted)
        earlier = problem
        problem = Residuals(replay, unknowns, windows, noises := problem.noises_at(solution.at.point, None))
        if not _starts_matter(problem, solution.at.point):
            return earlier, solution
        stage, at = 2, Iterate(solution.at.point, np.zeros((len(windows), len(problem.free))))
    if stage == 2:
        at, earlier = solve(problem, at, 2 * _ROUGH, noted).at, problem
        problem = Residuals(replay, unknowns, windows, noises := problem.noises_at(at.point, at.offsets))
        stage, at = 3, Iterate(at.point, problem.offsets_like(earlier, at.offsets))
    return problem, solve(problem, at, _FINE, noted)


def _off_plateaus(problem: Residuals, solution: Solution) -> np.ndarray:
    """Move each unknown without a slope, such as a force limit that is never reached, to its best value."""
    point = solution.at.point.copy()
    for unknown in flat_unknowns(solution):
        shares, rises = scan(problem, solution, unknown)
        if rises.min() < -10:
            point[unknown] = shares[rises.argmin()]
    return point


def _starts_matter(problem: Residuals, point: np.ndarray) -> bool:
    offsets = np.random.default_rng(0).standard_normal((len(problem.windows), len(problem.free)))
    plain, moved = problem.at(point, np.array([0 * offsets, offsets]))
    caused, whole = (np.nanmedian((own**2).mean(axis=(1, 2))) for own in (moved - plain, plain))
    return bool(whole > LEAST_RESIDUAL**2 and caused > _NOISY_STARTS * whole)
