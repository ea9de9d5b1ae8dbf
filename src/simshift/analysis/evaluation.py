"""`evaluate`: frozen policies on a grid of conditions."""

import hashlib
import json
import warnings
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from simshift.analysis import results as tables
from simshift.analysis.folder import ResultFolder
from simshift.analysis.metrics import REFERENCE_RETURNS
from simshift.analysis.policies.actor import Actor
from simshift.analysis.policies.sources import BUNDLED, BUNDLED_TASK, named_policies
from simshift.analysis.progress import progress_bar
from simshift.analysis.rollout import Episode, Stage
from simshift.formats.card import Card, CardLike, load_card
from simshift.formats.document import FilePath
from simshift.formats.grid import Grid, GridLike, load_grid, standard_grid
from simshift.spec.errors import (
    ShiftError,
    ShiftWarning,
    UnknownParameterError,
    UnsupportedError,
    install_hint,
    located,
    warn,
)
from simshift.spec.validation import check_whole


def evaluate(
    task: CardLike = BUNDLED_TASK,
    policy: Any = None,
    grid: GridLike | None = None,
    episodes: int | None = None,
    out: FilePath | None = None,
    *,
    seed: int | None = None,
    overwrite: bool = False,
    num_threads: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Score frozen policies under each condition of a grid. All input is checked before the first episode.

    Args:
        task: A registered Gymnasium task, or a task card or its path.
        policy: One policy, a list, or a mapping from names; by default the two bundled for Hopper-v5.
            A policy is a callable from an observation to an action, an object with
            `predict(observation, deterministic=True)`, `"random"`, a bundled name, or the path of an `.npz` file.
            With the attribute `batched = True` it gets many observations at once. With a method `reset`
            it plays one episode at a time; any other policy must not keep state between calls.
            Conditions with an adversarial observation shift use its attribute `actor`, or are skipped.
        grid: A grid file, a mapping with its keys, or a list of conditions; by default the standard 25.
        episodes: For each condition; by default the grid's.
        out: The folder for `results.json`, `episodes.csv` and `returns.png`; by default nothing is written.
        seed: Episode `i` of every condition starts from `reset(seed=seed + i)`; by default the grid's.
        overwrite: Whether the results of a different run in `out` may be replaced.
        num_threads: For the physics; by default one for each core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The content of `results.json`.

    Raises:
        ShiftError: An input is invalid, a policy does not fit the task, or `out` holds a different run.
    """
    card, grid_used = load_card(task), _grid(grid, episodes, seed)
    if policy is None and not card.env_id.startswith("Hopper"):
        Stage(card, standard_grid().conditions[0], 0, num_threads)
        raise ShiftError(
            f"the bundled policies are for {BUNDLED_TASK}; give one for {card.env_id!r}, such as --policy random"
        )
    policies = named_policies(list(BUNDLED) if policy is None else policy)
    try:
        stages, notes = _stages(card, grid_used, num_threads)
    except (UnknownParameterError, UnsupportedError) as error:
        if grid is not None:
            raise
        raise ShiftError(f"the standard grid is for MuJoCo tasks; give another with --grid. ({error})") from None
    actors = {}
    for name, own in policies.items():
        for condition, stage in stages.items():
            with located(f"policy {name!r} on {stage.env_id}"):
                if stage.attacks:
                    if _why_no_attack(own):
                        continue
                    stage.check_attacks()
                actors[name, condition] = Actor(own, stage.first_observation, stage.action_space)

    digests = {name: getattr(own, "digest", None) for name, own in policies.items()}
    run = {
        "task": card.env_id,
        "card": card.model_dump(exclude_none=True),
        "episodes": grid_used.episodes,
        "seed": grid_used.seed,
        "grid": [condition.to_dict() for condition in grid_used.conditions],
    }
    fingerprint = hashlib.sha256(json.dumps([run, digests], sort_keys=True, default=repr).encode()).hexdigest()
    folder = None if out is None else ResultFolder(out, fingerprint, overwrite)

    played = _play(actors, stages, grid_used.episodes, progress)
    results = {
        "format": tables.FORMAT,
        **run,
        "name": grid_used.name,
        "fingerprint": fingerprint,
        "versions": {package: version(package) for package in ("simshift", "gymnasium", "mujoco", "numpy")},
        "fast_path": all(stage.fast for stage in stages.values()),
        "warnings": notes,
        "policies": {
            name: _policy_result(card, grid_used, stages, own, played.get(name, {})) for name, own in policies.items()
        },
    }
    if folder is not None:
        from simshift.analysis.plot import plot_returns

        episodes_csv, plot = tables.episodes_csv(grid_used, played), plot_returns(results, grid_used)
        folder.write(results, episodes_csv, plot, identified=None not in digests.values())
    return results


def _grid(source: GridLike | None, episodes: int | None, seed: int | None) -> Grid:
    grid = standard_grid() if source is None else load_grid(source)
    return replace(
        grid,
        episodes=grid.episodes if episodes is None else check_whole("episodes", episodes, least=1),
        seed=grid.seed if seed is None else check_whole("seed", seed),
    )


def _stages(card: Card, grid: Grid, num_threads: int | None) -> tuple[dict[str, Stage], list[str]]:
    """Build every condition once, and pass on its warnings with its name."""
    stages, notes = {}, []
    for condition in grid.conditions:
        where = f"condition {condition.name!r}"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ShiftWarning)
            with nullcontext() if condition.is_nominal else located(where):
                stages[condition.name] = Stage(card, condition, grid.seed, num_threads)
        for warning in caught:
            if issubclass(warning.category, ShiftWarning):
                notes.append(f"{where}: {warning.message}")
                warn(warning.category(notes[-1]))
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return stages, notes


def _play(
    actors: dict[tuple[str, str], Actor], stages: dict[str, Stage], episodes: int, progress: bool
) -> dict[str, dict[str, list[Episode]]]:
    played: dict[str, dict[str, list[Episode]]] = {}
    with progress_bar(len(actors) * episodes, progress) as advance, warnings.catch_warnings():
        # Each was issued when its condition was first built.
        warnings.simplefilter("ignore", ShiftWarning)
        for (name, condition), actor in actors.items():
            finished = played.setdefault(name, {})[condition] = []
            with located(f"policy {name!r} in condition {condition!r}"):
                for episode in stages[condition].play(actor, episodes):
                    finished.append(episode)
                    advance(f"{name}: {condition}")
            finished.sort(key=lambda episode: episode.seed)
    return played


def _why_no_attack(policy: Any) -> str | None:
    if find_spec("torch") is None:
        return f"an adversarial observation shift needs Torch. {install_hint('torch')}"
    if not callable(getattr(policy, "actor", None)):
        return "an adversarial observation shift needs a policy with a differentiable 'actor'"
    return None


def _policy_result(
    card: Card, grid: Grid, stages: dict[str, Stage], policy: Any, played: dict[str, list[Episode]]
) -> dict[str, Any]:
    conditions = {}
    for condition in grid.conditions:
        reference = (
            (card.score.min, card.score.max) if card.score else REFERENCE_RETURNS.get(stages[condition.name].env_id)
        )
        if condition.name in played:
            conditions[condition.name] = tables.condition_result(condition, played[condition.name], reference)
        else:
            conditions[condition.name] = {**condition.labels, "skipped": _why_no_attack(policy)}
    return tables.policy_result(conditions)
