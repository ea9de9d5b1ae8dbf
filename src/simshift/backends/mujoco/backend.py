"""The backend for MuJoCo."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from simshift.backends.bundled import BundledBackend
from simshift.backends.capabilities import Kicks, Prefetch, Pushes, Snapshots, StateNoise, Substeps
from simshift.backends.limits import Limits
from simshift.backends.mujoco import delays, mocap_gain, selecting, terrain, versions
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.capabilities import MujocoDisturbances, MujocoSnapshots, MujocoSubsteps, MujocoTaskHooks
from simshift.backends.mujoco.consistency import check_consistent, constrained_bodies
from simshift.backends.mujoco.diagnostics import MujocoDiagnostics
from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import entity_names, unique_names
from simshift.backends.mujoco.field_store import missing_data_error
from simshift.backends.mujoco.height_fields import PERIOD
from simshift.backends.mujoco.prepared import PreparedEdit
from simshift.backends.mujoco.simulation import Simulation
from simshift.backends.mujoco.table import BINDINGS, SITUATIONAL, TOO_NEW, read, stage, trial_values
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import NoEntityError, ShiftError, UnsupportedError, unknown
from simshift.spec.vocabulary import TERRAINS, Parameter


class MujocoBackend(BundledBackend):
    """Edits a MuJoCo model in place. `table.py` says which fields each parameter writes."""

    situational = SITUATIONAL

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.num_worlds, self.batched = simulation.store.num_worlds, simulation.store.owner is None

    def list_params(self) -> list[str]:
        return [name for name in BINDINGS if name not in TOO_NEW]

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
        for value_range in value_ranges:
            values = trial_values(value_range)
            self._checked_edit(
                np.zeros(len(values), dtype=np.intp), [Write(value_range.selection, values)], is_whole=False
            )

    def _checked_edit(self, worlds: Ints, writes: Sequence[Write], *, is_whole: bool = True) -> Edit:
        """Stage writes. If they need more than the compiled model has, compile it again first.

        `is_whole` says that these are all the writes, so they must be valid together.
        """
        edit = self.simulation.edit(worlds, writes)
        if is_whole:
            check_consistent(edit)
        if needs := _needs_of(edit):
            self.simulation.recompile(needs)
            return self.simulation.edit(worlds, writes)
        return edit

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        edit = self._checked_edit(worlds, writes)
        edit.commit()
        mocap_gain.deliver_to(self.simulation.task, edit.record)

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> PreparedEdit | None:
        """Implement the capability `Prefetch`."""
        # A mocap task stores its gain itself, so each write must be passed to the task when it happens. Uneven ground
        # moves during an episode.
        if mocap_gain.NAME in self.simulation.record.derived or terrain.GROUND in self.simulation.record.virtual:
            return None
        try:
            edit = self.simulation.edit(worlds, writes)
            check_consistent(edit)
            needs = _needs_of(edit)
        except ShiftError:
            return None
        return None if needs else PreparedEdit(self.simulation.store, edit)

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        edit = self.simulation.edit(worlds)
        return read(edit.model, edit.record, edit.live, selection)

    def start_memories(self, worlds: Ints, selections: Sequence[Selection]) -> bool:
        store, names = self.simulation.store, {selection.parameter.name for selection in selections}
        if not self.simulation.has_state:
            return False
        if "actuator_delay" in names:
            delays.hold_controls(store, worlds)
        for lags in (selection for selection in selections if selection.parameter.name == "actuator_lag"):
            # The start of a filter that the model's author has declared is left to the task.
            delays.settle_filters(store, worlds, lags.entities[lags.nominal[0, :, 0] == 0])
        if has_readings := "sensor_delay" in names and bool(versions.read(store.model, "sensor_history").any()):
            delays.hold_readings(store, worlds)
        return has_readings

    def move_ground(self, worlds: Ints, places: Floats | None) -> None:
        if not self.simulation.has_state:
            raise missing_data_error()
        store, ground = self.simulation.store, self.simulation.record.virtual[terrain.GROUND][worlds, 0]
        robots = terrain.robot_positions(store.model, store.state("qpos")[worlds])
        if places is None:
            centres = ground[:, terrain.CENTRE] + PERIOD * np.rint((robots - ground[:, terrain.CENTRE]) / PERIOD)
        else:
            # On stairs, the robot starts on the landing.
            centres = robots + PERIOD * (places - 0.5) * (ground[:, [TERRAINS.index("ground_stairs")]] == 0)
        if (is_moved := (centres != ground[:, terrain.CENTRE]).any(axis=1)).any():
            edit = self.simulation.edit(worlds[is_moved])
            edit.set(terrain.GROUND, np.arange(1), centres[is_moved, None], terrain.CENTRE)
            stage(edit, []).commit()

    def asset_ids(self, kind: str, names: Sequence[str]) -> Ints:
        known = entity_names(self.simulation.store.model, kind)
        for name in names:
            if name not in known:
                raise NoEntityError(f"params.names: {unknown(kind, name, filter(None, known))}")
        return np.array([list(known).index(name) for name in names])

    def refresh_state(self) -> None:
        self.simulation.store.forward(self.all_worlds)

    def reset_all(self) -> None:
        edit = self.simulation.edit(self.all_worlds)
        for field, touched in edit.record.touched.items():
            np.copyto(edit.current(field), edit.nominal(field), where=touched)
        edit.commit()
        edit.record.touched.clear()
        self.simulation.drop_added_filters()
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


def _needs_of(edit: Edit) -> Additions:
    """Return all that the compiled model lacks for an edit."""
    edit.needs.general_bodies.update(constrained_bodies(edit).tolist())
    edit.needs.histories.update(delays.missing_histories(edit))
    return edit.needs
