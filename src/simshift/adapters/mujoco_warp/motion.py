"""Moves MuJoCo Warp's worlds for `simshift.check`."""

import mujoco_warp
import numpy as np
import warp as wp

from simshift.adapters.device.arrays import Replayed
from simshift.adapters.motion import SUBSTEPS, Motion, controls, start_velocities
from simshift.adapters.mujoco_warp.backend import WarpBackend
from simshift.spec.arrays import Floats


class WarpMotion(Motion):
    """Works on the user's own data, since that is where disturbances go, and puts it back at the end."""

    def __init__(self, backend: WarpBackend) -> None:
        self._backend, self._data = backend, backend.data
        self.num_actions = backend.model.nu
        self._found = [(array, wp.clone(array)) for array in vars(self._data).values() if isinstance(array, wp.array)]

    def reset(self, seed: int) -> None:
        with wp.ScopedDevice(self._backend.device):
            mujoco_warp.reset_data(self._backend.warp_model, self._data)
        self._data.qvel.assign(start_velocities(seed, *self._data.qvel.shape).astype(np.float32))
        self._physics = Replayed(self._backend.device, self._substeps)

    def _substeps(self) -> None:
        for _ in range(SUBSTEPS):
            mujoco_warp.step(self._backend.warp_model, self._data)

    def step(self, actions: Floats) -> None:
        self._data.ctrl.assign(controls(self._backend.model, actions).astype(np.float32))
        self._physics()

    def observe(self) -> Floats:
        return np.hstack([self._data.qpos.numpy(), self._data.qvel.numpy()], dtype=np.float64)

    def close(self) -> None:
        for array, found in self._found:
            wp.copy(array, found)
