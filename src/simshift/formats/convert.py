"""Writes any file of shifts in simshift's own format."""

import warnings
from pathlib import Path
from typing import Literal

from simshift.formats import kinds
from simshift.formats.document import Document, FilePath, check_format
from simshift.formats.isaacgym import Actors
from simshift.formats.native import FORMAT, load_shifts, mark_optional, parse_shift_list
from simshift.formats.shift_writer import to_yaml
from simshift.spec.errors import ShiftError, ShiftWarning, located, unknown
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

# The keys that a RobustRLlib configuration has besides its shifts.
_TASK_KEYS = ("env_id", "seed", "make_kwargs")


def convert(
    path: FilePath, actors: Actors | None = None, unsupported: Literal["error", "skip"] = "error"
) -> tuple[str, list[str]]:
    """Return the text of a shift file that gives the same draws, and notes on everything that was not converted."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ShiftWarning)
        document = kinds.read(path, "a file of shifts", kinds.SHIFTS, kinds.CONFIGURATION)
        if kinds.identify(document.data) is kinds.CONFIGURATION and not actors:
            specs = _of_configuration(document)
            specs = mark_optional(specs) if unsupported == "skip" else specs
        else:
            specs = load_shifts(path, actors, unsupported=unsupported)
    notes = [str(warning.message) for warning in caught if issubclass(warning.category, ShiftWarning)]
    return to_yaml(specs, notes), notes


def write(text: str, path: Path, *, overwrite: bool) -> None:
    """Write a converted file. An existing file is replaced only if `overwrite` is set."""
    try:
        with path.expanduser().open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ShiftError(f"{path} exists; choose another --out, or add --overwrite") from None
    except OSError as error:
        raise ShiftError(f"cannot write {path}: {error.strerror}") from None


def _of_configuration(document: Document) -> list[ShiftSpec]:
    with document.at():
        fields = fold_keys(document.data, "a configuration")
        check_format(fields.get("format"), FORMAT)
        for key, value in fields.items():
            if key in _TASK_KEYS:
                document.warn(f"a shift file has no place for {value!r}; give it to make_robust", key)
            elif key not in ("format", "shifts"):
                with located("", key):
                    raise ShiftError(unknown("key", key, ["format", "shifts", *_TASK_KEYS]))
        with located("", "shifts"):
            return parse_shift_list(fields.get("shifts"))
