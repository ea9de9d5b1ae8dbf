"""The command: its subcommands, and how errors and warnings reach the terminal."""

import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import simshift
from simshift.cli import declarations, fitting, studies
from simshift.cli.printing import printable
from simshift.spec.errors import ShiftError, ShiftWarning

app = typer.Typer(
    help="Domain randomization and dynamics shifts for physics simulators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Each command imports what it needs when it runs, so that `--help` is quick.
for command in (*declarations.COMMANDS, *studies.COMMANDS, *fitting.COMMANDS):
    app.command()(command)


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


def main(arguments: list[str] | None = None) -> None:
    """Run the command. For bad input, print the cause and exit with code 2."""
    # Names from users' files must not stop the command on a terminal that cannot show them.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The working directory may hold users' tasks, adapters and policies.
    # It comes last in the path, so that its files cannot hide an installed package.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, ShiftWarning):
                _say("warning", message)
            else:
                show_others(message, category, *place, **more)

        warnings.showwarning = show
        try:
            words = studies.with_bare_options(sys.argv[1:] if arguments is None else arguments)
            app(fitting.with_each_test_log(words), prog_name="simshift")
        except ShiftError as error:
            _say("error", error)
            sys.exit(2)


def _say(kind: str, message: object) -> None:
    print(f"{kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
