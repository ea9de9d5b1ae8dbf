"""Temporarily adds a callback after a method of another object."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


@contextmanager
def after(owner: Any, name: str, then: Callable[[Any], Any]) -> Iterator[None]:
    """Inside this context, `owner.name(...)` passes its result to `then` and returns what `then` returns."""
    method, shadowed = getattr(owner, name), vars(owner).get(name)

    @wraps(method)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        return then(method(*arguments, **keywords))

    vars(owner)[name] = hooked
    try:
        yield
    finally:
        del vars(owner)[name]
        if shadowed is not None:
            vars(owner)[name] = shadowed


def call_if_possible(owner: Any, name: str) -> Any:
    """Return `owner.name()`, or `None` if there is no such method or it needs arguments."""
    try:
        method = getattr(owner, name)
        inspect.signature(method).bind()
    except (AttributeError, TypeError, ValueError):
        return None
    return method()
