"""The two places where `ADR` runs: around a vector environment, and around a `Randomizer`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import ArrayLike

from simshift.engine.adr_workers import Workers
from simshift.engine.loop import positions_of
from simshift.engine.randomizer import Randomizer
from simshift.envs.layer import Options, layers_of, shifts_of
from simshift.envs.resets import check_open, reset_mask, world_seeds
from simshift.envs.signal_tasks import VectorTask
from simshift.envs.vector_members import forwarded
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.errors import NoEffectWarning, ShiftError, listing, unknown, warn

if TYPE_CHECKING:
    from simshift.envs.adr import ADR


def warn_of_overruled_samples(sampled: Sequence[str], driven: Sequence[str]) -> None:
    """Say so if a generator of external samples serves shifts that ADR drives."""
    driven_labels = set(driven)
    if both := [label for label in sampled if label in driven_labels]:
        warn(
            NoEffectWarning(
                f"the external samples for {listing(both)} have no effect, because ADR draws those values. "
                "Leave them out of the labels of ExternalSamples, or out of ADR's params."
            )
        )


def refuse_capture(randomizer: Randomizer, call: str) -> None:
    """Raise `ShiftError` if a Warp graph is being captured. This comes before any mask is read on the host."""
    adapter: Any = randomizer._driver.adapter
    if adapter.on_warp:
        from simshift.adapters.device.arrays import refuse_in_capture

        refuse_in_capture(adapter.device, f"ADR's {call} works on the host")


def on_host(values: Any) -> Any:
    """Copy a Torch tensor or a Warp array to NumPy. Anything else stays as it is."""
    values = values.detach().cpu() if hasattr(values, "detach") else values
    return values.numpy() if hasattr(values, "numpy") else values


def ordered_positions(worlds: Any, count: int) -> Ints:
    """Return the positions that `worlds` stands for, in its order, since values may go with them."""
    given = on_host(worlds)
    if np.asarray(given).dtype == bool:
        # Newton's masks have one more entry, for what belongs to no world.
        return positions_of(given[:count] if hasattr(worlds, "numpy") and len(given) == count + 1 else given, count)
    distinct = positions_of(given, count)
    if given is not None and np.size(given) > len(distinct):
        raise ShiftError(f"worlds must be distinct positions, got {worlds!r}")
    return distinct if given is None else np.array(given, dtype=np.intp, ndmin=1)


class AdaptiveRandomizer:
    """A `Randomizer` whose `resample` draws from ADR's ranges. Build it with `ADR.randomizer`."""

    def __init__(self, randomizer: Randomizer, workers: Workers) -> None:
        self._randomizer, self._workers = randomizer, workers
        randomizer._driver.adr_labels = tuple(workers.pins)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._randomizer, name)

    def resample(
        self,
        worlds: ArrayLike | None = None,
        *,
        seed: int | None = None,
        pins: Mapping[str, Any] | None = None,
        state: Any = None,
    ) -> None:
        """As `Randomizer.resample`. An episode in which a shift of ADR's is pinned does not count."""
        refuse_capture(self._randomizer, "resample")
        workers = self._workers
        chosen, pins = ordered_positions(worlds, len(workers.everyone)), {} if pins is None else pins
        if not isinstance(pins, Mapping):
            raise ShiftError(f"pinned draws must map labels to values, got {pins!r}")
        if len(chosen):
            with workers.reseeded(chosen, None if seed is None else world_seeds(seed, len(workers.everyone))):
                self._randomizer.resample(chosen, seed=seed, pins={**workers.pins, **pins}, state=state)
            workers.begin(chosen, list(pins))
            workers.plan(chosen)


class AdaptiveVectorWrapper(VectorWrapper[Any, Any, Any, Any, Any]):
    """Scores the episodes of a vector environment, and supplies its draws. Build it with `ADR.wrap`."""

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], adr: "ADR", objective: str | Callable[[dict[str, Any]], ArrayLike]
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise ShiftError(f"ADR wraps a vector environment, got {type(envs).__name__}; use make_robust_vec")
        if not (isinstance(objective, str) or callable(objective)):
            raise ShiftError(f"objective must be 'return', 'length', a key of info or a function, got {objective!r}")
        super().__init__(envs)
        adr._check_unused()
        # SyncVectorEnv's metadata is shared by all its instances, so its attribute is the more reliable.
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.adr, self.autoreset_mode, self._objective = adr, AutoresetMode(mode), objective

        task, layers = VectorTask(envs), layers_of(envs)
        members: Sequence[Any] = task.of_members("_all_shifts") or [[]]
        for inside in members:
            adr._check_shifts([*inside, *shifts_of(envs)])
        in_members: dict[str, Floats] = (task.of_members("_draws") or [{}])[0]
        draws = in_members | (layers[-1]._draws if layers else {})
        seed = next((shift.seed for shift in [*members[0], *shifts_of(envs)] if shift.seed is not None), None)
        self._workers = adr._attach(envs.num_envs, {label: own.shape[1:] for label, own in draws.items()}, seed)
        self._members_labels = [label for label in self._workers.pins if label in in_members]
        self._supplied: int | None = None
        self._ended = np.zeros(envs.num_envs, dtype=bool)
        self._totals = np.zeros(envs.num_envs)

        driven = tuple(self._workers.pins)
        sampled = [*(task.of_members("_sampled_labels") or [[]])[0], *(layers[-1]._sampled_labels if layers else ())]
        warn_of_overruled_samples(sampled, driven)
        for layer in layers[-1:]:
            layer._adr_labels = driven
        if self._members_labels:
            envs.unwrapped.set_attr("_adr_labels", [driven] * envs.num_envs)  # type: ignore[attr-defined]

    @property
    def spec(self) -> None:  # type: ignore[override]
        """There is none, since the spec of the environment inside would rebuild it without ADR."""
        return None

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_supplied": None}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. An episode that is cut short does not count."""
        mask, workers = reset_mask(options, self.num_envs), self._workers
        worlds = mask.nonzero()[0]
        with workers.reseeded(worlds, world_seeds(seed, self.num_envs)):
            # The environment may have been used without this wrapper since the last supply.
            self._supplied = None
            self._supply()
            result = self.env.reset(seed=seed, options=options and dict(options))  # type: ignore[arg-type]
        workers.begin(worlds, list((options or {}).get("shifts") or ()))
        workers.plan(worlds)
        self._ended[mask], self._totals[mask] = False, 0.0
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step all worlds, and move the bounds by the episodes that end."""
        self._supply()
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        workers, waiting = self._workers, self._ended
        same_step = self.autoreset_mode == AutoresetMode.SAME_STEP
        ended = np.logical_or(terminated, truncated) & ~waiting
        self._totals += np.where(waiting, 0.0, 1.0 if self._objective == "length" else rewards)
        moved = False
        if ended.any():
            scores = self._scores(info.get("final_info", {}) if same_step else info, ended)
            moved = self.adr._score(ended.nonzero()[0], scores[ended])
        restarted = ended if same_step else waiting & (self.autoreset_mode == AutoresetMode.NEXT_STEP)
        if moved or restarted.any():
            # These began during the step, with the plans from before any move.
            workers.begin(restarted.nonzero()[0])
            workers.plan(workers.everyone if moved else restarted.nonzero()[0])
        self._ended, self._totals[ended] = (waiting | ended) & ~restarted, 0.0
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
        """Hand the planned draws to whatever begins episodes."""
        workers = self._workers
        if self._supplied != workers.version:
            check_open(self)
            for layer in layers_of(self.env)[-1:]:
                layer._upcoming = workers.pins
            if self._members_labels:
                rows = [
                    {label: workers.pins[label][[world]] for label in self._members_labels}
                    for world in workers.everyone
                ]
                self.env.unwrapped.set_attr("_upcoming", rows)  # type: ignore[attr-defined]
            self._supplied = workers.version
