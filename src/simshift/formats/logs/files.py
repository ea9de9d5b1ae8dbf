"""Finds the runs that paths name, and reads each run's files by their suffix."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simshift.formats.document import FilePath, read_bytes
from simshift.formats.logs import bags, text
from simshift.formats.logs.mapping import LogMapping
from simshift.formats.logs.table import Table
from simshift.formats.parsing import decoded
from simshift.spec.capacity import MOST_LOG_BYTES, MOST_LOG_COLUMNS, check_count, check_memory
from simshift.spec.errors import ShiftError, import_extra, listing, located

_JOINT_STATES = "/joint_states"
_SHORTER = "log a shorter run, or fewer columns"


class Run(NamedTuple):
    """The tables of one recording. The first table of `states` gives the times of the rows."""

    path: Path
    states: list[Table]
    commands: Table


def read_runs(paths: Sequence[FilePath], mapping: LogMapping) -> Iterator[Run]:
    """Yield the run of each file. A folder is one run if it is a bag or if the mapping names files in it."""
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise ShiftError(f"the log {path} does not exist")
        if path.is_dir() and not bags.is_bag(path) and not any((path / name).is_file() for name in mapping.state_from):
            inside = [own for own in sorted(path.iterdir()) if not own.name.startswith(".")]
            files = [own for own in inside if own.suffix.lower() in _READERS or bags.is_bag(own)]
            if not (files := files or [own for own in inside if own.is_dir() and mapping.state_from]):
                raise ShiftError(f"the folder {path} has no log. The suffixes are {listing(_READERS)} and bags'")
            yield from read_runs(files, mapping)
        else:
            yield _read_run(path, mapping)


def _read_run(path: Path, mapping: LogMapping) -> Run:
    if bags.is_bag(path):
        states = mapping.state_from or [_JOINT_STATES]
        with located(str(path)):
            tables = bags.read_topics(path, [*states, *filter(None, [mapping.ctrl_from])])
        return Run(path, [tables[topic] for topic in states], tables[mapping.ctrl_from or states[0]])
    own = [read_table(path / name) for name in mapping.state_from] if path.is_dir() else [read_table(path)]
    folder = path if path.is_dir() else path.parent
    return Run(path, own, read_table(folder / mapping.ctrl_from) if mapping.ctrl_from else own[0])


def read_table(path: Path) -> Table:
    """Read a file. One with an unknown suffix is taken for CSV."""
    with located(str(path)):
        return _READERS.get(path.suffix.lower(), _READERS[".csv"])(str(path), read_bytes(path, MOST_LOG_BYTES))


def _of_text(read: Callable[[str, str], Table]) -> Callable[[str, bytes], Table]:
    return lambda source, content: read(source, decoded(content))


def _read_numpy(source: str, content: bytes) -> Table:
    table = Table(source)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ShiftError(f"NumPy cannot read this as arrays of numbers ({str(error).split('. ')[0]})") from None
    if not isinstance(loaded, np.ndarray):
        check_memory("the arrays", 3 * sum(member.file_size for member in loaded.zip.infolist()), _SHORTER)
    for name in [""] if isinstance(loaded, np.ndarray) else loaded.files:
        try:
            array = np.asarray(loaded[name]) if name else loaded
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            table.problems[name] = f"NumPy cannot read it as numbers ({error})"
            continue
        for own, values in {field: array[field] for field in array.dtype.names or ()}.items() or [(name, array)]:
            table.add(own, values)
    return table


def _read_parquet(source: str, content: bytes) -> Table:
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    table = Table(source)
    try:
        file = parquet.ParquetFile(arrow.BufferReader(content))
        check_count("columns", file.metadata.num_columns, MOST_LOG_COLUMNS)
        check_memory("the columns", 24 * file.metadata.num_rows * file.metadata.num_columns, _SHORTER)
        loaded = file.read().flatten()
    except (arrow.ArrowException, OSError) as error:
        raise ShiftError(f"cannot read it as Parquet: {error}") from None
    for name, column in zip(loaded.column_names, loaded.columns, strict=True):
        values = column.to_numpy()
        try:
            table.add(name, np.array(values.tolist(), dtype=np.float64) if values.dtype == object else values)
        except (TypeError, ValueError):
            table.problems[name] = "it holds neither numbers nor lists of one length"
    return table


_READERS: dict[str, Callable[[str, bytes], Table]] = {
    **dict.fromkeys((".csv", ".tsv"), _of_text(text.read_csv)),
    ".json": _of_text(text.read_json),
    ".jsonl": _of_text(text.read_json_lines),
    **dict.fromkeys((".npz", ".npy"), _read_numpy),
    ".parquet": _read_parquet,
}
