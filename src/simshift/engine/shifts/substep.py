"""The latency mode `substep`: control steps of random length."""

import numpy as np

from simshift.backends.capabilities import Substeps
from simshift.backends.protocols import Backend
from simshift.core.arrays import Floats, Ints
from simshift.core.formulas import interpolate
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.clock import Clock
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.params import Substep


class SubstepShift(BoundShift):
    """Lengthens each control step by an exponentially distributed time. The draw is that time's rate, in 1/s.

    Attributes:
        nominal_count: The number of physics steps in a control step without this shift.
        timestep: The selection of the physics timestep, which another shift may change.
    """

    def __init__(self, shift: Shift, backend: Backend) -> None:
        super().__init__(shift)
        assert isinstance(shift.params, Substep)
        self._params = shift.params
        self.substeps: Substeps = backend.require("substeps")
        self.nominal_count, self.timestep = self.substeps.substeps(), backend.select("timestep")
        if self._params.dt0 is None:
            self.warn_if_never_on()

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        u = clock.stream(self.shift, worlds).uniform(1)[:, 0]
        return interpolate(self._params.lambda_low, self._params.lambda_high, u)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if (pins <= 0).any():
            raise ShiftError("the pinned value is a rate, and must be above 0")

    def added_time(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        """Return the seconds that are added to the coming control step."""
        u = clock.stream(self.shift, worlds).at(clock.steps[worlds]).uniform(1, substream=1)[:, 0]
        return clock.multiplier(self.shift.schedule, worlds) * (-np.log(u) / state.draws[worlds])

    def counts(self, state: ShiftState, clock: Clock, worlds: Ints, timesteps: Floats) -> Ints:
        """Return the number of physics steps in the coming control step."""
        base_time = self.nominal_count * timesteps if self._params.dt0 is None else self._params.dt0
        return np.maximum(1, np.rint((base_time + self.added_time(state, clock, worlds)) / timesteps)).astype(np.intp)
