"""Takes a plan through episodes. The wrapper, the vector environment and `Randomizer` all drive this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Write
from simshift.engine.checkpoint import load_state, save_state
from simshift.engine.clock import Clock
from simshift.engine.parameters import ParameterShift
from simshift.engine.pins import resolve_pins
from simshift.engine.plan import Plan
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift


class Driver:
    """One pipeline on one simulator. `worlds` are always sorted, distinct positions.

    An episode runs `begin`, the task's reset, `settle`; then `before_step`, the physics, `after_step`,
    again and again.

    Args:
        place: For a member of a vector environment made of single ones: its position, and their number.
    """

    STATE = ("running",)

    def __init__(
        self,
        adapter: DynamicsAdapter,
        shifts: Sequence[Shift],
        seed: int | None,
        place: tuple[int, int] | None = None,
    ) -> None:
        self.adapter = adapter
        self.plan = Plan(adapter, shifts)
        self._place = place or (0, adapter.num_worlds)
        self.clock = Clock(adapter.num_worlds, seed, self._place[0])
        self.running = np.zeros(adapter.num_worlds, dtype=bool)
        self._on_model = [
            active for active in self.plan.parameters if not active.selection.parameter.is_state
        ]
        self._on_state = [active for active in self.plan.parameters if active.selection.parameter.is_state]
        # What each shift read back after `begin`, to see in `settle` what the task's reset has overwritten.
        self._seen = {
            active: np.full((adapter.num_worlds, *active.selection.shape), np.nan)
            for active in self.plan.parameters
        }

    def begin(
        self,
        worlds: Ints,
        seeds: Sequence[int | None] | None = None,
        pins: Any = None,
        *,
        watch_model: bool = True,
    ) -> None:
        """Draw for new episodes and write the model.

        Without `watch_model`, the caller promises that its reset leaves the model alone.
        """
        pinned = resolve_pins(pins, self.plan.shifts, worlds, *self._place)
        # Pins that are valid one by one can be refused together, and then nothing may have moved on.
        before = self.state_dict() if pinned else None
        try:
            self.clock.start_episodes(worlds, seeds)
            for active in self.plan.shifts:
                active.begin(self.clock, worlds, pinned.get(active.shift.label))
            self._write(self._on_model, worlds)
        except ValueError:
            if before is not None:
                load_state(self._holders(), before)
            raise
        self.running[worlds] = True
        self.release(worlds)
        for active in self._on_state:
            self._seen[active][worlds] = np.nan
        if watch_model:
            self._remember(self._on_model, worlds)

    def place(self, worlds: Ints) -> None:
        """Write the shifts of the state now, for a caller whose reset may never come."""
        self._write(self._on_state, worlds)
        self._remember(self._on_state, worlds)

    def settle(self, worlds: Ints, *, watch_model: bool = True) -> bool:
        """After the task's reset, write again whatever it overwrote. Return whether there was any."""
        watched = self.plan.parameters if watch_model else self._on_state
        overwritten = not self.adapter.implements("read")
        for active in watched if not overwritten else ():
            live = self.adapter.read_selection(worlds, active.selection)
            placed = live != self._seen[active][worlds]
            overwritten |= bool(placed.any())
            if active.translates:
                active.bases[worlds] = np.where(placed, live, active.bases[worlds])
        if overwritten:
            self._write(watched, worlds)
        return overwritten and bool(watched)

    def before_step(self, worlds: Ints) -> None:
        """Move the schedules on, and hold the pushes that are due."""
        if self.plan.scheduled:
            moved = np.zeros(len(worlds), dtype=bool)
            for active in self.plan.scheduled:
                multipliers = self.clock.multiplier(active.schedule, worlds)
                moved |= multipliers != active.multipliers[worlds]
                active.multipliers[worlds] = multipliers
            if moved.any():
                self._write(self.plan.rewritten, worlds[moved])
        for push in self.plan.pushes:
            push.apply(self.clock, worlds)
        self.clock.tick(worlds)

    def after_step(self, worlds: Ints) -> None:
        """Add state noise in worlds whose episode goes on."""
        for noise in self.plan.noises:
            noise.apply(self.clock, worlds)

    def release(self, worlds: Ints) -> None:
        """Take away the pushes of worlds whose episode has ended."""
        for push in self.plan.pushes:
            push.release(worlds)

    def restore(self) -> None:
        """Return what the shifts write to its nominal value, until the next `begin`."""
        worlds = np.arange(self.adapter.num_worlds)
        self.adapter.write(
            worlds, [Write(active.selection, active.selection.nominal) for active in self._on_model]
        )
        self.release(worlds)
        self.running[:] = False

    def draws(self) -> dict[str, Floats]:
        """Return copies of the draws in force, by label."""
        return {active.shift.label: active.draws.copy() for active in self.plan.shifts}

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to go on from here, as plain data."""
        return save_state(self._holders())

    def load_state_dict(self, state: Any) -> None:
        """Go on from a saved state, and write its values to the model."""
        load_state(self._holders(), state)
        if self.running.any():
            self._write(self._on_model, self.running.nonzero()[0])
        for push in self.plan.pushes:
            push.resume()

    def _holders(self) -> dict[str, Any]:
        shifts = {f"{active.shift.identity}|seed {active.shift.seed}": active for active in self.plan.shifts}
        return {"driver": self, "clock": self.clock, **shifts}

    def _write(self, shifts: Sequence[ParameterShift], worlds: Ints) -> None:
        if shifts:
            self.adapter.write(worlds, [active.write_for(worlds) for active in shifts])

    def _remember(self, shifts: Sequence[ParameterShift], worlds: Ints) -> None:
        for active in shifts if self.adapter.implements("read") else ():
            self._seen[active][worlds] = self.adapter.read_selection(worlds, active.selection)
