"""The fast path: a Gymnasium vector environment on `mujoco.batch`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.field_store import BatchStore
from simshift.backends.mujoco.simulation import find_simulation
from simshift.backends.mujoco.versions import Batch
from simshift.core.arrays import Bools, Floats, Ints
from simshift.envs import background
from simshift.envs.autoreset import AutoresetTracker, refuse_torchrl
from simshift.envs.dict_observations import layout_of, packed, space_like, unpacked
from simshift.envs.divergence import copied, has_any, has_nan, in_any, invalid_worlds, is_finite
from simshift.envs.infos import add_final, add_info, add_outcome
from simshift.envs.layer import Layer
from simshift.envs.model_preparation import prepare_model
from simshift.envs.resets import check_open, check_world, reset_mask, world_seeds
from simshift.envs.restarts import Restarter
from simshift.envs.sending import Sending
from simshift.envs.task_trial import observe_some, try_methods, try_users_task
from simshift.envs.vector_members import WholeStack
from simshift.executors.host.executor import HostExecutor
from simshift.spec import pickles
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, ShiftWarning, warn
from simshift.tasks import forks
from simshift.tasks.batched_task import BatchedTask, Info
from simshift.tasks.gymnasium.base import GymnasiumTask
from simshift.tasks.managed_worlds import ManagedWorlds
from simshift.tasks.own_parameters import OwnParameters
from simshift.tasks.rendering import FollowingRenderer

Step = tuple[Any, Floats, Bools, Bools, dict[str, Any]]
# The attributes that `_build` makes. They hold threads, and a pickle leaves them out.
_BUILT = ("_sim", "_executor", "_restarter", "batch")


class RobustVectorEnv(VectorEnv, Sending, WholeStack, Layer):
    """Many worlds of one MuJoCo task, each with its own parameters. Build it with `make_robust_vec`.

    Attributes:
        batch: The `mujoco.batch.Batch` that holds the worlds.
        frame_skip: The number of physics steps in each world's control step.
        template: For one of Gymnasium's tasks, an instance of the original single environment.
    """

    _executor: HostExecutor
    # True if an extra call of the task's `observe` changes its later results, and no warning has been given yet.
    _shares_memory = False
    # The shapes and types of a dict observation's entries.
    _layout: Any = None
    # It renders a task that has no renderer of its own.
    _renderer: FollowingRenderer | None = None

    def __init__(
        self,
        task: BatchedTask,
        num_envs: int,
        shifts: list[Shift],
        seed: int | None,
        num_threads: int | None,
        autoreset_mode: AutoresetMode,
        max_episode_steps: int | None,
    ) -> None:
        self.task, self.num_envs, self.autoreset_mode = task, num_envs, autoreset_mode
        self.template = template = getattr(task, "template", None)
        self._declared_shifts, self._seed, self._num_threads = shifts, seed, num_threads
        self.max_episode_steps = max_episode_steps
        self._generators: list[np.random.Generator | None] = [None] * num_envs
        self._was_reset = np.zeros(num_envs, dtype=bool)
        self._tracker = AutoresetTracker.for_new(autoreset_mode, num_envs)
        self._diverged = np.zeros(num_envs, dtype=bool)
        # False where an episode's first observation has NaN, or infinity outside the space. Such values are allowed.
        self._observes_finite = np.ones(num_envs, dtype=bool)
        self._build()
        for warning in self._executor.warnings:
            warn(warning)
        actions = np.zeros((num_envs, *(self.single_action_space.shape or ())), self.single_action_space.dtype)
        if self._is_bundled:
            first = try_methods(task, self._sim, actions)
        else:
            first, self._shares_memory = try_users_task(task, self._sim, actions)
        self._observations, self._layout = packed(first), layout_of(first)
        if autoreset_mode == AutoresetMode.SAME_STEP:
            self._warn_of_shared_memory()
        self.single_observation_space = task.observation_space or space_like(first)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = {**getattr(template, "metadata", {}), "autoreset_mode": autoreset_mode}
        self.render_mode = getattr(template, "render_mode", None)

    def _build(self) -> None:
        task = self.task
        # Gymnasium's own tasks need none of the precautions that a user's task gets.
        self._is_bundled = isinstance(task, GymnasiumTask)
        prepare_model(task, self._declared_shifts)
        self._sim = ManagedWorlds(task, self.num_envs, self._num_threads)
        self.batch, self.frame_skip = self._sim.batch, self._sim.frame_skip
        self.single_action_space = task.action_space or _control_space(task.model)
        backend = MujocoBackend(find_simulation(self, None, None))
        self._sim.own_parameters = OwnParameters(backend)
        self._executor = HostExecutor(backend, self._declared_shifts, self._seed, reset_writes_model=False)
        store = cast(BatchStore, backend.simulation.store)
        self._restarter = Restarter(task, self._sim, self._executor, store, self._generators)

    @property
    def dt(self) -> Floats:
        """The length of a control step in each world, in seconds."""
        return self._sim.dt

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. `options["shifts"]` pins draws."""
        self._check_open()
        refuse_torchrl(self.autoreset_mode)
        mask = reset_mask(options, self.num_envs)
        worlds, seeds = mask.nonzero()[0], world_seeds(seed, self.num_envs)
        chosen = [self._executor.state.clock.seed_for(world, seeds[world]) for world in worlds.tolist()]
        self._restarter.forget()
        self._reset_worlds(worlds, chosen, (options or {}).get("shifts"))
        self._was_reset |= mask
        self._tracker.note_reset(mask)
        self._observe_after_reset(mask)
        if seeds[0] is not None and mask[0]:
            VectorEnv.reset(self, seed=seeds[0])
        return unpacked(self._observations, self._layout), add_info({}, self._reset_info(), mask)

    def step(self, actions: np.ndarray) -> Step:
        """Step all worlds, and reset those that are due under the autoreset mode."""
        self._tracker.check_can_step()
        return self.step_running(actions)

    def step_running(self, actions: np.ndarray) -> Step:
        """Like `step`, but if autoreset is disabled, worlds that have ended do not move and get a reward of 0."""
        actions = self._check_actions(actions)
        task, sim, executor, tracker = self.task, self._sim, self._executor, self._tracker
        stepping = ~tracker.waiting
        worlds = simulated = stepping.nonzero()[0]
        has_nan_action = None
        if has_nan(actions):
            has_nan_action, actions = in_any(np.isnan(actions)), np.where(np.isnan(actions), 0, actions)
            simulated = worlds[~has_nan_action[worlds]]
        executor.before_step(worlds)
        task.act(sim, actions)
        sim.policy_actions = None
        is_whole = len(worlds) == self.num_envs
        restarting = None if is_whole or not has_any(mask := tracker.restarting) else mask
        if restarting is None:
            failed = sim.step(simulated, task)
        else:
            failed = self._restarter.step_beside(simulated, restarts := restarting.nonzero()[0])
        if has_nan_action is not None:
            failed = failed | has_nan_action

        rewards, entries = self._reward(actions)
        executor.finish_step(worlds)
        # Gymnasium's tasks return a new array of doubles.
        if not (is_whole and self._is_bundled):
            rewards = np.where(stepping, rewards, 0.0).astype(np.float64, copy=False)
        terminated = task.terminated(sim) & stepping
        truncated = (executor.state.clock.steps >= (self.max_episode_steps or sys.maxsize)) & stepping
        if restarting is not None:
            # A user's task may overwrite these arrays in `reset`. Gymnasium's tasks change only the rows that restart.
            entries = entries if self._is_bundled else copied(entries)
            self._reset_worlds(restarts)
        observations = packed(task.observe(sim))
        if is_finite(observations) and is_finite(rewards):
            if restarting is not None:
                self._observes_finite |= restarting
        else:
            if restarting is not None:
                self._record_first_observations(observations[restarting], restarting)
            invalid = invalid_worlds(observations, self.single_observation_space)
            failed = failed | ~np.isfinite(rewards) | (invalid & self._observes_finite)
        diverged = failed & stepping if has_any(failed) else None
        if diverged is not None:
            self._diverged |= diverged
            rewards[diverged], terminated[diverged], truncated[diverged] = 0.0, True, False
        self._store_observations(observations)

        ended, _ = tracker.note_step(terminated | truncated)
        info: dict[str, Any] = {}
        if tracker.is_same_step and has_any(ended):
            add_final(info, self._observation_of, {"shifts": executor.state.draws()}, ended)
            add_outcome(info["final_info"], entries, ended, diverged)
            add_outcome(info, entries, ~ended, diverged)
            self._reset_worlds(ended.nonzero()[0])
            self._observe_after_reset(ended)
            add_info(info, self._reset_info(), ended)
        else:
            # A world's draws are reported with its last step and with its reset, and those are never the same step.
            if has_any(reported := ended if restarting is None else ended | restarting):
                executor.end_pushes(ended.nonzero()[0])
                draws = {bound.shift.label: state.draws for bound, state in executor.state.shifts.items()}
                add_info(info, {"shifts": draws}, reported)
            add_outcome(info, entries, stepping, diverged)
            if restarting is not None:
                add_info(info, task.reset_info(sim), restarting)
        if executor.plan.noises:
            executor.after_step((stepping & ~ended).nonzero()[0])
        return unpacked(self._observations, self._layout), rewards, terminated, truncated, info

    def _observation_of(self, world: int) -> Any:
        return unpacked(self._observations[world], self._layout)

    def _observe_after_reset(self, begun: Bools) -> None:
        """Store the first observations of worlds that were reset outside a step. Other worlds do not change."""
        if self._is_bundled or begun.all():
            observations = packed(self.task.observe(self._sim))
        else:
            self._warn_of_shared_memory()
            observations = observe_some(self.task, self._sim, ~begun)
        self._observations[begun] = first = observations[begun]
        self._record_first_observations(first, begun)

    def _record_first_observations(self, first: np.ndarray, begun: Bools) -> None:
        self._observes_finite[begun] = is_finite(first) or ~invalid_worlds(first, self.single_observation_space)

    def _warn_of_shared_memory(self) -> None:
        if self._shares_memory:
            self._shares_memory = False
            warn(
                ShiftWarning(
                    f"{type(self.task).__name__}.observe remembers earlier calls, and it is called again when some "
                    "worlds are reset, so that reset changes what the other worlds observe. Keep that memory in "
                    "attributes that are arrays with a row for each world, or update it in 'act' or 'reward'."
                )
            )

    def _store_observations(self, observations: np.ndarray) -> None:
        """Store new observations. A world that has diverged keeps its last valid observation."""
        if has_any(self._diverged):
            self._observations[~self._diverged] = observations[~self._diverged]
        elif self._is_bundled:
            self._observations = observations
        else:
            self._observations[...] = observations

    def get_model(self, world: int) -> mujoco.MjModel:
        """Return a copy of one world's model, with its shifted values."""
        world = self._check_world(world)
        return self.batch.get_model(world)

    def get_data(self, world: int) -> mujoco.MjData:
        """Return a copy of one world's state, with all derived quantities computed."""
        world = self._check_world(world)
        data = self.batch.get_data(world)
        mujoco.mj_forward(self.get_model(world), data)
        return data

    def note_policy_actions(self, actions: Any) -> None:
        """Record the policy's own actions for the coming step, before shifts change them."""
        if np.shape(actions) == self.action_space.shape:
            self._sim.policy_actions = np.nan_to_num(actions)

    def render_with_default_camera(self, render_mode: str | None) -> None:
        """Give a task without a renderer a camera that follows the robot."""
        if render_mode not in (None, "rgb_array"):
            raise ShiftError(f"a BatchedTask has only the render_mode 'rgb_array', got {render_mode!r}")
        self.metadata["render_fps"] = round(1 / self.dt[0])
        if render_mode:
            self.render_mode, self._renderer = render_mode, FollowingRenderer()

    def render(self) -> tuple[Any, ...]:
        """Return a frame of each world, in the `render_mode` that the task was made with."""
        return self.render_worlds(range(self.num_envs))

    def render_worlds(self, worlds: Sequence[int]) -> tuple[Any, ...]:
        """Like `render`, but only for some worlds."""
        if self._renderer is not None:
            return tuple(self._renderer.render(self.get_model(world), self.get_data(world)) for world in worlds)
        template = self.template
        if template is None or self.render_mode is None:
            raise ShiftError("pass render_mode='rgb_array' to make_robust_vec, or render get_model and get_data")
        nominal, frames = Batch(template.model, 1, 1), []
        try:
            for world in worlds:
                self.batch.get_model(world, template.model)
                mujoco.mj_forward(template.model, self.batch.get_data(world, template.data))
                frames.append(template.render())
        finally:
            nominal.get_model(0, template.model)
        return tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        """Free the worlds and stop their threads."""
        background.stop(self)
        if self.template is not None:
            self.template.close()
        if self._renderer is not None:
            self._renderer.close()
        for name in _BUILT:
            vars(self).pop(name, None)

    def _reset_worlds(self, worlds: Ints, seeds: Sequence[int | None] | None = None, pins: Any = None) -> None:
        self._restarter.restart(worlds, seeds, pins)
        self._diverged[worlds] = False

    def _reset_info(self) -> dict[str, Any]:
        return {**self.task.reset_info(self._sim), "shifts": self._executor.state.draws()}

    def _reward(self, actions: np.ndarray) -> tuple[Floats, Info]:
        result = self.task.reward(self._sim, actions)
        return result if isinstance(result, tuple) else (result, {})

    def _check_open(self) -> None:
        """Refuse a closed environment. In a forked child, rebuild the worlds with new threads."""
        check_open(self)
        if forks.has_lost_threads(self.batch):
            curriculum, clock = self._executor.curriculum, self._executor.state.clock
            self.__setstate__(self.__getstate__())
            self._executor.curriculum, self._executor.state.clock = curriculum, clock

    def _check_actions(self, actions: Any) -> np.ndarray:
        self._check_open()
        if b"\0" in self._was_reset.tobytes():
            raise gymnasium.error.ResetNeeded("call reset() on all worlds before the first step()")
        actions = np.ascontiguousarray(actions)
        if actions.shape != self.action_space.shape:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got {actions.shape}")
        return actions

    def _check_world(self, world: int) -> int:
        self._check_open()
        return check_world(world, self.num_envs)

    def state_dict(self) -> dict[str, Any]:
        """Return the shifts' streams, clocks, draws and histories as plain data."""
        self._check_open()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of an environment with the same shifts, seed and number of worlds."""
        self._check_open()
        super().load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        background.check_idle(self)
        saved = {
            "executor": self._executor.save(),
            "snapshot": self._executor.backend.snapshots.snapshot(),
            "worlds": self._sim.save(),
            "waiting": self._tracker.waiting,
        }
        state = {key: value for key, value in vars(self).items() if key not in (*_BUILT, "_tracker")}
        return pickles.versioned(state | {"_saved": saved})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("RobustVectorEnv", state))
        saved = vars(self).pop("_saved")
        self._tracker = AutoresetTracker(self.autoreset_mode, saved["waiting"])
        self._build()
        self._executor.backend.snapshots.load_snapshot(saved["snapshot"])
        self._executor.load(saved["executor"])
        self._executor.resume()
        self._sim.load(saved["worlds"])


def _control_space(model: mujoco.MjModel) -> gymnasium.spaces.Box:
    limits = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf])
    return gymnasium.spaces.Box(*limits.astype(np.float32).T)
