"""`BatchedTask`: a task written over arrays, for the fast path."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simshift.core.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    import gymnasium
    import mujoco

    from simshift.tasks.worlds import Worlds

Info = dict[str, np.ndarray]


class WorldRandom:
    """Random numbers for the worlds that are being reset. Each world has its own generator.

    World `i` gets the numbers that `np_random` gives a single environment after `reset(seed=seed + i)`.

    Attributes:
        generators: The generator of each of these worlds. Use them for other distributions.
    """

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self.generators = generators

    def uniform(self, low: float, high: float, size: int) -> Floats:
        """Return uniform numbers with shape (worlds, size)."""
        # This equals `Generator.uniform`, but does not repeat its argument checks for each world.
        return np.asarray(low + np.subtract(high, low) * np.array([rng.random(size) for rng in self.generators]))

    def standard_normal(self, size: int) -> Floats:
        """Return standard normal numbers with shape (worlds, size)."""
        return np.array([generator.standard_normal(size) for generator in self.generators])


class BatchedTask(ABC):
    """The observation, reward, termination and reset of a MuJoCo task, for all worlds at once.

    Pass an instance to `make_robust_vec`. Each method gets `sim`, whose attributes are `MjData`'s fields
    with a leading world axis: `sim.qpos`, `sim.xpos`, `sim.sensordata`. It also has `sim.dt`, the length
    of a control step in each world, and `sim.parameter("body_mass")` for shifted model fields.
    `sim.set_parameter` changes a parameter in some worlds until their episodes end.

    An observation that is one array may have named parts, which a shift's `keys` can pick. Give the task an attribute
    `observation_parts` that maps each name to its positions. List in `unmeasured_parts` the names that noise and delay
    must leave alone by default, such as a command. If shifts change the actions, `sim.policy_actions` holds in `act`
    what the policy returned, and otherwise it is `None`.

    Attributes:
        model: The nominal model.
        model_path: The MJCF of `model`. With it, simshift can compile the model again for a delay, a lag, uneven
            ground or a scaled mesh, and then replaces `model`.
        frame_skip: The number of physics steps in one control step.
        max_episode_steps: The number of steps after which an episode is truncated. `make_robust_vec` can override it.
        needs_contact_forces: Whether the task reads `sim.cfrc_ext`, which takes extra work.
        observation_space: The space of one world. The default is an unbounded box that fits the output of `observe`.
        action_space: The space of one world. The default is the actuators' control ranges.
    """

    model: "mujoco.MjModel"
    model_path: "str | os.PathLike[str] | None" = None
    frame_skip: int = 1
    max_episode_steps: int | None = None
    needs_contact_forces: bool = False
    observation_space: "gymnasium.spaces.Space[Any] | None" = None
    action_space: "gymnasium.spaces.Space[Any] | None" = None

    @abstractmethod
    def reset(self, sim: "Worlds", worlds: Ints, random: WorldRandom) -> None:
        """Write the start state of `worlds`. They have the model's default state when this is called."""

    @abstractmethod
    def observe(self, sim: "Worlds") -> Any:
        """Return the observations: an array with shape (worlds, ...), or a dict of such arrays.

        If a dict has the key `"actor"`, that entry is what the policy measures. The named parts lie in it, noise and
        delay change only it by default, and a study gives it to the policy. The other entries may serve a critic.
        """

    @abstractmethod
    def reward(self, sim: "Worlds", actions: np.ndarray) -> Floats | tuple[Floats, Info]:
        """Return the rewards of the last step, with shape (worlds,), or a pair of rewards and arrays for `info`."""

    def terminated(self, sim: "Worlds") -> Bools:
        """Return a mask of the worlds that have reached a terminal state. By default no world terminates."""
        return np.zeros(len(sim.qpos), dtype=bool)

    def act(self, sim: "Worlds", actions: np.ndarray) -> None:
        """Apply the actions just before the physics runs. By default they are written to `sim.ctrl`."""
        sim.ctrl[:] = actions

    def before_physics_step(self, sim: "Worlds", step: int) -> None:
        """Run before each physics step, such as for a motor model. `step` counts from 0 within the control step.

        A task that defines this method runs more slowly, because the physics then stops for Python at every step.
        """
        return

    @property
    def acts_in_physics_steps(self) -> bool:
        """Whether `before_physics_step` is called. By default it is called if the task's class defines it."""
        return type(self).before_physics_step is not BatchedTask.before_physics_step

    def reset_info(self, sim: "Worlds") -> Info:
        """Return arrays for the `info` of a reset."""
        return {}
