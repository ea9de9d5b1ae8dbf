"""Computes the coming episodes of all worlds together, so that a reset only copies rows.

A step resets only a few worlds, and nearly all of that time would be the fixed cost of NumPy's calls. A draw is a pure
function of its episode, so prefetched draws equal the draws of resets that are made one by one.
"""

import numpy as np

from simshift.backends.protocols import Backend
from simshift.backends.selection import Prepared, Selection
from simshift.core.arrays import Floats, Ints
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.clock import Clock
from simshift.engine.plan import Plan
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.writing import WritingShift, writes_for
from simshift.engine.state import State

# A block is the set of episodes that is computed at once. For each world, it has as many episodes as there have been
# unseeded resets in a row, so frequent seeding wastes little work. With many worlds it has fewer episodes. With more
# than half of `_MOST_ROWS` worlds nothing is prefetched, because each step then has enough resets to share the cost.
_SHORTEST, _LONGEST, _MOST_ROWS = 4, 128, 2048


class Prefetcher:
    """Begins episodes that have no seed and no draw source."""

    def __init__(self, backend: Backend, plan: Plan) -> None:
        self._prefetch, self._num_worlds, self._written = backend.prefetch, backend.num_worlds, plan.model_parameters
        written = set(self._written)
        self._others = [bound for bound in plan.shifts if bound not in written]
        self._deepest = min(_LONGEST, _MOST_ROWS // backend.num_worlds)
        self._applies = self._deepest > 1 and bool(written) and all(map(_depends_on_episode_alone, written))
        self._adopting = [bound for bound in written if isinstance(bound, ParameterShift) and bound.adopts_placements]
        self.forget()

    def forget(self) -> None:
        """Drop the block. Call this when episodes have begun in another way."""
        self._resets_in_a_row = 0
        self._prepared: Prepared | None = None

    def begin(self, state: State, worlds: Ints) -> bool:
        """Draw for the next episodes and write the model, or return `False` and change nothing."""
        states, clock = state.shifts, state.clock
        # A shift that starts from what the task's reset has set cannot be computed before that reset.
        if not self._applies or (self._adopting and any(states[bound].bases.size for bound in self._adopting)):
            return False
        self._resets_in_a_row += 1
        if self._prepared is None or max(self._next_rows[worlds].tolist()) >= self._num_rows:
            if self._resets_in_a_row < _SHORTEST:
                return False
            self._compute_block(clock, min(self._resets_in_a_row, self._deepest))
        # The block is put aside during the write, so that it is dropped if the write is refused or fails.
        prepared, self._prepared, rows = self._prepared, None, self._next_rows[worlds]
        if prepared is None or not prepared.write(worlds, rows):
            self._resets_in_a_row = 0
            return False
        self._prepared, self._next_rows[worlds] = prepared, rows + self._num_worlds
        clock.start_episodes(worlds)
        for bound, block in self._block.items():
            states[bound].draws[worlds] = block.draws[rows]
        for bound in self._others:
            bound.begin(states[bound], clock, worlds)
        return True

    def is_intact(self, worlds: Ints) -> bool:
        """Return whether the model still has what the last `begin` wrote."""
        return self._prepared is not None and self._prepared.is_intact(worlds)

    def last_written(self, worlds: Ints, selection: Selection) -> Floats | float:
        """Return the values of a selection right after the last `begin`, or NaN if they are no longer known."""
        return np.nan if self._prepared is None else self._prepared.last_written(worlds, selection)

    def _compute_block(self, clock: Clock, depth: int) -> None:
        """Row `n * num_worlds + world` of the block is the episode of that world that comes `n` after the next."""
        self._next_rows, self._num_rows = np.arange(self._num_worlds), depth * self._num_worlds
        rows = np.arange(self._num_rows)
        later, worlds = np.divmod(rows, self._num_worlds)
        future = clock.ahead(worlds, 1 + later)
        self._block: dict[BoundShift, ShiftState] = {bound: bound.new_state(len(rows)) for bound in self._written}
        for bound, block in self._block.items():
            bound.begin(block, future, rows)
        if self._prefetch is not None:
            self._prepared = self._prefetch.write_ahead(worlds, writes_for(self._written, self._block, rows))
        self._applies = self._prepared is not None


def _depends_on_episode_alone(bound: WritingShift) -> bool:
    if not isinstance(bound, ParameterShift) or bound.shift.schedule or bound.follows_task:
        return False
    # If the worlds have different nominal values, a row of the block would have to know its world.
    return len(bound.selection.nominal_rows) == 1 and not bound.records_draws
