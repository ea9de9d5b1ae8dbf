"""The commands that compare a model with the logs of a real robot."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import simshift
from simshift.cli.declarations import Threads
from simshift.cli.printing import print_table, print_text, printable

Model = Annotated[str, Argument(help="An MJCF, a URDF or a robot card.")]
Logs = Annotated[list[Path], Argument(help="Logs, or folders of them: CSV, JSON, NumPy, Parquet, MCAP or ROS bags.")]
Map = Annotated[
    list[str] | None,
    Option(
        "--map",
        "--mapping",
        metavar="KEY=VALUE",
        help="What the logs' columns mean, such as time_unit=ms, angle_unit=deg, 'qpos=pos{i}' or signs.elbow=-1, or "
        "a file with such keys. Repeatable.",
    ),
]
Horizon = Annotated[
    float | None, Option(help="The length of a window in seconds. Default: 0.5, or 0.1 for a robot on its feet.")
]
Seed = Annotated[int, Option(help="The seed of the draws with which ranges are judged.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the folder's results.")]


def with_each_test_log(arguments: Sequence[str]) -> list[str]:
    """Repeat `--test` before each log after it, since Typer has no options with any number of values."""
    words, option = list(arguments[:1]), ""
    for word in arguments[1:]:
        if word.startswith("-"):
            option = word
        elif option == "--test" and words[-1] != option:
            words.append(option)
        words.append(word)
    return words


def fit(
    model: Model,
    logs: Logs,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="RANGE",
            help="A shift file, or a range such as dof_damping:=0:1. The ranges bound the search. Repeatable. Default: "
            "masses, damping, dry friction, armatures, gains, strength and delay.",
        ),
    ] = None,
    test: Annotated[
        list[Path] | None, Option(metavar="LOG...", help="The logs to hold out. Default: every fifth window.")
    ] = None,
    mapping: Map = None,
    horizon: Horizon = None,
    windows: Annotated[int | None, Option(help="The most windows to fit. Default: 80, or 120 short ones.")] = None,
    seed: Seed = 0,
    out: Annotated[Path, Option(help="The folder for the results. A stopped fit resumes from it.")] = Path(
        "simshift-fit"
    ),
    overwrite: Overwrite = False,
    threads: Threads = None,
) -> None:
    """Fit a model to a robot's logs, and find the ranges to train on."""
    from simshift.analysis.stored_files import BOUNDS, FITTED, MODEL, RANGES

    options: dict[str, Any] = {
        "vary": vary or None,
        "test": test,
        "mapping": mapping,
        "horizon": horizon,
        "windows": windows,
    }
    try:
        results = simshift.fit(
            model, logs, **options, seed=seed, out=out, overwrite=overwrite, num_threads=threads, progress=True
        )
    except KeyboardInterrupt:
        print(f"Stopped. The same command{' without --overwrite' * overwrite} goes on from here.", file=sys.stderr)
        raise
    _print(results, out)
    print(printable(f"Shifts to train on: {out / RANGES}"))
    print(printable(f"Best values: {out / FITTED}, {out / MODEL}"))
    if not vary:
        print(printable(f"Bounds of the search, to edit and give to --vary: {out / BOUNDS}"))


def gap(
    model: Model,
    logs: Logs,
    shifts: Annotated[Path | None, Option(help="The shift file that you train on, to see what it covers.")] = None,
    mapping: Map = None,
    horizon: Horizon = None,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="A folder for a report and the results. Default: only print.")] = None,
    overwrite: Overwrite = False,
    threads: Threads = None,
) -> None:
    """Measure how far a model is from a robot's logs, without fitting."""
    options: dict[str, Any] = {"shifts": shifts, "mapping": mapping, "horizon": horizon, "seed": seed}
    _print(simshift.gap(model, logs, **options, out=out, overwrite=overwrite, num_threads=threads), out)


def _print(results: Mapping[str, Any], out: Path | None) -> None:
    from simshift.analysis.report.command import describe
    from simshift.analysis.stored_files import REPORT

    section = describe(results)
    print_text(section.title)
    for table in (
        table for table in section.tables if not table.folded or any(log["disagrees"] for log in results["logs"])
    ):
        print(f"\n{table.caption}")
        print_table(table.columns, table.rows, left={"values": 3, "worst_windows": 2}.get(table.name, 1))
    print()
    for text in (text for text in [*section.cautions, *section.conclusions] if text not in results["warnings"]):
        print_text(text, "- ", "  ")
    if out is not None:
        print("\n" + printable(f"Report: {out / REPORT}"))


COMMANDS = (gap, fit)
