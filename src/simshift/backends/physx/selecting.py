"""Resolves an address on some scenes to a `Selection`, and finds shifts that cannot have an effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.backends.exclusions import Exclusion, filter_entities, world_component
from simshift.backends.physx.catalogue import Catalogue, is_dynamic
from simshift.backends.physx.table import PARTS, TABLE
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Bools
from simshift.spec.addressing import Owners, match_components, match_entities
from simshift.spec.errors import UnsupportedError, listing
from simshift.spec.vocabulary import Parameter

_IMMOVABLE = Exclusion(
    "inert", "is static, kinematic or welded to the world, so forces cannot move it. Name another body"
)
_UNLIMITED = Exclusion("absent", "has no limits; set them when you build the joint")
_GAINS = ("actuator_kp", "actuator_kd", "dof_damping", "dof_kd", "joint_kp")


def select(
    catalogues: Sequence[Catalogue], parameter: Parameter, index: Any, component: Any, *, for_writing: bool
) -> Selection:
    """Resolve an address. With `for_writing`, leave out the entities that the parameter does not apply to."""
    first, part, binding = catalogues[0], PARTS[parameter.kind], TABLE[parameter.name]
    if part == "system":
        index, component = None, world_component(parameter, index, component)
    owners = Owners(first.owners[part], first.names["body"], first.parents, _members) if part != "system" else None
    match = match_entities(index, first.names[part], parameter.kind, owners)
    exclusions: dict[int, Exclusion] = {}
    for position in match.positions if for_writing else ():
        if part == "body" and not is_dynamic(first.parts[part][position]):
            exclusions[position] = _IMMOVABLE
        elif binding.field == "limits" and not np.isfinite(first.nominal["limits"][position]).all():
            exclusions[position] = _UNLIMITED
    names, bodies = first.distinct_names[part], first.distinct_names["body"]
    kept, warnings = filter_entities(match, exclusions, names)
    entities = np.array(match.positions)[kept]
    rows = np.stack([catalogue.nominal[binding.field][entities[:, None], binding.columns] for catalogue in catalogues])
    chosen = tuple(names[entity] for entity in entities)
    groups = {"body": tuple(bodies[owners.bodies[entity]] for entity in entities)} if owners else {}
    return Selection(
        parameter,
        entities,
        chosen,
        np.array(match_components(component, parameter)),
        binding.convert(rows[:1] if (rows == rows[:1]).all() else rows),
        match.single,
        np.array(kept),
        tuple(warnings),
        groups=groups | ({"joint": chosen} if part == "joint" else {}),
    )


def _members(name: str) -> list[int]:
    if name != "free":
        raise UnsupportedError(f"index: PhysX has no class of entities {name!r}; name them instead")
    # In PhysX, a floating base is not a joint.
    return []


def driven_joints(catalogues: Sequence[Catalogue], value_ranges: Sequence[ValueRange]) -> Bools:
    """Return which joints have a drive with a gain, or can get one from these shifts."""
    driven = np.any([catalogue.nominal["drive"][:, :2].any(axis=1) for catalogue in catalogues], axis=0)
    for value_range in value_ranges:
        if value_range.selection.parameter.name in _GAINS:
            driven[value_range.selection.entities] |= value_range.high[:, 0] > 0
    return driven


def why_inert(value_range: ValueRange, driven: Bools) -> str | None:
    """Say why a shift cannot change the simulation, given the result of `driven_joints`."""
    selection = value_range.selection
    if selection.parameter.name != "actuator_force_limit" or driven[selection.entities].any():
        return None
    return (
        f"the drive of {listing(selection.names)} has neither stiffness nor damping, and PhysX does not limit "
        "the forces of set_qf. Call set_drive_properties before you build the shifts"
    )
