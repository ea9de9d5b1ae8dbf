"""Reads logs that are text: CSV with any usual separator, JSON, and JSON with a record on each line."""

import csv
import json
import re
import reprlib
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

import numpy as np

from simshift.core.arrays import Floats
from simshift.formats.logs.table import Table, seconds_of, table_of_records
from simshift.spec.capacity import MOST_LOG_COLUMNS, check_count
from simshift.spec.errors import ShiftError, ShiftWarning, warn

# A comma comes last, because the other separators go with decimal commas and with lists.
_SEPARATORS = "\t;|,"
_WORDS = {"true": "1", "false": "0"} | dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none"), "nan")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]")
_SEPARATED = re.compile(f"[{_SEPARATORS}]")
_ROWS_AT_ONCE = 4096
Row = tuple[int, list[str]]


def read_csv(source: str, text: str) -> Table:
    """Read a table of text. Without a header, the columns are `[0]`, `[1]` and so on."""
    header, rows = _header_and_rows(text.split("\n"))
    check_count("columns", len(header), MOST_LOG_COLUMNS)
    table, lines = Table(source), []
    parts: list[list[Floats]] = [[] for _ in header]
    rows = _whole_rows(source, rows, len(header))
    while block := list(islice(rows, _ROWS_AT_ONCE)):
        lines += [line for line, _ in block]
        for name, own, cells in zip(header, parts, zip(*(cells for _, cells in block), strict=True), strict=True):
            try:
                own += [] if name in table.problems else [_numbers(cells, own[0].shape[1:] if own else None)]
            except _NoNumberError as error:
                cell = reprlib.repr(cells[error.args[0]])
                table.problems[name] = f"line {block[error.args[0]][0]} has {cell}, which is not {error.args[1]}"
            if _DATE.match(cells[0]):
                table.dates.add(name)
    if not lines:
        raise ShiftError("the file has a header, but no rows")
    for name, own in zip(header, parts, strict=True):
        if header.count(name) > 1:
            table.problems[name] = "the header has this name twice; rename one"
        elif own and name not in table.problems:
            table.add(name, np.concatenate(own))
    table.lines = np.array(lines, dtype=np.intp)
    return table


def _header_and_rows(lines: Sequence[str]) -> tuple[list[str], Iterator[Row]]:
    # A spreadsheet may begin a file with a line such as "sep=;".
    numbered = [(at, line) for at, line in enumerate(lines, 1) if line.strip(" \t,;") and not line.startswith("sep=")]
    data = [(at, line) for at, line in numbered if not line.lstrip().startswith("#")]
    if not data:
        raise ShiftError("the file is empty")
    words = len(data[len(data) // 2][1].split())
    data = list(dropwhile(lambda row: _is_title(row[1], words), data)) or data
    unquoted = re.sub(r'"[^"]*"', "", data[0][1])
    separator = next((separator for separator in _SEPARATORS if separator in unquoted), None)

    def split(numbered_lines: Sequence[tuple[int, str]]) -> Iterator[Row]:
        for at, line in numbered_lines:
            if separator is None or '"' not in line:
                yield at, line.split(separator)
                continue
            try:
                yield at, next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise ShiftError(f"line {at}: {error}") from None

    rows = split(data)
    first = next(rows)
    if any(_number(cell) is None for cell in first[1]):
        return [name.strip() for name in first[1]], rows
    # NumPy's `savetxt` writes the header as a comment.
    comments = [(at, line.lstrip("# ")) for at, line in numbered[: numbered.index(data[0])]]
    names = next(split(comments[-1:]), (0, []))[1]
    names = names if len(names) == len(first[1]) else [f"[{at}]" for at in range(len(first[1]))]
    return [name.strip() for name in names], chain([first], rows)


def _is_title(line: str, words: int) -> bool:
    """Whether a line above the table has a single cell. In a table that spaces separate, each line has `words`."""
    return not _SEPARATED.search(line.strip(" \t,;")) and (words == 1 or len(line.split()) != words)


def _whole_rows(source: str, rows: Iterator[Row], width: int) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) >= width and not "".join(cells[width:]).strip():
            yield line, cells[:width]
        elif len(cells) < width and next(rows, None) is None:
            warn(ShiftWarning(f"{source}: line {line}, the last, is cut short, so it is left out."))
        else:
            hint = " If the decimals have commas, separate the cells with semicolons." * (len(cells) > width)
            raise ShiftError(f"line {line} has {len(cells)} cells, but the header has {width}.{hint}")


class _NoNumberError(Exception):
    """Its arguments are the position of a cell, and what the cell should be."""


def _number(cell: str) -> float | None:
    text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    try:
        return float(_WORDS.get(text, text).replace(",", "."))
    except ValueError:
        return None


def _numbers(cells: Sequence[str], shape: tuple[int, ...] | None) -> Floats:
    """Parse cells that hold numbers, dates or lists. `shape` is that of the column's earlier cells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            is_date = _DATE.match(cells[0])
            values = seconds_of(np.array(cells, "datetime64[ns]")) if is_date else np.array(cells, dtype=np.float64)
        if not shape:
            return values
    except ValueError:
        pass
    lists = [
        re.split(r"[\s,;]+", cell.strip("[]() ")) if cell.lstrip().startswith(("[", "(")) else None for cell in cells
    ]
    if shape is None:
        shape = next(((len(items),) for items in lists if items), ())
    values = np.full((len(cells), *shape), np.nan)
    for at, (cell, items) in enumerate(zip(cells, lists, strict=True)):
        numbers = [_number(item) for item in items or [cell]]
        if cell.strip() and (None in numbers or ((len(items),) if items else ()) != shape):
            raise _NoNumberError(at, f"a list of {shape[0]} numbers" if shape else "a number")
        values[at] = numbers if shape else numbers[0]
    return values


def read_json(source: str, text: str) -> Table:
    """Read a list of records, a mapping that holds one, or a mapping of columns."""
    data = _parsed(text, 0)
    if isinstance(data, dict):
        lists = [item for item in data.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if not lists:
            table = Table(source)
            for name, values in data.items():
                try:
                    table.add(name, np.array(values, dtype=np.float64))
                except (TypeError, ValueError, OverflowError):
                    table.problems[name] = "it does not hold numbers"
            return table
        data = max(lists, key=len)
    if not isinstance(data, list):
        raise ShiftError("expected a list of records, or a mapping of columns")
    return table_of_records(source, data)


def read_json_lines(source: str, text: str) -> Table:
    """Read a file with a JSON record on each line."""
    lines = {at: line for at, line in enumerate(text.split("\n")) if line.strip()}
    table = table_of_records(source, (_parsed(line, at) for at, line in lines.items()))
    table.lines = np.array(list(lines), dtype=np.intp) + 1
    return table


def _parsed(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise ShiftError(f"line {error.lineno + lines_before}: this is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise ShiftError("the JSON is nested too deeply") from None
