"""Reads a YAML or JSON file into plain data: the one place where users' text is parsed."""

import codecs
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from simshift.spec.checked import check_shift
from simshift.spec.errors import ShiftError, ShiftWarning, located, warn
from simshift.spec.shift import ShiftSpec

FilePath = str | os.PathLike[str]

_MOST_VALUES = 2_000_000
_MOST_NESTING = 50


class _Constructor(SafeConstructor):
    """Builds plain data only, and leaves what looks like a date as the text it is."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class Document:
    """A file's plain data, and the line of each of its keys.

    A path of `keys` holds mapping keys, in any letter case, and positions in lists.
    """

    def __init__(self, data: Any, path: FilePath = "", text: str = "") -> None:
        self.data, self.path, self._text = data, str(path), text

    @classmethod
    def read(cls, path: FilePath) -> "Document":
        """Parse a YAML 1.2 or JSON file. Errors name it."""
        with located(str(path)):
            text = _read_text(Path(path))
            return cls(_checked(text), path, text)

    @cached_property
    def _root(self) -> Node | None:
        # JSON may be indented with tabs.
        for text in (self._text, self._text.replace("\t", " ")):
            with suppress(YAMLError):
                return YAML(typ="safe", pure=True).compose(text)
        return None

    def line(self, *keys: object) -> int | None:
        """Return the line of a key, or of the nearest one above it that the file has."""
        node, line = self._root, None
        for key in keys:
            if (found := _child(node, key)) is None:
                break
            line, node = found[0].start_mark.line + 1, found[1]
        return line

    def place(self, *keys: object) -> str:
        """Name the file and a key's line."""
        line = self.line(*keys)
        return self.path if line is None else f"{self.path}: line {line}"

    @contextmanager
    def at(self, *keys: object, named: bool = True) -> Iterator[None]:
        """Have any `ShiftError` raised inside name the file, the line and, if `named`, the key.

        `keys` start at the file's top. Where these are nested, the innermost speaks.
        """
        try:
            yield
        except ShiftError as error:
            if not error.is_placed:
                parts = (self.place(*keys, *error.keys), dotted(keys) * named, str(error))
                error.args, error.is_placed = (": ".join(filter(None, parts)),), True
            raise

    def warn(self, message: str, *keys: object, kind: type[ShiftWarning] = ShiftWarning) -> None:
        """Issue a warning that names the file, the line and the key."""
        warn(kind(": ".join(filter(None, (self.place(*keys), dotted(keys), message)))))

    def shift(self, fields: Mapping[str, Any], *keys: object) -> ShiftSpec:
        """Return the checked shift that a key stands for. Later messages about it name the file and the line."""
        with self.at(*keys):
            try:
                spec = check_shift(fields, 1).spec
            except ShiftError as error:
                # The file has no list of shifts, nor their keys.
                raise ShiftError(str(error).partition("): ")[2] or str(error)) from None
        spec._origin = self.place(*keys)
        return spec


def dotted(keys: tuple[object, ...]) -> str:
    """Spell a path of keys."""
    return ".".join(map(str, keys))


def _child(node: Node | None, key: object) -> tuple[Node, Node] | None:
    """Return the nodes of a key and of its value."""
    if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    pairs = node.value if isinstance(node, MappingNode) else []
    for fold in (str, lambda text: str(text).strip().lower()):
        for pair in pairs:
            if fold(pair[0].value) == fold(key):
                return pair[0], pair[1]
    return None


def read_document(path: FilePath) -> Any:
    """Parse a YAML 1.2 or JSON file. Errors do not name the file: callers do, with `located`."""
    return _checked(_read_text(Path(path)))


def _checked(text: str) -> Any:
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
        # Text that is pasted from a page has no-break spaces, which look like spaces and are none to YAML.
        return raw.decode("utf-16" if wide else "utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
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
