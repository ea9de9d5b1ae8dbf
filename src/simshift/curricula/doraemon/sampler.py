"""DORAEMON's distributions, and the `Planner` that draws from them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.formulas import interpolate
from simshift.core.streams import text_key
from simshift.curricula.doraemon.solver import Round, log_density
from simshift.curricula.doraemon.spans import Span
from simshift.curricula.seeded_planner import SeededPlanner

# Places stay this far from the ends of a range, where the logarithms of the statistics are infinite.
_EDGE = 1e-12
# Quantiles are interpolated between those at these standard normal scores. Exact ones cost about ten times as much.
# The table of `distributions.Beta` has ten times as many cells, which is too slow to make for each update.
_REACH, _CELLS = 6.0, 384


@lru_cache(maxsize=4)
def _quantile_table(shape: bytes) -> Floats:
    """Return the (distributions, cells + 1) logits of the quantiles. They are nearly linear in the score."""
    shares = special.ndtr(np.linspace(-_REACH, _REACH, _CELLS + 1))
    return special.logit(special.betaincinv(*np.frombuffer(shape).reshape(2, -1, 1), shares).clip(_EDGE, 1 - _EDGE))


def _places(table: Floats, rows: Ints, u: Floats) -> Floats:
    positions = (special.ndtri(u).clip(-_REACH, _REACH) + _REACH) * (_CELLS / (2 * _REACH))
    cells = np.minimum(positions.astype(np.intp), _CELLS - 1)
    return special.expit(interpolate(table[rows, cells], table[rows, cells + 1], positions - cells))


class Distributions:
    """The Beta distributions of all spans, side by side in one `shape`."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans, self.shape = spans, np.hstack([span.first_shape() for span in spans])
        self.counts = np.concatenate([span.counts for span in spans])
        self.names = [name for span in spans for name in span.names]
        self.limits = np.hstack([span.ends for span in spans])
        ends = np.cumsum([0, *(len(span.names) for span in spans)]).tolist()
        self.parts = [(span, slice(*ends[at : at + 2])) for at, span in enumerate(spans)]


class Sampler(SeededPlanner):
    """Remembers how likely each episode's draws were, so that the episode still counts after an update.

    Attributes:
        running: For each world, the flat statistics of its running episode, and then their log density.
        is_counted: Whether each world has a running episode that drew from the distributions.
    """

    def __init__(
        self, distributions: Distributions, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], seed: int | None
    ) -> None:
        super().__init__("doraemon", num_worlds, seed)
        self.distributions = distributions
        self.planned = {span.label: np.zeros((num_worlds, *shapes[span.label])) for span in distributions.spans}
        self.running, self._next = np.zeros((2, num_worlds, distributions.shape.size + 1))
        self.is_counted = np.zeros(num_worlds, dtype=bool)

    def plan(self, worlds: Ints) -> None:
        """Draw the next episode of each of `worlds` from the current distributions."""
        stream, distributions = self._stream_of(worlds), self.distributions
        statistics = np.zeros((len(worlds), *distributions.shape.shape))
        table = _quantile_table(distributions.shape.tobytes())
        for span, part in distributions.parts:
            u = stream.at(text_key(span.label)).uniform(len(span.owners))
            places = _places(table[part], span.owners, u)
            plan = self.planned[span.label]
            plan[worlds] = span.draws_at(places).reshape(len(worlds), *plan.shape[1:])
            logs = np.stack([np.log(places), np.log1p(-places)], 1)
            statistics[:, :, part] = logs if len(span.names) > 1 else logs.sum(2, keepdims=True)
        self._next[worlds, :-1] = statistics.reshape(len(worlds), distributions.shape.size)
        self._next[worlds, -1] = log_density(distributions.shape, distributions.counts, statistics)
        self.version += 1

    def begin(self, worlds: Ints, pinned: Sequence[str] = ()) -> None:
        """Record that the planned episodes have begun. They do not count if `pinned` has one of the adapted labels."""
        self.running[worlds], self.is_counted[worlds] = self._next[worlds], not self.planned.keys() & pinned
        self.episodes[worlds] += 1

    def finish(self, worlds: Ints, successes: Bools) -> Floats:
        """Return a row for each ended episode that counts: its row of `running`, and then 1 for a success or 0."""
        counted = self.is_counted[worlds]
        self.is_counted[worlds] = False
        return np.column_stack([self.running[worlds[counted]], successes[counted]])


def round_of(rows: Floats) -> Round:
    """Turn rows from `Sampler.finish` into the solver's input."""
    return Round(np.ascontiguousarray(rows[:, :-2]).reshape(len(rows), 2, -1), rows[:, -2], rows[:, -1] > 0)
