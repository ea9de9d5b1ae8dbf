"""The public way to read and write a simulator's parameters by hand, and to add a simulator."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from simshift.adapters import template
from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter, register_adapter
from simshift.adapters.table import Row, TableAdapter
from simshift.spec.errors import import_extra

if TYPE_CHECKING:
    from simshift.adapters.box2d import Box2DDynamicsAdapter
    from simshift.adapters.mujoco import MujocoDynamicsAdapter
    from simshift.adapters.mujoco_warp import MujocoWarpAdapter  # noqa: F401
    from simshift.adapters.newton import NewtonAdapter  # noqa: F401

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
if not (find_spec("Box2D") and find_spec("pygame")):
    # `import *` must work without the extra. Asking for the adapter by name says how to install it.
    __all__.remove("Box2DDynamicsAdapter")

_MODULE_OF = {"Box2DDynamicsAdapter": "box2d", "MujocoDynamicsAdapter": "mujoco"}
# These adapters need an extra, so `import *` leaves them out. Each has its module and the name of its extra.
_EXTRAS = {"MujocoWarpAdapter": ("mujoco_warp", "warp"), "NewtonAdapter": ("newton", "newton")}


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    if name in _EXTRAS:
        import_extra(*_EXTRAS[name])
        return getattr(import_module(f"{__name__}.{_EXTRAS[name][0]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
