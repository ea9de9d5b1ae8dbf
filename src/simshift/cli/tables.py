"""Prints results and inventories."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from simshift.analysis.folder import EPISODES, PLOT, RESULTS

if TYPE_CHECKING:
    from simshift.analysis.inventory import Entry

# Text in a pipe or a file is not folded to fit a screen.
_PIPE_WIDTH = 1000


def _console() -> Console:
    """Names come from users' files, so nothing in them is read as markup."""
    return Console(markup=False, emoji=False, highlight=False, width=None if Console().is_terminal else _PIPE_WIDTH)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str] | None]) -> Table:
    """Build a table. A row of `None` is a gap."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, column in enumerate(columns):
        table.add_column(_printable(column), justify="right" if position else "left", overflow="fold")
    for row in rows:
        if row is None:
            table.add_section()
        else:
            table.add_row(*map(_printable, row))
    return table


def print_results(results: dict[str, Any], out: Path) -> None:
    """Print each condition's mean return for each policy, with the conditions of an axis by severity."""
    policies = results["policies"]
    conditions = next(iter(policies.values()))["conditions"]
    groups: dict[str | None, list[str]] = {}
    for name, result in conditions.items():
        groups.setdefault(result.get("axis", result.get("channel")), []).append(name)
    everything = [result for policy in policies.values() for result in policy["conditions"].values()]
    digits = 0 if max(abs(result.get("return_mean", 0)) for result in everything) >= 100 else 2
    width = max(len(f"{result.get('return_std', 0):.{digits}f}") for result in everything)

    def cell(result: dict[str, Any]) -> str:
        if "skipped" in result:
            return "skipped"
        return f"{result['return_mean']:.{digits}f} +/- {result['return_std']:{width}.{digits}f}"

    rows: list[list[str] | None] = []
    for names in groups.values():
        for name in sorted(names, key=lambda name: conditions[name].get("severity", 0)):
            rows.append([name, *(cell(policy["conditions"][name]) for policy in policies.values())])
        rows.append(None)
    for title, key in (("mean of all", "return_mean_avg"), ("worst", "worst_case_return")):
        rows.append([title, *(f"{policy['summary'].get(key, math.nan):.{digits}f}" for policy in policies.values())])

    console = _console()
    console.print(f"{results['task']}: mean return +/- standard deviation over {results['episodes']} episodes\n")
    console.print(_table(["condition", *policies], rows))
    for reason in dict.fromkeys(result["skipped"] for result in everything if "skipped" in result):
        console.print(f"\nSkipped, and left out of the last two rows: {reason}", soft_wrap=True)
    console.print(f"\nPlot: {out / PLOT}\nData: {out / RESULTS}, {out / EPISODES}", soft_wrap=True)


def print_inventory(entries: Sequence["Entry"]) -> None:
    """Print each parameter with its unit, then its entities with their nominal values."""
    console = _console()
    for entry in (entry for entry in entries if entry.nominals):
        parameter = entry.parameter
        parts = f" ({', '.join(entry.components)})" if entry.components else ""
        unit = f" [{parameter.unit}]" if parameter.unit else ""
        console.print(f"{parameter.name}{unit}{parts}: {parameter.meaning}", style="bold")
        width = max(map(len, entry.nominals))
        for name, values in entry.nominals.items():
            numbers = " ".join(f"{value:.6g}" for value in values)
            console.print(f"    {_printable(name):{width}}{'  ' if name else ''}{numbers}")
    if unused := [entry.parameter.name for entry in entries if not entry.nominals]:
        console.print(f"\nNothing in this model takes: {', '.join(unused)}")
