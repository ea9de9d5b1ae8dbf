"""The Gymnasium wrapper for the shifts of one environment's signals."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from simshift.envs.layer import Layer, Options, inherited_seed, resets_itself, shifts_of
from simshift.envs.signal_tasks import SingleTask
from simshift.envs.wrapper import ONLY_WORLD
from simshift.executors.host.episodes import Place
from simshift.executors.host.signals import SignalExecutor
from simshift.spec import pickles
from simshift.spec.checked import check_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed


class SignalWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs, Layer):
    """Shifts observations, actions, rewards and costs. Build it with `build_pipeline` or `make_robust`."""

    _executor: SignalExecutor

    def __init__(
        self, env: gymnasium.Env[Any, Any], shifts: Any, seed: int | None = None, place: Place | None = None
    ) -> None:
        self._declared_shifts = check_shifts(shifts, seed, shifts_of(env))
        specs = [shift.spec.to_dict() for shift in self._declared_shifts]
        RecordConstructorArgs.__init__(self, shifts=specs, seed=seed, place=place, _disable_deepcopy=True)
        super().__init__(env)
        self._seed, self._place = inherited_seed(env, seed), place
        self._start()
        for warning in self._executor.warnings if not (place and place[0]) else ():
            warn(warning)

    def _start(self) -> None:
        self._executor = SignalExecutor(SingleTask(self.env), self._declared_shifts, self._seed, self._place)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self) | {"_executor": self._executor.save()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("SignalWrapper", state))
        saved = vars(self).pop("_executor")
        self._start()
        self._executor.load(saved)

    @property
    def push_log(self) -> Any:
        """The step and the direction of each push so far in this episode."""
        return self.env.get_wrapper_attr("push_log")

    def _bind_actor(self, actor: Any) -> int:
        """Give `actor` to the shifts of this wrapper and of the wrappers inside it. Return their number.

        This is a method so that a vector environment can call it in its workers.
        """
        inner = self.env.get_wrapper_attr("_bind_actor")(actor) if self.env.has_wrapper_attr("_bind_actor") else 0
        return inner + self._executor.bind_actor(actor)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Reset the task, and begin new histories. `options={"shifts": {label: value}}` pins draws."""
        signals = self._executor
        signals.check_ready()
        seed = signals.state.clock.seed_for(0, check_seed(seed))
        pins, options = self._take_pins(options, ONLY_WORLD)
        observation, info = self.env.reset(seed=seed, options=options)
        signals.begin(ONLY_WORLD, [seed], pins)
        self._resets_next = False
        return signals.observe(observation, ONLY_WORLD, None), self._with_draws(info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the task with the shifted action, and shift what it returns."""
        signals = self._executor
        if not signals.state.running[0]:
            raise gymnasium.error.ResetNeeded("call reset() before the first step()")
        if self._resets_next:
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        observation, reward, terminated, truncated, info = self.env.step(signals.act(action, ONLY_WORLD, None))
        if signals.shifts_rewards:
            reward = float(
                signals.reward(np.float64(reward), ONLY_WORLD, None, np.array([terminated or truncated], dtype=bool))
            )
        if signals.shifts_costs:
            costs = signals.costs(ONLY_WORLD, lambda key: np.array(info.get(key, 0.0), dtype=np.float64).reshape(1))
            info = info | {key: cost.item() for key, cost in costs.items()}
        if terminated or truncated:
            info, self._resets_next = self._with_draws(info), resets_itself(self.env)
        return signals.observe(observation, ONLY_WORLD, None), reward, terminated, truncated, info
