"""`replay`: one episode of a stored study again, and as a video beside the nominal task."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from simshift.analysis.episode import Episode
from simshift.analysis.policies.isolation import IsolatedPolicy
from simshift.analysis.policies.sources import BUNDLED, PolicySet
from simshift.analysis.progress import progress_bar
from simshift.analysis.results import load_results
from simshift.analysis.study.batches import Batch, Job
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.analysis.study.folder import JOURNAL
from simshift.analysis.study.journal import Journal
from simshift.analysis.study.study import NOMINAL
from simshift.analysis.video import Film, check_video_path, off_screen, write_side_by_side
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
    """Play an episode of a study again. Of all that match the arguments, it takes the one with the least return.

    Args:
        results: The study's folder.
        policy: Its name in the results; by default the first.
        condition: As in `episodes.csv`.
        episode: As in `episodes.csv`.
        video: An `.mp4` (extra `video`) or `.gif` file for the episode, beside the nominal task from the same seed.
        source: The policy itself, where it was no file or its file has moved. By default the study's own
            source is loaded, which may run code.
        num_threads: For the physics; by default one for each core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The episode's `policy`, `condition`, `episode`, `seed`, `return`, `stored_return`, `length` and `draws`.
    """
    found, folder = load_results(results)
    name = next(iter(found["policies"])) if policy is None else policy
    if name not in found["policies"]:
        raise ShiftError(unknown("policy", name, found["policies"]) + " To give its file, use --source.")
    if video is not None:
        check_video_path(Path(video))
    header, stored = _look_up(found, folder, name, condition, episode)
    player, card = _policy(found, header, name, source), load_card(found["card"])
    rendering = {} if video is None else {"render_mode": "rgb_array"}
    # All of the condition's episodes in the batch, since a policy's rounding may depend on the other worlds it sees.
    batch = stored.batch().only(stored.condition)

    def play(batch: Batch, advance: Callable[[str, int], None]) -> tuple[Episode, Film]:
        runner = ConditionRunner(card, batch.condition, found["seed"], num_threads, **rendering).dry_run()
        with located(f"policy {name!r}"):
            isolated = runner.isolate(player)
            if not runner.has_time_limit and video is not None:
                # The frames of an endless episode would fill the memory before it is stopped.
                isolated.supervise(lambda: _play(runner, isolated, batch, stored.seed, False, lambda *_: None))
            return isolated.supervise(lambda: _play(runner, isolated, batch, stored.seed, video is not None, advance))

    with off_screen(), progress_bar(len(batch.jobs) + (video is not None), progress) as advance:
        again, film = play(batch, advance)
        if video is not None:
            # In a search, the shifts that do not vary are part of the nominal task.
            unvaried = Condition.parse({"name": NOMINAL.name, "shifts": found.get("shifts", [])}, "the stored shifts")
            plain, nominal = play(Batch(name, unvaried, [Job(NOMINAL.name, stored.seed, {})]), advance)
            titles = [f"{own.condition}: return {own.total_reward:,.0f}" for own in (plain, again)]
            write_side_by_side(Path(video), [nominal, film], titles)
    if again.total_reward != stored.total_reward:
        warn(
            ShiftWarning(
                f"the return is {again.total_reward:g}, not the stored {stored.total_reward:g}. The policy or the task "
                f"has changed, or these versions differ from the study's: {found['versions']}"
            )
        )
    where = {"policy": name, "condition": again.condition, "episode": again.seed - found["seed"], "seed": again.seed}
    outcome = {"return": again.total_reward, "stored_return": stored.total_reward, "length": again.length}
    return where | outcome | {"draws": again.draws}


def _play(
    runner: ConditionRunner,
    policy: IsolatedPolicy,
    batch: Batch,
    seed: int,
    films: bool,
    advance: Callable[[str, int], None],
) -> tuple[Episode, Film]:
    """Play a batch of one condition until the episode with this seed has ended."""
    jobs = batch.jobs if runner.fast and not policy.plays_alone else [job for job in batch.jobs if job.seed == seed]
    film, position = Film(runner.frame_rate), [job.seed for job in jobs].index(seed)
    watch = (lambda job, render: film.see(render) if job == position else None) if films else None
    with closing(runner.play(policy, jobs, watch)) as episodes:  # type: ignore[type-var]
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
    if condition is not None and condition not in (names := [own.condition for own in stored]):
        raise ShiftError(unknown("condition", condition, sorted(set(names))))
    stored = [own for own in stored if condition in (None, own.condition)]
    numbers = [own.seed - results["seed"] for own in stored]
    if episode is not None and check_whole("episode", episode) not in numbers:
        raise ShiftError(f"there is no episode {episode} here; they run from {min(numbers)} to {max(numbers)}")
    matching = [own for own, number in zip(stored, numbers, strict=True) if episode in (None, number)]
    return header or {}, min(matching, key=lambda own: own[:3])


def _in_journal(journal: Journal, name: str) -> Iterator[_Stored]:
    for text, episodes in journal.finished(name):
        for own in episodes:
            yield _Stored(own.total_reward, own.condition, own.seed, lambda text=text: Batch.from_text(text))  # type: ignore[misc]


def _in_results(results: dict[str, Any], name: str) -> Iterator[_Stored]:
    """An evaluation's results hold its grid and returns, which is enough to play an episode by itself."""
    for condition in load_grid(results["grid"]).conditions if "grid" in results else ():
        returns = results["policies"][name]["conditions"][condition.name].get("returns", ())
        for seed, total in enumerate(returns, results["seed"]):
            batch = Batch(name, condition, [Job(condition.name, seed, {})])
            yield _Stored(total, condition.name, seed, lambda batch=batch: batch)  # type: ignore[misc]


def _policy(results: dict[str, Any], header: dict[str, Any], name: str, source: Any) -> Any:
    if source is None:
        known = [own for own in (header.get("sources", {}).get(name), results.get("sources", {}).get(name)) if own]
        source = next((own for own in known if Path(own).is_file()), [*known, name][0])
        if not known and name not in (*BUNDLED, "random"):
            raise ShiftError(f"the study does not say where the policy {name!r} came from; give it with --source")
    return PolicySet.of({name: source}).policies[name]
