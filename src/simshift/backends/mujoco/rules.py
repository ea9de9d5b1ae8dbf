"""Rules that return an `Exclusion` for an entity to which a parameter does not apply."""

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Exclusion
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import (
    actuator_targets,
    colliding_geoms,
    moving_bodies,
    per_model,
    subtree_ends,
    unique_names,
)
from simshift.core.arrays import Bools, Ints

FREE = int(mujoco.mjtJoint.mjJNT_FREE)
SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
PLANE = int(mujoco.mjtGeom.mjGEOM_PLANE)
ASSET_SHAPES = tuple(int(getattr(mujoco.mjtGeom, f"mjGEOM_{shape}")) for shape in ("MESH", "SDF", "HFIELD"))
_SERVO_BIASES = (int(mujoco.mjtBias.mjBIAS_AFFINE), versions.code("mjBIAS_SO3"))
PID = versions.code("mjGAIN_PID")
_SERVO_GAINS = (int(mujoco.mjtGain.mjGAIN_FIXED), versions.code("mjGAIN_SO3"), PID)


def is_free(model: mujoco.MjModel, body: int) -> bool:
    """Whether a body has a free joint."""
    return bool(model.body_jntnum[body] and model.jnt_type[model.body_jntadr[body]] == FREE)


@per_model
def floating_joints(model: mujoco.MjModel) -> Bools:
    """Return the joints that only let a robot float: free joints, and the root joints of a planar robot."""
    is_slide = model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)
    is_physical = (model.jnt_limited != 0) | np.isin(np.arange(model.njnt), actuator_targets(model, "joint"))
    slides, physical = (
        np.bincount(model.jnt_bodyid[joints], minlength=model.nbody) for joints in (is_slide, is_physical)
    )
    is_planar = (
        (slides >= 2) & (model.body_jntnum > slides) & (physical == 0) & ~moving_bodies(model)[model.body_parentid]
    )
    return (model.jnt_type == FREE) | is_planar[model.jnt_bodyid]


def real_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    if body == 0:
        return Exclusion("inert", "is body 0, the fixed frame of the world; give 'index' a body's name or 'all'")
    return None


def massive_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    if body and not record.nominal["body_mass"][:, body].all():
        return Exclusion("unusual", "has no mass")
    return real_body(model, record, body)


def movable_centre(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    if body and not moving_bodies(model)[body]:
        return Exclusion("inert", "has no joint that lets it move; address a body that can move")
    return massive_body(model, record, body)


def rigid_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    if body and not record.nominal["body_inertia"][:, body].all():
        return Exclusion("inert", "has no inertia to reshape; address a body with inertia")
    return movable_centre(model, record, body)


def free_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    return None if is_free(model, body) else Exclusion("absent", "has no free joint; use 'body_pos_xyz'")


@per_model
def _colliding_assets(model: mujoco.MjModel) -> tuple[Ints, Ints]:
    """Return the colliding meshes and height fields, and their bodies in ascending order."""
    geoms = (np.isin(model.geom_type, ASSET_SHAPES) & colliding_geoms(model)).nonzero()[0]
    return geoms, model.geom_bodyid[geoms]


def scalable_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    geoms, bodies = _colliding_assets(model)
    first = bodies.searchsorted(body)
    if body and first < len(bodies) and bodies[first] < subtree_ends(model)[body]:
        return Exclusion(
            "refused",
            f"carries {unique_names(model, 'geom')[geoms[first]]!r}, a colliding mesh, which cannot be resized in a "
            "compiled model; give it primitive collision geoms, or scale the mesh in the MJCF",
        )
    return real_body(model, record, body)


def resizable_geom(model: mujoco.MjModel, record: Record, geom: int) -> Exclusion | None:
    if model.geom_type[geom] == PLANE:
        return Exclusion("inert", "is a plane, which contacts treat as infinite; address another geom")
    if model.geom_type[geom] in ASSET_SHAPES:
        return Exclusion(
            "refused" if geom in _colliding_assets(model)[0] else "absent",
            "takes its shape from a mesh or height field, which cannot be resized in a compiled model; "
            "address only primitive geoms, or scale the asset in the MJCF",
        )
    return None


def scalar_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    return None if model.jnt_type[joint] in SCALAR_JOINTS else Exclusion("absent", "is neither hinge nor slide")


def limited_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    return None if model.jnt_limited[joint] else Exclusion("absent", "has no limits; give it a 'range' in the MJCF")


def limited_scalar_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    return scalar_joint(model, record, joint) or limited_joint(model, record, joint)


def limited_tendon(model: mujoco.MjModel, record: Record, tendon: int) -> Exclusion | None:
    if not model.tendon_limited[tendon]:
        return Exclusion("absent", "has no limits; give it a 'range' in the MJCF")
    return None


def servo(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    # A speed limit gives a motor a bias, so the model's present type would make it look like a servo.
    if (
        record.nominal["actuator_biastype"][0, actuator, 0] in _SERVO_BIASES
        and model.actuator_gaintype[actuator] in _SERVO_GAINS
    ):
        return None
    return Exclusion("absent", "is not a servo; 'actuator_gear' changes a motor's strength")


def position_servo(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    gain, bias = (
        record.nominal["actuator_gainprm"][0, actuator],
        record.nominal["actuator_biasprm"][0, actuator],
    )
    if gain[0] and not bias[1] and model.actuator_gaintype[actuator] != PID:
        velocity_servo = Exclusion("absent", "has no position gain; a velocity servo's gain is 'actuator_kd'")
        return servo(model, record, actuator) or velocity_servo
    return servo(model, record, actuator)
