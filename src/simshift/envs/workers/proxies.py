"""Proxies, through which a program reads and writes the objects of a single environment that is in a worker."""

import operator
import pickle
from collections.abc import Callable
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from simshift.envs.workers.process import Handle, Worker, keep, kept
from simshift.spec.shift import ShiftSpec

_CONSTANTS = (type(None), Number, np.generic, str, bytes, Enum, PurePath, type, range, slice, EnvSpec, ShiftSpec)


def is_constant(value: Any) -> bool:
    """Whether a copy of a value is as good as the value, because nothing changes it."""
    return all(map(is_constant, value)) if type(value) is tuple else isinstance(value, _CONSTANTS)


def is_data(value: Any) -> bool:
    """Whether a value is made only of constants, arrays, lists, tuples and dicts."""
    if isinstance(value, dict | list | tuple):
        return all(map(is_data, value.values() if isinstance(value, dict) else value))
    return is_constant(value) or (isinstance(value, np.ndarray) and value.dtype != object)


class _Reference(NamedTuple):
    """An object in the worker, with its class if that can be named, and with its values if it is an array."""

    handle: Handle
    kind: type | None
    values: np.ndarray | None


def export(value: Any, *, copies_data: bool) -> Any:
    """In a worker, return a constant itself, and a reference for any other value. `imported` undoes this."""
    if is_constant(value) or (copies_data and is_data(value)):
        return value
    if type(value) is tuple:
        return tuple(export(part, copies_data=copies_data) for part in value)
    if copies_data and type(value) is dict:
        return {key: export(part, copies_data=True) for key, part in value.items()}
    kind: type | None = type(value)
    try:
        pickle.dumps(kind)
    except (pickle.PicklingError, AttributeError):
        kind = None
    return _Reference(keep(value), kind, value if isinstance(value, np.ndarray) and is_data(value) else None)


def imported(worker: Worker, value: Any) -> Any:
    """Replace the references in what `export` has returned with proxies."""
    if isinstance(value, _Reference):
        proxy = Proxy(worker, value)
        return proxy if value.values is None else ArrayProxy.of(value.values, proxy)
    if type(value) is dict:
        return {key: imported(worker, part) for key, part in value.items()}
    return tuple(imported(worker, part) for part in value) if type(value) is tuple else value


def argument(worker: Worker, value: Any) -> Any:
    """Return what a worker gets for an argument. Its own objects and the parent's functions are not copied."""
    if type(value) is Proxy and value._worker is worker:
        return value._reference.handle
    return worker.lend(value)


def resolved(value: Any) -> Any:
    """In a worker, undo `argument`."""
    return kept(value.key) if type(value) is Handle else value


def _apply(root: Any, function: Callable[..., Any], copies_data: bool, args: Any, kwargs: Any) -> Any:
    result = function(*map(resolved, args), **{key: resolved(value) for key, value in kwargs.items()})
    return export(result, copies_data=copies_data)


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _forwarding(function: Callable[..., Any], *, copies_data: bool = False) -> Any:
    def method(self: "Proxy", /, *args: Any, **kwargs: Any) -> Any:
        worker = self._worker
        sent = [argument(worker, value) for value in (self, *args)]
        named = {key: argument(worker, value) for key, value in kwargs.items()}
        return imported(worker, worker.run(_apply, function, copies_data, sent, named))

    return method


class Proxy:
    """Stands for an object in a worker. Each use of it is carried out there. Copying it gives a real object."""

    __slots__ = ("_reference", "_worker")
    _reference: _Reference
    _worker: Worker

    def __init__(self, worker: Worker, reference: _Reference) -> None:
        object.__setattr__(self, "_worker", worker)
        object.__setattr__(self, "_reference", reference)

    def __del__(self) -> None:
        self._worker.released.append(self._reference.handle.key)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._reference.kind or Proxy

    __getattr__, __setattr__, __delattr__ = _forwarding(getattr), _forwarding(setattr), _forwarding(delattr)
    __getitem__, __setitem__ = _forwarding(operator.getitem), _forwarding(operator.setitem)
    __len__, __bool__, __contains__ = _forwarding(len), _forwarding(bool), _forwarding(operator.contains)
    __repr__, __str__, __eq__ = _forwarding(repr), _forwarding(str), _forwarding(operator.eq)
    __hash__, __call__ = _forwarding(id), _forwarding(_call, copies_data=True)
    __array__ = _forwarding(np.array, copies_data=True)
    __deepcopy__ = None

    def __iter__(self) -> Any:
        return iter(_forwarding(tuple)(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pickle.loads, (_forwarding(cloudpickle.dumps)(self),)


def _writing(name: str) -> Any:
    def method(self: "ArrayProxy", *args: Any) -> Any:
        if self._whole is None:
            return getattr(np.ndarray, name)(self, *args)
        before = self._whole.copy()
        result = getattr(np.ndarray, name)(self, *args)
        if (is_changed := (self._whole != before) & (self._whole == self._whole)).any():
            self._original[is_changed] = self._whole[is_changed]
        return result

    return method


class ArrayProxy(np.ndarray):
    """The values that an array in a worker had when it was read. Assignments to it also reach that array."""

    _whole: np.ndarray | None = None
    _original: Any = None

    @classmethod
    def of(cls, values: np.ndarray, original: Proxy) -> "ArrayProxy":
        """Return the proxy for the array `original`, which has these values."""
        array = values.view(cls)
        array._whole, array._original = values, original
        return array

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, ArrayProxy) and np.may_share_memory(self, source):
            self._whole, self._original = source._whole, source._original

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    __setitem__, fill = _writing("__setitem__"), _writing("fill")
    __iadd__, __isub__, __imul__ = _writing("__iadd__"), _writing("__isub__"), _writing("__imul__")
    __itruediv__ = _writing("__itruediv__")
