"""Reads a YAML or JSON file into plain data: the one place where users' text is parsed."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from simshift.spec.errors import ShiftError

FilePath = str | os.PathLike[str]

_MOST_VALUES = 2_000_000
_MOST_NESTING = 50


class _Constructor(SafeConstructor):
    """Builds plain data only, and leaves what looks like a date as the text it is."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_document(path: FilePath) -> Any:
    """Parse a YAML 1.2 or JSON file. Errors do not name the file: callers do, with `located`."""
    # Text that is pasted from a page has no-break spaces, which look like spaces and are none to YAML.
    text = _read_text(Path(path)).replace("\N{NO-BREAK SPACE}", " ")
    try:
        document = _parse(text)
    except RecursionError:
        raise ShiftError(f"the file nests deeper than {_MOST_NESTING} levels") from None
    _check_size(document)
    return document


def check_format(version: Any, newest: int) -> None:
    """Refuse a file's `format` unless this release reads it. `None` means that it was left out."""
    if version is not None and str(version).strip().removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise ShiftError(f"format {version!r} is not one that this simshift reads (up to {newest}); upgrade it")


def _read_text(path: Path) -> str:
    try:
        raw = path.expanduser().read_bytes()
    except OSError as error:
        raise ShiftError(f"cannot read the file: {error.strerror}") from None
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise ShiftError(f"line {line}: the file is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _parse(text: str) -> Any:
    try:
        # JSON first: it allows tabs as indentation, which YAML does not.
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        pass
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = str(error.problem).partition(" with value")[0]
        hint = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
        raise ShiftError(f"line {mark.line + 1}: not valid YAML or JSON: {problem}{hint}") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise ShiftError(f"not valid YAML or JSON: {str(error).partition(chr(10))[0]}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ShiftError(f"found duplicate key {key!r}; remove one")
        mapping[key] = value
    return mapping


def _check_size(document: Any) -> None:
    """Refuse aliases that refer to themselves or expand beyond reason, before anything copies them."""
    level, total = [document], 0
    for _ in range(_MOST_NESTING):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        total += sum(map(len, containers))
        if total > _MOST_VALUES:
            raise ShiftError(f"the file expands to more than {_MOST_VALUES:,} values")
        level = [value for item in containers for value in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise ShiftError(f"the file nests deeper than {_MOST_NESTING} levels, or an alias contains itself")
