"""The backend for MuJoCo Warp."""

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

from simshift.backends.attachments import attachments
from simshift.backends.mujoco import state
from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.capabilities import MujocoDisturbances
from simshift.backends.mujoco.changes import changed_rows
from simshift.backends.mujoco.diagnosis import why_push_is_inert
from simshift.backends.mujoco.simulation import Mjcf, Simulation
from simshift.backends.mujoco.table import BINDINGS
from simshift.backends.mujoco.tracing import Traced, trace
from simshift.backends.mujoco.versions import NEEDS_SET_CONST
from simshift.backends.mujoco_warp import requirements
from simshift.backends.mujoco_warp.field_store import PER_WORLD, WarpStore
from simshift.backends.mujoco_warp.original import check_original, find_original
from simshift.backends.mujoco_warp.stepper import WarpStepper
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.backends.warp.arrays import flat, refuse_in_capture, uploaded
from simshift.backends.warp.backend import WarpBackend
from simshift.backends.warp.disturbances import Disturbances, Kicked, StateLayout
from simshift.backends.warp.overflow import Overflows
from simshift.backends.warp.scatter import SIZES, Changes, ScatterMap, Writer
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnknownParameterError, UnsupportedError
from simshift.spec.vocabulary import TERRAINS, Parameter

# A sensor's history must be filled by a pass over the worlds that were reset, and MuJoCo Warp can pass only over all.
# The others need fields that all its worlds share.
_ONLY_ON_THE_CPU: tuple[str, ...] = ("sensor_delay", "actuator_speed_limit", "mesh_scale", "geom_mesh", *TERRAINS)
# Earlier versions of MuJoCo Warp, such as mjlab's, cannot give each world its own value of these.
_ONLY_ON_THE_CPU += tuple(field for field in ("actuator_delay", "geom_adhesion") if field not in PER_WORLD)


@wp.kernel(enable_backward=False)
def _hold_forces(
    pushed: wp.array[wp.vec3],
    user_forces: wp.array[wp.vec3],
    written: wp.array[wp.vec3],
    live: wp.array[wp.spatial_vector],
) -> None:
    body = wp.tid()
    wrench = live[body]
    # The first three arrays have the forces of all bodies, and then their torques.
    for half in range(2):
        row = body + half * live.shape[0]
        user_force = user_forces[row]
        for axis in range(3):
            # If the force differs from simshift's last write, the user has set a force or reset the data.
            if wrench[3 * half + axis] != written[row][axis]:
                user_force[axis] = wrench[3 * half + axis]
        user_forces[row] = user_force
        written[row] = user_force + pushed[row]
    live[body] = wp.spatial_vector(written[body], written[body + live.shape[0]])


class MujocoWarpBackend(WarpBackend, MujocoBackend):
    """Edits a MuJoCo Warp model in place. Each world of the data gets its own values."""

    def __init__(self, model: Any, data: Any, mj_model: mujoco.MjModel | None, mjcf: Mjcf | None) -> None:
        if not isinstance(model, mujoco_warp.Model):
            raise ShiftError(f"expected what mujoco_warp.put_model returns, got {type(model).__name__}")
        if not isinstance(data, mujoco_warp.Data) or data.xfrc_applied.shape[1] != model.nbody:
            raise ShiftError(
                "a MuJoCo Warp model needs its data, which defines the worlds; pass data=<what make_data returns>"
            )
        self.device = data.qpos.device
        refuse_in_capture(self.device, "building an adapter reads the model on the host")
        if mj_model is not None:
            check_original(mj_model, model)
        shared = attachments(model)
        if "_simshift" not in shared:
            shared["_simshift"] = WarpStore(model, data, mj_model or find_original(model)), {}
        self._store, self._shared = shared["_simshift"]
        if mj_model is not None and mj_model.names != self._store.model.names:
            raise ShiftError("an earlier adapter took other names for this model; pass mj_model to the first one too")
        if self._store.data is not data:
            raise ShiftError("this model's worlds are those of another Data; call put_model again for each Data")
        super().__init__(Simulation(self._store, mjcf))
        remedy = "call make_data with a larger nconmax and njmax"
        self.overflows = self._shared.setdefault(
            "overflows", Overflows(data.overflow, remedy, self.num_worlds, self.device)
        )
        BINDINGS[SIZES].install(self._store.model, self.simulation.record, self.num_worlds, None)
        self._shared.setdefault(SIZES, uploaded(self.simulation.record.virtual[SIZES][..., 0], wp.float32, self.device))
        self.changes = Changes(self.num_worlds, self.device)
        self._writers: WeakKeyDictionary[Selection, Writer | None] = WeakKeyDictionary()

    @contextmanager
    def _on_host(self) -> Iterator[None]:
        """Copy the body sizes to the host and back. Kernels also write them, and the model has no field for them."""
        refuse_in_capture(self.device, "this call runs on the host")
        self.simulation.record.virtual[SIZES][..., 0] = self._find(SIZES).numpy()
        yield
        self._find(SIZES).assign(self.simulation.record.virtual[SIZES][..., 0])

    def _find(self, field: str) -> wp.array:
        return self._shared[SIZES] if field == SIZES else self._store.array(field)

    @property
    def prefetch(self) -> None:
        return None

    def why_missing(self, capability: str) -> ShiftError:
        return UnsupportedError("all worlds of MuJoCo Warp step together; delay the actions in your loop instead")

    def list_params(self) -> list[str]:
        return [name for name in super().list_params() if name not in _ONLY_ON_THE_CPU]

    def parameter(self, param: str) -> Parameter:
        if param in _ONLY_ON_THE_CPU:
            raise UnknownParameterError(f"param: on MuJoCo Warp, simshift has no {param!r}; use mujoco.batch")
        return super().parameter(param)

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        self.parameter(param)
        return super().resolve(param, index, component, for_writing=for_writing)

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        super().prepare(value_ranges)
        for selection, low, high in value_ranges:
            edits = [self._trial_edit(selection, values) for values in (low, high)]
            for changed in map(changed_rows, edits):
                requirements.check_reaches_physics(self._store, changed)
            for edit in edits:
                requirements.switch_on(self._store, changed_rows(edit))
                self._expand(edit.staged.keys())

    def _expand(self, fields: Any) -> None:
        for field in PER_WORLD.intersection(fields):
            self._store.expand(field)
        if NEEDS_SET_CONST.intersection(fields):
            self._store.expand_derived()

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
            maps = self._scatter_maps(selection)
            self._writers[selection] = (
                None if maps is None else Writer(selection, maps, self._find, self.num_worlds, self.device)
            )
        return self._writers[selection]

    def _scatter_maps(self, selection: Selection) -> list[ScatterMap] | None:
        if selection.parameter.is_state or selection.parameter.is_stepped:
            return None
        traced = trace(self._store.model, self.simulation.record, selection)
        # Except for the body sizes, values without a model field are stored on the host. So the host must write them.
        if traced is None or traced.keys() & self.simulation.record.virtual.keys() - {SIZES}:
            return None
        self._expand(traced)
        return [
            self._scatter_map(field, numbers)
            for field, numbers in traced.items()
            if field in PER_WORLD or field == SIZES
        ]

    def _scatter_map(self, field: str, traced: Traced) -> ScatterMap:
        record, array, worlds = self.simulation.record, self._find(field), self.all_worlds[:, None]
        record.touched.setdefault(field, np.zeros(record.nominal[field].shape[1:], dtype=bool))[traced.places] = True
        (rows, columns), width = traced.places, wp.types.type_size(array.dtype)
        offsets = worlds * (array.size // self.num_worlds * width) + rows * width + columns
        parts: list[Any] = [part[..., columns < width] for part in (offsets, *traced[1:-1])]
        return ScatterMap(field, *parts)._replace(
            sized_by=worlds * array.shape[1] + rows if traced.sized.any() else None
        )

    def refresh(self, writers: Sequence[Writer], mask: wp.array) -> None:
        if any(writer.arrays & NEEDS_SET_CONST for writer in writers):
            self._store.refresh_constants(self.changes.worlds)

    def check_capture(self, writers: Sequence[Writer]) -> None:
        self._store.is_captured |= bool(self.device.is_capturing)

    def stepper(self, timestep: float) -> WarpStepper:
        return WarpStepper(self._store)

    def refresh_allocates(self) -> bool:
        return True

    @cached_property
    def disturbances(self) -> Disturbances:
        if "disturbances" not in self._shared:
            model, edges = self._store.model, np.arange(self.num_worlds + 1)
            firsts = state.quaternion_columns(model)[:, 0]
            quaternions = np.stack(np.broadcast_arrays(edges[:-1, None], edges[:-1, None] * model.nq + firsts), axis=-1)
            layout = StateLayout(edges * model.nq, edges * model.nv, quaternions, self.num_worlds * model.nbody)
            self._shared["disturbances"] = Disturbances(layout, self.device)
            self._shared["ledger"] = [wp.zeros_like(self._shared["disturbances"].forces) for _ in range(2)]
        return self._shared["disturbances"]

    def select_bodies(self, index: Any) -> Selection:
        bodies = self.simulation.select_bodies(index)
        return replace(bodies, handle=self.all_worlds[:, None] * self._store.model.nbody + bodies.entities)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        is_torque = bool(np.any(bodies.handle >= self.num_worlds * self._store.model.nbody))
        return why_push_is_inert(self._store.model, bodies.entities, directions, is_torque=is_torque)

    def select_kicked(self, index: Any) -> Selection:
        bodies = MujocoDisturbances(self.simulation).select_kicked(index)
        dofs, gains = bodies.handle
        return replace(bodies, handle=Kicked(self.all_worlds[:, None] * self._store.model.nv + dofs, gains[None]))

    def deliver_pushes(self) -> None:
        forces, live = self.disturbances.forces, self._store.data.xfrc_applied.flatten()
        wp.launch(_hold_forces, len(live), [forces, *self._shared["ledger"], live], device=self.device)

    def deliver_changes(self) -> None:
        self.disturbances.deliver_to(flat(self._store.data.qpos), flat(self._store.data.qvel))
        self.disturbances.forget(self.disturbances.pending)
