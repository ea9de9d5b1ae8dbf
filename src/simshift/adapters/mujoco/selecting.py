"""Resolves an address on a MuJoCo model to a `Selection`, and to that selection's limits."""

from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from simshift.adapters.limits import Limits
from simshift.adapters.mujoco.binding import Binding
from simshift.adapters.mujoco.classes import MEANINGS, members
from simshift.adapters.mujoco.edit import Record
from simshift.adapters.mujoco.entities import entity_names, groups_of, owners_of, subtree, unique_names
from simshift.adapters.mujoco.rules import ASSET_SHAPES
from simshift.adapters.mujoco.source import Source
from simshift.adapters.obstacles import sift, world_component
from simshift.adapters.selection import Selection
from simshift.spec.addressing import match_components, match_entities
from simshift.spec.arrays import Bools, Floats
from simshift.spec.errors import ShiftWarning, listing
from simshift.spec.vocabulary import POSITIVE, Parameter

NO_COLOUR = (0.5, 0.5, 0.5, 1.0)
_SIZES_USED = {
    int(mujoco.mjtGeom.mjGEOM_SPHERE): 1,
    int(mujoco.mjtGeom.mjGEOM_CAPSULE): 2,
    int(mujoco.mjtGeom.mjGEOM_CYLINDER): 2,
}


def select(
    model: mujoco.MjModel,
    record: Record,
    parameter: Parameter,
    binding: Binding,
    index: Any,
    component: Any,
    *,
    for_writing: bool,
    source: Source | None = None,
) -> Selection:
    """Resolve an address. For writing, the entities that the parameter does not suit are left out."""
    if parameter.kind == "world":
        index, component = None, world_component(parameter, index, component)
    kind = parameter.kind
    owners = replace(
        owners_of(model, kind),
        members=lambda name: members(model, record, source, kind, name).nonzero()[0].tolist(),
        meanings=MEANINGS,
    )
    match = match_entities(index, entity_names(model, kind), kind, owners)
    components = np.array(match_components(component, parameter))
    names = unique_names(model, parameter.kind)
    obstacles = {
        entity: obstacle
        for entity in match.positions
        if binding.rule and (obstacle := binding.rule(model, record, entity))
    }
    # A free joint's position has no stand-in on other bodies, so even reading must leave them out.
    kept, warnings = sift(match, obstacles if for_writing or parameter.is_state else {}, names)
    entities = np.array(match.positions)[kept]
    if parameter.name == "body_scale" and for_writing:
        warnings += _mesh_warnings(model, entities.tolist())
    if parameter.name == "actuator_gear" and component is None and for_writing:
        warnings += _gear_warnings(record, model.actuator_outadr[entities], [names[entity] for entity in entities])
    return Selection(
        parameter,
        entities,
        tuple(names[entity] for entity in entities),
        components,
        binding.get_nominal(model, record, entities)[..., : parameter.width].astype(np.float64),
        match.single,
        np.array(kept),
        tuple(warnings),
        groups=groups_of(model, kind, entities),
    )


def _mesh_warnings(model: mujoco.MjModel, roots: list[int]) -> list[ShiftWarning]:
    meshes = np.isin(model.geom_type, ASSET_SHAPES)
    if not any((subtree(model, root)[model.geom_bodyid] & meshes).any() for root in roots):
        return []
    return [ShiftWarning("the physics is resized, but meshes that are only drawn keep their size in images")]


def sizes_used(model: mujoco.MjModel, selection: Selection) -> Bools:
    """Return which of the selected (geoms, components) their shapes have."""
    counts = np.array([_SIZES_USED.get(shape, 3) for shape in model.geom_type[selection.entities].tolist()])
    return selection.components < counts[:, None]


def _gear_warnings(record: Record, rows: np.ndarray, names: list[str]) -> list[ShiftWarning]:
    gears = record.nominal["actuator_gear"][0, rows]
    sideways = [name for name, gear in zip(names, gears, strict=True) if not gear[0] and gear.any()]
    if not sideways:
        return []
    return [ShiftWarning(f"the gear of {listing(sideways)} lies along other axes than x; add component: all")]


def limits_of(model: mujoco.MjModel, selection: Selection, outright: bool) -> Limits:
    """Return the vocabulary's limits, with what MuJoCo adds to them or takes from them."""
    limits = Limits.of(selection)
    if selection.parameter.name in ("geom_size", "geom_size_xyz"):
        return replace(limits, low=np.where(sizes_used(model, selection), limits.low, -np.inf))
    if selection.parameter.name == "geom_solref" and not (outright and len(selection.components) == 2):
        # The sign chooses between two meanings, so only a new pair of values may change it.
        positive = selection.nominal > 0
        return Limits(selection, np.where(positive, POSITIVE.low, -np.inf), np.where(positive, np.inf, 0.0))
    return limits


def shown_colours(model: mujoco.MjModel, record: Record, selection: Selection) -> Floats:
    """Return the geoms' colours: a geom that has none of its own shows its material's."""
    own, materials = selection.nominal_rows[0].copy(), model.geom_matid[selection.entities]
    inherits = (materials >= 0) & (own == NO_COLOUR).all(axis=1)
    own[inherits] = record.nominal["mat_rgba"][0, materials[inherits]]
    return own
