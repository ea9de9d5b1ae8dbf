"""Keeps episodes independent of each other, even if the policy is random or has memory."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from gymnasium import Space

from simshift.analysis.mlp import MlpPolicy
from simshift.analysis.observations import numbers_of
from simshift.analysis.policies.actor import Actor, RandomPolicy
from simshift.analysis.policies.archive import Sb3Policy
from simshift.analysis.policies.onnx_model import OnnxPolicy
from simshift.analysis.policies.snapshot import Snapshot, global_states, seeded_globals, states_of
from simshift.spec.errors import ShiftError

Result = TypeVar("Result")


def is_pure(policy: Any) -> bool:
    """Return whether a policy is known to have no state, and to give an observation the same action in any batch."""
    return type(policy) is MlpPolicy or (type(policy) is OnnxPolicy and policy.ignores_batch_size)


class IsolatedPolicy:
    """Wraps a policy so that each of its episodes is independent of all other episodes.

    The constructor tries the policy on some observations, and raises `ShiftError` if it does not fit the task.

    Attributes:
        original: The policy as it was given.
        plays_alone: Whether it must play one episode at a time, with the global random generators seeded for each.
        is_repeatable: Whether it repeats its actions for the same observations. This is false only if the actions
            differ even after seeding and copying the policy.
    """

    def __init__(self, policy: Any, observations: Sequence[Any], action_space: Space[Any]) -> None:
        self.original, self._observations, self._space = policy, observations, action_space
        self.plays_alone, self.is_repeatable = callable(getattr(policy, "reset", None)), True
        self._is_trusted = is_pure(policy) or type(policy) in (RandomPolicy, Sb3Policy)
        self._needs_copies = False
        self._snapshot: Snapshot | None = None
        if not self._is_trusted:
            self._examine()

    def _examine(self) -> None:
        # Try a copy, so that the original keeps the state in which it was given.
        actor, generators = None, list[Any]()
        with suppress(Exception), seeded_globals(0):
            snapshot = Snapshot(self.original)
            trial, copied_generators = snapshot.copy(0)
            actor = self._actor(trial)
            self._snapshot, generators = snapshot, copied_generators
        actor, before = actor or self._actor(self.original), states_of(generators)
        self._expected, draws_globally = self._trace(actor)
        self.plays_alone |= draws_globally
        if not _agree(self._expected, self._trace(actor)[0]) or states_of(generators) != before:
            self._use_copies()

    def _use_copies(self) -> None:
        self.plays_alone, self._needs_copies = True, self._snapshot is not None
        self.is_repeatable = self._needs_copies and _agree(
            *(self._trace(self._actor(self.for_episode(0)))[0] for _ in range(2))
        )

    def _actor(self, policy: Any) -> Actor:
        with seeded_globals(0):
            return Actor(policy, self._observations[0], self._space)

    def _trace(self, actor: Actor) -> tuple[np.ndarray, bool]:
        """Return the actions for the trial observations, and whether the policy drew from a global generator."""
        with seeded_globals(0):
            before = global_states()
            actor.begin([0])
            try:
                actions = [numbers_of(actor.act([observation], [0])[0]) for observation in self._observations]
            except ShiftError:
                raise
            except Exception as error:
                raise ShiftError(f"it does not fit this task: it raised {error!r}") from error
            return np.concatenate(actions), global_states() != before

    def for_episode(self, seed: int) -> Any:
        """Return the object that plays the episode with this seed."""
        return self._snapshot.copy(seed)[0] if self._needs_copies and self._snapshot else self.original

    def supervise(self, play: Callable[[], Result]) -> Result:
        """Call `play`. If that reveals new memory or randomness in the policy, isolate it and call `play` again."""
        if self._is_trusted or self._needs_copies or not self.is_repeatable:
            return play()
        generators = self._snapshot.generators if self._snapshot else []
        with seeded_globals(0):
            global_before, before = global_states(), states_of(generators)
            result = play()
            drew_globally = global_states() != global_before
        if states_of(generators) != before or not _agree(self._expected, self._trace(self._actor(self.original))[0]):
            self._use_copies()
        elif drew_globally and not self.plays_alone:
            self.plays_alone = True
        else:
            return result
        return self.supervise(play)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare with a tolerance, because rounding may depend on the memory address of a copy's weights."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=1e-7)
