"""Builds the environment that a task card describes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation

from simshift.envs.make import make_robust
from simshift.formats.card import Card, ObservationView
from simshift.spec.errors import ShiftError, unknown

Env = gymnasium.Env[Any, Any]
_LUMINANCE = np.array([0.299, 0.587, 0.114])


def make_from_card(
    card: Card, shifts: Any, seed: int | None, env_kwargs: Mapping[str, Any] | None, task: Any = None
) -> Env:
    """Make the card's task. The shifts act on the observation before the card's `observation` view transforms it."""
    env = make_robust(card.env_id if task is None else task, shifts, seed, **card.arguments(env_kwargs))
    view: ObservationView | None = card.observation
    if view is not None and (view.keys or view.relative_goal):
        env = _with_joined_keys(env, view)
    return _with_stacked_frames(env, view) if view is not None and (view.frames or view.gray) else env


def _with_joined_keys(env: Env, view: ObservationView) -> Env:
    space, keys = env.observation_space, view.keys or ["observation"]
    if not isinstance(space, spaces.Dict):
        raise ShiftError(
            f"task card.observation: 'keys' and 'relative_goal' need a dict, but the observation is {space}"
        )
    for key in [*keys, *(["observation", "desired_goal"] if view.relative_goal else [])]:
        if key not in space.spaces:
            raise ShiftError(f"task card.observation: {unknown('observation key', key, space.spaces)}")
    # The offset to the goal replaces the goal. If `keys` does not list the goal, the offset comes last.
    is_listed = "desired_goal" in keys
    join = partial(_join, keys, view.relative_goal and not is_listed, replaces_goal=view.relative_goal and is_listed)
    size = len(join({key: np.zeros(part.shape or ()) for key, part in space.items()}))
    return TransformObservation(env, join, spaces.Box(-np.inf, np.inf, (size,), np.float32))


def _join(
    keys: list[str], appends_offset: bool, observation: Mapping[str, Any], *, replaces_goal: bool = False
) -> np.ndarray:
    entries = {**observation, "desired_goal": _goal_offset(observation)} if replaces_goal else observation
    parts = [np.ravel(entries[key]) for key in keys]
    if appends_offset:
        parts.append(_goal_offset(observation))
    return np.concatenate(parts).astype(np.float32)


def _goal_offset(observation: Mapping[str, Any]) -> np.ndarray:
    """Return the goal minus the first features of the observation. On Fetch, those are the gripper's position."""
    goal = observation["desired_goal"][:3]
    return goal - observation["observation"][: len(goal)]


def _with_stacked_frames(env: Env, view: ObservationView) -> Env:
    shape, frames = env.observation_space.shape or (), view.frames or 1
    if len(shape) == 1 and not view.gray:
        return FlattenObservation(FrameStackObservation(env, frames, padding_type=view.padding))
    if len(shape) != 3 or shape[2] != 3:
        raise ShiftError(
            f"task card.observation: 'frames' needs a vector or RGB images, and 'gray' needs RGB images, but the "
            f"space is {env.observation_space}"
        )
    space = spaces.Box(0, 255, (frames * (1 if view.gray else 3), *shape[:2]), np.uint8)
    return TransformObservation(
        FrameStackObservation(env, frames, padding_type=view.padding), partial(_channels_first, view.gray), space
    )


def _channels_first(gray: bool, frames: np.ndarray) -> np.ndarray:
    # The cast truncates grey levels, as RobustRLlib does.
    planes = frames @ _LUMINANCE if gray else np.concatenate(np.moveaxis(frames, -1, 1))
    return planes.astype(np.uint8)
