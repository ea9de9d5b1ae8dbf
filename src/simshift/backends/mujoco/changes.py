"""What an edit changes, for the simulators that read a MuJoCo model only in part: MuJoCo Warp and MJX."""

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import unique_names
from simshift.core.arrays import Bools
from simshift.spec.errors import UnsupportedError, listing


def changed_rows(edit: Edit) -> dict[str, Bools]:
    """Return the rows that an edit changes from their nominal values, for each model field that has such rows."""
    fields = edit.staged.keys() & edit.record.nominal.keys() - edit.record.virtual.keys()
    masks = edit.masks()
    rows = {field: ((edit.staged[field] != edit.nominal(field)) & masks[field]).any(axis=(0, 2)) for field in fields}
    return {field: changed for field, changed in rows.items() if changed.any()}


def names_in(model: mujoco.MjModel, kind: str, rows: Bools) -> str:
    """List the names of some entities for a message."""
    return listing(np.array(unique_names(model, kind))[rows].tolist())


def check_only_moving_geoms_move(model: mujoco.MjModel, changed: dict[str, Bools]) -> None:
    """Raise `ShiftError` if these changes move a geom whose pose MuJoCo Warp does not compute again."""
    moved = np.zeros(model.nbody, dtype=bool) | changed.get("body_pos", False) | changed.get("body_quat", False)
    for body in range(1, model.nbody) if moved.any() else ():
        moved[body] |= moved[model.body_parentid[body]]
    static = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    moved_geoms = moved[model.geom_bodyid] | changed.get("geom_pos", False) | changed.get("geom_quat", False)
    if (fixed_geoms := moved_geoms & static[model.geom_bodyid]).any():
        raise UnsupportedError(
            f"MuJoCo Warp places {names_in(model, 'geom', fixed_geoms)} only once, "
            'since no joint moves it; leave it out of the index, or put it in a <body mocap="true">'
        )
