"""Model owners. Each gives access to the MuJoCo model, and to a few other things, in one family of environments."""

from functools import cached_property
from typing import Any

import mujoco

from simshift.backends.mujoco.stability import Watch


class ModelOwner:
    """Finds the model in an object with `model` and `data`, such as a Gymnasium task or a Gymnasium-Robotics robot.

    Attributes:
        task: The object that owns the model.
        rebuilder: The object and the method that compile a new model during a reset, or `None`.
        splits_steps: Whether a step reuses results of the previous step, and so would miss a write between the two.
        starts_from_model: Whether a reset starts near a pose that the model defines, as far as is known.
    """

    rebuilder: tuple[Any, str] | None = None
    splits_steps = False
    starts_from_model = True

    def __init__(self, env: Any) -> None:
        self.env = self.task = env

    @property
    def model(self) -> mujoco.MjModel:
        return self.task.model

    @property
    def data(self) -> mujoco.MjData | None:
        return self.task.data

    @cached_property
    def watch(self) -> Watch:
        """The object that detects whether `data` has diverged."""
        return Watch()

    @property
    def substeps_attribute(self) -> str | None:
        """The task's attribute that holds the number of physics steps in a control step."""
        return next((name for name in ("frame_skip", "n_substeps", "_n_sub_steps") if hasattr(self.task, name)), None)

    def observe(self) -> Any:
        """Return the observation of the current state, or `None` if the caller should use `_get_obs()`."""
        return None


class Maze(ModelOwner):
    """A Gymnasium-Robotics maze. The model belongs to its inner point or ant environment."""

    def __init__(self, env: Any) -> None:
        self.env, self.task = env, getattr(env, "point_env", None) or env.ant_env

    def observe(self) -> Any:
        inner = self.task._get_obs()
        return self.env._get_obs(inner[0] if isinstance(inner, tuple) else inner)


class DmControl(ModelOwner):
    """A dm_control environment, with or without Shimmy's wrapper."""

    splits_steps = True
    starts_from_model = False

    def __init__(self, env: Any) -> None:
        self.env, self.task = env, vars(env).get("_env", env)
        if hasattr(self.task, "_recompile_physics_and_update_observables"):
            self.rebuilder = (self.task, "_recompile_physics_and_update_observables")

    @property
    def model(self) -> mujoco.MjModel:
        return self.task.physics.model.ptr

    @property
    def data(self) -> mujoco.MjData:
        return self.task.physics.data.ptr

    def observe(self) -> Any:
        # dm_control computes the sensors of an episode's first observation with the actuators switched off.
        self.task.physics.after_reset()
        if self.rebuilder:
            self.task._observation_updater.reset(self.task.physics, self.task.random_state)
            return dict(self.task._observation_updater.get_observation())
        return None if self.task._flat_observation else dict(self.task.task.get_observation(self.task.physics))


class Robosuite(ModelOwner):
    """robosuite, whose `sim.model` and `sim.data` wrap MuJoCo's."""

    starts_from_model = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if hasattr(env, "_initialize_sim"):
            self.rebuilder = (env, "_initialize_sim")

    @property
    def model(self) -> mujoco.MjModel:
        return getattr(self.task.sim.model, "_model", self.task.sim.model)

    @property
    def data(self) -> mujoco.MjData:
        return getattr(self.task.sim.data, "_data", self.task.sim.data)


def find_owner(env: Any) -> ModelOwner | None:
    """Return the model owner for an unwrapped environment, or `None` if no MuJoCo model is found in it."""
    for owner_class in (Robosuite, Maze, ModelOwner, DmControl):
        try:
            owner = owner_class(env)
            if isinstance(owner.model, mujoco.MjModel) and isinstance(owner.data, mujoco.MjData):
                return owner
        except (AttributeError, TypeError):
            continue
    return None
