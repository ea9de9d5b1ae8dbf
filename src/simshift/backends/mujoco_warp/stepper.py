"""Steps MuJoCo Warp's worlds for `simshift.check`."""

import mujoco_warp
import numpy as np
import warp as wp

from simshift.backends.mujoco_warp.field_store import WarpStore
from simshift.backends.stepper import SUBSTEPS, Stepper, controls, start_velocities
from simshift.backends.warp.arrays import GraphReplay
from simshift.core.arrays import Floats


class WarpStepper(Stepper):
    """Steps the user's data, because disturbances are written there. `close` restores the data."""

    def __init__(self, store: WarpStore) -> None:
        self._store, self._data = store, store.data
        self.num_actions = store.model.nu
        self._found = [(array, wp.clone(array)) for array in vars(self._data).values() if isinstance(array, wp.array)]

    def reset(self, seed: int) -> None:
        with wp.ScopedDevice(self._store.device):
            mujoco_warp.reset_data(self._store.warp_model, self._data)
        self._data.qvel.assign(start_velocities(seed, *self._data.qvel.shape).astype(np.float32))
        self._physics = GraphReplay(self._store.device, self._substeps)

    def _substeps(self) -> None:
        for _ in range(SUBSTEPS):
            mujoco_warp.step(self._store.warp_model, self._data)

    def step(self, actions: Floats) -> None:
        self._data.ctrl.assign(controls(self._store.model, actions).astype(np.float32))
        self._physics()

    def observe(self) -> Floats:
        return np.hstack([self._data.qpos.numpy(), self._data.qvel.numpy()], dtype=np.float64)

    def close(self) -> None:
        for array, saved in self._found:
            wp.copy(array, saved)
