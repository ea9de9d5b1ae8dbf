"""Turns whatever the user wants checked into a function that puts it under a list of shifts."""

import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium

from simshift.adapters.registry import get_adapter
from simshift.analysis.check.lanes import EnvLanes, Lanes, LoopLanes, VectorLanes
from simshift.analysis.mjcf import ModelTask, is_mjcf
from simshift.engine.randomizer import Randomizer
from simshift.envs.cards import make_from_card
from simshift.envs.layer import shifts_of
from simshift.envs.make import build_pipeline, make_robust_vec
from simshift.envs.task import BatchedTask
from simshift.formats.card import Card, load_card
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec

# Takes the shifts, and how many lanes would be of use.
Opener = Callable[[Sequence[ShiftSpec], int], Lanes]
# The pipeline's seed. Each episode has one of its own as well.
_SEED = 0


def is_task(subject: Any) -> bool:
    """Whether it is a registered task's name, or a card."""
    return isinstance(subject, str | os.PathLike | Mapping) and not is_mjcf(subject)


def opener_for(subject: Any, data: Any, timestep: float, threads: int | None) -> Opener:
    """Return the function that builds `subject` with some shifts."""
    if is_task(subject):
        return card_opener(load_card(subject), None, threads)
    if (source := _mujoco_source(subject)) is not None:
        return lambda shifts, count: _batched(ModelTask(source), shifts, count, threads)
    if isinstance(subject, BatchedTask):
        return lambda shifts, count: _batched(subject, shifts, count, threads)
    if isinstance(subject, gymnasium.vector.VectorEnv):
        raise ShiftError("check builds the worlds itself; give it the task's name, or one environment")
    if isinstance(subject, gymnasium.Env):
        return lambda shifts, _: _wrapped(_copy_of(subject), shifts)
    if callable(subject):
        return lambda shifts, _: _wrapped(subject(), shifts)
    adapter = get_adapter(subject, data=data)
    return lambda shifts, _: LoopLanes(Randomizer(adapter, shifts, _SEED), adapter.motion(timestep))


def card_opener(card: Card, env_kwargs: Mapping[str, Any] | None, threads: int | None) -> Opener:
    """As `opener_for`, for a card with further arguments."""
    arguments = card.arguments(env_kwargs)
    with closing(make_robust_vec(card.env_id, 1, num_threads=1, **arguments)) as envs:
        is_fast = hasattr(envs, "step_running") and card.observation is None
    if is_fast:
        return lambda shifts, count: _batched(card.env_id, shifts, count, threads, **arguments)
    return lambda shifts, _: EnvLanes(make_from_card(card, shifts, _SEED, env_kwargs))


def _mujoco_source(subject: Any) -> Any:
    if is_mjcf(subject):
        return subject
    mujoco = sys.modules["mujoco"]
    if isinstance(subject, mujoco.batch.Batch):
        return subject.get_model(0)
    return subject if isinstance(subject, mujoco.MjModel) else None


def _batched(task: Any, shifts: Sequence[ShiftSpec], count: int, threads: int | None, **arguments: Any) -> Lanes:
    envs = make_robust_vec(task, count, shifts, _SEED, num_threads=threads, autoreset_mode="Disabled", **arguments)
    return VectorLanes(envs)


def _copy_of(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ShiftError(f"the environment cannot be copied ({error}); give a function that makes it") from error


def _wrapped(env: Any, shifts: Sequence[ShiftSpec]) -> Lanes:
    if not isinstance(env, gymnasium.Env):
        raise ShiftError(f"the function must return a Gymnasium environment, got {type(env).__name__}")
    if shifts_of(env):
        raise ShiftError("the environment has shifts already; give it without them, and them as the second argument")
    return EnvLanes(build_pipeline(env, shifts, _SEED))
