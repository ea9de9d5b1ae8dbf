"""The fields, options and enum members that only some versions of MuJoCo have."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

_ENUMS = [enum for name, enum in vars(mujoco).items() if name.startswith("mjt") and hasattr(enum, "__members__")]
_MEMBERS = {name: int(member) for enum in _ENUMS for name, member in enum.__members__.items()}
# No field holds this code, so a comparison with a member that MuJoCo lacks is always false.
_NO_CODE = -1


def code(member: str) -> int:
    """Return the number of an enum member, such as `"mjGAIN_PID"`."""
    return _MEMBERS.get(member, _NO_CODE)


def bit(member: str) -> int:
    """Return the bit of a flag, such as `"mjENBL_SLEEP"`, or 0 if MuJoCo lacks the flag."""
    return _MEMBERS.get(member, _MEMBERS.get(_EARLIER_FLAGS.get(member, ""), 0))


# One flag used to switch off springs and dampers together.
_EARLIER_FLAGS = {"mjDSBL_SPRING": "mjDSBL_PASSIVE", "mjDSBL_DAMPER": "mjDSBL_PASSIVE"}

# For each field, what it would hold in a version that lacks it. There, each actuator has one control and one output.
_EQUIVALENTS: dict[str, Callable[[Any], Any]] = {
    "nactuator": lambda model: model.nu,
    "nhistory": lambda model: 0,
    "nplastic": lambda model: 0,
    "actuator_ctrladr": lambda model: np.arange(model.nu),
    "actuator_outadr": lambda model: np.arange(model.nu),
    "actuator_ctrlnum": lambda model: np.ones(model.nu, dtype=int),
    "actuator_outnum": lambda model: np.ones(model.nu, dtype=int),
    "actuator_armature": lambda model: np.zeros(model.nu),
    "actuator_damping": lambda model: np.zeros(model.nu),
    "actuator_delay": lambda model: np.zeros(model.nu),
    "actuator_history": lambda model: np.zeros((model.nu, 2), dtype=int),
    "sensor_delay": lambda model: np.zeros(model.nsensor),
    "sensor_history": lambda model: np.zeros((model.nsensor, 2), dtype=int),
    "geom_adhesion": lambda model: np.zeros(model.ngeom),
    "jnt_plasticadr": lambda model: np.full(model.njnt, -1),
    "tendon_plasticadr": lambda model: np.full(model.ntendon, -1),
    "tendon_actfrclimited": lambda model: np.zeros(model.ntendon, dtype=bool),
    "tendon_actfrcrange": lambda model: np.zeros((model.ntendon, 2)),
    "jnt_stiffnesspoly": lambda model: np.zeros((model.njnt, 1)),
    "tendon_stiffnesspoly": lambda model: np.zeros((model.ntendon, 1)),
    "is_orthographic": lambda model: (
        model.cam_projection == code("mjPROJ_ORTHOGRAPHIC") if has("cam_projection") else model.cam_orthographic > 0
    ),
    "is_directional": lambda model: (
        model.light_type == code("mjLIGHT_DIRECTIONAL") if has("light_type") else model.light_directional > 0
    ),
}


def has(field: str) -> bool:
    """Whether this version's `MjModel` has a field."""
    return hasattr(mujoco.MjModel, field)


_MISSING = {field: equivalent for field, equivalent in _EQUIVALENTS.items() if not has(field)}


def read(model: mujoco.MjModel, field: str) -> Any:
    """Return a model's field, or its equivalent if this version lacks the field. A write to an equivalent is lost."""
    return _MISSING[field](model) if field in _MISSING else getattr(model, field)


def option(model: mujoco.MjModel, name: str) -> int:
    """Return an option that chooses a rule, such as `fricmix`. A version that lacks the option uses rule 0."""
    return int(getattr(model.opt, name, 0))
