"""`Worlds`: a `mujoco.batch.Batch` as a task sees it."""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, Batch, SimulationError

from simshift.adapters.mujoco.stability import BatchWatch
from simshift.envs import forks
from simshift.envs.contact_forces import ContactForces
from simshift.envs.task import BatchedTask, WorldRandom
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.capacity import check_memory
from simshift.spec.errors import ShiftError, unknown

_NEEDS_OWN_DATA = mujoco.mjtEnableBit.mjENBL_SLEEP | mujoco.mjtEnableBit.mjENBL_IPC
# Bytes for each world, as measured: its generator, clocks and draws; and an MjData apart from its arrays.
_BOOKKEEPING, _OWN_DATA = 3_000, 170_000
# MuJoCo fills these only in mj_rnePostConstraint, which a Batch does not run.
_POST_CONSTRAINT = ("cfrc_ext", "cfrc_int", "cacc")


def _keeps_data(model: mujoco.MjModel, contact_forces: bool) -> bool:
    """Whether each world needs a whole `MjData` of its own."""
    return contact_forces or bool(model.opt.enableflags & _NEEDS_OWN_DATA) or model.nplugin > 0


def check_room(model: mujoco.MjModel, count: int, contact_forces: bool) -> None:
    """Refuse more worlds than memory can hold."""
    each = _BOOKKEEPING + 8 * mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
    if _keeps_data(model, contact_forces):
        each += _OWN_DATA + mujoco.MjData(model).nbuffer
    check_memory(f"{count:,} worlds", count * each, "use fewer")


class Worlds:
    """`MjData`'s fields as attributes, each with a leading world axis.

    State fields such as `qpos` and `ctrl` can be written. As after `mj_step`, derived fields such as
    `xpos` describe the state before the last physics step. In a task's `reset`, they follow what it has written.
    """

    # The worlds that the task's `reset` is working on, while it runs.
    _resetting: Ints | None = None

    def __init__(
        self, model: mujoco.MjModel, count: int, threads: int | None, frame_skip: int, contact_forces: bool
    ) -> None:
        try:
            self.batch = Batch(model, count, threads or 0, _keeps_data(model, contact_forces))
        except (MemoryError, mujoco.FatalError) as error:
            raise ShiftError(f"MuJoCo has no memory for {count:,} worlds ({error}); use fewer") from None
        forks.watch(self.batch)
        self.model = self.batch.get_model(0)
        self.frame_skip = np.full(count, frame_skip)
        self._outputs: list[str] = []
        self._watch = BatchWatch(self.batch)
        self._forces = ContactForces(self.batch, self.model) if contact_forces else None
        if self._forces:
            self.cfrc_ext = self._forces.values
        self.batch.reset()
        self._default_state = self.batch.state[0].copy()
        self._resets_by_copy = not (self.batch.persistent or model.nmocap or model.nplastic)
        self._constants: dict[str, np.ndarray] = {}

    @property
    def _is_shared(self) -> bool:
        """Whether anyone else reads derived fields from the batch."""
        return self.batch.persistent or bool(getattr(self.batch, "_bound", True))

    def __getattr__(self, field: str) -> np.ndarray:
        if field in _POST_CONSTRAINT:
            raise ShiftError(
                f"a Batch leaves {field!r} at zero. For 'cfrc_ext', set needs_contact_forces = True "
                "on the task; otherwise add a sensor to the model"
            )
        if field not in DATA_FIELDS:
            raise AttributeError(unknown("MjData field", field, sorted(DATA_FIELDS)))
        values = self.batch.bind(field)
        if not values.flags.writeable:
            if self._resetting is not None:
                self.batch.forward(self._resetting)
                return values
            # A derived field is all zeros until the batch next runs. Those that are in use must not move on by that.
            self._forward_keeping({name: getattr(self, name).copy() for name in self._outputs})
            self._outputs.append(field)
        vars(self)[field] = values
        return values

    @property
    def dt(self) -> Floats:
        """The length of a control step in each world, in seconds."""
        return self.parameter("opt.timestep") * self.frame_skip

    def parameter(self, field: str) -> np.ndarray:
        """Return a model field's values in each world, such as `"body_mass"` or `"opt.gravity"`."""
        values = self.batch.expanded(field)
        if values is not None:
            return values
        if field not in self._constants:
            holder, name = (self.model.opt, field[4:]) if field.startswith("opt.") else (self.model, field)
            shared = np.asarray(getattr(holder, name))
            self._constants[field] = np.broadcast_to(shared, (self.batch.nsim, *shared.shape))
        return self._constants[field]

    def _clear(self, worlds: Ints) -> None:
        batch = self.batch
        # Copying a row is all that a reset comes to, unless a world has more to lose or a start of its own.
        if self._resets_by_copy and batch.expanded("qpos0") is None and not batch.warning.take(worlds, 0).any():
            batch.state[worlds] = self._default_state
        else:
            batch.reset(worlds, stage=mujoco.mjtStage.mjSTAGE_NONE.value)

    def _reset_task(self, task: BatchedTask, worlds: Ints, random: WorldRandom) -> None:
        """Call the task's `reset`. A derived field that it reads is computed anew, not left from the last episode."""
        hidden = {field: vars(self).pop(field) for field in self._outputs}
        self._resetting = worlds
        try:
            task.reset(self, worlds, random)
        finally:
            vars(self).update(hidden, _resetting=None)

    def _start(self, worlds: Ints) -> None:
        # A task that reads a derived field for the first time has it computed then.
        if self._outputs or self._forces or self._is_shared:
            self.batch.forward(worlds)
        if self._forces:
            self._forces.begin(worlds)

    def _step(self, worlds: Ints) -> Bools:
        """Step some worlds. Return which of all worlds have diverged since their reset."""
        batch, counts = self.batch, self.frame_skip
        if counts.tobytes() == counts[:1].tobytes() * len(counts):
            groups = [(None if len(worlds) == len(counts) else worlds, counts.item(0))]
        else:
            groups = [(worlds[counts[worlds] == count], count) for count in set(counts[worlds].tolist())]
        for group, count in groups:
            try:
                batch.step(group, count)
            except SimulationError as error:
                # The other worlds have completed their step.
                if not self._watch.diverged()[error.ids].all():
                    raise
        diverged = self._watch.diverged()
        if self._forces:
            self._forces.update(worlds[~diverged[worlds]])
        return diverged

    def _save(self) -> dict[str, Any]:
        derived = [*self._outputs, "cfrc_ext"] if self._forces else self._outputs
        return {
            "state": self.batch.state.copy(),
            "derived": {field: getattr(self, field).copy() for field in derived},
        }

    def _load(self, saved: dict[str, Any]) -> None:
        self.batch.state[...] = saved["state"]
        self._forward_keeping(saved["derived"])

    def _forward_keeping(self, derived: dict[str, np.ndarray]) -> None:
        """Compute the derived fields of all worlds, but give some of them these values."""
        arrays = {field: getattr(self, field) for field in derived}
        self.batch.forward()
        # Derived fields lag the state by a physics step, so they cannot be recomputed from it.
        for field, array in arrays.items():
            writeable, array.flags.writeable = array.flags.writeable, True
            array[...] = derived[field]
            array.flags.writeable = writeable
