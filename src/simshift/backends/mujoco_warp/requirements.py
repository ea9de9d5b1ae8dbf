"""Handles what `put_model` and `make_data` decide only once. An edit must switch such a feature on, or is refused."""

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.changes import check_only_moving_geoms_move, names_in
from simshift.backends.mujoco_warp.field_store import PER_WORLD, WarpStore
from simshift.core.arrays import Bools
from simshift.spec.errors import UnsupportedError

_SWITCHES = {"opt.density": "has_fluid", "opt.viscosity": "has_fluid", "geom_adhesion": "flg_adhesion"}
_DISCRETE_INTEGRATOR_FLAGS = {"tendon_stiffness": "has_tendon_stiffness", "tendon_damping": "has_tendon_damping"}


def check_reaches_physics(store: WarpStore, changed: dict[str, Bools]) -> None:
    """Raise `ShiftError` if MuJoCo Warp would not see one of these changes."""
    model = store.model
    for field in changed.keys() - PER_WORLD:
        if field == "actuator_forcelimited":
            names = names_in(model, "actuator", changed[field])
            raise UnsupportedError(
                f"on MuJoCo Warp an actuator is limited in all worlds or in none; give {names} a forcerange in the MJCF"
            )
        raise UnsupportedError(f"MuJoCo Warp has no {field} for each world; remove the shift, or use mujoco.batch")
    check_only_moving_geoms_move(model, changed)
    moves_bodies = not changed.keys().isdisjoint(("body_pos", "body_quat", "qpos0"))
    if moves_bodies and not versions.refits_bounds() and versions.derived_welds(model).any():
        raise UnsupportedError(
            "this version of MuJoCo Warp does not move a weld along with its bodies; give each <weld> a 'relpose', or "
            "upgrade MuJoCo Warp"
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
