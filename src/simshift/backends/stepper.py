"""What `simshift.check` needs in order to move a simulator that no task steps."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from simshift.core.arrays import Floats

# Physics steps in a control step. Even, because Newton swaps two states.
SUBSTEPS = 4


class Stepper(ABC):
    """Resets, drives and observes all worlds of a simulator.

    Attributes:
        num_actions: How many numbers from -1 to 1 drive one world.
        state: What `Randomizer.resample` takes under that name.
    """

    num_actions: int
    state: Any = None

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Put world `i` at its start, with the velocities of `start_velocities`."""

    @abstractmethod
    def step(self, actions: Floats) -> None:
        """Take a control step with (worlds, num_actions) actions."""

    @abstractmethod
    def observe(self) -> Floats:
        """Return (worlds, n) positions and velocities."""

    def close(self) -> None:
        """Leave the simulation's state as it was found."""
        return


def start_velocities(seed: int, worlds: int, size: int) -> Floats:
    """Return velocities that make resting things slide and spin, those of world `i` from `seed + i`."""
    return np.array([np.random.default_rng(seed + world).normal(0, 0.5, size) for world in range(worlds)])


def controls(model: Any, actions: Floats) -> Floats:
    """Spread actions from -1 to 1 over the control ranges of an `MjModel`."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T
    return np.asarray((low + high) / 2 + (high - low) / 2 * actions)
