"""Plays the episodes of a batch. The fast path plays them all at once. Otherwise each has its own environment."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from threading import Event, RLock
from typing import Any

from gymnasium.wrappers import TimeLimit

from simshift.analysis.episode import Episode
from simshift.analysis.observations import numbers_of
from simshift.analysis.policies.actor import Actor
from simshift.analysis.policies.isolation import IsolatedPolicy
from simshift.analysis.policies.snapshot import seeded_globals
from simshift.analysis.runners import runner_for
from simshift.analysis.start_state import start_problem
from simshift.analysis.study.batches import Job, shifts_of_jobs
from simshift.analysis.study.inputs import Inputs, model_digest
from simshift.analysis.study.rollouts import GIVE_A_LIMIT, Watcher, is_number, play_episodes
from simshift.envs.layer import stack_of
from simshift.envs.make import bind_actor
from simshift.envs.task_factory import CardFactory
from simshift.formats.card import Card
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError, silenced
from simshift.spec.shift import ShiftSpec

# Batch sizes on and off the fast path. They keep the threads busy, and a killed study loses under a minute of work.
_MOST_WORLDS = 512
_MOST_SEQUENTIAL_EPISODES = 16
_DRY_RUN_STEPS = 4
# A build changes the warning filters and the global generators for a moment, so only one thread may build at a time.
_BUILDING = RLock()


class ConditionRunner:
    """Plays a task under one condition.

    Each episode starts from `reset(seed=...)` in a new world, with the clocks at 0.
    """

    def __init__(
        self, card: Card, condition: Condition, seed: int, num_threads: int | None, source: Any = None, **more: Any
    ) -> None:
        self.env_id = condition.env_id or card.env_id
        self._factory = CardFactory(
            card.model_copy(update={"env_id": self.env_id}),
            (condition.env_kwargs or {}) | more,
            None if condition.env_id else source,
        )
        self._shifts, self._seed, self._num_threads = condition.shifts, seed, num_threads

    def with_shifts(self, shifts: Sequence[ShiftSpec]) -> "ConditionRunner":
        """Return a runner for the same task with other shifts. It keeps the results of `dry_run`."""
        runner = copy.copy(self)
        runner._shifts = shifts
        return runner

    @property
    def plain_shifts(self) -> list[ShiftSpec]:
        """The shifts without the attacks (adversarial observation shifts). An attack gets its actor later."""
        return [spec for spec in self._shifts if (spec.target, spec.mode) != ("observation", "adversarial")]

    @property
    def attacks(self) -> bool:
        """Whether a shift needs the policy's differentiable actor."""
        return len(self.plain_shifts) < len(self._shifts)

    def make_single(self, shifts: Sequence[ShiftSpec] | None = None) -> Any:
        """Build one environment, by default with `plain_shifts`. This checks the condition and issues its warnings."""
        return self._factory.make_single(self.plain_shifts if shifts is None else shifts, self._seed)

    def dry_run(self) -> "ConditionRunner":
        """Take a few steps, so that a wrong argument fails early.

        This also records the action space, some observations, the numbers in `info`, and whether the task runs on
        the fast path.
        """
        with silenced(), seeded_globals(self._seed), closing(self.make_single([])) as env:
            self.action_space, self.frame_rate = copy.deepcopy(env.action_space), env.metadata.get("render_fps", 30)
            self.has_time_limit = any(
                isinstance(layer, TimeLimit) or vars(layer).get("max_episode_steps") for layer in stack_of(env)
            )
            self.has_action_masks = env.has_wrapper_attr("action_masks")
            self.action_space.seed(0)
            try:
                self._take_first_steps(env)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise ShiftError(
                    f"{self.env_id} fails with the arguments {self._factory.arguments}: {error!r}"
                ) from error
        with _without_warnings(), seeded_globals(self._seed):
            self.fast = self._factory.is_batched
        if self.fast and not self.has_time_limit:
            raise ShiftError(f"episodes would never end; {GIVE_A_LIMIT}")
        return self

    def _take_first_steps(self, env: Any) -> None:
        self.observations, self._rewards = [copy.deepcopy(env.reset(seed=self._seed)[0])], []
        self.info_keys: dict[str, None] = {}
        for step in range(1, _DRY_RUN_STEPS + 1):
            observation, reward, terminated, truncated, info = env.step(self.action_space.sample())
            self.info_keys |= {str(key): None for key, value in info.items() if is_number(value, ())}
            self._rewards.append(float(reward))
            if terminated or truncated:
                observation = env.reset(seed=self._seed + step)[0]
            self.observations.append(copy.deepcopy(observation))

    def add_to(self, inputs: Inputs) -> None:
        """Make the task part of a study's fingerprint."""
        first_steps = [self._rewards, [numbers_of(observation) for observation in self.observations]]
        with _without_warnings():
            inputs.add_task(self.unshifted, self.env_id, self._factory.arguments, first_steps)

    def unshifted(self) -> Any:
        """Build the task without shifts. The global generators are seeded, in case the task draws from them."""
        return self._seeded([])

    def _seeded(self, shifts: Sequence[ShiftSpec]) -> Any:
        with seeded_globals(self._seed):
            return self.make_single(shifts)

    @cached_property
    def _unshifted_model(self) -> str | None:
        with closing(self.unshifted()) as env:
            return model_digest(env)

    def recompiles_model(self, shifts: Sequence[ShiftSpec]) -> bool:
        """Whether these shifts change the model at build time. Such a change would affect all worlds of a batch."""
        with _without_warnings(), closing(self.make_single(shifts)) as env:
            return model_digest(env) != self._unshifted_model

    def start_problem(self) -> str | None:
        """Describe how the shifts make the start state implausible, or return `None` if they do not."""
        with _without_warnings(), seeded_globals(self._seed):
            return start_problem(self._seeded, self.plain_shifts, self._seed)

    @property
    def batch_size(self) -> int:
        """The maximum number of episodes in a batch."""
        return _MOST_WORLDS if self.fast else _MOST_SEQUENTIAL_EPISODES

    def isolate(self, policy: Any) -> IsolatedPolicy:
        """Wrap a policy so that its episodes are independent. Raise `ShiftError` unless it fits the task."""
        return IsolatedPolicy(policy, self.observations, self.action_space)

    def check_fit(self, policy: IsolatedPolicy) -> None:
        """Raise `ShiftError` unless the policy and the attacks fit the task."""
        if self.attacks:
            with silenced():
                self.make_single(self._shifts).close()
        self._actor(policy, self._seed)

    def _actor(self, policy: IsolatedPolicy, seed: int) -> Actor:
        with seeded_globals(seed):
            actor = Actor(policy.for_episode(seed), self.observations[0], self.action_space)
        # `Actor` has made trial calls, which may have changed the state of that copy of the policy.
        actor.policy = policy.for_episode(seed)
        return actor

    def play(
        self, policy: IsolatedPolicy, jobs: Sequence[Job], watch: Watcher | None = None, stop: Event | None = None
    ) -> Iterator[Episode]:
        """Yield the episodes as they end. On the fast path, `stop` abandons them."""
        with _BUILDING:
            actor = self._actor(policy, jobs[0].seed)
        if self.fast and not policy.plays_alone:
            yield from self._play_in_new_worlds(actor, self._shifts, jobs, 0, watch, stop)
            return
        # Build a new environment for each episode, because a task's reset may keep state from the previous episode.
        for position, (job, shifts) in enumerate(zip(jobs, shifts_of_jobs(self._shifts, jobs), strict=True)):
            actor.policy = policy.for_episode(job.seed)
            with seeded_globals(job.seed):
                (episode,) = self._play_in_new_worlds(actor, shifts, [job._replace(pins={})], position, watch)
            yield episode

    def _play_in_new_worlds(
        self,
        actor: Actor,
        shifts: Sequence[ShiftSpec],
        jobs: Sequence[Job],
        first: int,
        watch: Watcher | None,
        stop: Event | None = None,
    ) -> Iterator[Episode]:
        # The dry run has shown the warnings.
        with _BUILDING, _without_warnings():
            runner = runner_for(self._factory, shifts, len(jobs), self._seed, self._num_threads)
        with closing(runner):
            if self.attacks:
                bind_actor(runner.env, actor.policy.actor)
            if self.has_action_masks and not self.fast:
                actor.action_masks = runner.env.get_wrapper_attr("action_masks")
            yield from play_episodes(runner, actor, jobs, first, watch, self.has_time_limit, stop)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Suppress all warnings. Use this to build an environment whose warnings were already issued."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
