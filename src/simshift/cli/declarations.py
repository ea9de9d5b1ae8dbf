"""The commands about shift files: what can be shifted, what a file means, and whether it works."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

import simshift
from simshift.cli.printing import printable
from simshift.spec.errors import ShiftError

Task = Annotated[str, Argument(help="A registered task, a task card, a robot card, file.py:Task, or an MJCF file.")]
Actors = Annotated[
    list[str] | None, Option("--actor", metavar="NAME=BODY", help="An IsaacGymEnvs actor's root body. Repeatable.")
]
Skip = Annotated[bool, Option("--skip-unsupported", help="Skip what the simulator does not support.")]
Threads = Annotated[
    int | None, Option("--threads", "--num-threads", help="The number of physics threads. Default: one for each core.")
]


def _actors(pairs: Sequence[str] | None) -> dict[str, list[str]]:
    actors: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, body = pair.partition("=")
        if not equals:
            raise ShiftError(f"--actor: write NAME=BODY, such as hand=palm; got {pair!r}")
        actors.setdefault(name.strip(), []).append(body.strip())
    return actors


def _unsupported(skip: bool) -> Literal["error", "skip"]:
    return "skip" if skip else "error"


def _shifts(file: Path, actors: Sequence[str] | None, skip: bool) -> Any:
    return simshift.load_shifts(file, _actors(actors), unsupported=_unsupported(skip)) if actors or skip else file


def params(task: Task, names: Annotated[list[str] | None, Argument(help="List only these parameters.")] = None) -> None:
    """List what can be shifted, with nominal values and units."""
    from simshift.analysis.inventory import inventory
    from simshift.cli.tables import print_inventory

    print_inventory(inventory(task, names or ()))


def sample(
    task: Task,
    shifts: Annotated[Path, Argument(help="A shift file, in any format that simshift reads.")],
    out: Annotated[Path, Option(help="The picture: a .png, .svg or .pdf file.")] = Path("simshift-sample.png"),
    draws: Annotated[int, Option(help="The number of episodes to draw values for.")] = 1000,
    actor: Actors = None,
    skip_unsupported: Skip = False,
) -> None:
    """Show what a file's shifts draw, in physical units."""
    from simshift.cli.tables import print_samples

    samples = simshift.sample(task, _shifts(shifts, actor, skip_unsupported), draws=draws, out=out)
    print_samples(samples)
    print(f"\nPicture: {printable(str(out))}" * bool(samples))


def check(
    task: Task,
    shifts: Annotated[Path, Argument(help="A shift file in any format that simshift reads, or a grid.")],
    policy: Annotated[
        str | None, Option(help="A policy, given as for 'simshift evaluate'. Default: random actions.")
    ] = None,
    episodes: Annotated[int, Option(help="The number of rollouts in each comparison.")] = 8,
    steps: Annotated[int, Option(help="The maximum number of control steps in a rollout.")] = 200,
    seed: Annotated[int, Option(help="The seed of the first episode.")] = 0,
    strict: Annotated[
        bool, Option("--strict", help="Also fail if a shift's verdict is 'partial' or 'skipped'.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    actor: Actors = None,
    skip_unsupported: Skip = False,
    threads: Threads = None,
) -> None:
    """Check that every shift changes the simulation.

    The exit code is 0 if every shift has an effect and is stable, 1 if not, and 2 for bad input.
    """
    from simshift.cli.tables import print_findings

    options: dict[str, Any] = {"policy": policy, "episodes": episodes, "steps": steps, "seed": seed, "strict": strict}
    # Some simulators print a banner to standard output.
    with redirect_stdout(sys.stderr):
        given = _shifts(shifts, actor, skip_unsupported)
        result = simshift.check(task, given, **options, num_threads=threads, progress=sys.stderr.isatty())
    if as_json:
        print(json.dumps(result.to_dict(), indent=1, default=repr))
    else:
        print_findings(result)
    raise Exit(0 if result else 1)


def convert(
    file: Annotated[Path, Argument(help="A file of LocoMuJoCo, IsaacGymEnvs or RobustRLlib.")],
    out: Annotated[Path | None, Option(help="The file to write. Default: standard output.")] = None,
    actor: Actors = None,
    skip_unsupported: Skip = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file at --out.")] = False,
) -> None:
    """Write another project's file in simshift's format.

    Anything that is not converted is listed on standard error.
    """
    from simshift.formats import convert as conversion

    text, notes = conversion.convert(file, _actors(actor), _unsupported(skip_unsupported))
    if out is None:
        print(text, end="")
    else:
        conversion.write(text, out, overwrite=overwrite)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


def init(
    model: Annotated[Path, Argument(help="The robot's MJCF or URDF.")],
    policy: Annotated[str | None, Option(help="A policy whose input is compared with the observation.")] = None,
    out: Annotated[Path, Option(help="The card to write.")] = Path("robot.yaml"),
    floating_base: Annotated[bool, Option("--floating-base", help="Let the base of a URDF move freely.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file at --out.")] = False,
) -> None:
    """Write a first robot card for a model."""
    from simshift.analysis.first_card import first_card
    from simshift.formats.convert import write

    text, note = first_card(model.expanduser(), out.expanduser().absolute().parent, policy, floating_base)
    write(text, out, overwrite=overwrite)
    print(f"Wrote {printable(str(out))}. {note}")


def schema() -> None:
    """Print the JSON Schema of shift files, for editors."""
    from simshift.formats.schema import shift_file_schema

    print(json.dumps(shift_file_schema(), indent=1))


COMMANDS = (init, params, sample, check, convert, schema)
