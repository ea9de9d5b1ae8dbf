"""`Curriculum`: the base class of all methods that adapt the ranges of shifts during training."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from simshift.core.arrays import Floats, Ints
from simshift.curricula.planner import Planner
from simshift.curricula.wrappers import CurriculumRandomizer, CurriculumVectorWrapper, ordered_positions
from simshift.engine.draw_facts import DrawFacts, draw_facts
from simshift.executors.host.loop import to_host
from simshift.randomizer import Randomizer, loop_of
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, listing
from simshift.spec.shift import ShiftSpec


class Curriculum(ABC):
    """Runs in a vector environment through `wrap`, or in the user's own loop through `randomizer`.

    A subclass gives a `Planner`, which draws, and `_score`, which learns from the results of episodes.

    Args:
        specs: All shifts. The shifts that the curriculum draws for are declared over its widest possible range.
        driven: The checked shifts that the curriculum draws for.
    """

    _planner: Any = None
    # By label, what the simulator tells of the drawn shifts of its parameters. `_new_planner` may read it.
    _facts: Mapping[str, DrawFacts]
    _randomizer: Randomizer | None = None

    def __init__(self, specs: list[ShiftSpec], driven: Sequence[Shift], seed: int | None) -> None:
        self._specs, self._driven, self._seed = specs, driven, seed

    @abstractmethod
    def _new_planner(self, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], seed: int | None) -> Planner:
        """Return the planner. `shapes` has the shape of a draw for each shift that the simulator has not left out."""

    @abstractmethod
    def _score(self, worlds: Ints, objectives: Floats) -> bool:
        """Learn from episodes that have ended. Return whether the ranges have changed."""

    @property
    def shifts(self) -> list[ShiftSpec]:
        """The shifts to build the environment from. Each adapted shift has its limits as its range."""
        return copy.deepcopy(self._specs)

    def wrap(self, envs: VectorEnv, objective: str | Callable[[dict[str, Any]], ArrayLike] = "return") -> VectorEnv:
        """Run in a vector environment that was built from `shifts`.

        Args:
            objective: How an episode is scored: `"return"`, `"length"`, a key of its last step's `info`, or a
                function from that `info` to a number for each world.
        """
        return CurriculumVectorWrapper(envs, self, objective)

    def randomizer(self, sim: Any, **options: Any) -> Randomizer:
        """Return a `Randomizer(sim, shifts, **options)` that draws from the current ranges. `report` changes them."""
        self._check_unused()
        seed = options.pop("seed", self._seed)
        self._randomizer = randomizer = CurriculumRandomizer(sim, self._specs, seed, **options)
        shapes = {label: draws.shape[1:] for label, draws in randomizer.values.items()}
        loop = loop_of(randomizer)
        randomizer._follow(self._attach(loop.num_worlds, shapes, draw_facts(loop.executor.shifts), seed))
        return randomizer

    def report(self, worlds: ArrayLike | None, objectives: ArrayLike) -> None:
        """Give the scores of episodes that have ended. Call this before their worlds are resampled.

        Args:
            worlds: Positions or a mask. `None` means all worlds.
            objectives: One for each of those worlds. With a mask, you may also give one for every world.
        """
        planner = self._planner_for("report")
        chosen = ordered_positions(worlds, len(planner.all_worlds))
        try:
            scores = np.array(to_host(objectives), dtype=np.float64, ndmin=1)
        except (TypeError, ValueError):
            raise ShiftError(f"objectives must be numbers, got {objectives!r}") from None
        if np.asarray(to_host(worlds)).dtype == bool and scores.shape == planner.all_worlds.shape:
            scores = scores[chosen]
        if scores.shape != chosen.shape:
            raise ShiftError(f"{len(chosen)} worlds need as many objectives, got shape {scores.shape}")
        if self._score(chosen, scores):
            planner.plan(planner.all_worlds)

    def _planner_for(self, call: str) -> Any:
        """Return the planner for a call that works on the host, or raise `ShiftError` if that call cannot run."""
        name = type(self).__name__
        if self._planner is None:
            raise ShiftError(f"this {name} has no worlds yet; call wrap or randomizer first")
        if self._randomizer:
            loop_of(self._randomizer).refuse_in_capture(f"{name}'s {call} works on the host")
        return self._planner

    def _check_unused(self) -> None:
        if self._planner is not None:
            raise ShiftError(f"this {type(self).__name__} is in use; make another, and give it this one's state_dict()")

    def _check_shifts(self, built: Sequence[Shift]) -> None:
        """Reject an environment unless its build has checked the whole range that the curriculum may draw from."""
        found = {shift.label: (shift.params, shift.schedule) for shift in built}
        if other := [shift.label for shift in self._driven if found.get(shift.label) != (shift.params, None)]:
            name = type(self).__name__
            raise ShiftError(
                f"the environment lacks {listing(other)} as declared over {name}'s limits; "
                f"build it from {name.lower()}.shifts"
            )

    def _attach(
        self, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], facts: Mapping[str, DrawFacts], seed: int | None
    ) -> Planner:
        self._facts = facts
        self._planner = self._new_planner(num_worlds, shapes, seed if self._seed is None else self._seed)
        return self._planner
