"""`replay`: plays one episode of a stored study again, and can record a video of it beside the nominal task."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simshift.analysis.episode import Episode
from simshift.analysis.policies.isolation import IsolatedPolicy
from simshift.analysis.policies.sources import BUNDLED_NAMES, PolicySet
from simshift.analysis.progress import progress_bar
from simshift.analysis.results import OF_LOGS, load_results
from simshift.analysis.runners import EpisodeRunner
from simshift.analysis.study.batches import Batch, Job
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.analysis.study.folder import JOURNAL
from simshift.analysis.study.journal import Journal
from simshift.analysis.study.study import NOMINAL
from simshift.analysis.video import Film, check_video_path, off_screen, write_side_by_side
from simshift.envs.task_factory import is_unnamed
from simshift.formats.card import load_card
from simshift.formats.document import FilePath
from simshift.formats.grid import Condition, load_grid
from simshift.spec.errors import ShiftError, ShiftWarning, located, unknown, warn
from simshift.spec.validation import check_whole


class _Stored(NamedTuple):
    total_reward: float
    condition: str
    seed: int
    batch: Callable[[], Batch]


def replay(
    results: FilePath,
    policy: str | None = None,
    condition: str | None = None,
    episode: int | None = None,
    *,
    video: FilePath | None = None,
    source: Any = None,
    num_threads: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Play an episode of a study again. If several episodes match the arguments, play the one with the lowest return.

    Args:
        results: The study's folder.
        policy: The policy's name in the results. The default is the first policy.
        condition: The condition's name, as in `episodes.csv`.
        episode: The episode's number, as in `episodes.csv`.
        video: The path of an `.mp4` or `.gif` file to write. `.mp4` needs the extra `video`. The video shows the
            episode beside the nominal task with the same seed.
        source: The policy itself. It is needed if the policy did not come from a file, or if the file has moved.
            By default the source that the study recorded is loaded, which may run code.
        num_threads: The number of threads for the physics. The default is one for each core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The episode's `policy`, `condition`, `episode`, `seed`, `return`, `stored_return`, `length` and `draws`.
    """
    study_results, folder = load_results(results)
    if study_results["kind"] in OF_LOGS:
        raise ShiftError(f"{folder} compares a model with logs, so it has no episodes; give the folder of a study")
    name = next(iter(study_results["policies"])) if policy is None else policy
    if name not in study_results["policies"]:
        raise ShiftError(unknown("policy", name, study_results["policies"]) + " To give its file, use --source.")
    if video is not None:
        check_video_path(Path(video))
    header, stored = _look_up(study_results, folder, name, condition, episode)
    player, card = _policy(study_results, header, name, source), load_card(study_results["card"])
    # A task's file was named relative to the folder in which the study ran.
    if any(map(os.path.isfile, (task := header.get("task", ""), task.rpartition(":")[0]))):
        card = card.model_copy(update={"env_id": task})
    if is_unnamed(card):
        raise ShiftError(
            f"this study's task was the Python object {card.env_id}, which cannot be built again from the results. "
            "Run the study with the task given as file.py:Name"
        )
    rendering = {} if video is None else {"render_mode": "rgb_array"}
    # Keep all episodes of this condition, because a policy's rounding may depend on the other worlds in its batch.
    batch = stored.batch().only(stored.condition)

    def play(batch: Batch, advance: Callable[[str, int], None]) -> tuple[Episode, Film]:
        runner = ConditionRunner(card, batch.condition, study_results["seed"], num_threads, **rendering).dry_run()
        with located(f"policy {name!r}"):
            isolated = runner.isolate(player)
            if not runner.has_time_limit and video is not None:
                # First play without recording. The frames of an endless episode would fill the memory.
                isolated.supervise(lambda: _play(runner, isolated, batch, stored.seed, False, lambda *_: None))
            return isolated.supervise(lambda: _play(runner, isolated, batch, stored.seed, video is not None, advance))

    with off_screen(), progress_bar(len(batch.jobs) + (video is not None), progress) as advance:
        replayed, film = play(batch, advance)
        if video is not None:
            # In a search, the shifts that do not vary are part of the nominal task.
            unvaried = Condition.parse(
                {"name": NOMINAL.name, "shifts": study_results.get("shifts", [])}, "the stored shifts"
            )
            nominal_episode, nominal_film = play(Batch(name, unvaried, [Job(NOMINAL.name, stored.seed, {})]), advance)
            titles = [
                f"{played.condition}: return {played.total_reward:,.0f}" for played in (nominal_episode, replayed)
            ]
            write_side_by_side(Path(video), [nominal_film, film], titles)
    if replayed.total_reward != stored.total_reward:
        warn(
            ShiftWarning(
                f"the return is {replayed.total_reward:g}, not the stored {stored.total_reward:g}. The policy or the "
                f"task has changed, or these versions differ from the study's: {study_results['versions']}"
            )
        )
    where = {
        "policy": name,
        "condition": replayed.condition,
        "episode": replayed.seed - study_results["seed"],
        "seed": replayed.seed,
    }
    outcome = {"return": replayed.total_reward, "stored_return": stored.total_reward, "length": replayed.length}
    return where | outcome | {"draws": replayed.draws}


def _play(
    runner: ConditionRunner,
    policy: IsolatedPolicy,
    batch: Batch,
    seed: int,
    record_video: bool,
    advance: Callable[[str, int], None],
) -> tuple[Episode, Film]:
    """Play a batch of one condition until the episode with this seed has ended."""
    jobs = batch.jobs if runner.fast and not policy.plays_alone else [job for job in batch.jobs if job.seed == seed]
    film, position = Film(runner.frame_rate), [job.seed for job in jobs].index(seed)

    def watch(job: int, simulation: EpisodeRunner, world: int) -> None:
        if job == position:
            film.see(partial(simulation.render, world))

    with closing(runner.play(policy, jobs, watch if record_video else None)) as episodes:  # type: ignore[type-var]
        for episode in episodes:
            advance(episode.condition, 1)
            if episode.seed == seed:
                return episode, film
    raise AssertionError("a batch plays each of its jobs")


def _look_up(
    results: dict[str, Any], folder: Path, name: str, condition: str | None, episode: int | None
) -> tuple[dict[str, Any], _Stored]:
    header, stored = None, []
    if (folder / JOURNAL).is_file():
        with closing(Journal(folder / JOURNAL)) as journal:
            header = journal.header()
            if header is not None and header["fingerprint"] == results["fingerprint"] and not header.get("replaces"):
                stored = list(_in_journal(journal, name))
    stored = stored or list(_in_results(results, name))
    if not stored:
        raise ShiftError(f"{folder} has no {JOURNAL} with this policy's episodes; run the study again into it")
    if condition is not None and condition not in (names := [entry.condition for entry in stored]):
        raise ShiftError(unknown("condition", condition, sorted(set(names))))
    stored = [entry for entry in stored if condition in (None, entry.condition)]
    numbers = [entry.seed - results["seed"] for entry in stored]
    if episode is not None and check_whole("episode", episode) not in numbers:
        raise ShiftError(
            f"there is no episode {episode} here; the episode numbers run from {min(numbers)} to {max(numbers)}"
        )
    matching = [entry for entry, number in zip(stored, numbers, strict=True) if episode in (None, number)]
    return header or {}, min(matching, key=lambda entry: entry[:3])


def _in_journal(journal: Journal, name: str) -> Iterator[_Stored]:
    for text, episodes in journal.finished(name):
        for row in episodes:
            yield _Stored(row.total_reward, row.condition, row.seed, lambda text=text: Batch.from_text(text))  # type: ignore[misc]


def _in_results(results: dict[str, Any], name: str) -> Iterator[_Stored]:
    """Yield the episodes from an evaluation's results. The grid and the returns are enough to replay one episode."""
    for condition in load_grid(results["grid"]).conditions if "grid" in results else ():
        returns = results["policies"][name]["conditions"][condition.name].get("returns", ())
        for seed, total in enumerate(returns, results["seed"]):
            batch = Batch(name, condition, [Job(condition.name, seed, {})])
            yield _Stored(total, condition.name, seed, lambda batch=batch: batch)  # type: ignore[misc]


def _policy(results: dict[str, Any], header: dict[str, Any], name: str, source: Any) -> Any:
    if source is None:
        known = [
            candidate
            for candidate in (header.get("sources", {}).get(name), results.get("sources", {}).get(name))
            if candidate
        ]
        source = next((candidate for candidate in known if Path(candidate).is_file()), [*known, name][0])
        if not known and name not in (*BUNDLED_NAMES, "random"):
            raise ShiftError(f"the study does not say where the policy {name!r} came from; give it with --source")
    return PolicySet.of({name: source}).policies[name]
