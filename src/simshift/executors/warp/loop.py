"""Carries out the calls of a `Randomizer` on a simulator on Warp: with kernels where possible, else on the host."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import warp as wp

from simshift.backends.warp.arrays import refuse_in_capture
from simshift.backends.warp.backend import WarpBackend
from simshift.executors.host.executor import HostExecutor
from simshift.executors.host.loop import ManualLoop, nothing_drawn_error, positions_of, to_host
from simshift.executors.warp.executor import WarpExecutor, find_host_work
from simshift.spec.errors import ShiftError

_SPLIT = "Give that shift to a second Randomizer, and call that one outside the capture"


class WarpLoop(ManualLoop):
    """If all shifts have kernels, the device holds the state. It is copied to the host only for rare calls."""

    def __init__(self, executor: HostExecutor) -> None:
        super().__init__(executor)
        self._backend: WarpBackend = executor.backend.scatter
        self._device, plan = self._backend.device, executor.plan
        self.refuse_in_capture("building a Randomizer needs the host")
        self._host_work = find_host_work(plan, self._backend)
        self._kernels = None if self._host_work else WarpExecutor(plan, executor.state, self._backend)
        self.runs_on_device = self._kernels is not None
        self._everywhere, self._uploaded = (self._backend.mask_of(np.arange(self.num_worlds)) for _ in range(2))
        self._disturbs = bool(plan.pushes or plan.kicks or plan.noises)
        self._has_begun = False

    def refuse_in_capture(self, what: str) -> None:
        refuse_in_capture(self._device, what)

    @contextmanager
    def on_host(self, what: str) -> Iterator[None]:
        self.refuse_in_capture(f"{what} needs the host")
        self._backend.overflows.warn_once()
        if self._kernels:
            self._kernels.mirror.pull()
        try:
            yield
        finally:
            self._has_begun |= bool((self.executor.state.clock.episodes >= 0).any())
            if self._kernels:
                self._kernels.mirror.push()

    def resample(self, worlds: Any, seed: int | None, pins: Mapping[str, Any] | None, state: Any) -> None:
        mask = self._mask(worlds)
        if self._kernels and seed is None and not (pins or self.executor.has_sources):
            self._kernels.resample(mask)
            self._has_begun = True
        else:
            self._refuse_host_work()
            with self.on_host("a resample with a seed, pins or external samples"):
                if isinstance(pins, Mapping):
                    pins = {label: to_host(values) for label, values in pins.items()}
                super().resample(worlds, seed, pins, None)
            # The kernels cannot look for what the user's reset overwrites. This call must behave the same.
            self.awaits_reset &= self._kernels is None
        self._backend.restart(mask, state)

    def after_reset(self, worlds: Any) -> None:
        if not self._kernels:
            self._refuse_host_work()
            super().after_reset(worlds)

    def step(self, worlds: Any) -> None:
        if not self._kernels:
            self._refuse_host_work()
            super().step(worlds)
        # A graph of steps may be captured before the first resample runs.
        elif self._has_begun or self._device.is_capturing:
            self._kernels.step(self._mask(worlds))
        else:
            raise nothing_drawn_error()
        if self._disturbs:
            self._backend.check_delivery()

    def _refuse_host_work(self) -> None:
        if self._host_work:
            refuse_in_capture(self._device, self._host_work, _SPLIT)

    def _mask(self, worlds: Any) -> wp.array:
        if worlds is None:
            return self._everywhere
        if str(getattr(worlds, "dtype", "")) == "torch.bool" and str(worlds.device) == self._device.alias:
            # This is a view, so a graph sees what the tensor holds at each launch.
            worlds = wp.from_torch(worlds)
        if not isinstance(worlds, wp.array):
            remedy = "Pass a Warp array of booleans, or such a tensor on this device, and fill it before each launch"
            refuse_in_capture(self._device, "worlds that are given as positions or on the host are uploaded", remedy)
            return self._backend.mask_of(positions_of(worlds, self.num_worlds), self._uploaded)
        lengths = ((self.num_worlds,), (self.num_worlds + 1,))
        if worlds.dtype != wp.bool or worlds.shape not in lengths or worlds.device != self._device:
            raise ShiftError(
                f"a mask must be a Warp array of {self.num_worlds} wp.bool (or one more, as Newton's) on "
                f"{self._device}; got {worlds.dtype.__name__} of shape {worlds.shape} on {worlds.device}"
            )
        return worlds
