"""The backend for MuJoCo."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from simshift.backends.bundled import BundledBackend
from simshift.backends.capabilities import Kicks, Prefetch, Pushes, Snapshots, StateNoise, Substeps
from simshift.backends.limits import Limits
from simshift.backends.mujoco import delays, mocap_gain, selecting
from simshift.backends.mujoco.capabilities import MujocoDisturbances, MujocoSnapshots, MujocoSubsteps, MujocoTaskHooks
from simshift.backends.mujoco.consistency import check_consistent, constrained_bodies
from simshift.backends.mujoco.diagnostics import MujocoDiagnostics
from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import unique_names
from simshift.backends.mujoco.field_store import missing_data_error
from simshift.backends.mujoco.prepared import PreparedEdit
from simshift.backends.mujoco.simulation import Simulation
from simshift.backends.mujoco.table import BINDINGS, SITUATIONAL, read
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnsupportedError
from simshift.spec.vocabulary import Parameter


class MujocoBackend(BundledBackend):
    """Edits a MuJoCo model in place. `table.py` says which fields each parameter writes."""

    situational = SITUATIONAL

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.num_worlds, self.batched = simulation.store.num_worlds, simulation.store.owner is None

    def list_params(self) -> list[str]:
        return list(BINDINGS)

    def parameter(self, param: str) -> Parameter:
        return self.simulation.parameter(param)

    def entity_names(self, param: str) -> list[str]:
        return list(unique_names(self.simulation.store.model, self.parameter(param).kind))

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        selection = self.simulation.resolve(param, index, component, for_writing=for_writing)
        if for_writing and selection.parameter.is_state and not self.simulation.has_state:
            raise missing_data_error()
        return selection

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        return selecting.limits_of(self.simulation.store.model, selection, outright)

    def footprint(self, selection: Selection) -> set[Hashable]:
        return self._trial_edit(selection, selection.nominal[0]).addressed()

    def _trial_edit(self, selection: Selection, values: Floats) -> Edit:
        """Return an uncommitted edit that gives the first world the (entities, components) values."""
        return self.simulation.edit(np.arange(1), [Write(selection, values[None])])

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        for selection, low, high in value_ranges:
            for values in (low, high):
                self._recompile_if_needed(self._trial_edit(selection, values))

    def _recompile_if_needed(self, edit: Edit) -> None:
        """Compile the model again if the edit needs a longer history, or moves the inertia of a 'simple' body."""
        bodies, history = constrained_bodies(edit), delays.missing_history(edit)
        if len(bodies) or history is not None:
            self.simulation.recompile(bodies, history)

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        edit = self.simulation.edit(worlds, writes)
        check_consistent(edit)
        self._recompile_if_needed(edit)
        edit.commit()
        mocap_gain.deliver_to(self.simulation.task, edit.record)

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> PreparedEdit | None:
        """Implement the capability `Prefetch`."""
        # A mocap task stores its gain itself, so each write must be passed to the task when it happens.
        if mocap_gain.NAME in self.simulation.record.derived:
            return None
        try:
            edit = self.simulation.edit(worlds, writes)
            check_consistent(edit)
            lacks_history = delays.missing_history(edit) is not None
        except ShiftError:
            return None
        return None if len(constrained_bodies(edit)) or lacks_history else PreparedEdit(self.simulation.store, edit)

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        edit = self.simulation.edit(worlds)
        return read(edit.model, edit.record, edit.live, selection)

    def hold_controls(self, worlds: Ints) -> None:
        if self.simulation.has_state and not self.simulation.is_on_warp:
            delays.hold_controls(self.simulation.store, worlds)

    def refresh_state(self) -> None:
        self.simulation.store.forward(self.all_worlds)

    def reset_all(self) -> None:
        edit = self.simulation.edit(self.all_worlds)
        for field, touched in edit.record.touched.items():
            np.copyto(edit.current(field), edit.nominal(field), where=touched)
        edit.commit()
        edit.record.touched.clear()
        mocap_gain.deliver_to(self.simulation.task, edit.record)
        self.refresh_state()

    @property
    def _disturbances(self) -> MujocoDisturbances | None:
        return MujocoDisturbances(self.simulation) if self.simulation.has_state else None

    @property
    def pushes(self) -> Pushes | None:
        return self._disturbances

    @property
    def kicks(self) -> Kicks | None:
        return self._disturbances

    @property
    def state_noise(self) -> StateNoise | None:
        return self._disturbances

    @property
    def substeps(self) -> Substeps | None:
        return MujocoSubsteps.find(self.simulation)

    @property
    def prefetch(self) -> Prefetch | None:
        return self

    @property
    def review(self) -> MujocoDiagnostics:
        return self.diagnostics

    @property
    def snapshots(self) -> Snapshots:
        return MujocoSnapshots(self.simulation)

    @property
    def diagnostics(self) -> MujocoDiagnostics:
        return MujocoDiagnostics(self.simulation)

    @property
    def task(self) -> MujocoTaskHooks:
        return MujocoTaskHooks(self.simulation)

    def why_missing(self, capability: str) -> ShiftError:
        if capability == "substeps":
            return UnsupportedError("this needs a task with 'frame_skip' or 'n_substeps'; use the mode 'buffer'")
        return missing_data_error()
