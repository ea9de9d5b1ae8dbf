"""One adapter per simulator: where each parameter lives, and what must follow a write."""

from typing import TYPE_CHECKING, Any

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter

if TYPE_CHECKING:
    from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter

__all__ = ["DynamicsAdapter", "MujocoDynamicsAdapter", "get_adapter"]


def __getattr__(name: str) -> Any:
    if name == "MujocoDynamicsAdapter":
        from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter

        return MujocoDynamicsAdapter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
