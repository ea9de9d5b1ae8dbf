"""The file that tells an audit which values the user's real machine has."""

from typing import Any

from simshift.formats.document import Document, FilePath, check_format
from simshift.spec.errors import ShiftError, located
from simshift.spec.validation import Declaration

FORMAT = 1


class _Keys(Declaration):
    format: Any = None
    expect: dict[str, Any]


def is_off(value: Any) -> bool:
    """Return whether a value switches its axis off."""
    return value is False or str(value).strip().lower() == "off"


def load_expectations(path: FilePath) -> tuple[Document, dict[str, Any]]:
    """Return the file, and the value for each axis as the user wrote it."""
    document = Document.read(path)
    with document.at():
        if document.data is None:
            raise ShiftError("the file is empty; list the axes under 'expect', as in 'expect: {delay: 30 ms}'")
        keys = _Keys.parse(document.data, "the file of expected values")
        with located("", "format"):
            check_format(keys.format, FORMAT)
    return document, {name.strip().lower() if name.isupper() else name: value for name, value in keys.expect.items()}
