"""The shifts that act on the state during an episode: pushes, kicks and state noise."""

from typing import Any

import numpy as np

from simshift.backends.capabilities import Kicks, Noise, Pushes, StateNoise
from simshift.backends.protocols import Backend
from simshift.backends.selection import Selection
from simshift.core import formulas
from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.streams import Stream, sequence_stream, whole_number_below
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift, check_sequence_pins, check_whole_pins
from simshift.engine.clock import Clock
from simshift.spec import params as modes
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, UnsupportedError

_AXES = {"random_xy": [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], "random_x": [[1.0, 0.0, 0.0]]}
# The substreams of each disturbance. Substream 0 gives the step of the first one.
DIRECTION_SUBSTREAM, SIZE_SUBSTREAM, JITTER_SUBSTREAM = 1, 2, 3


class Disturbance(BoundShift):
    """Acts on some bodies at regular intervals. The draw is the step at which it first acts in the episode.

    Attributes:
        interval: The number of steps from the start of one disturbance to the start of the next.
        duration: The number of steps that each disturbance lasts.
        sizes: The least and the greatest magnitude of the force, the torque or the velocity change.
        jitter: Each disturbance starts late by up to this many steps.
        axes: The (n, 3) vectors that span the possible directions.
    """

    bodies: Selection

    def __init__(self, shift: Shift, duration: int, size: Any) -> None:
        super().__init__(shift)
        assert isinstance(shift.params, modes.Disturbance)
        direction = shift.params.direction
        self.interval, self.duration, self.jitter = shift.params.interval, duration, shift.params.jitter
        self.sizes: list[float] = np.broadcast_to(size, 2).tolist()
        self.direction_code = formulas.DIRECTION_CODES.get(str(direction), formulas.GIVEN)
        self.axes = np.array(_AXES[direction] if isinstance(direction, str) else [direction])

    def _warn_if_inert(self, reason: str | None) -> None:
        if reason:
            self.warnings.append(NoEffectWarning(reason))
        self.warn_if_never_on()

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        return clock.stream(self.shift, worlds).whole_numbers(self.interval)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        check_whole_pins(pins, f"the step of the first {self.shift.spec.mode}", self.interval)

    def log(self, state: ShiftState, clock: Clock, world: int) -> list[tuple[int, Floats]]:
        """Return the step and the direction of each disturbance so far in a world's episode."""
        if np.isnan(state.draws[world]):
            return []
        starts = range(int(state.draws[world]), clock.steps[world], self.interval)
        stream = clock.stream(self.shift, np.array([world]))
        streams = [stream.at(count) for count in range(len(starts))]
        steps = [step + self._lateness(own).item() for step, own in zip(starts, streams, strict=True)]
        pairs = zip(steps, streams, strict=True)
        return [(step, self._directions(own)[0]) for step, own in pairs if step < clock.steps[world]]

    def due(self, state: ShiftState, clock: Clock, worlds: Ints) -> tuple[Bools, Floats]:
        """Return a mask of the `worlds` that are disturbed in the coming step, and their (n, 3) vectors."""
        since_first = clock.steps[worlds] - state.draws[worlds].astype(np.int64)
        numbers, late = formulas.disturbance_number(since_first, self.interval), np.zeros(1, dtype=np.int64)
        if self.jitter:
            late = self._lateness(clock.stream(self.shift, worlds).at(np.maximum(numbers, 0)))
        is_due = formulas.is_disturbed(since_first, self.interval, late, self.duration)
        if not is_due.any():
            return is_due, np.zeros((0, 3))
        stream, (low, high) = clock.stream(self.shift, worlds[is_due]).at(numbers[is_due]), self.sizes
        size = low if low == high else formulas.interpolate(low, high, stream.uniform(1, SIZE_SUBSTREAM)[:, 0])
        sizes = size * clock.multiplier(self.shift.schedule, worlds[is_due])
        return is_due, self._directions(stream) * sizes[:, None]

    def _lateness(self, stream: Stream) -> Ints:
        return whole_number_below(stream.uniform(1, JITTER_SUBSTREAM)[:, 0], self.jitter + 1).astype(np.int64)

    def _directions(self, stream: Stream) -> Floats:
        u = stream.uniform(1, DIRECTION_SUBSTREAM)
        return np.concatenate(formulas.disturbance_direction(self.direction_code, u, *self.axes[0]), axis=1)


class PushShift(Disturbance):
    """A force or a torque that lasts some steps. The state's array `forces` has its current value in each world.

    Attributes:
        source: The name that identifies this push in the backend, so that the forces of several pushes add up.
    """

    def __init__(self, shift: Shift, backend: Backend) -> None:
        assert isinstance(shift.params, modes.Push)
        super().__init__(shift, shift.params.duration, shift.params.size)
        self.pushes: Pushes = backend.require("pushes")
        self.is_torque = shift.params.torque is not None
        select = getattr(self.pushes, "select_turned", None) if self.is_torque else self.pushes.select_bodies
        if select is None:
            raise UnsupportedError("params.torque: on this simulator, simshift applies only forces; give 'force'")
        self.bodies = select(shift.params.body)
        self.source = f"{shift.seed}|{shift.identity}"
        self._warn_if_inert(self.pushes.diagnose_push(self.bodies, self.axes))

    def new_state(self, num_worlds: int) -> ShiftState:
        return super().new_state(num_worlds).add(forces=np.zeros((num_worlds, 3)))


class KickShift(Disturbance):
    """A sudden change of velocity, which does not depend on the mass."""

    def __init__(self, shift: Shift, backend: Backend) -> None:
        assert isinstance(shift.params, modes.Kick)
        super().__init__(shift, 1, shift.params.size)
        self.kicks: Kicks = backend.require("kicks")
        self.bodies = self.kicks.select_kicked(shift.params.body)
        self._warn_if_inert(self.kicks.diagnose_kick(self.bodies, self.axes))


class StateNoiseShift(BoundShift):
    """Gaussian noise on positions and velocities. The draw is the number of the episode's noise sequence."""

    def __init__(self, shift: Shift, backend: Backend) -> None:
        super().__init__(shift)
        assert isinstance(shift.params, modes.StateNoise)
        self.sigmas = shift.params.sigmas
        self.state_noise: StateNoise = backend.require("state_noise")
        if not shift.params.model_fields_set:
            self.warnings.append(NoEffectWarning("the noise is 0 by default. Give 'sigma', 'q_sigma' or 'v_sigma'"))
        self.warn_if_never_on()

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        return clock.stream(self.shift, worlds).whole_numbers()

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        check_sequence_pins(pins)

    def due(self, state: ShiftState, clock: Clock, worlds: Ints) -> tuple[Ints, Noise, Floats, Floats] | None:
        """Return the arguments of `add_state_noise` after a step, or `None` if no world gets any noise."""
        multipliers = clock.multiplier(self.shift.schedule, worlds)
        worlds, multipliers = worlds[multipliers != 0], multipliers[multipliers != 0]
        if not (len(worlds) and any(self.sigmas)):
            return None
        q_sigma, v_sigma = (formulas.noise_deviation(sigma, multipliers) for sigma in self.sigmas)
        return worlds, sequence_stream(state.draws[worlds], clock.steps[worlds]), q_sigma, v_sigma
