"""Reads the mappings, numbers and ranges in the files of both versions."""

import reprlib
from collections.abc import Collection
from typing import Any

from simshift.formats.document import Document
from simshift.spec.errors import ShiftError, unknown
from simshift.spec.validation import Declaration, Number, fold_keys


class _Value(Declaration):
    value: Number


def entries(document: Document, value: Any, what: str, valid: Collection[str], *keys: object) -> dict[str, Any]:
    """Check that a mapping's keys are in `valid`, ignoring case, and return it. `None` gives an empty mapping."""
    with document.at(*keys):
        given = fold_keys({} if value is None else value, "this")
    spellings = {key.lower(): key for key in valid}
    for key in given:
        if key not in spellings:
            with document.at(*keys, key):
                raise ShiftError(unknown(what, key, valid))
    return {spellings[key]: item for key, item in given.items()}


def number(value: Any, *, signed: bool = False) -> float:
    """Return a finite number, which may be quoted."""
    if isinstance(value, list):
        raise ShiftError(f"expected one number, got the list {reprlib.repr(value)}; only 'friction' takes one per part")
    try:
        result = _Value.parse({"value": value}, "").value
    except ShiftError as error:
        raise ShiftError(str(error).removeprefix(".value: ")) from None
    if result < 0 and not signed:
        raise ShiftError(f"must be at least 0, got {result:g}")
    return result


def bounds(value: Any, *, signed: bool = False) -> tuple[float, float]:
    """Return the ends of a range `[low, high]`, which may be equal."""
    if not isinstance(value, list) or len(value) != 2 or any(isinstance(end, list) for end in value):
        raise ShiftError(f"expected two numbers, [low, high], got {reprlib.repr(value)}")
    low, high = (number(end, signed=signed) for end in value)
    if low > high:
        raise ShiftError(f"the range [{low:g}, {high:g}] is empty; write it as [low, high]")
    return low, high
