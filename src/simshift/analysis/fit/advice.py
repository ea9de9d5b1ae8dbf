"""Advice on the motion that would reveal a parameter."""

from fnmatch import fnmatchcase

from simshift.spec.vocabulary import VOCABULARY

# The first pattern that matches a parameter's name gives its advice.
_ADVICE = {
    "body_com body_pos* body_quat gravity ground_slope joint_zero": "Hold the robot still in several poses that differ "
    "widely, so that gravity pulls on this part from different sides.",
    "body_* geom_mass geom_density": "Log motion that lifts this part and accelerates it. A base must be free to move, "
    "as when the robot walks.",
    "dof_armature": "Reverse this joint quickly, as in a sweep up to several hertz.",
    "dof_damping *_kd tendon_damping viscosity air_density wind": "Move this part slowly, and as fast as it can go.",
    "dof_frictionloss joint_backlash": "Move this joint slowly both ways, and let it stop and reverse.",
    "actuator_force_limit actuator_speed_limit": "Command large steps, so that the motor hits its limit.",
    "actuator_delay actuator_lag": "Command steps or a fast sweep, and log at a higher rate.",
    "actuator_* joint_kp": "Command steps of several sizes, and lift a known load.",
    "*_limit_*": "Drive this joint gently against that end of its range.",
    "joint_* tendon_*": "Move this part through its whole range.",
    "geom_*friction* pair_friction": "Log motion in which this surface slips.",
    "geom_* mesh_* ground_*": "Log motion in which this surface makes contact, with impacts.",
    "sensor_* site_*": "Logs of joints cannot show it. A delay of the joints' sensors is part of 'actuator_delay'.",
}


def advice_for(param: str) -> str:
    """Return a sentence on how to identify a parameter."""
    if VOCABULARY[param].is_visual:
        return "It changes only images, so no motion can show it."
    found = (text for patterns, text in _ADVICE.items() if any(fnmatchcase(param, own) for own in patterns.split()))
    return next(found, "Log motion on which it has an effect.")
