"""Runs one call of a vector environment in a thread of its own, and keeps other calls out until it is received."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from simshift.spec.errors import ShiftError

# Both are keyed by the innermost environment, so that they stay out of its pickles.
_threads: WeakKeyDictionary[Any, ThreadPoolExecutor] = WeakKeyDictionary()
_pending: WeakKeyDictionary[Any, Future[Any]] = WeakKeyDictionary()
_THREAD_NAME = "simshift-send"


def start(envs: Any, call: Callable[[], Any]) -> None:
    """Begin a call in the environment's thread."""
    base = envs.unwrapped
    if base not in _threads:
        _threads[base] = ThreadPoolExecutor(1, _THREAD_NAME)
    _pending[base] = _threads[base].submit(call)


def finish(envs: Any) -> Any:
    """Wait for the call, and return its result or raise its error."""
    if (future := _pending.get(envs.unwrapped)) is None:
        raise ShiftError("there is nothing to receive; call send(actions) or async_reset() before each recv()")
    # After an interrupt in this wait, the result can still be received.
    future.exception()
    return _pending.pop(envs.unwrapped).result()


def check_idle(envs: Any) -> None:
    """Refuse a call from outside while the result of `send` has not been received."""
    if _pending and envs.unwrapped in _pending and not threading.current_thread().name.startswith(_THREAD_NAME):
        raise ShiftError("the worlds are busy with send() or async_reset(); call recv() first")


def stop(envs: Any) -> None:
    """Wait for any call, drop its result, and end the thread."""
    if thread := _threads.pop(envs.unwrapped, None):
        thread.shutdown()
    _pending.pop(envs.unwrapped, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.clear)
