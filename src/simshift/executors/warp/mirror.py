"""Keeps a copy of the engine's state on the device."""

from typing import Any

import warp as wp

from simshift.engine.arrays import Arrays
from simshift.engine.state import State
from simshift.executors.warp.clock import DeviceClock


class Mirror:
    """Device copies of the state's arrays. Kernels update them in place, so a captured graph stays valid."""

    def __init__(self, state: State, device: Any) -> None:
        self.device = device
        self._pairs: list[tuple[Arrays, str, wp.array]] = []
        self.clock = DeviceClock()
        for name in state.clock.names:
            setattr(self.clock, name, self.add(state.clock, name))
        self.clock.running = self.add(state, "running")

    def add(self, part: Arrays, name: str, *, columns: bool = False, array: wp.array | None = None) -> wp.array:
        """Mirror one array in `array`, or else in a new one. With `columns`, all axes but the first become one."""
        if array is None:
            host = getattr(part, name)
            array = wp.array(host.reshape(len(host), -1) if columns else host, device=self.device)
        self._pairs.append((part, name, array))
        return array

    def pull(self) -> None:
        """Bring the host's arrays up to date."""
        for part, name, array in self._pairs:
            host = getattr(part, name)
            host[...] = array.numpy().reshape(host.shape)

    def push(self) -> None:
        """Bring the device's arrays up to date."""
        for part, name, array in self._pairs:
            host = getattr(part, name)
            array.assign(host.reshape(len(host), -1) if array.ndim == 2 else host)
