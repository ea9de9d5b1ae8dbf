"""Hydra's `defaults` list, with which a file includes other files. Task files need no other part of Hydra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simshift.formats.document import Document
from simshift.spec.errors import ShiftError

_SELF = "_self_"
_MOST_FILES = 100


class _Layer(NamedTuple):
    """A file, and the keys under which its content goes."""

    document: Document
    under: tuple[str, ...]

    @property
    def data(self) -> Any:
        data = {key: value for key, value in (self.document.data or {}).items() if key != "defaults"}
        for key in reversed(self.under):
            data = {key: data}
        return data


class _Merged(Document):
    """Several files merged into one. Messages locate a key in the last file that has it."""

    def __init__(self, path: str, layers: Sequence[_Layer]) -> None:
        super().__init__({}, path)
        self._layers = layers
        for layer in layers:
            self.data = _overlaid(self.data, layer.data)

    def place(self, *keys: object) -> str:
        if not keys:
            return self.path
        layer = max(reversed(self._layers), key=lambda layer: _depth(layer.data, keys))
        return layer.document.place(*keys[len(layer.under) :])


def merged(document: Document) -> Document:
    """Return a task file merged with the files that its `defaults` list."""
    if not isinstance(document.data, dict) or "defaults" not in document.data:
        return document
    return _Merged(document.path, _layers(document, (), ()))


def _layers(document: Document, under: tuple[str, ...], above: tuple[Path, ...]) -> list[_Layer]:
    path = Path(document.path).expanduser()
    with document.at():
        if not isinstance(document.data or {}, dict):
            raise ShiftError("a file that 'defaults' names must hold a mapping of keys to values")
    entries = (document.data or {}).get("defaults") or []
    with document.at("defaults"):
        if not isinstance(entries, list):
            raise ShiftError(f"expected a list of files, got {entries!r}")
        if path.resolve() in above:
            raise ShiftError("these files include each other in a circle")
    layers = []
    for position, entry in enumerate(entries if _SELF in entries else [*entries, _SELF]):
        if entry == _SELF:
            layers.append(_Layer(document, under))
            continue
        with document.at("defaults", position, named=False):
            group, name = _target(entry)
            file = path.parent.joinpath(*group, name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
            if not (file.is_file() or group):
                raise ShiftError(f"defaults: there is no file {file.name!r} beside this one; copy it there")
            if len(layers) > _MOST_FILES:
                raise ShiftError(f"defaults: this brings in more than {_MOST_FILES} files")
        if file.is_file():
            layers += _layers(Document.read(file), (*under, *group), (*above, path.resolve()))
        elif group[0] == "task":
            with document.at("defaults", position, named=False):
                raise ShiftError(f"defaults: there is no file {str(file)!r}; copy it there")
        else:
            # The missing file's content would not go under 'task', so a warning is enough.
            document.warn(
                f"there is no file {'/'.join((*group, file.name))!r}, so it is not read", "defaults", position
            )
    return layers


def _target(entry: Any) -> tuple[tuple[str, ...], str]:
    """Return the subfolder that an entry of `defaults` names, and the file in it."""
    if isinstance(entry, str):
        return (), entry.strip()
    if isinstance(entry, dict) and len(entry) == 1:
        ((group, name),) = entry.items()
        return tuple(str(group).strip("/ ").split("/")), str(name).strip()
    raise ShiftError(f"defaults: expected a file's name, or 'folder: name'; got {entry!r}")


def _overlaid(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}


def _depth(data: Any, keys: Sequence[object]) -> int:
    """Return how many keys at the start of the path `keys` exist in `data`."""
    for depth, key in enumerate(keys):
        matches = [value for name, value in data.items() if _same(name, key)] if isinstance(data, dict) else []
        if not matches:
            return depth
        data = matches[0]
    return len(keys)


def _same(one: object, other: object) -> bool:
    return str(one).strip().lower() == str(other).strip().lower()
