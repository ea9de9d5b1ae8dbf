"""Finds the methods of a bundled adapter that a user has overridden."""

from collections.abc import Collection
from typing import Any

from simshift.spec.errors import ShiftWarning

# For each kind of shift: the methods that only users call, each with the method that shifts call instead.
_CALLED_INSTEAD = {
    "parameters": {
        "apply": "write",
        "set_param": "write",
        "get_nominal": "select",
        "entity_names": "select",
        "default_index": "select",
        "read": "read_selection",
    },
    "pushes": {"apply_force": "push"},
    "state_noise": {"inject_state_noise": "add_state_noise"},
}


def is_overridden(adapter: Any, method: str) -> bool:
    """Return whether a method comes from a user's subclass, or has been set on the instance."""
    if method in vars(adapter):
        return True
    owner = next(kind for kind in type(adapter).__mro__ if method in vars(kind))
    return owner.__module__.partition(".")[0] != "simshift"


def bypassed_overrides(adapter: Any, used: Collection[str]) -> list[ShiftWarning]:
    """Return a warning for each method that the user has overridden and that shifts never call."""
    return [
        ShiftWarning(
            f"{type(adapter).__name__} overrides {direct!r}, but on this simulator shifts do not go through that "
            f"method. Override {called!r} too, which is what they call."
        )
        for use in used
        for direct, called in _CALLED_INSTEAD.get(use, {}).items()
        if is_overridden(adapter, direct) and not is_overridden(adapter, called)
    ]
