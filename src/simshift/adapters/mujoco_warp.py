"""The adapter for MuJoCo Warp."""

import os
from typing import Any

import mujoco
import mujoco_warp

from simshift.adapters.bundled import BundledAdapter, WarpAdapter
from simshift.adapters.mujoco import MujocoDynamicsAdapter
from simshift.backends.mujoco_warp.backend import MujocoWarpBackend


class MujocoWarpAdapter(WarpAdapter, MujocoDynamicsAdapter):
    """Edits a MuJoCo Warp model in place, with its own values in each world of the data.

    Args:
        model: What `mujoco_warp.put_model` returns.
        data: What `make_data` or `put_data` returns.
        mj_model: The `MjModel` that both were made from. It has the names. The default is the one given to `put_model`.
        source: The model's MJCF, as for `MujocoDynamicsAdapter`.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        mj_model: mujoco.MjModel | None = None,
        source: str | os.PathLike[str] | mujoco.MjSpec | None = None,
    ) -> None:
        BundledAdapter.__init__(self, MujocoWarpBackend(model, data, mj_model, source))

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Return whether `sim` is a MuJoCo Warp model."""
        return isinstance(sim, mujoco_warp.Model)
