"""Gymnasium's v4 and v5 MuJoCo tasks, written over arrays. Tests check each against its original, within 1e-9."""

from typing import Any

import gymnasium

from simshift.tasks.gymnasium import v4
from simshift.tasks.gymnasium.arms import Pusher, Reacher
from simshift.tasks.gymnasium.base import GymnasiumTask
from simshift.tasks.gymnasium.humanoids import Humanoid, HumanoidStandup
from simshift.tasks.gymnasium.pendulums import InvertedDoublePendulum, InvertedPendulum
from simshift.tasks.gymnasium.runners import Ant, HalfCheetah, Hopper, Swimmer, Walker2d
from simshift.tasks.stock_wrappers import TRANSPARENT

_TASKS: dict[str, type[GymnasiumTask]] = {
    "ant_v5": Ant,
    "half_cheetah_v5": HalfCheetah,
    "hopper_v5": Hopper,
    "humanoid_v5": Humanoid,
    "humanoidstandup_v5": HumanoidStandup,
    "inverted_double_pendulum_v5": InvertedDoublePendulum,
    "inverted_pendulum_v5": InvertedPendulum,
    "pusher_v5": Pusher,
    "reacher_v5": Reacher,
    "swimmer_v5": Swimmer,
    "walker2d_v5": Walker2d,
    "ant_v4": v4.Ant,
    "half_cheetah_v4": v4.HalfCheetah,
    "hopper_v4": v4.Hopper,
    "humanoid_v4": v4.Humanoid,
    "humanoidstandup_v4": v4.HumanoidStandup,
    "inverted_double_pendulum_v4": v4.InvertedDoublePendulum,
    "inverted_pendulum_v4": v4.InvertedPendulum,
    "reacher_v4": v4.Reacher,
    "swimmer_v4": v4.Swimmer,
    "walker2d_v4": v4.Walker2d,
}


def batched_task_for(env: gymnasium.Env[Any, Any]) -> GymnasiumTask | None:
    """Return the batched form of a built-in Gymnasium task.

    Return `None` for any other task, and for a task that has additional wrappers or renders to a window.
    """
    task_class = _TASKS.get(type(env.unwrapped).__module__.removeprefix("gymnasium.envs.mujoco."))
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if type(layer) not in TRANSPARENT:
            return None
        layer = layer.env
    return task_class(env) if task_class and env.render_mode != "human" else None
