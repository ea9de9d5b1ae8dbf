"""Bindings for parameters whose value a model stores in more than one place."""

from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Binding, Details, in_proportion
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.rules import FREE, is_free
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError


def _position_rows(model: mujoco.MjModel, bodies: Ints) -> Ints:
    """The (bodies, 3) addresses in `qpos` of the bodies' free joints."""
    return model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)


def _set_positions(edit: Edit, field: str, bodies: Ints, components: Ints, values: Floats) -> None:
    rows = _position_rows(edit.model, bodies)[:, components]
    edit.set(field, rows.ravel(), values.reshape(len(values), -1, 1))


class MassWithInertia(Binding):
    """A body's mass. The moments of inertia scale with it, and with the square of `body_scale`."""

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
    """The inverse of a body's mass. It is 0 for a body without mass."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return _inverse(super().get(model, tables, entities))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        mass = edit.nominal("body_mass")[:, entities]
        super().put(edit, entities, components, np.where(values == _inverse(mass), mass, _inverse(values)))


def _inverse(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


def keyframe_places(model: mujoco.MjModel, record: Record, body: int) -> tuple[str, Ints, Bools] | None:
    """Return the keyframe field and columns that hold a free or mocap body's position, or `None` for other bodies.

    The third item is a mask of the keyframes that declare no position for the body. For these, the compiler has copied
    the body's position.
    """
    if model.body_mocapid[body] >= 0:
        name, first = "key_mpos", 3 * model.body_mocapid[body]
        mocaps = (model.body_mocapid >= 0).nonzero()[0]
        defaults = record.nominal["body_pos"][0, mocaps[np.argsort(model.body_mocapid[mocaps])]].ravel()
    elif is_free(model, body):
        name, first = "key_qpos", model.jnt_qposadr[model.body_jntadr[body]]
        defaults = record.nominal["qpos0"][0, :, 0]
    else:
        return None
    # A keyframe may give only its first numbers, and the compiler fills in the rest.
    return name, first + np.arange(3), (record.nominal[name][0, :, first:] == defaults[first:]).all(axis=1)


class BodyPosition(Binding):
    """A body's position. For a free or mocap body, the compiler copies it into the reference poses and keyframes."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values)
        model = edit.model
        free = np.isin(entities, model.jnt_bodyid[model.jnt_type == FREE])
        if free.any():
            for field in ("qpos0", "qpos_spring"):
                _set_positions(edit, field, entities[free], components, values[:, free])

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        for body in entities.tolist() if edit.model.nkey and details.moves_keyframes else ():
            if (places := keyframe_places(edit.model, edit.record, body)) and places[2].any():
                edit.follow(places[0], places[2].nonzero()[0], edit.current(self.field)[:, None, body], places[1])


@dataclass(frozen=True)
class Limit(Binding):
    """One end of the range of a joint or tendon (`kind`). The range of a servo with `inheritrange` changes with it."""

    kind: str = "joint"

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        model, factors = edit.model, details.conventions.inherited_range
        if not factors.any():
            return
        targets = actuator_targets(model, self.kind)
        inherits = (factors > 0) & np.isin(targets, entities)
        # A servo that integrates its command limits the integral. Any other servo limits the command itself.
        integrates = model.actuator_dyntype == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        for name, servos in (
            ("actuator_ctrlrange", inherits & ~integrates),
            ("actuator_actrange", inherits & integrates),
        ):
            if servos.any():
                rows = (
                    versions.read(model, "actuator_ctrladr")[servos]
                    if name == "actuator_ctrlrange"
                    else servos.nonzero()[0]
                )
                change = (edit.current(self.field) - edit.nominal(self.field))[:, targets[servos]]
                middle = change.mean(axis=-1, keepdims=True)
                edit.follow(
                    name, rows, edit.nominal(name)[:, rows] + middle + (change - middle) * factors[servos, None]
                )


class FreePosition(Binding):
    """The position in a free joint's `qpos`. Its nominal value comes from the model's reference pose."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("qpos")[:, _position_rows(model, entities), 0]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        return record.nominal[self.field][:, _position_rows(model, entities), 0]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        _set_positions(edit, "qpos", entities, components, values)


class RestLength(Binding):
    """The lower end of a tendon's `springlength` range, in which the spring is slack. The range keeps its width."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        start, end = np.split(edit.nominal(self.field)[:, entities], 2, axis=-1)
        edit.set(self.field, entities, values, [0])
        edit.set(self.field, entities, np.where(values == start, end, values + (end - start)), [1])


class PairFriction(Binding):
    """The sliding, spinning and rolling friction of an explicit pair.

    MuJoCo has two sliding and two rolling coefficients. The second of each is scaled with the first.
    """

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
        edit.set(self.field, entities, self.completed(edit.nominal(self.field)[:, entities], components, values))

    def completed(self, nominal: Floats, components: Ints, values: Floats) -> Floats:
        """Return unit quaternions. Components that are not addressed have their nominal values before normalisation."""
        quaternions = np.broadcast_to(nominal, (len(values), *nominal.shape[1:])).copy()
        quaternions[..., components] = values
        norms = np.linalg.norm(quaternions, axis=-1, keepdims=True)
        if not norms.all():
            raise ShiftError(
                f"{self.field} would be all zeros, which gives no orientation. Make at least one component nonzero"
            )
        return quaternions / np.where(np.abs(norms - 1) < 1e-12, 1.0, norms)
