"""Shifts that act on the state during an episode: pushes, kicks and state noise."""

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Selection
from simshift.engine.active import ActiveShift, check_sequence_pins, check_whole_pins
from simshift.engine.clock import Clock
from simshift.engine.streams import Stream, sequence_stream
from simshift.spec import params as modes
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning

_AXES = {"random_xy": [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], "random_x": [[1.0, 0.0, 0.0]]}


class Disturbance(ActiveShift):
    """Something that befalls a body at regular intervals. The draw is the step of the episode's first.

    Attributes:
        axes: The (n, 3) vectors that span its directions.
    """

    bodies: Selection

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter.num_worlds)
        assert isinstance(shift.params, modes.Disturbance)
        self.rhythm, self._adapter = shift.params, adapter
        direction = self.rhythm.direction
        self.axes = np.array(_AXES[direction] if isinstance(direction, str) else [direction])

    def _warn_if_inert(self, reason: str | None) -> None:
        if reason:
            self.warnings.append(NoEffectWarning(reason))
        self.warn_if_never_on()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        return np.floor(clock.stream(self.shift, worlds).uniform(1)[:, 0] * self.rhythm.interval)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        check_whole_pins(pins, f"the step of the first {self.shift.spec.mode}", self.rhythm.interval)

    def log(self, clock: Clock, world: int) -> list[tuple[int, Floats]]:
        """Return the step and the direction of each one so far in a world's episode."""
        if np.isnan(self.draws[world]):
            return []
        onsets = range(int(self.draws[world]), clock.steps[world], self.rhythm.interval)
        stream = clock.stream(self.shift, np.array([world]))
        return [(step, self._directions(stream.at(count))[0]) for count, step in enumerate(onsets)]

    def _due(self, clock: Clock, worlds: Ints, duration: int, size: float) -> tuple[Bools, Floats]:
        """Return in which worlds one is under way in the coming step, and the vectors there."""
        onset, elapsed = np.divmod(clock.steps[worlds] - self.draws[worlds].astype(np.int64), self.rhythm.interval)
        due = (onset >= 0) & (elapsed < duration)
        if not due.any():
            return due, np.zeros((0, 3))
        strength = size * clock.multiplier(self.shift.schedule, worlds[due])
        return due, self._directions(clock.stream(self.shift, worlds[due]).at(onset[due])) * strength[:, None]

    def _directions(self, stream: Stream) -> Floats:
        u, direction = stream.uniform(1, lane=1), self.rhythm.direction
        if direction == "random_xy":
            return np.hstack([np.cos(2 * np.pi * u), np.sin(2 * np.pi * u), np.zeros_like(u)])
        if direction == "random_x":
            return np.hstack([np.where(u < 0.5, -1.0, 1.0), np.zeros((len(u), 2))])
        return np.array([direction])


class PushShift(Disturbance):
    """A force that lasts some steps."""

    STATE = ("draws", "forces")

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter)
        assert isinstance(shift.params, modes.Push)
        self.params = shift.params
        adapter.require("apply_force")
        self.bodies = adapter.select_bodies(self.params.body)
        self.source = f"{shift.seed}|{shift.identity}"
        self.forces = np.zeros((adapter.num_worlds, 3))
        self._warn_if_inert(adapter.diagnose_push(self.bodies, self.axes))

    def apply(self, clock: Clock, worlds: Ints) -> None:
        """Hold the forces that are due in the coming step."""
        pushed, forces = self._due(clock, worlds, self.params.duration, self.params.force)
        self.release(worlds[~pushed])
        if len(forces):
            self._hold(worlds[pushed], forces)

    def release(self, worlds: Ints) -> None:
        """Take the force away."""
        held = worlds[self.forces[worlds].any(axis=1)]
        if len(held):
            self._hold(held, np.zeros((len(held), 3)))

    def withdraw(self) -> None:
        """Take away the force that any driver of this same shift has left on the simulator."""
        self._hold(np.arange(len(self.forces)), np.zeros_like(self.forces))

    def resume(self) -> None:
        """Tell the adapter of the forces in a checkpoint, which the restored state may hold already."""
        self._adapter.push(np.arange(len(self.forces)), self.bodies, self.forces, self.source, applied=True)

    def _hold(self, worlds: Ints, forces: Floats) -> None:
        self.forces[worlds] = forces
        self._adapter.push(worlds, self.bodies, forces, self.source)


class KickShift(Disturbance):
    """A sudden change of velocity, whatever the mass."""

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter)
        assert isinstance(shift.params, modes.Kick)
        self.params = shift.params
        adapter.require("kick")
        self.bodies = adapter.select_kicked(self.params.body)
        self._warn_if_inert(adapter.diagnose_kick(self.bodies, self.axes))

    def apply(self, clock: Clock, worlds: Ints) -> None:
        """Give the kicks that are due before the coming step."""
        kicked, velocities = self._due(clock, worlds, 1, self.params.velocity)
        if velocities.any():
            self._adapter.kick(worlds[kicked], self.bodies, velocities)


class StateNoiseShift(ActiveShift):
    """Gaussian noise on positions and velocities. The draw is the number of the episode's noise sequence."""

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter.num_worlds)
        assert isinstance(shift.params, modes.StateNoise)
        self.sigmas, self._adapter = shift.params.sigmas, adapter
        adapter.require("inject_state_noise")
        if not shift.params.model_fields_set:
            self.warnings.append(NoEffectWarning("the noise is 0 by default. Give 'sigma', 'q_sigma' or 'v_sigma'"))
        self.warn_if_never_on()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        return clock.stream(self.shift, worlds).sequence_numbers()

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        check_sequence_pins(pins)

    def apply(self, clock: Clock, worlds: Ints) -> None:
        """Perturb the state after a step."""
        strength = np.abs(clock.multiplier(self.shift.schedule, worlds))
        worlds, strength = worlds[strength > 0], strength[strength > 0]
        if len(worlds) and any(self.sigmas):
            stream = sequence_stream(self.draws[worlds], clock.steps[worlds])
            self._adapter.add_state_noise(worlds, stream, self.sigmas[0] * strength, self.sigmas[1] * strength)
