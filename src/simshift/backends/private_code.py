"""Gives one environment its own values for numbers that its task keeps in a module or in its code.

Writing to the module would change every other environment in the process. Instead the environment runs its
own copy of a method, which has the same code but different globals or literals.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, wraps
from types import FunctionType
from typing import Any

from simshift.spec.errors import ShiftError

_OVERRIDES = "_simshift_overrides"


def private_copy(
    function: Any, constants: Mapping[str, Any] | None = None, literals: Mapping[float, float] | None = None
) -> FunctionType:
    """Return a function with the same code, but different values for some globals and float literals."""
    code = function.__code__
    if literals:
        floats = [value for value in code.co_consts if type(value) is float]
        if missing := [value for value in literals if value not in floats]:
            raise ShiftError(f"{function.__qualname__} no longer contains the number {missing[0]}; upgrade simshift")
        code = code.replace(co_consts=tuple(literals.get(v, v) if type(v) is float else v for v in code.co_consts))
    scope = {**function.__globals__, **(constants or {})}
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@dataclass
class Overrides:
    """The values that replace the task's numbers in one environment.

    Attributes:
        constants: New values of module globals, by name.
        literals: New values of float literals, by method name and original value.
        before: Functions by method name. Each is called with the environment before that method runs.
    """

    constants: dict[str, Any] = field(default_factory=dict)
    literals: dict[str, dict[float, float]] = field(default_factory=dict)
    before: dict[str, Callable[[Any], None]] = field(default_factory=dict)


def overrides_of(task: Any) -> Overrides:
    """Return an environment's overrides, for reading only. If it has none, the result is empty and is not stored."""
    return vars(task).get(_OVERRIDES) or Overrides()


def privatize(task: Any, stock: type, methods: tuple[str, ...]) -> Overrides:
    """Make `task` run private copies of these methods of `stock`, even when a subclass calls them with `super`.

    `stock` is the library's class that defines the methods. See `stock_class`.
    """
    if not hasattr(task, "_simshift_original"):
        task.__class__ = _private_class(task.__class__, stock, methods)
    return vars(task).setdefault(_OVERRIDES, Overrides())


@cache
def _private_class(original: type, stock: type, methods: tuple[str, ...]) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        # Store the stock class as its position in the MRO. It may be a local class, which pickle cannot name.
        return _blank, (original, original.__mro__.index(stock), methods), self.__getstate__()

    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    # In the MRO, this class comes after the user's subclasses and directly before the stock class.
    layer = type(stock.__name__, (stock,), {name: _dispatcher(getattr(stock, name)) for name in methods})
    members = {**names, "__reduce_ex__": reduce, "_simshift_original": original}
    return type(original.__name__, (layer,) if original is stock else (original, layer), members)


def _dispatcher(function: Any) -> Any:
    @wraps(function)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        overrides, name = overrides_of(self), function.__name__
        if name in overrides.before:
            overrides.before[name](self)
        literals = overrides.literals.get(name)
        # A copy is slow to make and to run, because Python cannot reuse what it has cached about the globals.
        own = private_copy(function, overrides.constants, literals) if overrides.constants or literals else function
        return own(self, *arguments, **keywords)

    return method


def _blank(original: type, stock: int, methods: tuple[str, ...]) -> Any:
    return object.__new__(_private_class(original, original.__mro__[stock], methods))


def stock_class(task: Any, module_prefix: str) -> type | None:
    """Return the first class in the task's MRO that is defined in a module with this prefix, or `None`."""
    for candidate in type(task).__mro__:
        if candidate.__module__.startswith(module_prefix) and not hasattr(candidate, "_simshift_original"):
            return candidate
    return None
