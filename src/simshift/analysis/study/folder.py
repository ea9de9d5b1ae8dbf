"""The folder that holds one study, and never loses another's unasked."""

import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from simshift.analysis.files import make_folder, write_atomically
from simshift.analysis.study.journal import Journal
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError

RESULTS, EPISODES, PLOT, REPORT, JOURNAL = "results.json", "episodes.csv", "returns.png", "report.html", "study.db"


class ResultFolder:
    """Where the study with this `fingerprint` goes. Building one checks that it can, and writes nothing.

    Attributes:
        finished: This study's earlier results, if the folder has them.
    """

    def __init__(self, path: FilePath, fingerprint: str, overwrite: bool) -> None:
        self.path = Path(path).expanduser()
        self._fingerprint, self._overwrite = fingerprint, overwrite
        self.finished = self._earlier_results()
        self._is_begun = self._holds_journal()
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise ShiftError(f"cannot write to {self.path}: {error.strerror}; choose another folder") from None

    def _earlier_results(self) -> dict[str, Any] | None:
        if not any((self.path / name).exists() for name in (RESULTS, EPISODES, PLOT, REPORT)):
            return None
        try:
            stored = json.loads((self.path / RESULTS).read_bytes())
        except (OSError, ValueError):
            stored = None
        if isinstance(stored, dict) and stored.get("fingerprint") == self._fingerprint:
            return stored
        self.refuse()
        return None

    def _holds_journal(self) -> bool:
        if not (self.path / JOURNAL).is_file():
            return False
        try:
            with closing(Journal(self.path / JOURNAL)) as journal:
                header = journal.header()
        except ShiftError:
            header = {}
        if header is not None and header.get("fingerprint") != self._fingerprint:
            self.refuse()
            return False
        return header is not None

    def refuse(self) -> None:
        """Raise `ShiftError` for a folder that holds another study, unless it may be replaced."""
        if not self._overwrite:
            raise ShiftError(
                f"{self.path} holds the results of a different run. Choose another folder with --out, "
                "or replace them with --overwrite (in Python: out=, overwrite=True)."
            )

    def open_journal(self, header: Mapping[str, Any], is_ours: Callable[[Journal], bool]) -> Journal:
        """Return the journal: that of an earlier try if `is_ours` agrees, and otherwise an empty one."""
        make_folder(self.path)
        if not self._is_begun:
            (self.path / JOURNAL).unlink(missing_ok=True)
        journal = Journal(self.path / JOURNAL)
        try:
            if self._is_begun and is_ours(journal):
                return journal
            if self._is_begun:
                self.refuse()
            journal.begin({"fingerprint": self._fingerprint, **header})
        except BaseException:
            journal.close()
            raise
        return journal

    def write(self, results: dict[str, Any], others: Mapping[str, bytes]) -> None:
        """Store the results. `results.json` goes first, since it marks the other files as this study's."""
        text = json.dumps(results, indent=1, default=repr) + "\n"
        write_atomically({self.path / name: content for name, content in {RESULTS: text.encode(), **others}.items()})
        if PLOT not in others:
            (self.path / PLOT).unlink(missing_ok=True)
