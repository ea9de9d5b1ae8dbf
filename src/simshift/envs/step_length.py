"""How many seconds one call of an environment's `step` simulates."""

import inspect
from numbers import Real
from typing import Any

import gymnasium
from gymnasium.wrappers import MaxAndSkipObservation

from simshift.backends.private_code import stock_class

# Gymnasium-Robotics' mazes and its kitchen hold the simulated task under one of these names.
_INNER_TASKS = ("point_env", "ant_env", "robot_env")
# Gymnasium has this wrapper from version 1.4 on.
_REPEAT_ACTION: Any = getattr(gymnasium.wrappers, "RepeatAction", ())


def step_length(env: Any, *, infer: bool) -> float | None:
    """Return the length of a step of a single environment, or `None` if it is unknown.

    The length is the outermost attribute `dt`, times the repeats of Gymnasium's frame-skipping wrappers around it.
    With `infer`, the well-known tasks that have no `dt` are recognised too.
    """
    repeats = 1
    while (length := _number(getattr(env, "dt", None))) is None and isinstance(env, gymnasium.Wrapper):
        if isinstance(env, _REPEAT_ACTION):
            repeats *= env.num_repeats
        elif isinstance(env, MaxAndSkipObservation):
            repeats *= env._skip
        env = env.env
    if length is None and infer:
        length = known_step_length(getattr(env, "unwrapped", env))
    return None if length is None else length * repeats


def known_step_length(task: Any) -> float | None:
    """Return the length of a step of a well-known task that has no `dt`, or `None` for any other."""
    if stock_class(task, "gymnasium.envs.classic_control.cartpole"):
        return float(task.tau)
    if stock := stock_class(task, "gymnasium.envs.box2d."):
        return 1 / float(vars(inspect.getmodule(stock))["FPS"])
    for name in _INNER_TASKS:
        if hasattr(task, name):
            return _number(getattr(getattr(task, name), "dt", None))
    # This is robosuite's name for `dt`.
    return _number(getattr(task, "control_timestep", None))


def _number(length: Any) -> float | None:
    length = length() if inspect.ismethod(length) else length
    length = length.item() if getattr(length, "size", None) == 1 else length
    return float(length) if isinstance(length, Real) and float(length) > 0 else None
