"""`cfrc_ext` for the worlds of a batch, exactly as Gymnasium's tasks compute it after a step."""

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.source import Source
from simshift.backends.mujoco.versions import Batch, data_with_contacts
from simshift.core.arrays import Ints


class _WithPlugin(Additions):
    def add_to(self, spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
        versions.add_plugin(spec)


def suits_plugin(model: mujoco.MjModel, path: str | None) -> bool:
    """Whether a `ForceBatch` can compute a model's forces. A sensor would also compute them at each reset."""
    return path is not None and not model.nsensor and versions.register_plugin()


def model_with_plugin(model: mujoco.MjModel, path: str | None) -> mujoco.MjModel | None:
    """Compile the model for a `ForceBatch`, or return `None` if it does not suit one or its file has changed."""
    return Source(path).recompiled(model, _WithPlugin()) if path and suits_plugin(model, path) else None


class PluginForces:
    """Takes `cfrc_ext` from a `ForceBatch`, whose own array is overwritten by every call and not only by a step.

    Attributes:
        values: The forces, with shape (worlds, bodies, 6).
    """

    def __init__(self, batch: Batch) -> None:
        self._computed = batch.bind("cfrc_ext")
        self.values = np.zeros(self._computed.shape)

    def begin(self, worlds: Ints) -> None:
        """Set the forces of `worlds` to their values after a reset."""
        self.values[worlds] = 0.0

    def update(self, worlds: Ints) -> None:
        """Take over the forces of `worlds` after a step."""
        if len(worlds) == len(self.values):
            self.values[...] = self._computed
        else:
            self.values[worlds] = self._computed.take(worlds, 0)


class ContactForces:
    """Computes `cfrc_ext` for a persistent batch. Most of the time is spent copying each world's whole `MjData`.

    Attributes:
        values: The forces, with shape (worlds, bodies, 6).
    """

    def __init__(self, batch: Batch, model: mujoco.MjModel) -> None:
        self._batch, self._model, self._data = batch, model, mujoco.MjData(model)
        # The anchors of equality constraints are the only per-world model values that affect these forces.
        self._own_model = batch.get_model(0) if model.neq else None
        self._sensed = batch.bind("cfrc_ext") if model.nsensor else None
        self._contacts, self._applied = batch.bind("ncon").reshape(-1), batch.bind("xfrc_applied")
        only_contacts = (model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT)).all() and not (model.neq or model.nflex)
        self._skips_airborne = bool(only_contacts)
        self.values = np.zeros((batch.nsim, model.nbody, 6))

    def begin(self, worlds: Ints) -> None:
        """Set the forces of `worlds` to their values after a reset."""
        self.values[worlds] = 0.0 if self._sensed is None else self._sensed[worlds]

    def update(self, worlds: Ints) -> None:
        """Compute the forces of `worlds` after a step."""
        if self._skips_airborne:
            loaded = self._contacts[worlds] > 0
            if self._applied.any():
                loaded |= self._applied[worlds].any(axis=(1, 2))
            self.values[worlds[~loaded]], worlds = 0.0, worlds[loaded]
        model, forces = self._own_model or self._model, self._data.cfrc_ext
        for world in worlds.tolist():
            if self._own_model is not None:
                self._batch.get_model(world, model)
            data = data_with_contacts(self._batch, world, self._data)
            mujoco.mj_rnePostConstraint(model, data)
            self.values[world] = forces if data is self._data else data.cfrc_ext
