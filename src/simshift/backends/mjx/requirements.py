"""What MJX reads of a model. A shift of anything else is refused, because MJX would ignore it without an error."""

from functools import reduce
from typing import Any

import jax
import mujoco
import numpy as np

from simshift.backends.mujoco.changes import check_only_moving_geoms_move, names_in
from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftError, UnsupportedError

_BEFORE = "in the MjModel before put_model, or in its MJCF"
_FLUID = {"opt.density", "opt.viscosity", "opt.wind"}


def _is_on_warp(model: Any) -> bool:
    # The earliest versions have only the implementation in JAX, and do not name it.
    return hasattr(model, "impl") and model.impl.value == "warp"


def leaf_of(model: Any, field: str) -> Any:
    """Return a field such as `"opt.gravity"`, or `None` if it cannot have its own values in each world."""
    leaf = reduce(lambda holder, name: getattr(holder, name, None), field.split("."), model)
    if isinstance(leaf, jax.Array) and _is_on_warp(model):
        from mujoco.mjx.warp.types import _BATCH_DIM

        if not _BATCH_DIM["Model"].get(field.replace(".", "__")):
            return None
    return leaf if isinstance(leaf, jax.Array) else None


def check_same_model(original: mujoco.MjModel, model: Any, fields: dict[str, np.ndarray]) -> None:
    """Raise `ShiftError` unless `model` was made from `original`, which has these values."""
    remedy = "Pass the MjModel that was given to put_model; for a Playground task, that is env.mj_model"
    if original.names != model.names or original.nq != model.nq:
        raise ShiftError(f"the MjModel and the MJX model are of different robots. {remedy}")
    for field, values in fields.items():
        leaf = np.ravel(leaf_of(model, field))
        if leaf.size != values.size or not np.allclose(leaf, values.ravel(), rtol=1e-5, atol=1e-9):
            raise ShiftError(f"{field} differs between the MjModel and the MJX model. {remedy}")


def check_reaches_physics(original: mujoco.MjModel, model: Any, changed: dict[str, Bools]) -> None:
    """Raise `ShiftError` if MJX would not see one of these changes."""
    if "actuator_forcelimited" in changed:
        names = names_in(original, "actuator", changed["actuator_forcelimited"])
        raise UnsupportedError(f"on MJX an actuator is limited in all worlds or in none; give {names} a forcerange")
    for field in changed:
        if leaf_of(model, field) is None:
            raise UnsupportedError(f"MJX has no {field} for each world; remove the shift, or use mujoco.batch")
    if _FLUID & changed.keys() and not (original.opt.density or original.opt.viscosity):
        raise UnsupportedError(f"MJX leaves fluid forces out if the model has none; set a density above 0 {_BEFORE}")
    if _is_on_warp(model):
        check_only_moving_geoms_move(original, changed)
    else:
        _check_jax(original, changed)


def _check_jax(original: mujoco.MjModel, changed: dict[str, Bools]) -> None:
    if (smooth := changed.get("dof_frictionloss", False) & (original.dof_frictionloss == 0)).any():
        raise UnsupportedError(
            f"MJX leaves out the dry friction of {names_in(original, 'dof', smooth)}, which is 0 in the model; "
            f"set a small frictionloss {_BEFORE}"
        )
    if "geom_gap" in changed:
        raise UnsupportedError("MJX ignores geom_gap with impl='jax'; remove the shift, or use impl='warp'")
    collides = (original.geom_contype | original.geom_conaffinity) != 0
    shapes = set(original.geom_type[collides].tolist())
    has_height_field = int(mujoco.mjtGeom.mjGEOM_HFIELD) in shapes
    if "geom_size" in changed and has_height_field:
        raise UnsupportedError(
            "with impl='jax', MJX decides once how much of a height field a geom can touch, so geoms cannot be "
            "resized; remove the shift, or use impl='warp'"
        )
    if "geom_margin" in changed and (has_height_field or int(mujoco.mjtGeom.mjGEOM_MESH) in shapes):
        raise UnsupportedError("with impl='jax', MJX has no margin for meshes and height fields; remove the shift")
