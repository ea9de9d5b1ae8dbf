"""The engine's state on the device, and its way to the host's copy and back."""

from typing import Any

import warp as wp

from simshift.engine.device.clock import DeviceClock
from simshift.engine.episodes import Episodes


class Mirror:
    """Device copies of arrays that the host's objects hold. Kernels move them on; their addresses never change."""

    def __init__(self, episodes: Episodes, device: Any) -> None:
        self.device = device
        self._pairs: list[tuple[Any, str, wp.array]] = []
        self.clock = DeviceClock()
        for name in episodes.clock.STATE:
            setattr(self.clock, name, self.add(episodes.clock, name))
        self.clock.running = self.add(episodes, "running")

    def add(self, holder: Any, name: str, *, columns: bool = False, array: wp.array | None = None) -> wp.array:
        """Mirror an attribute in `array`, or else in a new one: as (worlds, all else) with `columns`."""
        if array is None:
            host = getattr(holder, name)
            array = wp.array(host.reshape(len(host), -1) if columns else host, device=self.device)
        self._pairs.append((holder, name, array))
        return array

    def pull(self) -> None:
        """Bring the host's arrays up to date."""
        for holder, name, array in self._pairs:
            host = getattr(holder, name)
            host[...] = array.numpy().reshape(host.shape)

    def push(self) -> None:
        """Bring the device's arrays up to date."""
        for holder, name, array in self._pairs:
            host = getattr(holder, name)
            array.assign(host.reshape(len(host), -1) if array.ndim == 2 else host)
