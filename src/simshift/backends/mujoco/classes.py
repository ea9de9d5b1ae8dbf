"""The classes of entities that an index item such as `"is:free"` selects."""

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.geom_mass import mass_from_geoms
from simshift.backends.mujoco.rules import FREE
from simshift.backends.mujoco.source import Source
from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftError, unknown

MEANINGS = {
    "free": "free joints",
    "root": "the body of the first joint",
    "inferred": "bodies without an <inertial>, whose mass comes from their geoms",
}
_KINDS = {"free": ("joint", "dof"), "root": ("body",), "inferred": ("body",)}


def members(model: mujoco.MjModel, record: Record, source: Source | None, kind: str, name: str) -> Bools:
    """Return which entities of `kind` belong to the class `name`."""
    if name not in MEANINGS:
        raise ShiftError(f"index: {unknown('class', name, MEANINGS)}")
    if kind not in _KINDS[name]:
        raise ShiftError(f"index: 'is:{name}' means {MEANINGS[name]}, but this parameter belongs to each {kind}")
    if name == "free":
        return (model.jnt_type if kind == "joint" else model.jnt_type[model.dof_jntid]) == FREE
    if name == "root":
        return np.isin(np.arange(model.nbody), model.jnt_bodyid[:1])
    if name not in record.derived:
        record.derived[name] = mass_from_geoms(model, record, source)
    return record.derived[name]
