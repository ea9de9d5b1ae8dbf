"""The journal `study.db`. It stores each finished batch in one transaction, so a killed study loses no such batch."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch
from simshift.formats.document import check_format
from simshift.spec.errors import ShiftError, located

FORMAT = 1


class Journal:
    """The SQLite file with a study's finished batches. Opening the file does not change it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._as_shift_error():
            self._database = sqlite3.connect(path, timeout=30)

    @contextmanager
    def _as_shift_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise ShiftError(f"cannot use {self._path}: {error}. The work that it holds so far is kept") from None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._as_shift_error():
            return self._database.execute(query, values).fetchall()

    def header(self) -> dict[str, Any] | None:
        """Return the header that `begin` stored, or `None` if the study was stopped before `begin`."""
        if not self._rows("SELECT name FROM sqlite_master"):
            return None
        header: dict[str, Any] = json.loads(self._rows("SELECT json FROM header")[0][0])
        with located(str(self._path)):
            check_format(header["format"], FORMAT)
        return header

    def begin(self, header: dict[str, Any]) -> None:
        """Delete all stored batches, and store a new header."""
        with self._as_shift_error(), self._database as database:
            database.execute("BEGIN")
            for table in (
                "header (json TEXT)",
                "batches (key TEXT PRIMARY KEY, policy TEXT, batch TEXT, episodes TEXT)",
            ):
                database.execute(f"DROP TABLE IF EXISTS {table.split()[0]}")
                database.execute(f"CREATE TABLE {table}")
            database.execute("INSERT INTO header VALUES (?)", [json.dumps({"format": FORMAT, **header}, default=repr)])

    def amend_header(self, entries: dict[str, Any]) -> None:
        """Change some entries of the header."""
        text = json.dumps((self.header() or {}) | entries)
        with self._as_shift_error(), self._database as database:
            database.execute("UPDATE header SET json = ?", [text])

    def get(self, key: str) -> list[Episode] | None:
        """Return a batch's episodes, or `None` if the batch is not stored."""
        rows = self._rows("SELECT episodes FROM batches WHERE key = ?", key)
        return _episodes(rows[0][0]) if rows else None

    def put(self, batch: Batch, episodes: Sequence[Episode]) -> None:
        """Store a finished batch."""
        with self._as_shift_error(), self._database as database:
            row = batch.key, json.dumps(batch.policy), batch.text, json.dumps(episodes)
            database.execute("INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?)", row)

    def finished(self, policy: str) -> Iterator[tuple[str, list[Episode]]]:
        """Yield the JSON text and the episodes of each stored batch of a policy, starting with the latest."""
        for (key,) in self._rows("SELECT key FROM batches WHERE policy = ? ORDER BY rowid DESC", json.dumps(policy)):
            ((text, episodes),) = self._rows("SELECT batch, episodes FROM batches WHERE key = ?", key)
            yield text, _episodes(episodes)

    def close(self) -> None:
        """Close the file."""
        self._database.close()


def _episodes(text: str) -> list[Episode]:
    return [Episode(*row) for row in json.loads(text)]
