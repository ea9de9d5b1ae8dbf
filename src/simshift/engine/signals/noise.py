"""The modes `gauss` and `uniform`: noise that is added to any signal, or multiplies it."""

from typing import Any

import numpy as np

from simshift.engine.clock import Clock
from simshift.engine.signals.additive import RARE, Additive
from simshift.engine.signals.base import Moment, Task
from simshift.engine.streams import Stream, sequence_stream
from simshift.spec import signal_params as modes
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift

_CHANCE_LANE = 1


class Noise(Additive):
    """Noise that is new at each step, and perhaps a correlated part that is held.

    With such a part, the draw is two numbers of noise sequences: that of the steps, and that of the held part.
    Each part is kept as its start (a Gaussian's mean, a range's low end) and its spread. The start is counted
    from the noise that changes nothing, so a factor is 1 plus a term.
    """

    def __init__(self, shift: Shift, task: Task) -> None:
        super().__init__(shift, task)
        self._read_params()
        params = self._params
        if self._held:
            self.draw_shape, self.draws = (2,), np.full((task.num_worlds, 2), np.nan)
            self.drawn_in_episode, self.drawn_at_step = np.zeros((2, task.num_worlds), dtype=np.int64)
            self.STATE = ("draws", "drawn_in_episode", "drawn_at_step")
        parts = [part for part in (self._white, self._held) if part]
        if not (self._mean_stays and any(start.any() for start, _ in parts)):
            self.warn_if_never_on()
        if self._held and params.scheduled == "range" and shift.schedule and shift.schedule.varies_by_episode_step:
            self.warn_of_frozen_schedule("use clock: training")
        if not self._scales:
            ends = [np.abs(a) + RARE * b if self._is_gauss else np.maximum(-a, a + b) for a, b in parts]
            self.warn_if_rounded_away(np.sum(ends, axis=0))

    def _read_params(self) -> None:
        params = self.shift.params
        assert isinstance(params, modes.Gauss | modes.Uniform)
        self._params, self._scales = params, params.operation == "scale"
        self._is_gauss = isinstance(params, modes.Gauss)
        self._white = self._part(params)
        self._held = params.correlated and self._part(params.correlated)
        # A Gaussian's mean stays as it is, unless the schedule acts on the range.
        self._mean_stays = self._is_gauss and params.scheduled == "value"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An earlier release kept these under other names.
        self._read_params()

    def _part(
        self, part: modes.Gauss | modes.Uniform | modes.CorrelatedGauss | modes.CorrelatedUniform
    ) -> tuple[Floats, Floats]:
        fit, neutral = self.view.fit, float(self._scales)
        if isinstance(part, modes.Gauss | modes.CorrelatedGauss):
            return fit(neutral if part.mu is None else part.mu, "mu") - neutral, fit(part.sigma, "sigma")
        low, high = part.bounds if isinstance(part, modes.Uniform) else (part.low, part.high)
        return fit(low, "low") - neutral, fit(high, "high") - fit(low, "low")

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        sequences = super().draw(clock, worlds)
        if self._params.correlated is None:
            return sequences
        clock.renew(self._params.correlated.resample, worlds, self.drawn_in_episode, self.drawn_at_step)
        held = clock.stream(self.shift, worlds, self.drawn_in_episode[worlds]).at(1).sequence_numbers()
        return np.stack([sequences, held], axis=1)

    def __call__(self, values: Floats, moment: Moment) -> Floats:
        draws, strength = self.draws[moment.worlds], self.strength(moment)
        stream = sequence_stream(draws[:, 0] if self._held else draws, moment.steps)
        numbers = self._numbers(stream)
        if self._params.probability < 1:
            spared = stream.uniform(1, _CHANCE_LANE) >= self._params.probability
            numbers = np.where(spared, 0.0 if self._is_gauss else 0.5, numbers)
        values = self._apply(values, self._white, numbers, strength)
        if not self._held:
            return values
        if self._params.scheduled == "range" and self.shift.schedule:
            strength = self.shift.schedule.at_reset(self.drawn_at_step[moment.worlds])[:, None]
        return self._apply(values, self._held, self._numbers(sequence_stream(draws[:, 1], 0)), strength)

    def _numbers(self, stream: Stream) -> Floats:
        return stream.normal(self.view.size) if self._is_gauss else stream.uniform(self.view.size)

    def _apply(self, values: Floats, part: tuple[Floats, Floats], numbers: Floats, strength: Floats) -> Floats:
        start, spread = part
        term = start + spread * strength * numbers if self._mean_stays else (start + spread * numbers) * strength
        # A factor of 0 or less would turn an infinite value into NaN, or reverse it.
        return values * np.where(np.isinf(values), 1.0, 1 + term) if self._scales else values + term
