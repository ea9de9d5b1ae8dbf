"""`Table`: the named columns of numbers that every kind of log file becomes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.spec.capacity import MOST_LOG_COLUMNS, check_count
from simshift.spec.errors import ShiftError, unknown


@dataclass
class Table:
    """The columns of one file, or of one topic of a bag. A missing number is NaN.

    Attributes:
        source: How messages name the table.
        lines: The line of each row, in a text file.
        problems: For each column that does not hold numbers, where it first fails to. It matters only if it is used.
        dates: The columns that held dates. They have become seconds.
    """

    source: str
    columns: dict[str, Floats] = field(default_factory=dict)
    lines: Ints | None = None
    problems: dict[str, str] = field(default_factory=dict)
    dates: set[str] = field(default_factory=set)

    def add(self, name: str, values: Any) -> None:
        """Add an array. Each column of a matrix becomes `name[0]`, `name[1]` and so on."""
        array = np.asarray(values)
        if array.dtype.kind == "M":
            self.dates.add(name)
            array = seconds_of(array)
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            self.problems[name] = "it is neither a list nor a table of numbers"
        elif array.ndim == 1:
            self.columns[name] = array.astype(np.float64)
        else:
            check_count("columns", len(self.columns) + array.shape[1], MOST_LOG_COLUMNS)
            self.columns |= {f"{name}[{at}]": column.astype(np.float64) for at, column in enumerate(array.T)}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_folded(name): name for name in (*self.problems, *self.columns)}

    def find(self, *names: str) -> str | None:
        """Return the first of these names that the table has, as the table spells it."""
        found = (name if name in self.columns else self._spellings.get(_folded(name)) for name in names)
        return next(filter(None, found), None)

    def __getitem__(self, name: str) -> Floats:
        found = self.find(name)
        if found is None:
            raise ShiftError(f"{self.source}: {unknown('column', name, self.columns)}")
        if found in self.problems:
            raise ShiftError(f"{self.source}: column {found!r}: {self.problems[found]}")
        return self.columns[found]

    def place(self, row: int) -> str:
        """Return how a message names a row."""
        return f"{self.source}: " + (f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}")


def _folded(name: str) -> str:
    return re.sub(r"\s", "", name).lower()


def seconds_of(dates: np.ndarray) -> Floats:
    """Return dates as seconds since 1970."""
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each number of nested mappings and lists, under a name such as `motors[2].q`.

    If a mapping has a list `name`, as a joint state has, its other lists are indexed by those names.
    """
    if isinstance(value, Mapping):
        names = value.get("name", value.get("joint_names"))
        for key, item in value.items():
            own = f"{name}.{key}" if name else str(key)
            if isinstance(names, list) and isinstance(item, list) and len(item) == len(names):
                for joint, entry in zip(names, item, strict=True):
                    yield from flattened(entry, f"{own}[{joint}]")
            else:
                yield from flattened(item, own)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from flattened(item, f"{name}[{position}]")
    elif isinstance(value, int | float):
        yield name, value
    elif isinstance(value, str):
        # Some writers put numbers in quotes, as Protocol Buffers does with 64-bit timestamps.
        with suppress(ValueError):
            yield name, float(value)


def table_of_records(source: str, records: Iterable[Any]) -> Table:
    """Return a table with a row for each record."""
    cells: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    count = 0
    for count, record in enumerate(records, 1):
        for name, number in flattened(record):
            cells[name][0].append(count - 1)
            cells[name][1].append(number)
        check_count("columns", len(cells), MOST_LOG_COLUMNS)
    table = Table(source)
    for name, (rows, numbers) in cells.items():
        table.columns[name] = np.full(count, np.nan)
        table.columns[name][rows] = numbers
    return table
