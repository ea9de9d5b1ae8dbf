"""The flat keys of version 1's `DefaultRandomizer`: switches, each with a key for its value."""

import reprlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from simshift.formats.document import Document, dotted
from simshift.formats.locomujoco.values import bounds, entries, number
from simshift.spec.errors import NoEffectWarning, ShiftError
from simshift.spec.shift import ShiftSpec

# For each shift that a file's value declares, the shift's fields and the path of its key.
_Shifts = Iterator[tuple[dict[str, Any], tuple[str, ...]]]
_Reader = Callable[[Document, str, Any], _Shifts]
_JOINTS = ["all", "!is:free"]


def _uniform(param: str, ends: tuple[float, float], operation: str, **params: Any) -> dict[str, Any]:
    params = {"param": param, **params, "operation": operation, "low": ends[0], "high": ends[1]}
    return {"target": "dynamics", "mode": "uniform", "params": params}


def _absolute(param: str, index: Any, **params: Any) -> _Reader:
    def read(document: Document, key: str, value: Any) -> _Shifts:
        yield _uniform(param, bounds(value), "set", index=index, per_entity=True, **params), (key,)

    return read


def _gravity(document: Document, key: str, value: Any) -> _Shifts:
    low, high = bounds(value, signed=True)
    yield _uniform("gravity", (-high, -low), "set"), (key,)


def _link_mass(document: Document, key: str, value: Any) -> _Shifts:
    groups = {"root_body": "is:root", "other_bodies": ["all", "!is:root"]}
    given = entries(document, value, "key", groups, key)
    for group, index in groups.items():
        if group not in given:
            raise ShiftError(f"the key {group!r} is required")
        with document.at(key, group):
            ends = bounds(given[group])
        yield _uniform("body_mass", ends, "scale", index=index, per_entity=group != "root_body"), (key, group)


def _base_mass(document: Document, key: str, value: Any) -> _Shifts:
    yield _uniform("body_mass", bounds(value, signed=True), "add", index="is:root", stack=True), (key,)


def _centre(document: Document, key: str, value: Any) -> _Shifts:
    yield _uniform("body_com", bounds(value, signed=True), "add", index="is:root", per_component=True), (key,)


def _gain(param: str, document: Document, key: str, value: Any) -> _Shifts:
    share = number(value)
    if share > 1:
        raise ShiftError(f"must be at most 1, or a gain could turn negative; got {share:g}")
    yield _uniform(param, (1 - share, 1 + share), "scale", index="all", per_entity=True, optional=True), (key,)


def _noise(part: str, document: Document, key: str, value: Any) -> _Shifts:
    params = {"keys": part, "sigma": number(value), "optional": True}
    yield {"target": "observation", "mode": "gauss", "params": params}, (key,)


def _ranged(name: str, reader: _Reader) -> tuple[str, str, _Reader]:
    return f"randomize_{name}", f"{name}_range", reader


def _friction(name: str, component: str) -> tuple[str, str, _Reader]:
    return _ranged(f"geom_friction_{name}", _absolute("geom_friction", "all", component=component, stream="friction"))


# A row has a switch, the key of its value, and the function that reads the value.
# The order matters: mass is added to the base after the links' masses are scaled.
_SWITCHES: list[tuple[str, str, _Reader]] = [
    _ranged("gravity", _gravity),
    _friction("tangential", "slide"),
    _friction("torsional", "spin"),
    _friction("rolling", "roll"),
    _ranged("geom_stiffness", _absolute("geom_stiffness", "all")),
    _ranged("geom_damping", _absolute("geom_damping", "all")),
    _ranged("joint_damping", _absolute("dof_damping", _JOINTS)),
    _ranged("joint_friction_loss", _absolute("dof_frictionloss", _JOINTS)),
    _ranged("joint_armature", _absolute("dof_armature", _JOINTS)),
    ("randomize_link_mass", "link_mass_multiplier_range", _link_mass),
    ("randomize_base_mass", "base_mass_to_add_range", _base_mass),
    _ranged("com_displacement", _centre),
    ("add_p_gains_noise", "p_gains_noise_scale", partial(_gain, "actuator_kp")),
    ("add_d_gains_noise", "d_gains_noise_scale", partial(_gain, "actuator_kd")),
    ("add_joint_pos_noise", "joint_pos_noise_scale", partial(_noise, "joint_pos")),
    ("add_joint_vel_noise", "joint_vel_noise_scale", partial(_noise, "joint_vel")),
    ("add_gravity_noise", "gravity_noise_scale", partial(_noise, "projected_gravity")),
    ("add_free_joint_lin_vel_noise", "lin_vel_noise_scale", partial(_noise, "base_lin_vel")),
    ("add_free_joint_ang_vel_noise", "ang_vel_noise_scale", partial(_noise, "base_ang_vel")),
]
KEYS = [key for switch, value_key, _ in _SWITCHES for key in (switch, value_key)]


def parse(document: Document) -> list[ShiftSpec]:
    """Return the shifts of the switches that are on. Each is named after the key of its value."""
    given = entries(document, document.data, "key", KEYS)
    shifts = []
    for switch, key, read in _SWITCHES:
        if switch not in given and key in given:
            document.warn(f"this is not used without '{switch}: true'.", key, kind=NoEffectWarning)
        with document.at(switch):
            if not _is_on(given.get(switch, False)):
                continue
            if key not in given:
                raise ShiftError(f"this switch needs the key {key!r}")
        with document.at(key):
            for fields, keys in read(document, key, given[key]):
                shifts.append(document.shift({**fields, "name": dotted(keys)}, *keys))
    return shifts


def _is_on(switch: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(switch)
    except ValidationError:
        raise ShiftError(f"expected true or false, got {reprlib.repr(switch)}") from None
