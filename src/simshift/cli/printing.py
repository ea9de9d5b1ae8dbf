"""Prints text and tables. Names come from users' files, so they are never treated as markup or control codes."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

# Text in a pipe or a file is not wrapped to fit a screen.
_PIPE_WIDTH = 10_000


def printable(text: str) -> str:
    """Replace control characters and other unprintable characters by escape sequences."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH


def print_text(text: str, first: str = "", rest: str = "") -> None:
    """Print a paragraph. `first` is the prefix of its first line, and `rest` is the prefix of the other lines."""
    options: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    print(textwrap.fill(printable(text), _width(), initial_indent=first, subsequent_indent=rest, **options))


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str] | None], left: int = 1) -> None:
    """Print a table whose first `left` columns hold text. The others hold numbers. A `None` row is a gap."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, column in enumerate(columns):
        table.add_column(printable(column), justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        if row is None:
            table.add_section()
        else:
            table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=_width()).print(table)
