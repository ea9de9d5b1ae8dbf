"""Declarations as data: shifts, schedules, the parameter vocabulary, validation and errors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simshift.spec.modes import MODES, TARGETS
    from simshift.spec.shift import ShiftSpec

__all__ = ["MODES", "TARGETS", "ShiftSpec"]


def __getattr__(name: str) -> Any:
    # These names are imported on first use, so the command can import `errors` without loading pydantic.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{'shift' if name == 'ShiftSpec' else 'modes'}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
