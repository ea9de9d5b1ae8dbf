"""The Gymnasium wrapper that applies shifts to one environment."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from simshift.adapters.registry import adapter_or_empty, get_adapter
from simshift.engine.driver import Driver
from simshift.spec.checked import Shift, check_shifts, label_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed

_ONLY_WORLD = np.arange(1)


class RobustWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Applies a pipeline of shifts. Build it with `build_pipeline` or `make_robust`.

    Around another `RobustWrapper`, it drives the shifts of both as one list, the inner ones first, so
    that the later shift wins and constants are refreshed once.

    Args:
        place: For a member of a vector environment: its position, and the number of members.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        shifts: Any,
        seed: int | None = None,
        place: tuple[int, int] | None = None,
    ) -> None:
        own = check_shifts(shifts, seed)
        RecordConstructorArgs.__init__(
            self, shifts=[shift.spec.to_dict() for shift in own], seed=seed, place=place
        )
        super().__init__(env)
        inner = self._inner_wrappers()
        self._shifts: Sequence[Shift] = label_shifts([*inner[0]._shifts, *own]) if inner else own
        self._seed: int | None = inner[0]._seed if inner and seed is None else check_seed(seed)
        self._place = place
        self._start()
        known = {str(warning) for wrapper in inner[:1] for warning in wrapper._driver.plan.warnings}
        for warning in self._driver.plan.warnings:
            if str(warning) not in known and not (place and place[0]):
                warn(warning)

    def _start(self) -> None:
        adapter = get_adapter(self.env) if self._shifts else adapter_or_empty(self.env)
        self._driver = Driver(adapter, self._shifts, self._seed, self._place)
        self._inner = self._inner_wrappers()
        self._relieved = False

    def _inner_wrappers(self) -> list["RobustWrapper"]:
        found, env = [], self.env
        while isinstance(env, gymnasium.Wrapper):
            found += [env] if isinstance(env, RobustWrapper) else []
            env = env.env
        return found

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Draw and write, then reset the task. `options={"shifts": {label: value}}` pins draws."""
        if self._relieved:
            return self.env.reset(seed=seed, options=options)
        seed = self._driver.clock.seed_for(0, check_seed(seed))
        pins = None
        if options is not None and "shifts" in options:
            pins, options = (
                options["shifts"],
                {key: value for key, value in options.items() if key != "shifts"} or None,
            )
        self._driver.begin(_ONLY_WORLD, [seed], pins)
        with self._in_charge(), self._settling():
            observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "shifts": self._draws()}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the task. The last step of an episode reports its draws in `info["shifts"]`."""
        driver = self._driver
        if self._relieved or not driver.running[0]:
            return self.env.step(action)
        driver.before_step(_ONLY_WORLD)
        if self._inner:
            with self._in_charge():
                observation, reward, terminated, truncated, info = self.env.step(action)
        else:
            observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            driver.release(_ONLY_WORLD)
            info = {**info, "shifts": self._draws()}
        else:
            driver.after_step(_ONLY_WORLD)
        return observation, reward, terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        """Return the shifts' streams, clocks and draws as plain data."""
        return self._driver.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from the state of an environment with the same shifts and seed."""
        self._driver.load_state_dict(state)

    def _draws(self) -> dict[str, Any]:
        return {
            label: draws[0] if draws.ndim > 1 else float(draws[0])
            for label, draws in self._driver.draws().items()
        }

    @contextmanager
    def _in_charge(self) -> Iterator[None]:
        for wrapper in self._inner:
            wrapper._relieved = True
        try:
            yield
        finally:
            for wrapper in self._inner:
                wrapper._relieved = False

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """Settle right after the task's own reset, so that wrappers in between see the final observation."""
        task = self.unwrapped
        reset, shadowed = task.reset, vars(task).get("reset")

        @wraps(reset)
        def reset_and_settle(**arguments: Any) -> tuple[Any, dict[str, Any]]:
            observation, info = reset(**arguments)
            if self._driver.settle(_ONLY_WORLD):
                self._driver.adapter.refresh_state()
                return _observe_again(task, observation, info)
            return observation, info

        vars(task)["reset"] = reset_and_settle
        try:
            yield
        finally:
            del vars(task)["reset"]
            if shadowed is not None:
                vars(task)["reset"] = shadowed

    def __getstate__(self) -> dict[str, Any]:
        # Many tasks pickle only their constructor's arguments, so their generator and state travel with us.
        task, driver = self.unwrapped, self._driver
        state = {key: value for key, value in vars(self).items() if key not in ("_driver", "_inner")}
        return {
            **state,
            "_saved": (driver.state_dict(), driver.adapter.snapshot(), task._np_random, task._np_random_seed),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        task = self.unwrapped
        streams, snapshot, task._np_random, task._np_random_seed = vars(self).pop("_saved")
        if snapshot is not None:
            get_adapter(self.env).load_snapshot(snapshot)
        self._start()
        self._driver.load_state_dict(streams)


def _observe_again(task: Any, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Describe the task after a late write, where it has Gymnasium's usual methods for that."""
    if _takes_no_arguments(getattr(task, "_get_obs", None)):
        observation = task._get_obs()
    if _takes_no_arguments(getattr(task, "_get_reset_info", None)):
        info = {**info, **task._get_reset_info()}
    return observation, info


def _takes_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except (TypeError, ValueError):
        return False
    return True
