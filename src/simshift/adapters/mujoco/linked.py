"""Parameters whose value stands in more than one place of a model."""

import mujoco
import numpy as np

from simshift.adapters.mujoco.binding import Binding, in_proportion
from simshift.adapters.mujoco.edit import Edit, Record, Tables
from simshift.adapters.mujoco.rules import FREE, PID
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError


def _position_rows(model: mujoco.MjModel, bodies: Ints) -> Ints:
    """The (bodies, 3) addresses in `qpos` of the bodies' free joints."""
    return model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)


def _set_positions(edit: Edit, field: str, bodies: Ints, components: Ints, values: Floats) -> None:
    rows = _position_rows(edit.model, bodies)[:, components]
    edit.set(field, rows.ravel(), values.reshape(len(values), -1, 1))


class MassWithInertia(Binding):
    """Mass, with the moments of inertia that it has in the body's shape, at the size that `body_scale` gives."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        mass, inertia = edit.nominal("body_mass")[:, entities], edit.nominal("body_inertia")[:, entities]
        if "body_scale" in edit.record.virtual:
            inertia = inertia * edit.current("body_scale")[:, entities] ** 2
        edit.set("body_mass", entities, values)
        edit.set(
            "body_inertia",
            entities,
            inertia * np.divide(values, mass, out=np.ones_like(values), where=mass > 0),
        )


class InverseMass(MassWithInertia):
    """One over the mass; 0 for a body without any."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return _inverse(super().get(model, tables, entities))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        mass = edit.nominal("body_mass")[:, entities]
        super().put(edit, entities, components, np.where(values == _inverse(mass), mass, _inverse(values)))


def _inverse(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


class BodyPosition(Binding):
    """A body's position. For a free body the compiler copies it into the reference poses."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values)
        model = edit.model
        free = np.isin(entities, model.jnt_bodyid[model.jnt_type == FREE])
        if free.any():
            for field in self.also:
                _set_positions(edit, field, entities[free], components, values[:, free])


class FreePosition(Binding):
    """The position in a free joint's `qpos`. Its nominal is the model's reference pose."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("qpos")[:, _position_rows(model, entities), 0]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        return record.nominal[self.field][:, _position_rows(model, entities), 0]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        _set_positions(edit, "qpos", entities, components, values)


class Gear(Binding):
    """An actuator's gear. A muscle's range of lengths is measured through the gear, and follows it."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values)
        muscles = entities[edit.model.actuator_gaintype[entities] == int(mujoco.mjtGain.mjGAIN_MUSCLE)]
        if len(muscles):
            rows = edit.model.actuator_outadr[muscles]
            new, old = (table(self.field)[:, rows, :1] for table in (edit.current, edit.nominal))
            ratio = np.divide(new, old, out=np.ones_like(new), where=new * old != 0)
            edit.set("actuator_lengthrange", rows, np.sort(edit.nominal("actuator_lengthrange")[:, rows] * ratio))


class ServoGain(Binding):
    """A servo's gain: minus a column of its bias, and the gain on its command where they go together."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return 0.0 - super().get(model, tables, entities)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, 0.0 - values)
        # A PID actuator derives the command's gain itself, and keeps its integral gain in that column.
        commanded = edit.model.actuator_gaintype[entities] != PID
        if self.column == 2:
            bias = edit.record.nominal[self.field][0, entities]
            commanded &= (bias[:, 1] == 0) & (bias[:, 2] != 0)
        rows, new = entities[commanded], values[:, commanded]
        gain, old = (
            edit.nominal("actuator_gainprm")[:, rows, :1],
            -edit.nominal(self.field)[:, rows, self.column, None],
        )
        edit.set("actuator_gainprm", rows, in_proportion(gain, new, old, new), [0])


class ForceLimit(Binding):
    """The larger end of an actuator's force range; the other follows. As in MJCF, 0 means no limit."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        largest = np.abs(tables(self.field)[:, entities]).max(axis=-1, keepdims=True)
        return largest * tables("actuator_forcelimited")[:, entities]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        ends, old = edit.nominal(self.field)[:, entities], self.get(edit.model, edit.nominal, entities)
        # An orientation servo limits the norm of its torque, and its range must start at 0.
        lowest = np.where(edit.model.actuator_outnum[entities] > 1, 0.0, -1.0)
        fresh = np.where(values > 0, values * np.stack([lowest, np.ones_like(lowest)], axis=-1), ends)
        edit.set(self.field, entities, in_proportion(ends, values, old, fresh))
        edit.set("actuator_forcelimited", entities, values > 0)


class RestLength(Binding):
    """The start of a tendon's slack band, which keeps its width."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        start, end = np.split(edit.nominal(self.field)[:, entities], 2, axis=-1)
        edit.set(self.field, entities, values, [0])
        edit.set(self.field, entities, np.where(values == start, end, values + (end - start)), [1])


class PairFriction(Binding):
    """Slide, spin and roll of an explicit pair. Its second tangent and rolling axes follow the first."""

    _LEADERS = np.array([0, 2, 3])
    _FOLLOWERS = np.array([1, 2, 4])

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables(self.field)[:, entities][..., self._LEADERS]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        nominal = edit.nominal(self.field)[:, entities]
        leaders, followers = self._LEADERS[components], self._FOLLOWERS[components]
        follower = nominal[..., followers]
        otherwise = np.where(follower == 0, values, follower)
        edit.set(self.field, entities, in_proportion(follower, values, nominal[..., leaders], otherwise), followers)
        edit.set(self.field, entities, values, leaders)


class Orientation(Binding):
    """A quaternion, normalised as the compiler would."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        nominal = edit.nominal(self.field)[:, entities]
        quaternions = np.broadcast_to(nominal, (len(values), *nominal.shape[1:])).copy()
        quaternions[..., components] = values
        norms = np.linalg.norm(quaternions, axis=-1, keepdims=True)
        if not norms.all():
            raise ShiftError(f"{self.field} would be all zeros, which is no orientation")
        edit.set(self.field, entities, quaternions / np.where(np.abs(norms - 1) < 1e-12, 1.0, norms))
