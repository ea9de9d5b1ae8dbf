"""The pool of materials. It shares equal materials and frees unused ones, because PhysX ends the process at 65,536.

A scene's own materials are never edited, because any number of shapes in any scene may use them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from simshift.backends.selection import Selection
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError, import_extra

# The most materials that a list of shifts may need. The rest is left for materials that simshift cannot see.
MOST_DECLARED = 64_000
MOST_ALIVE = 65_000

Values = tuple[float, ...]
_POOL: WeakValueDictionary[Values, Any] = WeakValueDictionary()
# The scenes' original materials. The catalogues keep them alive in order to restore them.
ORIGINALS: WeakSet[Any] = WeakSet()
_REMEDY = (
    "Give the shifts of friction and restitution 'buckets' (num_buckets in an IsaacGymEnvs file), or fewer buckets"
)


def values_of(material: Any) -> Values:
    """Return static friction, dynamic friction and restitution."""
    return material.static_friction, material.dynamic_friction, material.restitution


def pooled(values: Values) -> Any:
    """Return the material with these single-precision values. It stays in the pool while the caller keeps it."""
    material = _POOL.get(values)
    if material is None or values_of(material) != values:
        if len(_POOL) + len(ORIGINALS) >= MOST_ALIVE:
            raise ShiftError(f"this process is about to pass PhysX's limit of 64K materials. {_REMEDY}")
        material = _POOL[values] = import_extra("sapien", "physx").physx.PhysxMaterial(*values)
    return material


def check_demand(demands: Sequence[tuple[Selection, float, bool]], nominal: Floats, own: int) -> None:
    """Refuse shifts that could need more materials at one time than PhysX holds.

    Args:
        demands: The shifts of materials, as `Diagnostics.reserve` gets them.
        nominal: The (worlds, shapes, 3) values of the scenes' own materials.
        own: The number of the scenes' own materials.
    """
    shifts_of_shape: dict[int, dict[str, int]] = {}
    for position, (selection, _, _) in enumerate(demands):
        for shape in selection.entities.tolist():
            shifts_of_shape.setdefault(shape, {})[selection.parameter.name] = position
    # Shapes with equal nominal values and the same shifts can share materials.
    shapes: Counter[tuple[frozenset[int], bytes]] = Counter()
    worlds: dict[tuple[frozenset[int], bytes], set[int]] = {}
    for shape, by_param in shifts_of_shape.items():
        for world, values in enumerate(np.ascontiguousarray(nominal[:, shape])):
            group = (frozenset(by_param.values()), values.tobytes())
            shapes[group] += 1
            worlds.setdefault(group, set()).add(world)
    needed = 0.0
    for group, count in shapes.items():
        draws = count if any(demands[position][2] for position in group[0]) else len(worlds[group])
        needed += min(draws, math.prod(demands[position][1] for position in group[0]))
    if needed and needed + own > MOST_DECLARED:
        raise ShiftError(
            f"these shifts can need {needed:,.0f} materials at one time, in addition to the scenes' own {own:,}, "
            f"and PhysX allows {MOST_DECLARED:,}. {_REMEDY}"
        )
