"""Finds the `MjModel` that a MuJoCo Warp model was made from. Only the `MjModel` has the names."""

import gc
import inspect
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco_warp.put_model_hook import recorded_original
from simshift.spec.errors import ShiftError, ShiftWarning, warn

# The fields that are the same in all worlds, and that decide which shifts are possible.
_STRUCTURE = (
    *("body_parentid", "jnt_type", "jnt_bodyid", "jnt_limited", "actuator_trntype", "actuator_biastype"),
    *("geom_type", "geom_bodyid", "geom_contype", "geom_conaffinity", "geom_condim", "geom_priority", "M_rownnz"),
)
_REMEDY = "Pass the original: Randomizer(simshift.adapters.MujocoWarpAdapter(model, data, mj_model=mj_model), shifts)"


def describes(original: Any, model: Any) -> bool:
    """Whether `original` is an `MjModel` with the structure of a MuJoCo Warp model."""
    return (
        isinstance(original, mujoco.MjModel)
        and all(getattr(original, size) == getattr(model, size) for size in ("nq", "nsite", "ntendon", "npair"))
        and all(np.array_equal(getattr(original, field), getattr(model, field).numpy()) for field in _STRUCTURE)
    )


def check_original(given: Any, model: Any) -> None:
    """Raise `ShiftError` if `given` is known to differ from the model's original in its names or its structure."""
    recorded = recorded_original(model)
    if not describes(given, model) or (recorded is not None and recorded.names != given.names):
        raise ShiftError("mj_model must be the MjModel that was given to put_model")


def find_original(model: Any) -> mujoco.MjModel:
    """Return the `MjModel` that was given to `put_model`. If that call was not recorded, guess the model and warn."""
    if (recorded := recorded_original(model)) is not None:
        return recorded
    found = {candidate.names: candidate for candidate in _live_models() if describes(candidate, model)}
    if not found:
        raise ShiftError(f"names come from the MjModel that was given to put_model, which is gone. {_REMEDY}")
    if len(found) > 1:
        raise ShiftError(f"several MjModels with different names could be the one given to put_model. {_REMEDY}")
    warn(
        ShiftWarning(
            "put_model was called, or imported by name, before simshift was imported. So names come from the only "
            f"MjModel of this structure that the program holds, which may be another robot's. {_REMEDY}"
        )
    )
    return next(iter(found.values()))


def _live_models() -> Iterator[mujoco.MjModel]:
    objects: list[Any] = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        objects += frame.f_locals.values()
    # The garbage collector tracks neither an MjModel nor a dict of only untracked objects, so search the referents.
    referents = gc.get_referents(*gc.get_objects())
    objects += referents + gc.get_referents(
        *(item for item in referents if type(item) is dict and not gc.is_tracked(item))
    )
    yield from {id(item): item for item in objects if type(item) is mujoco.MjModel}.values()
