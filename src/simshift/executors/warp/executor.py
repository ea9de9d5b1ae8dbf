"""Runs a plan as a fixed sequence of kernel launches. It neither allocates memory nor copies to the host."""

from collections.abc import Sequence
from typing import Any

import warp as wp

from simshift.backends.warp.backend import WarpBackend
from simshift.engine.plan import Plan
from simshift.engine.shifts.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.state import State
from simshift.executors.base import Executor
from simshift.executors.warp import clock
from simshift.executors.warp.disturbances import DeviceKick, DeviceNoise, DevicePush
from simshift.executors.warp.mirror import Mirror
from simshift.executors.warp.parameters import DeviceParameter, why_host_only


def find_host_work(plan: Plan, backend: WarpBackend) -> str | None:
    """Name the first shift that has no kernel, and give the reason. Return `None` if all have kernels."""
    for bound in plan.parameters:
        if not isinstance(bound, ParameterShift):
            return f"{bound.shift.title} needs the host: colours are computed there"
        reason = why_host_only(bound)
        if reason is None and backend.writer(bound.selection) is None:
            reason = f"the model's fields for {bound.selection.parameter.name!r} are computed there"
        if reason:
            return f"{bound.shift.title} needs the host: {reason}"
    return None


class WarpExecutor(Executor[wp.array]):
    """Runs a plan in which `find_host_work` finds nothing. Worlds are masks, and there are no seeds and no sources.

    Kernels collect the disturbances, and the simulator receives them all at the end of `resample` or `step`.
    """

    def __init__(self, plan: Plan, state: State, backend: WarpBackend) -> None:
        self.plan, self._backend, states = plan, backend, state.shifts
        self.mirror = mirror = Mirror(state, backend.device)
        self._parameters: dict[Any, DeviceParameter] = {
            bound: DeviceParameter(bound, states[bound], writer, mirror)
            for bound in plan.parameters
            if isinstance(bound, ParameterShift) and (writer := backend.writer(bound.selection))
        }
        self._pushes = {push: DevicePush(push, states[push], mirror, backend.disturbances) for push in plan.pushes}
        self._kicks = {kick: DeviceKick(kick, states[kick], mirror, backend.disturbances) for kick in plan.kicks}
        self._noises = {noise: DeviceNoise(noise, states[noise], mirror, backend.disturbances) for noise in plan.noises}
        self._writers = [parameter.writer for parameter in self._parameters.values()]
        self._rewriters = [self._parameters[bound].writer for bound in plan.rewritten]
        self._running, self._have_stepped, self._changed = (
            wp.zeros(backend.num_worlds, dtype=wp.bool, device=backend.device) for _ in range(3)
        )

    def resample(self, mask: wp.array) -> None:
        """Begin new episodes."""
        self._backend.check_capture(self._writers)
        self.begin(mask)
        self._deliver_pushes()

    def step(self, mask: wp.array) -> None:
        """Finish the last control step, and prepare the next one."""
        self._backend.check_capture(self._rewriters)
        self._launch(clock.select_running, mask, self._running, self._have_stepped, self._changed)
        self.between_steps(self._running, self._have_stepped)
        self._deliver_pushes()
        if self._kicks or self._noises:
            self._backend.deliver_changes()

    def tick(self, worlds: wp.array) -> None:
        self._launch(clock.tick, worlds)

    def _draw(self, worlds: wp.array, seeds: Sequence[int | None] | None, pins: Any) -> None:
        self._launch(clock.start_episodes, worlds)
        for shifts in (self._parameters, self._pushes, self._kicks, self._noises):
            for kernels in shifts.values():
                kernels.draw(worlds)

    def _write_model(self, worlds: wp.array) -> None:
        for parameter in self._parameters.values():
            parameter.evaluate(worlds)
        self._backend.launch(self._writers, worlds)

    def _advance_schedules(self, worlds: wp.array) -> None:
        for bound in self.plan.scheduled:
            self._parameters[bound].advance(worlds, self._changed)
        for bound in self.plan.rewritten:
            self._parameters[bound].evaluate(self._changed)
        self._backend.launch(self._rewriters, self._changed, only_if_changed=True)

    def _push(self, push: PushShift, worlds: wp.array) -> None:
        self._pushes[push].apply(worlds)

    def _end_push(self, push: PushShift, worlds: wp.array) -> None:
        self._pushes[push].end(worlds)

    def _kick(self, kick: KickShift, worlds: wp.array) -> None:
        self._kicks[kick].apply(worlds)

    def _add_noise(self, noise: StateNoiseShift, worlds: wp.array) -> None:
        self._noises[noise].apply(worlds)

    def _deliver_pushes(self) -> None:
        if self._pushes:
            self._backend.disturbances.sum_pushes()
            self._backend.deliver_pushes()

    def _launch(self, kernel: wp.Kernel, mask: wp.array, *more: wp.array) -> None:
        wp.launch(kernel, self._backend.num_worlds, [mask, self.mirror.clock, *more], device=self._backend.device)
