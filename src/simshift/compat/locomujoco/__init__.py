"""The contents of LocoMuJoCo's `utils.domain_randomization`, for handles from `dm_control.mjcf`."""

from simshift.compat.locomujoco.checks import (
    check_lows_singular_values,
    check_uniform_range_conf,
    check_uniform_range_delta_conf,
)
from simshift.compat.locomujoco.editing import (
    apply_domain_randomization,
    build_MjModel_from_xml_handle,
    set_geom_conf,
    set_inertial_conf,
    set_joint_conf,
)
from simshift.compat.locomujoco.handler import DomainRandomizationHandler, build_MjModel_from_xml_handle_job

__all__ = [
    "DomainRandomizationHandler",
    "apply_domain_randomization",
    "build_MjModel_from_xml_handle",
    "build_MjModel_from_xml_handle_job",
    "check_lows_singular_values",
    "check_uniform_range_conf",
    "check_uniform_range_delta_conf",
    "set_geom_conf",
    "set_inertial_conf",
    "set_joint_conf",
]
