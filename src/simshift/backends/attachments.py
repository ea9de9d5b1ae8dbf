"""Stores simshift's data on objects that belong to another library."""

import weakref
from typing import Any

_BY_IDENTITY: dict[int, tuple[Any, dict[str, Any]]] = {}


def attachments(owner: Any) -> dict[str, Any]:
    """Return a dict that lives as long as `owner`.

    This is the attribute dict of `owner` if it has one, so a copy of `owner` keeps the entries.
    """
    if hasattr(owner, "__dict__"):
        return vars(owner)
    if id(owner) not in _BY_IDENTITY:
        try:
            keeper = weakref.finalize(owner, _BY_IDENTITY.pop, id(owner))
        except TypeError:
            # `owner` allows no weak reference, so keep it alive. Otherwise a new object could get its id and entries.
            keeper = owner
        _BY_IDENTITY[id(owner)] = (keeper, {})
    return _BY_IDENTITY[id(owner)][1]


class WeakLink:
    """A weak reference that may be empty, and that is empty in a copy or a pickle."""

    def __init__(self, target: Any = None) -> None:
        self._reference = None if target is None else weakref.ref(target)

    def __call__(self) -> Any:
        return self._reference and self._reference()

    def __reduce__(self) -> tuple[Any, ...]:
        return WeakLink, ()
