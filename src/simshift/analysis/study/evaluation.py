"""`evaluate`: scores frozen policies on a grid of conditions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from simshift.analysis import results as tables
from simshift.analysis.comparison import compare
from simshift.analysis.metrics import REFERENCE_RETURNS
from simshift.analysis.policies.sources import BUNDLED_TASK
from simshift.analysis.stored_files import RESULTS
from simshift.analysis.study.study import Options, Study, why_no_attack
from simshift.formats.document import Document, FilePath
from simshift.formats.grid import Grid, GridLike, is_shift_file, load_grid, standard_grid
from simshift.spec.errors import ShiftError, UnknownParameterError, UnsupportedError, silenced
from simshift.spec.validation import check_whole, fold_keys


def evaluate(
    task: Any = BUNDLED_TASK,
    policy: Any = None,
    grid: GridLike | None = None,
    episodes: int | None = None,
    out: FilePath | None = None,
    *,
    seed: int | None = None,
    sweeps: Sequence[Any] = (),
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Score frozen policies under each condition of a grid. All input is checked before the first episode.

    Args:
        task: A registered task, a task card, a robot card, a `BatchedTask`, a Gymnasium environment, or a class or
            function that builds a task. Such a class or function may be given as `file.py:Name` or `module:Name`.
        policy: One policy, a list of policies, or a mapping from names to policies. The default is the two bundled
            policies for Hopper-v5. A list under one name holds the training runs of one method. A policy is a source
            for `load_policy`, `"random"`, a callable from an observation to an action, or an object with
            `predict(observation, deterministic=True)`.
        grid: A grid file, a mapping with the keys of a grid file, or a list of conditions. A shift file is one
            condition, beside the nominal one. Without `grid` and `sweeps`, the 25 standard conditions are used.
        episodes: The number of episodes for each condition. The default comes from the grid.
        out: The folder for the report and the data. A stopped run resumes from it. By default nothing is written.
        seed: Episode `i` of every condition starts from `reset(seed=seed + i)`. The default comes from the grid.
        sweeps: More conditions, in the format of a grid's key `sweeps`, such as `["gravity=0.6:1.4:9"]`.
        **options: `metric`, `overwrite`, `num_threads`, `ray` and `progress`.

    Returns:
        The content of `results.json`.

    Raises:
        ShiftError: An input is invalid, a policy does not fit the task, or `out` holds a different run.
    """
    sweeps = [sweeps] if isinstance(sweeps, str) else list(sweeps)
    full_grid = standard_grid() if grid is None and not sweeps else load_grid({} if grid is None else grid, sweeps)
    full_grid = replace(
        full_grid, episodes=full_grid.episodes if episodes is None else check_whole("episodes", episodes, least=1)
    )
    study = Study("evaluate", task, policy, full_grid.seed if seed is None else seed, out, options)
    try:
        study.check(full_grid.conditions)
    except (UnknownParameterError, UnsupportedError) as error:
        if grid is not None or sweeps:
            raise
        raise ShiftError(
            f"the standard grid is for MuJoCo tasks; give another with --grid or --sweep. ({error})"
        ) from None
    settings = {
        "episodes": full_grid.episodes,
        "seed": study.seed,
        "grid": [condition.to_dict() for condition in full_grid.conditions],
    }
    with study.running(settings, len(study.played) * len(full_grid.conditions) * full_grid.episodes):
        study.play(full_grid.conditions, range(study.seed, study.seed + full_grid.episodes))
    baseline = _added_baseline(grid, full_grid) if grid is not None or sweeps else None
    policies = {name: _policy_result(study, full_grid, name, baseline) for name in study.played}
    statistics = compare(policies, study.policy_set.methods, baseline)
    findings = {"name": full_grid.name, "baseline": baseline, "policies": policies, **statistics}
    return study.finish(
        findings, [*_grid_arguments(grid, sweeps), "--episodes", full_grid.episodes, "--seed", study.seed]
    )


def _added_baseline(grid: GridLike | None, full_grid: Grid) -> str | None:
    """Return the name of the nominal condition if the sweeps added it and the user did not list it, or else `None`."""
    listed: Any = grid
    if isinstance(grid, str | os.PathLike) and is_shift_file(grid):
        return full_grid.conditions[0].name
    if isinstance(grid, str | os.PathLike):
        with silenced():
            listed = Document.read(grid).data
    if isinstance(listed, Mapping):
        keys = fold_keys(listed, "a grid")
        if "fingerprint" in keys and keys.get("baseline"):
            return str(keys["baseline"])
        listed = keys.get("grid")
    first = full_grid.conditions[0]
    is_listed = bool(listed) and str(fold_keys(listed[0], "condition 1")["name"]).strip() == first.name
    return first.name if first.is_nominal and not is_listed else None


def _grid_arguments(grid: GridLike | None, sweeps: Sequence[Any]) -> Iterator[str]:
    options = [("--sweep", sweep) for sweep in sweeps]
    if sweeps and isinstance(sweeps[-1], dict) and "product" in sweeps[-1]:
        options[-1:] = [("--product", sweep) for sweep in sweeps[-1]["product"]]
    options += [] if grid is None else [("--grid", grid)]
    # Python objects cannot be written as options. The command then uses the results file, which is also a valid grid.
    for option in (
        options if all(isinstance(value, str | os.PathLike) for _, value in options) else [("--grid", RESULTS)]
    ):
        yield from map(os.fspath, option)


def _policy_result(study: Study, grid: Grid, name: str, baseline: str | None) -> dict[str, Any]:
    conditions, score = {}, study.card.score
    for condition in grid.conditions:
        reference = (score.min, score.max) if score else REFERENCE_RETURNS.get(condition.env_id or study.card.env_id)
        if episodes := study.played[name].get(condition.name):
            conditions[condition.name] = tables.condition_result(condition, episodes, reference)
            if study.metric.settings:
                conditions[condition.name]["scores"] = study.scores(name, [condition])[0].tolist()
        else:
            conditions[condition.name] = {**condition.labels, "skipped": why_no_attack(study.policy_set.policies[name])}
        conditions[condition.name] |= study.mark(condition)
    return tables.policy_result(conditions, baseline)
