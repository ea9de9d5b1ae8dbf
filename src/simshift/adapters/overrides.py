"""Finds the methods of a user's adapter that the engine would never call."""

from typing import Any

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selecting_adapter import SelectingAdapter
from simshift.spec.errors import ShiftWarning

# On the adapters for whole simulators, the engine calls the second method, and the first is for direct use only.
PARAMETER_METHODS = {
    "apply": "write",
    "set_param": "write",
    "get_nominal": "select",
    "entity_names": "select",
    "default_index": "select",
    "read": "read_selection",
}
PUSH_METHODS = {"apply_force": "push"}
NOISE_METHODS = {"inject_state_noise": "add_state_noise"}


def bypassed_overrides(adapter: DynamicsAdapter, methods: dict[str, str]) -> list[ShiftWarning]:
    """Return a warning for each of `methods` that the user has overridden without the method that the engine calls."""
    if not isinstance(adapter, SelectingAdapter):
        return []
    name = type(adapter).__name__
    return [
        ShiftWarning(
            f"{name} overrides {direct!r}, but on this simulator shifts do not go through that method. "
            f"Override {called!r} too, which is what they call."
        )
        for direct, called in methods.items()
        if _is_users(adapter, direct) and not _is_users(adapter, called)
    ]


def _is_users(adapter: Any, method: str) -> bool:
    if method in vars(adapter):
        return True
    owner = next(kind for kind in type(adapter).__mro__ if method in vars(kind))
    return owner.__module__.partition(".")[0] != "simshift"
