"""Forces and state noise by hand, for an adapter whose state is flat joint positions and velocities."""

from abc import abstractmethod
from typing import Any

import numpy as np

from simshift.adapters.base import Noise
from simshift.adapters.selecting_adapter import SelectingAdapter
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError


class JointedAdapter(SelectingAdapter):
    """Builds both kinds of state noise on `_perturb`, and `apply_force` on `push`."""

    @abstractmethod
    def _state_sizes(self) -> tuple[int, int]:
        """Return how many positions and velocities a world has."""

    @abstractmethod
    def _perturb(self, worlds: Ints, positions: Floats | None, velocities: Floats | None) -> None:
        """Add (worlds, size) changes to the state. Quaternions stay unit."""

    def apply_force(self, body: Any, force: Floats) -> None:
        self.require("apply_force")
        self.push(self._all_worlds, self.select_bodies(body), np.asarray(force, dtype=np.float64), "apply_force")

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        if not all(0 <= sigma < np.inf for sigma in (q_sigma, v_sigma, abs(scale))):
            raise ShiftError(f"sigmas must be finite and at least 0, got {q_sigma} and {v_sigma} times {scale}")
        self.require("inject_state_noise")
        noise = [
            rng.normal(0.0, sigma * abs(scale), (self.num_worlds, size)) if sigma * scale else None
            for sigma, size in zip((q_sigma, v_sigma), self._state_sizes(), strict=True)
        ]
        self._perturb(self._all_worlds, *noise)

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        changes = [
            noise.normal(size, lane) * sigma[:, None] if sigma.any() else None
            for lane, (sigma, size) in enumerate(zip((q_sigma, v_sigma), self._state_sizes(), strict=True))
        ]
        self._perturb(worlds, *changes)
