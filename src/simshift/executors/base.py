"""`Executor`: the order of a reset and of a step. Each array library fills in how the single operations are done."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

from simshift.engine.plan import Plan
from simshift.engine.shifts.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.shifts.substep import SubstepShift

# How an executor names some worlds: positions on the host, and a mask on a device.
Worlds = TypeVar("Worlds")


class Executor(ABC, Generic[Worlds]):
    """Runs a plan on its simulator.

    An episode is `begin`, the task's reset and `after_reset`. Each of its control steps is then `before_step`, the
    physics, `finish_step` and, if the episode goes on, `after_step`.
    """

    plan: Plan

    def begin(self, worlds: Worlds, seeds: Sequence[int | None] | None = None, pins: Any = None) -> None:
        """Draw for new episodes, write the model, and end the pushes of the last episodes."""
        if not self.begin_prefetched(worlds, seeds, pins):
            with self._all_or_nothing(worlds):
                self._draw(worlds, seeds, pins)
                self._write_model(worlds)
        self.end_pushes(worlds)

    def after_reset(self, worlds: Worlds) -> bool:
        """Write again what the task's reset has overwritten. Return whether anything was written."""
        return False

    def before_step(self, worlds: Worlds) -> None:
        """Advance the schedules, apply the pushes and kicks that are due, set the step's length, and count the step."""
        plan = self.plan
        if plan.scheduled:
            self._advance_schedules(worlds)
        if plan.terrain:
            self._move_ground(worlds)
        for push in plan.pushes:
            self._push(push, worlds)
        for kick in plan.kicks:
            self._kick(kick, worlds)
        if plan.substep:
            self._set_step_length(plan.substep, worlds)
        self.tick(worlds)

    def finish_step(self, worlds: Worlds) -> None:
        """Give the next step its nominal length again."""
        if self.plan.substep:
            self._restore_step_length(self.plan.substep, worlds)

    def after_step(self, worlds: Worlds) -> None:
        """Add state noise. Pass only the worlds whose episode goes on."""
        for noise in self.plan.noises:
            self._add_noise(noise, worlds)

    def between_steps(self, worlds: Worlds, have_stepped: Worlds) -> None:
        """Finish the last step and prepare the next one, for a loop that makes only one call for each step."""
        self.finish_step(worlds)
        self.after_step(have_stepped)
        self.before_step(worlds)

    def end_pushes(self, worlds: Worlds) -> None:
        """Remove the forces of all pushes."""
        for push in self.plan.pushes:
            self._end_push(push, worlds)

    @abstractmethod
    def tick(self, worlds: Worlds) -> None:
        """Count one control step. This is all that `before_step` does unless `plan.acts_in_steps`."""

    def begin_prefetched(self, worlds: Worlds, seeds: Sequence[int | None] | None = None, pins: Any = None) -> bool:
        """Draw and write from values that were computed earlier, or return `False` and change nothing."""
        return False

    def _all_or_nothing(self, worlds: Worlds) -> AbstractContextManager[None]:
        """Return a context that restores the state if the draw or the write fails."""
        return nullcontext()

    @abstractmethod
    def _draw(self, worlds: Worlds, seeds: Sequence[int | None] | None, pins: Any) -> None:
        """Move the clock to new episodes, and make every shift's draws."""

    @abstractmethod
    def _write_model(self, worlds: Worlds) -> None:
        """Write the values of the current draws, and refresh the simulator."""

    @abstractmethod
    def _advance_schedules(self, worlds: Worlds) -> None:
        """Read the schedules, and write the model again in the worlds where a multiplier has changed."""

    @abstractmethod
    def _push(self, push: PushShift, worlds: Worlds) -> None: ...

    @abstractmethod
    def _end_push(self, push: PushShift, worlds: Worlds) -> None: ...

    @abstractmethod
    def _kick(self, kick: KickShift, worlds: Worlds) -> None: ...

    @abstractmethod
    def _add_noise(self, noise: StateNoiseShift, worlds: Worlds) -> None: ...

    # No simulator on a device has uneven ground.
    def _move_ground(self, worlds: Worlds) -> None:
        raise NotImplementedError

    # A plan has a shift of the step's length only if the backend has the capability `substeps`.
    def _set_step_length(self, substep: SubstepShift, worlds: Worlds) -> None:
        raise NotImplementedError

    def _restore_step_length(self, substep: SubstepShift, worlds: Worlds) -> None:
        raise NotImplementedError
