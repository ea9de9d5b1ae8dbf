"""Offsets, biases and relative noise, added to any signal."""

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.core.formulas import interpolate
from simshift.engine.arrays import ShiftState
from simshift.engine.clock import Clock
from simshift.engine.signals.base import Channel, Moment, SignalShift, Task, view_for
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning
from simshift.spec.schedule import extremes_of

# Beyond this many standard deviations a Gaussian is too rare to count as an effect.
MAX_DEVIATIONS = 5


class Additive(SignalShift):
    """Adds a term to the signal that the shift's target names."""

    def __init__(self, shift: Shift, task: Task, declared: Floats | None = None) -> None:
        channel: Channel = shift.spec.target  # type: ignore[assignment]
        super().__init__(shift, task, channel, view_for(shift, task, channel), declared)

    def warn_if_rounded_away(self, largest: Floats | float) -> None:
        """Warn if the term is too small to change an integer observation, such as an image."""
        extremes = extremes_of(self.shift.schedule)
        if self.view.is_integer and 0 < np.max(np.abs(largest)) * np.max(np.abs(extremes)) < 0.5:
            self.warnings.append(
                NoEffectWarning(
                    "the observation holds whole numbers, so this rounds away. Use its units: 0 to 255 for images"
                )
            )


class Offset(Additive):
    """A constant offset. The draw is that offset."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Offset)
        amount = np.array(shift.params.amount, dtype=np.float64)
        if amount.ndim:
            view = view_for(shift, task, shift.spec.target)  # type: ignore[arg-type]
            amount = view.fit(amount, "shift").reshape(view.shape)
        super().__init__(shift, task, amount)
        if not shift.params.model_fields_set & {"shift", "value"}:
            self.warnings.append(NoEffectWarning("the offset is 0 by default. Give 'shift'"))
        self.warn_if_never_on()
        self.warn_if_rounded_away(amount)

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        return values + state.draws[moment.worlds].reshape(len(values), -1) * self.strength(moment)


class Bias(Additive):
    """An offset for each feature that lasts an episode. The draw is those offsets."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Bias)
        super().__init__(shift, task, np.zeros(view_for(shift, task, "observation").shape))
        self._params = params = shift.params
        self.warn_if_never_on()
        self.warn_if_rounded_away(MAX_DEVIATIONS * params.sigma or max(-params.low, params.high))

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        stream, params, size = clock.stream(self.shift, worlds), self._params, self.view.size
        if params.sigma:
            return (params.sigma * stream.normal(size)).reshape(len(worlds), *self.draw_shape)
        return interpolate(params.low, params.high, stream.uniform(size)).reshape(len(worlds), *self.draw_shape)

    apply = Offset.apply


class RelativeNoise(Additive):
    """Noise in proportion to each feature's standard deviation.

    The deviation is `ref_std` if that is given. Otherwise it is estimated from all observations of the world so far.
    """

    def __init__(self, shift: Shift, task: Task) -> None:
        super().__init__(shift, task)
        assert isinstance(shift.params, modes.Relative)
        self._share = shift.params.frac
        self._spread = None if shift.params.ref_std is None else self.view.fit(shift.params.ref_std, "ref_std")
        self.warn_if_never_on()

    def new_state(self, num_worlds: int) -> ShiftState:
        state, shape = super().new_state(num_worlds), (num_worlds, self.view.size if self._spread is None else 0)
        # All features share one count until a feature is infinite or NaN.
        state.growing = ("counts",)
        return state.add(counts=np.zeros((num_worlds, 1)), means=np.zeros(shape), squares=np.zeros(shape))

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        spread = self._running_spread(state, values, moment.worlds) if self._spread is None else self._spread
        return values + self.noise(state, moment).normal(self.view.size) * self._share * spread * self.strength(moment)

    def _running_spread(self, state: ShiftState, values: Floats, worlds: Ints) -> Floats:
        """Update and return each feature's standard deviation, by Welford's method. Only finite values count."""
        finite = np.isfinite(values)
        if finite.all():
            state.counts[worlds] += 1
        else:
            if state.counts.shape != state.means.shape:
                state.counts = state.counts.repeat(self.view.size, axis=1)
            state.counts[worlds] += finite
            values = np.where(finite, values, state.means[worlds])
        deviation = values - state.means[worlds]
        state.means[worlds] += deviation / np.maximum(state.counts[worlds], 1)
        state.squares[worlds] += deviation * (values - state.means[worlds])
        return np.sqrt(state.squares[worlds] / np.maximum(state.counts[worlds] - 1, 1))
