"""The table of the MuJoCo fields that store each parameter of the vocabulary."""

from collections.abc import Iterable

import mujoco
import numpy as np

from simshift.backends.mujoco import alignment, assets, mocap_gain, motors, rules, start_state, terrain, versions
from simshift.backends.mujoco.actuators import TOTAL_FORCE_RANGES, ForceLimit, Gear, ServoGain
from simshift.backends.mujoco.backlash import Backlash, geared_joint
from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.contact_spring import ContactSpring
from simshift.backends.mujoco.delays import Delay
from simshift.backends.mujoco.drives import DriveGain, driven_dof, driven_joint
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.geom_mass import GeomMass, massive_geom
from simshift.backends.mujoco.geoms import MESH_FIELDS, GeomColour, GeomOrientation, GeomPosition
from simshift.backends.mujoco.inertia import INERTIAL_FIELDS
from simshift.backends.mujoco.linked import (
    BodyPosition,
    FreePosition,
    InverseMass,
    Limit,
    MassWithInertia,
    Orientation,
    PairFriction,
    RestLength,
)
from simshift.backends.mujoco.modifiers import Modified, Modifier
from simshift.backends.mujoco.reshaping import SCALED_FIELDS, BodyScale, PseudoInertia
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Floats
from simshift.spec.vocabulary import TERRAINS, Parameter

_POSES = ("qpos0", "qpos_spring", "key_qpos", "key_mpos")
_INHERITED = ("actuator_ctrlrange", "actuator_actrange")
_KP = ServoGain("actuator_biasprm", 1, rules.position_servo, also=("actuator_gainprm",))
_KD = ServoGain("actuator_biasprm", 2, rules.servo, also=("actuator_gainprm",))
_TERRAINS = {
    name: terrain.Terrain(terrain.GROUND, column, terrain.level_floor, also=terrain.TERRAIN_FIELDS)
    for column, name in enumerate(TERRAINS)
}
# The modifiers act in this order. One of the terrains acts for all three.
_MODIFIERS: dict[str, Modifier] = {
    "actuator_strength": motors.Strength("actuator_strength", rule=motors.scalable_force, also=motors.STRENGTH_FIELDS),
    "actuator_speed_limit": motors.SpeedLimit(
        "actuator_speed_limit", rule=motors.speed_limited_motor, also=motors.SPEED_LIMIT_FIELDS
    ),
    "joint_zero": alignment.EncoderZero(
        "joint_zero", rule=alignment.encoded_joint, also=("qpos0", "qpos_spring", "jnt_range")
    ),
    "body_quat": alignment.Tilt("body_tilt", rule=alignment.mounted_body, also=("body_quat",)),
    "site_quat": alignment.Tilt("site_tilt", also=("site_quat",), count="nsite"),
    "geom_mesh": assets.MeshChoice("geom_mesh", rule=assets.mesh_geom, also=MESH_FIELDS),
    "mesh_scale": assets.MeshScale("geom_mesh_scale", rule=assets.mesh_geom, also=MESH_FIELDS),
    "ground_slope": alignment.Slope("ground_slope", also=("opt.gravity",)),
    "ground_roughness": _TERRAINS["ground_roughness"],
}

BINDINGS: dict[str, Binding] = {
    "gravity": Binding("opt.gravity"),
    "wind": Binding("opt.wind"),
    "body_mass": Binding("body_mass", rule=rules.massive_body),
    "dof_damping": Binding("dof_damping"),
    "dof_frictionloss": Binding("dof_frictionloss"),
    "geom_friction": Binding("geom_friction"),
    "actuator_gear": Gear("actuator_gear", rows="actuator_outadr", also=("actuator_lengthrange",)),
    "geom_size": Binding("geom_size", rule=rules.resizable_geom),
    "geom_size_xyz": Binding("geom_size", rule=rules.resizable_geom),
    "body_pos": BodyPosition("body_pos", rule=rules.real_body, also=_POSES),
    "body_inertia": Binding("body_inertia", rule=rules.massive_body),
    "body_pos_xyz": BodyPosition("body_pos", rule=rules.real_body, also=_POSES),
    "geom_rgba": GeomColour("geom_rgba", also=("mat_rgba",)),
    "mat_rgba": Binding("mat_rgba"),
    "light_diffuse": Binding("light_diffuse"),
    "light_ambient": Binding("light_ambient"),
    "light_pos": Binding("light_pos"),
    "cam_pos": Binding("cam_pos"),
    "cam_quat": Orientation("cam_quat"),
    "cam_fovy": Binding("cam_fovy"),
    "freejoint_pos": FreePosition("qpos0", rule=rules.free_body),
    "air_density": Binding("opt.density"),
    "viscosity": Binding("opt.viscosity"),
    "timestep": Binding("opt.timestep"),
    "body_mass_inertia": MassWithInertia("body_mass", rule=rules.massive_body, also=("body_inertia",)),
    "body_inverse_mass": InverseMass("body_mass", rule=rules.massive_body, also=("body_inertia",)),
    "body_inertia_xyz": Binding("body_inertia", rule=rules.massive_body),
    "body_com": Binding("body_ipos", rule=rules.movable_centre),
    "body_pseudo_inertia": PseudoInertia("body_pseudo_inertia", rule=rules.rigid_body, also=INERTIAL_FIELDS),
    "body_scale": BodyScale("body_scale", rule=rules.scalable_body, also=(*SCALED_FIELDS, "eq_data")),
    "geom_friction_spin": Binding("geom_friction", 1),
    "geom_friction_roll": Binding("geom_friction", 2),
    "geom_mass": GeomMass("geom_mass", rule=massive_geom, also=INERTIAL_FIELDS),
    "geom_density": GeomMass("geom_mass", rule=massive_geom, also=INERTIAL_FIELDS, as_density=True),
    "geom_pos": GeomPosition("geom_pos", also=("geom_quat", "geom_dataid")),
    "geom_quat": GeomOrientation("geom_quat", also=("geom_pos", "geom_dataid")),
    "geom_margin": Binding("geom_margin"),
    "geom_gap": Binding("geom_gap"),
    "geom_adhesion": Binding("geom_adhesion"),
    "geom_solref": Binding("geom_solref"),
    "geom_solimp": Binding("geom_solimp"),
    "geom_stiffness": ContactSpring("geom_solref", 0),
    "geom_damping": ContactSpring("geom_solref", 1),
    "pair_friction": PairFriction("pair_friction"),
    "site_pos": Binding("site_pos"),
    "dof_armature": Binding("dof_armature"),
    "joint_stiffness": Binding("jnt_stiffness"),
    "joint_spring_ref": Binding("qpos_spring", rule=rules.scalar_joint, rows="jnt_qposadr"),
    "joint_limit_lower": Limit("jnt_range", 0, rules.limited_scalar_joint, also=_INHERITED),
    "joint_limit_upper": Limit("jnt_range", 1, rules.limited_joint, also=_INHERITED),
    "actuator_kp": _KP,
    "actuator_kd": _KD,
    "joint_kp": DriveGain("jnt_stiffness", rule=driven_joint, also=_KP.fields, servo=_KP),
    "dof_kd": DriveGain("dof_damping", rule=driven_dof, also=_KD.fields, servo=_KD),
    "actuator_force_limit": ForceLimit(
        "actuator_forcerange", also=("actuator_forcelimited", *TOTAL_FORCE_RANGES.values())
    ),
    "actuator_delay": Delay("actuator_delay"),
    "actuator_lag": motors.Lag("actuator_dynprm", rule=motors.filtered_command),
    "sensor_delay": Delay("sensor_delay"),
    "joint_backlash": Backlash("jnt_range", rule=geared_joint, also=("jnt_axis",)),
    **_MODIFIERS,
    **_TERRAINS,
    "freejoint_quat": start_state.FreeOrientation("qpos0", rule=rules.free_body),
    "joint_start_pos": start_state.JointPosition("qpos0", rule=rules.scalar_joint),
    "dof_start_vel": start_state.Velocity("qpos0"),
    "light_dir": Orientation("light_dir"),
    "geom_material": assets.Surface("geom_matid"),
    "mat_texture": assets.Surface("mat_texid", int(mujoco.mjtTextureRole.mjTEXROLE_RGB), kind="texture"),
    "tendon_stiffness": Binding("tendon_stiffness"),
    "tendon_damping": Binding("tendon_damping"),
    "tendon_rest_length": RestLength("tendon_lengthspring"),
    "tendon_limit_lower": Limit("tendon_range", 0, rules.limited_tendon, also=_INHERITED, kind="tendon"),
    "tendon_limit_upper": Limit("tendon_range", 1, rules.limited_tendon, also=_INHERITED, kind="tendon"),
}

# The parameters that need a field which the installed version of MuJoCo lacks.
_NEWER_FIELDS = {name: name for name in ("geom_adhesion", "actuator_delay", "sensor_delay")}
_NEWER_FIELDS["actuator_speed_limit"] = "actuator_damping"
TOO_NEW = frozenset(name for name, field in _NEWER_FIELDS.items() if not versions.has(field))

_MOCAP_GAIN = mocap_gain.MocapGain(mocap_gain.NAME)


def binding_of(parameter: Parameter) -> Binding:
    """Return the binding that reads and writes a parameter."""
    return _MOCAP_GAIN if parameter.name == mocap_gain.NAME else BINDINGS[parameter.name]


def read(model: mujoco.MjModel, record: Record, tables: Tables, selection: Selection) -> Floats:
    """Return a selection's (worlds, entities, components) values."""
    binding = binding_of(selection.parameter)
    modified = Modified(list(_MODIFIERS.values()), model, record, tables)
    if isinstance(binding, Modifier):
        rows = modified.in_force(binding, selection.entities)
    else:
        rows = binding.get(model, modified.plain, selection.entities)
    return rows.take(selection.components, axis=-1).astype(np.float64, copy=False)


def stage(edit: Edit, writes: Iterable[Write]) -> Edit:
    """Add the writes to an edit in their order, and return it."""
    modified = Modified(list(_MODIFIERS.values()), edit.model, edit.record, edit.live)
    modified.remove_from(edit)
    for selection, values in writes:
        if len(selection.entities):
            values = np.broadcast_to(values, (edit.num_worlds, *selection.shape))
            binding_of(selection.parameter).stage(edit, selection, values)
    modified.apply_to(edit)
    return edit


def trial_values(value_range: ValueRange) -> Floats:
    """Return values, one row for each trial, whose writes need all that any value in the range needs of the model."""
    selection, low, high = value_range
    parameter = selection.parameter
    spacing = terrain.MILLIMETRE if parameter.is_terrain else _SPACINGS.get(parameter.name)
    if spacing is None or not low.size:
        return np.array([low, high])
    count = min(round((high - low).max() / spacing), _MOST_TRIALS) + 2
    return np.minimum(low + spacing * np.arange(count)[:, None, None], high)


# Each of these parameters has a separate asset for every value, and the values lie this far apart.
_SPACINGS = {"mesh_scale": assets.PERCENT, "geom_mesh": 1.0}
_MOST_TRIALS = 10_000
# An MJCF has no attribute for these parameters, or the model must be compiled for them.
NOT_IN_MJCF = frozenset({*_MODIFIERS, *_TERRAINS, "actuator_delay", "actuator_lag", "sensor_delay", "joint_backlash"})


# The effect of these parameters depends on which poses a robot reaches and on what its task reads.
SITUATIONAL = frozenset(
    {"body_inertia", "site_pos", "actuator_force_limit", "tendon_rest_length", "actuator_delay"}
    | {"actuator_speed_limit", "sensor_delay", "site_quat", "mesh_scale", *TERRAINS}
    | {name for name in BINDINGS if "_limit_" in name}
    | {name for name in BINDINGS if name.startswith(("geom_", "pair_")) and name not in ("geom_mass", "geom_density")}
)

FIELDS = sorted({field for binding in BINDINGS.values() for field in binding.fields})

# The parameters of the vocabulary that MuJoCo does not have, each with the closest alternative.
LACKING = {
    "body_kinematic": "declare the body with mocap='true' in the MJCF",
    "geom_restitution": "contacts bounce more as the 'dampratio' component of 'geom_solref' falls below 1",
    "geom_compliance": "contacts become softer as 'geom_stiffness' decreases",
    "dof_velocity_limit": "'dof_damping' slows a joint",
    "dof_friction_load": "'dof_frictionloss' is a friction that does not depend on the load",
}
