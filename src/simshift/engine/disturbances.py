"""Shifts that act on the state during an episode: pushes and state noise."""

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.engine.active import ActiveShift, check_sequence_pins, check_whole_pins
from simshift.engine.clock import Clock
from simshift.engine.streams import Stream, sequence_stream
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning
from simshift.spec.params import Push, StateNoise

_AXES = {"random_xy": [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], "random_x": [[1.0, 0.0, 0.0]]}


class PushShift(ActiveShift):
    """A force on a body at regular intervals. The draw is the step of the episode's first push."""

    STATE = ("draws", "forces")

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter.num_worlds)
        assert isinstance(shift.params, Push)
        self._params, self._adapter = shift.params, adapter
        adapter.require("apply_force")
        self._bodies = adapter.select_bodies(self._params.body)
        self._source = f"{shift.seed}|{shift.identity}"
        self.forces = np.zeros((adapter.num_worlds, 3))
        direction = self._params.direction
        reason = adapter.diagnose_push(
            self._bodies, np.array(_AXES[direction] if isinstance(direction, str) else [direction])
        )
        if reason:
            self.warnings.append(NoEffectWarning(reason))
        self.warn_if_never_on()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        return np.floor(clock.stream(self.shift, worlds).uniform(1)[:, 0] * self._params.interval)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        check_whole_pins(pins, "the step of the first push", self._params.interval)

    def apply(self, clock: Clock, worlds: Ints) -> None:
        """Hold the forces that are due in the coming step."""
        onset, elapsed = np.divmod(clock.steps[worlds] - self.draws[worlds].astype(np.int64), self._params.interval)
        pushed = (onset >= 0) & (elapsed < self._params.duration)
        self.release(worlds[~pushed])
        if pushed.any():
            worlds = worlds[pushed]
            strength = self._params.force * clock.multiplier(self.shift.schedule, worlds)
            self._hold(
                worlds,
                self._directions(clock.stream(self.shift, worlds).at(onset[pushed])) * strength[:, None],
            )

    def log(self, clock: Clock, world: int) -> list[tuple[int, Floats]]:
        """Return the step and the direction of each push so far in a world's episode."""
        if np.isnan(self.draws[world]):
            return []
        onsets = range(int(self.draws[world]), clock.steps[world], self._params.interval)
        stream = clock.stream(self.shift, np.array([world]))
        return [(step, self._directions(stream.at(count))[0]) for count, step in enumerate(onsets)]

    def release(self, worlds: Ints) -> None:
        """Take the force away."""
        held = worlds[self.forces[worlds].any(axis=1)]
        if len(held):
            self._hold(held, np.zeros((len(held), 3)))

    def resume(self) -> None:
        """Tell the adapter of the forces in a checkpoint, which the restored state may hold already."""
        self._adapter.push(np.arange(len(self.forces)), self._bodies, self.forces, self._source, applied=True)

    def _hold(self, worlds: Ints, forces: Floats) -> None:
        self.forces[worlds] = forces
        self._adapter.push(worlds, self._bodies, forces, self._source)

    def _directions(self, stream: Stream) -> Floats:
        u, direction = stream.uniform(1, lane=1), self._params.direction
        if direction == "random_xy":
            return np.hstack([np.cos(2 * np.pi * u), np.sin(2 * np.pi * u), np.zeros_like(u)])
        if direction == "random_x":
            return np.hstack([np.where(u < 0.5, -1.0, 1.0), np.zeros((len(u), 2))])
        return np.array([direction])


class StateNoiseShift(ActiveShift):
    """Gaussian noise on positions and velocities. The draw is the number of the episode's noise sequence."""

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter.num_worlds)
        assert isinstance(shift.params, StateNoise)
        self._sigmas, self._adapter = shift.params.sigmas, adapter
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
        if len(worlds) and any(self._sigmas):
            stream = sequence_stream(self.draws[worlds], clock.steps[worlds])
            self._adapter.add_state_noise(worlds, stream, self._sigmas[0] * strength, self._sigmas[1] * strength)
