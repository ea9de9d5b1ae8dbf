"""The folder that holds one run's results, and never loses another's unasked."""

import json
import tempfile
from pathlib import Path
from typing import Any

from simshift.analysis.files import write_atomically
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError

RESULTS, EPISODES, PLOT = "results.json", "episodes.csv", "returns.png"


class ResultFolder:
    """Where the run with this `fingerprint` goes. Building one checks that it can, and writes no result."""

    def __init__(self, path: FilePath, fingerprint: str, overwrite: bool) -> None:
        self.path = Path(path).expanduser()
        self._fingerprint, self._overwrite = fingerprint, overwrite
        self._stored()
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise ShiftError(f"cannot write to {self.path}: {error.strerror}; choose another folder") from None

    def write(self, results: dict[str, Any], episodes: str, plot: bytes, *, identified: bool) -> None:
        """Store the run. Unless its policies are `identified`, only equal numbers prove it to be the same."""
        stored = self._stored()
        if stored is not None and not identified and stored.get("policies") != results["policies"]:
            raise self._refusal()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ShiftError(f"cannot create {self.path}: {error.strerror}") from None
        # results.json goes first: it is what marks the other two as this run's.
        text = json.dumps(results, indent=1, default=repr) + "\n"
        contents = {RESULTS: text.encode(), EPISODES: episodes.encode(errors="replace"), PLOT: plot}
        write_atomically({self.path / name: content for name, content in contents.items()})

    def _stored(self) -> dict[str, Any] | None:
        """Return this run's earlier results, if any; refuse a folder with other files of these names."""
        if self._overwrite or not any((self.path / name).exists() for name in (RESULTS, EPISODES, PLOT)):
            return None
        try:
            stored = json.loads((self.path / RESULTS).read_bytes())
        except (OSError, ValueError):
            raise self._refusal() from None
        if not isinstance(stored, dict) or stored.get("fingerprint") != self._fingerprint:
            raise self._refusal()
        return stored

    def _refusal(self) -> ShiftError:
        return ShiftError(
            f"{self.path} holds the results of a different run. Choose another folder with --out, "
            "or replace them with --overwrite (in Python: out=, overwrite=True)."
        )
