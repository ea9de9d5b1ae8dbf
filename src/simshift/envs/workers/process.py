"""One forked worker process, which runs the functions that its parent sends and answers each in turn."""

import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from simshift.spec.errors import ShiftError

# The seconds between two checks that the process at the other end is alive.
_PATIENCE = 0.2


class Handle(NamedTuple):
    """Names an object that stays in the worker."""

    key: int


class _InWorker:
    """The state of this process, if it is a worker."""

    connection: Connection
    objects: dict[int, Any]
    keys = itertools.count(1)


def keep(value: Any) -> Handle:
    """In a worker, keep an object until the parent releases it."""
    _InWorker.objects[key := next(_InWorker.keys)] = value
    return Handle(key)


def kept(key: int) -> Any:
    """In a worker, return a kept object. The key 0 gives the object for which the worker was started."""
    return _InWorker.objects[key]


class ParentFunction(NamedTuple):
    """Stands for a function that stays in the parent, with all that it refers to."""

    key: int

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _InWorker.connection.send(("call", (self.key, args, kwargs), ()))
        is_error, result, states = pickle.loads(_InWorker.connection.recv_bytes())
        if is_error:
            raise result
        for generator, state in zip(_generators(args, kwargs), states, strict=True):
            generator.bit_generator.state = state
        return result


def _generators(args: Any, kwargs: Any) -> list[np.random.Generator]:
    return [own for own in (*args, *kwargs.values()) if isinstance(own, np.random.Generator)]


def dumps(value: Any) -> bytes:
    """Pickle a value. Only lambdas and local classes need the slower `cloudpickle`."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(value)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _end_with(parent: int) -> None:
    # Waiting for the end of the pipe is not enough, because other children of the parent hold it open.
    while os.getppid() == parent:
        time.sleep(_PATIENCE)
    os._exit(1)


def _serve(connection: Connection, root: Any, parent: int) -> None:
    # The inherited objects belong to the parent, and so does the reaction to Ctrl-C.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _InWorker.connection, _InWorker.objects = connection, {0: root}
    with warnings.catch_warnings(record=True) as caught, suppress(EOFError, ConnectionError):
        warnings.simplefilter("always")
        while True:
            request = connection.recv_bytes()
            try:
                released, function, arguments = pickle.loads(request)
                for key in released:
                    del _InWorker.objects[key]
                answer = dumps(("result", function(root, *arguments), _described(caught)))
            except BaseException as error:
                answer = dumps(("error", (_portable(error), traceback.format_exc()), _described(caught)))
            caught.clear()
            connection.send_bytes(answer)


def _described(caught: list[warnings.WarningMessage]) -> list[tuple[Any, ...]]:
    return [(str(own.message), own.category, own.filename, own.lineno) for own in caught]


class Worker:
    """The parent's end of a worker.

    Args:
        root: The first argument of every function that the worker runs. It is inherited, and so never pickled.
        title: What the worker runs, for error messages.

    Attributes:
        released: The keys of kept objects that the worker may drop.
        lent: The functions for which the worker has a `ParentFunction`.
    """

    def __init__(self, root: Any, title: str) -> None:
        context, self._title, self._owner = multiprocessing.get_context("fork"), title, os.getpid()
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, root, self._owner), daemon=True)
        with theirs, warnings.catch_warnings():
            # Python and JAX warn of any fork beside threads. The caller tries one step before it relies on a worker.
            warnings.simplefilter("ignore")
            self._process.start()
        self.released: list[int] = []
        self.lent: list[Callable[..., Any]] = []
        self._is_busy = False
        self._seen_warnings: dict[Any, Any] = {}

    def fileno(self) -> int:
        """Return the file descriptor that becomes readable when the worker answers or dies."""
        return self._connection.fileno()

    def lend(self, value: Any) -> Any:
        """Return what the worker gets for an argument: the value, or a `ParentFunction` if it is a function."""
        if not callable(value) or isinstance(value, type):
            return value
        if not any(own is value for own in self.lent):
            self.lent.append(value)
        return ParentFunction(next(key for key, own in enumerate(self.lent) if own is value))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Let the worker begin `function(root, *arguments)`."""
        if os.getpid() != self._owner:
            raise ShiftError(
                "these worlds run in the workers of the process that made them. "
                "Make the environment after the fork, or with num_threads=1"
            )
        if self._is_busy:
            # An interrupt, or an error in another world, has left an answer unread.
            self._answer(None)
        count = len(self.released)
        try:
            request = dumps((self.released[:count], function, arguments))
        except Exception as error:
            raise ShiftError(
                f"an argument cannot be sent to a worker process ({error}); make the worlds with num_threads=1"
            ) from error
        del self.released[:count]
        self._is_busy = True
        with suppress(OSError):
            self._connection.send_bytes(request)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the result, or raise the function's error. The worker's warnings are issued here."""
        kind, value, caught = self._answer(timeout)
        for message, category, filename, line in caught:
            warnings.warn_explicit(message, category, filename, line, registry=self._seen_warnings)
        if kind == "error":
            raise value[0] from RuntimeError(f"in the worker process of {self._title}:\n{value[1]}")
        return value

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `submit`, and return the result."""
        self.submit(function, *arguments)
        return self.result()

    def _answer(self, timeout: float | None) -> tuple[str, Any, Any]:
        deadline = time.monotonic() + (timeout or np.inf)
        while True:
            try:
                while not self._connection.poll(_PATIENCE):
                    if not self._process.is_alive():
                        raise EOFError
                    if time.monotonic() > deadline:
                        self._process.kill()
                message = self._connection.recv_bytes()
            except (EOFError, OSError):
                raise self._death() from None
            self._is_busy = False
            answer = pickle.loads(message)
            if answer[0] != "call":
                return answer
            self._is_busy = True
            self._call_for_worker(*answer[1])

    def _call_for_worker(self, key: int, args: Any, kwargs: Any) -> None:
        try:
            result = self.lent[key](*args, **kwargs)
            answer = dumps((False, result, [own.bit_generator.state for own in _generators(args, kwargs)]))
        except BaseException as error:
            answer = dumps((True, _portable(error), None))
        with suppress(OSError):
            self._connection.send_bytes(answer)

    def _death(self) -> ShiftError:
        if self._connection.closed:
            return ShiftError(f"the worker process of {self._title} has been closed")
        self._process.join(1)
        code = self._process.exitcode or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        return ShiftError(
            f"the worker process of {self._title} {cause}, and those worlds are lost. A crash in the simulator or a "
            "lack of memory can cause this. Make the environment again; with num_threads=1 it runs in this process"
        )

    def stop(self) -> None:
        """End the process at once."""
        if os.getpid() == self._owner:
            self._process.kill()
            self._process.join()
        self._connection.close()
