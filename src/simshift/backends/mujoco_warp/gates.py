"""What `put_model` and `make_data` fix once, and that an edit in place must therefore switch on or stay clear of."""

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import unique_names
from simshift.backends.mujoco_warp.field_store import PER_WORLD, WarpStore
from simshift.core.arrays import Bools
from simshift.spec.errors import UnsupportedError, listing

_SWITCHES = {"opt.density": "has_fluid", "opt.viscosity": "has_fluid", "geom_adhesion": "flg_adhesion"}
_SHAPING = {"tendon_stiffness": "has_tendon_stiffness", "tendon_damping": "has_tendon_damping"}


def changed_rows(edit: Edit) -> dict[str, Bools]:
    """Return, for each field of the model that an edit takes from its nominal values, the rows that it does."""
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
    moved = np.zeros(model.nbody, dtype=bool) | changed.get("body_pos", False)
    for body in range(1, model.nbody) if moved.any() else ():
        moved[body] |= moved[model.body_parentid[body]]
    static = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    placed = moved[model.geom_bodyid] | changed.get("geom_pos", False) | changed.get("geom_quat", False)
    if (stuck := placed & static[model.geom_bodyid]).any():
        raise UnsupportedError(
            f"MuJoCo Warp places {listing(np.array(unique_names(model, 'geom'))[stuck].tolist())} only once, since no "
            'joint moves it; leave it out of the index, or put it in a <body mocap="true">'
        )
    discrete = store.warp_model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_DISCRETE)
    for field in changed.keys() & _SHAPING.keys():
        if discrete and not getattr(store.warp_model, _SHAPING[field]):
            raise UnsupportedError(
                f"the discrete integrator has no room for {field}, which was 0; give a tendon some in the MJCF"
            )


def switch_on(store: WarpStore, changed: dict[str, Bools]) -> None:
    """Switch on the forces that `put_model` left out because their parameters were 0."""
    for field in changed.keys() & _SWITCHES.keys():
        if not getattr(store.warp_model, _SWITCHES[field]):
            store.outdate_graphs(f"the forces of {field} are now switched on")
            setattr(store.warp_model, _SWITCHES[field], True)
