"""Resolves an address on a Newton model to a `Selection`, whose handle is its (worlds, entities) rows."""

from typing import Any

import numpy as np

from simshift.backends.exclusions import Exclusion, filter_entities, world_component
from simshift.backends.newton.store import Store
from simshift.backends.newton.table import BINDINGS
from simshift.backends.selection import Selection
from simshift.spec.addressing import match_components
from simshift.spec.validation import plain
from simshift.spec.vocabulary import Parameter

_SHARED = Exclusion(
    "absent",
    "is shared by all worlds, so it cannot differ between them; add it to the builder that you replicate "
    "(for a floor: robot.add_ground_plane() before scene.replicate(robot, ...))",
)


def select(store: Store, parameter: Parameter, index: Any, component: Any, *, for_writing: bool) -> Selection:
    """Resolve an address. With `for_writing`, leave out the entities that the parameter does not apply to."""
    layout, binding, kind, index = store.layout, BINDINGS[parameter.name], parameter.kind, plain(index)
    if kind == "world":
        index, component = None, world_component(parameter, index, component)
    found = layout.find(kind, index)
    rules = [(layout.world_of(kind) < 0, _SHARED), *(binding.rule(store) if binding.rule else ())]
    exclusions: dict[int, Exclusion] = {}
    for is_excluded, exclusion in rules if for_writing else ():
        for column in np.flatnonzero(is_excluded[found.rows].any(axis=0)):
            exclusions.setdefault(found.match.positions[column], exclusion)
    kept, warnings = filter_entities(found.match, exclusions, found.names)
    entities, rows = np.array(found.match.positions)[kept], found.rows[:, kept]
    nominal = binding.get(store, store.nominal.__getitem__, rows)[..., : parameter.width].astype(np.float64)
    return Selection(
        parameter,
        entities,
        tuple(found.names[entity] for entity in entities),
        np.array(match_components(component, parameter)),
        nominal[:1] if (nominal == nominal[:1]).all() else nominal,
        found.match.single,
        np.array(kept),
        tuple(warnings),
        rows,
        groups=layout.groups(kind, rows[0]),
    )
