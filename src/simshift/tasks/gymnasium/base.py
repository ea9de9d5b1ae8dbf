"""The base class and helper functions for the batched forms of Gymnasium's tasks."""

import inspect
from types import SimpleNamespace
from typing import Any, cast

import gymnasium
import mujoco
import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.tasks.batched_task import BatchedTask, WorldRandom
from simshift.tasks.worlds import Worlds


class GymnasiumTask(BatchedTask):
    """A batched task that takes its model, spaces and arguments from an instance of the original task.

    Attributes:
        template: The instance of the original task.
        args: The arguments of its constructor, including the defaults.
    """

    # Whether the noise on the start velocities is Gaussian. Otherwise it is uniform.
    gaussian_velocities = False

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        assert env.spec is not None
        self.template = cast(Any, env.unwrapped)
        parameters = inspect.signature(type(self.template).__init__).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        self.args = SimpleNamespace(**{**defaults, **env.spec.kwargs})
        self.frame_skip, self.max_episode_steps = self.template.frame_skip, env.spec.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @property
    def model(self) -> mujoco.MjModel:
        return self.template.model

    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        scale, model = self.args.reset_noise_scale, self.model
        gaussian, positions = self.gaussian_velocities, model.nq
        # This single call gives the same numbers as the two calls in the original task.
        noise = random.uniform(-scale, scale, positions if gaussian else positions + model.nv)
        speeds = scale * random.standard_normal(model.nv) if gaussian else noise[:, positions:]
        sim.qpos[worlds] = self.template.init_qpos + noise[:, :positions]
        sim.qvel[worlds] = self.template.init_qvel + speeds

    def positions(self, sim: Worlds, hidden: int) -> Floats:
        """Return `qpos`. Omit the first `hidden` entries if the task excludes its position from the observation."""
        return sim.qpos[:, hidden if self.args.exclude_current_positions_from_observation else 0 :]


def squared_norms(values: np.ndarray) -> np.ndarray:
    """Return each world's sum of squares. It keeps the dtype, as the original tasks do for float32 actions."""
    return np.add.reduce((values * values).reshape(len(values), -1), 1)


def norms(values: Floats) -> Floats:
    """Return the length of each world's vector."""
    return np.sqrt(squared_norms(values))


def between(values: Floats, bounds: tuple[float, float]) -> Bools:
    """Return where `values` lie strictly inside `bounds`."""
    return (bounds[0] < values) & (values < bounds[1])


def clipped(values: Floats, low: float, high: float) -> Floats:
    """Like `np.clip`, with less overhead."""
    return np.minimum(np.maximum(values, low), high)


def per_body(values: Floats) -> Floats:
    """Flatten a (worlds, bodies, n) field, without the world body."""
    return values[:, 1:].reshape(len(values), -1)
