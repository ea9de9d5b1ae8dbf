"""The adapter for MuJoCo."""

import os
from typing import Any

import mujoco

from simshift.adapters.bundled import BundledAdapter
from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.simulation import find_simulation, is_mujoco
from simshift.spec import pickles


class MujocoDynamicsAdapter(BundledAdapter):
    """Edits a MuJoCo model in place.

    Args:
        env: An `MjModel`, a `Batch`, or an environment of Gymnasium, Gymnasium-Robotics, dm_control or robosuite.
        data: The `MjData` that goes with an `MjModel`. Pushes and state noise need it.
        source: The model's MJCF, as a path or an `MjSpec`. An environment's MJCF is found automatically. It tells
            simshift what a compiled model does not show, such as a servo's `inheritrange`.

    On a `Batch`, `read` has a leading world axis and `set_param` writes all worlds.
    """

    situational = MujocoBackend.situational

    def __init__(
        self,
        env: Any,
        data: mujoco.MjData | None = None,
        *,
        source: str | os.PathLike[str] | mujoco.MjSpec | None = None,
    ) -> None:
        super().__init__(MujocoBackend(find_simulation(getattr(env, "unwrapped", env), data, source)))

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("MujocoDynamicsAdapter", state))

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Return whether `sim` is a MuJoCo simulation, or holds one."""
        return is_mujoco(sim)

    def open_source(self) -> mujoco.MjSpec | None:
        """Return a private copy of the model's MJCF, if it is known and still describes the model."""
        return self.backend.review.open_source()
