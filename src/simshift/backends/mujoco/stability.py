"""Detects worlds that have diverged. MuJoCo then resets the state or ignores the controls, and keeps stepping."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from simshift.backends.mujoco.versions import Batch
from simshift.core.arrays import Bools

_MAX_VALUE = mujoco.mjMAXVAL
# The counters of bad positions, velocities, accelerations and controls.
_BAD_VALUE_WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


class BatchWatch:
    """Detects which worlds of a batch have diverged since their reset."""

    def __init__(self, batch: Batch) -> None:
        self._speeds, self._counts = batch.bind("qvel"), batch.warning
        self._no_counts = bytes(self._counts.nbytes)

    def diverged(self) -> Bools:
        """Return a mask of the worlds that have diverged.

        The velocities are checked here too, because MuJoCo would notice bad velocities only in the next step.
        """
        # These are the cheapest calls right after the physics. A dot product would wake the threads of BLAS.
        is_valid = np.abs(self._speeds.copy()) <= _MAX_VALUE
        if b"\0" not in is_valid.tobytes() and self._counts.tobytes() == self._no_counts:
            return np.zeros(len(is_valid), dtype=bool)
        return self._counts[:, _BAD_VALUE_WARNINGS, 1].any(axis=1) | ~is_valid.all(axis=1)


class Watch:
    """Detects whether one `MjData` has diverged. It caches its array views, which take longer to get than to read."""

    _data: mujoco.MjData | None = None

    def __getstate__(self) -> None:
        return None

    def _cache_views(self, data: mujoco.MjData) -> None:
        self._data, self._counts, self._speeds = data, data.warning.number[_BAD_VALUE_WARNINGS], data.qvel
        self._none = bytes(self._counts.nbytes)

    def arrays(self, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """Return the velocities, and the counters of MuJoCo's warnings about bad values."""
        self._cache_views(data)
        return self._speeds, self._counts

    def has_diverged(self, data: mujoco.MjData) -> bool:
        """Whether the world has diverged since `clear`."""
        if data is not self._data:
            self._cache_views(data)
        if self._counts.tobytes() != self._none:
            return True
        return not (math.hypot(*self._speeds.tolist()) <= _MAX_VALUE or (np.abs(self._speeds) <= _MAX_VALUE).all())

    def clear(self, data: mujoco.MjData) -> None:
        """Clear the warning counters of earlier episodes. Some tasks do not clear them in their reset."""
        if data is not self._data:
            self._cache_views(data)
        self._counts[:] = 0


@contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Stop MuJoCo from printing warnings and logging them in the working directory."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
