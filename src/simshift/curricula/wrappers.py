"""The two places where a curriculum runs: around a vector environment, and in a `Randomizer`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import ArrayLike

from simshift.core.arrays import Bools, Floats, Ints
from simshift.curricula.planner import Planner
from simshift.engine.sources import PlannedDraws
from simshift.envs import planned_draws
from simshift.envs.autoreset import AutoresetTracker, autoreset_mode_of
from simshift.envs.external import warn_of_overruled_samples
from simshift.envs.layer import Layer, Options
from simshift.envs.resets import check_open, reset_mask, world_seeds
from simshift.envs.sending import Sending
from simshift.envs.vector_members import forwarded
from simshift.executors.host.loop import positions_of, to_host
from simshift.randomizer import Randomizer, loop_of
from simshift.spec import pickles
from simshift.spec.errors import ShiftError, unknown


def ordered_positions(worlds: Any, count: int) -> Ints:
    """Return the positions that `worlds` selects. They keep their order, because values may be paired with them."""
    distinct, given = positions_of(worlds, count), to_host(worlds)
    if given is None or np.asarray(given).dtype == bool:
        return distinct
    if np.size(given) > len(distinct):
        raise ShiftError(f"worlds must be distinct positions, got {worlds!r}")
    return np.array(given, dtype=np.intp, ndmin=1)


class CurriculumRandomizer(Randomizer):
    """A `Randomizer` whose `resample` takes a curriculum's draws. Build it with the curriculum's `randomizer`."""

    def _follow(self, planner: Planner) -> None:
        self._planner = planner
        loop_of(self).executor.curriculum_labels = tuple(planner.planned)

    def resample(
        self, worlds: Any = None, *, seed: int | None = None, pins: Mapping[str, Any] | None = None, state: Any = None
    ) -> None:
        """As `Randomizer.resample`. An episode does not count if one of the curriculum's shifts is pinned in it."""
        loop, planner = loop_of(self), self._planner
        loop.refuse_in_capture("the resample of a curriculum such as ADR works on the host")
        chosen = ordered_positions(worlds, loop.num_worlds)
        if len(chosen):
            with planner.reseeded(chosen, None if seed is None else world_seeds(seed, loop.num_worlds)):
                loop.executor.curriculum = PlannedDraws(planner.planned)
                super().resample(chosen, seed=seed, pins=pins, state=state)
            planner.begin(chosen, list(pins or ()))
            planner.plan(chosen)


class CurriculumVectorWrapper(VectorWrapper, Sending):
    """Scores the episodes of a vector environment, and supplies its draws. Build it with the curriculum's `wrap`."""

    # Whether the shifts ran in single environments at the last `_supply`. A v4 task may move them there at any time.
    _has_members = False

    def __init__(
        self, envs: VectorEnv, curriculum: Any, objective: str | Callable[[dict[str, Any]], ArrayLike]
    ) -> None:
        if not isinstance(envs, VectorEnv):
            name, got = type(curriculum).__name__, type(envs).__name__
            raise ShiftError(f"{name} wraps a vector environment, got {got}; use make_robust_vec")
        if not (isinstance(objective, str) or callable(objective)):
            raise ShiftError(f"objective must be 'return', 'length', a key of info or a function, got {objective!r}")
        super().__init__(envs)
        curriculum._check_unused()
        self.curriculum, self.autoreset_mode, self._objective = curriculum, autoreset_mode_of(envs), objective
        shift_lists = planned_draws.shifts_by_member(envs)
        for shifts in shift_lists:
            curriculum._check_shifts(shifts)
        seed = next((shift.seed for shift in shift_lists[0] if shift.seed is not None), None)
        shapes, facts = planned_draws.draw_shapes(envs), planned_draws.facts_of(envs)
        self._planner: Planner = curriculum._attach(envs.num_envs, shapes, facts, seed)
        labels, in_members = tuple(self._planner.planned), planned_draws.member_draw_shapes(envs)
        self._members_labels = [label for label in labels if label in in_members]
        self._supplied_version: int | None = None
        self._tracker = AutoresetTracker.for_new(self.autoreset_mode, envs.num_envs)
        self._totals = np.zeros(envs.num_envs)
        warn_of_overruled_samples(planned_draws.sampled_labels(envs), labels)
        planned_draws.claim_labels(envs, labels, self._members_labels)

    @property
    def adr(self) -> Any:
        """Another name for `curriculum`, for use with `ADR`."""
        return self.curriculum

    @property
    def spec(self) -> None:  # type: ignore[override]
        """Always `None`, because the inner environment's spec would rebuild it without the curriculum."""
        return None

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self) | {"_supplied_version": None, "_tracker": self._tracker.waiting})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.current("CurriculumVectorWrapper", state)
        vars(self).update(state, _tracker=AutoresetTracker(state["autoreset_mode"], state["_tracker"]))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. An episode that is cut short does not count."""
        check_open(self)
        mask, planner = reset_mask(options, self.num_envs), self._planner
        worlds = mask.nonzero()[0]
        with planner.reseeded(worlds, world_seeds(seed, self.num_envs)):
            # The environment may have been used without this wrapper since the last call of `_supply`.
            self._supplied_version = None
            self._supply()
            result = self.env.reset(seed=seed, options=options and dict(options))  # type: ignore[arg-type]
        planner.begin(worlds, list((options or {}).get("shifts") or ()))
        planner.plan(worlds)
        self._tracker.note_reset(mask)
        self._totals[mask] = 0.0
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step all worlds, and give the curriculum the scores of the episodes that end."""
        self._supply()
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        planner, tracker = self._planner, self._tracker
        self._totals += np.where(tracker.waiting, 0.0, 1.0 if self._objective == "length" else rewards)
        ended, restarted = tracker.note_step(np.logical_or(terminated, truncated))
        has_changed = False
        if ended.any():
            scores = self._scores(info.get("final_info", {}) if tracker.is_same_step else info, ended)
            has_changed = self.curriculum._score(ended.nonzero()[0], scores[ended])
        if has_changed or restarted.any():
            # These episodes began during the step, with draws from before the ranges changed.
            planner.begin(restarted.nonzero()[0])
            planner.plan(planner.all_worlds if has_changed else restarted.nonzero()[0])
        self._totals[ended] = 0.0
        return observations, rewards, terminated, truncated, info

    def _scores(self, info: dict[str, Any], ended: Bools) -> Floats:
        objective = self._objective
        if objective in ("return", "length"):
            return self._totals
        if isinstance(objective, str) and not (objective in info and info.get(f"_{objective}", ended)[ended].all()):
            keys = [key for key in info if key[:1] != "_" and key != objective]
            raise ShiftError(f"at an episode's end: {unknown('objective', objective, ['return', 'length', *keys])}")
        scores = np.asarray(info[objective] if isinstance(objective, str) else objective(info))
        if scores.shape != ended.shape or scores.dtype.kind not in "biuf":
            raise ShiftError(f"the objective must be one number for each of {len(ended)} worlds, got {scores!r}")
        return scores.astype(np.float64)

    def _supply(self) -> None:
        """Hand the planned draws to the environment, if they have changed."""
        check_open(self)
        if not self._has_members and not isinstance(self.unwrapped, Layer):
            in_members, self._has_members = planned_draws.member_draw_shapes(self.env), True
            self._members_labels = [label for label in self._planner.planned if label in in_members]
            self._supplied_version = None
        if self._supplied_version != self._planner.version:
            planned_draws.plan_draws(self.env, self._planner.planned, self._members_labels)
            self._supplied_version = self._planner.version
