"""A user's file as plain data, with line numbers for error messages."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from simshift.formats.parsing import decoded, parse
from simshift.spec.capacity import MOST_FILE_BYTES
from simshift.spec.checked import check_shift
from simshift.spec.errors import ShiftError, ShiftWarning, located, warn
from simshift.spec.shift import ShiftSpec, set_origin

FilePath = str | os.PathLike[str]


class Document:
    """A file's plain data, and the line of each of its keys.

    The argument `keys` of the methods is a path into the data. It holds list positions and mapping keys. The letter
    case of a key does not matter.
    """

    def __init__(self, data: Any, path: FilePath = "", text: str = "") -> None:
        self.data, self.path, self._text = data, str(path), text

    @classmethod
    def read(cls, path: FilePath) -> "Document":
        """Parse a YAML 1.2 or JSON file. Errors name the file."""
        with located(str(path)):
            text = decoded(read_bytes(Path(path)))
            return cls(parse(text, lambda message: warn(ShiftWarning(f"{path}: {message}"))), path, text)

    @cached_property
    def _root(self) -> Node | None:
        # JSON may be indented with tabs.
        for text in (self._text, self._text.replace("\t", " ")):
            with suppress(YAMLError, RecursionError, ValueError):
                return YAML(typ="safe", pure=True).compose(text)
        return None

    def line(self, *keys: object) -> int | None:
        """Return the line of a key. If the file lacks the key, return the line of its nearest parent."""
        node, line = self._root, None
        for key in keys:
            if (found := _child(node, key)) is None:
                break
            line, node = found[0].start_mark.line + 1, found[1]
        return line

    def place(self, *keys: object) -> str:
        """Return the file's path and a key's line, as text for a message."""
        line = self.line(*keys)
        return self.path if line is None else f"{self.path}: line {line}"

    @contextmanager
    def at(self, *keys: object, named: bool = True) -> Iterator[None]:
        """Add the file, the line and, if `named`, the key to any `ShiftError` raised inside.

        `keys` start at the top of the file. If these contexts are nested, only the innermost one adds its location.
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
        """Check and return the shift that was read from `keys`. Later messages about it name the file and the line."""
        with self.at(*keys):
            try:
                spec = check_shift(fields, 1).spec
            except ShiftError as error:
                # Remove the prefix "shift 1 (...)", because the user's file has no list of shifts.
                raise ShiftError(str(error).partition("): ")[2] or str(error)) from None
        set_origin(spec, self.place(*keys))
        return spec


def dotted(keys: tuple[object, ...]) -> str:
    """Join a path of keys with dots."""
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


def check_format(version: Any, newest: int) -> None:
    """Raise `ShiftError` unless this release reads the format `version`. `None` means that the file gives none."""
    if version is not None and str(version).strip().removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise ShiftError(f"format {version!r} is not one that this simshift reads (up to {newest}); upgrade simshift")


def read_bytes(path: Path, most: int = MOST_FILE_BYTES) -> bytes:
    """Return a file's content. If it has more than `most` bytes, stop reading and raise `ShiftError`."""
    try:
        with path.expanduser().open("rb") as file:
            # Read in pieces, because a single read would allocate `most` bytes.
            content = b"".join(islice(iter(partial(file.read, 2**20), b""), most // 2**20 + 1))
    except (OSError, RuntimeError, ValueError) as error:
        raise ShiftError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > most:
        raise ShiftError(f"the file is larger than the limit of {most // 2**20:,} MiB; is it the right one?")
    return content
