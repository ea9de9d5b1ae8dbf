"""Calls a user's policy on many worlds, whether it takes one observation or a batch."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.spec.errors import ShiftError


class RandomPolicy:
    """The built-in policy `random`: samples of the action space, from each episode's own seed."""

    digest = "random"


class Actor:
    """A policy that is known to fit a task's spaces.

    Attributes:
        stateful: Whether the policy has `reset`, and so must see one episode at a time.
    """

    def __init__(self, policy: Any, observation: Any, action_space: Space[Any]) -> None:
        self.policy, self._space = policy, action_space
        self.stateful = callable(getattr(policy, "reset", None))
        # One at a time unless told otherwise: obs[0] means another thing in a batch, and raises no error.
        declared = bool(getattr(policy, "batched", False))
        problems = []
        for self._batched in (True,) if declared else (False, True):
            # Two, because a batch of one can pass for a single observation with an axis too many.
            count = 2 if self._batched and not self.stateful else 1
            try:
                self.begin(range(count))
                self.act([observation] * count, range(count))
                return
            except Exception as error:
                problems.append(error)
        cause = problems[0] if isinstance(problems[0], ShiftError) else f"it raised {problems[0]!r}"
        raise ShiftError(f"it does not fit this task: {cause}") from problems[0]

    def begin(self, seeds: Sequence[int]) -> None:
        """Begin an episode for each of these seeds."""
        if self.stateful:
            self.policy.reset()
        if isinstance(self.policy, RandomPolicy):
            self._samplers = [copy.deepcopy(self._space) for _ in seeds]
            for sampler, seed in zip(self._samplers, seeds, strict=True):
                # Not the seed itself, from which the task draws the same numbers.
                sampler.seed(int(np.random.SeedSequence([seed, 1]).generate_state(1)[0]))

    def act(self, observations: Sequence[Any] | np.ndarray, episodes: Sequence[int] | np.ndarray) -> Any:
        """Return an action for each observation. `episodes` says to which of those begun each belongs."""
        actions: Any
        if isinstance(self.policy, RandomPolicy):
            actions = [self._samplers[episode].sample() for episode in episodes]
        elif self._batched:
            actions = self._call(_stack(observations))
        else:
            actions = [self._call(observation) for observation in observations]
        if self._space.shape is None:
            return actions
        actions = np.asarray(actions)
        if actions.shape != (len(observations), *self._space.shape):
            raise ShiftError(f"its action has shape {actions.shape[1:]}, but the task's has {self._space.shape}")
        if isinstance(self._space, Box):
            if not np.isfinite(actions).all():
                raise ShiftError("it returned an action that is not finite")
        elif outside := [action for action in actions if action not in self._space]:
            raise ShiftError(f"its action {outside[0]} is not in {self._space}")
        return actions

    def _call(self, observation: Any) -> Any:
        policy, predicts = self.policy, hasattr(self.policy, "predict")
        result = policy.predict(observation, deterministic=True) if predicts else policy(observation)
        if self._space.shape is None:
            return copy.deepcopy(result)
        if isinstance(result, tuple) and len(result) == 2 and (predicts or np.ndim(result[0]) or result[1] is None):
            result = result[0]
        # A copy: a policy may write each action into the same array.
        return np.asarray(result).copy()


def _stack(observations: Sequence[Any] | np.ndarray) -> Any:
    if isinstance(observations[0], dict):
        return {key: _stack([observation[key] for observation in observations]) for key in observations[0]}
    return np.asarray(observations)
