"""`TaskFactory`: builds a task many times with different shifts. `check` and all studies use one."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium
import mujoco
from gymnasium.vector import AutoresetMode, VectorEnv

from simshift.backends.mujoco.versions import Batch
from simshift.envs.cards import make_from_card
from simshift.envs.layer import shifts_of
from simshift.envs.make import build_pipeline, make_robust_vec
from simshift.envs.user_tasks import find_user_task, name_of
from simshift.envs.vector import RobustVectorEnv
from simshift.formats.card import Card, load_card
from simshift.formats.robot_card import is_robot_card
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec
from simshift.tasks.batched_task import BatchedTask
from simshift.tasks.model_task import ModelTask, is_mjcf

_RESERVED_ARGUMENTS = ("env_id", "num_envs", "shifts", "seed", "num_threads", "autoreset_mode")


class TaskFactory(ABC):
    """Builds one task with any list of shifts."""

    @property
    @abstractmethod
    def is_batched(self) -> bool:
        """Whether `make` runs many worlds on the fast path."""

    @abstractmethod
    def make(self, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None) -> Any:
        """Return a vector environment with autoreset disabled if `is_batched`, and else a single environment."""


def is_named(task: Any) -> bool:
    """Return whether a task is given as a registered name or as a task card."""
    return isinstance(task, str | os.PathLike | Mapping) and not is_mjcf(task)


def describe_task(task: Any) -> tuple[Card, Any]:
    """Return a task's card. If the task is a Python object without a name, also return what builds it."""
    if isinstance(task, VectorEnv):
        raise ShiftError("simshift builds the worlds itself here; give it the task's name, or one environment")
    if isinstance(task, gymnasium.Env):
        if shifts_of(task):
            raise ShiftError("the environment has shifts already; give it without them, and them as the conditions")
        return Card(env_id=f"<{type(task.unwrapped).__name__}>"), partial(_copy_of, task)
    if isinstance(task, BatchedTask) or callable(task) or (isinstance(task, Mapping) and is_robot_card(task)):
        if name := name_of(task):
            return Card(env_id=name), None
        return Card(env_id=f"<{getattr(task, '__name__', type(task).__name__).strip('<>')}>"), task
    return load_card(task), None


def is_unnamed(card: Card) -> bool:
    """Return whether a card stands for a Python object, which another process cannot build from the card."""
    return card.env_id.startswith("<")


def task_factory(task: Any) -> TaskFactory | None:
    """Return the factory for a task in any of the forms that users give, or `None` for a bare simulator."""
    if is_named(task) or (isinstance(task, type) and issubclass(task, BatchedTask)):
        card, source = describe_task(task)
        return CardFactory(card, None, source)
    if is_mjcf(task) or isinstance(task, mujoco.MjModel | Batch):
        return BatchedFactory(partial(ModelTask, task.get_model(0) if isinstance(task, Batch) else task))
    if isinstance(task, BatchedTask):
        return BatchedFactory(lambda: task)
    if isinstance(task, VectorEnv):
        raise ShiftError("simshift builds the worlds itself here; give it the task's name, or one environment")
    if isinstance(task, gymnasium.Env):
        return EnvFactory(partial(_copy_of, task))
    return EnvFactory(task) if callable(task) else None


class CardFactory(TaskFactory):
    """Builds a registered task, as a task card describes it.

    Attributes:
        arguments: The arguments of `gymnasium.make`: the card's, and then `env_kwargs`.
    """

    def __init__(self, card: Card, env_kwargs: Mapping[str, Any] | None = None, source: Any = None) -> None:
        self._source = source
        self.card, self.arguments = card, card.arguments(env_kwargs)
        if taken := [key for key in _RESERVED_ARGUMENTS if key in self.arguments]:
            raise ShiftError(f"env_kwargs: {taken} are not arguments of the task; remove them")

    def _task(self) -> Any:
        """Return what `make_robust` takes. A built task is copied, because it keeps the state of its worlds."""
        given = self.card.env_id if self._source is None else self._source
        found = find_user_task(given)
        return _copy_of(found, {id(found.model): found.model}) if isinstance(found, BatchedTask) else given

    @cached_property
    def is_batched(self) -> bool:
        with closing(make_robust_vec(self._task(), 1, num_threads=1, **self.arguments)) as envs:
            return isinstance(envs, RobustVectorEnv) and self.card.observation is None

    def make(self, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None) -> Any:
        if self.is_batched:
            return _make_vector(self._task(), shifts, num_worlds, seed, num_threads, **self.arguments)
        # Gymnasium's checker would repeat its warnings for each of many environments.
        return make_from_card(self.card, shifts, seed, self.arguments | {"disable_env_checker": True}, self._task())

    def make_single(self, shifts: Sequence[ShiftSpec], seed: int) -> gymnasium.Env[Any, Any]:
        """Return a single environment, even if the task has a batched form."""
        return make_from_card(self.card, shifts, seed, self.arguments, self._task())


class BatchedFactory(TaskFactory):
    """Builds the `BatchedTask` that `new_task` returns."""

    def __init__(self, new_task: Callable[[], BatchedTask]) -> None:
        self._new_task = new_task

    @property
    def is_batched(self) -> bool:
        return True

    def make(self, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None) -> Any:
        return _make_vector(self._new_task(), shifts, num_worlds, seed, num_threads)


class EnvFactory(TaskFactory):
    """Builds the Gymnasium environment that `new_env` returns. That environment must have no shifts."""

    def __init__(self, new_env: Callable[[], Any]) -> None:
        self._new_env = new_env

    @property
    def is_batched(self) -> bool:
        return False

    def make(self, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None) -> Any:
        env = self._new_env()
        if not isinstance(env, gymnasium.Env):
            raise ShiftError(f"the function must return a Gymnasium environment, got {type(env).__name__}")
        if shifts_of(env):
            raise ShiftError(
                "the environment has shifts already; give it without shifts, and the shifts as the second argument"
            )
        return build_pipeline(env, shifts, seed)


def _make_vector(
    task: Any, shifts: Sequence[ShiftSpec], num_worlds: int, seed: int, num_threads: int | None, **arguments: Any
) -> Any:
    mode = AutoresetMode.DISABLED
    return make_robust_vec(task, num_worlds, shifts, seed, num_threads=num_threads, autoreset_mode=mode, **arguments)


def _copy_of(env: Any, shared: dict[int, Any] | None = None) -> Any:
    try:
        return copy.deepcopy(env, shared)
    except Exception as error:
        raise ShiftError(f"the environment cannot be copied ({error}); give a function that makes it") from error
