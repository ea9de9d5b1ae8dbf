"""Supplies randomized models. Each handle is compiled once. For each draw, that model is changed and copied."""

import copy
import os
import secrets
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import mujoco

from simshift.compat.locomujoco.checks import failing_as_checks
from simshift.compat.locomujoco.handles import Compiled, check_element, read_shifts
from simshift.formats.document import FilePath
from simshift.randomizer import Randomizer
from simshift.spec.errors import ShiftError, located
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed, check_whole


class _Supply:
    """Makes the models of one handle in sequence, either in the caller's thread or in a single worker thread."""

    def __init__(self, handle: Any, shifts: list[ShiftSpec], seed: int | None, position: int) -> None:
        check_element(handle, "mujoco")
        compiled = Compiled(handle, shifts)
        self._model, self._randomizer = compiled.model, Randomizer(compiled.adapter, shifts, seed)
        self._start(secrets.randbits(63) if seed is None else seed + position)

    def _start(self, seed: int) -> None:
        self._process = os.getpid()
        self._seeds = iter([seed])
        self._worker: ThreadPoolExecutor | None = None
        self._ordered: deque[Future[mujoco.MjModel]] = deque()

    def _make(self) -> mujoco.MjModel:
        self._randomizer.resample(seed=next(self._seeds, None))
        return copy.copy(self._model)

    def order(self, count: int) -> None:
        """Make sure that `count` models are ready or being made."""
        if self._process != os.getpid():
            # A forked process has no worker thread, and must not repeat the draws of other processes.
            self._start(secrets.randbits(63))
        while len(self._ordered) < count:
            self._worker = self._worker or ThreadPoolExecutor(1, "simshift-locomujoco")
            self._ordered.append(self._worker.submit(self._make))

    def take(self, ahead: int) -> mujoco.MjModel:
        """Return the next model, and keep `ahead` more models ready or being made."""
        self.order(ahead and ahead + 1)
        return self._ordered.popleft().result() if self._ordered else self._make()

    def close(self) -> None:
        """End the worker, and drop the models that nobody has taken."""
        if self._worker and self._process == os.getpid():
            self._worker.shutdown(cancel_futures=True)
        self._ordered.clear()


class DomainRandomizationHandler:
    """Makes randomized models from handles, which it reads once and never edits.

    Args:
        xml_handles: Results of `dm_control.mjcf.from_path`.
        domain_rand_conf_path: A file in any format that `load_shifts` reads, or `None`.
        parallel: Whether a thread for each handle prepares models in advance. The draws are the same either way.
        N_worker_per_xml: How many models are kept ready for each handle, if `parallel` is set.
        seed: Makes the draws repeatable. A forked copy of the handler continues with a random seed.

    Raises:
        ShiftError: The file is invalid, or does not suit one of the handles.
    """

    def __init__(
        self,
        xml_handles: Iterable[Any],
        domain_rand_conf_path: FilePath | None,
        parallel: bool = True,
        N_worker_per_xml: int = 4,
        *,
        seed: int | None = None,
    ) -> None:
        self.parallel, self._is_closed = parallel, False
        self._supplies: list[_Supply] = []
        with failing_as_checks():
            self._ahead = check_whole("N_worker_per_xml", N_worker_per_xml, least=1 if parallel else 0)
            if not isinstance(xml_handles, Iterable) or isinstance(xml_handles, str):
                raise ShiftError("xml_handles must be a list of handles; write [handle] for one")
            handles, seed = list(xml_handles), check_seed(seed)
            shifts = read_shifts(domain_rand_conf_path, any_format=True)
            for position, handle in enumerate(handles):
                with located(f"xml_handles[{position}]"):
                    self._supplies.append(_Supply(handle, shifts, seed, position))
        for supply in self._supplies if parallel else ():
            supply.order(self._ahead)

    def get_randomized_model(self, model_id: int) -> mujoco.MjModel:
        """Return a new model for `xml_handles[model_id]`. An error in preparing it is raised here."""
        if self._is_closed:
            raise ShiftError("this handler is closed; make a new one")
        count = len(self._supplies)
        if check_whole("model_id", model_id, least=-count) >= count:
            raise ShiftError(f"model_id must be below {count}, the number of handles; got {model_id}")
        return self._supplies[model_id].take(self._ahead if self.parallel else 0)

    def close(self) -> None:
        """End the workers, and wait for them."""
        self._is_closed = True
        for supply in self._supplies:
            supply.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def build_MjModel_from_xml_handle_job(
    xml_handle: Any, path_domain_rand_conf: FilePath | None, sq: Any, rq: Any, *, seed: int | None = None
) -> None:
    """Serve the queue `rq`: put a new model on `sq` for each `"get"`, and return at `"kill"`.

    An error is put on `sq` before it is raised, so that the reader of `sq` does not wait forever.
    """
    try:
        handler = DomainRandomizationHandler([xml_handle], path_domain_rand_conf, parallel=False, seed=seed)
        while (message := rq.get()) != "kill":
            if message != "get":
                raise ShiftError(f"unknown message {message!r}; send 'get' or 'kill'")
            sq.put(handler.get_randomized_model(0))
    except Exception as error:
        sq.put(error)
        raise
