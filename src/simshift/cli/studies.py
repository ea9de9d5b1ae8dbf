"""The commands that study trained policies."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import simshift
from simshift.cli.declarations import Threads
from simshift.cli.printing import print_text

Task = Annotated[
    str, Argument(help="A registered task (also module:Task-v0), a task card, a robot card, or file.py:Task.")
]
Policies = Annotated[
    list[str] | None,
    Option(
        "--policy",
        help="An .onnx, .pt, .pt2, .npz or Stable-Baselines3 .zip file, module:attribute, or random. NAME=PATH "
        "gives the policy a name. Several paths or a pattern under one name count as training runs of one method. "
        "Repeatable. Default: hopper-nominal and hopper-randomized, or puppy-nominal.",
    ),
]
Vary = Annotated[
    list[str] | None,
    Option(
        "--vary",
        metavar="RANGE",
        help="A range such as gravity=0.5:2, or a shift file whose drawn shifts give the ranges. Repeatable. "
        "Default: gravity, masses, friction and gears.",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Judge by fall_rate or by a number in the task's info, such as tracking_error. The prefix min: or max: "
        "says which way is better. Default: the return, or tracking_error in the audit of a robot card.",
    ),
]
Seed = Annotated[int, Option(help="The seed of the first episode.")]
Out = Annotated[Path, Option(help="The folder for the results. A stopped run resumes from this folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Run all episodes again, and replace the folder's results.")]
Ray = Annotated[
    str | None, Option(metavar="[ADDRESS]", help="Run on the Ray cluster at ADDRESS, or on a new local cluster.")
]


def with_bare_options(arguments: Sequence[str]) -> list[str]:
    """Give a bare `--ray` or `--require` its value, since Typer has no options whose value may be left out."""
    words = list(arguments)
    for position, (word, after) in enumerate(zip(arguments, [*arguments[1:], ""], strict=False)):
        if word == "--ray" and ":" not in after and after not in ("auto", "local"):
            words[position] = "--ray=local"
        if word == "--require" and (after[:1] in ("", "-") or os.path.isfile(after) or after == "puppy"):
            words[position] = "--require=all"
    return words


def _run(study: Callable[..., Any], task: str, policy: Any, out: Path, threads: int | None, **options: Any) -> None:
    from simshift.cli.tables import print_study

    try:
        results = study(task, policy or None, out=out, num_threads=threads, progress=True, **options)
    except KeyboardInterrupt:
        command = "the same command" + " without --overwrite" * options["overwrite"]
        print(f"Stopped. What was finished is kept, and {command} goes on from there.", file=sys.stderr)
        raise
    print_study(results, out)
    if not results.get("passed", True):
        raise Exit(1)


def audit(
    task: Task = "puppy",
    policy: Policies = None,
    expect: Annotated[
        list[str] | None,
        Option(
            metavar="AXIS=VALUE",
            help="The worst value of your machine, such as delay=30ms, or a file of such values. AXIS=off leaves an "
            "axis out. Repeatable.",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="RANGE",
            help="One more axis: a range of your machine such as dof_damping=0.5:2, or a shift file. Repeatable.",
        ),
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="[WHAT]",
            help="Exit with 1 if an episode fails at a value such as delay=30ms, at an axis's expected value, or in "
            "the worst 'combination'. Without WHAT, every axis is required. Repeatable.",
        ),
    ] = None,
    metric: Metric = None,
    tolerance: Annotated[
        float | None, Option(help="An episode fails if its metric is worse than nominal by more than this.")
    ] = None,
    episodes: Annotated[int, Option(help="The number of episodes at each value.")] = 10,
    seed: Seed = 10000,
    out: Out = Path("simshift-audit"),
    overwrite: Overwrite = False,
    threads: Threads = None,
    ray: Ray = None,
) -> None:
    """Find how much delay, payload, slope and more a policy survives, and what to train on next."""
    options = {"expect": expect, "vary": vary, "require": require, "tolerance": tolerance, "metric": metric}
    _run(
        simshift.audit,
        task,
        policy,
        out,
        threads,
        overwrite=overwrite,
        ray=ray,
        episodes=episodes,
        seed=seed,
        **options,
    )


def evaluate(
    task: Task = "Hopper-v5",
    policy: Policies = None,
    grid: Annotated[
        Path | None, Option(help="A grid file, or a shift file as one condition. Default: the standard 25 conditions.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="VALUES",
            help="A sweep such as gravity=0.6:1.4:9 or 'body_mass_inertia[torso]=0.5,1,2'. Repeatable.",
        ),
    ] = None,
    product: Annotated[
        list[str] | None,
        Option(metavar="VALUES", help="Like --sweep, but runs all combinations. Give it at least twice."),
    ] = None,
    episodes: Annotated[
        int | None, Option(help="The number of episodes for each condition. Default: the grid's, or 20.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the first episode. Default: the grid's, or 10000.")] = None,
    out: Out = Path("simshift-results"),
    overwrite: Overwrite = False,
    threads: Threads = None,
    ray: Ray = None,
    metric: Metric = None,
) -> None:
    """Score policies on a grid of shifts, and write a report."""
    sweeps = [*(sweep or ()), *([{"product": product}] if product else ())]
    options = {"grid": grid, "sweeps": sweeps, "episodes": episodes, "seed": seed}
    _run(simshift.evaluate, task, policy, out, threads, overwrite=overwrite, ray=ray, metric=metric, **options)


def limits(
    task: Task = "Hopper-v5",
    policy: Policies = None,
    vary: Vary = None,
    share: Annotated[float, Option(help="The share of the nominal return that a policy must keep.")] = 0.8,
    points: Annotated[int, Option(help="The number of scan points on each side of the nominal value.")] = 8,
    episodes: Annotated[int, Option(help="The number of episodes at each point.")] = 16,
    seed: Seed = 10000,
    out: Out = Path("simshift-limits"),
    overwrite: Overwrite = False,
    threads: Threads = None,
    ray: Ray = None,
    metric: Metric = None,
) -> None:
    """Find how far each parameter can go before a policy fails."""
    options = {"vary": vary or None, "share": share, "points": points, "episodes": episodes, "seed": seed}
    _run(simshift.limits, task, policy, out, threads, overwrite=overwrite, ray=ray, metric=metric, **options)


def sensitivity(
    task: Task = "Hopper-v5",
    policy: Policies = None,
    vary: Vary = None,
    samples: Annotated[
        int, Option(help="The number of samples, a power of two. With N parameters, each takes N + 3 episodes.")
    ] = 128,
    seed: Seed = 10000,
    out: Out = Path("simshift-sensitivity"),
    overwrite: Overwrite = False,
    threads: Threads = None,
    ray: Ray = None,
    metric: Metric = None,
) -> None:
    """Find which parameters matter, alone and in interaction."""
    options = {"vary": vary or None, "samples": samples, "seed": seed}
    _run(simshift.sensitivity, task, policy, out, threads, overwrite=overwrite, ray=ray, metric=metric, **options)


def worst_case(
    task: Task = "Hopper-v5",
    policy: Policies = None,
    vary: Vary = None,
    budget: Annotated[int, Option(help="The number of combinations that CMA-ES and random search each try.")] = 120,
    episodes: Annotated[int, Option(help="The number of episodes for each combination.")] = 3,
    rescore: Annotated[
        int, Option(help="The number of new episodes on which each search's result is scored again.")
    ] = 30,
    seed: Seed = 10000,
    out: Out = Path("simshift-worst-case"),
    overwrite: Overwrite = False,
    threads: Threads = None,
    ray: Ray = None,
    metric: Metric = None,
) -> None:
    """Search for the combination under which a policy does worst."""
    options = {"vary": vary or None, "budget": budget, "episodes": episodes, "rescore": rescore, "seed": seed}
    _run(simshift.worst_case, task, policy, out, threads, overwrite=overwrite, ray=ray, metric=metric, **options)


def replay(
    results: Annotated[Path, Argument(help="A study's folder.")] = Path("simshift-results"),
    policy: Annotated[str | None, Option(help="The policy's name in the results. Default: the first policy.")] = None,
    condition: Annotated[
        str | None, Option(help="A condition from episodes.csv. Default: the condition with the worst episode.")
    ] = None,
    episode: Annotated[int | None, Option(help="An episode from episodes.csv. Default: the worst episode.")] = None,
    video: Annotated[
        Path | None, Option(help="An .mp4 or .gif file to write. It shows the episode beside the nominal task.")
    ] = None,
    source: Annotated[str | None, Option(help="The policy's file or module:attribute, if it has moved.")] = None,
    threads: Threads = None,
) -> None:
    """Play an episode of a study again, or record a video of it."""
    found = simshift.replay(
        results, policy, condition, episode, video=video, source=source, num_threads=threads, progress=True
    )
    same = "as stored" if found["return"] == found["stored_return"] else f"stored: {found['stored_return']:.10g}"
    print_text(f"{found['policy']} under {found['condition']}, episode {found['episode']} (seed {found['seed']})")
    print_text(f"Return {found['return']:.10g} ({same}) in {found['length']} steps")
    for label, draw in found["draws"].items():
        print_text(f"{label}: {draw}", "    ", "        ")
    if video is not None:
        print_text(f"Video: {video}")


def report(
    results: Annotated[list[Path], Argument(help="The folders of one or more studies.")],
    out: Annotated[
        Path | None,
        Option(help="The file to write. Default: the study's report.html, or simshift-report.html for several."),
    ] = None,
    export: Annotated[Path | None, Option(help="A folder for the figures (PDF, SVG) and tables (LaTeX, CSV).")] = None,
) -> None:
    """Rebuild a study's report, or compare several studies in one report."""
    print_text(f"Report: {simshift.report(results, out, export=export)}")
    if export is not None:
        print_text(f"Figures and tables: {export}")


COMMANDS = (audit, evaluate, limits, sensitivity, worst_case, replay, report)
