"""`check_adapter`: tests that each parameter of an adapter changes the motion, does not compound, and is restored."""

import copy
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from typing import Any

import gymnasium
import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import forget_adapter, get_adapter
from simshift.analysis.observations import numbers_of
from simshift.core.arrays import Floats
from simshift.envs.make import build_pipeline
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning
from simshift.spec.shift import ShiftSpec

Env = gymnasium.Env[Any, Any]
_EPISODES = 2
# These changes are tried in order, until one is valid and changes the motion.
_CHANGES = ({"factor": 0.5}, {"factor": 2.0}, {"factor": 0.05}, {"value": 1.0}, {"value": 0.05})


def check_adapter(
    make_env: Callable[[], Env],
    *,
    params: Collection[str] | None = None,
    inert: Collection[str] = (),
    steps: int = 100,
) -> dict[str, str]:
    """Test the adapter of an environment by measuring how each parameter changes the motion.

    Each parameter is changed, and episodes with equal seeds and random actions are compared. This finds a setter
    that writes where the simulator does not read, a shift that is lost when the model is rebuilt at reset,
    factors that compound, and a `reset_all` that is not exact.

    Args:
        make_env: Makes a new environment without shifts. `get_adapter` must return the adapter to test for it.
        params: The parameters to test. By default, all are tested.
        inert: Parameters that need not change the motion, such as a limit that these episodes never reach.
            If the adapter lists entities, each entity must change the motion or be listed here as `"param[entity]"`.
        steps: The maximum number of steps in an episode.

    Returns:
        For each parameter, `"ok"` or why it was tested only in part.

    Raises:
        AssertionError: The adapter has faults. The message lists all of them.
    """
    if not callable(make_env):
        raise ShiftError(f"expected a function that makes the environment, such as a lambda; got {make_env!r}")
    trial = _Trial(make_env, steps)
    with closing(make_env()) as env:
        adapter = get_adapter(env)
        rows = [adapter.parameter(param) for param in (adapter.list_params() if params is None else params)]
        excused = {*inert, *adapter.situational, *(row.name for row in rows if row.is_visual)}
    if not rows:
        raise AssertionError("the adapter lists no parameter")
    report, faults = {}, []
    for row in rows:
        try:
            report[row.name] = trial.check(row.name, row.name in excused, is_persistent=not row.is_state)
            # An adapter that writes many entities in one call has no separate setter for each entity.
            if report[row.name] == "ok" and row.name not in excused and not adapter.implements("write"):
                trial.check_entities(row.name, excused)
        except _Fault as fault:
            faults.append(f"{row.name}: {fault}")
    if not faults and all(verdict.startswith("not tested") for verdict in report.values()):
        faults = [f"{param}: {verdict}" for param, verdict in report.items()]
    if faults:
        raise AssertionError("\n".join([f"{type(adapter).__name__} does not conform:", *faults]))
    return report


class _Fault(Exception):
    pass


class _Trial:
    """Plays episodes of one task with fixed seeds and actions. Each series of episodes uses a new environment."""

    def __init__(self, make_env: Callable[[], Env], steps: int) -> None:
        self._make_env = make_env
        with closing(make_env()) as env:
            space = copy.deepcopy(env.action_space)
        space.seed(0)
        self._actions = [space.sample() for _ in range(steps)]
        self._nominal = self._series()
        if not _equal(self._nominal, self._series()):
            raise AssertionError(
                "equal seeds and actions give different episodes, so an effect cannot be separated from chance. "
                "Draw all of the task's random numbers from its np_random"
            )

    def _episode(self, env: Env, seed: int, after_reset: Callable[[], object] = lambda: None) -> Floats:
        env.reset(seed=seed)
        after_reset()
        rows = []
        for action in self._actions:
            observation, reward, terminated, truncated, _ = env.step(copy.deepcopy(action))
            rows.append(np.append(numbers_of(observation), float(reward)).astype(np.float64))
            if terminated or truncated:
                break
        return np.concatenate(rows)

    def _series(self, prepare: Callable[[Env], Env] = lambda env: env) -> list[Floats]:
        with closing(self._make_env()) as env, warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            warnings.simplefilter("error", NoEffectWarning)
            prepared = prepare(env)
            return [self._episode(prepared, seed) for seed in range(_EPISODES)]

    def _episode_with_write(self, write: Callable[[Env], object]) -> Floats:
        """Play the first episode, and call `write` just after its reset."""
        with closing(self._make_env()) as env, warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            return self._episode(env, 0, lambda: write(env))

    def check(self, param: str, excused: bool, *, is_persistent: bool) -> str:
        """Return the verdict on one parameter, or raise `_Fault`."""
        tried, reason = [], "no entity of this model accepts the parameter"
        for change in self._changes(param):
            try:
                shifted = self._shifted(param, change)
            except (ShiftError, NoEffectWarning) as refusal:
                reason = str(refusal)
                continue
            tried.append(change)
            moved = [not np.array_equal(*pair, equal_nan=True) for pair in zip(shifted, self._nominal, strict=True)]
            if any(moved):
                if not (moved[-1] or excused) and self._acts_when_written_late(param, change, seed=_EPISODES - 1):
                    raise _Fault(_LOST)
                if is_persistent:
                    self._check_repeats(param, change)
                return "ok"
        if not tried:
            return f"not tested: {reason}"
        if any(self._acts_when_written_late(param, change, seed=0) for change in tried):
            raise _Fault(_LOST)
        if not excused:
            raise _Fault(f"{_NO_EFFECT} list it in 'inert'.")
        if is_persistent:
            self._check_repeats(param, tried[-1])
        return "no change of motion, and none is required"

    def check_entities(self, param: str, excused: Collection[str]) -> None:
        """Raise `_Fault` if the setter does nothing for one entity. A shift of all entities would hide that fault."""
        with closing(self._make_env()) as env:
            adapter = get_adapter(env)
            names = adapter.entity_names(param) if adapter.implements("entity_names") else []
        for position, name in enumerate(names if len(names) > 1 else ()):
            if f"{param}[{name}]" in excused:
                continue
            moved = []
            for change in self._changes(param, [position]):
                with suppress(ShiftError, NoEffectWarning):
                    moved.append(not _equal(self._shifted(param, change), self._nominal))
                if any(moved):
                    break
            if moved and not any(moved):
                raise _Fault(f"for {name!r}, {_NO_EFFECT} list '{param}[{name}]' in 'inert'.")

    def _shifted(self, param: str, change: dict[str, Any]) -> list[Floats]:
        spec = ShiftSpec("dynamics", "scale" if "factor" in change else "set", {"param": param, **change})
        return self._series(lambda env: build_pipeline(env, [spec], 0))

    def _changes(self, param: str, indices: Sequence[Any] = ("all", None)) -> list[dict[str, Any]]:
        """Return the changes to try, on all entities if the adapter allows it. No change sets the nominal value."""
        with closing(self._make_env()) as env:
            adapter = get_adapter(env)
            for index in [None] if adapter.parameter(param).kind == "world" else indices:
                with suppress(ShiftError):
                    nominal = adapter.select(param, index).nominal
                    changes = [change for change in _CHANGES if (nominal != change.get("value")).any()]
                    return [{"index": index, **change} for change in changes]
        return []

    def _acts_when_written_late(self, param: str, change: dict[str, Any], seed: int) -> bool:
        """Whether the change has an effect when an adapter that is created after the reset writes it."""

        def write() -> None:
            forget_adapter(env)
            get_adapter(env).apply(param, **change)

        with closing(self._make_env()) as env, warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            for earlier in range(seed):
                self._episode(env, earlier)
            return not np.array_equal(self._episode(env, seed, write), self._nominal[seed], equal_nan=True)

    def _check_repeats(self, param: str, change: dict[str, Any]) -> None:
        index = change["index"]

        def reads_nominal(adapter: DynamicsAdapter) -> bool | None:
            selection = adapter.select(param, index)
            if not adapter.implements("read"):
                return None
            return np.array_equal(adapter.read_selection(np.arange(1), selection), selection.nominal)

        def write(env: Env, times: int) -> DynamicsAdapter:
            nominal = get_adapter(env).select(param, index).nominal
            for _ in range(times):
                adapter = get_adapter(env)
                adapter.apply(param, **change)
                if not np.array_equal(adapter.select(param, index).nominal, nominal):
                    raise _Fault(_COMPOUNDS)
            if reads_nominal(adapter) is True:
                raise _Fault("after a write, read still returns the nominal value. It must read from the simulator.")
            return adapter

        def write_and_undo(env: Env) -> None:
            adapter = write(env, 2)
            if adapter.implements("reset_all"):
                adapter.reset_all()
                if reads_nominal(adapter) is False:
                    raise _Fault(_INEXACT)
                undone.append(True)

        once, twice = (self._episode_with_write(lambda env: write(env, times)) for times in (1, 2))  # noqa: B023
        if not np.array_equal(once, twice, equal_nan=True):
            raise _Fault(_COMPOUNDS)
        undone: list[bool] = []
        restored = self._episode_with_write(write_and_undo)
        if undone and not np.array_equal(restored, self._nominal[0], equal_nan=True):
            raise _Fault(_INEXACT)


_NO_EFFECT = (
    "the motion does not change. Does set_param write where the simulator reads? If no effect is expected here,"
)
_LOST = "the shift is lost at reset. If reset rebuilds the model, look the model up in each call and do not store it."
_COMPOUNDS = "factors compound. get_nominal must return a copy of the value from before the first write."
_INEXACT = "reset_all is not exact. It must write the stored nominal values back, and recompute derived values."


def _equal(first: list[Floats], second: list[Floats]) -> bool:
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True))
