"""Lets one formula run on the arrays of NumPy and JAX, and inside Warp kernels.

A formula is a plain function of scalars, marked with `@formula`. NumPy and JAX call it on whole arrays, and a Warp
kernel calls a copy of it for each element. To work in all, a formula keeps to these rules:

- It uses only operators, the functions of `xp`, other formulas and named constants. It has no float literals, because
  Warp reads those in single precision.
- It uses `if` only on values that come from a declaration. For data it uses `xp.where`.
- Its arguments are annotated as `Any`, which makes Warp compile it for the types that it is called with.
"""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
import scipy

Formula = Callable[..., Any]
_Function = TypeVar("_Function", bound=Formula)
_FORMULAS: WeakSet[Any] = WeakSet()

# The functions that have the same name and meaning in every array library.
COMMON_FUNCTIONS = ("abs", "cos", "exp", "floor", "log", "rint", "sin", "sqrt", "where")

xp: Any = SimpleNamespace(
    **{name: getattr(np, name) for name in COMMON_FUNCTIONS},
    clip=np.clip,
    maximum=np.maximum,
    minimum=np.minimum,
    to_float=partial(np.asarray, dtype=np.float64),
    to_index=partial(np.asarray, dtype=np.intp),
    # SciPy loads `special` on first use, so a program that only reads declarations does not wait for it.
    normal_quantile=lambda u: scipy.special.ndtri(u),
    size=len,
    # How many of the first `count` values, which are sorted, are at most `limit`.
    count_at_most=lambda values, count, limit: np.searchsorted(values[:count], limit, side="right"),
)


def formula(function: _Function) -> _Function:
    """Mark a function as a formula. Called directly, it runs on NumPy."""
    _FORMULAS.add(function)
    return function


class ArrayLibrary:
    """Translates formulas for an array library other than NumPy.

    Args:
        functions: That library's version of `xp`.
        constant: Converts a Python float or a NumPy scalar to the library's type of the same precision.
        compile_function: Turns a Python function into one that the library can call.
    """

    def __init__(
        self, functions: Any, constant: Callable[[Any], Any], compile_function: Callable[[Formula], Any]
    ) -> None:
        self._functions, self._constant, self._compile = functions, constant, compile_function
        self._translated: dict[Formula, Any] = {}

    def translate(self, original: Any) -> Any:
        """Return a copy of a formula that uses this library's functions and constants."""
        if original not in self._translated:
            code, scope = original.__code__, original.__globals__
            names = {name: self._convert(scope[name]) for name in code.co_names if name in scope}
            cells = tuple(CellType(self._convert(cell.cell_contents)) for cell in original.__closure__ or ())
            copy = FunctionType(code, {"__name__": original.__module__, **names}, closure=cells)
            copy.__annotations__, copy.__qualname__ = original.__annotations__, original.__qualname__
            self._translated[original] = self._compile(copy)
        return self._translated[original]

    def _convert(self, value: Any) -> Any:
        if value is xp:
            return self._functions
        if isinstance(value, float | np.integer):
            return self._constant(value)
        return self.translate(value) if isinstance(value, FunctionType) and value in _FORMULAS else value
