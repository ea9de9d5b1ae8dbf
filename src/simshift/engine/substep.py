"""`latency substep`: control steps of random length."""

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.params import Substep


class SubstepShift(ActiveShift):
    """Lengthens each control step by an exponential time. The draw is that time's rate, in 1/s."""

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter.num_worlds)
        assert isinstance(shift.params, Substep)
        self._params, self._adapter = shift.params, adapter
        adapter.require("set_substeps")
        self._nominal = adapter.substeps()
        self._timestep = adapter.select("timestep")
        if self._params.dt0 is None:
            self.warn_if_never_on()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        low, high = self._params.lambda_low, self._params.lambda_high
        return low + (high - low) * clock.stream(self.shift, worlds).uniform(1)[:, 0]

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if (pins <= 0).any():
            raise ShiftError("the pinned value is a rate, and must be above 0")

    def apply(self, clock: Clock, worlds: Ints) -> None:
        """Set the number of physics steps in the coming control step."""
        timestep = self._adapter.read_selection(worlds, self._timestep)[:, 0, 0]
        wait = (
            -np.log(clock.stream(self.shift, worlds).at(clock.steps[worlds]).uniform(1, lane=1)[:, 0])
            / self.draws[worlds]
        )
        least = self._nominal * timestep if self._params.dt0 is None else self._params.dt0
        duration = least + clock.multiplier(self.shift.schedule, worlds) * wait
        self._adapter.set_substeps(worlds, np.maximum(1, np.rint(duration / timestep)).astype(np.intp))

    def release(self, worlds: Ints) -> None:
        """Return to the nominal number."""
        self._adapter.set_substeps(worlds, np.full(len(worlds), self._nominal))
