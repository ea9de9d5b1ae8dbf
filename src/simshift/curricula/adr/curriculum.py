"""`ADR`: automatic domain randomization (OpenAI, 2019), in a vector environment or in your own loop."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from simshift.core.arrays import Floats, Ints
from simshift.curricula.adr import draws
from simshift.curricula.adr.ranges import Ranges
from simshift.curricula.adr.workers import UNCOUNTED, Workers
from simshift.curricula.recorded import RecordedCurriculum
from simshift.curricula.wrappers import ordered_positions
from simshift.formats.adr import AdrFile
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec import pickles
from simshift.spec.adr import Adapted, Settings
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing, located, unknown, warn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed

FORMAT = 1


class ADR(RecordedCurriculum):
    """Widens the ranges of drawn shifts while the policy succeeds at their ends, and narrows them when it fails.

    Call either `wrap` or `randomizer`, and only once.

    Args:
        shifts: All shifts of the environment, as for `make_robust_vec`.
        params: By name, each range's `init_range` and `delta`, and optionally `limits`, `delta_style`, `shift`
            and `type`. The name is the label of the shift that draws from it, unless `shift` says otherwise.
        seed: Seeds the roles and the draws. The default is the seed of the wrapped environment's shifts.
        **settings: `thresholds=(low, high)` is required. A bound moves outward if the mean objective at that bound is
            above `high`, and inward if it is below `low`. The optional settings are `queue_length`,
            `boundary_fraction`, `extended_boundary`, `clear_other_queues`, `update_ranges`, `smoothing` and
            `load_ranges`.

    Raises:
        ShiftError: A declaration is invalid, or a shift has no range to adapt.
    """

    def __init__(
        self, shifts: ShiftsLike | FilePath, params: Mapping[str, Any], *, seed: int | None = None, **settings: Any
    ) -> None:
        checked = check_shifts(given_shifts(shifts))
        if not isinstance(params, Mapping) or not params or not all(isinstance(name, str) for name in params):
            raise ShiftError(f"params must map at least one name to its 'init_range' and 'delta', got {params!r}")
        declared = {}
        for name, keys in params.items():
            with located("", name):
                declared[name] = Adapted.parse(keys, f"ADR parameter {name!r}")
        seed, self._settings = check_seed(seed), Settings.parse(settings, "ADR")
        specs, self._sources, limits = draws.bind(checked, declared)
        super().__init__(specs, [source.shift for source in self._sources if source.shift], seed)
        self._ranges = Ranges(declared, limits, self._settings)
        self._unread = [source.key for source in self._sources if source.shift is None]
        self._rollout_objective: float | None = None
        self._saved_streams: np.ndarray | None = None
        self._record()

    @classmethod
    def from_file(
        cls,
        path: FilePath,
        *,
        actors: Mapping[str, Any] | None = None,
        unsupported: str = "error",
        shifts: ShiftsLike | FilePath = None,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Self:
        """Build from the `adr` block of an IsaacGymEnvs task file.

        Args:
            actors: As for `load_shifts`.
            unsupported: As for `load_shifts`.
            shifts: Shifts to add to those of the file.
            params: Changes to the file's parameters, by name. Given keys replace the file's keys, a new name adds a
                parameter, and `None` removes one.
            **settings: These replace the file's settings.
        """
        file = AdrFile(path, actors, unsupported)
        specs = [*file.specs, *(shift.spec for shift in check_shifts(given_shifts(shifts)))]
        settings = file.settings | settings
        declared = file.params({} if params is None else params)
        # Check the arguments first, so that their errors do not point to the file.
        Settings.parse(settings, "ADR")
        seed = check_seed(seed)
        with file.at_params():
            return cls(specs, declared, seed=seed, **settings)

    def value(self, name: str, worlds: ArrayLike | None = None) -> Floats:
        """Return the current values of a parameter that has no shift. They are NaN before a world's first episode."""
        workers = self._planner_for("value")
        if name not in workers.values:
            raise ShiftError(f"{unknown('value', name, workers.values)} A shift's draws are reported under its label.")
        self._unread = [other for other in self._unread if other != name]
        return workers.values[name][ordered_positions(worlds, len(workers.all_worlds))]

    @property
    def ranges(self) -> dict[str, tuple[float, ...]]:
        """Each parameter's current (low, high)."""
        return {name: tuple(self._ranges.of(position)) for position, name in enumerate(self._ranges.names)}

    def _limits(self) -> dict[str, tuple[float, ...]]:
        return dict(zip(self._ranges.names, map(tuple, self._ranges.limits), strict=True))

    def current_shifts(self) -> list[ShiftSpec]:
        """Return all shifts, with the current ranges. The values that only your task reads are not among them."""
        adapted = {own.key: own.spec_for(*self._ranges.of(own.position)) for own in self._sources if own.shift}
        return [adapted.get(shift.label, shift.spec) for shift in check_shifts(self.shifts)]

    @property
    def roles(self) -> list[tuple[str, str] | None]:
        """For each world, the parameter and the side ("lower" or "upper") that its episode tests, or `None`."""
        names, roles = self._ranges.names, self._planner_for("roles").roles.tolist()
        return [(names[role // 2], ("lower", "upper")[role % 2]) if role >= 0 else None for role in roles]

    def logs(self) -> dict[str, float]:
        """Return the bounds, the entropy and the rollout workers' smoothed objective, as flat scalars."""
        logs = {"adr/npd": self._ranges.entropy}
        for name, (low, high) in self.ranges.items():
            logs |= {f"adr/params/{name}/lower": low, f"adr/params/{name}/upper": high}
        return logs if self._rollout_objective is None else logs | {"adr/rollout_perf": self._rollout_objective}

    def state_dict(self) -> dict[str, Any]:
        """Return the ranges, queues and streams as plain data. The environment has a state of its own."""
        workers, streams = self._planner, self._saved_streams
        streams = workers.streams if workers else streams
        return {
            "format": FORMAT,
            "params": self._ranges.save(),
            "rollout_objective": self._rollout_objective,
            "streams": [[], []] if streams is None else streams.tolist(),
            **self._saved_history(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of an `ADR` with the same parameters. The number of worlds may differ."""
        if not isinstance(state, Mapping) or state.get("format") != FORMAT or "params" not in state:
            raise ShiftError(f"expected what ADR.state_dict returns, in format {FORMAT}")
        if not self._settings.load_ranges:
            warn(ShiftWarning("the state is not loaded: load_ranges (in a file, adr_load_from_checkpoint) is off."))
            return
        try:
            streams = np.array(state["streams"], dtype=np.uint64).reshape(2, len(state["streams"][0]))
            objective = None if state["rollout_objective"] is None else float(state["rollout_objective"])
            episodes, history = self._read_history(state) if "history" in state else (0, [])
            self._ranges.load(state["params"])
        except ShiftError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ShiftError(f"the state is damaged: {error!r}") from None
        self._rollout_objective, self._saved_streams = objective, streams
        self._episodes, self._history = episodes, history
        if not history:
            self._record()
        if self._planner:
            self._resume(self._planner)

    def __getstate__(self) -> dict[str, Any]:
        plain = {"_settings": self._settings.model_dump(), "_sources": [tuple(source) for source in self._sources]}
        return pickles.versioned(vars(self) | plain | {"_randomizer": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.current("ADR", state)
        sources = [draws.RangeUser(*source) for source in state["_sources"]]
        vars(self).update(state, _settings=Settings(**state["_settings"]), _sources=sources)

    def _new_planner(self, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], seed: int | None) -> Workers:
        # The simulator may have left out an optional shift. A warning has already been given for that.
        sources = [source for source in self._sources if source.shift is None or source.key in shapes]
        self._ranges.active &= np.isin(np.arange(len(self._ranges.names)), [source.position for source in sources])
        leaders = {label: facts["leaders"] for label, facts in self._facts.items()}
        workers = Workers(self._ranges, sources, num_worlds, shapes, seed, leaders)
        self._resume(workers)
        return workers

    def _resume(self, workers: Workers) -> None:
        if self._saved_streams is not None and self._saved_streams.shape[1] == len(workers.all_worlds):
            workers.keys[:], workers.episodes[:] = self._saved_streams
        workers.roles[:] = UNCOUNTED
        workers.plan(workers.all_worlds)

    def _score(self, worlds: Ints, objectives: Floats) -> bool:
        """Count ended episodes, and return whether a bound moved."""
        if not (valid := np.isfinite(objectives)).all():
            warn(ShiftWarning("an episode's objective is not finite, and ADR leaves it out."))
            self._planner.roles[worlds[~valid]] = UNCOUNTED
        rollouts, moved = self._planner.finish(worlds, objectives)
        self._episodes += len(worlds)
        if moved:
            self._record()
        if len(rollouts):
            new, old, smoothing = float(rollouts.mean()), self._rollout_objective, self._settings.smoothing
            self._rollout_objective = new if old is None else smoothing * old + (1 - smoothing) * new
        if moved and self._unread:
            unread, self._unread = listing(self._unread), []
            warn(NoEffectWarning(f"nothing has read {unread}. Call adr.value(name) in your task, or give a 'shift'."))
        return moved
