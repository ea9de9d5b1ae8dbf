"""The methods that the vector environment uses to reset, step and save its worlds. A task does not call them."""

import copy
from typing import Any

import mujoco

from simshift.backends.mujoco.versions import SimulationError
from simshift.core.arrays import Bools, Ints
from simshift.tasks.batched_task import BatchedTask, WorldRandom
from simshift.tasks.worlds import Worlds


class ManagedWorlds(Worlds):
    """`Worlds` with the additional methods that the vector environment needs."""

    def clears_by_copy(self, worlds: Ints) -> bool:
        """Whether the default state is all that some worlds need. They may have other data, or their own `qpos0`."""
        batch = self.batch
        return self._resets_by_copy and batch.expanded("qpos0") is None and not batch.warning.take(worlds, 0).any()

    def clear(self, worlds: Ints) -> None:
        """Give some worlds the model's default state."""
        batch = self.batch
        if self.clears_by_copy(worlds):
            batch.state[worlds] = self._default_state
        else:
            batch.reset(worlds, stage=mujoco.mjtStage.mjSTAGE_NONE.value)

    def reset_task(self, task: BatchedTask, worlds: Ints, random: WorldRandom) -> None:
        """Call the task's `reset`. Any derived field that it reads is recomputed, so no old values remain."""
        hidden = {field: vars(self).pop(field) for field in self._outputs}
        self._resetting = worlds
        try:
            task.reset(self, worlds, random)
        finally:
            vars(self).update(hidden, _resetting=None)

    def start(self, worlds: Ints) -> None:
        """Compute the derived fields of worlds whose start state has been written."""
        # Skip this while no derived field is in use. A derived field is computed when a task first reads it.
        if self._outputs or self._forces or self._is_shared:
            self.batch.forward(worlds)
        if self._forces:
            self._forces.begin(worlds)

    def step(self, worlds: Ints, task: BatchedTask) -> Bools:
        """Step `worlds`. Return a mask over all worlds that is true if a world has diverged since its reset."""
        counts = self.frame_skip
        if task.acts_in_physics_steps:
            for step in range(counts[worlds].max(initial=0)):
                task.before_physics_step(self, step)
                self._advance(worlds[counts[worlds] > step], 1)
        elif counts.tobytes() == counts[:1].tobytes() * len(counts):
            self._advance(None if len(worlds) == len(counts) else worlds, counts.item(0))
        else:
            for count in set(counts[worlds].tolist()):
                self._advance(worlds[counts[worlds] == count], count)
        diverged = self._watch.diverged()
        if self._forces:
            self._forces.update(worlds[~diverged[worlds]] if b"\1" in diverged.tobytes() else worlds)
        return diverged

    def _advance(self, worlds: Ints | None, count: int) -> None:
        try:
            self.batch.step(worlds, count)
        except SimulationError as error:
            # The other worlds have completed their step.
            if not self._watch.diverged()[error.ids].all():
                raise

    @property
    def derived_fields(self) -> list[str]:
        """The names of the derived fields in use."""
        return [*self._outputs, "cfrc_ext"] if self._forces else self._outputs

    def save(self) -> dict[str, Any]:
        """Return the state and the derived fields in use, for a pickle."""
        return {
            "own_parameters": copy.deepcopy(self.own_parameters.written),
            "state": self.batch.state.copy(),
            "derived": {field: getattr(self, field).copy() for field in self.derived_fields},
        }

    def load(self, saved: dict[str, Any]) -> None:
        """Restore the state that `save` returned."""
        self.own_parameters.written = saved.get("own_parameters", {})
        self.batch.state[...] = saved["state"]
        self._forward_keeping(saved["derived"])
