"""Uneven ground. The floor's plane becomes a height field, which moves along with the robot by whole periods.

The worlds of a batch share their height fields. So the model gets one for each millimetre of height, and each world
starts at another place in the pattern.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.mujoco import height_fields
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.binding import Exclusion
from simshift.backends.mujoco.edit import Edit, Record
from simshift.backends.mujoco.entities import colliding_geoms, ids_by_name, per_model
from simshift.backends.mujoco.inertia import rotation_matrices
from simshift.backends.mujoco.modifiers import Fields, Modifier
from simshift.backends.mujoco.rules import FREE, PLANE, floating_joints
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError, listing
from simshift.spec.vocabulary import TERRAINS

# The record's table of the ground. It has a height for each of `TERRAINS`, and then the x and y of the field's centre.
GROUND = "ground"
CENTRE = np.arange(2) + len(TERRAINS)
TERRAIN_FIELDS = ("geom_type", "geom_dataid", "geom_pos")
MILLIMETRE = 0.001
_HEIGHT_FIELD = int(mujoco.mjtGeom.mjGEOM_HFIELD)


def _floors(model: mujoco.MjModel, shapes: Ints) -> Ints:
    is_level = (model.geom_bodyid == 0) & (np.abs(model.geom_quat[:, 1:]) < 1e-9).all(axis=1)
    return np.flatnonzero((shapes == PLANE) & is_level & colliding_geoms(model))


def level_floor(model: mujoco.MjModel, record: Record, world: int) -> Exclusion | None:
    if len(_floors(model, record.nominal["geom_type"][0, :, 0])) != 1:
        return Exclusion("absent", "needs exactly one floor: a colliding plane in <worldbody> that is not rotated")
    return None


def check_one_pattern(names: set[str]) -> None:
    """Raise `ShiftError` if more than one of these parameters shapes the ground."""
    if len(patterns := sorted(names.intersection(TERRAINS))) > 1:
        raise ShiftError(f"the ground can have only one pattern, but the shifts give {listing(patterns)}; keep one")


@dataclass(frozen=True)
class Terrain(Modifier):
    """The height of one pattern. Bumps and steps lie below the floor, so that the robot never starts inside them."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((1, len(TERRAINS) + 2))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, np.rint(values / MILLIMETRE) * MILLIMETRE)
        for heights in np.unique(edit.current(GROUND)[:, 0, : len(TERRAINS)] > 0, axis=0):
            check_one_pattern(set(np.array(TERRAINS)[heights].tolist()))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        shapes, ids, positions = (fields[name].copy() for name in TERRAIN_FIELDS)
        floors, known = _floors(model, shapes[0, :, 0]), ids_by_name(model, "hfield")
        for world, column in np.argwhere(values[:, 0, : len(TERRAINS)]).tolist():
            height, pattern = values[world, 0, column], TERRAINS[column]
            name = height_fields.name_of(pattern, round(height / MILLIMETRE))
            if name in known:
                shapes[world, floors], ids[world, floors] = _HEIGHT_FIELD, known[name]
                positions[world, floors, :2] = values[world, 0, CENTRE]
                positions[world, floors, 2] -= height * (pattern != "ground_stairs")
            else:
                needs.assets[name] = None
        return dict(zip(TERRAIN_FIELDS, (shapes, ids, positions), strict=True))


@per_model
def floating_roots(model: mujoco.MjModel) -> Bools:
    """Return a mask of the bodies whose joints let them move over the ground."""
    return np.isin(np.arange(model.nbody), model.jnt_bodyid[floating_joints(model)])


@per_model
def _position_map(model: mujoco.MjModel) -> tuple[Floats, Floats]:
    """Return the (nq, 2) matrix and the offset that turn `qpos` into the x and y of the heaviest floating body."""
    roots, matrix = floating_roots(model), np.zeros((model.nq, 2))
    if not roots.any():
        return matrix, np.zeros(2)
    body = int(np.argmax(model.body_subtreemass * roots))
    for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
        first = model.jnt_qposadr[joint]
        if model.jnt_type[joint] == FREE:
            matrix[first : first + 2] = np.eye(2)
        elif model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE):
            matrix[first] = (rotation_matrices(model.body_quat[body]) @ model.jnt_axis[joint])[:2]
    return matrix, model.body_pos[body, :2] - model.qpos0 @ matrix


def robot_positions(model: mujoco.MjModel, qpos: Floats) -> Floats:
    """Return the (worlds, 2) positions that the ground follows."""
    matrix, offset = _position_map(model)
    return qpos @ matrix + offset
