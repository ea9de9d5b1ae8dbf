"""The base class of the adapters whose simulator has a `Backend`. It forwards each call to that backend."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.overrides import is_overridden
from simshift.backends.bundled import BundledBackend
from simshift.backends.selection import Prepared, Selection, ValueRange, Write
from simshift.backends.stepper import Stepper
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError, warn

# The adapter's optional methods, each with the backend's capability that carries it out.
CAPABILITY_OF = {
    "apply_force": "pushes",
    "kick": "kicks",
    "inject_state_noise": "state_noise",
    "set_substeps": "substeps",
}


def _forwarded(method: str, capability: str | None = None) -> Any:
    """Return a method that calls the method of the same name on the backend, or on one of its capabilities."""

    @wraps(getattr(DynamicsAdapter, method), assigned=("__name__", "__doc__"), updated=())
    def call(self: "BundledAdapter", *arguments: Any, **keywords: Any) -> Any:
        target = self.backend if capability is None else self.backend.require(capability)
        return getattr(target, method)(*arguments, **keywords)

    return call


class _GeneratorNoise:
    """Gives a NumPy generator the interface `Noise`."""

    def __init__(self, generator: np.random.Generator, num_worlds: int) -> None:
        self._generator, self._num_worlds = generator, num_worlds

    def normal(self, size: int, lane: int = 0) -> Floats:
        return self._generator.standard_normal((self._num_worlds, size))

    def generator(self) -> np.random.Generator:
        return self._generator


class BundledAdapter(DynamicsAdapter):
    """An adapter around a backend. Shifts call `backend` directly, unless a subclass overrides a method.

    Attributes:
        batched: Whether `read` has a leading world axis. `set_param` writes all worlds.
    """

    def __init__(self, backend: BundledBackend) -> None:
        self._simshift_backend, self.num_worlds, self.batched = backend, backend.num_worlds, backend.batched

    @property
    def backend(self) -> Any:
        """The backend that does the work."""
        return self._simshift_backend

    def get_nominal(self, param: str, index: Any = None, *, component: Any = None) -> Any:
        selection = self.backend.resolve(param, index, component, for_writing=False)
        nominal = selection.present(selection.nominal)
        return _number_or_copy(nominal[0] if len(nominal) == 1 else nominal)

    def read(self, param: str, index: Any = None, *, component: Any = None) -> Any:
        selection = self.backend.resolve(param, index, component, for_writing=False)
        values = selection.present(self.read_selection(self.backend.all_worlds, selection))
        return _number_or_copy(values if self.batched else values[0])

    def apply(
        self, param: str, *, factor: Any = None, value: Any = None, index: Any = None, component: Any = None
    ) -> None:
        if value is not None:
            self.set_param(param, value, index, component=component)
        elif factor is None:
            raise ShiftError("apply needs 'factor' or 'value'")
        else:
            selection = self.select_for(factor, param, index, component)
            self._write_now(selection, selection.nominal * selection.fit(factor, "factor"), "factor")

    def set_param(self, param: str, value: Any, index: Any = None, *, component: Any = None) -> None:
        selection = self.select_for(value, param, index, component)
        self._write_now(selection, selection.fit(value, "value"), "value")

    def _write_now(self, selection: Selection, values: Floats, cause: str) -> None:
        self.limits(selection, outright=cause == "value").check(values, f"this {cause}")
        for warning in selection.warnings:
            warn(type(warning)(f"{selection.parameter.name}: {warning}"))
        self.backend.prepare_unplanned(selection, values)
        self.write(self.backend.all_worlds, [Write(selection, values)])
        self.refresh_state()

    def apply_force(self, body: Any, force: Floats) -> None:
        self.push(self.backend.all_worlds, self.select_bodies(body), np.asarray(force, dtype=np.float64), "apply_force")

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        check_sigmas(q_sigma, v_sigma, scale)
        sigmas = (np.full(self.num_worlds, sigma * abs(scale)) for sigma in (q_sigma, v_sigma))
        noise = _GeneratorNoise(rng, self.num_worlds)
        self.backend.require("state_noise").add_state_noise(self.backend.all_worlds, noise, *sigmas)

    def implements(self, method: str) -> bool:
        if method in CAPABILITY_OF and not is_overridden(self, method):
            return getattr(self.backend, CAPABILITY_OF[method]) is not None
        return super().implements(method)

    def require(self, method: str) -> None:
        capability = CAPABILITY_OF.get(method)
        if capability and (getattr(self.backend, capability) or not is_overridden(self, method)):
            self.backend.require(capability)

    def prepare(self, reaches: Sequence[ValueRange]) -> None:
        self.backend.prepare(reaches)

    def diagnose(self, reaches: Sequence[ValueRange]) -> list[str | None]:
        return self.backend.diagnostics.diagnose(reaches)

    def caution(self, reaches: Sequence[ValueRange], independent: Sequence[bool] = ()) -> list[list[str]]:
        return self.backend.diagnostics.caution(reaches, independent)

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> Prepared | None:
        # A subclass's `write` must see each write.
        prefetch = None if is_overridden(self, "write") else self.backend.prefetch
        return prefetch and prefetch.write_ahead(worlds, writes)

    def motion(self, timestep: float) -> Stepper:
        return self.backend.stepper(timestep)

    list_params = _forwarded("list_params")
    parameter = _forwarded("parameter")
    entity_names = _forwarded("entity_names")
    reset_all = _forwarded("reset_all")
    select = _forwarded("select")
    limits = _forwarded("limits")
    footprint = _forwarded("footprint")
    write = _forwarded("write")
    read_selection = _forwarded("read_selection")
    refresh_state = _forwarded("refresh_state")
    reserve = _forwarded("reserve", "diagnostics")
    rehearse = _forwarded("rehearse", "diagnostics")
    shown_colours = _forwarded("shown_colours", "diagnostics")
    check_state = _forwarded("check_state", "task")
    has_diverged = _forwarded("has_diverged", "task")
    clear_divergence = _forwarded("clear_divergence", "task")
    current_model = _forwarded("current_model", "task")
    rebuilder = _forwarded("rebuilder", "task")
    observe = _forwarded("observe", "task")
    select_bodies = _forwarded("select_bodies", "pushes")
    diagnose_push = _forwarded("diagnose_push", "pushes")
    push = _forwarded("push", "pushes")
    select_kicked = _forwarded("select_kicked", "kicks")
    diagnose_kick = _forwarded("diagnose_kick", "kicks")
    kick = _forwarded("kick", "kicks")
    add_state_noise = _forwarded("add_state_noise", "state_noise")
    substeps = _forwarded("substeps", "substeps")
    set_substeps = _forwarded("set_substeps", "substeps")
    snapshot = _forwarded("snapshot", "snapshots")
    unshift = _forwarded("unshift", "snapshots")
    load_snapshot = _forwarded("load_snapshot", "snapshots")


class WarpAdapter(BundledAdapter):
    """An adapter for a simulator that runs on Warp."""

    on_warp = True

    @property
    def device(self) -> Any:
        """The Warp device that holds the model."""
        return self.backend.device

    def overflowed(self) -> Bools:
        """Return the worlds in which the solver has ever dropped contacts or constraint rows from a full buffer."""
        return self.backend.overflowed()

    def take_overflows(self) -> Bools:
        """Like `overflowed`, but only for the time since the last call of this method."""
        return self.backend.take_overflows()


def check_sigmas(q_sigma: float, v_sigma: float, scale: float) -> None:
    """Raise `ShiftError` unless these are valid arguments of `inject_state_noise`."""
    if not all(0 <= sigma < np.inf for sigma in (q_sigma, v_sigma, abs(scale))):
        raise ShiftError(f"sigmas must be finite and at least 0, got {q_sigma} and {v_sigma} times {scale}")


def _number_or_copy(values: Floats) -> Any:
    return values.copy() if values.ndim else float(values)
