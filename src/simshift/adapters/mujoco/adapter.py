"""The MuJoCo adapter."""

import copy
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from simshift.adapters.jointed import JointedAdapter
from simshift.adapters.kicks import why_kick_is_inert
from simshift.adapters.limits import Limits
from simshift.adapters.mujoco import mocap_gain, selecting, state
from simshift.adapters.mujoco.backends import Backend, BatchBackend, ModelBackend
from simshift.adapters.mujoco.binding import Details
from simshift.adapters.mujoco.consistency import check_consistent, constrained_bodies
from simshift.adapters.mujoco.conventions import conventions_of
from simshift.adapters.mujoco.diagnosis import why_push_is_inert
from simshift.adapters.mujoco.edit import RECORDS, Edit, Record, record_of, take_nominals
from simshift.adapters.mujoco.entities import unique_names
from simshift.adapters.mujoco.hosts import Host, find_host
from simshift.adapters.mujoco.prepared import PreparedEdit
from simshift.adapters.mujoco.reviewing import MujocoReviewer
from simshift.adapters.mujoco.source import Source, replace_model, simple_body_error
from simshift.adapters.mujoco.table import BINDINGS, FIELDS, LACKING, SITUATIONAL, binding_of, read, stage
from simshift.adapters.selection import Reach, Selection, Write
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnknownParameterError, UnsupportedError, located
from simshift.spec.validation import plain
from simshift.spec.vocabulary import Parameter


class MujocoDynamicsAdapter(MujocoReviewer, JointedAdapter):
    """Edits a MuJoCo model in place.

    Args:
        env: An `MjModel`, a `Batch`, or an environment of Gymnasium, Gymnasium-Robotics, dm_control or robosuite.
        data: The `MjData` that goes with an `MjModel`. Pushes and state noise need it.
        source: The model's MJCF, as a path or an `MjSpec`; an environment's is found by itself.
            It settles what a compiled model leaves open, such as a servo's `inheritrange`.

    On a `Batch`, `read` has a leading world axis and `set_param` writes all worlds.
    """

    situational = SITUATIONAL

    def __init__(
        self,
        env: Any,
        data: mujoco.MjData | None = None,
        *,
        source: str | os.PathLike[str] | mujoco.MjSpec | None = None,
    ) -> None:
        sim = getattr(env, "unwrapped", env)
        if not self.accepts(sim):
            raise ShiftError(f"expected an MjModel, a Batch or an environment with one, got {type(sim).__name__}")
        if data is not None and not (isinstance(sim, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
            raise ShiftError("data must be an MjData, and goes only with an MjModel")
        self._backend: Backend
        # The object that steps the model, if it is not the user's own loop.
        self._task = task = None if isinstance(sim, mujoco.MjModel | Batch) else sim
        if isinstance(sim, mujoco.MjModel):
            self._backend = ModelBackend(Host(SimpleNamespace(model=sim, data=data)))
        elif isinstance(batch := getattr(sim, "batch", sim), Batch):
            self._backend, task = BatchBackend(batch), getattr(sim, "template", None)
        elif host := find_host(sim):
            self._backend, self._task, task = ModelBackend(host), host.task, host.task
        self._attach(task, source)

    def _attach(self, task: Any, source: str | os.PathLike[str] | mujoco.MjSpec | None) -> None:
        origin = source or getattr(task, "fullpath", None)
        self._source = None if origin is None else Source(origin)
        # Gymnasium's tasks and Gymnasium-Robotics' robots keep the pose that they start from.
        poses: Iterator[Any] = (getattr(task, name, None) for name in ("init_qpos", "initial_qpos"))
        self._task_pose = next((pose for pose in poses if np.shape(pose) == (self._backend.model.nq,)), None)
        self._task_places_bodies = self._task_pose is not None
        self.num_worlds = self._backend.num_worlds
        self.batched = self._backend.owner is None
        gain = mocap_gain.nominal_gain(task) if task is not None and not self._backend.model.nactuator else None
        if gain is not None:
            self._record.derived.setdefault(mocap_gain.NAME, gain)
        record_of(self._backend, FIELDS)

    @property
    def _record(self) -> Record:
        """The record of the present model: one that the task has compiled anew has nominals of its own."""
        return record_of(self._backend, FIELDS)

    def __getstate__(self) -> dict[str, Any]:
        owner = self._backend.owner
        return {
            **vars(self),
            "_shared": (self._record, owner and owner.data and state.LEDGERS.get(owner.data)),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        record, ledgers = vars(self).pop("_shared")
        RECORDS.setdefault(self._backend.parameter_holder, record)
        take_nominals(self._record, self._backend, FIELDS)
        if ledgers:
            state.LEDGERS.setdefault(self._backend.state_holder, ledgers)

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Whether `sim` is, or holds, a MuJoCo simulation."""
        if isinstance(sim, mujoco.MjModel | Batch) or isinstance(getattr(sim, "batch", None), Batch):
            return True
        return find_host(sim) is not None

    def list_params(self) -> list[str]:
        return list(BINDINGS)

    def open_source(self) -> mujoco.MjSpec | None:
        """Return a private copy of the model's MJCF, if it is known and still describes the model."""
        opened = self._source and self._source.open(self._backend.model)
        return opened[0] if opened else None

    def reset_all(self) -> None:
        edit = Edit(self._backend, self._record, self._all_worlds)
        for field, touched in self._record.touched.items():
            np.copyto(edit.current(field), edit.nominal(field), where=touched)
        edit.commit()
        self._record.touched.clear()
        mocap_gain.hand_over(self._task, self._record)
        self.refresh_state()

    def _state_sizes(self) -> tuple[int, int]:
        return self._backend.model.nq, self._backend.model.nv

    def _perturb(self, worlds: Ints, positions: Floats | None, velocities: Floats | None) -> None:
        state.perturb(self._backend, worlds, positions, velocities)

    def entity_names(self, param: str) -> list[str]:
        return list(unique_names(self._backend.model, self.parameter(param).kind))

    def implements(self, method: str) -> bool:
        try:
            self.require(method)
        except ShiftError:
            return False
        return super().implements(method)

    def require(self, method: str) -> None:
        if method in ("apply_force", "kick", "inject_state_noise"):
            self._backend.state("qpos")
        elif method == "set_substeps" and self._substeps_attribute is None:
            raise UnsupportedError("this needs a task with 'frame_skip' or 'n_substeps'; use the mode 'buffer'")

    @property
    def _substeps_attribute(self) -> str | None:
        return (self._backend.owner or Host(self._task)).substeps_attribute

    def substeps(self) -> int:
        return int(np.min(getattr(self._task, str(self._substeps_attribute))))

    def set_substeps(self, worlds: Ints, counts: Ints) -> None:
        name = str(self._substeps_attribute)
        if isinstance(self._backend, BatchBackend):
            getattr(self._task, name)[worlds] = counts
        else:
            setattr(self._task, name, int(counts[0]))

    def has_diverged(self) -> bool:
        owner = self._backend.owner
        return owner is not None and (data := owner.data) is not None and owner.watch.has_diverged(data)

    def clear_divergence(self) -> None:
        if (owner := self._backend.owner) and owner.data is not None:
            owner.watch.clear(owner.data)

    def current_model(self) -> object:
        return self._record

    def rebuilder(self) -> tuple[Any, str] | None:
        return self._backend.owner.rebuilder if self._backend.owner else None

    def observe(self) -> Any:
        return self._backend.owner.observe() if self._backend.owner else None

    def parameter(self, param: str) -> Parameter:
        if isinstance(param, str) and param in LACKING:
            raise UnknownParameterError(f"param: MuJoCo has no {param!r}; {LACKING[param]}")
        if param == "actuator_gear" and mocap_gain.NAME in self._record.derived:
            return mocap_gain.PARAMETER
        return super().parameter(param)

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        selection = super().select(param, index, component)
        if selection.parameter.is_state:
            self._backend.state("qpos")
        return selection

    def _select(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        parameter, model = self.parameter(param), self._backend.model
        binding = binding_of(parameter)
        binding.install(model, self._record, self.num_worlds, self._source)
        conventions = conventions_of(model, self._record, self._source)
        fixed_damping = np.zeros(model.nactuator, dtype=bool)
        if for_writing and param in ("actuator_kp", "joint_kp") and conventions.damping_ratio.any():
            fixed_damping = selecting.edited_damping(self._record, self._backend.table("actuator_biasprm"), conventions)
        with located(param):
            return selecting.select(
                model,
                self._record,
                parameter,
                binding,
                plain(index),
                component,
                for_writing=for_writing,
                source=self._source,
                details=Details(np.zeros(0, dtype=bool), conventions, fixed_damping, not self.on_warp),
            )

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        return selecting.limits_of(self._backend.model, selection, outright)

    def footprint(self, selection: Selection) -> set[Hashable]:
        return self._stage(self._all_worlds[:1], [Write(selection, selection.nominal[:1])]).addressed()

    def prepare(self, reaches: Sequence[Reach]) -> None:
        for selection, low, high in reaches:
            for values in (low, high):
                self._make_room(self._stage(self._all_worlds[:1], [Write(selection, values[None])]))

    def _make_room(self, edit: Edit) -> None:
        """Compile a task's model again, once, if the edit moves the inertial frame of a 'simple' body."""
        bodies = constrained_bodies(edit)
        if len(bodies):
            self._relax(bodies)

    def _relax(self, bodies: Ints) -> None:
        task, model, record = self._backend.owner and self._task, self._backend.model, self._record
        # A model that the user holds cannot be swapped behind their back; a task's can.
        relaxed = self._source and hasattr(task, "fullpath") and self._source.without_simple_bodies(model, bodies)
        if not relaxed:
            raise simple_body_error([unique_names(model, "body")[body] for body in bodies])
        replace_model(task, relaxed)
        RECORDS[relaxed] = record

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        check_consistent(self._stage(worlds, writes))

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        edit = self._stage(worlds, writes)
        check_consistent(edit)
        self._make_room(edit)
        edit.commit()
        mocap_gain.hand_over(self._task, edit.record)

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> PreparedEdit | None:
        # Whatever does more in a write than to commit it must see each one.
        if type(self).write is not MujocoDynamicsAdapter.write or mocap_gain.NAME in self._record.derived:
            return None
        try:
            edit = self._stage(worlds, writes)
            check_consistent(edit)
        except ShiftError:
            return None
        return None if len(constrained_bodies(edit)) else PreparedEdit(self._backend, edit)

    def _stage(self, worlds: Ints, writes: Sequence[Write]) -> Edit:
        return stage(Edit(self._backend, self._record, worlds), writes)

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        return read(self._backend.model, Edit(self._backend, self._record, worlds).live, selection)

    def refresh_state(self) -> None:
        self._backend.forward(self._all_worlds)

    def select_bodies(self, index: Any) -> Selection:
        try:
            return self._select("body_pos", index, None, for_writing=False)
        except ShiftError as error:
            raise ShiftError(str(error).replace("body_pos: index", "params.body", 1)) from None

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        return why_push_is_inert(self._backend.model, bodies.entities, directions)

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        for body in bodies.entities.tolist():
            state.hold_force(self._backend, worlds, body, forces, source, applied)

    def select_kicked(self, index: Any) -> Selection:
        bodies = self.select_bodies(index)
        return replace(bodies, handle=state.kicked_dofs(self._backend.model, bodies))

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        return why_kick_is_inert(bodies, bodies.handle[1], directions)

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        dofs, gains = bodies.handle
        change = np.zeros((len(worlds), self._backend.model.nv))
        change[:, dofs] = velocities @ gains.T
        state.perturb(self._backend, worlds, None, change)

    def snapshot(self) -> Any:
        # Gymnasium's tasks pickle their constructor's arguments alone, and come back as new.
        backend = self._backend
        return {
            "record": copy.deepcopy(self._record),
            "fields": {field: backend.table(field).copy() for field in FIELDS},
            "simple": backend.model.body_simple > 0,
            "data": backend.owner and backend.owner.data,
        }

    def load_snapshot(self, snapshot: Any) -> None:
        backend = self._backend
        relaxed = ((backend.model.body_simple > 0) & ~snapshot["simple"]).nonzero()[0]
        if len(relaxed):
            self._relax(relaxed)
        vars(self._record).update(vars(snapshot["record"]))
        take_nominals(self._record, backend, FIELDS)
        edit = Edit(backend, self._record, self._all_worlds)
        for field, values in snapshot["fields"].items():
            edit.current(field)[...] = values
        edit.commit()
        # The refresh may have overwritten anchors that the original's task had set.
        if (backend.table("eq_data") != edit.current("eq_data")).any():
            backend.save("eq_data", self._all_worlds, edit.current("eq_data"))
        mocap_gain.hand_over(self._task, self._record)
        if snapshot["data"] is not None and snapshot["data"] is not backend.state_holder:
            mujoco.mj_copyData(backend.state_holder, backend.model, snapshot["data"])
