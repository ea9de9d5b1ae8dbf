"""`EpisodeRunner`: one interface for playing episodes on any task or simulator. `check` and the studies use it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.analysis.observations import by_world
from simshift.analysis.start_state import Start
from simshift.backends.mujoco.backlash import added_play_joints
from simshift.backends.mujoco.model_owners import find_owner
from simshift.backends.mujoco.start_pose import violations_of
from simshift.backends.stepper import Stepper
from simshift.core.arrays import Bools, Floats
from simshift.envs.divergence import DIVERGED, in_any
from simshift.envs.foreign import repeatable_seed
from simshift.envs.layer import executors_of
from simshift.envs.task_factory import TaskFactory
from simshift.envs.vector_members import pause_worlds
from simshift.executors.host.episodes import EpisodeStarter
from simshift.executors.host.executor import HostExecutor
from simshift.randomizer import Randomizer, loop_of
from simshift.spec.shift import ShiftSpec

# Maps a shift's label to its pinned draws, one for each world of the runner.
Pins = dict[str, Floats]


class StepResult(NamedTuple):
    """The result of a step in the worlds in use. `info` comes from a vector environment or from a single one."""

    observations: Any
    rewards: Floats
    terminated: Bools
    ended: Bools
    diverged: Bools
    info: Mapping[str, Any]

    def entry(self, key: str) -> Floats:
        """Return a number from `info` for each world. It is 0 if the key is missing."""
        values = np.ravel(self.info.get(key, 0.0))
        return np.broadcast_to(values[: len(self.rewards)], len(self.rewards))


class EpisodeRunner(ABC):
    """A simulator under a list of shifts. Each of its worlds plays one episode at a time.

    Attributes:
        num_worlds: How many episodes can run in parallel.
        interchangeable: Whether an episode may run in any world. If not, episode `i` must run in world `i`.
        horizon: The maximum number of steps in an episode, or `None` if there is no limit.
        executors: The executors that run the shifts. The simulator's executor is first.
        env: The environment, if there is one.
    """

    num_worlds = 1
    interchangeable = True
    horizon: int | None = None
    action_space: Space[Any]
    executors: list[EpisodeStarter]
    env: Any = None

    @property
    def executor(self) -> HostExecutor:
        """The executor of the shifts that act on the simulator."""
        return next(executor for executor in reversed(self.executors) if isinstance(executor, HostExecutor))

    @property
    def bound_shifts(self) -> dict[str, Any]:
        """The bound shifts, by label."""
        return {bound.shift.label: bound for executor in self.executors for bound in executor.shifts}

    def draws(self) -> dict[str, Floats]:
        """Return the current draws by label, with a leading world axis."""
        with self.on_host():
            return {label: draws for executor in self.executors for label, draws in executor.state.draws().items()}

    def on_host(self) -> AbstractContextManager[Any]:
        """Return a context in which the executors' state can be read and changed."""
        return nullcontext()

    @abstractmethod
    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        """Begin an episode in the first `used` worlds, and return their observations."""

    @abstractmethod
    def step(self, actions: Any, playing: Bools) -> StepResult:
        """Step the worlds that are still playing. Both arguments have one entry for each world in use."""

    @abstractmethod
    def motion(self, used: int) -> Floats:
        """Return the (used, n) positions and velocities. `n` is 0 if the simulator does not expose them."""

    @abstractmethod
    def solver_faults(self, used: int) -> list[str | None]:
        """Return the solver's warning for each world in use, or `None` for a world without a warning."""

    def start(self) -> Start | None:
        """Return the first world's MuJoCo model and the violations of its pose, or `None` on other simulators."""
        return None

    def scene(self, world: int) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        """Return a world's MuJoCo model and data for reading, or `None` on other simulators."""
        return None

    def render(self, world: int) -> Any:
        """Return an image of a world."""
        return self.env.render()

    def close(self) -> None:
        """Free the simulator, or leave it at its nominal values."""
        self.env.close()


def runner_for(
    factory: TaskFactory, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None
) -> EpisodeRunner:
    """Build a task with some shifts. A task that is not batched gets one world, whatever `num_worlds` is."""
    env = factory.make(shifts, num_worlds, seed, num_threads)
    return VectorRunner(env) if factory.is_batched else SingleRunner(env)


class VectorRunner(EpisodeRunner):
    """Runs a batched task (the fast path)."""

    def __init__(self, envs: Any) -> None:
        self.env, self._base, self.executors = envs, envs.unwrapped, executors_of(envs)
        self.num_worlds, self.horizon = envs.num_envs, envs.max_episode_steps
        self.action_space = envs.single_action_space
        self._has_begun = False

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        # The first reset must cover all worlds.
        mask = np.arange(self.num_worlds) < (used if self._has_begun else self.num_worlds)
        padded = seeds and [*seeds, *[0] * (self.num_worlds - used)]
        self._has_begun = True
        return by_world(self.env.reset(seed=padded, options={"reset_mask": mask, "shifts": pins})[0])[:used]

    def step(self, actions: Any, playing: Bools) -> StepResult:
        used, actions = len(playing), np.asarray(actions)
        paused, padded = np.ones(self.num_worlds, dtype=bool), np.zeros(self.env.action_space.shape, actions.dtype)
        paused[:used], padded[:used] = ~playing, actions
        pause_worlds(self.env, paused)
        observations, rewards, terminated, truncated, info = self.env.step_running(padded)
        diverged = info[DIVERGED] if DIVERGED in info else np.zeros(used, dtype=bool)
        ended, observations = terminated | truncated, by_world(observations)
        return StepResult(observations[:used], rewards[:used], terminated[:used], ended[:used], diverged[:used], info)

    def motion(self, used: int) -> Floats:
        whole = np.hstack([self._base.batch.bind("qpos")[:used], self._base.batch.bind("qvel")[:used]])
        # Leave out the joints that were added for backlash, so that the motion compares with the nominal one.
        model = self._base.task.model
        if (is_added := added_play_joints(model)).any():
            return np.delete(whole, np.append(model.jnt_qposadr[is_added], model.nq + model.jnt_dofadr[is_added]), 1)
        return whole

    def solver_faults(self, used: int) -> list[str | None]:
        counts = self._base.batch.warning[:used, :, 1]
        return [_mujoco_warning(row) for row in counts] if counts.any() else [None] * used

    def start(self) -> Start:
        model = self._base.get_model(0)
        return model, violations_of(model, self._base.batch.get_data(0))

    def scene(self, world: int) -> tuple[mujoco.MjModel, mujoco.MjData]:
        return self._base.get_model(world), self._base.get_data(world)

    def render(self, world: int) -> Any:
        return self._base.render_worlds([world])[0]


class SingleRunner(EpisodeRunner):
    """Runs any Gymnasium environment as one world."""

    _seed: int | None = None

    def __init__(self, env: Any) -> None:
        self.env, self.action_space, self.executors = env, env.action_space, executors_of(env)
        self.horizon = env.spec and env.spec.max_episode_steps

    @cached_property
    def _owner(self) -> Any:
        """The `ModelOwner`, or `None` if the task is not a MuJoCo task."""
        return find_owner(self.env.unwrapped)

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        options = {"shifts": {label: rows[0] for label, rows in pins.items()}} if pins else None
        self._seed = repeatable_seed(self.env.unwrapped, seeds[0] if seeds else None, self._seed)
        return [self.env.reset(seed=self._seed, options=options)[0]]

    def step(self, actions: Any, playing: Bools) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        flags = np.array([[terminated], [terminated or truncated], [info.get(DIVERGED, False)]], dtype=bool)
        return StepResult([observation], np.array([float(reward)]), flags[0], flags[1], flags[2], info)

    def motion(self, used: int) -> Floats:
        data = self._owner and self._owner.data
        return np.zeros((1, 0)) if data is None else np.concatenate([data.qpos, data.qvel])[None]

    def solver_faults(self, used: int) -> list[str | None]:
        data = self._owner and self._owner.data
        return [None if data is None else _mujoco_warning(data.warning.number)]

    def start(self) -> Start | None:
        return self._owner and (self._owner.model, violations_of(self._owner.model, self._owner.data))

    def scene(self, world: int) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        return self._owner and (self._owner.model, self._owner.data)


class ManualRunner(EpisodeRunner):
    """Runs a simulator that has no task, with a `Randomizer` and a stepper. Its worlds may differ from each other."""

    interchangeable = False

    def __init__(self, randomizer: Randomizer, stepper: Stepper) -> None:
        self._randomizer, self._loop, self._stepper = randomizer, loop_of(randomizer), stepper
        self.executors, self.num_worlds = [self._loop.executor], self._loop.num_worlds
        self.action_space = Box(-1.0, 1.0, (stepper.num_actions,), np.float64)
        scatter = self.executor.backend.scatter
        self._take_overflows: Callable[[], Bools] = scatter.take_overflows if scatter else self._no_overflows
        self._seed = 0

    def _no_overflows(self) -> Bools:
        return np.zeros(self.num_worlds, dtype=bool)

    def on_host(self) -> AbstractContextManager[Any]:
        return self._loop.on_host("the check")

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        self._seed = seeds[0] if seeds else self._seed
        self._take_overflows()
        self._randomizer.resample(seed=self._seed if seeds else None, pins=pins or None, state=self._stepper.state)
        self._stepper.reset(self._seed)
        self._randomizer.after_reset()
        return self.motion(used)

    def step(self, actions: Any, playing: Bools) -> StepResult:
        used, padded = len(playing), np.zeros((self.num_worlds, self._stepper.num_actions))
        padded[:used] = actions
        self._randomizer.step()
        self._stepper.step(padded)
        motion = self.motion(used)
        diverged = in_any(~np.isfinite(motion))
        return StepResult(motion, np.zeros(used), np.zeros(used, dtype=bool), diverged, diverged, {})

    def motion(self, used: int) -> Floats:
        return self._stepper.observe()[:used]

    def solver_faults(self, used: int) -> list[str | None]:
        fault = "the solver drops contacts or constraint rows because its buffers are full"
        return [fault if is_full else None for is_full in self._take_overflows()[:used].tolist()]

    def close(self) -> None:
        self._take_overflows()
        self._randomizer.restore()
        self._stepper.close()


def _mujoco_warning(counts: np.ndarray) -> str | None:
    return f"MuJoCo warns ({mujoco.mjtWarning(int(counts.nonzero()[0][0])).name})" if counts.any() else None
