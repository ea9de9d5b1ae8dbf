"""Tasks that are written over arrays, for the fast path: `BatchedTask`, and Gymnasium's MuJoCo tasks.

The package also exports `make_env`, because RobustRLlib's programs import it from `tasks`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simshift.compat.robustrllib import make_env

__all__ = ["make_env"]


def __getattr__(name: str) -> Any:
    # Import on first use, so that importing this package does not import everything that `make_env` needs.
    if name in __all__:
        return getattr(import_module("simshift"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
