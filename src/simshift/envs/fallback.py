"""The vector environment for tasks that cannot run on `mujoco.batch`. It steps single environments in turn."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import TimeLimit

from simshift.core.arrays import Floats, Ints
from simshift.envs.autoreset import check_none_waiting, refuse_torchrl
from simshift.envs.layer import Options, stack_of
from simshift.envs.resets import check_open, check_world, reset_mask, world_seeds
from simshift.envs.signal_tasks import VectorTask
from simshift.envs.vector_members import WholeStack
from simshift.envs.wrapper import ONLY_WORLD
from simshift.spec.errors import ShiftError


class FallbackVectorEnv(WholeStack, SyncVectorEnv):
    """A `SyncVectorEnv` with the members of `RobustVectorEnv`. It checks each call before it changes any world."""

    envs: list[Any]

    def __init__(self, makers: Sequence[Callable[[], Any]], autoreset_mode: AutoresetMode) -> None:
        super().__init__(makers, autoreset_mode=autoreset_mode)
        self._was_reset = np.zeros(self.num_envs, dtype=bool)
        # A first reset of only some worlds shows zeros for the others.
        self._env_obs = list(iterate(self.observation_space, copy.deepcopy(self._observations)))

    @property
    def max_episode_steps(self) -> int | None:
        """The number of steps after which an episode is truncated."""
        limits = [layer._max_episode_steps for layer in stack_of(self.envs[0]) if isinstance(layer, TimeLimit)]
        return min(limits, default=None)

    @property
    def dt(self) -> Floats | None:
        """The length of a control step in each world, in seconds, or `None` if it is unknown."""
        return VectorTask(self).control_steps(infer=True)

    @property
    def frame_skip(self) -> Ints | None:
        """The number of physics steps in each world's control step, or `None` if it is unknown."""
        counts = VectorTask(self).of_members("frame_skip") or VectorTask(self).of_members("n_substeps")
        return None if counts is None else np.array(counts)

    def get_model(self, world: int) -> Any:
        """Return a copy of one world's MuJoCo model, with its shifted values."""
        return copy.copy(self._mujoco_of(world).model)

    def get_data(self, world: int) -> Any:
        """Return a copy of one world's MuJoCo state, with all derived quantities computed."""
        import mujoco

        owner = self._mujoco_of(world)
        data = copy.copy(owner.data)
        mujoco.mj_forward(owner.model, data)
        return data

    def _mujoco_of(self, world: int) -> Any:
        from simshift.backends.mujoco.model_owners import find_owner

        check_open(self)
        task = self.envs[check_world(world, self.num_envs)].unwrapped
        if (owner := find_owner(task)) is None:
            raise ShiftError(f"{type(task).__name__} has no MuJoCo model; its worlds are in unwrapped.envs")
        return owner

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. `options["shifts"]` pins draws."""
        check_open(self)
        refuse_torchrl(self.autoreset_mode)
        mask, seeds = reset_mask(options, self.num_envs), world_seeds(seed, self.num_envs)
        # SyncVectorEnv removes the mask from the dict that it is given, so pass a copy.
        options = {**(options or {}), "reset_mask": mask} if options else None
        if options and isinstance(pins := options.get("shifts"), Mapping):
            options["shifts"] = {label: _as_array(values) for label, values in pins.items()}
            for world in mask.nonzero()[0]:
                self.envs[world]._take_pins(options, ONLY_WORLD)
        result = super().reset(seed=seeds, options=options)
        self._was_reset |= mask
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step all worlds, and reset those that are due under the autoreset mode."""
        check_open(self)
        if not self._was_reset.all():
            raise gymnasium.error.ResetNeeded("call reset() on all worlds before the first step()")
        check_none_waiting(self.autoreset_mode, self._autoreset_envs)
        if self.action_space.shape and len(actions) != self.num_envs:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got {np.shape(actions)}")
        return super().step(actions)


def _as_array(pin: Any) -> Any:
    """Convert a pin once, so that each world only picks its row. The worlds reject a pin that is not numeric."""
    with suppress(TypeError, ValueError):
        return np.asarray(pin, dtype=np.float64)
    return pin
