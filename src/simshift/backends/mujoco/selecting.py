"""Resolves an address on a MuJoCo model to a `Selection`, and to that selection's limits."""

from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from simshift.backends.exclusions import Exclusion, filter_entities, world_component
from simshift.backends.limits import Limits
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.actuators import damping_at_ratio
from simshift.backends.mujoco.backlash import added_play_joints
from simshift.backends.mujoco.binding import Binding, Details
from simshift.backends.mujoco.classes import MEANINGS, members
from simshift.backends.mujoco.conventions import Conventions
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import entity_names, groups_of, in_subtrees, owners_of, unique_names
from simshift.backends.mujoco.rules import ASSET_SHAPES
from simshift.backends.mujoco.source import Source
from simshift.backends.selection import Selection
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.addressing import match_components, match_entities
from simshift.spec.errors import ShiftWarning, listing
from simshift.spec.vocabulary import POSITIVE, Parameter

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
    source: Source | None,
    details: Details,
) -> Selection:
    """Resolve an address. With `for_writing`, leave out the entities to which the parameter does not apply."""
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
    exclusions = {
        entity: exclusion
        for entity in match.positions
        if binding.rule and (exclusion := binding.rule(model, record, entity))
    }
    if kind in ("joint", "dof") and (is_added := added_play_joints(model)).any():
        is_added = is_added if kind == "joint" else is_added[model.dof_jntid]
        exclusions |= dict.fromkeys(np.flatnonzero(is_added).tolist(), Exclusion("unusual", "is only a gear's play"))
    # A body without a free joint has no such position to read, so it is left out for reading too.
    kept, warnings = filter_entities(match, exclusions if for_writing or parameter.is_state else {}, names)
    entities = np.array(match.positions)[kept]
    items = index if isinstance(index, list) else [index]
    named = set(match.explicit)
    if kind in ("joint", "dof") and any(str(item).strip() == "is:free" for item in items):
        named.update(members(model, record, source, kind, "free").nonzero()[0].tolist())
    if parameter.name == "body_scale" and for_writing:
        warnings += _mesh_warnings(model, entities)
    if parameter.name == "actuator_gear" and component is None and for_writing:
        warnings += _gear_warnings(
            record, versions.read(model, "actuator_outadr")[entities], [names[entity] for entity in entities]
        )
    return Selection(
        parameter,
        entities,
        tuple(names[entity] for entity in entities),
        components,
        binding.get_nominal(model, record, entities)[..., : parameter.width].astype(np.float64),
        match.single,
        np.array(kept),
        tuple(warnings),
        replace(details, named=np.array([entity in named for entity in entities.tolist()], dtype=bool)),
        groups=groups_of(model, kind, entities),
    )


def edited_damping(record: Record, biases: Floats, conventions: Conventions) -> Bools:
    """Return a mask of the servos whose velocity gain in `biases` differs from the gain of their `dampratio`."""
    rows, edited = conventions.damping_ratio.nonzero()[0], np.zeros(len(conventions.damping_ratio), dtype=bool)
    expected = damping_at_ratio(record.nominal["actuator_biasprm"], biases, rows)
    # The tolerance allows for MuJoCo Warp, which uses single precision.
    edited[rows] = ~np.isclose(biases[:, rows, 2:3], expected, rtol=1e-5, atol=0).all(axis=(0, 2))
    return edited


def _mesh_warnings(model: mujoco.MjModel, roots: Ints) -> list[ShiftWarning]:
    meshes = np.isin(model.geom_type, ASSET_SHAPES)
    if not (model.geom_bodyid[meshes].size and in_subtrees(model, roots)[model.geom_bodyid[meshes]].any()):
        return []
    return [ShiftWarning("the physics is resized, but meshes that are only drawn keep their size in images")]


def sizes_used(model: mujoco.MjModel, selection: Selection) -> Bools:
    """Return a (geoms, components) mask of the selected size components that each geom's shape uses."""
    counts = np.array([_SIZES_USED.get(shape, 3) for shape in model.geom_type[selection.entities].tolist()])
    return selection.components < counts[:, None]


def _gear_warnings(record: Record, rows: np.ndarray, names: list[str]) -> list[ShiftWarning]:
    gears = record.nominal["actuator_gear"][0, rows]
    sideways = [name for name, gear in zip(names, gears, strict=True) if not gear[0] and gear.any()]
    if not sideways:
        return []
    return [ShiftWarning(f"the gear of {listing(sideways)} is along an axis other than x; add component: all")]


def limits_of(model: mujoco.MjModel, selection: Selection, outright: bool) -> Limits:
    """Return the limits from the vocabulary, adjusted where MuJoCo allows more or fewer values."""
    limits = Limits.of(selection)
    if selection.parameter.name in ("geom_size", "geom_size_xyz"):
        return replace(limits, low=np.where(sizes_used(model, selection), limits.low, -np.inf))
    if selection.parameter.name == "geom_solref" and not (outright and len(selection.components) == 2):
        # The sign decides what `solref` means, so only a shift that sets both values may change the sign.
        positive = selection.nominal > 0
        return Limits(selection, np.where(positive, POSITIVE.low, -np.inf), np.where(positive, np.inf, 0.0))
    return limits
