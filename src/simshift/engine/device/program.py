"""A plan as a fixed sequence of kernel launches, which neither allocates nor copies to the host."""

import warp as wp

from simshift.adapters.device.adapter import DeviceAdapter
from simshift.engine.device import clock as on
from simshift.engine.device.disturbances import DeviceKick, DeviceNoise, DevicePush
from simshift.engine.device.mirror import Mirror
from simshift.engine.device.parameters import DeviceParameter, why_host_only
from simshift.engine.driver import Driver
from simshift.engine.parameters import ParameterShift


def find_host_work(driver: Driver, adapter: DeviceAdapter) -> str | None:
    """Name the first shift that has no kernel, with the reason, or return `None`."""
    for active in driver.plan.parameters:
        if not isinstance(active, ParameterShift):
            return f"{active.shift.title} needs the host: colours are worked out there"
        reason = why_host_only(active)
        if reason is None and adapter.writer(active.selection) is None:
            reason = f"the model's fields for {active.selection.parameter.name!r} are worked out there"
        if reason:
            return f"{active.shift.title} needs the host: {reason}"
    return None


class Program:
    """What `Driver` does at a reset and before a step, for a plan in which `find_host_work` finds none."""

    def __init__(self, driver: Driver, adapter: DeviceAdapter) -> None:
        plan, self._adapter = driver.plan, adapter
        self.mirror = mirror = Mirror(driver, adapter.device)
        parameters = {
            active: DeviceParameter(active, writer, mirror)
            for active in plan.parameters
            if isinstance(active, ParameterShift) and (writer := adapter.writer(active.selection))
        }
        self._parameters = list(parameters.values())
        self._scheduled = [own for active, own in parameters.items() if active in plan.scheduled]
        self._rewritten = [own for active, own in parameters.items() if active in plan.rewritten]
        self._pushes = [DevicePush(active, adapter, mirror) for active in plan.pushes]
        self._perturbations: list[DeviceNoise | DeviceKick] = [
            *(DeviceNoise(active, adapter, mirror) for active in plan.noises),
            *(DeviceKick(active, adapter, mirror) for active in plan.kicks),
        ]
        self._disturbances: list[DevicePush | DeviceNoise | DeviceKick] = [*self._pushes, *self._perturbations]
        self._running, self._moved = (wp.zeros(adapter.num_worlds, dtype=wp.bool, device=adapter.device) for _ in "ab")

    def begin(self, mask: wp.array) -> None:
        """Begin new episodes: draw, write and refresh."""
        writers = [own.writer for own in self._parameters]
        self._adapter.check_capture(writers)
        self._launch(on.start_episodes, mask)
        for parameter in self._parameters:
            parameter.begin(mask)
        for disturbance in self._disturbances:
            disturbance.begin(mask)
        self._adapter.launch(writers, mask)
        self._deliver_pushes()

    def step(self, mask: wp.array) -> None:
        """Move the schedules on, and give the disturbances that are due."""
        writers = [own.writer for own in self._rewritten]
        self._adapter.check_capture(writers)
        self._launch(on.select_running, mask, self._running, self._moved)
        for scheduled in self._scheduled:
            scheduled.advance(self._running, self._moved)
        if self._scheduled:
            for rewritten in self._rewritten:
                rewritten.evaluate(self._moved)
            self._adapter.launch(writers, self._moved, only_if_changed=True)
        for disturbance in self._disturbances:
            disturbance.apply(self._running)
        self._deliver_pushes()
        if self._perturbations:
            self._adapter.deliver_changes()
        self._launch(on.tick, self._running)

    def _deliver_pushes(self) -> None:
        if self._pushes:
            self._adapter.disturbances.sum_pushes()
            self._adapter.deliver_pushes()

    def _launch(self, kernel: wp.Kernel, mask: wp.array, *more: wp.array) -> None:
        wp.launch(kernel, self._adapter.num_worlds, [mask, self.mirror.clock, *more], device=self._adapter.device)
