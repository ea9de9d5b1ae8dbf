"""The signal modes `gauss` and `uniform`: noise that is added to a signal, or multiplies it."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.core.streams import Stream, sequence_stream
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import draw_records
from simshift.engine.clock import Clock
from simshift.engine.signals.base import Moment, Task
from simshift.engine.signals.offsets import MAX_DEVIATIONS, Additive
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift

# The substream that decides, under `probability`, whether a step has noise.
_CHANCE_SUBSTREAM = 1


class Term(NamedTuple):
    """Noise as `start + spread * number`, for a standard random number. A factor is 1 plus this term."""

    start: Floats
    spread: Floats


class Noise(Additive):
    """Noise that is new at each step. It may also have a correlated part, which is constant for whole episodes.

    With a correlated part, the draw is a pair of noise sequence numbers. The first is for the noise of the steps,
    and the second is for the correlated part.
    """

    # The standard random number that is used in a step without noise.
    _quiet_number: float
    # Whether the schedule leaves the term's start as it is.
    _keeps_start = False

    def __init__(self, shift: Shift, task: Task) -> None:
        super().__init__(shift, task)
        params = shift.params
        assert isinstance(params, modes.Gauss | modes.Uniform)
        self._params, self._scales = params, params.operation == "scale"
        self._white = self._term(params)
        self._held = params.correlated and self._term(params.correlated)
        self.draw_shape = (2,) if self._held else ()
        terms = [term for term in (self._white, self._held) if term]
        if not (self._keeps_start and any(term.start.any() for term in terms)):
            self.warn_if_never_on()
        if self._held and params.scheduled == "range" and shift.schedule and shift.schedule.varies_by_episode_step:
            self.warn_of_frozen_schedule("use clock: training")
        if not self._scales:
            self.warn_if_rounded_away(np.sum([self._largest(term) for term in terms], axis=0))

    @abstractmethod
    def _term(self, keys: Any) -> Term:
        """Return the term that `keys` declares, for the noise of the steps or for the correlated part."""

    @abstractmethod
    def _numbers(self, stream: Stream) -> Floats:
        """Return a standard random number for each world and feature."""

    @abstractmethod
    def _largest(self, term: Term) -> Floats:
        """Return the largest size that a term has in practice."""

    def new_state(self, num_worlds: int) -> ShiftState:
        return super().new_state(num_worlds).add(**draw_records(num_worlds) if self._held else {})

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        sequences = super().draw(state, clock, worlds)
        if self._params.correlated is None:
            return sequences
        clock.renew_draws(self._params.correlated.resample, worlds, state)
        held = clock.stream(self.shift, worlds, state.drawn_in_episode[worlds]).at(1).whole_numbers()
        return np.stack([sequences, held], axis=1)

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        draws, strength = state.draws[moment.worlds], self.strength(moment)
        stream = sequence_stream(draws[:, 0] if self._held else draws, moment.steps)
        numbers = self._numbers(stream)
        if self._params.probability < 1:
            is_quiet = stream.uniform(1, _CHANCE_SUBSTREAM) >= self._params.probability
            numbers = np.where(is_quiet, self._quiet_number, numbers)
        values = self._with_term(values, self._white, numbers, strength)
        if not self._held:
            return values
        if self._params.scheduled == "range" and self.shift.schedule:
            strength = self.shift.schedule.at_reset(state.drawn_at_step[moment.worlds])[:, None]
        return self._with_term(values, self._held, self._numbers(sequence_stream(draws[:, 1], 0)), strength)

    def _with_term(self, values: Floats, term: Term, numbers: Floats, strength: Floats) -> Floats:
        start, spread = term
        noise = start + spread * strength * numbers if self._keeps_start else (start + spread * numbers) * strength
        # A factor of 0 or less would turn an infinite value into NaN, or change its sign.
        return values * np.where(np.isinf(values), 1.0, 1 + noise) if self._scales else values + noise


class GaussNoise(Noise):
    """The term's start is the mean, and its spread is the standard deviation."""

    _quiet_number = 0.0

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Gauss)
        self._keeps_start = shift.params.scheduled == "value"
        super().__init__(shift, task)

    def _term(self, keys: modes.Gauss | modes.CorrelatedGauss) -> Term:
        fit, neutral = self.view.fit, float(self._scales)
        return Term(fit(neutral if keys.mu is None else keys.mu, "mu") - neutral, fit(keys.sigma, "sigma"))

    def _numbers(self, stream: Stream) -> Floats:
        return stream.normal(self.view.size)

    def _largest(self, term: Term) -> Floats:
        return np.abs(term.start) + MAX_DEVIATIONS * term.spread


class UniformNoise(Noise):
    """The term's start is the low end of the range, and its spread is the width."""

    _quiet_number = 0.5

    def _term(self, keys: modes.Uniform | modes.CorrelatedUniform) -> Term:
        low, high = keys.bounds if isinstance(keys, modes.Uniform) else (keys.low, keys.high)
        lows = self.view.fit(low, "low")
        return Term(lows - float(self._scales), self.view.fit(high, "high") - lows)

    def _numbers(self, stream: Stream) -> Floats:
        return stream.uniform(self.view.size)

    def _largest(self, term: Term) -> Floats:
        return np.maximum(-term.start, term.start + term.spread)
