"""Gymnasium's three autoreset modes: which worlds end in a step, and which start a new episode in it."""

import inspect
import sys

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftError


def autoreset_mode_of(envs: VectorEnv) -> AutoresetMode:
    """Return the mode of any vector environment."""
    # All instances of SyncVectorEnv share their metadata, so the attribute is more reliable.
    fallback = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", fallback))


def check_none_waiting(mode: AutoresetMode, waiting: Bools) -> None:
    """Refuse a step if autoreset is disabled and some worlds wait for a reset."""
    if mode == AutoresetMode.DISABLED and waiting.any():
        raise gymnasium.error.ResetNeeded(
            f"worlds {waiting.nonzero()[0].tolist()} have ended and autoreset is disabled; "
            "call reset(options={'reset_mask': mask}) first"
        )


class AutoresetTracker:
    """Follows the episodes of a vector environment.

    Attributes:
        waiting: The worlds whose episode has ended and that have not been reset yet. They take no step.
        is_same_step: Whether a world restarts in the step in which it ends. Its last `info` is then `final_info`.
    """

    def __init__(self, mode: AutoresetMode, waiting: Bools) -> None:
        self.waiting, self.is_same_step = waiting, mode == AutoresetMode.SAME_STEP
        self._mode, self._is_next_step = mode, mode == AutoresetMode.NEXT_STEP

    @classmethod
    def for_new(cls, mode: AutoresetMode, num_worlds: int) -> "AutoresetTracker":
        """Return a tracker in which no world waits."""
        return cls(mode, np.zeros(num_worlds, dtype=bool))

    def check_can_step(self) -> None:
        """Raise `ResetNeeded` if the user must reset some worlds first."""
        if not self._is_next_step:
            check_none_waiting(self._mode, self.waiting)

    @property
    def restarting(self) -> Bools:
        """The worlds that restart in the coming step instead of stepping."""
        return self.waiting & self._is_next_step

    def note_step(self, done: Bools) -> tuple[Bools, Bools]:
        """Record a step in which `done` is `terminated | truncated`. Return which worlds ended and which restarted."""
        if b"\1" not in done.tobytes() + self.waiting.tobytes():
            return done, done
        ended = done & ~self.waiting
        restarted = ended if self.is_same_step else self.restarting
        self.waiting = (self.waiting | ended) & ~restarted
        return ended, restarted

    def note_reset(self, mask: Bools) -> None:
        """Record a call of `reset`."""
        self.waiting = self.waiting & ~mask


def refuse_torchrl(mode: AutoresetMode) -> None:
    """Raise `ShiftError` if TorchRL resets an environment under same-step autoreset. It would crash much later."""
    if mode != AutoresetMode.SAME_STEP or "torchrl" not in sys.modules:
        return
    frame = inspect.currentframe()
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) == "simshift":
        frame = frame.f_back
    if package == "torchrl":
        raise ShiftError(
            "under autoreset_mode='SameStep', TorchRL's GymWrapper cannot read the nested info['shifts']. "
            "Make the worlds with autoreset_mode='Disabled', which TorchRL prefers"
        )
