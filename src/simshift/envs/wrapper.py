"""The Gymnasium wrapper for the shifts that act on one environment's simulator."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import isfinite
from typing import Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from simshift.adapters.as_backend import as_backend
from simshift.adapters.registry import adapter_or_empty, forget_adapter, get_adapter
from simshift.core.arrays import Floats
from simshift.engine.external import Sampler
from simshift.envs import hooks, ownership
from simshift.envs.divergence import DIVERGED, copied, has_nan, is_finite, is_valid_observation
from simshift.envs.layer import Layer, Options, inherited_seed, layers_of, resets_itself, shifts_of, stack_of
from simshift.envs.quick_step import DOUBLE, FINITE, MODEST, SINGLE, QuickStep, quick_step_for
from simshift.executors.host.episodes import Place
from simshift.executors.host.executor import HostExecutor
from simshift.spec import pickles
from simshift.spec.checked import check_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed
from simshift.tasks.stock_wrappers import TRANSPARENT

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
ONLY_WORLD = np.arange(1)
_SAVED_TASK_ATTRIBUTES = ("_np_random", "_np_random_seed", "goal", ownership.OWNER)


class RobustWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs, Layer):
    """Applies shifts to the simulator. Build it with `build_pipeline` or `make_robust`.

    Around another `RobustWrapper`, it runs the shifts of both as one list, with the inner ones first. So the later
    shift overrides the earlier one, and constants are refreshed once.
    """

    _executor: HostExecutor
    _last_observation: Any = None
    # False if the episode's first observation holds NaN, or infinity outside the space. Such values are then allowed.
    _observes_finite = True
    # The external samples that this wrapper has taken over from an inner wrapper.
    _inner_sampler: Sampler | None = None
    # It is `None` if no quick step is possible, and `False` until a reset has found out.
    _quick: QuickStep | Literal[False] | None = False

    def __init__(
        self, env: gymnasium.Env[Any, Any], shifts: Any, seed: int | None = None, place: Place | None = None
    ) -> None:
        self._declared_shifts = check_shifts(shifts, seed, shifts_of(env))
        RecordConstructorArgs.__init__(
            self, shifts=[shift.spec.to_dict() for shift in self._declared_shifts], seed=seed, place=place
        )
        super().__init__(env)
        self._seed = inherited_seed(env, seed)
        self._place = place
        self._start()
        known = {str(warning) for wrapper in self._inner for warning in wrapper._executor.warnings}
        for warning in self._executor.warnings:
            if str(warning) not in known and not (place and place[0]):
                warn(warning)

    def _start(self) -> None:
        self._inner = [layer for layer in layers_of(self.env) if isinstance(layer, RobustWrapper)]
        self._is_bypassed = False
        self._is_bare = all(type(layer) in TRANSPARENT for layer in list(stack_of(self.env))[:-1])
        shifts = [shift for wrapper in (*self._inner, self) for shift in wrapper._declared_shifts]
        adapter = get_adapter(self.env) if shifts else adapter_or_empty(self.env)
        self._executor = HostExecutor(as_backend(adapter), shifts, self._seed, self._place)

    @property
    def _task(self) -> Any:
        """The innermost Gymnasium environment. robosuite's `unwrapped` returns an object that is not one."""
        return list(stack_of(self))[-1]

    @property
    def push_log(self) -> list[tuple[int, Floats]]:
        """The step and the direction of each push so far in this episode."""
        executor = self._executor
        return sorted(
            (
                entry
                for push in executor.plan.pushes
                for entry in push.log(executor.state.shifts[push], executor.state.clock, 0)
            ),
            key=lambda entry: entry[0],
        )

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Draw and write, then reset the task. `options={"shifts": {label: value}}` pins draws."""
        if self._is_bypassed:
            return self.env.reset(seed=seed, options=options)
        executor, plan = self._executor, self._executor.plan
        seed = executor.state.clock.seed_for(0, check_seed(seed))
        pins, options = self._take_pins(options, ONLY_WORLD)
        # If this pipeline's episode is running, the pipeline already owns the task.
        if not executor.state.running.item():
            ownership.take_over(self._task, self, executor)
        if self._inner:
            self._follow_inner_sampler()
        executor.begin(ONLY_WORLD, [seed], pins)
        self._resets_next = False
        executor.task.clear_divergence()
        rebuilder = executor.task.rebuilder()
        if self._is_bare and not rebuilder:
            observation, info = self._after_reset(self.env.reset(seed=seed, options=options))
        else:
            with self._bypassing_inner(), ExitStack() as stack:
                # This runs right after the task's own reset, so that wrappers in between see the final observation.
                stack.enter_context(hooks.after(self._task, "reset", self._after_reset))
                if rebuilder:
                    stack.enter_context(hooks.after(*rebuilder, lambda result: (executor.follow_rebuild(), result)[1]))
                observation, info = self.env.reset(seed=seed, options=options)
        if self._quick is False or executor.plan is not plan:
            self._quick = quick_step_for(executor) if self._is_bare and not self._inner else None
        self._last_observation = copied(observation)
        self._observes_finite = is_finite(observation) or self._is_valid_observation(observation)
        return observation, self._with_draws(info)

    def step(self, action: Any) -> Step:
        """Step the task. The last step of an episode reports its draws in `info["shifts"]`."""
        if (quick := self._quick) and not self._is_bypassed and type(action) is np.ndarray:
            running, steps, total_steps, task, data, speeds, warnings, no_warnings = quick
            width = 4 if action.dtype is SINGLE else 8 if action.dtype is DOUBLE else 0
            if running[0] and width and not action.tobytes()[width - 1 :: width].translate(None, FINITE):
                steps[0] += 1
                total_steps[0] += 1
                try:
                    result = self.env.step(action)
                except Exception:
                    if not self._executor.task.has_diverged():
                        raise
                    return self._finished(self._checked(None))
                observation, reward, terminated, truncated, _ = result
                if (
                    not (terminated or truncated)
                    and type(observation) is np.ndarray
                    and observation.dtype is DOUBLE
                    and type(reward) in (np.float64, float)
                    and isfinite(reward)
                    and task.data is data
                    and warnings.tobytes() == no_warnings
                    and not (speeds.tobytes() + observation.tobytes())[7::8].translate(None, MODEST)
                ):
                    self._last_observation = observation.copy()
                    return result
                return self._finished(self._checked(result))
        executor = self._executor
        if self._is_bypassed:
            return self.env.step(action)
        if not executor.state.running.item():
            self._check_owner()
            return self.env.step(action)
        if self._resets_next:
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        if executor.plan.acts_in_steps:
            executor.before_step(ONLY_WORLD)
            try:
                result = self._checked_step(action)
            finally:
                executor.finish_step(ONLY_WORLD)
            if not (result[2] or result[3]):
                executor.after_step(ONLY_WORLD)
        else:
            executor.tick(ONLY_WORLD)
            result = self._checked_step(action)
        return self._finished(result)

    def _finished(self, result: Step) -> Step:
        if result[2] or result[3]:
            self._executor.end_pushes(ONLY_WORLD)
            self._resets_next = not self._is_bare and resets_itself(self.env)
            return *result[:4], self._with_draws(result[4])
        return result

    def _check_owner(self) -> None:
        """Refuse to step an episode that another pipeline on the same task has begun."""
        if ownership.OWNER in vars(self._task):
            owner = ownership.owner_of(self._task)
            if owner is not self and not (owner and any(wrapper is self for wrapper in owner._inner)):
                raise gymnasium.error.ResetNeeded(
                    "another pipeline has reset this task, so its shifts are in force and this pipeline's are not. "
                    "Call reset() on this one, or give each pipeline a task of its own"
                )

    def _follow_inner_sampler(self) -> None:
        """Take over the external samples of the inner wrappers, because this wrapper draws for their shifts."""
        sampler = next(filter(None, (wrapper._executor.sampler for wrapper in reversed(self._inner))), None)
        if sampler != self._inner_sampler and self._executor.sampler is self._inner_sampler:
            self._executor.use_sampler(sampler)
            self._inner_sampler = sampler

    def _resume(self) -> None:
        self._quick = False
        if self._executor.state.running.item():
            ownership.take_over(self._task, self, self._executor)
        self._executor.resume()

    def _checked_step(self, action: Any) -> Step:
        """Step the task and return the result. If the world has diverged, return a step that ends the episode."""
        task, result = self._executor.task, None
        try:
            if not has_nan(action):
                result = self._step_bypassing_inner(action) if self._inner else self.env.step(action)
        except Exception:
            # On divergence, dm_control raises an exception, while MuJoCo only warns.
            if not task.has_diverged():
                raise
        return self._checked(result)

    def _checked(self, result: Step | None) -> Step:
        if (
            result is None
            or self._executor.task.has_diverged()
            or not is_finite(result[1])
            or (self._observes_finite and not is_finite(result[0]) and not self._is_valid_observation(result[0]))
        ):
            return copied(self._last_observation), 0.0, True, False, {DIVERGED: True}
        self._last_observation = copied(result[0])
        return result

    def _is_valid_observation(self, observation: Any) -> bool:
        return (
            is_valid_observation(observation, self.env.observation_space) and not self._executor.task.has_overflowed()
        )

    def _step_bypassing_inner(self, action: Any) -> Step:
        with self._bypassing_inner():
            return self.env.step(action)

    def _after_reset(self, result: tuple[Any, dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
        """Write again what the task's reset has overwritten, and then observe the task again if that is possible."""
        executor = self._executor
        if not executor.after_reset(ONLY_WORLD):
            return result
        executor.backend.refresh_state()
        observation = executor.task.observe()
        if observation is None:
            observation = hooks.call_if_possible(self._task, "_get_obs")
        info = hooks.call_if_possible(self._task, "_get_reset_info") or {}
        return result[0] if observation is None else observation, {**result[1], **info}

    @contextmanager
    def _bypassing_inner(self) -> Iterator[None]:
        for wrapper in self._inner:
            wrapper._is_bypassed = True
        try:
            yield
        finally:
            for wrapper in self._inner:
                wrapper._is_bypassed = False

    def __getstate__(self) -> dict[str, Any]:
        # Many tasks pickle only their constructor's arguments, so this wrapper saves their generator, goal and state.
        task, executor = self._task, self._executor
        saved = {
            "executor": executor.save(),
            "snapshot": executor.backend.snapshots.snapshot(),
            "task_attributes": {name: vars(task)[name] for name in _SAVED_TASK_ATTRIBUTES if name in vars(task)},
            "has_inner_sampler": executor.sampler is not None and executor.sampler is self._inner_sampler,
        }
        state = {
            key: value
            for key, value in vars(self).items()
            if key not in ("_executor", "_inner", "_inner_sampler", "_quick")
        }
        return pickles.versioned(state | {"_saved": saved})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("RobustWrapper", state))
        task, saved = self._task, vars(self).pop("_saved")
        vars(task).update(saved["task_attributes"])
        adapter_or_empty(self.env).unshift(saved["snapshot"])
        forget_adapter(self.env)
        adapter_or_empty(self.env).load_snapshot(saved["snapshot"])
        self._start()
        self._executor.load(saved["executor"])
        if saved["has_inner_sampler"]:
            self._inner_sampler = self._executor.sampler
        if self._executor.state.running.item():
            ownership.mark_owner(task, self, self._executor)
        self._executor.resume()
