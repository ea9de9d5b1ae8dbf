"""`Stepper`: lets `simshift.check` step a simulator that has no task."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from simshift.core.arrays import Floats

# The number of physics steps in a control step. It is even, because Newton alternates between two state objects.
SUBSTEPS = 4


class Stepper(ABC):
    """Resets, drives and observes all worlds of a simulator.

    Attributes:
        num_actions: The number of actions of one world. Each action is between -1 and 1.
        state: The value to pass as `state` to `Randomizer.resample`.
    """

    num_actions: int
    state: Any = None

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Put all worlds in their initial state, with the velocities from `start_velocities`."""

    @abstractmethod
    def step(self, actions: Floats) -> None:
        """Take a control step with (worlds, num_actions) actions."""

    @abstractmethod
    def observe(self) -> Floats:
        """Return (worlds, n) positions and velocities."""

    def close(self) -> None:
        """Restore the state that the simulation had before the stepper was made."""
        return


def start_velocities(seed: int, worlds: int, size: int) -> Floats:
    """Return (worlds, size) velocities that make resting bodies slide and spin. World `i` uses the seed `seed + i`."""
    return np.array([np.random.default_rng(seed + world).normal(0, 0.5, size) for world in range(worlds)])


def controls(model: Any, actions: Floats) -> Floats:
    """Map actions from [-1, 1] to the control ranges of an `MjModel`."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T
    return np.asarray((low + high) / 2 + (high - low) / 2 * actions)
