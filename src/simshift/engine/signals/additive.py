"""Offsets, biases and relative noise, added to any signal."""

from importlib import import_module

import numpy as np

from simshift.engine.clock import Clock
from simshift.engine.signals.base import Channel, Moment, SignalShift, Task, view_for
from simshift.spec import signal_params as modes
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning
from simshift.spec.schedule import extremes_of

# Beyond this many standard deviations a Gaussian is too rare to count as an effect.
RARE = 5


class Additive(SignalShift):
    """Adds a term to the signal that the shift's target names."""

    def __init__(self, shift: Shift, task: Task, declared: Floats | None = None) -> None:
        channel: Channel = shift.spec.target  # type: ignore[assignment]
        super().__init__(shift, task, channel, view_for(shift, task, channel), declared)

    def warn_if_rounded_away(self, largest: Floats | float) -> None:
        """Note a term that cannot move an integer observation, such as an image."""
        extremes = extremes_of(self.shift.schedule)
        if self.view.is_integer and 0 < np.max(np.abs(largest)) * np.max(np.abs(extremes)) < 0.5:
            self.warnings.append(
                NoEffectWarning(
                    "the observation holds whole numbers, so this rounds away. Use its units: 0 to 255 for images"
                )
            )


def __getattr__(name: str) -> type:
    # Pickles from an earlier release name these.
    if name in ("GaussNoise", "UniformNoise"):
        return import_module(f"{__package__}.noise").Noise
    raise AttributeError(name)


class Offset(Additive):
    """The draw is the offset."""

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

    def __call__(self, values: Floats, moment: Moment) -> Floats:
        return values + self.draws[moment.worlds].reshape(len(values), -1) * self.strength(moment)


class Bias(Additive):
    """An offset for each feature that lasts an episode. The draw is those offsets."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Bias)
        super().__init__(shift, task, np.zeros(view_for(shift, task, "observation").shape))
        self._params = params = shift.params
        self.warn_if_never_on()
        self.warn_if_rounded_away(RARE * params.sigma or max(-params.low, params.high))

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        stream, params, size = clock.stream(self.shift, worlds), self._params, self.view.size
        if params.sigma:
            return (params.sigma * stream.normal(size)).reshape(len(worlds), *self.draw_shape)
        return (params.low + (params.high - params.low) * stream.uniform(size)).reshape(len(worlds), *self.draw_shape)

    __call__ = Offset.__call__


class RelativeNoise(Additive):
    """Noise in proportion to each feature's spread: a given one, or that of all the world has observed."""

    STATE = ("draws", "counts", "means", "squares")
    # One count serves all features until one of them has been infinite or NaN.
    RESIZABLE = ("counts",)

    def __init__(self, shift: Shift, task: Task) -> None:
        super().__init__(shift, task)
        assert isinstance(shift.params, modes.Relative)
        self._share = shift.params.frac
        self._spread = None if shift.params.ref_std is None else self.view.fit(shift.params.ref_std, "ref_std")
        self.counts = np.zeros((task.num_worlds, 1))
        self.means, self.squares = (
            np.zeros((task.num_worlds, self.view.size if self._spread is None else 0)) for _ in range(2)
        )
        self.warn_if_never_on()

    def __call__(self, values: Floats, moment: Moment) -> Floats:
        spread = self._running_spread(values, moment.worlds) if self._spread is None else self._spread
        return values + self.noise(moment).normal(self.view.size) * self._share * spread * self.strength(moment)

    def _running_spread(self, values: Floats, worlds: Ints) -> Floats:
        """Welford's update, over each feature's finite values."""
        finite = np.isfinite(values)
        if finite.all():
            self.counts[worlds] += 1
        else:
            if self.counts.shape != self.means.shape:
                self.counts = self.counts.repeat(self.view.size, axis=1)
            self.counts[worlds] += finite
            values = np.where(finite, values, self.means[worlds])
        surprise = values - self.means[worlds]
        self.means[worlds] += surprise / np.maximum(self.counts[worlds], 1)
        self.squares[worlds] += surprise * (values - self.means[worlds])
        return np.sqrt(self.squares[worlds] / np.maximum(self.counts[worlds] - 1, 1))
