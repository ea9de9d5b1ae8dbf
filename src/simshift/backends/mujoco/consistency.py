"""Checks an edit as a whole. Values that are valid separately may be invalid together."""

import numpy as np

from simshift.backends.limits import triangle_margins
from simshift.backends.mujoco.edit import Edit
from simshift.backends.mujoco.entities import unique_names
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftError

# For each field: the entity kind of its rows, a test of (worlds, rows, columns) values, and the text for the error.
_RULES = {
    "body_inertia": (
        "body",
        lambda v: (triangle_margins(v) >= 0).all(axis=-1),
        "obey the triangle inequality",
    ),
    "jnt_range": ("joint", lambda v: v[..., 0] < v[..., 1], "have the lower limit below the upper"),
    "tendon_range": ("tendon", lambda v: v[..., 0] < v[..., 1], "have the lower limit below the upper"),
    "geom_solref": ("geom", lambda v: (v > 0).all(axis=-1) | (v <= 0).all(axis=-1), "have one sign in both components"),
}


def check_consistent(edit: Edit) -> None:
    """Raise `ShiftError` if the edit would give an entity values that MuJoCo's compiler rejects."""
    for field in _RULES.keys() & edit.staged.keys():
        kind, is_valid, rule = _RULES[field]
        values = edit.staged[field]
        invalid = ~is_valid(values)
        if invalid.any():
            for world, row in np.argwhere(invalid & (values != edit.nominal(field)).any(axis=-1)):
                name = unique_names(edit.model, kind)[row]
                raise ShiftError(f"{field} of {name!r} would be {values[world, row].tolist()}, but must {rule}")


def constrained_bodies(edit: Edit) -> Ints:
    """Return the bodies whose inertial frame the edit moves, although they were compiled as 'simple'."""
    model = edit.model
    moved = np.zeros(model.nbody, dtype=bool)
    for field in edit.staged.keys() & {"body_ipos", "body_iquat"}:
        moved |= (edit.staged[field] != edit.nominal(field)).any(axis=(0, 2))
    return (moved & (model.body_simple > 0)).nonzero()[0]
