"""Carries out the calls of a `Randomizer`, for a simulation loop that the user runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from simshift.core.arrays import Ints
from simshift.executors.host.executor import HostExecutor
from simshift.spec.errors import ShiftError


class ManualLoop:
    """Runs a `Randomizer` on the host.

    Attributes:
        awaits_reset: The worlds in which the user's reset may have overwritten a shift since their `resample`.
        runs_on_device: Whether `resample` and `step` are kernels alone, so that a graph can capture them.
    """

    runs_on_device = False

    def __init__(self, executor: HostExecutor) -> None:
        self.executor, self.num_worlds = executor, executor.backend.num_worlds
        self.awaits_reset = np.zeros(self.num_worlds, dtype=bool)

    @contextmanager
    def on_host(self, what: str) -> Iterator[None]:
        """Return a context in which the executor's state can be read and changed. `what` names the call in errors."""
        yield

    def refuse_in_capture(self, what: str) -> None:
        """Raise `ShiftError` if a graph is being captured. `what` says why this call cannot be part of one."""
        return

    def resample(self, worlds: Any, seed: int | None, pins: Mapping[str, Any] | None, state: Any) -> None:
        """Begin new episodes."""
        chosen = positions_of(worlds, self.num_worlds)
        if len(chosen):
            self.executor.begin(chosen, None if seed is None else [seed + world for world in chosen.tolist()], pins)
            self.executor.write_state_now(chosen)
            self.awaits_reset[chosen] = True

    def after_reset(self, worlds: Any) -> None:
        """Write again what the user's reset has overwritten."""
        chosen = positions_of(worlds, self.num_worlds)
        chosen = chosen[self.awaits_reset[chosen] & self.executor.state.running[chosen]]
        if len(chosen):
            self.executor.forget_placements(chosen)
            self.executor.after_reset(chosen)
            self.awaits_reset[chosen] = False

    def step(self, worlds: Any) -> None:
        """Finish the last control step, and prepare the next one."""
        executor, chosen = self.executor, positions_of(worlds, self.num_worlds)
        clock = executor.state.clock
        if (clock.episodes < 0).all():
            raise nothing_drawn_error()
        chosen = chosen[executor.state.running[chosen]]
        if self.awaits_reset[chosen].any():
            executor.after_reset(chosen[self.awaits_reset[chosen]])
            self.awaits_reset[chosen] = False
        executor.between_steps(chosen, chosen[clock.steps[chosen] > 0])


def nothing_drawn_error() -> ShiftError:
    """Return the error for a step before the first episode."""
    return ShiftError("nothing has been drawn yet; call resample() before the first step()")


def to_host(values: Any) -> Any:
    """Copy a Torch tensor or a Warp array to NumPy, from any device. Anything else is returned as it is."""
    values = values.detach().cpu() if hasattr(values, "detach") else values
    return values.numpy() if hasattr(values, "numpy") else values


def positions_of(worlds: Any, num_worlds: int) -> Ints:
    """Turn positions or a mask into sorted, distinct positions. `None` means all worlds."""
    if worlds is None:
        return np.arange(num_worlds)
    given = np.atleast_1d(to_host(worlds))
    # Newton's masks have one more entry, for what belongs to no world.
    if given.dtype == bool and given.shape in [(num_worlds,), (num_worlds + hasattr(worlds, "numpy"),)]:
        return given[:num_worlds].nonzero()[0]
    is_valid = given.dtype.kind in "iu" and given.ndim == 1 and ((given >= 0) & (given < num_worlds)).all()
    if given.size and not is_valid:
        raise ShiftError(
            f"worlds must be positions from 0 to {num_worlds - 1}, or a mask of {num_worlds} booleans; got {worlds!r}"
        )
    return np.unique(given).astype(np.intp)
