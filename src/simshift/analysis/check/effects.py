"""Separates the effect of a shift from rounding error. In a chaotic system, rounding error can grow just as large.

A difference between two rollouts is an effect in two cases. A sudden effect is far larger than all earlier
differences. A gradual effect grows far larger than the error of the *perturbed rollout*, which gets noise of the size
of a rounding error at every step. Rounding error does neither.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simshift.analysis.check.rollouts import PARTS, Trace
from simshift.core.arrays import Floats

# The size of an effect is measured over this many steps from its onset. Later differences mostly come from chaos.
_WINDOW = 10
# Above this relative difference, the perturbed rollout is too far from the original to bound the rounding error.
_MAX_BOUND = 1e-2
# The motion blows up if it reaches this many times its largest value without the shift.
_BLOW_UP = 1000


class Precision(NamedTuple):
    """The thresholds for one floating-point precision.

    Attributes:
        noise: The state noise of the perturbed rollout. It is a little larger than one rounding error.
        sudden: The smallest relative difference that the rounding in one step cannot cause.
        margin: The factor by which an effect must exceed the error of the perturbed rollout.
    """

    noise: float
    sudden: float
    margin: float


DOUBLE, SINGLE = Precision(1e-14, 1e-9, 100.0), Precision(3e-7, 1e-3, 10.0)


class Effect(NamedTuple):
    """The measured effect of a shift.

    Attributes:
        size: The root-mean-square change of `part`, divided by how much `part` varies in the reference.
        part: The first of `PARTS` in which the effect appears.
    """

    size: float
    part: str


def precision_of(trace: Trace) -> Precision:
    """Infer from the recorded numbers whether the motion has single or double precision."""
    numbers = np.concatenate(trace.episodes)[:, : trace.widths[0] or trace.widths[1]]
    with np.errstate(over="ignore"):
        return SINGLE if np.array_equal(numbers, numbers.astype(np.float32), equal_nan=True) else DOUBLE


def identical(first: Trace, second: Trace) -> bool:
    """Whether two traces agree in every bit."""
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(first.episodes, second.episodes, strict=False))


def blows_up(trace: Trace, reference: Trace) -> bool:
    """Whether the motion grows far beyond the reference. The simulator may report no error for this."""
    width = trace.widths[0] or trace.widths[1]
    peak, reference_peak = (
        np.abs(np.concatenate(rollouts.episodes)[:, :width]).max(initial=1.0) for rollouts in (trace, reference)
    )
    return bool(peak > _BLOW_UP * reference_peak)


def _gaps(first: Floats, second: Floats) -> Floats:
    """Return the relative difference of each number, for as long as both episodes last."""
    first, second = first[: len(second)], second[: len(first)]
    with np.errstate(invalid="ignore"):
        gaps = np.abs(first - second) / (1 + np.minimum(np.abs(first), np.abs(second)))
    return np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0.0, np.nan_to_num(gaps, nan=1.0))


def greatest_gaps(first: Trace, second: Trace) -> Floats:
    """Return the greatest relative difference in each episode that both traces have."""
    return np.array([_gaps(*pair).max(initial=0.0) for pair in zip(first.episodes, second.episodes, strict=False)])


def _running_max(gaps: Floats, steps: int) -> Floats:
    """Return the greatest gap up to each step. After the end of the episode, the last value is repeated."""
    greatest = np.maximum.accumulate(gaps.max(axis=1, initial=0.0))
    return np.pad(greatest[:steps], (0, max(0, steps - len(greatest))), mode="edge")


@dataclass(frozen=True)
class EffectDetector:
    """Decides whether two traces differ by more than rounding error.

    Attributes:
        original: Rollouts that are similar to the rollouts to compare.
        repeat: The original rollouts, played again. They differ only if the simulator is not deterministic.
        perturbed: The original rollouts with rounding-sized noise, or `None` if state noise is not supported.
    """

    precision: Precision
    original: Trace
    repeat: Trace
    perturbed: Trace | None = None

    def effect(self, trace: Trace, reference: Trace) -> Effect | None:
        """Return the effect in the episodes that both traces have, or `None` if they differ only by rounding error."""
        sudden: dict[int, int] = {}
        gradual: dict[int, int] = {}
        for episode, pair in enumerate(zip(trace.episodes, reference.episodes, strict=False)):
            gaps = _gaps(*pair)
            if gaps.any():
                at_once, over_time = self._onsets(episode, _running_max(gaps, len(gaps)))
                sudden |= {episode: int(at_once.argmax())} if at_once.any() else {}
                gradual |= {episode: int(over_time.argmax())} if over_time.any() else {}
        # A gradual effect must appear in two episodes. In a single one, a rounding error may change a contact earlier
        # than the noise of the perturbed rollout does.
        onsets = sudden | gradual if sudden or len(gradual) >= min(2, len(self.original.episodes)) else {}
        return self._measure_size(trace, reference, onsets) if onsets else None

    def _onsets(self, episode: int, gaps: Floats) -> tuple[np.ndarray, np.ndarray]:
        noise, sudden, margin = self.precision
        original, steps = self.original.episodes[episode], len(gaps)
        repeat_error = _running_max(_gaps(original, self.repeat.episodes[episode]), steps)
        at_once = gaps > np.maximum(sudden + np.append(0.0, gaps[:-1]) * sudden / noise, margin * repeat_error)
        if self.perturbed is None:
            # Without a perturbed rollout the growth of errors is unknown, so use only the first steps of a difference.
            bound = np.where(np.cumsum(gaps > 0) <= _WINDOW, 0.0, np.inf)
        else:
            bound = _running_max(_gaps(original, self.perturbed.episodes[episode]), steps)
        bound = np.maximum(np.maximum(bound, repeat_error), noise)
        return at_once, (gaps > margin * bound) & (bound < _MAX_BOUND)

    def _measure_size(self, trace: Trace, reference: Trace, onsets: dict[int, int]) -> Effect:
        edges, whole = np.cumsum([0, *trace.widths]), np.nan_to_num(np.concatenate(reference.episodes))
        pairs = [(trace.episodes[episode], reference.episodes[episode], onset) for episode, onset in onsets.items()]
        changes = np.concatenate([(a[: len(b)] - b[: len(a)])[onset : onset + _WINDOW] for a, b, onset in pairs])
        first = np.max([_gaps(a, b)[onset] for a, b, onset in pairs], axis=0)
        # Ignore much smaller gaps, because the other parts may differ by rounding error in the same step.
        part = int(np.searchsorted(edges, np.argmax(first > 1e-4 * first.max()), side="right")) - 1
        columns = slice(edges[part], edges[part + 1])
        spread = np.sqrt(whole[:, columns].var(axis=0).sum()) or np.abs(whole[:, columns]).max() or 1.0
        change = np.sqrt(np.square(np.nan_to_num(changes[:, columns]).clip(-1e100, 1e100)).sum(axis=1).mean())
        return Effect(float(change / spread), PARTS[part])
