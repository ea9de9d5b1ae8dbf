"""Tells an effect from rounding error, which chaos can grow just as large.

An effect either appears at once, far above all differences before it, or outgrows a twin rollout that gets
rounding-sized noise at every step. Rounding error does neither.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simshift.analysis.check.rollouts import PARTS, Trace
from simshift.core.arrays import Floats

# An effect is sized over so many steps from its onset. Later, chaos would size it.
_WINDOW = 10
# Beyond this a twin has left its original, and no longer bounds anything.
_PARTED = 1e-2
# Speeds of so many times the greatest without the shift are a blow-up.
_BLOW_UP = 1000


class Precision(NamedTuple):
    """Attributes:
    noise: The twin's noise on the state, a little above one rounding.
    sudden: The least relative difference that one step's rounding cannot make.
    margin: By how much an effect must outgrow the twin.
    """

    noise: float
    sudden: float
    margin: float


DOUBLE, SINGLE = Precision(1e-14, 1e-9, 100.0), Precision(3e-7, 1e-3, 10.0)


class Effect(NamedTuple):
    """Attributes:
    size: The root-mean-square change, as a share of how much that part varies anyway.
    part: The first of `PARTS` in which it shows.
    """

    size: float
    part: str


def precision_of(trace: Trace) -> Precision:
    """Tell from the numbers themselves in which precision the motion is known."""
    numbers = np.concatenate(trace.episodes)[:, : trace.widths[0] or trace.widths[1]]
    with np.errstate(over="ignore"):
        return SINGLE if np.array_equal(numbers, numbers.astype(np.float32), equal_nan=True) else DOUBLE


def identical(first: Trace, second: Trace) -> bool:
    """Whether two traces agree in every bit."""
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(first.episodes, second.episodes, strict=False))


def blows_up(trace: Trace, reference: Trace) -> bool:
    """Whether the motion grows out of all proportion, though the simulator does not give up."""
    width = trace.widths[0] or trace.widths[1]
    ours, theirs = (np.abs(np.concatenate(own.episodes)[:, :width]).max(initial=1.0) for own in (trace, reference))
    return bool(ours > _BLOW_UP * theirs)


def _gaps(first: Floats, second: Floats) -> Floats:
    """Return the relative difference of each number, for as long as both episodes last."""
    first, second = first[: len(second)], second[: len(first)]
    with np.errstate(invalid="ignore"):
        gaps = np.abs(first - second) / (1 + np.minimum(np.abs(first), np.abs(second)))
    return np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0.0, np.nan_to_num(gaps, nan=1.0))


def greatest_gaps(first: Trace, second: Trace) -> Floats:
    """Return the greatest relative difference in each episode that both traces have."""
    return np.array([_gaps(*pair).max(initial=0.0) for pair in zip(first.episodes, second.episodes, strict=False)])


def _so_far(gaps: Floats, steps: int) -> Floats:
    """Return the greatest gap up to each step. Past an episode's end, the last stands."""
    greatest = np.maximum.accumulate(gaps.max(axis=1, initial=0.0))
    return np.pad(greatest[:steps], (0, max(0, steps - len(greatest))), mode="edge")


@dataclass(frozen=True)
class EffectDetector:
    """Attributes:
    original: Rollouts like those that are to be compared.
    repeat: The same again, which differ where the simulator is not deterministic.
    twin: The same with rounding-sized noise, if the simulator takes any.
    """

    precision: Precision
    original: Trace
    repeat: Trace
    perturbed: Trace | None = None

    def effect(self, trace: Trace, reference: Trace) -> Effect | None:
        """Return how two traces differ in the episodes that both have, or `None` if by no more than rounding."""
        sudden: dict[int, int] = {}
        gradual: dict[int, int] = {}
        for episode, pair in enumerate(zip(trace.episodes, reference.episodes, strict=False)):
            gaps = _gaps(*pair)
            if gaps.any():
                at_once, in_time = self._onsets(episode, _so_far(gaps, len(gaps)))
                sudden |= {episode: int(at_once.argmax())} if at_once.any() else {}
                gradual |= {episode: int(in_time.argmax())} if in_time.any() else {}
        # In one episode, a rounding error may tip a contact before the twin's noise does.
        onsets = sudden | gradual if sudden or len(gradual) >= min(2, len(self.original.episodes)) else {}
        return self._sized(trace, reference, onsets) if onsets else None

    def _onsets(self, episode: int, gaps: Floats) -> tuple[np.ndarray, np.ndarray]:
        noise, sudden, margin = self.precision
        own, steps = self.original.episodes[episode], len(gaps)
        chance = _so_far(_gaps(own, self.repeat.episodes[episode]), steps)
        at_once = gaps > np.maximum(sudden + np.append(0.0, gaps[:-1]) * sudden / noise, margin * chance)
        if self.perturbed is None:
            # With nothing to show how errors grow here, only the first steps of a difference can be trusted.
            bound = np.where(np.cumsum(gaps > 0) <= _WINDOW, 0.0, np.inf)
        else:
            bound = _so_far(_gaps(own, self.perturbed.episodes[episode]), steps)
        bound = np.maximum(np.maximum(bound, chance), noise)
        return at_once, (gaps > margin * bound) & (bound < _PARTED)

    def _sized(self, trace: Trace, reference: Trace, onsets: dict[int, int]) -> Effect:
        edges, whole = np.cumsum([0, *trace.widths]), np.nan_to_num(np.concatenate(reference.episodes))
        pairs = [(trace.episodes[episode], reference.episodes[episode], at) for episode, at in onsets.items()]
        changes = np.concatenate([(a[: len(b)] - b[: len(a)])[at : at + _WINDOW] for a, b, at in pairs])
        first = np.max([_gaps(a, b)[at] for a, b, at in pairs], axis=0)
        # The other parts may differ by rounding meanwhile.
        part = int(np.searchsorted(edges, np.argmax(first > 1e-4 * first.max()), side="right")) - 1
        columns = slice(edges[part], edges[part + 1])
        spread = np.sqrt(whole[:, columns].var(axis=0).sum()) or np.abs(whole[:, columns]).max() or 1.0
        change = np.sqrt(np.square(np.nan_to_num(changes[:, columns]).clip(-1e100, 1e100)).sum(axis=1).mean())
        return Effect(float(change / spread), PARTS[part])
