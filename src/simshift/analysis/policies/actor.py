"""Calls a user's policy on many worlds, and keeps its state. The policy may take one observation or a batch."""

import copy
import inspect
import sys
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.analysis.observations import stacked
from simshift.engine.signals.base import ACTOR
from simshift.spec.errors import ShiftError


class RandomPolicy:
    """The built-in policy `random`. It samples the action space with a generator that is seeded for each episode."""

    digest = "random"


class Actor:
    """Calls a policy. The constructor checks that the policy fits the task's spaces.

    Attributes:
        stateful: Whether the policy has `reset`, and so must see one episode at a time.
        batched: Whether it is given the observations of several worlds in one call.
        action_masks: Returns the actions that the task allows now, for a policy whose `predict` takes that argument.
    """

    action_masks: Callable[[], Any] | None = None

    def __init__(self, policy: Any, observation: Any, action_space: Space[Any]) -> None:
        self.policy, self._space = policy, action_space
        self.stateful = callable(getattr(policy, "reset", None))
        self._predicts = hasattr(policy, "predict")
        self._takes = _parameters(policy.predict) if self._predicts else set()
        if getattr(policy, "trained_actions", action_space) != action_space:
            raise ShiftError(f"it does not fit this task: it acts in {policy.trained_actions}, not {action_space}")
        # Try a single observation first, unless the policy declares `batched`. A policy for single observations may
        # accept a batch without an error, although obs[0] then has a different meaning.
        batch_forms = (True,) if getattr(policy, "batched", False) else (False, True)
        # A Torch module may have been written for arrays, so it gets tensors only if it refuses those.
        is_module = not self._predicts and isinstance(policy, getattr(sys.modules.get("torch.nn"), "Module", ()))
        has_actor = isinstance(observation, dict) and ACTOR in observation
        for self._takes_tensors, self._sees_actor in product(
            (False, True) if is_module else (False,), (True, False) if has_actor else (False,)
        ):
            problems = []
            for self.batched in batch_forms:
                # Use two observations, because a policy for single observations may also accept a batch of one.
                count = 2 if self.batched and not self.stateful else 1
                try:
                    self.begin(range(count))
                    self.act([observation] * count, range(count))
                    return
                except Exception as error:
                    problems.append(error)
        cause = problems[0] if isinstance(problems[0], ShiftError) else f"it raised {problems[0]!r}"
        raise ShiftError(f"it does not fit this task: {cause}") from problems[0]

    def begin(self, seeds: Sequence[int]) -> None:
        """Begin an episode for each of these seeds, with no memory of earlier ones."""
        # The last state that `predict` returned, by episode. The state of a whole batch has the key `None`.
        self._states: dict[int | None, Any] = {}
        self._latest: list[Any] = [None] * len(seeds)
        if self.stateful:
            self.policy.reset()
        if isinstance(self.policy, RandomPolicy):
            self._samplers = [copy.deepcopy(self._space) for _ in seeds]
            for sampler, seed in zip(self._samplers, seeds, strict=True):
                # Derive a new seed. With the episode's seed, the policy would draw the same numbers as the task.
                sampler.seed(int(np.random.SeedSequence([seed, 1]).generate_state(1)[0]))

    def act(self, observations: Sequence[Any] | np.ndarray, episodes: Sequence[int] | np.ndarray) -> Any:
        """Return an action for each observation. `episodes` has each observation's index in the seeds of `begin`."""
        actions: Any
        if self._sees_actor:
            observations = [observation[ACTOR] for observation in observations]
        if isinstance(self.policy, RandomPolicy):
            actions = [self._samplers[episode].sample() for episode in episodes]
        elif self.batched:
            actions = self._call_together(observations, episodes)
        else:
            actions = [
                self._call(observation, int(episode))
                for observation, episode in zip(observations, episodes, strict=True)
            ]
        if self._space.shape is None:
            return actions
        actions = np.asarray(actions)
        if actions.shape != (len(observations), *self._space.shape):
            raise ShiftError(f"its action has shape {actions.shape[1:]}, but the task's has {self._space.shape}")
        if not isinstance(self._space, Box):
            if outside := [action for action in actions if action not in self._space]:
                raise ShiftError(f"its action {outside[0]} is not in {self._space}")
            return actions
        if not np.isfinite(actions).all():
            raise ShiftError("it returned an action that is not finite")
        return actions.clip(self._space.low, self._space.high) if getattr(self.policy, "clipped", False) else actions

    def _call_together(self, observations: Sequence[Any] | np.ndarray, episodes: Sequence[int] | np.ndarray) -> Any:
        if "state" not in self._takes or self._states.get(None, ...) is None:
            return self._call(stacked(observations), None)
        # Episodes that have ended stay in the batch, because only the policy knows the batch axis of its state.
        for episode, observation in zip(episodes, observations, strict=True):
            self._latest[episode] = observation
        return self._call(stacked(self._latest), None)[list(episodes)]

    def _call(self, observation: Any, episode: int | None) -> Any:
        if self._predicts:
            starts = np.full(1 if episode is not None else len(self._latest), episode not in self._states)
            memory = {"state": self._states.get(episode), "episode_start": starts}
            if self.action_masks is not None and "action_masks" in self._takes:
                memory["action_masks"] = self.action_masks()
            given = {key: value for key, value in memory.items() if key in self._takes}
            result = self.policy.predict(observation, deterministic=True, **given)
            is_pair = isinstance(result, tuple) and len(result) == 2
            self._states[episode] = result[1] if is_pair else None
            is_pair &= self._space.shape is not None or "state" in self._takes
        else:
            result = self._call_module(observation) if self._takes_tensors else self.policy(observation)
            is_pair = self._space.shape is not None and isinstance(result, tuple) and len(result) == 2
            is_pair = is_pair and bool(np.ndim(result[0]) or result[1] is None)
        result = result[0] if is_pair else result
        # Return a copy, because a policy may write each action into the same array.
        return copy.deepcopy(result) if self._space.shape is None else np.asarray(result).copy()

    def _call_module(self, observation: Any) -> np.ndarray:
        """Return the first output of a Torch module. It gets a single observation as a batch of one."""
        torch = sys.modules["torch"]
        like = next(self.policy.parameters(), torch.zeros(0))
        values = torch.tensor(observation, dtype=like.dtype, device=like.device)
        with torch.no_grad():
            output = self.policy(values if self.batched else values[None])
        actions = (output[0] if isinstance(output, tuple | list) else output).cpu().numpy()
        return actions if self.batched else actions[0]


def _parameters(function: Any) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return set()
