"""The backend for MJX. An MJX model cannot be edited, so the backend writes to a `Batch` and reads fields from it."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mjx import requirements
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.changes import changed_rows
from simshift.backends.mujoco.field_store import BatchStore, model_field
from simshift.backends.mujoco.simulation import Simulation
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftError, UnknownParameterError, UnsupportedError
from simshift.spec.vocabulary import TERRAINS, Parameter

_ONLY_ON_THE_CPU = ("actuator_delay", "sensor_delay", "actuator_speed_limit", "mesh_scale", "geom_mesh", *TERRAINS)

Fields = dict[str, Any]


class MjxBackend(MujocoBackend):
    """Computes the fields that shifts give the worlds of an MJX model.

    Args:
        model: The MJX model. Without it, only what does not depend on it is checked.

    Attributes:
        written: The fields that the prepared shifts write, apart from derived constants.
    """

    def __init__(self, original: mujoco.MjModel, model: Any, num_worlds: int) -> None:
        if not isinstance(original, mujoco.MjModel):
            raise ShiftError(f"expected the MjModel that was given to put_model, got {type(original).__name__}")
        self._batch, self.mjx_model = versions.Batch(original, num_worlds, 1), model
        self.written: set[str] = set()
        super().__init__(Simulation(BatchStore(self._batch), None))
        self.model = self.simulation.store.model
        if model is not None:
            self._check_same_model(["body_mass", "body_inertia", "dof_armature"])

    def _check_same_model(self, fields: Sequence[str]) -> None:
        requirements.check_same_model(self.model, self.mjx_model, {field: self.nominal(field) for field in fields})

    def parameter(self, param: str) -> Parameter:
        if param in _ONLY_ON_THE_CPU:
            raise UnknownParameterError(f"param: on MJX, simshift has no {param!r}; use mujoco.batch")
        return super().parameter(param)

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        if self.parameter(param).is_state:
            raise UnsupportedError(f"param: on MJX, the task's own reset sets {param!r}; draw it there")
        return super().resolve(param, index, component, for_writing=for_writing)

    def why_missing(self, capability: str) -> ShiftError:
        return UnsupportedError("all worlds of MJX step together; delay the actions in your task instead")

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        for selection, *ends in value_ranges if self.mjx_model is not None else ():
            for values in ends:
                changed = changed_rows(self._trial_edit(selection, values))
                requirements.check_reaches_physics(self.model, self.mjx_model, changed)
                self._check_same_model(list(changed))
                self.written.update(changed)
        super().prepare(value_ranges)

    def nominal(self, field: str) -> np.ndarray:
        """Return a field of the original model, as (1, rows, columns)."""
        return model_field(self.model, field)

    def fields(self, worlds: Ints, names: Sequence[str] | None = None) -> Fields:
        """Return (worlds, rows, columns) fields. The default is those that MJX has and that are not nominal."""
        if names is not None:
            return {name: self._field(name, worlds) for name in names}
        derived = [name for name in versions.SET_CONST_OUTPUTS if self.leaf(name) is not None]
        fields = self.fields(worlds, sorted(self.written.union(derived)))
        return {
            name: values
            for name, values in fields.items()
            if name in self.written or not np.allclose(values, self.nominal(name), rtol=1e-9, atol=1e-12)
        }

    def _field(self, name: str, worlds: Ints) -> np.ndarray:
        table = self.simulation.store.table(name)
        return table[worlds if len(table) > 1 else 0 * worlds]

    def leaf(self, field: str) -> Any:
        """Return the MJX model's array of a field, or `None` if worlds cannot have their own."""
        return requirements.leaf_of(self.mjx_model, field)

    def as_leaves(self, fields: Fields) -> Fields:
        """Give fields the shapes and the types that they have in the MJX model, after their world axis."""
        return {
            name: values.reshape(len(values), *self.leaf(name).shape).astype(self.leaf(name).dtype)
            for name, values in fields.items()
        }

    def in_axes(self, fields: Sequence[str]) -> Any:
        """Return the `in_axes` of a model in which these fields have a world axis."""
        import jax

        return jax.tree.map(lambda _: None, self.mjx_model).tree_replace(dict.fromkeys(fields, 0))
