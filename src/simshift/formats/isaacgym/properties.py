"""The simshift parameter for each property of IsaacGymEnvs."""

from typing import Any

from simshift.formats.isaacgym.rules import Rule
from simshift.spec.vocabulary import VOCABULARY

# The keys are in lower case, because a file's keys are compared in lower case.
GROUPS = {
    "rigid_body_properties": {"mass": "body_mass_inertia", "invmass": "body_inverse_mass"},
    "rigid_shape_properties": {
        "friction": "geom_friction",
        "rolling_friction": "geom_friction_roll",
        "torsion_friction": "geom_friction_spin",
        "restitution": "geom_restitution",
        "compliance": "geom_compliance",
        "thickness": "geom_margin",
    },
    "dof_properties": {
        "lower": "joint_limit_lower",
        "upper": "joint_limit_upper",
        "velocity": "dof_velocity_limit",
        "effort": "actuator_force_limit",
        "stiffness": "joint_kp",
        "damping": "dof_kd",
        "friction": "dof_friction_load",
        "armature": "dof_armature",
    },
    "tendon_properties": {
        "stiffness": "tendon_stiffness",
        "damping": "tendon_damping",
        "fixed_spring_rest_length": "tendon_rest_length",
        "fixed_lower_limit": "tendon_limit_lower",
        "fixed_upper_limit": "tendon_limit_upper",
    },
}
SIM_PARAMS: dict[str, dict[str, Any]] = {
    "gravity": {"param": "gravity", "component": "all", "per_component": True},
    "rest_offset": {"param": "geom_margin", "index": "all"},
}
COLOUR = {
    "param": "geom_rgba",
    "component": ["r", "g", "b"],
    "operation": "set",
    "low": 0.0,
    "high": 1.0,
    "per_entity": "body",
    "per_component": True,
}


def index_for(param: str, bodies: list[str]) -> list[str]:
    """Return the index of a parameter's entities on some bodies.

    The index excludes the ground and the dofs of a free base, because they belong to no actor.
    """
    kind = VOCABULARY[param].kind
    return [*bodies, *["!body:world"] * (kind in ("body", "geom")), *["!is:free"] * (kind == "dof")]


def needs_saturation(param: str, rule: Rule) -> bool:
    """Whether to clip draws, because on some models a bounded range may cross a physical limit that is safe to reach.

    A Gaussian is truncated instead, and a range that reaches a mass or size of 0 is an error.
    """
    domain = VOCABULARY[param].domain
    if rule.distribution == "gaussian":
        return False
    return bool(domain.below or domain.above) or (domain.low == 0 and (rule.range[0] < 0 or domain.high == 1))
