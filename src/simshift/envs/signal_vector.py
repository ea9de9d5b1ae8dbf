"""The wrapper for the shifts of a vector environment's signals, under each autoreset mode."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from simshift.core.arrays import Bools, Floats
from simshift.envs.autoreset import AutoresetTracker, autoreset_mode_of
from simshift.envs.infos import add_info
from simshift.envs.layer import Layer, Options, inherited_seed, shifts_of
from simshift.envs.resets import check_open, reset_mask, world_seeds
from simshift.envs.sending import Sending
from simshift.envs.signal_tasks import VectorTask
from simshift.envs.vector_members import WholeStack, forwarded
from simshift.executors.host.signals import SignalExecutor
from simshift.spec import pickles
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import warn

Step = tuple[Any, Any, Any, Any, dict[str, Any]]


class SignalVectorWrapper(VectorWrapper, Sending, WholeStack, Layer):
    """Shifts the signals of any vector environment. Build it with `build_pipeline` or `make_robust_vec`."""

    _executor: SignalExecutor
    # Whether the inner environment's spec includes this wrapper's shifts, as it does after `make_robust_vec`.
    _is_in_spec = False
    # Whether the task inside observes the last action, which must be the one that the policy returned.
    _reports_actions = False

    def __init__(self, envs: VectorEnv, shifts: Any, seed: int | None = None) -> None:
        super().__init__(envs)
        task = VectorTask(envs)
        self.autoreset_mode = autoreset_mode_of(envs)
        inside_members: list[Shift] = (task.of_members("_all_shifts") or [[]])[0]
        self._members_labels = {shift.label for shift in inside_members}
        self._declared_shifts = check_shifts(shifts, seed, [*inside_members, *shifts_of(envs)])
        self._seed = inherited_seed(envs, seed)
        self._executor = SignalExecutor(task, self._declared_shifts, self._seed)
        self._tracker = AutoresetTracker.for_new(self.autoreset_mode, envs.num_envs)
        self._observations: Any = None
        self._reports_actions = hasattr(envs, "note_policy_actions") and envs.spec is None
        for warning in self._executor.warnings:
            warn(warning)
        self._link()

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self) | {"_executor": self._executor.save(), "_tracker": self._tracker.waiting})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.current("SignalVectorWrapper", state)
        vars(self).update(state)
        self._tracker = AutoresetTracker(self.autoreset_mode, state["_tracker"])
        self._executor = SignalExecutor(VectorTask(self.env), self._declared_shifts, self._seed)
        self._executor.load(state["_executor"])
        self._link()

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The spec from which `gymnasium.make_vec` rebuilds this environment, or `None` if that is not possible."""
        return self.env.spec if self._is_in_spec else None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. `options["shifts"]` pins draws."""
        signals = self._executor
        check_open(self)
        signals.check_ready()
        mask = reset_mask(options, self.num_envs)
        worlds = mask.nonzero()[0]
        seeds = [
            signals.state.clock.seed_for(world, given) for world, given in enumerate(world_seeds(seed, self.num_envs))
        ]
        pins, options = self._take_pins(options, worlds)
        observations, info = self.env.reset(seed=_compact_seeds(seeds), options=options and dict(options))
        signals.begin(worlds, [seeds[world] for world in worlds], pins)
        self._tracker.note_reset(mask)
        self._link()
        return self._observe(observations, mask), add_info(info, {"shifts": signals.state.draws()}, mask)

    def step(self, actions: Any) -> Step:
        """Step all worlds with the shifted actions, and shift what they return."""
        self._tracker.check_can_step()
        return self._step(self.env.step, actions)

    def step_running(self, actions: Any) -> Step:
        """Like `RobustVectorEnv.step_running`, with the signal shifts applied."""
        return self._step(self.env.step_running, actions)  # type: ignore[attr-defined]

    def _step(self, step: Any, actions: Any) -> Step:
        check_open(self)
        signals, waiting = self._executor, self._tracker.waiting
        if not signals.state.running.all():
            raise gymnasium.error.ResetNeeded("call reset() on all worlds before the first step()")
        if (shape := self.action_space.shape) and len(actions) != self.num_envs:
            raise ValueError(f"actions must have shape {shape}, got {np.shape(actions)}")
        stepping = (~waiting).nonzero()[0]
        if self._reports_actions:
            self.env.note_policy_actions(actions)  # type: ignore[attr-defined]
        observations, rewards, terminated, truncated, info = step(signals.act(actions, stepping, stepping))
        ended, restarting = self._tracker.note_step(np.logical_or(terminated, truncated))
        rewards = signals.reward(rewards, stepping, stepping, ended[stepping])

        same_step = self._tracker.is_same_step
        if signals.shifts_costs:
            self._shift_costs(info, ~waiting, ended & same_step)
        if ended.any():
            add_info(info["final_info"] if same_step else info, {"shifts": signals.state.draws()}, ended)
            if same_step:
                info["final_obs"] = self._observe_final(info["final_obs"], ended)

        if restarting.any():
            signals.begin(restarting.nonzero()[0])
            add_info(info, {"shifts": signals.state.draws()}, restarting)
        return self._observe(observations, ~waiting | restarting), rewards, terminated, truncated, info

    def _shift_costs(self, info: dict[str, Any], stepped: Bools, final: Bools) -> None:
        """Shift the costs of the worlds that have stepped. The costs of the `final` worlds are under `final_info`."""
        places = [(info, stepped & ~final), (info.get("final_info", {}), final)]
        places = [(entries, mask) for entries, mask in places if mask.any()]
        worlds, costs = stepped.nonzero()[0], np.zeros(self.num_envs)

        def read(key: str) -> Floats:
            for entries, mask in places:
                costs[mask] = entries[key][mask] if key in entries else 0.0
            return costs[worlds]

        for key, shifted in self._executor.costs(worlds, read).items():
            costs[worlds] = shifted
            for entries, mask in places:
                entries[key] = np.where(mask, costs, entries.get(key, 0.0))
                entries[f"_{key}"] = entries.get(f"_{key}", False) | mask

    def _observe(self, observations: Any, fresh: Bools) -> Any:
        """Shift the `fresh` worlds' observations. The other worlds keep their last shifted observation."""
        signals, worlds = self._executor, fresh.nonzero()[0]
        observations = signals.observe(observations, worlds, worlds)
        view = signals.observed
        if view is not None:
            kept = (~fresh & signals.state.running).nonzero()[0]
            if len(kept) and self._observations is not None:
                observations = view.write(observations, kept, self._observations[kept])
            self._observations = view.read(observations, np.arange(self.num_envs))
        return observations

    def _observe_final(self, finals: np.ndarray, ended: Bools) -> np.ndarray:
        if self._executor.observed is None:
            return finals
        space, worlds = self.single_observation_space, ended.nonzero()[0]
        empty: Any = create_empty_array(space, len(worlds))
        batch = concatenate(space, list(finals[worlds]), empty)
        shifted, finals = self._executor.observe(batch, worlds, np.arange(len(worlds))), finals.copy()
        for world, observation in zip(worlds, iterate(self.observation_space, shifted), strict=False):
            finals[world] = observation
        return finals

    def _foreign_labels(self) -> set[str]:
        return self._members_labels


def _compact_seeds(seeds: list[int | None]) -> Any:
    """Return the seeds as `None` or as one number if that is equivalent. Not every vector environment takes a list."""
    first = seeds[0]
    return first if seeds == [None if first is None else first + world for world in range(len(seeds))] else seeds
