"""The commands and their arguments. Each imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import simshift
from simshift.spec.errors import ShiftError, ShiftWarning

app = typer.Typer(
    help="Domain randomization and dynamics shifts for physics simulators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simshift {simshift.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def evaluate(
    task: Annotated[str, typer.Argument(help="A registered Gymnasium task, or a task card.")] = "Hopper-v5",
    policy: Annotated[
        list[str] | None,
        typer.Option(help="An .npz file, random, hopper-nominal or hopper-randomized (the default two). Repeatable."),
    ] = None,
    grid: Annotated[Path | None, typer.Option(help="A grid file. Default: the standard 25 conditions.")] = None,
    episodes: Annotated[int | None, typer.Option(help="For each condition. Default: the grid's, or 20.")] = None,
    seed: Annotated[int | None, typer.Option(help="The first episode's. Default: the grid's, or 10000.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("simshift-results"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a different run's results.")] = False,
    threads: Annotated[int | None, typer.Option(help="For the physics. Default: one for each core.")] = None,
) -> None:
    """Score frozen policies on a grid of shifts, and show where they break."""
    from simshift.cli.tables import print_results

    results = simshift.evaluate(
        task,
        policy or None,
        grid,
        episodes,
        out,
        seed=seed,
        overwrite=overwrite,
        num_threads=threads,
        progress=True,
    )
    print_results(results, out)


@app.command()
def params(
    task: Annotated[str, typer.Argument(help="A registered Gymnasium task, or an MJCF file.")],
    names: Annotated[list[str] | None, typer.Argument(help="List only these parameters.")] = None,
) -> None:
    """List what can be shifted: parameters, entities, nominal values and units."""
    from simshift.analysis.inventory import inventory
    from simshift.cli.tables import print_inventory

    print_inventory(inventory(task, names or ()))


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(help="A file of LocoMuJoCo, IsaacGymEnvs or RobustRLlib.")],
    out: Annotated[Path | None, typer.Option(help="The file to write. Default: standard output.")] = None,
    actor: Annotated[
        list[str] | None, typer.Option(metavar="NAME=BODY", help="An IsaacGymEnvs actor's root body. Repeatable.")
    ] = None,
    skip_unsupported: Annotated[
        bool, typer.Option("--skip-unsupported", help="Let simulators leave out what they cannot express.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file at --out.")] = False,
) -> None:
    """Write another project's file in our format, and list what is not carried over."""
    from simshift.formats import convert as conversion

    actors: dict[str, list[str]] = {}
    for pair in actor or ():
        name, equals, body = pair.partition("=")
        if not equals:
            raise ShiftError(f"--actor: write NAME=BODY, such as hand=palm; got {pair!r}")
        actors.setdefault(name.strip(), []).append(body.strip())
    text, notes = conversion.convert(file, actors, "skip" if skip_unsupported else "error")
    if out is None:
        print(text, end="")
    else:
        conversion.write(text, out, overwrite=overwrite)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input prints its cause and exits with 2."""
    # Names from users' files must not stop the command on a terminal that cannot show them.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, ShiftWarning):
                print(f"warning: {message}", file=sys.stderr)
            else:
                show_others(message, category, *place, **more)

        warnings.showwarning = show
        try:
            app(arguments, prog_name="simshift")
        except ShiftError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
