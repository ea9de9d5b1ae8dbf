"""Works out the coming episodes of all worlds together, so that a reset only copies rows.

A step resets a few worlds, and nearly all of that time would be the fixed cost of NumPy's calls. A draw is a pure
function of its episode, so the results are those of resets made one by one.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Prepared, Selection
from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.engine.parameters import ParameterShift
from simshift.engine.writing import WritingShift, writes_for
from simshift.spec.arrays import Floats, Ints

# A block has as many episodes for each world as there were resets in a row before it, so that seeding often wastes
# little. With many worlds it is shorter, and past half of `_MOST_ROWS` a step has resets enough to share the cost.
_SHORTEST, _LONGEST, _MOST_ROWS = 4, 128, 2048


class Lookahead:
    """Begins the episodes that follow one another without a seed or a pin.

    Args:
        shifts: All of a pipeline's.
        written: Those of them that write the model at a reset.
    """

    _adopting: Sequence[ParameterShift] = ()

    def __init__(
        self, adapter: DynamicsAdapter, shifts: Sequence[ActiveShift], written: Sequence[WritingShift]
    ) -> None:
        self._adapter, self._written = adapter, written
        is_written = set(written)
        self._others = [active for active in shifts if active not in is_written]
        self._deepest = min(_LONGEST, _MOST_ROWS // adapter.num_worlds)
        self._applies = self._deepest > 1 and bool(written) and all(map(_depends_on_episode_alone, written))
        self._adopting = [own for own in written if isinstance(own, ParameterShift) and own.adopts_placements]
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": None}

    def forget(self) -> None:
        """Drop the block, since episodes have begun in another way."""
        self._run = 0
        self._prepared: Prepared | None = None

    def begin(self, clock: Clock, worlds: Ints) -> bool:
        """Draw for the next episodes and write the model, or return `False` and change nothing."""
        # A shift that starts from what the task's reset has set cannot be worked out before that reset.
        if not self._applies or (self._adopting and any(active.bases.size for active in self._adopting)):
            return False
        self._run += 1
        if self._prepared is None or max(self._next[worlds].tolist()) >= self._rows:
            if self._run < _SHORTEST:
                return False
            self._work_out(clock, min(self._run, self._deepest))
        # Until the write has been made, so that the block is dropped if it is refused or fails.
        prepared, self._prepared, rows = self._prepared, None, self._next[worlds]
        if prepared is None or not prepared.write(worlds, rows):
            self._run = 0
            return False
        self._prepared, self._next[worlds] = prepared, rows + len(self._next)
        clock.start_episodes(worlds)
        for written, draws in zip(self._written, self._draws, strict=True):
            written.draws[worlds] = draws[rows]
        for active in self._others:
            active.begin(clock, worlds, None)
        return True

    def is_intact(self, worlds: Ints) -> bool:
        """Whether the model still is as the last `begin` has left it."""
        return self._prepared is not None and self._prepared.is_intact(worlds)

    def last_written(self, worlds: Ints, selection: Selection) -> Floats | float:
        """Return what a selection read after the last `begin`, or NaN if that is no longer known."""
        return np.nan if self._prepared is None else self._prepared.last_written(worlds, selection)

    def _work_out(self, clock: Clock, depth: int) -> None:
        """Row `turn * num_worlds + world` of the block is that world's episode so many turns ahead."""
        count = self._adapter.num_worlds
        self._next, self._rows = np.arange(count), depth * count
        places, future = np.arange(self._rows), copy.copy(clock)
        turns, worlds = np.divmod(places, count)
        for name in clock.STATE:
            setattr(future, name, getattr(clock, name)[worlds])
        future.episodes += 1 + turns
        twins = {active: copy.copy(active) for active in self._written}
        for twin in twins.values():
            assert isinstance(twin, ParameterShift)
            twin.draws, twin.multipliers = np.empty((self._rows, *twin.draw_shape)), np.ones(self._rows)
            twin.beneath = [(twins[other], *rows) for other, *rows in twin.beneath]  # type: ignore[misc]
            twin.begin(future, places, None)
        self._draws: list[Floats] = [twin.draws for twin in twins.values()]
        self._prepared = self._adapter.write_ahead(worlds, writes_for(list(twins.values()), places))
        self._applies = self._prepared is not None


def _depends_on_episode_alone(active: WritingShift) -> bool:
    if type(active) is not ParameterShift or active.shift.schedule or active.bases.size:
        return False
    # Where the worlds' nominals differ, a row of the block would have to know its world.
    is_alike = len(active.selection.nominal_rows) == 1
    return is_alike and (active.drawn is None or active.drawn.resample == "episode")
