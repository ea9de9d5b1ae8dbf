"""Tells when MuJoCo has given up on a world. It then resets the state or drops the controls, and steps on."""

import mujoco
import numpy as np
from mujoco.batch import Batch

from simshift.spec.arrays import Bools

# The counters of bad positions, velocities, accelerations and controls.
_BAD = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


def diverged_worlds(batch: Batch) -> Bools:
    """Return which worlds of a batch have diverged since their reset."""
    # MuJoCo would notice the speeds that a step ends with only in the next one.
    sound = np.abs(batch.bind("qvel")) <= mujoco.mjMAXVAL
    counts = batch.warning[:, _BAD, 1]
    if sound.all() and not counts.any():
        return np.zeros(len(sound), dtype=bool)
    return counts.any(axis=1) | ~sound.all(axis=1)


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
        speeds = self._speeds
        return not (speeds.dot(speeds) <= mujoco.mjMAXVAL or (np.abs(speeds) <= mujoco.mjMAXVAL).all())

    def clear(self, data: mujoco.MjData) -> None:
        """Forget earlier episodes: not every task's reset does."""
        if data is not self._data:
            self._follow(data)
        self._counts[:] = 0
