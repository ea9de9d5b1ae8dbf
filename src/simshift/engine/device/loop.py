"""`Randomizer`'s calls on a simulator on Warp: kernels wherever they can do it, and otherwise the host."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import warp as wp

from simshift.adapters.device.adapter import DeviceAdapter
from simshift.adapters.device.arrays import refuse_in_capture
from simshift.engine.device.program import Program, find_host_work
from simshift.engine.driver import Driver
from simshift.engine.loop import Loop
from simshift.spec.arrays import Ints
from simshift.spec.errors import ShiftError

_SPLIT = "Give that shift to a second Randomizer, and call that one outside the capture"


class DeviceLoop(Loop):
    """While there is a program, the device holds the engine's state, and the host borrows it for what is rare."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        assert isinstance(driver.adapter, DeviceAdapter)
        self._adapter, self._device = driver.adapter, driver.adapter.device
        refuse_in_capture(self._device, "building a Randomizer needs the host")
        self._host_work = find_host_work(driver, self._adapter)
        self._program = None if self._host_work else Program(driver, self._adapter)
        self._everywhere, self._uploaded = (self._adapter.mask_of(self.positions(None)) for _ in range(2))
        self._disturbs = bool(driver.plan.pushes or driver.plan.kicks or driver.plan.noises)
        self._has_begun = False

    @contextmanager
    def on_host(self, what: str) -> Iterator[None]:
        refuse_in_capture(self._device, f"{what} needs the host")
        self._adapter.overflows.warn_once()
        if self._program:
            self._program.mirror.pull()
        try:
            yield
        finally:
            self._has_begun |= bool((self.driver.clock.episodes >= 0).any())
            if self._program:
                self._program.mirror.push()

    def resample(self, worlds: Any, seed: int | None, pins: Mapping[str, Any] | None, state: Any) -> None:
        mask = self._mask(worlds)
        if self._program and seed is None and not (pins or self.driver.sampler or self.driver.upcoming):
            self._program.begin(mask)
            self._has_begun = True
        else:
            self._refuse_host_work()
            with self.on_host("a resample with a seed, pins or external samples"):
                if isinstance(pins, Mapping):
                    pins = {label: _on_host(values) for label, values in pins.items()}
                super().resample(worlds, seed, pins, None)
            # The program could not look for what the user's reset overwrites, so this call does not either.
            self.unsettled &= self._program is None
        self._adapter.restart(mask, state)

    def after_reset(self, worlds: Any) -> None:
        if not self._program:
            self._refuse_host_work()
            super().after_reset(worlds)

    def step(self, worlds: Any) -> None:
        if not self._program:
            self._refuse_host_work()
            super().step(worlds)
        # A graph of steps may be captured before the first resample runs.
        elif self._has_begun or self._device.is_capturing:
            self._program.step(self._mask(worlds))
        else:
            raise self.nothing_drawn()
        if self._disturbs:
            self._adapter.check_delivery()

    def _refuse_host_work(self) -> None:
        if self._host_work:
            refuse_in_capture(self._device, self._host_work, _SPLIT)

    def positions(self, worlds: Any) -> Ints:
        given = _on_host(worlds)
        # Newton's masks have one more entry, for what belongs to no world.
        is_longer = given is not worlds and given.dtype == bool and given.shape == (self.num_worlds + 1,)
        return super().positions(given[:-1] if is_longer else given)

    def _mask(self, worlds: Any) -> wp.array:
        if worlds is None:
            return self._everywhere
        if str(getattr(worlds, "dtype", "")) == "torch.bool" and str(worlds.device) == self._device.alias:
            # A view, not a copy, so a graph sees what the tensor holds at each launch.
            worlds = wp.from_torch(worlds)
        if not isinstance(worlds, wp.array):
            remedy = "Pass a Warp array of booleans, or such a tensor on this device, and fill it before each launch"
            refuse_in_capture(self._device, "worlds that are given as positions or on the host are uploaded", remedy)
            return self._adapter.mask_of(self.positions(worlds), self._uploaded)
        lengths = ((self.num_worlds,), (self.num_worlds + 1,))
        if worlds.dtype != wp.bool or worlds.shape not in lengths or worlds.device != self._device:
            raise ShiftError(
                f"a mask must be a Warp array of {self.num_worlds} wp.bool (or one more, as Newton's) on "
                f"{self._device}; got {worlds.dtype.__name__} of shape {worlds.shape} on {worlds.device}"
            )
        return worlds


def _on_host(values: Any) -> Any:
    """Copy a Torch tensor or a Warp array to NumPy, from whatever device. Anything else stays as it is."""
    values = values.detach().cpu() if hasattr(values, "detach") else values
    return values.numpy() if hasattr(values, "numpy") else values
