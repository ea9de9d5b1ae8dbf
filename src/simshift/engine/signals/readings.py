"""What a digital sensor does to a signal: it rounds readings, and it loses some."""

import numpy as np

from simshift.core.arrays import Floats
from simshift.engine.arrays import ShiftState
from simshift.engine.signals.base import Channel, Moment, SignalShift, Task, view_for
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift


class Dropout(SignalShift):
    """Loses readings. The first observation of an episode always arrives."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Dropout)
        super().__init__(shift, task, "observation", view_for(shift, task, "observation"))
        self._params = shift.params
        self.warn_if_never_on()

    def new_state(self, num_worlds: int) -> ShiftState:
        return super().new_state(num_worlds).add(held=np.zeros((num_worlds, self.view.size)))

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        chances = self.noise(state, moment).uniform(self.view.size if self._params.per_feature else 1)
        is_lost = (chances < self._params.probability * self.strength(moment)) & (moment.steps > 0)[:, None]
        values = np.where(is_lost, state.held[moment.worlds] if self._params.fill == "hold" else 0.0, values)
        state.held[moment.worlds] = values
        return values


class Quantize(SignalShift):
    """Rounds to multiples of a step. The draw is that step, and a step of 0 changes nothing."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Quantize)
        channel: Channel = shift.spec.target  # type: ignore[assignment]
        view, step = view_for(shift, task, channel), np.array(shift.params.step, dtype=np.float64)
        super().__init__(shift, task, channel, view, view.fit(step, "step").reshape(view.shape) if step.ndim else step)
        self.warn_if_never_on()

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        steps = np.abs(state.draws[moment.worlds].reshape(len(values), -1) * self.strength(moment))
        divisors = np.where(steps > 0, steps, 1.0)
        return np.where(steps > 0, np.rint(values / divisors) * divisors, values)
