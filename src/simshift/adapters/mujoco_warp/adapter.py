"""The MuJoCo Warp adapter."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import mujoco
import mujoco_warp
import numpy as np
import warp as wp

from simshift.adapters.attachments import attachments
from simshift.adapters.device.adapter import DeviceAdapter
from simshift.adapters.device.arrays import flat, refuse_in_capture, uploaded
from simshift.adapters.device.disturbances import Disturbances, Kicked, StateLayout
from simshift.adapters.device.lanes import SIZES, Changes, Lanes, Writer
from simshift.adapters.device.overflow import Overflows
from simshift.adapters.mujoco import state
from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter
from simshift.adapters.mujoco.edit import NEEDS_SET_CONST
from simshift.adapters.mujoco.table import BINDINGS
from simshift.adapters.mujoco_warp import gates
from simshift.adapters.mujoco_warp.backend import PER_WORLD, WarpBackend
from simshift.adapters.mujoco_warp.motion import WarpMotion
from simshift.adapters.mujoco_warp.original import check_original, find_original
from simshift.adapters.mujoco_warp.tracing import Traced, trace
from simshift.adapters.selection import Reach, Selection, Write
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnsupportedError


@wp.kernel(enable_backward=False)
def _hold_forces(
    pushed: wp.array[wp.vec3], own: wp.array[wp.vec3], written: wp.array[wp.vec3], live: wp.array[wp.spatial_vector]
) -> None:
    body = wp.tid()
    force = wp.spatial_top(live[body])
    theirs = own[body]
    for axis in range(3):
        # Whatever differs from our last write is the user's doing: a force of their own, or a reset.
        if force[axis] != written[body][axis]:
            theirs[axis] = force[axis]
    own[body] = theirs
    written[body] = theirs + pushed[body]
    live[body] = wp.spatial_vector(written[body], wp.spatial_bottom(live[body]))


class MujocoWarpAdapter(DeviceAdapter, MujocoDynamicsAdapter):
    """Edits a MuJoCo Warp model in place, with its own values in each world of the data.

    Args:
        model: What `mujoco_warp.put_model` returns.
        data: What `make_data` or `put_data` returns.
        mj_model: The `MjModel` behind both, for its names. By default it is the one that `put_model` was given.
        source: Its MJCF, as for `MujocoDynamicsAdapter`.
    """

    _backend: Any

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        mj_model: mujoco.MjModel | None = None,
        source: str | os.PathLike[str] | mujoco.MjSpec | None = None,
    ) -> None:
        if not self.accepts(model):
            raise ShiftError(f"expected what mujoco_warp.put_model returns, got {type(model).__name__}")
        if not isinstance(data, mujoco_warp.Data) or data.xfrc_applied.shape[1] != model.nbody:
            raise ShiftError(
                "a MuJoCo Warp model needs its data, which has the worlds: pass data=<what make_data returns>"
            )
        self.device = data.qpos.device
        refuse_in_capture(self.device, "building an adapter reads the model on the host")
        if mj_model is not None:
            check_original(mj_model, model)
        shared = attachments(model)
        if "_simshift" not in shared:
            shared["_simshift"] = WarpBackend(model, data, mj_model or find_original(model)), {}
        self._backend, self._shared = shared["_simshift"]
        if mj_model is not None and mj_model.names != self._backend.model.names:
            raise ShiftError("an earlier adapter took other names for this model; pass mj_model to the first one too")
        if self._backend.data is not data:
            raise ShiftError("this model's worlds are those of another Data; call put_model again for each Data")
        self._task = None
        self._attach(None, source)
        remedy = "call make_data with a larger nconmax and njmax"
        self.overflows = self._shared.setdefault(
            "overflows", Overflows(data.overflow, remedy, self.num_worlds, self.device)
        )
        BINDINGS[SIZES].install(self._backend.model, self._record, self.num_worlds, None)
        self._shared.setdefault(SIZES, uploaded(self._record.virtual[SIZES][..., 0], wp.float32, self.device))
        self.changes = Changes(self.num_worlds, self.device)
        self._writers: WeakKeyDictionary[Selection, Writer | None] = WeakKeyDictionary()

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Whether `sim` is a MuJoCo Warp model."""
        return isinstance(sim, mujoco_warp.Model)

    @contextmanager
    def _on_host(self) -> Iterator[None]:
        """Lend the host the bodies' sizes, which kernels write too and the model has no field for."""
        refuse_in_capture(self.device, "this call needs the host")
        self._record.virtual[SIZES][..., 0] = self._find(SIZES).numpy()
        yield
        self._find(SIZES).assign(self._record.virtual[SIZES][..., 0])

    def _find(self, field: str) -> wp.array:
        return self._shared[SIZES] if field == SIZES else self._backend.array(field)

    def require(self, method: str) -> None:
        if method == "set_substeps":
            raise UnsupportedError("all worlds of MuJoCo Warp step together; delay the actions in your loop instead")

    def prepare(self, reaches: Sequence[Reach]) -> None:
        super().prepare(reaches)
        for selection, low, high in reaches:
            edits = [self._stage(self._all_worlds[:1], [Write(selection, values[None])]) for values in (low, high)]
            for changed in map(gates.changed_rows, edits):
                gates.check_reaches_physics(self._backend, changed)
            for edit in edits:
                gates.switch_on(self._backend, gates.changed_rows(edit))
                self._expand(edit.staged.keys())

    def _expand(self, fields: Any) -> None:
        for field in PER_WORLD.intersection(fields):
            self._backend.expand(field)
        if NEEDS_SET_CONST.intersection(fields):
            self._backend.expand_derived()

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        with self._on_host():
            super().write(worlds, writes)

    def reset_all(self) -> None:
        with self._on_host():
            super().reset_all()

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        with self._on_host():
            return super().read_selection(worlds, selection)

    def writer(self, selection: Selection) -> Writer | None:
        if selection not in self._writers:
            lanes = self._lanes(selection)
            self._writers[selection] = (
                None if lanes is None else Writer(selection, lanes, self._find, self.num_worlds, self.device)
            )
        return self._writers[selection]

    def _lanes(self, selection: Selection) -> list[Lanes] | None:
        traced = None if selection.parameter.is_state else trace(self._backend.model, self._record, selection)
        # The host keeps the other values that the model has no field for, and must see each write of them.
        if traced is None or traced.keys() & self._record.virtual.keys() - {SIZES}:
            return None
        self._expand(traced)
        return [self._laid_out(field, own) for field, own in traced.items() if field in PER_WORLD or field == SIZES]

    def _laid_out(self, field: str, traced: Traced) -> Lanes:
        record, array, worlds = self._record, self._find(field), self._all_worlds[:, None]
        record.touched.setdefault(field, np.zeros(record.nominal[field].shape[1:], dtype=bool))[traced.places] = True
        (rows, columns), width = traced.places, wp.types.type_size(array.dtype)
        offsets = worlds * (array.size // self.num_worlds * width) + rows * width + columns
        parts: list[Any] = [part[..., columns < width] for part in (offsets, *traced[1:-1])]
        return Lanes(field, *parts)._replace(sized_by=worlds * array.shape[1] + rows if traced.sized.any() else None)

    def refresh(self, writers: Sequence[Writer], mask: wp.array) -> None:
        if any(writer.arrays & NEEDS_SET_CONST for writer in writers):
            self._backend.refresh_constants(self.changes.worlds)

    def check_capture(self, writers: Sequence[Writer]) -> None:
        self._backend.is_captured |= bool(self.device.is_capturing)

    def motion(self, timestep: float) -> WarpMotion:
        return WarpMotion(self._backend)

    def refresh_allocates(self) -> bool:
        return True

    @cached_property
    def disturbances(self) -> Disturbances:
        if "disturbances" not in self._shared:
            model, edges = self._backend.model, np.arange(self.num_worlds + 1)
            firsts = state.quaternion_columns(model)[:, 0]
            quaternions = np.stack(np.broadcast_arrays(edges[:-1, None], edges[:-1, None] * model.nq + firsts), axis=-1)
            layout = StateLayout(edges * model.nq, edges * model.nv, quaternions, self.num_worlds * model.nbody)
            self._shared["disturbances"] = Disturbances(layout, self.device)
            self._shared["ledger"] = [wp.zeros(layout.num_bodies, dtype=wp.vec3, device=self.device) for _ in range(2)]
        return self._shared["disturbances"]

    def select_bodies(self, index: Any) -> Selection:
        bodies = super().select_bodies(index)
        return replace(bodies, handle=self._all_worlds[:, None] * self._backend.model.nbody + bodies.entities)

    def select_kicked(self, index: Any) -> Selection:
        bodies = super().select_kicked(index)
        dofs, gains = bodies.handle
        return replace(bodies, handle=Kicked(self._all_worlds[:, None] * self._backend.model.nv + dofs, gains[None]))

    def deliver_pushes(self) -> None:
        forces, live = self.disturbances.forces, self._backend.data.xfrc_applied.flatten()
        wp.launch(_hold_forces, len(forces), [forces, *self._shared["ledger"], live], device=self.device)

    def deliver_changes(self) -> None:
        self.disturbances.hand_over(flat(self._backend.data.qpos), flat(self._backend.data.qvel))
        self.disturbances.forget(self.disturbances.pending)
