"""One environment, or a vector of them, as signal shifts see it."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from simshift.core.arrays import Floats, Ints
from simshift.envs.layer import Layer, stack_of
from simshift.envs.observation_parts import observation_parts
from simshift.envs.step_length import known_step_length, step_length
from simshift.tasks.batched_task import BatchedTask

_MAZE_AGENTS = ("point_env", "ant_env")


def _goal_offset(task: Any) -> Floats | None:
    agent = next((getattr(task, name) for name in _MAZE_AGENTS if hasattr(task, name)), None)
    return None if agent is None else np.asarray(getattr(task, "goal", (0.0, 0.0)))[:2] - agent.data.qpos[:2]


def _parts(env: Any) -> dict[str, Ints]:
    """Return the named parts of the observation. The search stops at a wrapper that changes the observation's shape."""
    for layer in stack_of(env):
        if layer.observation_space.shape != env.observation_space.shape:
            break
        # Look in the first member of a vector environment, or else in the layer, its `BatchedTask` and its template.
        if members := vars(layer).get("envs"):
            return _parts(members[0])
        for holder in (layer, vars(layer).get("task"), vars(layer).get("template")):
            if parts := observation_parts(holder):
                return parts
    return {}


def _task_of(env: Any) -> Any:
    return vars(list(stack_of(env))[-1]).get("task")


def _unmeasured_parts(env: Any) -> Sequence[str]:
    return getattr(_task_of(env), "unmeasured_parts", ())


class SingleTask:
    """A Gymnasium environment as one world."""

    num_worlds = 1

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env, self.observation_space, self.action_space = env, env.observation_space, env.action_space

    def control_steps(self, *, infer: bool) -> Floats | None:
        length = step_length(self._env, infer=infer)
        return None if length is None else np.array([length], dtype=np.float64)

    def goal_offsets(self) -> Floats | None:
        offset = _goal_offset(self._env.unwrapped)
        return None if offset is None else offset[None]

    def observation_parts(self) -> dict[str, Ints]:
        return _parts(self._env)

    def unmeasured_parts(self) -> Sequence[str]:
        return _unmeasured_parts(self._env)

    def has_actor(self) -> bool:
        return isinstance(_task_of(self._env), BatchedTask)


class VectorTask:
    """A vector environment. If it lacks an attribute, its members (the single environments inside) are asked."""

    def __init__(self, envs: VectorEnv) -> None:
        self._envs, self.num_worlds = envs, envs.num_envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def members_have(self, name: str) -> Any:
        """Return the unwrapped vector environment if it has `call` and all its members have `name`, or else `None`."""
        base: Any = self._envs.unwrapped
        if isinstance(base, Layer):
            return None
        # Check first, because reading a missing attribute ends the workers of an AsyncVectorEnv.
        return base if hasattr(base, "call") and all(base.call("has_wrapper_attr", name)) else None

    def observation_parts(self) -> dict[str, Ints]:
        return _parts(self._envs)

    def unmeasured_parts(self) -> Sequence[str]:
        return _unmeasured_parts(self._envs)

    def has_actor(self) -> bool:
        return isinstance(_task_of(self._envs), BatchedTask)

    def of_members(self, name: str) -> tuple[Any, ...] | None:
        """Return an attribute of each member, or `None` if they lack it or there are no members."""
        base = self.members_have(name)
        return None if base is None else base.get_attr(name)

    def control_steps(self, *, infer: bool) -> Floats | None:
        base: Any = self._envs.unwrapped
        lengths: Any
        if hasattr(base, "map_members"):
            lengths = base.map_members(step_length, infer=infer)
        elif isinstance(base, SyncVectorEnv) and not isinstance(base, Layer):
            lengths = [step_length(member, infer=infer) for member in base.envs]
        elif (lengths := getattr(base, "dt", None)) is None:
            if self.members_have("_step_length"):
                lengths = base.call("_step_length", infer=infer)
            else:
                lengths = self.of_members("dt") or (known_step_length(base) if infer else None)
        if lengths is None or (isinstance(lengths, list | tuple) and None in lengths):
            return None
        return np.broadcast_to(np.array(lengths, dtype=np.float64), self.num_worlds)

    def goal_offsets(self) -> Floats | None:
        if not any(self.members_have(name) for name in _MAZE_AGENTS):
            return None
        goals = self.of_members("goal") or np.zeros((self.num_worlds, 2))
        return np.array(
            [goal[:2] - data.qpos[:2] for goal, data in zip(goals, self.of_members("data") or (), strict=True)]
        )
