"""The MuJoCo adapter, for an `MjModel` and for a `mujoco.batch.Batch`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # RobustRLlib's programs import the adapter from here. It loads on first use, because it imports this package.
    if name == "MujocoDynamicsAdapter":
        return getattr(import_module(f"{__name__}.adapter"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
