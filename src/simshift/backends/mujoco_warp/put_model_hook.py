"""Records which `MjModel` each MuJoCo Warp model is made from.

A MuJoCo Warp model keeps neither names nor a reference to its original, and two models with different names can give
the same arrays. So only the call of `put_model` shows which `MjModel` has the right names. That call usually comes
before any call to simshift, so `import simshift` installs this hook. The hook imports no simulator.
"""

import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

_PACKAGE = "mujoco_warp"
# The key is one of the model's arrays, because a model cannot be hashed and `dataclasses.replace` keeps its arrays.
_ORIGINALS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def recorded_original(model: Any) -> Any:
    """Return the `MjModel` that `put_model` made `model` from, or `None` if that call was not recorded."""
    return _ORIGINALS.get(model.body_parentid)


def install() -> None:
    """Make `mujoco_warp.put_model` record its argument. If that package is not imported yet, do so at its import."""
    if hasattr(sys.modules.get(_PACKAGE), "put_model"):
        _wrap_put_model(sys.modules[_PACKAGE])
    else:
        sys.meta_path.insert(0, _AfterImport())


def _wrap_put_model(package: Any) -> None:
    put_model = package.put_model

    @wraps(put_model)
    def recording(mjm: Any, *arguments: Any, **keywords: Any) -> Any:
        model = put_model(mjm, *arguments, **keywords)
        _ORIGINALS[model.body_parentid] = mjm
        return model

    package.put_model = recording


class _AfterImport:
    """An import finder that delegates to the other finders, and wraps `put_model` after the package has loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _PACKAGE:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _PACKAGE and hasattr(module, "put_model"):
                    _wrap_put_model(module)

            loader.exec_module = exec_module
        return spec
