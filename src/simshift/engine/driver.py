"""Takes a plan through episodes. The wrapper, the vector environment and `Randomizer` all drive this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.adapters import overrides
from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Write
from simshift.engine.episodes import Episodes, Place
from simshift.engine.external import Sampler
from simshift.engine.lookahead import Lookahead
from simshift.engine.plan import Plan
from simshift.engine.writing import WritingShift, writes_for
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning


class Driver(Episodes):
    """The shifts of one pipeline that act on its simulator.

    An episode runs `begin`, the task's reset, `settle`; then `before_step`, the physics, `finish_step` and
    `after_step`, again and again.

    Attributes:
        sampler: What supplies external samples, if anything does.
    """

    sampler: Sampler | None = None

    def __init__(
        self, adapter: DynamicsAdapter, shifts: Sequence[Shift], seed: int | None, place: Place | None = None
    ) -> None:
        self.adapter = adapter
        self._pinned: dict[str, Floats] = {}
        # Whether the last `begin` took its values from the lookahead.
        self._is_ahead = False
        self._bind(shifts)
        super().__init__(self.plan.shifts, adapter.num_worlds, seed, place)

    @property
    def warnings(self) -> list[ShiftWarning]:
        plan = self.plan
        methods = {
            **(overrides.PARAMETER_METHODS if plan.parameters else {}),
            **(overrides.PUSH_METHODS if plan.pushes else {}),
            **(overrides.NOISE_METHODS if plan.noises else {}),
        }
        return [*plan.skipped, *overrides.bypassed_overrides(self.adapter, methods), *super().warnings]

    @property
    def sampled_labels(self) -> tuple[str, ...]:
        return self.sampler.labels if self.sampler else ()

    def _bind(self, shifts: Sequence[Shift]) -> None:
        self.plan = Plan(self.adapter, shifts)
        self.shifts, self._model = self.plan.shifts, self.adapter.current_model()
        self._on_model = [active for active in self.plan.parameters if not active.selection.parameter.is_state]
        self._on_state = [active for active in self.plan.parameters if active.selection.parameter.is_state]
        self._lookahead = Lookahead(self.adapter, self.shifts, self._on_model)
        # What each shift read back after `begin`, to see in `settle` what the task's reset has overwritten.
        self._seen = {
            active: np.full((self.adapter.num_worlds, *active.selection.shape), np.nan)
            for active in self.plan.parameters
        }

    def use(self, sampler: Sampler | None) -> None:
        """Take external samples from the next draws on, or with `None` the shifts' own distributions again."""
        for active in self.sampler.served(self.shifts) if self.sampler else ():
            active.supplied, active.STATE = None, type(active).STATE
        self.sampler = sampler
        for active in sampler.served(self.shifts) if sampler else ():
            active.supplied, active.STATE = np.full_like(active.draws, np.nan), (*active.STATE, "supplied")

    def _before_draws(self, worlds: Ints) -> None:
        if self.sampler:
            self.sampler.supply(self.shifts, self.clock, worlds)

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
        self.follow_rebuild()
        is_plain = not (pins or self.sampler or self.upcoming) and (seeds is None or seeds.count(None) == len(seeds))
        is_plain = is_plain and not self.clock.is_inherited and b"\0" not in self.running.tobytes()
        self._is_ahead = is_plain and self._lookahead.begin(self.clock, worlds)
        self._pinned = {}
        if not self._is_ahead:
            if not is_plain:
                self._lookahead.forget()
            if self._begin_one_by_one(worlds, seeds, self.resolve_pins(pins, worlds)) and watch_model:
                self._remember(self._on_model, worlds)
        self.release(worlds)
        self.forget_placements(worlds)

    def _begin_one_by_one(self, worlds: Ints, seeds: Sequence[int | None] | None, pinned: dict[str, Floats]) -> bool:
        """Return whether the model has been written."""
        is_first = not self.running.any()
        # If the simulator refuses the values, or pins that are valid one by one, nothing may have moved on.
        holders: list[Any] = [self, self.clock, *self.shifts]
        arrays = [getattr(holder, name) for holder in holders for name in holder.STATE]
        before = [(array, array[worlds]) for array in arrays if array.size]
        try:
            self._pinned = self.draw(worlds, seeds, pinned)
            self._write(self._on_model, worlds)
        except BaseException as error:
            # A user's simulator may have no model before its first reset. `settle` writes, or raises, then.
            if isinstance(error, AttributeError) and is_first and not self.adapter.implements("write"):
                return False
            for array, rows in before:
                array[worlds] = rows
            raise
        return True

    def forget_placements(self, worlds: Ints) -> None:
        """Have `settle` take the whole state for the task's doing."""
        for active in self._on_state:
            self._seen[active][worlds] = np.nan

    def follow_rebuild(self) -> bool:
        """If the task has compiled a new model, plan for that and write this episode's draws to it."""
        if self.adapter.current_model() is self._model:
            return False
        earlier, worlds = self.shifts, self.running.nonzero()[0]
        self._bind([active.shift for active in earlier])
        self.use(self.sampler)
        for active, predecessor in zip(self.shifts, earlier, strict=True):
            for name in active.STATE:
                if getattr(active, name).shape == getattr(predecessor, name).shape:
                    getattr(active, name)[...] = getattr(predecessor, name)
            if len(worlds):
                active.begin(self.clock, worlds, self._pinned.get(active.shift.label))
        if len(worlds):
            self._write(self._on_model, worlds)
            self._remember(self._on_model, worlds)
        return True

    def place(self, worlds: Ints) -> None:
        """Write the shifts of the state now, for a caller whose reset may never come."""
        self._write(self._on_state, worlds)
        self._remember(self._on_state, worlds)

    def settle(self, worlds: Ints, *, watch_model: bool = True) -> bool:
        """After the task's reset, write again whatever it overwrote. Return whether there was any."""
        rebuilt = self.follow_rebuild()
        if self._is_ahead and watch_model:
            watch_model = not self._lookahead.is_intact(worlds)
            for active in self._on_model if watch_model else ():
                self._seen[active][worlds] = self._lookahead.last_written(worlds, active.selection)
        watched = self.plan.parameters if watch_model else self._on_state
        if not (watched or rebuilt):
            return False
        overwritten = not self.adapter.implements("read")
        for active in watched if not overwritten else ():
            live = self.adapter.read_selection(worlds, active.selection)
            placed = live != self._seen[active][worlds]
            overwritten |= bool(placed.any())
            active.note_placement(worlds, placed, live)
        if not (overwritten or rebuilt):
            return False
        writes = writes_for(watched, worlds)
        if overwritten and writes:
            self.adapter.write(worlds, writes)
            if watch_model:
                self._remember(self._on_model, worlds)
        if self.adapter.implements("read"):
            return bool(writes)
        return any((values != selection.nominal).any() for selection, values in writes)

    def before_step(self, worlds: Ints) -> None:
        """Move the schedules on, give the pushes and kicks that are due, and set the step's length."""
        if self.plan.scheduled:
            moved = np.zeros(len(worlds), dtype=bool)
            before = [(active, active.multipliers[worlds]) for active in self.plan.scheduled]
            for active, earlier in before:
                active.multipliers[worlds] = multipliers = self.clock.multiplier(active.schedule, worlds)
                moved |= multipliers != earlier
            try:
                if moved.any():
                    self._write(self.plan.rewritten, worlds[moved])
            except BaseException:
                # Or the next step would take the write for done.
                for active, earlier in before:
                    active.multipliers[worlds] = earlier
                raise
        for push in self.plan.pushes:
            push.apply(self.clock, worlds)
        for kick in self.plan.kicks:
            kick.apply(self.clock, worlds)
        if self.plan.substep:
            self.plan.substep.apply(self.clock, worlds)
        self.clock.tick(worlds)

    def finish_step(self, worlds: Ints) -> None:
        """Give the next step its nominal length again."""
        if self.plan.substep:
            self.plan.substep.release(worlds)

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
        self.adapter.write(worlds, [Write(active.selection, active.selection.nominal) for active in self._on_model])
        self.release(worlds)
        self.running[:] = False

    def resume(self) -> None:
        self._lookahead.forget()
        if self.running.any():
            self._write(self._on_model, self.running.nonzero()[0])
        for push in self.plan.pushes:
            push.resume()

    def _write(self, shifts: Sequence[WritingShift], worlds: Ints) -> None:
        if shifts:
            self.adapter.write(worlds, writes_for(shifts, worlds))

    def _remember(self, shifts: Sequence[WritingShift], worlds: Ints) -> None:
        for active in shifts if self.adapter.implements("read") else ():
            self._seen[active][worlds] = self.adapter.read_selection(worlds, active.selection)
