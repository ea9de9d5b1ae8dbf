"""Where SAPIEN's objects store each parameter. This module does not import SAPIEN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simshift.backends.physx.materials import values_of
from simshift.core.arrays import Floats

_NO_FORCE_LIMIT = float(np.finfo(np.float32).max)
# What each kind of entity is in SAPIEN. A joint has one dof and one drive.
PARTS = {"world": "system", "body": "body", "geom": "shape", "joint": "joint", "dof": "joint", "actuator": "joint"}


class Field(NamedTuple):
    """The numbers of one part that SAPIEN sets in one call. For a material, `set` is `None`: the catalogue sets it."""

    part: str
    width: int
    get: Callable[[Any], Sequence[float]]
    set: Callable[[Any, list[float]], None] | None


def _number(part: str, name: str) -> Field:
    return Field(part, 1, lambda item: [getattr(item, name, 0.0)], lambda item, row: setattr(item, name, row[0]))


def _centre(body: Any) -> Sequence[float]:
    return body.cmass_local_pose.p if hasattr(body, "mass") else [0.0] * 3


def _set_centre(body: Any, row: list[float]) -> None:
    pose = body.cmass_local_pose
    pose.p = row
    body.cmass_local_pose = pose


def _drive(joint: Any) -> Sequence[float]:
    return joint.stiffness, joint.damping, joint.force_limit if joint.force_limit < _NO_FORCE_LIMIT else 0.0


def _set_drive(joint: Any, row: list[float]) -> None:
    joint.set_drive_properties(row[0], row[1], row[2] or _NO_FORCE_LIMIT, joint.drive_mode)


def _set_offsets(shape: Any, row: list[float]) -> None:
    # PhysX ignores a write that would leave the contact offset below the rest offset, even for a moment.
    shape.contact_offset = max(row[1], shape.contact_offset)
    shape.rest_offset, shape.contact_offset = row


FIELDS = {
    "timestep": _number("system", "timestep"),
    "mass": _number("body", "mass"),
    "inertia": Field(
        "body", 3, lambda body: getattr(body, "inertia", [0.0] * 3), lambda body, row: body.set_inertia(row)
    ),
    "centre": Field("body", 3, _centre, _set_centre),
    "material": Field("shape", 3, lambda shape: values_of(shape.physical_material), None),
    "offsets": Field("shape", 2, lambda shape: (shape.rest_offset, shape.contact_offset), _set_offsets),
    "armature": Field("joint", 1, lambda joint: joint.armature, lambda joint, row: joint.set_armature(row)),
    "friction": _number("joint", "friction"),
    "max_velocity": _number("joint", "max_velocity"),
    "limits": Field("joint", 2, lambda joint: joint.limit[0], lambda joint, row: joint.set_limits([row])),
    "drive": Field("joint", 3, _drive, _set_drive),
}


class Follower(NamedTuple):
    """Columns of a field that change together with a parameter.

    `rule` takes the columns' nominal values, the parameter's nominal value and its new value.
    """

    field: str
    columns: tuple[int, ...]
    rule: Callable[[Floats, Floats, Floats], Floats]


def _by_the_same_amount(follower_nominal: Floats, nominal: Floats, value: Floats) -> Floats:
    return follower_nominal + (value - nominal)


def _in_proportion(follower_nominal: Floats, nominal: Floats, value: Floats) -> Floats:
    return np.where(
        nominal > 0, follower_nominal * (value / np.where(nominal > 0, nominal, 1.0)), follower_nominal + value
    )


def _inversely(follower_nominal: Floats, nominal: Floats, value: Floats) -> Floats:
    return follower_nominal * (nominal / value)


@dataclass(frozen=True)
class Binding:
    """A parameter as columns of a field, one for each component."""

    field: str
    columns: tuple[int, ...] = (0,)
    follower: Follower | None = None
    reciprocal: bool = False

    def convert(self, values: Floats) -> Floats:
        """Turn the field's values into the parameter's, or back."""
        return np.divide(1.0, values, out=np.zeros(values.shape), where=values != 0) if self.reciprocal else values


TABLE = {
    "timestep": Binding("timestep"),
    "body_mass": Binding("mass"),
    "body_mass_inertia": Binding("mass", follower=Follower("inertia", (0, 1, 2), _in_proportion)),
    "body_inverse_mass": Binding("mass", follower=Follower("inertia", (0, 1, 2), _inversely), reciprocal=True),
    "body_inertia": Binding("inertia", (0, 1, 2)),
    "body_inertia_xyz": Binding("inertia", (0, 1, 2)),
    "body_com": Binding("centre", (0, 1, 2)),
    "geom_friction": Binding("material", (1,), Follower("material", (0,), _in_proportion)),
    "geom_restitution": Binding("material", (2,)),
    "geom_margin": Binding("offsets", follower=Follower("offsets", (1,), _by_the_same_amount)),
    "dof_armature": Binding("armature"),
    "dof_damping": Binding("drive", (1,)),
    "dof_friction_load": Binding("friction"),
    "dof_velocity_limit": Binding("max_velocity"),
    "joint_limit_lower": Binding("limits"),
    "joint_limit_upper": Binding("limits", (1,)),
    "joint_kp": Binding("drive"),
    "dof_kd": Binding("drive", (1,)),
    "actuator_kp": Binding("drive"),
    "actuator_kd": Binding("drive", (1,)),
    "actuator_force_limit": Binding("drive", (2,)),
}
