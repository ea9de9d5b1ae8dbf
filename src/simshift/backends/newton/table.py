"""Where a Newton model stores each parameter of the vocabulary, and which entities it does not apply to."""

from collections.abc import Iterator, Sequence
from itertools import product

import newton
import numpy as np

from simshift.backends.exclusions import Exclusion
from simshift.backends.newton.bindings import (
    AtCoordinate,
    Binding,
    BodyScale,
    DriveOrPassive,
    Friction,
    Gravity,
    Mass,
    Strength,
)
from simshift.backends.newton.store import KINEMATIC, MOMENTS, ORIENTATION, SCALE, SLOPE, STRENGTH, Store
from simshift.backends.selection import Selection
from simshift.backends.warp.scatter import ScatterMap
from simshift.core.arrays import Bools, Ints
from simshift.spec.errors import ShiftError

Exclusions = Iterator[tuple[Bools, Exclusion]]

# Newton stores "no limit" as a large number.
NO_POSITION_LIMIT, NO_OTHER_LIMIT = 1e9, 1e6
_SIZES_USED = {"SPHERE": 1, "CAPSULE": 2, "CYLINDER": 2, "CONE": 2, "BOX": 3, "ELLIPSOID": 3}


def sizes_used(store: Store) -> Ints:
    """Return how many of its three sizes each shape uses. This is 0 for a shape that is not a primitive."""
    types = store.layout.ints("shape_type")
    return np.sum([count * (types == int(newton.GeoType[name])) for name, count in _SIZES_USED.items()], axis=0)


def _massive_body(store: Store) -> Exclusions:
    yield store.nominal["body_mass"][:, 0] == 0, Exclusion("unusual", "has no mass")


def _root_body(store: Store) -> Exclusions:
    yield store.layout.parents >= 0, Exclusion("absent", "has a parent body, and only a root can be kinematic")


def _scalable_body(store: Store) -> Exclusions:
    layout = store.layout
    blocked = np.zeros(len(layout.parents) + 1, dtype=bool)
    blocked[layout.ints("shape_body")[layout.colliding_shapes & (sizes_used(store) == 0)]] = True
    while not blocked[above := layout.parents[blocked[:-1]]].all():
        blocked[above] = True
    reason = "carries a colliding mesh, which cannot be resized in a finalized model; scale it in the ModelBuilder"
    yield blocked[:-1], Exclusion("refused", reason)


def _colliding_shape(store: Store) -> Exclusions:
    yield ~store.layout.colliding_shapes, Exclusion("inert", "is only visual; address a shape that collides")


def _resizable_shape(store: Store) -> Exclusions:
    yield from _colliding_shape(store)
    planes = store.layout.ints("shape_type") == int(newton.GeoType.PLANE)
    yield planes, Exclusion("inert", "is a plane; address another shape")
    reason = "is a mesh or height field, which cannot be resized in a finalized model; scale it in the ModelBuilder"
    yield sizes_used(store) == 0, Exclusion("refused", reason)


def _jointed_dof(store: Store) -> Exclusions:
    layout = store.layout
    yield layout.floating_dofs, Exclusion("absent", "floats freely, and Newton's solvers ignore this on a free joint")
    closing = layout.ints("joint_articulation")[layout.joint_of_dof] < 0
    yield closing, Exclusion("absent", "closes a loop, and has no coordinate for this parameter to act on")


def _scalar_dof(store: Store) -> Exclusions:
    yield from _jointed_dof(store)
    yield ~store.layout.scalar_dofs, Exclusion("absent", "is neither hinge nor slide")


def _driven_dof(store: Store) -> Exclusions:
    yield from _scalar_dof(store)
    gains = store.nominal["joint_target_ke"] + store.nominal["joint_target_kd"]
    driven = (gains[:, 0] > 0) | (store.layout.ints("joint_target_mode") != int(newton.JointTargetMode.NONE))
    # If no joint has a drive, exclude none. A pattern then means the drives that the shifts will create.
    yield ~driven & driven.any(), Exclusion("unusual", "has no drive")


def _dof_with_gain(store: Store) -> Exclusions:
    yield from _scalar_dof(store)
    gains = store.nominal["joint_target_ke"] + store.nominal["joint_target_kd"]
    yield gains[:, 0] == 0, Exclusion("absent", "has no drive; scale the torques that you write to control.joint_f")


def _upright_world(store: Store) -> Exclusions:
    is_turned = np.full(len(store.nominal[SLOPE]), store.model.up_axis != newton.Axis.Z)
    yield is_turned, Exclusion("refused", "does not have z as its up axis; shift 'gravity' instead")


def unlimited(store: Store) -> Bools:
    """Return which dofs have no position limits."""
    ends = np.hstack([store.nominal["joint_limit_lower"], store.nominal["joint_limit_upper"]])
    return (np.abs(ends) >= NO_POSITION_LIMIT).all(axis=1)


def _limited_dof(store: Store) -> Exclusions:
    yield from _scalar_dof(store)
    yield unlimited(store), Exclusion("absent", "has no limits; set its limits in the ModelBuilder")


SPIN, ROLL = "shape_material_mu_torsional", "shape_material_mu_rolling"
LOAD, ADHESION = "steel:joint_friction_load_coefficient", "steel:adhesion"
_SCALED = ("body_mass", "body_inv_mass", "body_com", "shape_transform", "shape_scale", "joint_X_c", "joint_X_p")

BINDINGS: dict[str, Binding] = {
    "gravity": Gravity("gravity"),
    "ground_slope": Gravity(SLOPE, _upright_world),
    "body_mass": Mass("body_mass", _massive_body, ("body_inv_mass",)),
    "body_mass_inertia": Mass("body_mass", _massive_body, ("body_inv_mass", MOMENTS)),
    "body_inverse_mass": Mass("body_inv_mass", _massive_body, ("body_mass", MOMENTS)),
    "body_inertia": Binding(MOMENTS, _massive_body),
    "body_inertia_xyz": Binding(MOMENTS, _massive_body),
    "body_com": Binding("body_com", _massive_body),
    "body_scale": BodyScale(SCALE, _scalable_body, (MOMENTS, *_SCALED)),
    "body_kinematic": Binding(KINEMATIC, _root_body),
    "geom_friction": Friction("shape_material_mu", _colliding_shape, (SPIN, ROLL)),
    "geom_friction_spin": Binding(SPIN, _colliding_shape),
    "geom_friction_roll": Binding(ROLL, _colliding_shape),
    "geom_restitution": Binding("shape_material_restitution", _colliding_shape),
    "geom_adhesion": Binding(ADHESION, _colliding_shape),
    "geom_pos": Binding("shape_transform", _colliding_shape),
    "geom_quat": Binding(ORIENTATION, _colliding_shape),
    "geom_size": Binding("shape_scale", _resizable_shape),
    "geom_size_xyz": Binding("shape_scale", _resizable_shape),
    "geom_margin": Binding("shape_margin", _colliding_shape),
    "geom_gap": Binding("shape_gap", _colliding_shape),
    "actuator_kp": Binding("joint_target_ke", _driven_dof),
    "actuator_kd": Binding("joint_target_kd", _driven_dof),
    "actuator_force_limit": Binding("joint_effort_limit", _driven_dof),
    "actuator_strength": Strength(
        STRENGTH, _dof_with_gain, ("joint_target_ke", "joint_target_kd", "joint_effort_limit")
    ),
    "dof_damping": Binding("joint_damping", _jointed_dof),
    "dof_armature": Binding("joint_armature", _jointed_dof),
    "dof_frictionloss": Binding("joint_friction", _jointed_dof),
    "dof_friction_load": Binding(LOAD, _jointed_dof),
    "dof_velocity_limit": Binding("joint_velocity_limit", _scalar_dof),
    "joint_stiffness": Binding("joint_stiffness", _scalar_dof),
    "joint_spring_ref": AtCoordinate("joint_rest_q", _scalar_dof),
    "joint_limit_lower": Binding("joint_limit_lower", _limited_dof),
    "joint_limit_upper": Binding("joint_limit_upper", _limited_dof),
    "joint_kp": DriveOrPassive("joint_target_ke", _scalar_dof, ("joint_stiffness",)),
    "dof_kd": DriveOrPassive("joint_target_kd", _jointed_dof, ("joint_damping",)),
}

ARRAYS = frozenset(array for binding in BINDINGS.values() for array in (binding.array, *binding.also))

# Advice for the parameters whose array is missing in a model, or does not exist in Newton.
LACKING = {
    "dof_friction_load": "call SolverSteel.register_custom_attributes(builder) before you build the model",
    "geom_adhesion": "the installed Steel has no adhesion (1.9 has none), or its attributes are not registered",
    "actuator_gear": "you turn actions into control.joint_f yourself, so scale them there; a drive has 'actuator_kp'",
    "actuator_speed_limit": "'dof_velocity_limit' caps a joint's speed",
    "timestep": "you pass it to solver.step yourself",
}

# These parameters change the motion only if the robot reaches certain poses.
SITUATIONAL = frozenset(name for name in BINDINGS if name.startswith("geom_") or "limit" in name) | {"body_inertia"}


# The parameters that each of these would overwrite.
_OVERWRITES = {
    "ground_slope": ("gravity",),
    "actuator_strength": ("actuator_kp", "actuator_kd", "actuator_force_limit", "joint_kp", "dof_kd"),
}


def check_combination(selections: Sequence[Selection]) -> None:
    """Refuse shifts that act on top of each other in MuJoCo, but would overwrite each other here."""
    overwriting = [selection for selection in selections if selection.parameter.name in _OVERWRITES]
    for first, second in product(overwriting, selections):
        name, other = first.parameter.name, second.parameter.name
        if other in _OVERWRITES[name] and np.isin(first.handle, second.handle).any():
            raise ShiftError(
                f"on Newton, {name!r} would overwrite {other!r}, because it starts from the nominal value; keep one"
            )


def scatter_maps(store: Store, selection: Selection) -> list[ScatterMap]:
    """Return where a selection's values go, with one map for each array that it writes."""
    return BINDINGS[selection.parameter.name].scatter_maps(store, selection.handle, selection.components)
