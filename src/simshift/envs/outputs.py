"""Wrappers that hand a vector environment's results to a learner as float32 arrays or as Torch tensors."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from simshift.envs.layer import Options
from simshift.envs.sending import Sending, Step
from simshift.envs.vector_members import forwarded
from simshift.spec.errors import ShiftError, import_extra


def _mapped(function: Any, tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _mapped(function, part) for key, part in tree.items()}
    return tuple(_mapped(function, part) for part in tree) if isinstance(tree, tuple) else function(tree)


def _as_float32(values: Any) -> Any:
    return values.astype(np.float32) if getattr(values, "dtype", None) == np.float64 else values


def _float32_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _float32_space(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_float32_space, space))
    if isinstance(space, spaces.Box) and space.dtype == np.float64:
        with np.errstate(over="ignore"):
            return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return space


class AsFloat32(VectorWrapper, Sending):
    """Returns float64 observations and rewards as float32, `info["final_obs"]` included."""

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise ShiftError(f"{type(self).__name__} needs a vector environment, got {type(envs).__name__}")
        super().__init__(envs)
        self.single_observation_space = _float32_space(envs.single_observation_space)
        self.observation_space = batch_space(self.single_observation_space, envs.num_envs)

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, name)

    @property
    def spec(self) -> None:  # type: ignore[override]
        """Always `None`, because the inner environment's spec would rebuild it without this wrapper."""
        return None

    def convert(self, values: Any) -> Any:
        """Convert an array, or a dict or tuple of arrays."""
        return _mapped(_as_float32, values)

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Reset the worlds, and convert their observations."""
        observations, info = self.env.reset(seed=seed, options=options)
        return self.convert(observations), info

    def step(self, actions: Any) -> Step:
        """Step the worlds, and convert their results."""
        *arrays, info = self.env.step(actions)
        observations, rewards, terminated, truncated = map(self.convert, arrays)
        for world in np.flatnonzero(info.get("_final_obs", ())):
            info["final_obs"][world] = self.convert(info["final_obs"][world])
        return observations, rewards, terminated, truncated, info


class AsTorch(AsFloat32):
    """Takes actions as Torch tensors, and returns tensors, in float32. Only `final_obs` is converted in `info`.

    On the CPU, a tensor shares the memory of its array, and no later step writes to that memory.

    Args:
        device: The device of the returned tensors.
    """

    def __init__(self, envs: VectorEnv, device: Any = "cpu") -> None:
        super().__init__(envs)
        self.device = _torch().device(device)

    def convert(self, values: Any) -> Any:
        """Convert an array, or a dict or tuple of arrays."""
        return _mapped(lambda part: _torch().as_tensor(_as_float32(part), device=self.device), values)

    def step(self, actions: Any) -> Step:
        """Step the worlds on actions that are tensors or arrays, and convert their results."""
        return super().step(_mapped(lambda own: own.numpy(force=True) if hasattr(own, "numpy") else own, actions))


def _torch() -> Any:
    return import_extra("torch", "torch")
