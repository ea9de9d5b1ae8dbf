"""The MuJoCo backend's capabilities that act on the state and on the task."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from simshift.backends.bundled import state_changes
from simshift.backends.capabilities import Noise, Snapshots, TaskHooks
from simshift.backends.kicks import why_kick_is_inert
from simshift.backends.mujoco import mocap_gain, state, versions
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.diagnosis import why_push_is_inert
from simshift.backends.mujoco.edit import take_nominals
from simshift.backends.mujoco.model_owners import ModelOwner
from simshift.backends.mujoco.simulation import Simulation
from simshift.backends.mujoco.table import FIELDS
from simshift.backends.selection import Selection
from simshift.core.arrays import Floats, Ints

# The handle of the bodies of a push that is a torque.
_TORQUE = "torque"


class MujocoDisturbances:
    """Implements the capabilities `Pushes`, `Kicks` and `StateNoise`."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._store = simulation, simulation.store

    def select_bodies(self, index: Any) -> Selection:
        return self._simulation.select_bodies(index)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        return why_push_is_inert(self._store.model, bodies.entities, directions, is_torque=bodies.handle is _TORQUE)

    def select_turned(self, index: Any) -> Selection:
        return replace(self.select_bodies(index), handle=_TORQUE)

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        is_torque = bodies.handle is _TORQUE
        for body in bodies.entities.tolist():
            state.hold_force(self._store, worlds, body, forces, source, applied, is_torque)

    def select_kicked(self, index: Any) -> Selection:
        bodies = self.select_bodies(index)
        return replace(bodies, handle=state.kicked_dofs(self._store.model, bodies))

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        return why_kick_is_inert(bodies, bodies.handle[1], directions)

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        dofs, gains = bodies.handle
        change = np.zeros((len(worlds), self._store.model.nv))
        change[:, dofs] = velocities @ gains.T
        state.perturb(self._store, worlds, None, change)

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        model = self._store.model
        state.perturb(self._store, worlds, *state_changes(noise, (q_sigma, v_sigma), (model.nq, model.nv)))


class MujocoSubsteps:
    """Implements the capability `Substeps` through an attribute of the task, such as `frame_skip`."""

    def __init__(self, task: Any, attribute: str, is_batched: bool) -> None:
        self._task, self._attribute, self._is_batched = task, attribute, is_batched

    @classmethod
    def find(cls, simulation: Simulation) -> "MujocoSubsteps | None":
        """Return the capability, or `None` if the task has no such attribute."""
        owner = simulation.store.owner
        attribute = (owner or ModelOwner(simulation.task)).substeps_attribute
        return None if attribute is None else cls(simulation.task, attribute, owner is None)

    def substeps(self) -> int:
        return int(np.min(getattr(self._task, self._attribute)))

    def set_substeps(self, worlds: Ints, counts: Ints) -> None:
        if self._is_batched:
            getattr(self._task, self._attribute)[worlds] = counts
        else:
            setattr(self._task, self._attribute, int(counts[0]))


class MujocoTaskHooks(TaskHooks):
    """Gives access to the model owner of a single model. A batch has no model owner, so most calls then do nothing."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._owner = simulation, simulation.store.owner

    def has_diverged(self) -> bool:
        owner = self._owner
        return owner is not None and (data := owner.data) is not None and owner.watch.has_diverged(data)

    def watched_arrays(self) -> tuple[Any, Any, np.ndarray, np.ndarray] | None:
        owner = self._owner
        if owner is None or owner.rebuilder or (data := owner.data) is None or data is not vars(owner.task).get("data"):
            return None
        return owner.task, data, *owner.watch.arrays(data)

    def clear_divergence(self) -> None:
        if (owner := self._owner) and owner.data is not None:
            owner.watch.clear(owner.data)

    def current_model(self) -> object:
        return self._simulation.record

    def rebuilder(self) -> tuple[Any, str] | None:
        return self._owner.rebuilder if self._owner else None

    def observe(self) -> Any:
        return self._owner.observe() if self._owner else None


class MujocoSnapshots(Snapshots):
    """Saves and loads all of the model's values. Gymnasium's tasks pickle only their constructor's arguments."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def snapshot(self) -> Any:
        store = self._simulation.store
        return {
            "record": copy.deepcopy(self._simulation.record),
            "fields": {field: store.table(field).copy() for field in FIELDS},
            "simple": store.model.body_simple > 0,
            "additions": vars(Additions.of(store.model)),
            "data": store.owner and store.owner.data,
        }

    def load_snapshot(self, snapshot: Any) -> None:
        simulation, store = self._simulation, self._simulation.store
        # Release 263f508 stored only which bodies were 'simple'.
        additions = snapshot.get("additions") or {"general_bodies": set(np.flatnonzero(~snapshot["simple"]).tolist())}
        if needs := Additions(**additions).beyond(Additions.of(store.model)):
            simulation.recompile(needs)
        record, worlds = simulation.record, np.arange(store.num_worlds)
        vars(record).update(vars(snapshot["record"]))
        take_nominals(record, store, FIELDS)
        edit = simulation.edit(worlds)
        for field, values in snapshot["fields"].items():
            edit.current(field)[...] = values
        edit.commit()
        # The refresh may have overwritten constraint anchors that the task had set in the original environment.
        if (store.table("eq_data") != edit.current("eq_data")).any():
            store.save("eq_data", worlds, edit.current("eq_data"))
        mocap_gain.deliver_to(simulation.task, record)
        if snapshot["data"] is not None and snapshot["data"] is not store.state_holder:
            versions.copy_data(store.state_holder, store.model, snapshot["data"])
