"""Field stores, which give one `MjModel` and a `Batch` the same interface. The other modules then work on both.

A field always has the shape (worlds, rows, columns). Options are named as in `Batch`, such as `"opt.gravity"`.
"""

from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.constants import BatchConstants, ModelConstants
from simshift.backends.mujoco.model_owners import ModelOwner
from simshift.backends.mujoco.versions import DATA_FIELDS, MODEL_FIELDS, Batch
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftError

_MESH = int(mujoco.mjtGeom.mjGEOM_MESH)
_SLEEP = versions.bit("mjENBL_SLEEP")


def model_field(model: mujoco.MjModel, field: str) -> np.ndarray:
    """Return a model's field as (1, rows, columns). The result is a view, except for scalar options."""
    if field.startswith("opt."):
        return np.asarray(getattr(model.opt, field[4:])).reshape(1, 1, -1)
    return _as_table(versions.read(model, field)[None])


def _as_table(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 3 else array[..., None]


def allows_sleep(model: mujoco.MjModel) -> bool:
    """Whether MuJoCo stops simulating this model's bodies when they come to rest."""
    return bool(model.opt.enableflags & _SLEEP)


def missing_data_error() -> ShiftError:
    """Return the error for a shift of the state on an `MjModel` that came without its `MjData`."""
    return ShiftError("this needs the simulation's state: pass data=<the MjData> together with the model")


class ModelStore:
    """The fields of a single world. Its model owner may replace the model at any time."""

    num_worlds = 1
    _constants: ModelConstants | None = None

    def __init__(self, owner: ModelOwner) -> None:
        self.owner, self.splits_steps = owner, owner.splits_steps

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_constants": None}

    @property
    def constants(self) -> ModelConstants:
        """The object that refreshes the current model's derived constants."""
        model = self.owner.model
        if self._constants is None or self._constants.model is not model:
            self._constants = ModelConstants(model)
        return self._constants

    @property
    def sleeps(self) -> bool:
        """Whether bodies can sleep, and there is an `MjData` in which a write can wake them."""
        return allows_sleep(self.owner.model) and self.owner.data is not None

    @property
    def model(self) -> mujoco.MjModel:
        """The model that gives names and structure."""
        return self.owner.model

    @property
    def parameter_holder(self) -> object:
        """The object that holds the parameters. Backends with the same holder share one record."""
        return self.owner.model

    @property
    def state_holder(self) -> Any:
        """The object that holds the state."""
        if self.owner.data is None:
            raise missing_data_error()
        return self.owner.data

    def state(self, field: str) -> np.ndarray:
        """Return a writable view of a state field, with a world axis."""
        return getattr(self.state_holder, field)[None]

    def save_state(self, field: str, values: np.ndarray) -> None:
        """Do nothing, because `state` has returned a view."""

    def table(self, field: str) -> np.ndarray:
        """Return a field for reading. Its world axis may have length 1 if all worlds share the values."""
        return _as_table(self.state(field)) if field in DATA_FIELDS else model_field(self.model, field)

    def view(self, field: str) -> np.ndarray | None:
        """Return a model field for writing in place, or `None` for a scalar option."""
        table = self.table(field)
        return None if field.startswith("opt.") and table.size == 1 else table

    def save(self, field: str, worlds: Ints, values: np.ndarray) -> None:
        """Write whole rows of a field."""
        if field.startswith("opt.") and values.size == 1:
            setattr(self.model.opt, field[4:], values.item())
        else:
            self.table(field)[...] = values

    def set_const(self, worlds: Ints) -> None:
        """Refresh the derived constants without changing the state."""
        self.constants.refresh()

    def forward(self, worlds: Ints) -> None:
        """Recompute the quantities that depend on the state."""
        if self.owner.data is not None:
            mujoco.mj_forward(self.model, self.owner.data)


class BatchStore:
    """The worlds of a `Batch`. A field gets per-world values when it is first written.

    Attributes:
        postponed: While this is a list, `set_const` only adds its worlds to it, because the batch is stepping others.
    """

    owner = None
    postponed: list[Ints] | None = None
    splits_steps = False

    def __init__(self, batch: Batch) -> None:
        if batch.models is not None:
            raise ShiftError("this Batch runs on models given to set_models; call set_models(None) first")
        self.parameter_holder = self.state_holder = self._batch = batch
        self.num_worlds: int = batch.nsim
        # Do not use `batch.model`. The batch simulates a copy, and the original may have been edited since.
        self.model = batch.get_model(0)
        self.constants, self.sleeps = BatchConstants.of(batch), allows_sleep(self.model)

    def state(self, field: str) -> np.ndarray:
        """Return a writable view of a state field, with a world axis."""
        return self._batch.bind(field)

    def save_state(self, field: str, values: np.ndarray) -> None:
        """Do nothing, because `state` has returned a view."""

    def table(self, field: str) -> np.ndarray:
        """Return a field for reading. Its world axis may have length 1 if all worlds share the values."""
        if field in DATA_FIELDS:
            return _as_table(self.state(field))
        shared = model_field(self.model, field)
        expanded = self._batch.expanded(field) if field in MODEL_FIELDS else None
        return shared if expanded is None else expanded.reshape(self.num_worlds, *shared.shape[1:])

    def view(self, field: str) -> np.ndarray | None:
        """Return a model field for writing in place."""
        return self._batch.expand(field).reshape(self.num_worlds, *model_field(self.model, field).shape[1:])

    def save(self, field: str, worlds: Ints, values: np.ndarray) -> None:
        """Write whole rows of a field."""
        live = self.state(field) if field in DATA_FIELDS else self._batch.expand(field)
        live[worlds] = values.reshape(len(worlds), *live.shape[1:])

    def set_const(self, worlds: Ints) -> None:
        """Refresh the derived constants without changing the state."""
        batch = self._batch
        if self.postponed is not None:
            self.postponed.append(worlds)
            return
        if batch.expanded("geom_dataid") is None:
            batch.set_const(worlds)
        else:
            # The batch would give each mesh geom the bounding radius of the shared model's mesh.
            cells = np.ix_(worlds, np.flatnonzero(self.model.geom_type == _MESH))
            radii = batch.expand("geom_rbound")[cells]
            batch.set_const(worlds)
            batch.expand("geom_rbound")[cells] = radii
        self.constants.after_refresh(worlds)

    def forward(self, worlds: Ints) -> None:
        """Recompute the quantities that depend on the state."""
        self._batch.forward(worlds)


FieldStore = ModelStore | BatchStore
