"""Handles what `put_model` and `make_data` decide only once. An edit must switch such a feature on, or is refused."""

import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import unique_names
from simshift.backends.mujoco_warp.field_store import PER_WORLD, WarpStore
from simshift.core.arrays import Bools
from simshift.spec.errors import UnsupportedError, listing

_SWITCHES = {"opt.density": "has_fluid", "opt.viscosity": "has_fluid", "geom_adhesion": "flg_adhesion"}
_DISCRETE_INTEGRATOR_FLAGS = {"tendon_stiffness": "has_tendon_stiffness", "tendon_damping": "has_tendon_damping"}


def changed_rows(edit: Edit) -> dict[str, Bools]:
    """Return the rows that an edit changes from their nominal values, for each model field that has such rows."""
    fields = edit.staged.keys() & edit.record.nominal.keys() - edit.record.virtual.keys()
    masks = edit.masks()
    rows = {field: ((edit.staged[field] != edit.nominal(field)) & masks[field]).any(axis=(0, 2)) for field in fields}
    return {field: changed for field, changed in rows.items() if changed.any()}


def check_reaches_physics(store: WarpStore, changed: dict[str, Bools]) -> None:
    """Raise `ShiftError` if MuJoCo Warp would not see one of these changes."""
    model = store.model
    for field in changed.keys() - PER_WORLD:
        if field == "actuator_forcelimited":
            names = listing(np.array(unique_names(model, "actuator"))[changed[field]].tolist())
            raise UnsupportedError(
                f"on MuJoCo Warp an actuator is limited in all worlds or in none; give {names} a forcerange in the MJCF"
            )
        raise UnsupportedError(f"MuJoCo Warp has no {field} for each world; remove the shift, or use mujoco.batch")
    moved = np.zeros(model.nbody, dtype=bool) | changed.get("body_pos", False) | changed.get("body_quat", False)
    for body in range(1, model.nbody) if moved.any() else ():
        moved[body] |= moved[model.body_parentid[body]]
    static = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    moved_geoms = moved[model.geom_bodyid] | changed.get("geom_pos", False) | changed.get("geom_quat", False)
    if (fixed_geoms := moved_geoms & static[model.geom_bodyid]).any():
        raise UnsupportedError(
            f"MuJoCo Warp places {listing(np.array(unique_names(model, 'geom'))[fixed_geoms].tolist())} only once, "
            'since no joint moves it; leave it out of the index, or put it in a <body mocap="true">'
        )
    discrete = store.warp_model.opt.integrator == versions.code("mjINT_DISCRETE")
    for field in changed.keys() & _DISCRETE_INTEGRATOR_FLAGS.keys():
        if discrete and not getattr(store.warp_model, _DISCRETE_INTEGRATOR_FLAGS[field]):
            raise UnsupportedError(
                f"with the discrete integrator, {field} cannot change if it was 0 at put_model; "
                "give a tendon a value above 0 in the MJCF"
            )


def switch_on(store: WarpStore, changed: dict[str, Bools]) -> None:
    """Switch on the forces that `put_model` left out because their parameters were 0."""
    for field in changed.keys() & _SWITCHES.keys():
        if not getattr(store.warp_model, _SWITCHES[field]):
            store.outdate_graphs(f"the forces of {field} are now switched on")
            setattr(store.warp_model, _SWITCHES[field], True)
