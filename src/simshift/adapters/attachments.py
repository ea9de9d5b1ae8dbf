"""A place for our own notes on somebody else's object."""

import weakref
from typing import Any

_BY_IDENTITY: dict[int, tuple[Any, dict[str, Any]]] = {}


def attachments(owner: Any) -> dict[str, Any]:
    """Return a dict that lives as long as `owner`: its own attributes where it has any, which copies take along."""
    if hasattr(owner, "__dict__"):
        return vars(owner)
    if id(owner) not in _BY_IDENTITY:
        try:
            keeper = weakref.finalize(owner, _BY_IDENTITY.pop, id(owner))
        except TypeError:
            # It cannot be watched, so it is kept: another object must never inherit its id and its notes.
            keeper = owner
        _BY_IDENTITY[id(owner)] = (keeper, {})
    return _BY_IDENTITY[id(owner)][1]
