"""`joint_kp` and `dof_kd`: a joint's gain, whether a servo or the joint itself provides it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simshift.backends.exclusions import Exclusion
from simshift.backends.mujoco import rules
from simshift.backends.mujoco.actuators import ServoGain
from simshift.backends.mujoco.binding import Binding, Details
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.core.arrays import Floats, Ints

if TYPE_CHECKING:
    from simshift.backends.mujoco.source import Source

_ON_JOINTS = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))
_FREE_JOINT = Exclusion("absent", "belongs to a free joint, which has no drive")


def driven_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    return _FREE_JOINT if model.jnt_type[joint] == rules.FREE else None


def driven_dof(model: mujoco.MjModel, record: Record, dof: int) -> Exclusion | None:
    return driven_joint(model, record, model.dof_jntid[dof])


@dataclass(frozen=True)
class DriveGain(Binding):
    """The gain of a joint's servo, or the passive `field` if the joint has no servo.

    The servo is the first one with a positive nominal gain. Only hinge and slide joints can have one.
    """

    servo: ServoGain = field(kw_only=True)

    @property
    def _servos(self) -> str:
        """The record's name for the table that gives each row's servo, or -1 if it has none.

        The table depends only on the nominal gains, so a servo stays selected when its gain is set to 0.
        """
        return f"servo_of_{self.field}"

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: "Source | None") -> None:
        if self._servos in record.virtual:
            return
        servos = np.full(model.njnt, -1.0)
        for actuator in np.isin(model.actuator_trntype, _ON_JOINTS).nonzero()[0][::-1]:
            joint = model.actuator_trnid[actuator, 0]
            is_eligible = not (rules.scalar_joint(model, record, joint) or rules.servo(model, record, actuator))
            if is_eligible and (self.servo.get_nominal(model, record, np.array([actuator]))[..., 0] > 0).all():
                servos[joint] = actuator
        rows = servos[model.dof_jntid] if self.field.startswith("dof_") else servos
        record.add_virtual(self._servos, rows[:, None], num_worlds)

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        servos = tables(self._servos)[0, entities, 0].astype(np.intp)
        passive = super().get(model, tables, entities)[..., :1]
        if (servos < 0).all():
            return passive
        return np.where(servos[:, None] < 0, passive, self.servo.get(model, tables, servos)[..., :1])

    def servos(self, record: Record, entities: Ints) -> Ints:
        """Return the servo that provides each entity's gain, or -1 where the gain is the joint's passive one."""
        return record.nominal[self._servos][0, entities, 0].astype(np.intp)

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        servos = self.servos(edit.record, entities)
        self.servo.follow(edit, servos[servos >= 0], details)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        servos = self.servos(edit.record, entities)
        driven = servos >= 0
        if driven.any():
            self.servo.put(edit, servos[driven], components, values[:, driven])
        if not driven.all():
            super().put(edit, entities[~driven], components, values[:, ~driven])
