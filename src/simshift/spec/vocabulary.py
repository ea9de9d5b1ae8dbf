"""The parameter vocabulary: one name per physical meaning, in SI units, on every simulator."""

import math
from dataclasses import dataclass

_TINY = 1e-15
XYZ = ("x", "y", "z")
RGB = ("r", "g", "b")
RGBA = (*RGB, "a")
TERRAINS = ("ground_roughness", "ground_steps", "ground_stairs")
_SURFACES = ("material", "texture")
FRICTION = ("slide", "spin", "roll")


@dataclass(frozen=True)
class Domain:
    """The physically valid values of a parameter.

    Attributes:
        rule: A description of the valid values. Messages put it after "must be".
        low: The least value. It is one number for all components, or one for each component.
        high: The greatest value, in the same form as `low`.
        triangle: Whether the three components must obey the triangle inequality.
        below: The parameter that this one must stay below, on the same entity.
        above: The parameter that this one must stay above.
    """

    rule: str = "finite"
    low: float | tuple[float, ...] = -math.inf
    high: float | tuple[float, ...] = math.inf
    triangle: bool = False
    below: str | None = None
    above: str | None = None


ANY = Domain()
POSITIVE = Domain("above 0", _TINY)
NON_NEGATIVE = Domain("at least 0", 0.0)
INERTIA = Domain(
    "above 0 and within the triangle inequality (no moment may exceed the sum of the other two; scaling "
    "'body_inertia_xyz' or 'body_mass_inertia' always keeps it valid)",
    _TINY,
    triangle=True,
)
SOLREF = Domain("two positive numbers (time constant, damping ratio) or two negative numbers (-stiffness, -damping)")
SOLIMP = Domain(
    "within [0, 1] for dmin, dmax and midpoint, at least 0 for width and at least 1 for power",
    (0.0, 0.0, 0.0, 0.0, 1.0),
    (1.0, 1.0, math.inf, 1.0, math.inf),
)


def _below(other: str) -> Domain:
    return Domain(f"below {other!r}", below=other)


def _above(other: str) -> Domain:
    return Domain(f"above {other!r}", above=other)


@dataclass(frozen=True)
class Parameter:
    """One row of the vocabulary.

    Attributes:
        kind: The kind of entity that `index` addresses. `"world"` has a single entity.
        components: The names of the parts of one entity's value. It is empty for a scalar.
        default_component: The part that is used when a shift gives no `component`. `None` means all parts.
        per_component: Whether drawn modes draw each part separately by default.
        is_state: Whether this is part of the state, which a reset overwrites.
        needs_reset: Whether a new value takes effect only at the next reset.
        is_stepped: Whether the effect can jump with a tiny change of the value, and stay the same over a larger one.
        has_memory: Whether it keeps past values in the state, which must be filled after a reset.
        picks: The kind of asset whose id is the value, such as a mesh. The mode `pick` takes the assets' names.
    """

    name: str
    kind: str
    unit: str
    meaning: str
    domain: Domain = ANY
    components: tuple[str, ...] = ()
    default_component: int | None = None
    per_component: bool = False
    is_state: bool = False
    needs_reset: bool = False
    is_stepped: bool = False
    has_memory: bool = False
    picks: str | None = None

    @property
    def is_visual(self) -> bool:
        """Whether the parameter changes only rendered images."""
        return self.name.endswith("_rgba") or self.kind in ("light", "camera") or self.picks in _SURFACES

    @property
    def is_terrain(self) -> bool:
        """Whether the parameter is the height of a pattern in the ground."""
        return self.name in TERRAINS

    @property
    def width(self) -> int:
        """How many numbers one entity has."""
        return max(1, len(self.components))


_P = Parameter
_GEAR = ("x", "y", "z", "rx", "ry", "rz")
_PSEUDO_INERTIA = ("alpha", "d1", "d2", "d3", "s12", "s13", "s23", "t1", "t2", "t3")
_SOLIMP = ("dmin", "dmax", "width", "midpoint", "power")
_ANGLES = ("roll", "pitch", "yaw")
_HEIGHT = Domain("within [0, 0.3]", 0.0, 0.3)
_ID = Domain("an id, or -1 for none", -1.0)

# fmt: off
_ROWS = (
    # RobustRLlib's MuJoCo names, in RobustRLlib's order.
    _P("gravity", "world", "m/s^2", "Gravity", ANY, XYZ, 2),
    _P("wind", "world", "m/s", "Velocity of the medium", ANY, XYZ, 0),
    _P("body_mass", "body", "kg", "Mass only; the inertia does not change", POSITIVE),
    _P("dof_damping", "dof", "N m s/rad or N s/m", "Viscous joint damping", NON_NEGATIVE),
    _P("dof_frictionloss", "dof", "N m or N", "Dry joint friction", NON_NEGATIVE),
    _P("geom_friction", "geom", "1", "Sliding friction", NON_NEGATIVE, FRICTION, 0),
    _P("actuator_gear", "actuator", "1", "Strength of a motor; on a servo, it also changes the set point",
       ANY, _GEAR, 0),
    _P("geom_size", "geom", "m", "Radius or first half-size; the mass does not change", POSITIVE, XYZ, 0),
    _P("geom_size_xyz", "geom", "m", "All sizes; the mass does not change", POSITIVE, XYZ),
    _P("body_pos", "body", "m", "Height in the parent's frame", ANY, XYZ, 2),
    _P("body_inertia", "body", "kg m^2", "First principal moment of inertia", INERTIA, XYZ, 0),
    _P("body_pos_xyz", "body", "m", "Position in the parent's frame", ANY, XYZ),
    _P("geom_rgba", "geom", "1", "Colour (rendering only)", NON_NEGATIVE, RGBA),
    _P("mat_rgba", "material", "1", "Material colour (rendering only)", NON_NEGATIVE, RGBA),
    _P("light_diffuse", "light", "1", "Diffuse light (rendering only)", NON_NEGATIVE, RGB),
    _P("light_ambient", "light", "1", "Ambient light (rendering only)", NON_NEGATIVE, RGB),
    _P("light_pos", "light", "m", "Light position (rendering only)", ANY, XYZ),
    _P("cam_pos", "camera", "m", "Camera position (rendering only)", ANY, XYZ),
    _P("cam_quat", "camera", "1", "Camera orientation as a unit quaternion (rendering only)", ANY, ("w", *XYZ)),
    _P("cam_fovy", "camera", "deg", "Vertical field of view (rendering only)",
       Domain("between 0 and 180", _TINY, 180 - 1e-9)),
    _P("freejoint_pos", "body", "m", "Start position of a free body", ANY, XYZ, is_state=True),

    _P("air_density", "world", "kg/m^3", "Density of the medium", NON_NEGATIVE),
    _P("viscosity", "world", "Pa s", "Viscosity of the medium", NON_NEGATIVE),
    _P("timestep", "world", "s", "Length of a physics step", POSITIVE),
    _P("ground_slope", "world", "rad", "Slope of the ground, uphill along +x or +y; the nominal value is 0",
       Domain("within [-1.5, 1.5]", -1.5, 1.5), ("x", "y"), 0),
    _P("ground_roughness", "world", "m", "Height of random bumps, rounded to millimetres", _HEIGHT,
       needs_reset=True, is_stepped=True),
    _P("ground_steps", "world", "m", "Greatest height of random steps along x, rounded to millimetres", _HEIGHT,
       needs_reset=True, is_stepped=True),
    _P("ground_stairs", "world", "m", "Rise of each stair along x, rounded to millimetres", _HEIGHT,
       needs_reset=True, is_stepped=True),

    _P("freejoint_quat", "body", "rad", "Start orientation of a free body", ANY, _ANGLES, is_state=True),
    _P("joint_start_pos", "joint", "rad or m", "Start position of a hinge or slide joint", is_state=True),
    _P("dof_start_vel", "dof", "rad/s or m/s", "Start velocity", is_state=True),

    _P("body_mass_inertia", "body", "kg", "Mass; the inertia scales with the mass", POSITIVE),
    _P("body_inverse_mass", "body", "1/kg", "Inverse of the mass; the inertia scales with the mass", POSITIVE),
    _P("body_inertia_xyz", "body", "kg m^2", "All principal moments of inertia", INERTIA, XYZ),
    _P("body_com", "body", "m", "Centre of mass in the body's frame", ANY, XYZ),
    _P("body_pseudo_inertia", "body", "1 (t1 to t3: m)",
       "Mass, centre of mass and inertia together, always physically valid; the nominal value is 0",
       Domain("within [-10, 10]", -10.0, 10.0), _PSEUDO_INERTIA, per_component=True),
    _P("body_scale", "body", "1", "Size of the body and its descendants, at constant density", POSITIVE),
    _P("body_quat", "body", "rad", "Tilt about the body's own axes; the nominal value is 0", ANY, _ANGLES),
    _P("body_kinematic", "body", "1", "Whether the body ignores forces"),

    _P("geom_friction_spin", "geom", "m", "Torsional friction", NON_NEGATIVE),
    _P("geom_friction_roll", "geom", "m", "Rolling friction", NON_NEGATIVE),
    _P("geom_restitution", "geom", "1", "Bounciness", Domain("within [0, 1]", 0.0, 1.0)),
    _P("geom_mass", "geom", "kg", "Mass; the body's mass, centre of mass and inertia are updated", POSITIVE),
    _P("geom_density", "geom", "kg/m^3", "Density; the body's mass, centre of mass and inertia are updated", POSITIVE),
    _P("geom_pos", "geom", "m", "Position in the body's frame; the mass does not change", ANY, XYZ),
    _P("geom_quat", "geom", "1", "Orientation in the body's frame as a unit quaternion; the mass does not change",
       ANY, ("w", *XYZ)),
    _P("geom_margin", "geom", "m", "Distance at which contact forces begin", NON_NEGATIVE),
    _P("geom_gap", "geom", "m", "Additional distance at which contacts are detected", NON_NEGATIVE),
    _P("geom_adhesion", "geom", "N", "Adhesive force of each contact", NON_NEGATIVE),
    _P("geom_solref", "geom", "s, 1", "Contact softness", SOLREF, ("timeconst", "dampratio")),
    _P("geom_solimp", "geom", "1 (width: m)", "Contact impedance", SOLIMP, _SOLIMP),
    _P("geom_stiffness", "geom", "1/s^2", "Contact stiffness per unit of mass", POSITIVE),
    _P("geom_damping", "geom", "1/s", "Contact damping per unit of mass", NON_NEGATIVE),
    _P("geom_compliance", "geom", "m/N", "Deformation of a contact per unit of force", NON_NEGATIVE),
    _P("pair_friction", "pair", "1", "Sliding friction of an explicit pair", NON_NEGATIVE, FRICTION, 0),
    _P("site_pos", "site", "m", "Position in the body's frame", ANY, XYZ),
    _P("site_quat", "site", "rad", "Tilt about the site's own axes; the nominal value is 0", ANY, _ANGLES),
    _P("sensor_delay", "sensor", "s", "Age of a sensor's reading, rounded up to physics steps", NON_NEGATIVE,
       is_stepped=True, has_memory=True),

    _P("mesh_scale", "geom", "1", "Size of the geom's mesh, rounded to 1%; the mass does not change",
       Domain("at least 0.01", 0.01), is_stepped=True),
    _P("geom_mesh", "geom", "id", "The geom's mesh; the mass does not change", Domain("an id", 0.0),
       is_stepped=True, picks="mesh"),
    _P("geom_material", "geom", "id", "The geom's material (rendering only)", _ID, is_stepped=True, picks="material"),
    _P("mat_texture", "material", "id", "The material's colour texture (rendering only)", _ID,
       is_stepped=True, picks="texture"),
    _P("light_dir", "light", "1", "Light direction as a unit vector (rendering only)", ANY, XYZ),

    _P("dof_armature", "dof", "kg m^2 or kg", "Reflected rotor inertia", NON_NEGATIVE),
    _P("dof_velocity_limit", "dof", "rad/s or m/s", "Greatest joint speed", POSITIVE),
    _P("dof_friction_load", "dof", "1", "Joint friction per unit of load", NON_NEGATIVE),
    _P("joint_stiffness", "joint", "N m/rad or N/m", "Stiffness of the joint's spring", NON_NEGATIVE),
    _P("joint_spring_ref", "joint", "rad or m", "Rest position of the joint's spring"),
    _P("joint_limit_lower", "joint", "rad or m", "Lower position limit", _below("joint_limit_upper")),
    _P("joint_limit_upper", "joint", "rad or m", "Upper position limit", _above("joint_limit_lower")),
    _P("joint_zero", "joint", "rad or m", "Offset of the encoder: the reading less the true position",
       needs_reset=True),
    _P("joint_backlash", "joint", "rad or m", "Whole width of the play in the gear", NON_NEGATIVE,
       needs_reset=True, is_stepped=True),

    _P("actuator_kp", "actuator", "N m/rad or N/m", "Position gain of a servo", NON_NEGATIVE),
    _P("actuator_kd", "actuator", "N m s/rad or N s/m", "Velocity gain of a servo", NON_NEGATIVE),
    _P("joint_kp", "joint", "N m/rad or N/m", "Position gain of the joint's servo; without a servo, `joint_stiffness`",
       NON_NEGATIVE),
    _P("dof_kd", "dof", "N m s/rad or N s/m", "Velocity gain of the joint's servo; without a servo, `dof_damping`",
       NON_NEGATIVE),
    _P("actuator_force_limit", "actuator", "N m or N", "Greatest force before the gear; 0 means no limit", POSITIVE),
    _P("actuator_strength", "actuator", "1",
       "Factor on the force and the force limits; a servo's set point stays; the nominal value is 1", POSITIVE),
    _P("actuator_delay", "actuator", "s", "Time until a command reaches the actuator, rounded up to physics steps",
       NON_NEGATIVE, is_stepped=True, has_memory=True),
    _P("actuator_lag", "actuator", "s", "Time constant with which the actuator follows its command", NON_NEGATIVE,
       is_stepped=True, has_memory=True),
    _P("actuator_speed_limit", "actuator", "rad/s or m/s",
       "Joint speed at which the available force, falling linearly, reaches 0; 0 means no limit", NON_NEGATIVE,
       is_stepped=True),

    _P("tendon_stiffness", "tendon", "N/m", "Stiffness of the tendon's spring", NON_NEGATIVE),
    _P("tendon_damping", "tendon", "N s/m", "Tendon damping", NON_NEGATIVE),
    _P("tendon_rest_length", "tendon", "m", "Rest length of the tendon's spring"),
    _P("tendon_limit_lower", "tendon", "m", "Lower length limit", _below("tendon_limit_upper")),
    _P("tendon_limit_upper", "tendon", "m", "Upper length limit", _above("tendon_limit_lower")),

    # RobustRLlib's Box2D names, in the units of the Box2D tasks.
    _P("enable_wind", "world", "1", "Switches the wind on, if not 0"),
    _P("wind_power", "world", "N", "Amplitude of the wind's force", NON_NEGATIVE),
    _P("turbulence_power", "world", "N m", "Amplitude of the wind's torque", NON_NEGATIVE),
    _P("main_engine_power", "world", "1", "Thrust gain of the main engine", NON_NEGATIVE),
    _P("side_engine_power", "world", "1", "Thrust gain of the side engines", NON_NEGATIVE),
    _P("engine_power", "world", "1", "Both thrust gains, or a car's engine power", NON_NEGATIVE, ("main", "side")),
    _P("friction", "body", "1", "Friction of each surface, or a car's grip on the road", NON_NEGATIVE),

    _P("body_length", "body", "m", "Length of a pole or link", POSITIVE),
)
# fmt: on

VOCABULARY = {row.name: row for row in _ROWS}
