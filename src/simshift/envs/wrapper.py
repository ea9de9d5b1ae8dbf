"""The Gymnasium wrapper for the shifts that act on one environment's simulator."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from simshift.adapters.registry import adapter_or_empty, forget_adapter, get_adapter
from simshift.engine.checkpoint import load_state, save_state
from simshift.engine.driver import Driver
from simshift.engine.episodes import Place
from simshift.engine.external import Sampler
from simshift.envs import hooks, ownership
from simshift.envs.divergence import DIVERGED, copied, has_nan, is_finite, is_sound
from simshift.envs.layer import (
    TRANSPARENT,
    Layer,
    Options,
    inherited_seed,
    layers_of,
    resets_itself,
    shifts_of,
    stack_of,
)
from simshift.spec.arrays import Floats
from simshift.spec.checked import check_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
ONLY_WORLD = np.arange(1)
_CARRIED = ("_np_random", "_np_random_seed", "goal", ownership.OWNER)


class RobustWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs, Layer):
    """Applies shifts to the simulator. Build it with `build_pipeline` or `make_robust`.

    Around another `RobustWrapper`, it drives the shifts of both as one list, the inner ones first, so
    that the later shift wins and constants are refreshed once.
    """

    _episodes: Driver
    _last_observation: Any = None
    # False if the episode's first observation holds NaN, or infinity outside the space: the task means those.
    _observes_finite = True
    # The external samples that this wrapper has taken over from one inside it.
    _inner_sampler: Sampler | None = None

    def __init__(
        self, env: gymnasium.Env[Any, Any], shifts: Any, seed: int | None = None, place: Place | None = None
    ) -> None:
        self._own = check_shifts(shifts, seed, shifts_of(env))
        RecordConstructorArgs.__init__(
            self, shifts=[shift.spec.to_dict() for shift in self._own], seed=seed, place=place
        )
        super().__init__(env)
        self._seed = inherited_seed(env, seed)
        self._place = place
        self._start()
        known = {str(warning) for wrapper in self._inner for warning in wrapper._episodes.warnings}
        for warning in self._episodes.warnings:
            if str(warning) not in known and not (place and place[0]):
                warn(warning)

    def _start(self) -> None:
        self._inner = [layer for layer in layers_of(self.env) if isinstance(layer, RobustWrapper)]
        self._relieved = False
        self._is_bare = all(type(layer) in TRANSPARENT for layer in list(stack_of(self.env))[:-1])
        shifts = [shift for wrapper in (*self._inner, self) for shift in wrapper._own]
        adapter = get_adapter(self.env) if shifts else adapter_or_empty(self.env)
        self._episodes = Driver(adapter, shifts, self._seed, self._place)

    @property
    def _task(self) -> Any:
        """The innermost Gymnasium environment. robosuite's `unwrapped` goes further, to what is none."""
        return list(stack_of(self))[-1]

    @property
    def push_log(self) -> list[tuple[int, Floats]]:
        """The step and the direction of each push so far in this episode."""
        driver = self._episodes
        return sorted(
            (entry for push in driver.plan.pushes for entry in push.log(driver.clock, 0)),
            key=lambda entry: entry[0],
        )

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Draw and write, then reset the task. `options={"shifts": {label: value}}` pins draws."""
        if self._relieved:
            return self.env.reset(seed=seed, options=options)
        driver = self._episodes
        seed = driver.clock.seed_for(0, check_seed(seed))
        pins, options = self._take_pins(options, ONLY_WORLD)
        # A pipeline whose episode runs is the owner already.
        if not driver.running.item():
            ownership.take_over(self._task, self, driver)
        if self._inner:
            self._follow_inner_sampler()
        driver.begin(ONLY_WORLD, [seed], pins)
        self._resets_next = False
        driver.adapter.clear_divergence()
        rebuilder = driver.adapter.rebuilder()
        if self._is_bare and not rebuilder:
            observation, info = self._settle(self.env.reset(seed=seed, options=options))
        else:
            with self._in_charge(), ExitStack() as stack:
                # Right after the task's own reset, so that wrappers in between see the final observation.
                stack.enter_context(hooks.after(self._task, "reset", self._settle))
                if rebuilder:
                    stack.enter_context(hooks.after(*rebuilder, lambda result: (driver.follow_rebuild(), result)[1]))
                observation, info = self.env.reset(seed=seed, options=options)
        self._last_observation = copied(observation)
        self._observes_finite = is_finite(observation) or self._is_sound(observation)
        return observation, self._with_draws(info)

    def step(self, action: Any) -> Step:
        """Step the task. The last step of an episode reports its draws in `info["shifts"]`."""
        driver = self._episodes
        if self._relieved:
            return self.env.step(action)
        if not driver.running.item():
            self._check_owner()
            return self.env.step(action)
        if self._resets_next:
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        if driver.plan.acts_in_steps:
            driver.before_step(ONLY_WORLD)
            try:
                result = self._sound_step(action)
            finally:
                driver.finish_step(ONLY_WORLD)
            if not (result[2] or result[3]):
                driver.after_step(ONLY_WORLD)
        else:
            driver.clock.tick(ONLY_WORLD)
            result = self._sound_step(action)
        if result[2] or result[3]:
            driver.release(ONLY_WORLD)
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
        """This wrapper draws for those inside it, so it must also take the external samples that they were given."""
        sampler = next(filter(None, (wrapper._episodes.sampler for wrapper in reversed(self._inner))), None)
        if sampler is not self._inner_sampler and self._episodes.sampler is self._inner_sampler:
            self._episodes.use(sampler)
            self._inner_sampler = sampler

    def _resume(self) -> None:
        if self._episodes.running.item():
            ownership.take_over(self._task, self, self._episodes)
        self._episodes.resume()

    def _sound_step(self, action: Any) -> Step:
        """Return the task's step, or the end of the episode if the world has diverged."""
        adapter, result = self._episodes.adapter, None
        try:
            if not has_nan(action):
                result = self._step_in_charge(action) if self._inner else self.env.step(action)
        except Exception:
            # dm_control raises where MuJoCo only warns.
            if not adapter.has_diverged():
                raise
        if (
            result is None
            or adapter.has_diverged()
            or not is_finite(result[1])
            or (self._observes_finite and not is_finite(result[0]) and not self._is_sound(result[0]))
        ):
            return copied(self._last_observation), 0.0, True, False, {DIVERGED: True}
        self._last_observation = copied(result[0])
        return result

    def _is_sound(self, observation: Any) -> bool:
        return is_sound(observation, self.env.observation_space) and not self._episodes.adapter._has_overflowed()

    def _step_in_charge(self, action: Any) -> Step:
        with self._in_charge():
            return self.env.step(action)

    def _settle(self, result: tuple[Any, dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
        """Write again what the task's reset has overwritten, and then describe the task again if it allows that."""
        adapter = self._episodes.adapter
        if not self._episodes.settle(ONLY_WORLD):
            return result
        adapter.refresh_state()
        observation = adapter.observe()
        if observation is None:
            observation = hooks.call_if_possible(self._task, "_get_obs")
        info = hooks.call_if_possible(self._task, "_get_reset_info") or {}
        return result[0] if observation is None else observation, {**result[1], **info}

    @contextmanager
    def _in_charge(self) -> Iterator[None]:
        for wrapper in self._inner:
            wrapper._relieved = True
        try:
            yield
        finally:
            for wrapper in self._inner:
                wrapper._relieved = False

    def __getstate__(self) -> dict[str, Any]:
        # Many tasks pickle only their constructor's arguments, so their generator, goal and state travel with us.
        task, driver = self._task, self._episodes
        state = {key: value for key, value in vars(self).items() if key not in ("_episodes", "_inner")}
        attributes = {name: vars(task)[name] for name in _CARRIED if name in vars(task)}
        saved = (save_state(driver.holders()), driver.adapter.snapshot(), attributes)
        return {**state, "_saved": saved, "_sampler": driver.sampler, "_driven": driver.adr_labels}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        task = self._task
        streams, snapshot, attributes = vars(self).pop("_saved")
        vars(task).update(attributes)
        adapter_or_empty(self.env).unshift(snapshot)
        forget_adapter(self.env)
        adapter_or_empty(self.env).load_snapshot(snapshot)
        self._start()
        self._episodes.use(vars(self).pop("_sampler", None))
        self._episodes.adr_labels = vars(self).pop("_driven", ())
        load_state(self._episodes.holders(), streams)
        self._episodes.clock.separate_copy()
        if self._episodes.running.item():
            ownership.mark_owner(task, self, self._episodes)
        self._episodes.resume()
