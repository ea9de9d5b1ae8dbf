"""Tells when MuJoCo has given up on a world. It then resets the state or drops the controls, and steps on."""

import math

import mujoco
import numpy as np

from simshift.backends.mujoco.versions import Batch
from simshift.core.arrays import Bools

_MOST = mujoco.mjMAXVAL
# The counters of bad positions, velocities, accelerations and controls.
_BAD = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


class BatchWatch:
    """Tells which worlds of a batch have diverged since their reset."""

    def __init__(self, batch: Batch) -> None:
        self._speeds, self._counts = batch.bind("qvel"), batch.warning

    def diverged(self) -> Bools:
        """Return them. MuJoCo itself would notice the speeds that a step ends with only in the next one."""
        # Not a dot product, which would wake BLAS's threads beside the physics' own.
        if np.abs(self._speeds).max(initial=0.0) <= _MOST and not np.count_nonzero(self._counts):
            return np.zeros(len(self._speeds), dtype=bool)
        sound = np.abs(self._speeds) <= _MOST
        return self._counts[:, _BAD, 1].any(axis=1) | ~sound.all(axis=1)


class Watch:
    """The same for one `MjData`. It keeps its views, which take longer to get than to read."""

    _data: mujoco.MjData | None = None

    def __getstate__(self) -> None:
        return None

    def _follow(self, data: mujoco.MjData) -> None:
        self._data, self._counts, self._speeds = data, data.warning.number[_BAD], data.qvel
        self._none = bytes(self._counts.nbytes)

    def has_diverged(self, data: mujoco.MjData) -> bool:
        """Whether the world has diverged since `clear`."""
        if data is not self._data:
            self._follow(data)
        if self._counts.tobytes() != self._none:
            return True
        return not (math.hypot(*self._speeds.tolist()) <= _MOST or (np.abs(self._speeds) <= _MOST).all())

    def clear(self, data: mujoco.MjData) -> None:
        """Forget earlier episodes: not every task's reset does."""
        if data is not self._data:
            self._follow(data)
        self._counts[:] = 0
