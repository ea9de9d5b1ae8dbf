"""The executor that computes with NumPy. The wrapper, the vector environment and `Randomizer` all use it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from simshift.backends.protocols import Backend
from simshift.backends.selection import Write
from simshift.core.arrays import Bools, Floats, Ints
from simshift.engine.plan import Plan
from simshift.engine.shifts.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.shifts.substep import SubstepShift
from simshift.engine.shifts.writing import WritingShift, writes_for
from simshift.engine.sources import DrawRequest
from simshift.engine.state import State
from simshift.executors.base import Executor
from simshift.executors.host.episodes import EpisodeStarter, Place
from simshift.executors.host.prefetch import Prefetcher
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning, listing, warn

# The substream that says where in the pattern of uneven ground an episode starts.
_PLACE_SUBSTREAM = 1


class HostExecutor(EpisodeStarter, Executor[Ints]):
    """Runs the shifts of one pipeline that act on its simulator.

    Args:
        reset_writes_model: Whether the task's reset may overwrite the model. If not, the model is never read back.
    """

    def __init__(
        self,
        backend: Backend,
        shifts: Sequence[Shift],
        seed: int | None,
        place: Place | None = None,
        *,
        reset_writes_model: bool = True,
    ) -> None:
        self.backend, self.task, self._reset_writes_model = backend, backend.task, reset_writes_model
        # What the sources supplied to the last `begin`, and whether that call used prefetched values.
        self._supplied: dict[str, Floats] = {}
        self._was_prefetched = False
        self._told_of_reset: set[str] = set()
        self._make_plan(shifts)
        super().__init__(self.plan.shifts, backend.num_worlds, seed, place)

    def _make_plan(self, shifts: Sequence[Shift]) -> None:
        self.plan = Plan(self.backend, shifts)
        self.shifts, self._model = self.plan.shifts, self.task.current_model()
        self._prefetcher = Prefetcher(self.backend, self.plan)
        # The values that each shift read back after `begin`. A different value in `after_reset` was set by the task.
        self._read_back = {
            bound: np.full((self.backend.num_worlds, *bound.selection.shape), np.nan) for bound in self.plan.parameters
        }

    @property
    def warnings(self) -> list[ShiftWarning]:
        return self.plan.warnings

    def due_write(self, bound: WritingShift, worlds: Ints) -> Write:
        """Return what a shift writes under its current draws."""
        return writes_for([bound], self.state.shifts, worlds)[0]

    def begin_prefetched(self, worlds: Ints, seeds: Sequence[int | None] | None = None, pins: Any = None) -> bool:
        self.follow_rebuild()
        state = self.state
        self.forget_placements(worlds)
        self._supplied = {}
        has_seeds = seeds is not None and seeds.count(None) < len(seeds)
        # Looking for a zero byte is the fastest test of whether any world is not running.
        if pins or has_seeds or self.has_sources or state.clock.is_inherited or b"\0" in state.running.tobytes():
            self._prefetcher.forget()
            self._was_prefetched = False
        else:
            self._was_prefetched = self._prefetcher.begin(state, worlds)
        return self._was_prefetched

    @contextmanager
    def _all_or_nothing(self, worlds: Ints) -> Iterator[None]:
        # The simulator may refuse values, and also pins that are valid one by one.
        state = self.state
        is_first = not state.running.any()
        arrays = [getattr(part, name) for part in (state, state.clock, *state.shifts.values()) for name in part.names]
        before = [(array, array[worlds]) for array in arrays if array.size]
        try:
            yield
        except BaseException as error:
            # A user's simulator may have no model before its first reset. Then `after_reset` writes it, or raises.
            if isinstance(error, AttributeError) and is_first and self.backend.may_lack_model:
                return
            for array, rows in before:
                array[worlds] = rows
            raise
        if self._reset_writes_model:
            self._remember(self.plan.model_parameters, worlds)

    def _draw(self, worlds: Ints, seeds: Sequence[int | None] | None, pins: Any) -> None:
        self._supplied = self.draw_episodes(worlds, seeds, self.resolve_pins(pins, worlds))

    def _write_model(self, worlds: Ints) -> None:
        self._write(self.plan.model_parameters, worlds)

    def forget_placements(self, worlds: Ints) -> None:
        """Clear the cached state, so `after_reset` treats every value of the state as set by the task's reset."""
        for bound in self.plan.state_parameters:
            self._read_back[bound][worlds] = np.nan

    def follow_rebuild(self) -> bool:
        """If the task has compiled a new model, plan for that model and write the current draws to it."""
        if self.task.current_model() is self._model:
            return False
        earlier, worlds = self.state, self.state.running.nonzero()[0]
        self._make_plan([bound.shift for bound in self.shifts])
        state = self.state = State(self.shifts, earlier.clock)
        state.running = earlier.running
        if self.sampler:
            self.sampler.attach(state)
        for new, old in zip(state.shifts.values(), earlier.shifts.values(), strict=True):
            for name in new.names:
                if getattr(new, name).shape == getattr(old, name).shape:
                    getattr(new, name)[...] = getattr(old, name)
        if len(worlds):
            sampled = self.sampler.current_draws(DrawRequest(state, worlds)) if self.sampler else {}
            for bound, shift_state in state.shifts.items():
                supplied = self._supplied.get(bound.shift.label)
                if supplied is None or supplied.shape != (len(worlds), *bound.draw_shape):
                    supplied = sampled.get(bound.shift.label)
                bound.begin(shift_state, state.clock, worlds, supplied)
            self._write_model(worlds)
            self._remember(self.plan.model_parameters, worlds)
        return True

    def write_state_now(self, worlds: Ints) -> None:
        """Write the shifts of the state at once, for a caller that may never reset its simulator."""
        self._write(self.plan.state_parameters, worlds)
        self._remember(self.plan.state_parameters, worlds)

    def after_reset(self, worlds: Ints) -> bool:
        is_changed, plan = self._write_after_reset(worlds), self.plan
        if plan.terrain:
            places = self.state.clock.stream(plan.terrain.shift, worlds).uniform(2, _PLACE_SUBSTREAM)
            self.backend.move_ground(worlds, places)
        return (bool(plan.memories) and self.backend.start_memories(worlds, plan.memories)) or is_changed

    def _move_ground(self, worlds: Ints) -> None:
        self.backend.move_ground(worlds, None)

    def _write_after_reset(self, worlds: Ints) -> bool:
        # This comes first, because a rebuild replaces the plan and the state.
        is_rebuilt = self.follow_rebuild()
        backend, states, watches_model = self.backend, self.state.shifts, self._reset_writes_model
        if self._was_prefetched and watches_model:
            watches_model = not self._prefetcher.is_intact(worlds)
            for bound in self.plan.model_parameters if watches_model else ():
                self._read_back[bound][worlds] = self._prefetcher.last_written(worlds, bound.selection)
        watched = self.plan.parameters if watches_model else self.plan.state_parameters
        if not (watched or is_rebuilt):
            return False
        is_overwritten = not backend.can_read
        for bound in watched if backend.can_read else ():
            live = backend.read_selection(worlds, bound.selection)
            placed = live != self._read_back[bound][worlds]
            is_overwritten |= bool(placed.any())
            bound.note_placement(states[bound], worlds, placed, live)
            if placed.any() and bound.shift.label not in self._told_of_reset:
                self._tell_of_replaced_values(bound, placed & (live != bound.selection.nominal_in(worlds)))
        if not (is_overwritten or is_rebuilt):
            return False
        writes = writes_for(watched, states, worlds)
        if is_overwritten and writes:
            backend.write(worlds, writes)
            if watches_model:
                self._remember(self.plan.model_parameters, worlds)
        if backend.can_read:
            return bool(writes)
        return any((values != selection.nominal).any() for selection, values in writes)

    def _tell_of_replaced_values(self, bound: WritingShift, placed: Bools) -> None:
        """Warn, once, if a shift replaces values that the task's reset has chosen."""
        selection = bound.selection
        if placed.any() and not selection.parameter.is_state and not bound.builds_on_placements and not self.place[0]:
            self._told_of_reset.add(bound.shift.label)
            names = listing(np.array(selection.names)[placed.any(axis=(0, 2))].tolist())
            warn(
                ShiftWarning(
                    f"{bound.shift.title}: the task's reset also sets the {selection.parameter.name} of {names}, and "
                    "the shift replaces that value. To build on it instead, use a factor or an offset."
                )
            )

    def tick(self, worlds: Ints) -> None:
        self.state.clock.tick(worlds)

    def _advance_schedules(self, worlds: Ints) -> None:
        states, has_changed = self.state.shifts, np.zeros(len(worlds), dtype=bool)
        before = [(bound, states[bound].multipliers[worlds]) for bound in self.plan.scheduled]
        for bound, earlier in before:
            states[bound].multipliers[worlds] = multipliers = self.state.clock.multiplier(bound.schedule, worlds)
            has_changed |= multipliers != earlier
        try:
            if has_changed.any():
                self._write(self.plan.rewritten, worlds[has_changed])
        except BaseException:
            # Otherwise the next step would assume that the write has been made.
            for bound, earlier in before:
                states[bound].multipliers[worlds] = earlier
            raise

    def _push(self, push: PushShift, worlds: Ints) -> None:
        is_pushed, forces = push.due(self.state.shifts[push], self.state.clock, worlds)
        self._end_push(push, worlds[~is_pushed])
        if len(forces):
            self.hold_forces(push, worlds[is_pushed], forces)

    def _end_push(self, push: PushShift, worlds: Ints) -> None:
        pushed = worlds[self.state.shifts[push].forces[worlds].any(axis=1)]
        if len(pushed):
            self.hold_forces(push, pushed, np.zeros((len(pushed), 3)))

    def hold_forces(self, push: PushShift, worlds: Ints, forces: Floats) -> None:
        """Make a push hold (worlds, 3) forces on its bodies."""
        self.state.shifts[push].forces[worlds] = forces
        push.pushes.push(worlds, push.bodies, forces, push.source)

    def _kick(self, kick: KickShift, worlds: Ints) -> None:
        is_kicked, velocities = kick.due(self.state.shifts[kick], self.state.clock, worlds)
        if velocities.any():
            kick.kicks.kick(worlds[is_kicked], kick.bodies, velocities)

    def _add_noise(self, noise: StateNoiseShift, worlds: Ints) -> None:
        if due := noise.due(self.state.shifts[noise], self.state.clock, worlds):
            noise.state_noise.add_state_noise(*due)

    def _set_step_length(self, substep: SubstepShift, worlds: Ints) -> None:
        timesteps = self.backend.read_selection(worlds, substep.timestep)[:, 0, 0]
        counts = substep.counts(self.state.shifts[substep], self.state.clock, worlds, timesteps)
        substep.substeps.set_substeps(worlds, counts)

    def _restore_step_length(self, substep: SubstepShift, worlds: Ints) -> None:
        substep.substeps.set_substeps(worlds, np.full(len(worlds), substep.nominal_count))

    def restore(self) -> None:
        """Return all that the shifts write to its nominal value, until the next `begin`."""
        worlds = np.arange(self.backend.num_worlds)
        nominal = [Write(bound.selection, bound.selection.nominal) for bound in self.plan.model_parameters]
        self.backend.write(worlds, nominal)
        self.end_pushes(worlds)
        self.state.running[:] = False

    def resume(self) -> None:
        self._prefetcher.forget()
        if self.state.running.any():
            self._write_model(self.state.running.nonzero()[0])
        worlds = np.arange(self.backend.num_worlds)
        for push in self.plan.pushes:
            # The simulator's restored state may already contain these forces.
            push.pushes.push(worlds, push.bodies, self.state.shifts[push].forces, push.source, applied=True)

    def save_read_back(self) -> dict[str, Floats]:
        """Return by label what the shifts read back after `begin`, for a pickle that is made before `after_reset`."""
        saved = {bound.shift.label: values for bound, values in self._read_back.items()}
        worlds = np.arange(self.backend.num_worlds)
        for bound in self.plan.model_parameters if self._was_prefetched else ():
            saved[bound.shift.label] = np.array(self._prefetcher.last_written(worlds, bound.selection))
        return saved

    def load_read_back(self, saved: Mapping[str, Floats], worlds: Ints) -> None:
        """Take over what `save_read_back` returned. What it lacks is read from the simulator, in `worlds`."""
        for bound, values in self._read_back.items():
            if bound.shift.label in saved:
                values[...] = saved[bound.shift.label]
            elif len(worlds):
                self._remember([bound], worlds)

    def _write(self, shifts: Sequence[WritingShift], worlds: Ints) -> None:
        if shifts:
            self.backend.write(worlds, writes_for(shifts, self.state.shifts, worlds))

    def _remember(self, shifts: Sequence[WritingShift], worlds: Ints) -> None:
        for bound in shifts if self.backend.can_read else ():
            self._read_back[bound][worlds] = self.backend.read_selection(worlds, bound.selection)
