"""Answers the questions that a plan and `check` ask the MuJoCo backend about a list of shifts."""

from collections.abc import Sequence

import mujoco
import numpy as np

from simshift.backends.capabilities import Diagnostics
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Details
from simshift.backends.mujoco.cautions import Cautions, plastic_springs
from simshift.backends.mujoco.consistency import check_consistent
from simshift.backends.mujoco.diagnosis import Diagnosis, likely_cause
from simshift.backends.mujoco.entities import moving_bodies, owners_of
from simshift.backends.mujoco.field_store import allows_sleep
from simshift.backends.mujoco.masks import actuators_of
from simshift.backends.mujoco.rules import is_free
from simshift.backends.mujoco.simulation import Simulation
from simshift.backends.mujoco.start_pose import GEOMETRY, ModelStartPose
from simshift.backends.mujoco.table import binding_of
from simshift.backends.mujoco.terrain import check_one_pattern
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftError, listing


class MujocoDiagnostics(Diagnostics):
    """Checks shifts without writing to the simulator. It also implements the capability `Review`."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._store = simulation, simulation.store

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        check_consistent(self._simulation.edit(worlds, writes))

    def open_source(self) -> mujoco.MjSpec | None:
        source = self._simulation.source
        opened = source and source.open(self._store.model)
        return opened[0] if opened else None

    @property
    def task_sets_parameters(self) -> bool:
        return self._store.owner is not None

    def diagnose(self, value_ranges: Sequence[ValueRange]) -> list[str | None]:
        diagnosis = Diagnosis(
            self._store.model, self._simulation.record, value_ranges, self._simulation.task_places_bodies
        )
        return [diagnosis.why_inert(value_range) for value_range in value_ranges]

    def caution(self, value_ranges: Sequence[ValueRange], independent: Sequence[bool] = ()) -> list[list[str]]:
        arguments = (self._store.model, self._simulation.record, value_ranges, self._simulation.task_places_bodies)
        diagnosis, cautions = Diagnosis(*arguments), Cautions(*arguments)
        return [[*diagnosis.partly_inert(value_range), *cautions.of(value_range)] for value_range in value_ranges]

    def likely_cause(self, selection: Selection) -> str | None:
        return likely_cause(self._store.model, selection)

    def coordinate(self, selections: Sequence[Selection]) -> None:
        check_one_pattern({selection.parameter.name for selection in selections})
        scaled, picked = (
            {name for selection in selections if selection.parameter.name == param for name in selection.names}
            for param in ("mesh_scale", "geom_mesh")
        )
        if both := sorted(scaled & picked):
            raise ShiftError(
                f"{listing(both)} cannot have both 'mesh_scale' and 'geom_mesh'. Add the sizes to the MJCF as meshes"
            )
        # If a shift addresses a velocity gain, that gain no longer changes with the position gain. The order of the
        # shifts does not matter.
        addressed = np.zeros(versions.read(self._store.model, "nactuator") + 1, dtype=bool)
        for selection in selections:
            if selection.parameter.name in ("actuator_kd", "dof_kd"):
                addressed[actuators_of(self._simulation.record, selection)] = True
        for selection in selections:
            if selection.parameter.name in ("actuator_kp", "joint_kp") and isinstance(selection.handle, Details):
                selection.handle.fixed_damping[:] = addressed[:-1]

    def why_fixed_in_episodes(self, selection: Selection) -> str | None:
        model, field = self._store.model, binding_of(selection.parameter).field
        names = listing(selection.names)
        if field == "body_pos" and all(
            is_free(model, body) or model.body_mocapid[body] >= 0 for body in selection.entities
        ):
            return f"the position of {names} is part of the state, and MuJoCo copies it from the model only at a reset"
        if plastic_springs(model, selection).all():
            return f"the spring of {names} has a springyield, so it reads its rest position only at a reset"
        if not allows_sleep(model) or self._simulation.is_on_warp:
            return None
        if not self._store.sleeps:
            return "the model lets bodies sleep, and a change can wake them only if you pass data=<the MjData>"
        if field in ("body_pos", "geom_pos", "geom_quat"):
            bodies = np.array(owners_of(model, selection.parameter.kind).bodies)[selection.entities]
            if not moving_bodies(model)[bodies].any():
                return (
                    f"with the sleep flag, MuJoCo updates the pose of fixed objects, such as {names}, only at a reset"
                )
        return None

    def moves_geometry(self, selection: Selection) -> bool:
        return selection.parameter.name in GEOMETRY

    def start_pose(self) -> ModelStartPose | None:
        owner = self._store.owner
        if self._simulation.task_pose is None and owner is not None and not owner.starts_from_model:
            return None
        return ModelStartPose(self._store.model, self._simulation.record, self._simulation.task_pose)
