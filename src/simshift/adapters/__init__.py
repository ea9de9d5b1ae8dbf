"""One adapter per simulator: where each parameter lives, and what must follow a write."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simshift.adapters import template
from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter, register_adapter
from simshift.adapters.table import Row, TableAdapter

if TYPE_CHECKING:
    from simshift.adapters.box2d import Box2DDynamicsAdapter
    from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter

__all__ = [
    "Box2DDynamicsAdapter",
    "DynamicsAdapter",
    "MujocoDynamicsAdapter",
    "Row",
    "TableAdapter",
    "get_adapter",
    "register_adapter",
    "template",
]

_HOMES = {"Box2DDynamicsAdapter": "box2d", "MujocoDynamicsAdapter": "mujoco.adapter"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
