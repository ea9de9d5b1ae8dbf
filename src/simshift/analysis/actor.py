"""Calls a user's policy on many worlds, whether it takes one observation or a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.spec.errors import ShiftError


class Actor:
    """A policy that is known to fit a task's spaces.

    Attributes:
        stateful: Whether the policy has `reset`, and so must see one episode at a time.
    """

    def __init__(self, policy: Any, observation: Any, action_space: Space[Any]) -> None:
        self._policy, self._space = policy, action_space
        self.stateful = callable(getattr(policy, "reset", None))
        self.reset()
        # One at a time unless told otherwise: obs[0] means another thing in a batch, and raises no error.
        declared = bool(getattr(policy, "batched", False))
        problems = []
        for self._batched in (True,) if declared else (False, True):
            try:
                self.act([observation])
                return
            except Exception as error:
                problems.append(error)
        cause = problems[0] if isinstance(problems[0], ShiftError) else f"it raised {problems[0]!r}"
        raise ShiftError(f"it does not fit this task: {cause}") from problems[0]

    def reset(self) -> None:
        """Tell a stateful policy that an episode begins."""
        if self.stateful:
            self._policy.reset()

    def act(self, observations: Sequence[Any] | np.ndarray) -> Any:
        """Return an action for each observation."""
        if self._batched:
            actions = self._call(_stack(observations))
        else:
            actions = [self._call(observation) for observation in observations]
        if self._space.shape is None:
            return actions
        actions = np.asarray(actions)
        if actions.shape != (len(observations), *self._space.shape):
            raise ShiftError(
                f"its action has shape {actions.shape[1:]}, but the task's has {self._space.shape}"
            )
        if isinstance(self._space, Box) and not np.isfinite(actions).all():
            raise ShiftError("it returned an action that is not finite")
        return actions

    def _call(self, observation: Any) -> Any:
        policy = self._policy
        result = (
            policy.predict(observation, deterministic=True)
            if hasattr(policy, "predict")
            else policy(observation)
        )
        with_state = isinstance(result, tuple) and len(result) == 2 and self._space.shape is not None
        return (
            result[0]
            if with_state and (hasattr(policy, "predict") or np.ndim(result[0]) or result[1] is None)
            else result
        )


def _stack(observations: Sequence[Any] | np.ndarray) -> Any:
    if isinstance(observations[0], dict):
        return {key: _stack([observation[key] for observation in observations]) for key in observations[0]}
    return np.asarray(observations)
