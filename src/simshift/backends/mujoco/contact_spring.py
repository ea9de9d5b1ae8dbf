"""`geom_stiffness` and `geom_damping`: a contact's `solref` in its direct form, (-stiffness, -damping)."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.core.arrays import Floats, Ints

if TYPE_CHECKING:
    from simshift.backends.mujoco.source import Source

# The record's name for the stiffness and damping. Separate columns show that shifts of the two do not overlap.
_SPRINGS = "geom_spring"


class ContactSpring(Binding):
    """A contact's stiffness or damping.

    A write to one of them keeps the other, even if `solref` was given as a time constant and a damping ratio.
    """

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: "Source | None") -> None:
        if _SPRINGS not in record.virtual:
            record.add_virtual(_SPRINGS, _springs(model, record.nominal[self.field][0]), num_worlds)

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return _springs(model, tables(self.field)[:, entities])[..., self.column :]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        edit.set(_SPRINGS, entities, values, [self.column])
        nominal = edit.nominal(self.field)[:, entities]
        springs = _springs(edit.model, edit.current(self.field)[:, entities])
        springs[..., self.column] = values[..., 0]
        unchanged = (springs == _springs(edit.model, nominal)).all(axis=-1, keepdims=True)
        edit.set(self.field, entities, np.where(unchanged, nominal, -springs))


def _springs(model: mujoco.MjModel, solref: Floats) -> Floats:
    """Return the (..., 2) stiffness and damping that have the same effect as `solref`."""
    is_direct = solref[..., :1] <= 0
    time, ratio = np.split(np.where(is_direct, 1.0, solref), 2, axis=-1)
    if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE:
        time = np.maximum(time, 2 * model.opt.timestep)
    return np.where(is_direct, -solref, np.concatenate([(time * ratio) ** -2.0, 2 / time], axis=-1))
