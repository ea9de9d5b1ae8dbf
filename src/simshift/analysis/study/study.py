"""What all studies share: checking before the first episode, playing, resuming, and the files at the end."""

import hashlib
import json
import os
import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, TypedDict

import numpy as np

from simshift.analysis.mjcf import is_mjcf
from simshift.analysis.policies.sources import BUNDLED, BUNDLED_TASK, Roster
from simshift.analysis.progress import progress_bar
from simshift.analysis.study import results as tables
from simshift.analysis.study.batches import Batch, Family, families_of
from simshift.analysis.study.cluster import Cluster
from simshift.analysis.study.folder import EPISODES, ResultFolder
from simshift.analysis.study.journal import Journal
from simshift.analysis.study.stage import Episode, Stage
from simshift.envs.layer import layers_of
from simshift.formats.card import CardLike, load_card
from simshift.formats.document import FilePath
from simshift.formats.grid import Condition
from simshift.spec.capacity import MOST_EPISODES, check_count
from simshift.spec.errors import ShiftError, ShiftWarning, install_hint, located, unknown, warn
from simshift.spec.validation import check_whole

# In a larger family, only the numbers of the further conditions are checked, which needs no build for each.
_MOST_BUILT = 50
NOMINAL = Condition(name="nominal")


class Options(TypedDict, total=False):
    """How a study runs. None of this changes its numbers.

    Attributes:
        overwrite: Whether a different study in `out` may be replaced.
        num_threads: For the physics; by default one for each core.
        ray: The address of a Ray cluster to spread the episodes over, or `True` for a local one.
        progress: Whether to show a progress bar on standard error.
    """

    overwrite: bool
    num_threads: int | None
    ray: str | bool | None
    progress: bool


class Study:
    """Policies on a task. Call `check`, then `play` inside `running`, then `finish`.

    Attributes:
        stages: By the name of each checked condition, the stage of its family.
        played: Each policy's episodes so far, by condition.
    """

    def __init__(
        self, kind: str, task: CardLike, policy: Any, seed: int, out: FilePath | None, options: Options
    ) -> None:
        for key in options.keys() - Options.__annotations__.keys():
            raise TypeError(unknown("argument", key, Options.__annotations__))
        if is_mjcf(task):
            raise ShiftError(
                f"{task} is a model, which has no reward. Register a Gymnasium task on it and give module:Task-v0, or "
                "give a task card with one of Gymnasium's tasks and env_kwargs: {xml_file: ...}"
            )
        self.kind, self.card, self.seed = kind, load_card(task), check_whole("seed", seed)
        self._task, self._out, self._options = task, out, options
        if policy is None and not self.card.env_id.startswith("Hopper"):
            self._stage(NOMINAL).alone().close()
            remedy = f"give one for {self.card.env_id!r}, such as --policy random"
            raise ShiftError(f"the bundled policies are for {BUNDLED_TASK}; {remedy}")
        self.roster = Roster.of(list(BUNDLED) if policy is None else policy)
        self.stages: dict[str, Stage] = {}
        self.played: dict[str, dict[str, list[Episode]]] = {name: {} for name in self.roster.policies}
        self._conditions: dict[str, Condition] = {}
        self._notes: list[str] = []
        self._versions = {package: version(package) for package in ("simshift", "gymnasium", "mujoco", "numpy")}
        self._folder: ResultFolder | None = None
        self._journal: Journal | None = None
        self._cluster: Cluster | None = None

    def _stage(self, condition: Condition) -> Stage:
        return Stage(self.card, condition, self.seed, self._options.get("num_threads"))

    def check(self, conditions: Sequence[Condition], *, quietly: bool = False) -> None:
        """Raise `ShiftError` unless the conditions suit the task, and the policies too. Pass on their warnings."""
        for family in families_of(conditions):
            members = [condition for condition, _ in family.members]
            for condition in members if len(members) <= _MOST_BUILT else [family.head]:
                with self._speaking_of(condition, quietly):
                    self._stage(condition).alone().close()
            with self._speaking_of(family.head, quietly=True):
                stage = self._stage(family.head).rehearse()
                env = stage.alone()
            with closing(env):
                for condition, pins in family.members[: None if len(members) > _MOST_BUILT else 0]:
                    with self._speaking_of(condition, quietly=True):
                        layers_of(env)[-1]._take_pins({"shifts": pins}, np.arange(1))
            for name, policy in self.roster.policies.items():
                with located(f"policy {name!r} on {stage.env_id}"):
                    if not (stage.attacks and why_no_attack(policy)):
                        stage.actor_for(policy)
            self.stages |= dict.fromkeys((condition.name for condition in members), stage)

    @contextmanager
    def _speaking_of(self, condition: Condition, quietly: bool) -> Iterator[None]:
        where = f"condition {condition.name!r}"
        with warnings.catch_warnings(record=True) as caught, nullcontext() if condition.is_nominal else located(where):
            warnings.simplefilter("always", ShiftWarning)
            yield
        for warning in caught if not quietly else ():
            if issubclass(warning.category, ShiftWarning):
                self.note(warning.category(f"{where}: {warning.message}"))
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)

    def note(self, warning: ShiftWarning) -> None:
        """Issue a warning, and keep it in the results."""
        self._notes.append(str(warning))
        warn(warning)

    @contextmanager
    def running(self, settings: Mapping[str, Any], episodes: int) -> Iterator[None]:
        """Take up the folder and the cluster. `settings`, the task and the policies decide the numbers."""
        check_count("episodes", episodes, MOST_EPISODES)
        digests = self.roster.digests
        self._run = {"task": self.card.env_id, "card": self.card.model_dump(exclude_none=True), **settings}
        text = json.dumps([self._run, digests], sort_keys=True, default=repr)
        self._fingerprint = hashlib.sha256(text.encode()).hexdigest()
        with ExitStack() as stack:
            if self._out is not None:
                self._folder = ResultFolder(self._out, self._fingerprint, self._options.get("overwrite", False))
            if address := self._options.get("ray"):
                self._cluster = stack.enter_context(
                    closing(Cluster(address, self.card, self.seed, self.roster.policies))
                )
            if self._folder is not None and not self._must_compare:
                sources = {name: _anchored(source) for name, source in self.roster.sources.items()}
                header = {"card": self._run["card"], "seed": self.seed, "sources": sources, "digests": digests}
                self._journal = stack.enter_context(closing(self._folder.open_journal(header, self._replays)))
            self._advance = stack.enter_context(progress_bar(episodes, self._options.get("progress", False)))
            yield

    @property
    def _must_compare(self) -> bool:
        """Whether only playing it all again can tell that a finished study had the same policies."""
        is_finished = self._folder is not None and self._folder.finished is not None
        return is_finished and None in self.roster.digests.values() and not self._options.get("overwrite")

    def _replays(self, journal: Journal) -> bool:
        """Whether each policy that has no digest plays its last stored batch as it did."""
        for name in (name for name, digest in self.roster.digests.items() if digest is None):
            if self._folder is not None and self._folder.finished is not None:
                return False
            for text, episodes in journal.finished(name):
                if sorted(self._play_here(Batch.from_text(text))) != sorted(episodes):
                    return False
                break
        return True

    def play(
        self,
        conditions: Sequence[Condition],
        seeds: Sequence[int] | Mapping[str, Sequence[int]],
        names: Sequence[str] | None = None,
    ) -> None:
        """Have some policies, or all, play each condition from each seed, and add that to `played`."""
        self._conditions |= {condition.name: condition for condition in conditions}
        by_name = seeds if isinstance(seeds, Mapping) else {condition.name: seeds for condition in conditions}
        families = families_of(conditions)
        stages = [self._stage_of(family) for family in families]
        batches = [
            batch
            for name in names or self.roster.policies
            for family, stage in zip(families, stages, strict=True)
            if not (stage.attacks and why_no_attack(self.roster.policies[name]))
            for batch in family.batches(name, by_name, stage.batch_size)
        ]
        for batch, episodes in self._finish(batches):
            for episode in episodes:
                self.played[batch.policy].setdefault(episode.condition, []).append(episode)
        for own in self.played.values():
            for condition in by_name.keys() & own.keys():
                own[condition].sort(key=lambda episode: episode.seed)

    def _stage_of(self, family: Family) -> Stage:
        # A search varies numbers alone, so its conditions take the path of those that were checked.
        return self.stages.get(family.head.name) or next(iter(self.stages.values()))

    def _finish(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, list[Episode]]]:
        salt, due = json.dumps(self._versions), []
        for batch in batches:
            if episodes := self._journal and self._journal.get(batch.key(salt)):
                self._advance("finished earlier", len(episodes))
                yield batch, episodes
            else:
                due.append(batch)
        outcomes = self._cluster.play(due) if self._cluster else ((own, self._play_here(own, True)) for own in due)
        with closing(outcomes):  # type: ignore[type-var]
            for batch, episodes in outcomes:
                if self._journal:
                    self._journal.put(batch.key(salt), batch, episodes)
                self._advance(batch.policy, len(episodes) if self._cluster else 0)
                yield batch, episodes

    def _play_here(self, batch: Batch, counts: bool = False) -> list[Episode]:
        episodes = []
        with located(f"policy {batch.policy!r}"):
            for episode in self._stage(batch.condition).rehearse().play(self.roster.policies[batch.policy], batch.jobs):
                episodes.append(episode)
                if counts:
                    self._advance(f"{batch.policy}: {episode.condition}", 1)
        return episodes

    def returns(self, name: str, conditions: Sequence[Condition]) -> np.ndarray:
        """Return a policy's (conditions, episodes) returns."""
        return np.array([[episode.total_reward for episode in self.played[name][own.name]] for own in conditions])

    def finish(self, findings: Mapping[str, Any], arguments: Sequence[Any]) -> dict[str, Any]:
        """Return the results, and write the folder's files. `arguments` end the command that runs it again."""
        lost = sum(episode.diverged for own in self.played.values() for found in own.values() for episode in found)
        if lost:
            self.note(
                ShiftWarning(f"{lost} episodes ended because the simulation diverged; see 'diverged' in {EPISODES}")
            )
        results = {
            "format": tables.FORMAT,
            "kind": self.kind,
            **self._run,
            "fingerprint": self._fingerprint,
            "command": shlex.join(map(str, ["simshift", self.kind, *self._subjects(), *arguments])),
            "versions": self._versions,
            "fast_path": all(stage.fast for stage in self.stages.values()),
            "sources": self.roster.sources,
            "warnings": self._notes,
            **findings,
        }
        if self._folder is not None:
            from simshift.analysis.report.command import files_of

            if self._must_compare and not _agrees((self._folder.finished or {}).get("policies"), results["policies"]):
                self._folder.refuse()
            table = tables.episodes_csv(self._conditions, self.played, self.seed).encode(errors="replace")
            self._folder.write(results, {EPISODES: table, **files_of(results)})
        return results

    def _subjects(self) -> list[str]:
        words = [os.fspath(self._task) if isinstance(self._task, str | os.PathLike) else "TASK_CARD.yaml"]
        for method, runs in self.roster.methods.items():
            for source in (self.roster.sources.get(name, "MODULE:ATTRIBUTE") for name in runs):
                words += ["--policy", source if source == method else f"{method}={source}"]
        return words


def why_no_attack(policy: Any) -> str | None:
    """Say why a policy cannot meet an adversarial observation shift, if it cannot."""
    if find_spec("torch") is None:
        return f"an adversarial observation shift needs Torch. {install_hint('torch')}"
    if not callable(getattr(policy, "actor", None)):
        return "an adversarial observation shift needs a policy with a differentiable 'actor'"
    return None


def _anchored(source: str) -> str:
    """So that a replay finds the file from any working directory."""
    return os.path.abspath(source) if os.path.isfile(source) else source


def _agrees(stored: Any, found: Any) -> bool:
    """Whether results are the stored ones, which an earlier release may have written with fewer keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return all(key in found and _agrees(value, found[key]) for key, value in stored.items())
    return bool(stored == found)
