"""What `fit` and `gap` share: their inputs, the identity of a run, and the head of its results."""

import hashlib
import os
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from simshift.analysis.fit.logs import Log
from simshift.analysis.fit.plausibility import load_logs
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.subject import Subject
from simshift.analysis.fit.unknowns import given_shifts, replayed
from simshift.analysis.fit.windows import cut, usual_horizon
from simshift.analysis.results import FORMAT
from simshift.analysis.source_code import version_of
from simshift.analysis.study.folder import Identity
from simshift.analysis.study.inputs import digest_of, digest_of_model
from simshift.formats.document import FilePath
from simshift.formats.logs.mapping import load_mapping
from simshift.spec.errors import ShiftError, ShiftWarning, warn
from simshift.spec.validation import check_whole


@contextmanager
def noting_warnings(notes: list[str]) -> Iterator[None]:
    """Issue each warning from this context once, and add simshift's own to `notes`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ShiftWarning)
        yield
    for warning in caught:
        if not isinstance(warning.message, ShiftWarning):
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        elif str(warning.message) not in notes:
            notes.append(str(warning.message))
            warn(warning.message)


def digest_of_log(log: Log) -> str:
    """Return a digest of a log's numbers."""
    digest = hashlib.sha256()
    for array in (log.times, log.states, *(own for series in log.commands for own in series)):
        digest.update(array.tobytes())
    return digest.hexdigest()


class Run:
    """A model with its logs, cut into windows.

    Attributes:
        declared: All shifts that the user gave. `shifts` are those that a replay can have.
    """

    def __init__(
        self, model: FilePath, logs: Any, shifts: Any, mapping: Any, horizon: float | None, threads: int | None
    ) -> None:
        if horizon is not None and not (isinstance(horizon, int | float) and 0 < horizon < 1e6):
            raise ShiftError(f"the horizon must be a positive number of seconds, got {horizon!r}")
        self.threads = None if threads is None else check_whole("num_threads", threads, 1)
        self._model, self._mapping = model, load_mapping(mapping)
        self.declared = [] if shifts is None else given_shifts(shifts)
        self.shifts = replayed(self.declared)
        self.subject = Subject(model, self.shifts)
        self.nominal = Replay(self.subject, (), self.threads)
        self.logs = self.load(logs)
        if not self.logs:
            raise ShiftError("give at least one log")
        self.horizon = horizon or usual_horizon(self.subject, self.logs)
        self.windows = cut(self.subject, self.logs, self.horizon)

    def load(self, paths: Any) -> list[Log]:
        """Read logs of this model."""
        return load_logs(paths, self.subject, self._mapping, self.nominal)

    def identity(self, settings: Mapping[str, Any], test: Sequence[Log] = ()) -> Identity:
        """Return what tells this run from any other."""
        logs = [[[log.name, digest_of_log(log)] for log in own] for own in (self.logs, test)]
        shifts = [shift.spec.to_dict() for shift in self.declared]
        inputs = {
            "the model": digest_of_model(self.subject.model),
            "a log": digest_of(logs),
            "a shift": digest_of(shifts),
        }
        return Identity(digest_of({**settings, "horizon": self.horizon}), inputs)

    def head(self, kind: str, identity: Identity, arguments: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
        """Return the first entries of the results. `arguments` are the command's, by flag."""
        words = ["simshift", kind, os.fspath(self._model)]
        for flag, given in arguments.items():
            for item in [] if given is None else given if isinstance(given, list | tuple) else [given]:
                words += [flag] * bool(flag) + [
                    str(item) if isinstance(item, str | os.PathLike | int | float) else "FILE"
                ]
        return {
            "format": FORMAT,
            "kind": kind,
            "task": os.fspath(self._model),
            "fingerprint": identity.fingerprint,
            "inputs": identity.inputs,
            "command": shlex.join(words),
            "seed": arguments["--seed"],
            "versions": {name: version_of(name) for name in ("simshift", "mujoco", "numpy", "scipy")},
            "warnings": notes,
            "horizon": self.horizon,
        }
