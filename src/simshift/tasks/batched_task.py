"""`BatchedTask`: a task written over arrays, for the fast path."""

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
    """Draws for the worlds that are being reset, each from its own generator.

    World `i` gets the numbers that `np_random` gives a single environment after `reset(seed=seed + i)`.

    Attributes:
        generators: One for each of these worlds, for any other kind of draw.
    """

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self.generators = generators

    def uniform(self, low: float, high: float, size: int) -> Floats:
        """Return (worlds, size) uniform numbers."""
        # What `Generator.uniform` computes, without its checks for each world.
        return np.asarray(low + np.subtract(high, low) * np.array([own.random(size) for own in self.generators]))

    def standard_normal(self, size: int) -> Floats:
        """Return (worlds, size) standard normal numbers."""
        return np.array([generator.standard_normal(size) for generator in self.generators])


class BatchedTask(ABC):
    """The observation, reward, termination and reset of a MuJoCo task, for all worlds at once.

    Pass an instance to `make_robust_vec`. Each method gets `sim`, whose attributes are `MjData`'s fields
    with a leading world axis: `sim.qpos`, `sim.xpos`, `sim.sensordata`. It also has `sim.dt`, the length
    of a control step in each world, and `sim.parameter("body_mass")` for shifted model fields.

    Attributes:
        model: The nominal model.
        frame_skip: Physics steps in one control step.
        max_episode_steps: When episodes are truncated, unless `make_robust_vec` is told otherwise.
        needs_contact_forces: Whether the task reads `sim.cfrc_ext`, which takes extra work.
        observation_space: One world's; by default an unbounded box of what `observe` returns.
        action_space: One world's; by default the actuators' control ranges.
    """

    model: "mujoco.MjModel"
    frame_skip: int = 1
    max_episode_steps: int | None = None
    needs_contact_forces: bool = False
    observation_space: "gymnasium.spaces.Space[Any] | None" = None
    action_space: "gymnasium.spaces.Space[Any] | None" = None

    @abstractmethod
    def reset(self, sim: "Worlds", worlds: Ints, random: WorldRandom) -> None:
        """Write the start state of `worlds`, which hold the model's default state."""

    @abstractmethod
    def observe(self, sim: "Worlds") -> np.ndarray:
        """Return (worlds, ...) observations."""

    @abstractmethod
    def reward(self, sim: "Worlds", actions: np.ndarray) -> Floats | tuple[Floats, Info]:
        """Return the (worlds,) rewards of the step just taken, alone or with arrays for `info`."""

    def terminated(self, sim: "Worlds") -> Bools:
        """Return which worlds have reached a terminal state. By default none."""
        return np.zeros(len(sim.qpos), dtype=bool)

    def act(self, sim: "Worlds", actions: np.ndarray) -> None:
        """Apply the actions just before the physics runs. By default they are the controls."""
        sim.ctrl[:] = actions

    def reset_info(self, sim: "Worlds") -> Info:
        """Return arrays for the `info` of a reset."""
        return {}
