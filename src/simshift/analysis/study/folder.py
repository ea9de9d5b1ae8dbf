"""The result folder of one study. The results of a different study are replaced only if the user asks for that."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from simshift.analysis.stored_files import EPISODES, FILM, JOURNAL, MARGINS, PLOT, REPORT, RESULTS
from simshift.analysis.study.journal import Journal
from simshift.formats.document import FilePath
from simshift.formats.files import make_folder, write_atomically
from simshift.spec.errors import ShiftError

# The user may have edited an earlier audit's shifts, so only its pictures are removed.
_OF_AN_AUDIT = (MARGINS, FILM)


class Identity(NamedTuple):
    """The digests that identify a study.

    Attributes:
        request: A digest of its settings and of its policy files.
        inputs: Digests of its models, code and other files. Each key describes its input in error messages.
    """

    request: str
    inputs: Mapping[str, str]

    @property
    def fingerprint(self) -> str:
        """A digest of `request` and `inputs`."""
        text = json.dumps([self.request, self.inputs], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest() if self.inputs else self.request

    def matches(self, stored: Mapping[str, Any]) -> bool:
        """Whether stored results, or a journal's header, belong to this study.

        If `stored` has no key `inputs`, only the request is compared, so a match is not certain.
        """
        return stored.get("fingerprint") == (self.fingerprint if "inputs" in stored else self.request)


class ResultFolder:
    """The folder for a study's results. The constructor checks that the folder can be used, and writes nothing.

    Attributes:
        finished: This study's earlier results, or `None` if the folder has none or they will be replaced.
        replaces: Whether the user has asked to replace what the folder holds.
    """

    def __init__(self, path: FilePath, identity: Identity, overwrite: bool) -> None:
        self.path, self._identity = Path(path).expanduser(), identity
        header = None if overwrite else self._journal_header()
        # A study that was started with `overwrite` may still replace the same results when it resumes.
        self.replaces = overwrite or (header is not None and header.get("replaces") == self._results_digest())
        self.finished = None if self.replaces else self._earlier_results()
        if header is not None and not identity.matches(header):
            self.refuse(header)
        self._header = header
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise ShiftError(f"cannot write to {self.path}: {error.strerror}; choose another folder") from None

    @property
    def lacks_inputs(self) -> bool:
        """Whether the finished study was written by a release that stored no digests of its models and code."""
        return self.finished is not None and self.finished["fingerprint"] != self._identity.fingerprint

    def _results_digest(self) -> str:
        try:
            return hashlib.sha256((self.path / RESULTS).read_bytes()).hexdigest()
        except OSError:
            return ""

    def _earlier_results(self) -> dict[str, Any] | None:
        if not any((self.path / name).exists() for name in (RESULTS, EPISODES, PLOT, REPORT)):
            return None
        try:
            stored = json.loads((self.path / RESULTS).read_bytes())
        except (OSError, ValueError):
            stored = None
        if not (isinstance(stored, dict) and self._identity.matches(stored)):
            self.refuse(stored if isinstance(stored, dict) else {})
        return dict(stored)

    def _journal_header(self) -> dict[str, Any] | None:
        if not (self.path / JOURNAL).is_file():
            return None
        try:
            with closing(Journal(self.path / JOURNAL)) as journal:
                return journal.header()
        except ShiftError:
            return {}

    def refuse(self, stored: Mapping[str, Any], cause: str = "") -> None:
        """Raise `ShiftError` because the folder holds another study. `stored` is that study's results or header."""
        old_inputs = stored.get("inputs")
        for name, digest in self._identity.inputs.items() if isinstance(old_inputs, dict) else ():
            cause = cause or f"{name} has changed" * (old_inputs.get(name, digest) != digest)  # type: ignore[union-attr]
        raise ShiftError(
            f"{self.path} holds the results of a different run{cause and f': {cause}'}. Choose another folder with "
            "--out, or replace them with --overwrite (in Python: out=, overwrite=True)."
        )

    def open_journal(self, header: Mapping[str, Any], is_ours: Callable[[Journal], bool] | None) -> Journal:
        """Return the journal of an earlier run if that run can be resumed, or else an empty journal.

        `is_ours` tests whether the earlier run had the same policies. If it is `None`, the journal is always emptied.
        """
        make_folder(self.path)
        if self._header is None:
            (self.path / JOURNAL).unlink(missing_ok=True)
        journal = Journal(self.path / JOURNAL)
        try:
            if self._header is not None and is_ours is not None:
                if not is_ours(journal):
                    self.refuse({}, "its stored episodes give different results when they are played again")
                if self._header.get("installation") == header["installation"]:
                    return journal
            identity = {"fingerprint": self._identity.fingerprint, "inputs": self._identity.inputs}
            # `replaces` records that the journal does not match the results in the folder. `write` clears it.
            journal.begin({**identity, **header, "replaces": self._results_digest() or None})
        except BaseException:
            journal.close()
            raise
        return journal

    def write(self, results: dict[str, Any], others: Mapping[str, bytes]) -> None:
        """Write the results. `results.json` is written first, because it shows which study owns the other files."""
        make_folder(self.path)
        had_audit = (self.path / MARGINS).exists()
        text = json.dumps(results, indent=1, default=repr) + "\n"
        write_atomically({self.path / name: content for name, content in {RESULTS: text.encode(), **others}.items()})
        for name in {PLOT, *(_OF_AN_AUDIT if had_audit else ())} - others.keys():
            (self.path / name).unlink(missing_ok=True)
        if (self.path / JOURNAL).exists():
            with closing(Journal(self.path / JOURNAL)) as journal:
                journal.amend_header({"replaces": None})
