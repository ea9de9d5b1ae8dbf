"""Bounded Levenberg-Marquardt over the unknowns and the windows' start states, with a robust loss for each window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear

from simshift.analysis.fit.residuals import Residuals
from simshift.core.arrays import Bools, Floats
from simshift.spec.errors import ShiftError

# The deviation of the pull to the nominal values, as a share of the bounds. It holds what the logs leave open.
PULL = 0.5
# In rad. Below this, a residual is the simulator's own rounding.
LEAST_RESIDUAL = 1e-5
# A window's weight is halved at this multiple of the median window's squares. A real model's errors differ widely
# between windows, and with a lower limit the fit would settle on the easy ones.
_OUTLIER = 16.0
# A window whose replay fails costs as much as one that is this many times worse than that.
_FAILED = 1e4
_MOST_ITERATIONS, _MOST_TRIES = 25, 6


class Iterate(NamedTuple):
    """Where the search stands. It can be resumed from this alone. `offsets` is `None` if the starts stay as logged."""

    point: Floats
    offsets: Floats | None = None
    damping: float = 0.01
    iteration: int = 0
    # The step of the finite differences. The first iteration chooses it.
    step: float = 0.0


class Loss:
    """Scales residuals so that the cost is about twice a negative log-likelihood, and weighs the windows."""

    def __init__(self, problem: Residuals, residuals: Floats, offsets: Floats | None) -> None:
        self._start = problem.unknowns.start
        squares = (residuals**2).sum(axis=(1, 2))
        is_usual = np.isfinite(squares)
        if not is_usual.any():
            raise ShiftError(
                "every replay of the logs diverges in this model. Check the units of the commands, and the model's "
                "time step, or give --vary a range that starts from stable values"
            )
        is_usual &= problem.windows.is_moving | ~(is_usual & problem.windows.is_moving).any()
        self.size = max(float(np.sqrt(np.median((squares / problem.counts)[is_usual]))), LEAST_RESIDUAL)
        # A model's error is smooth, so a window's rows are worth only a few independent ones.
        products = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=(1, 2))
        alike = min(float(np.median((products / (squares + 1e-300))[is_usual])), 0.99)
        self.scale = self.size * np.sqrt(np.clip((1 + alike) / (1 - alike), 1, max(residuals.shape[1] / 3, 1)))
        least = np.median(problem.counts) * (LEAST_RESIDUAL / self.scale) ** 2
        self._limit = _OUTLIER * max(float(np.median(self._squares(residuals, offsets)[is_usual])), least)

    def _squares(self, residuals: Floats, offsets: Floats | None) -> Floats:
        return (residuals**2).sum(axis=(-2, -1)) / self.scale**2 + (0 if offsets is None else (offsets**2).sum(axis=-1))

    def _ratios(self, residuals: Floats, offsets: Floats | None) -> Floats:
        return np.nan_to_num(np.minimum(self._squares(residuals, offsets) / self._limit, _FAILED), nan=_FAILED)

    def costs(self, residuals: Floats, offsets: Floats | None) -> Floats:
        """Return each window's cost, by Cauchy's loss."""
        return (1 + 1 / _OUTLIER) * self._limit * np.log1p(self._ratios(residuals, offsets))

    def weights(self, residuals: Floats, offsets: Floats | None) -> Floats:
        """Return each window's weight. The median window has the weight 1."""
        return (1 + 1 / _OUTLIER) / (1 + self._ratios(residuals, offsets))

    def total(self, point: Floats, residuals: Floats, offsets: Floats | None) -> float:
        """Return the cost of all windows and of the distance from the nominal values."""
        return float(self.costs(residuals, offsets).sum() + (((point - self._start) / PULL) ** 2).sum())


class Linearization:
    """The derivatives at an iterate. A Schur complement removes the start states from each window's equations.

    Attributes:
        slopes: The (windows, residuals, unknowns) derivatives, with the start states held.
    """

    def __init__(self, problem: Residuals, at: Iterate, residuals: Floats, loss: Loss) -> None:
        self.loss, self.slopes = loss, problem.by_unknowns(at.point, at.offsets, residuals, at.step)
        self._by_point = self._reduced = self.slopes / loss.scale
        if at.offsets is not None:
            self._by_offsets = by_offsets = problem.by_offsets(at.point, at.offsets, residuals, at.step) / loss.scale
            self._inverse = np.linalg.inv(_transposed(by_offsets) @ by_offsets + np.eye(len(problem.free)))
            self._reduced = self._by_point - by_offsets @ (self._inverse @ (_transposed(by_offsets) @ self._by_point))
        self._curvatures = _transposed(self._by_point) @ self._reduced

    def _flat(self, residuals: Floats) -> Floats:
        return np.nan_to_num(residuals.reshape(len(residuals), -1, 1)) / self.loss.scale

    def equations(self, residuals: Floats, offsets: Floats | None) -> tuple[Floats, Floats]:
        """Return each window's weighted Gauss-Newton matrix and gradient, for the unknowns."""
        flat, weights = self._flat(residuals), self.loss.weights(residuals, offsets)[:, None, None]
        if offsets is not None:
            flat = flat - self._by_offsets @ offsets[..., None]
        return weights * self._curvatures, (weights * _transposed(self._reduced) @ flat)[..., 0]

    def offset_steps(self, residuals: Floats, offsets: Floats, step: Floats) -> Floats:
        """Return the change of the offsets that suits a step of the unknowns."""
        flat = self._flat(residuals) + self._by_point @ step[:, None]
        return -(self._inverse @ (_transposed(self._by_offsets) @ flat + offsets[..., None]))[..., 0]


def _transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)


def bounded_step(matrix: Floats, gradient: Floats, point: Floats) -> Floats:
    """Return the step that minimizes a quadratic cost, and keeps the point within its bounds."""
    sizes = np.sqrt(np.diag(matrix))
    root = cholesky(matrix / np.outer(sizes, sizes) + 1e-12 * np.eye(len(point)))
    target = -solve_triangular(root, gradient / sizes, trans="T")
    scaled = lsq_linear(root, target, (-point * sizes, (1 - point) * sizes), method="bvls").x
    return np.clip(point + scaled / sizes, 0, 1) - point


class Solution(NamedTuple):
    """The end of a search. The linearization is that of its last iteration."""

    at: Iterate
    residuals: Floats
    linearization: Linearization
    is_converged: bool

    @property
    def is_outlier(self) -> Bools:
        """Which windows are far worse than most."""
        return self.linearization.loss.weights(self.residuals, self.at.offsets) < 0.4


def solve(problem: Residuals, at: Iterate, tolerance: float, note: Callable[[Iterate, float], None]) -> Solution:
    """Iterate until the cost falls by less than the share `tolerance`. `note` gets each iterate and its error."""
    residuals = problem.at(at.point, at.offsets)[0]
    at = at._replace(step=at.step or problem.smooth_step(at.point, at.offsets, residuals))
    while True:
        loss = Loss(problem, residuals, at.offsets)
        note(at, loss.size)
        linearization, before = Linearization(problem, at, residuals, loss), loss.total(at.point, residuals, at.offsets)
        cost, failures = before, 0
        # A step costs one replay and the derivatives cost many, so these serve for as long as they help.
        for _ in range(_MOST_TRIES):
            trial, moved = _stepped(problem, linearization, at, residuals)
            gain = cost - loss.total(trial.point, moved, trial.offsets)
            if gain > 0:
                at, residuals, cost = trial._replace(damping=max(at.damping / 5, 1e-7)), moved, cost - gain
            elif cost == before:
                at, failures = at._replace(damping=min(max(at.damping, 1e-3) * 6, 1e3)), failures + 1
                continue
            if gain < max(tolerance * before, (before - cost) / 10):
                break
        at = at._replace(iteration=at.iteration + 1)
        is_converged = before - cost < tolerance * before
        if is_converged or at.iteration >= _MOST_ITERATIONS:
            return Solution(at, residuals, linearization, is_converged)


def _stepped(
    problem: Residuals, linearization: Linearization, at: Iterate, residuals: Floats
) -> tuple[Iterate, Floats]:
    matrix, gradient = (own.sum(axis=0) for own in linearization.equations(residuals, at.offsets))
    diagonal = np.diag(matrix)
    matrix = matrix + np.diag(PULL**-2 + at.damping * (diagonal + np.median(diagonal)))
    step = bounded_step(matrix, gradient + (at.point - problem.unknowns.start) / PULL**2, at.point)
    point, offsets = at.point + step, at.offsets
    if offsets is None:
        return at._replace(point=point), problem.at(point)[0]
    # With the unknowns fixed, the windows are independent, so each takes the length of step that suits it.
    rows = np.arange(len(offsets))
    for remaining in (step, 0 * step):
        trials = offsets + np.array([1, 0.3, 0])[:, None, None] * linearization.offset_steps(
            residuals, offsets, remaining
        )
        moved = problem.at(point, trials)
        best = linearization.loss.costs(moved, trials).argmin(axis=0)
        offsets, residuals = trials[best, rows], moved[best, rows]
    return at._replace(point=point, offsets=offsets), residuals
