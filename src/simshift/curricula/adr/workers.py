"""ADR's `Planner`. It gives each episode a role and draws, and passes its result on to the ranges."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.core.streams import Stream, text_key
from simshift.curricula.adr.draws import RangeUser
from simshift.curricula.adr.ranges import Ranges
from simshift.curricula.seeded_planner import SeededPlanner
from simshift.spec import pickles

ROLLOUT, UNCOUNTED = -1, -2


class Workers(SeededPlanner):
    """A worker is a world. A boundary worker tests one bound of one range, and a rollout worker draws from all ranges.

    A plan is a pure function of the seed, the world's last reset seed, the episode count since then, and the ranges.

    Attributes:
        roles: For each world's running episode, the bound that it tests, `ROLLOUT` or `UNCOUNTED`.
        planned: The planned (worlds, *draw_shape) draws by label.
        values: By name, the values that the task's own code reads in the running episodes.
        version: Counts the changes to the plans.
    """

    # By label, the `leaders` of `DrawFacts`. An old pickle has none.
    _leaders: Mapping[str, list[int]] = MappingProxyType({})

    def __init__(
        self,
        ranges: Ranges,
        sources: Sequence[RangeUser],
        num_worlds: int,
        shapes: Mapping[str, tuple[int, ...]],
        seed: int | None,
        leaders: Mapping[str, list[int]],
    ) -> None:
        self._ranges = ranges
        super().__init__("adr", num_worlds, seed)
        self._leaders = leaders
        self.roles, self._planned_roles = np.full((2, num_worlds), UNCOUNTED)
        self._moves, self._planned_moves = np.zeros((2, num_worlds), dtype=np.int64)
        self._plans = [
            (source, np.zeros((num_worlds, *(shapes[source.key] if source.shift else ())))) for source in sources
        ]
        self.planned = {source.key: plan for source, plan in self._plans if source.shift}
        self.values = {source.key: np.full(num_worlds, np.nan) for source in sources if not source.shift}
        self.plan(self.all_worlds)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self) | {"_plans": [(tuple(source), plan) for source, plan in self._plans]})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.current("Workers", state)
        vars(self).update(state, _plans=[(RangeUser(*source), plan) for source, plan in state["_plans"]])

    def plan(self, worlds: Ints) -> None:
        """Draw the next episode of each of `worlds` from the current ranges."""
        ranges, stream = self._ranges, self._stream_of(worlds)
        roles, movable = np.full(len(worlds), ROLLOUT), ranges.movable
        if len(movable):
            chance, choice = stream.uniform(2).T
            roles = np.where(
                chance < ranges.settings.boundary_fraction, movable[(choice * len(movable)).astype(int)], roles
            )
        self._planned_roles[worlds], self._planned_moves[worlds] = roles, ranges.moves[roles]
        for source, plan in self._plans:
            lower, shape = 2 * source.position, plan.shape[1:]
            u = stream.at(text_key(source.stream)).uniform(math.prod(shape))
            u = u[:, self._leaders.get(source.key, slice(None))]
            plan[worlds] = source.draw(u, *ranges.of(source.position)).reshape(len(worlds), *shape)
            if (testing := roles // 2 == source.position).any():
                ends = source.snap(np.array(source.ends(ranges.tested_at(lower), ranges.tested_at(lower + 1)), float))
                plan[worlds[testing]] = ends[roles[testing] - lower].reshape(-1, *[1] * len(shape))
        self.version += 1

    def begin(self, worlds: Ints, pinned: Sequence[str] = ()) -> None:
        """Record that the planned episodes have begun. They do not count if `pinned` has one of ADR's labels."""
        self.roles[worlds] = UNCOUNTED if self.planned.keys() & pinned else self._planned_roles[worlds]
        self._moves[worlds] = self._planned_moves[worlds]
        for source, plan in self._plans:
            if source.shift is None:
                self.values[source.key][worlds] = plan[worlds]
        self.episodes[worlds] += 1

    def finish(self, worlds: Ints, objectives: Floats) -> tuple[Floats, bool]:
        """Count ended episodes, each once. Return the rollout workers' results, and whether a bound moved."""
        roles = self.roles[worlds]
        self.roles[worlds] = UNCOUNTED
        counts = (roles >= 0) & (self._moves[worlds] == self._ranges.moves[roles])
        stream = Stream(self.keys[worlds[:1]]).at(self.episodes[worlds[:1]]).at(0)
        moved = bool(counts.any()) and self._ranges.add(roles[counts], objectives[counts], stream)
        return objectives[roles == ROLLOUT], moved
