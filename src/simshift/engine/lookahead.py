"""Works out the next episodes of a single world together, as if each were a world of a batch.

For one world, nearly all of a reset's time is the fixed cost of NumPy's calls, and a block of episodes shares it.
A draw is a pure function of its episode, so the results are those of resets made one by one.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.engine.parameters import ParameterShift
from simshift.engine.writing import WritingShift
from simshift.spec.arrays import Floats, Ints

# A block is as long as the run of resets before it, so that seeding often wastes little.
_SHORTEST, _LONGEST = 4, 64


class Lookahead:
    """Begins the episodes that follow one another without a seed or a pin.

    Args:
        shifts: All of a pipeline's.
        written: Those of them that write the model at a reset.
    """

    def __init__(
        self, adapter: DynamicsAdapter, shifts: Sequence[ActiveShift], written: Sequence[WritingShift]
    ) -> None:
        self._adapter, self._written = adapter, written
        self._others = [active for active in shifts if active not in written]
        self._applies = adapter.num_worlds == 1 and bool(written) and all(map(_depends_on_episode_alone, written))
        self._expected: tuple[int, ...] = ()
        self._run = 0
        self._block: list[tuple[list[Floats], Callable[[], bool]]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_block": []}

    def begin(self, clock: Clock, worlds: Ints, seeds: Sequence[int | None] | None) -> bool:
        """Draw for the next episode and write the model, or return `False` and change nothing."""
        if not self._applies or not len(worlds) or (seeds is not None and seeds[0] is not None):
            return False
        seed, entropy, episode = clock.seeds.item(), clock.entropy.item(), clock.episodes.item()
        if (seed, entropy, episode) != self._expected:
            self._run, self._block = 0, []
        self._expected, self._run = (seed, entropy, episode + 1), self._run + 1
        if not self._block and self._run >= _SHORTEST:
            self._block = self._work_out(clock, min(self._run, _LONGEST))
        if not self._block:
            return False
        draws, write = self._block.pop(0)
        # Until the write has been made, so that the block is dropped if it is refused or fails.
        expected, self._expected = self._expected, ()
        if not write():
            return False
        self._expected = expected
        clock.start_episodes(worlds)
        for written, values in zip(self._written, draws, strict=True):
            written.draws[0] = values
        for active in self._others:
            active.begin(clock, worlds, None)
        return True

    def _work_out(self, clock: Clock, count: int) -> list[tuple[list[Floats], Callable[[], bool]]]:
        places, future = np.arange(count), Clock(count, 0)
        future.seeds[:], future.entropy[:], future.episodes[:] = clock.seeds, clock.entropy, clock.episodes + 1 + places
        twins = {active: copy.copy(active) for active in self._written}
        for twin in twins.values():
            assert isinstance(twin, ParameterShift)
            twin.draws, twin.multipliers = np.empty((count, *twin.draw_shape)), np.ones(count)
            twin.beneath = [(twins[other], *rows) for other, *rows in twin.beneath]  # type: ignore[misc]
            twin.begin(future, places, None)
        writes = self._adapter.write_ahead(count, [twin.write_for(places) for twin in twins.values()])
        self._applies = bool(writes)
        return [([twin.draws[place] for twin in twins.values()], write) for place, write in enumerate(writes)]


def _depends_on_episode_alone(active: WritingShift) -> bool:
    if type(active) is not ParameterShift or active.shift.schedule or active.follows_task:
        return False
    return active.drawn is None or active.drawn.resample == "episode"
