"""The MuJoCo adapter's answers to what a plan and `check` ask about a list of shifts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.adapters.mujoco.backends import Backend, allows_sleep
from simshift.adapters.mujoco.binding import Details
from simshift.adapters.mujoco.cautions import Cautions, plastic_springs
from simshift.adapters.mujoco.diagnosis import Diagnosis, likely_cause
from simshift.adapters.mujoco.edit import Record
from simshift.adapters.mujoco.entities import moving_bodies, owners_of
from simshift.adapters.mujoco.masks import actuators_of
from simshift.adapters.mujoco.rules import is_free
from simshift.adapters.mujoco.start_pose import GEOMETRY, ModelStartPose
from simshift.adapters.mujoco.table import binding_of
from simshift.adapters.review import Reviewer
from simshift.adapters.selection import Reach, Selection
from simshift.spec.arrays import Floats
from simshift.spec.errors import listing


class MujocoReviewer(Reviewer):
    """The part of `MujocoDynamicsAdapter` that judges shifts and writes nothing."""

    _backend: Backend
    _task: Any
    _task_places_bodies: bool
    # The pose that the task's reset starts from, where it keeps one.
    _task_pose: Floats | None = None

    @property
    def _record(self) -> Record:
        raise NotImplementedError

    @property
    def task_sets_parameters(self) -> bool:
        return self._backend.owner is not None

    def diagnose(self, reaches: Sequence[Reach]) -> list[str | None]:
        diagnosis = Diagnosis(self._backend.model, self._record, reaches, self._task_places_bodies)
        return [diagnosis.why_inert(reach) for reach in reaches]

    def caution(self, reaches: Sequence[Reach], independent: Sequence[bool] = ()) -> list[list[str]]:
        arguments = (self._backend.model, self._record, reaches, self._task_places_bodies)
        diagnosis, cautions = Diagnosis(*arguments), Cautions(*arguments)
        return [[*diagnosis.partly_inert(reach), *cautions.of(reach)] for reach in reaches]

    def likely_cause(self, selection: Selection) -> str | None:
        return likely_cause(self._backend.model, selection)

    def coordinate(self, selections: Sequence[Selection]) -> None:
        # A velocity gain that a shift addresses no longer follows the position gain, in whatever order they come.
        addressed = np.zeros(self._backend.model.nactuator + 1, dtype=bool)
        for selection in selections:
            if selection.parameter.name in ("actuator_kd", "dof_kd"):
                addressed[actuators_of(self._record, selection)] = True
        for selection in selections:
            if selection.parameter.name in ("actuator_kp", "joint_kp") and isinstance(selection.handle, Details):
                selection.handle.fixed_damping[:] = addressed[:-1]

    def why_fixed_in_episodes(self, selection: Selection) -> str | None:
        model, field = self._backend.model, binding_of(selection.parameter).field
        names = listing(selection.names)
        if field == "body_pos" and all(is_free(model, at) or model.body_mocapid[at] >= 0 for at in selection.entities):
            return f"the position of {names} is part of the state, which takes it from the model only at a reset"
        if plastic_springs(model, selection).all():
            return f"the spring of {names} has a springyield, so it takes its rest position only at a reset"
        if not allows_sleep(model) or self.on_warp:  # type: ignore[attr-defined]
            return None
        if not self._backend.sleeps:
            return "the model lets bodies sleep, and a change can wake them only if you pass data=<the MjData>"
        if field in ("body_pos", "geom_pos", "geom_quat"):
            bodies = np.array(owners_of(model, selection.parameter.kind).bodies)[selection.entities]
            if not moving_bodies(model)[bodies].any():
                return f"with the sleep flag, MuJoCo places what is fixed, such as {names}, only at a reset"
        return None

    def moves_geometry(self, selection: Selection) -> bool:
        return selection.parameter.name in GEOMETRY

    def start_pose(self) -> ModelStartPose | None:
        owner = self._backend.owner
        if self._task_pose is None and owner is not None and not owner.starts_from_model:
            return None
        return ModelStartPose(self._backend.model, self._record, self._task_pose)
