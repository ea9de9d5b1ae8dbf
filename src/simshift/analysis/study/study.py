"""`Study`: the steps that all studies share. It checks the input, plays or resumes episodes, and writes the results."""

import hashlib
import json
import os
import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from threading import Event
from typing import Any, TypedDict

import numpy as np

from simshift.analysis import results as tables
from simshift.analysis.episode import Episode
from simshift.analysis.policies.actor import RandomPolicy
from simshift.analysis.policies.isolation import IsolatedPolicy, is_pure
from simshift.analysis.policies.sources import BUNDLED, BUNDLED_FOR_ROBOT, BUNDLED_TASK, PolicySet, with_absolute_paths
from simshift.analysis.progress import progress_bar
from simshift.analysis.stored_files import EPISODES
from simshift.analysis.study.batches import Batch, Family, Job, families_of, task_key
from simshift.analysis.study.cluster import Cluster
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.analysis.study.first_steps import explain_fall, first_steps
from simshift.analysis.study.folder import Identity, ResultFolder
from simshift.analysis.study.forked import play_forked
from simshift.analysis.study.inputs import Inputs
from simshift.analysis.study.metric import Metric
from simshift.analysis.study.overlap import play_overlapped
from simshift.analysis.study.rollouts import Watcher
from simshift.analysis.study.store import EpisodeStore
from simshift.envs.layer import check_pins
from simshift.envs.make import usable_cores
from simshift.envs.task_factory import describe_task, is_unnamed
from simshift.formats.card import is_card_path
from simshift.formats.document import FilePath
from simshift.formats.grid import Condition
from simshift.formats.robot_card import BUNDLED_ROBOT
from simshift.spec.capacity import MOST_EPISODES, check_count
from simshift.spec.errors import (
    ShiftError,
    ShiftWarning,
    StartStateWarning,
    install_hint,
    located,
    silenced,
    unknown,
    warn,
)
from simshift.spec.validation import check_whole
from simshift.tasks.model_task import is_mjcf
from simshift.tasks.robot.task import RobotTask

# Up to this size, `check` builds an environment for each condition of a family. For a larger family, it builds one
# shared environment and checks only the pins of each condition.
_MOST_BUILT = 50
NOMINAL = Condition(name="nominal")


class Options(TypedDict, total=False):
    """The options that all studies share. Only `metric` changes the results.

    Attributes:
        metric: What a policy is judged by: `"return"` (the default), `"fall_rate"`, or a number in the task's `info`.
            The prefix `min:` or `max:` says which way is better.
        overwrite: Whether to play all episodes again, and replace any study that is stored in `out`.
        num_threads: The number of threads for the physics, or of worker processes. The default is one for each core.
        ray: The address of a Ray cluster that plays the episodes, or `True` for a local cluster.
        progress: Whether to show a progress bar on standard error.
    """

    metric: str | None
    overwrite: bool
    num_threads: int | None
    ray: str | bool | None
    progress: bool


class Study:
    """Plays policies on a task. Call `check`, then `play` inside the context `running`, and then `finish`.

    Attributes:
        inputs: Digests of the tasks and policies. They are part of the fingerprint that identifies the study.
        played: The episodes played so far, by policy name and then by condition name.
    """

    def __init__(self, kind: str, task: Any, policy: Any, seed: int, out: FilePath | None, options: Options) -> None:
        for key in options.keys() - Options.__annotations__.keys():
            raise TypeError(unknown("argument", key, Options.__annotations__))
        if is_mjcf(task):
            raise ShiftError(
                f"{task} is a model, which has no reward. Write a robot card for it with 'simshift init', register a "
                "Gymnasium task on it and give module:Task-v0, or give a task card with one of Gymnasium's tasks and "
                "env_kwargs: {xml_file: ...}"
            )
        self.kind, (self.card, self._source), self.seed = kind, describe_task(task), check_whole("seed", seed)
        if options.get("ray") and is_unnamed(self.card):
            raise ShiftError(
                "Ray's workers cannot build a task that is given as a Python object. Put its class or a function "
                "that builds it in a file, and give the task as file.py:Name"
            )
        self._task, self._out, self._options = task, out, options
        self.metric = Metric() if (metric := options.get("metric")) is None else Metric.read(metric)
        if policy is None and self.card.env_id == BUNDLED_ROBOT:
            policy = BUNDLED_FOR_ROBOT[0]
        if policy is None and not self.card.env_id.startswith("Hopper"):
            self._new_runner(NOMINAL).make_single().close()
            remedy = f"give one for {self.card.env_id!r}, such as --policy random"
            raise ShiftError(f"the bundled policies are for {BUNDLED_TASK}; {remedy}")
        self._notes: list[str] = []
        with self.noting_warnings():
            self.policy_set = PolicySet.of(list(BUNDLED) if policy is None else policy)
        self.inputs = Inputs(self.policy_set)
        # For each `task_key`, a runner that has made the dry run of that task.
        self._tasks: dict[str, ConditionRunner] = {}
        self._isolated: dict[str, IsolatedPolicy] = {}
        self.played: dict[str, dict[str, list[Episode]]] = {name: {} for name in self.policy_set.policies}
        self._conditions: dict[str, Condition] = {}
        self._checked: dict[str, Condition] = {}
        self._start_problems: dict[str, str | None] = {}
        self._store: EpisodeStore | None = None
        self._cluster: Cluster | None = None

    def _new_runner(self, condition: Condition, **arguments: Any) -> ConditionRunner:
        threads = self._options.get("num_threads")
        return ConditionRunner(self.card, condition, self.seed, threads, self._source, **arguments)

    def runner_of(self, condition: Condition) -> ConditionRunner:
        """Return the runner of a condition. The first call for each task makes a dry run of that task."""
        key = task_key(condition)
        if key not in self._tasks:
            self._tasks[key] = self._new_runner(condition).dry_run()
            self.metric.check(self._tasks[key].info_keys)
            self._tasks[key].add_to(self.inputs)
        return self._tasks[key].with_shifts(condition.shifts)

    def check(self, conditions: Sequence[Condition], *, quietly: bool = False) -> None:
        """Raise `ShiftError` unless the conditions and the policies fit the task.

        The conditions' warnings are issued and recorded, unless `quietly` is true.
        """
        self._checked |= {condition.name: condition for condition in conditions}
        for family in families_of(conditions):
            members = [condition for condition, _ in family.members]
            builds_each = len(members) <= _MOST_BUILT and not family.warns_alike
            for condition in members if builds_each else [family.head]:
                with self._naming_condition(condition, quietly):
                    self._new_runner(condition).make_single().close()
            with self._naming_condition(family.head, quietly=True):
                runner = self.runner_of(family.head)
                env = runner.make_single()
            with closing(env):
                for condition, pins in () if builds_each else family.members:
                    with self._naming_condition(condition, quietly=True):
                        check_pins(env, pins)
            for name, policy in self.policy_set.policies.items():
                with located(f"policy {name!r} on {runner.env_id}"):
                    if not (runner.attacks and why_no_attack(policy)):
                        runner.check_fit(self._isolate(name, runner))

    @cached_property
    def robot(self) -> RobotTask | None:
        """The task, if it is a robot card."""
        if self._source is None and not is_card_path(self.card.env_id):
            return None
        with silenced(), closing(self._new_runner(NOMINAL).unshifted()) as env:
            task = getattr(env.unwrapped, "task", None)
        return task if isinstance(task, RobotTask) else None

    def _check_falls(self) -> None:
        """Refuse a robot card on which every policy falls at once. If only some fall, warn about those."""
        if self.robot is None or self.robot.template.base is None:
            return
        runner = self._new_runner(NOMINAL, max_episode_steps=first_steps(self.robot)).dry_run()
        explain = partial(explain_fall, self.robot, runner, seed=self.seed)
        tried = {name: own for name, own in self._isolated.items() if not isinstance(own.original, RandomPolicy)}
        falls = [f"policy {name!r} {why}" for name, own in tried.items() if (why := explain(own))]
        if falls and len(falls) == len(tried):
            raise ShiftError(falls[0])
        for fall in falls:
            self.note(ShiftWarning(fall))

    def _isolate(self, name: str, runner: ConditionRunner) -> IsolatedPolicy:
        if name not in self._isolated:
            policy = self.policy_set.policies[name]
            self._isolated[name] = runner.isolate(policy)
            if getattr(policy, "takes_action_masks", False) and not runner.has_action_masks:
                self.note(
                    ShiftWarning(
                        f"policy {name!r} takes action masks, but {runner.env_id} has no method 'action_masks', so "
                        "every action is allowed. Register a task that has the mask wrapper used in training."
                    )
                )
        return self._isolated[name]

    @contextmanager
    def _naming_condition(self, condition: Condition, quietly: bool) -> Iterator[None]:
        where = f"condition {condition.name!r}"
        with self.noting_warnings(f"{where}: ", quietly), nullcontext() if condition.is_nominal else located(where):
            yield

    @contextmanager
    def noting_warnings(self, prefix: str = "", quietly: bool = False) -> Iterator[None]:
        """Issue the warnings from this context, and record each `ShiftWarning` in the results.

        With `quietly`, all warnings are dropped instead.
        """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ShiftWarning)
            # `mark` reports a problem with the start state in the results instead.
            warnings.simplefilter("ignore", StartStateWarning)
            yield
        for warning in caught if not quietly else ():
            if issubclass(warning.category, ShiftWarning):
                self.note(warning.category(f"{prefix}{warning.message}"))
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)

    def note(self, warning: ShiftWarning) -> None:
        """Issue a warning, and record it in the results."""
        self._notes.append(str(warning))
        warn(warning)

    @contextmanager
    def running(self, settings: Mapping[str, Any], episodes: int) -> Iterator[None]:
        """Open the result folder, the cluster and the progress bar for the duration of this context.

        Args:
            settings: Everything that determines the results, apart from the task and the policies.
            episodes: The total number of episodes.
        """
        check_count("episodes", episodes, MOST_EPISODES)
        self._check_falls()
        digests = self.policy_set.digests
        self._run = {"task": self.card.env_id, "card": self.card.model_dump(exclude_none=True), **settings}
        self._run |= self.metric.settings
        request = hashlib.sha256(json.dumps([self._run, digests], sort_keys=True, default=repr).encode()).hexdigest()
        self._identity = Identity(request, self.inputs.digests)
        header = {
            "card": self._run["card"],
            "task": with_absolute_paths(self.card.env_id),
            "seed": self.seed,
            "sources": {name: with_absolute_paths(source) for name, source in self.policy_set.sources.items()},
            "digests": digests,
            "installation": self.inputs.installation,
        }
        with ExitStack() as stack:
            overwrite = self._options.get("overwrite", False)
            folder = None if self._out is None else ResultFolder(self._out, self._identity, overwrite)
            if address := self._options.get("ray"):
                self._cluster = stack.enter_context(
                    closing(Cluster(address, self.card, self.seed, self.policy_set.policies))
                )
            if folder is not None:
                self._store = EpisodeStore(folder, header, self.inputs.has_user_code, self._play_stored)
                stack.callback(self._store.close)
            self._advance = stack.enter_context(progress_bar(episodes, self._options.get("progress", False)))
            yield

    def _play_stored(self, batch: Batch) -> list[Episode]:
        # A stored batch lacks the task arguments that JSON cannot represent, so take them from the checked condition.
        arguments = self._checked.get(batch.condition.name, batch.condition).env_kwargs
        return self._play_locally(
            replace(batch, condition=batch.condition.model_copy(update={"env_kwargs": arguments}))
        )

    def play(
        self,
        conditions: Sequence[Condition],
        seeds: Sequence[int] | Mapping[str, Sequence[int]],
        names: Sequence[str] | None = None,
    ) -> None:
        """Play each condition from each seed, and add the episodes to `played`.

        `seeds` is one list for all conditions, or a list for each condition name. `names` selects the policies, and the
        default is all policies.
        """
        self._conditions |= {condition.name: condition for condition in conditions}
        by_name = seeds if isinstance(seeds, Mapping) else {condition.name: seeds for condition in conditions}
        families = [part for family in families_of(conditions) for part in self._split_if_needed(family)]
        runners = [self.runner_of(family.head) for family in families]
        batches = [
            batch
            for name in names or self.policy_set.policies
            for family, runner in zip(families, runners, strict=True)
            if not (runner.attacks and why_no_attack(self.policy_set.policies[name]))
            for batch in family.batches(name, by_name, runner.batch_size // (1 + self._can_overlap(name, family.head)))
        ]
        # Batches may finish in any order. The order of `played` must not depend on that.
        finished = {id(batch): episodes for batch, episodes in self._load_or_play(batches)}
        for batch in batches:
            for episode in finished[id(batch)]:
                self.played[batch.policy].setdefault(episode.condition, []).append(episode)
        for by_condition in self.played.values():
            for condition in by_name.keys() & by_condition.keys():
                by_condition[condition].sort(key=lambda episode: episode.seed)

    def _split_if_needed(self, family: Family) -> list[Family]:
        """Split a family if sharing a batch could change the results of one of its conditions."""
        runner = self.runner_of(family.head)
        if not runner.fast:
            # Each episode is built from its condition's own shifts, which must stay in their order.
            return families_of([condition for condition, _ in family.members], mix_factors=False)
        if len(family.members) == 1:
            return [family]
        # An adversarial shift runs the policy's network on all worlds at once. The rounding depends on the batch size.
        is_unsafe = runner.attacks or any(runner.recompiles_model(shifts) for shifts in family.extreme_shifts)
        return family.split() if is_unsafe else [family]

    def _load_or_play(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, list[Episode]]]:
        unplayed = []
        for batch in batches:
            if episodes := self._store and self._store.get(batch):
                self._advance("finished earlier", len(episodes))
                yield batch, episodes
            else:
                unplayed.append(batch)
        outcomes: Any = ((batch, self._play_locally(batch, True)) for batch in unplayed)
        is_forked = not self._cluster and len(unplayed) > 2 and all(map(self._can_fork, unplayed))
        if self._cluster:
            outcomes = self._cluster.play(unplayed)
        elif is_forked:
            outcomes = play_forked(unplayed, self._play_locally, self._num_cores)
        elif len(unplayed) > 1 and all(self._can_overlap(batch.policy, batch.condition) for batch in unplayed):
            outcomes = play_overlapped(unplayed, lambda batch, stop: self._play_locally(batch, True, stop))
        with closing(outcomes):
            for batch, episodes in outcomes:
                if self._store:
                    self._store.put(batch, episodes)
                self._advance(batch.policy, len(episodes) if self._cluster or is_forked else 0)
                yield batch, episodes

    @property
    def _num_cores(self) -> int:
        return self._options.get("num_threads") or usable_cores()

    def _can_fork(self, batch: Batch) -> bool:
        """Whether a batch may run in a worker. A policy with state or with threads must stay in this process."""
        runner, policy = self.runner_of(batch.condition), self.policy_set.policies[batch.policy]
        is_plain = is_pure(policy) or type(policy) is RandomPolicy
        return is_plain and self._num_cores > 1 and not (runner.fast or runner.attacks) and self._source is None

    def _can_overlap(self, name: str, condition: Condition) -> bool:
        """Whether two batches may run in two threads. That is known to be safe only for simshift's own code."""
        runner, has_cores = self.runner_of(condition), self._num_cores > 1
        is_ours = runner.fast and not runner.attacks and not self.inputs.has_user_code and self._source is None
        return has_cores and is_ours and name in self._isolated and is_pure(self.policy_set.policies[name])

    def _play_locally(self, batch: Batch, show_progress: bool = False, stop: Event | None = None) -> list[Episode]:
        runner = self.runner_of(batch.condition)

        def play(policy: IsolatedPolicy) -> list[Episode]:
            episodes = []
            for episode in runner.play(policy, batch.jobs, stop=stop):
                episodes.append(episode)
                if show_progress:
                    self._advance(f"{batch.policy}: {episode.condition}", 1)
            return episodes

        with located(f"policy {batch.policy!r}"):
            policy = self._isolate(batch.policy, runner)
            return policy.supervise(partial(play, policy))

    def mark(self, condition: Condition) -> dict[str, str]:
        """Return the entry `start_problem` if the condition's shifts make the start state implausible, or else `{}`."""
        if condition.name not in self._start_problems:
            self._start_problems[condition.name] = self.runner_of(condition).start_problem()
        problem = self._start_problems[condition.name]
        return {"start_problem": problem} if problem else {}

    def scores(self, name: str, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the metric of a policy's episodes, with shape (conditions, episodes)."""
        return self.metric.of([self.played[name][condition.name] for condition in conditions])

    def watch(self, name: str, condition: Condition, seed: int, watcher: Watcher, **task_arguments: Any) -> None:
        """Play one of the episodes again, and show it to `watcher`."""
        runner = (
            self._new_runner(condition, **task_arguments).dry_run() if task_arguments else self.runner_of(condition)
        )
        policy = self._isolate(name, runner)
        # A network's rounding may depend on the other episodes in its batch.
        is_together = runner.fast and not (policy.plays_alone or is_pure(policy.original))
        seeds = [episode.seed for episode in self.played[name][condition.name]] if is_together else [seed]
        jobs = [Job(condition.name, each, {}) for each in seeds]
        for episode in runner.play(
            policy, jobs, lambda job, *rest: watcher(job, *rest) if seeds[job] == seed else None
        ):
            if episode.seed == seed:
                break

    def finish(
        self, findings: Mapping[str, Any], arguments: Sequence[Any], files: Mapping[str, bytes] | None = None
    ) -> dict[str, Any]:
        """Return the results, and write them to the folder if there is one.

        `arguments` are the last arguments of the command line that repeats the study. `files` has more files for the
        folder, by name.
        """
        num_diverged = sum(
            episode.diverged
            for by_condition in self.played.values()
            for episodes in by_condition.values()
            for episode in episodes
        )
        if num_diverged:
            self.note(
                ShiftWarning(
                    f"{num_diverged} episodes ended because the simulation diverged; see 'diverged' in {EPISODES}"
                )
            )
        for name in (name for name, policy in self._isolated.items() if not policy.is_repeatable):
            self.note(
                ShiftWarning(
                    f"policy {name!r} gives other actions for the same observations, even when it is copied and "
                    "seeded for each episode. So its returns depend on chance or on earlier episodes, and cannot be "
                    "replayed. Give it a method 'reset' that clears its memory, and use np.random for random numbers."
                )
            )
        arguments = [*arguments, *self.metric.arguments]
        results = {
            "format": tables.FORMAT,
            "kind": self.kind,
            **self._run,
            "fingerprint": self._identity.fingerprint,
            "inputs": self._identity.inputs,
            "command": shlex.join(map(str, ["simshift", self.kind, *self._task_and_policy_arguments(), *arguments])),
            "versions": self.inputs.versions,
            "fast_path": all(runner.fast for runner in self._tasks.values()),
            "sources": self.policy_set.sources,
            "warnings": self._notes,
            "start_problems": {name: problem for name, problem in self._start_problems.items() if problem},
            **findings,
        }
        if self._store is not None:
            from simshift.analysis.report.command import files_of

            self._store.verify(results)
            table = tables.episodes_csv(self._conditions, self.played, self.seed).encode(errors="replace")
            self._store.folder.write(results, {EPISODES: table, **(files or {}), **files_of(results, files or {})})
        return results

    def _task_and_policy_arguments(self) -> list[str]:
        if isinstance(self._task, str | os.PathLike):
            words = [os.fspath(self._task)]
        elif isinstance(self._task, Mapping):
            words = ["TASK_CARD.yaml"]
        else:
            words = ["FILE.py:TASK" if is_unnamed(self.card) else self.card.env_id]
        for method, runs in self.policy_set.methods.items():
            for source in (self.policy_set.sources.get(name, "MODULE:ATTRIBUTE") for name in runs):
                words += ["--policy", source if source == method else f"{method}={source}"]
        return words


def why_no_attack(policy: Any) -> str | None:
    """Return why an adversarial observation shift cannot be used with a policy, or `None` if it can be used."""
    if find_spec("torch") is None:
        return f"an adversarial observation shift needs Torch. {install_hint('torch')}"
    if not callable(getattr(policy, "actor", None)):
        return "an adversarial observation shift needs a policy with a differentiable 'actor'"
    return None
