"""Bindings for the start state. They write the state after the task's reset, and not the model."""

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.rotations import from_angles, to_angles
from simshift.core.arrays import Floats, Ints


class JointPosition(Binding):
    """The position of a hinge or slide joint. Its nominal value comes from the model's reference pose."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("qpos")[:, model.jnt_qposadr[entities]]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        return self.get(model, lambda _: record.nominal[self.field], entities)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        edit.set("qpos", edit.model.jnt_qposadr[entities], values)


class FreeOrientation(JointPosition):
    """The orientation of a free body, as roll, pitch and yaw."""

    def _quaternion_rows(self, model: mujoco.MjModel, bodies: Ints) -> Ints:
        return model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3, 7)

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return to_angles(tables("qpos")[:, self._quaternion_rows(model, entities), 0])

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        angles = self.get(edit.model, edit.current, entities)
        is_same = (angles[..., components] == values).all(axis=-1, keepdims=True)
        angles[..., components] = values
        rows = self._quaternion_rows(edit.model, entities).ravel()
        # A task's reset may leave a quaternion of another length than 1, and the task may observe that.
        old = edit.current("qpos")[:, rows].reshape(len(values), -1, 4)
        new = np.where(is_same, old, np.linalg.norm(old, axis=-1, keepdims=True) * from_angles(angles))
        # Shifts of different angles write the same four numbers, but do not override each other.
        edit.follow("qpos", rows, new.reshape(len(values), -1, 1))
        rows = rows.reshape(-1, 4)[:, components].ravel()
        edit.set("qpos", rows, edit.current("qpos")[:, rows])


class Velocity(Binding):
    """The velocity of a dof. Its nominal value is 0."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("qvel")[:, entities]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        return np.zeros((1, len(entities), 1))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        edit.set("qvel", entities, values)
