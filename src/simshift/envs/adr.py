"""`ADR`: automatic domain randomization (OpenAI, 2019), in a vector environment or in your own loop."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from simshift.engine import adr_draws
from simshift.engine.adr_ranges import Ranges
from simshift.engine.adr_workers import UNCOUNTED, Workers
from simshift.engine.randomizer import Randomizer
from simshift.envs.adr_hosts import (
    AdaptiveRandomizer,
    AdaptiveVectorWrapper,
    on_host,
    ordered_positions,
    refuse_capture,
)
from simshift.formats.adr import AdrFile
from simshift.formats.document import FilePath
from simshift.formats.native import load_shifts
from simshift.spec.adr import Adapted, Settings
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift, ShiftsLike, check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing, located, unknown, warn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed

FORMAT = 1


class ADR:
    """Widens the ranges of drawn shifts while the policy copes at their ends, and narrows them when it does not.

    Use it once, through `wrap` or `randomizer`.

    Args:
        shifts: All shifts of the environment, as for `make_robust_vec`.
        params: By name, each range's `init_range` and `delta`, and optionally `limits`, `delta_style`, `shift`
            and `type`. The name is the label of the shift that draws from it, unless `shift` says otherwise.
        seed: Enters the roles and the draws. By default that of the wrapped environment's shifts.
        **settings: `thresholds=(low, high)`, which is required: a bound moves out where the mean objective is
            above `high`, and in where it is below `low`. Also `queue_length`, `boundary_fraction`,
            `extended_boundary`, `clear_other_queues`, `update_ranges`, `smoothing` and `load_ranges`.

    Raises:
        ShiftError: A declaration is invalid, or a shift has no range to adapt.
    """

    _randomizer: Randomizer | None = None

    def __init__(
        self, shifts: ShiftsLike | FilePath, params: Mapping[str, Any], *, seed: int | None = None, **settings: Any
    ) -> None:
        checked = check_shifts(load_shifts(shifts) if isinstance(shifts, str | os.PathLike) else shifts)
        if not isinstance(params, Mapping) or not params or not all(isinstance(name, str) for name in params):
            raise ShiftError(f"params must map at least one name to its 'init_range' and 'delta', got {params!r}")
        declared = {}
        for name, keys in params.items():
            with located("", name):
                declared[name] = Adapted.parse(keys, f"ADR parameter {name!r}")
        self._seed, self._settings = check_seed(seed), Settings.parse(settings, "ADR")
        self._specs, self._sources, limits = adr_draws.bind(checked, declared)
        self._ranges = Ranges(declared, limits, self._settings)
        self._unread = [source.key for source in self._sources if source.shift is None]
        self._rollout_objective: float | None = None
        self._bound_workers: Workers | None = None
        self._saved_streams: np.ndarray | None = None

    @classmethod
    def from_file(
        cls,
        path: FilePath,
        *,
        actors: Mapping[str, Any] | None = None,
        unsupported: str = "error",
        shifts: ShiftsLike = None,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Self:
        """Build from the `adr` block of an IsaacGymEnvs task file.

        Args:
            actors: As for `load_shifts`.
            unsupported: As for `load_shifts`.
            shifts: Shifts beside the file's.
            params: By name, keys that replace the file's; or a further parameter; or `None` to leave one out.
            **settings: Replace the file's.
        """
        file = AdrFile(path, actors, unsupported)
        specs, settings = [*file.specs, *(shift.spec for shift in check_shifts(shifts))], file.settings | settings
        declared = file.params({} if params is None else params)
        # What is wrong with the arguments must not be blamed on the file.
        Settings.parse(settings, "ADR")
        seed = check_seed(seed)
        with file.at_params():
            return cls(specs, declared, seed=seed, **settings)

    @property
    def shifts(self) -> list[ShiftSpec]:
        """The shifts to build the environment from. Those that ADR drives are declared over their limits."""
        return copy.deepcopy(self._specs)

    def wrap(
        self, envs: VectorEnv[Any, Any, Any], objective: str | Callable[[dict[str, Any]], ArrayLike] = "return"
    ) -> VectorEnv[Any, Any, Any]:
        """Drive a vector environment that was built from `shifts`.

        Args:
            objective: How an episode is scored: `"return"`, `"length"`, a key of its last step's `info`, or a
                function from that `info` to a number for each world.
        """
        return AdaptiveVectorWrapper(envs, self, objective)

    def randomizer(self, sim: Any, **options: Any) -> AdaptiveRandomizer:
        """Return a `Randomizer(sim, shifts, **options)` that draws from the live ranges. `report` moves them."""
        self._check_unused()
        seed = options.pop("seed", self._seed)
        self._randomizer = randomizer = Randomizer(sim, self._specs, seed, **options)
        shapes = {label: draws.shape[1:] for label, draws in randomizer.values.items()}
        return AdaptiveRandomizer(randomizer, self._attach(randomizer._loop.num_worlds, shapes, seed))

    def report(self, worlds: ArrayLike | None, objectives: ArrayLike) -> None:
        """Give the scores of episodes that have ended, before their worlds are resampled.

        Args:
            worlds: Positions or a mask; `None` means all.
            objectives: One for each of those. With a mask, one for every world is valid too.
        """
        workers = self._workers
        if self._randomizer:
            refuse_capture(self._randomizer, "report")
        chosen = ordered_positions(worlds, len(workers.everyone))
        try:
            scores = np.array(on_host(objectives), dtype=np.float64, ndmin=1)
        except (TypeError, ValueError):
            raise ShiftError(f"objectives must be numbers, got {objectives!r}") from None
        if np.asarray(on_host(worlds)).dtype == bool and scores.shape == workers.everyone.shape:
            scores = scores[chosen]
        if scores.shape != chosen.shape:
            raise ShiftError(f"{len(chosen)} worlds need as many objectives, got shape {scores.shape}")
        if self._score(chosen, scores):
            workers.plan(workers.everyone)

    def value(self, name: str, worlds: ArrayLike | None = None) -> Floats:
        """Return the running episodes' values of a parameter that drives no shift. NaN before a world's first."""
        workers = self._workers
        if self._randomizer:
            refuse_capture(self._randomizer, "value")
        if name not in workers.values:
            raise ShiftError(f"{unknown('value', name, workers.values)} A shift's draws are reported under its label.")
        self._unread = [other for other in self._unread if other != name]
        return workers.values[name][ordered_positions(worlds, len(workers.everyone))]

    @property
    def ranges(self) -> dict[str, tuple[float, ...]]:
        """Each parameter's live (low, high)."""
        return {name: tuple(self._ranges.of(position)) for position, name in enumerate(self._ranges.names)}

    @property
    def roles(self) -> list[tuple[str, str] | None]:
        """For each world, the parameter and the side ("lower" or "upper") that its episode tests, or `None`."""
        names, roles = self._ranges.names, self._workers.roles.tolist()
        return [(names[role // 2], ("lower", "upper")[role % 2]) if role >= 0 else None for role in roles]

    def logs(self) -> dict[str, float]:
        """Return the bounds, the entropy and the rollout workers' smoothed objective, as flat scalars."""
        logs = {"adr/npd": self._ranges.entropy}
        for name, (low, high) in self.ranges.items():
            logs |= {f"adr/params/{name}/lower": low, f"adr/params/{name}/upper": high}
        return logs if self._rollout_objective is None else logs | {"adr/rollout_perf": self._rollout_objective}

    def state_dict(self) -> dict[str, Any]:
        """Return the ranges, queues and streams as plain data. The environment has a state of its own."""
        workers, streams = self._bound_workers, self._saved_streams
        streams = np.stack([workers.keys, workers.episodes.astype(np.uint64)]) if workers else streams
        return {
            "format": FORMAT,
            "params": self._ranges.save(),
            "rollout_objective": self._rollout_objective,
            "streams": [[], []] if streams is None else streams.tolist(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of an `ADR` with the same parameters, with any number of worlds."""
        if not isinstance(state, Mapping) or state.get("format") != FORMAT or "params" not in state:
            raise ShiftError(f"expected what ADR.state_dict returns, in format {FORMAT}")
        if not self._settings.load_ranges:
            warn(ShiftWarning("the state is not loaded: load_ranges (in a file, adr_load_from_checkpoint) is off."))
            return
        try:
            streams = np.array(state["streams"], dtype=np.uint64).reshape(2, len(state["streams"][0]))
            objective = None if state["rollout_objective"] is None else float(state["rollout_objective"])
            self._ranges.load(state["params"])
        except ShiftError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ShiftError(f"the state is damaged: {error!r}") from None
        self._rollout_objective, self._saved_streams = objective, streams
        if self._bound_workers:
            self._resume(self._bound_workers)

    @property
    def _workers(self) -> Workers:
        if self._bound_workers is None:
            raise ShiftError("this ADR has no worlds yet; call wrap or randomizer first")
        return self._bound_workers

    def _check_unused(self) -> None:
        if self._bound_workers is not None:
            raise ShiftError("this ADR is in use; make another, and give it this one's state_dict()")

    def _check_shifts(self, built: Sequence[Shift]) -> None:
        """Refuse an environment whose build has not checked all that we may draw."""
        found = {shift.label: (shift.params, shift.schedule) for shift in built}
        ours = [source.shift for source in self._sources if source.shift]
        if other := [shift.label for shift in ours if found.get(shift.label) != (shift.params, None)]:
            raise ShiftError(
                f"the environment lacks {listing(other)} as declared over ADR's limits; build it from adr.shifts"
            )

    def _attach(self, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], seed: int | None) -> Workers:
        # The simulator may have left out an optional shift, and has said so.
        sources = [source for source in self._sources if source.shift is None or source.key in shapes]
        self._ranges.active &= np.isin(np.arange(len(self._ranges.names)), [source.position for source in sources])
        seed = seed if self._seed is None else self._seed
        self._bound_workers = Workers(self._ranges, sources, self._settings, num_worlds, shapes, seed)
        self._resume(self._bound_workers)
        return self._bound_workers

    def _resume(self, workers: Workers) -> None:
        if self._saved_streams is not None and self._saved_streams.shape[1] == len(workers.everyone):
            workers.keys[:], workers.episodes[:] = self._saved_streams
        workers.roles[:] = UNCOUNTED
        workers.plan(workers.everyone)

    def _score(self, worlds: Ints, objectives: Floats) -> bool:
        """Count ended episodes, and return whether a bound moved."""
        if not (valid := np.isfinite(objectives)).all():
            warn(ShiftWarning("an episode's objective is not finite, and ADR leaves it out."))
            self._workers.roles[worlds[~valid]] = UNCOUNTED
        rollouts, moved = self._workers.finish(worlds, objectives)
        if len(rollouts):
            new, old, kept = float(rollouts.mean()), self._rollout_objective, self._settings.smoothing
            self._rollout_objective = new if old is None else kept * old + (1 - kept) * new
        if moved and self._unread:
            unread, self._unread = listing(self._unread), []
            warn(NoEffectWarning(f"nothing has read {unread}. Call adr.value(name) in your task, or give a 'shift'."))
        return moved
