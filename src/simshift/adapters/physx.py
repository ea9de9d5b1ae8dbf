"""The adapter for PhysX."""

from typing import Any

import numpy as np

from simshift.adapters.bundled import BundledAdapter, check_sigmas
from simshift.backends.physx.backend import PhysxBackend, scenes_of
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError


class PhysxAdapter(BundledAdapter):
    """Shifts PhysX, through SAPIEN on the CPU.

    Args:
        sim: A `sapien.Scene`, a list of scenes, or an environment that holds a scene. A list has one scene for each
            world, all with the same entities. An environment may replace its scene or its entities at reset.

    On a list of scenes, `read` has a leading world axis and `set_param` writes all worlds.
    """

    situational = PhysxBackend.situational

    def __init__(self, sim: Any, data: Any = None) -> None:
        if data is not None:
            raise ShiftError("a SAPIEN scene holds its own state; leave 'data' out")
        super().__init__(PhysxBackend(getattr(sim, "unwrapped", sim)))

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Return whether `sim` is one or more of SAPIEN's scenes, or holds one."""
        return bool(scenes_of(sim))

    def apply_force(self, body: Any, force: Floats) -> None:
        self.backend.pushes.apply_force(body, force)

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        check_sigmas(q_sigma, v_sigma, scale)
        self.current_model()
        self.backend.state_noise.inject_state_noise(rng, q_sigma, v_sigma, scale)
