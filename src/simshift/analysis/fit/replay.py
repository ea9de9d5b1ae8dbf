"""`Replay`: plays the logged commands of many windows in a model, with some draws of its shifts."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace

import mujoco
import numpy as np

from simshift.analysis.fit.subject import Subject
from simshift.analysis.fit.windows import Windows
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.additions import FILTERS
from simshift.backends.mujoco.entities import colliding_geoms
from simshift.backends.mujoco.stability import quiet_mujoco
from simshift.core.arrays import Floats, Ints
from simshift.randomizer import Randomizer, loop_of
from simshift.spec.capacity import check_memory
from simshift.spec.errors import silenced
from simshift.spec.shift import ShiftSpec

_WORLDS = 128
_FEW_ITERATIONS = 8
_STATE = versions.bit("mjSTATE_QPOS") | versions.bit("mjSTATE_QVEL")
# A filter has forgotten its start after this many time constants.
_MEMORY, _MOST_MEMORY_STEPS = 7, 2000
# Draws by label. Each has a leading axis with a row for each set of draws.
Draws = Mapping[str, Floats]


class Replay:
    """A batch of worlds in which the engine writes the values of some shifts."""

    def __init__(self, subject: Subject, shifts: Sequence[ShiftSpec] = (), threads: int | None = None) -> None:
        self.subject, self.model = subject, copy.copy(subject.model)
        self.model.opt.disableflags |= versions.bit("mjDSBL_SENSOR")
        self.model.opt.enableflags &= ~(versions.bit("mjENBL_SLEEP") | versions.bit("mjENBL_ENERGY"))
        needs_own_data = self.model.nplugin > 0 or bool(self.model.opt.enableflags & versions.bit("mjENBL_IPC"))
        self._batch = batch = versions.Batch(self.model, _WORLDS, threads or 0, needs_own_data)
        # The subject has given these shifts' warnings, and its sensors are on.
        with silenced():
            self._randomizer = Randomizer(SimpleNamespace(batch=batch, template=subject.template), shifts, seed=0)
        self._has_shifts = bool(shifts)
        self._delays = np.array(versions.read(self.model, "actuator_delay"), dtype=np.float64)
        self._has_histories = bool(versions.read(self.model, "actuator_history")[:, 0].any())

    @property
    def is_rough(self) -> bool:
        """Whether contacts are solved in so few iterations that the motion jumps at the least change."""
        return self.model.opt.iterations < _FEW_ITERATIONS and bool(colliding_geoms(self.model).any())

    def draws(self, count: int, seed: int) -> dict[str, Floats]:
        """Return the shifts' own draws for `count` episodes."""
        self._randomizer.resample(seed=seed)
        labels = [bound.shift.label for bound in loop_of(self._randomizer).executor.plan.model_parameters]
        return {label: self._randomizer.values[label][:count] for label in labels}

    def model_with(self, draws: Draws) -> mujoco.MjModel:
        """Return the model under the first set of draws."""
        self._write(np.arange(1), draws, np.zeros(_WORLDS, dtype=np.intp))
        model = self._batch.get_model(0)
        model.opt.disableflags, model.opt.enableflags = (
            getattr(self.subject.model.opt, f"{kind}flags") for kind in ("disable", "enable")
        )
        return model

    def _write(self, worlds: Ints, draws: Draws, sets: Ints) -> None:
        if self._has_histories:
            self._batch.expand("actuator_delay")[:] = self._delays
        if self._has_shifts:
            self._randomizer.resample(worlds, pins={label: values[sets] for label, values in draws.items()})

    def predict(self, windows: Windows, draws: Draws | None = None, starts: Floats | None = None) -> Floats:
        """Return (sets, windows, rows, entries) states at the windows' rows. They are NaN where a replay failed.

        Args:
            draws: Sets of draws, or one for all sets of `starts`.
            starts: (sets or 1, windows, entries) states that replace the logged starts.
        """
        draws = draws or {}
        starts = windows.starts[None] if starts is None else starts
        count = max([len(starts), *map(len, draws.values())])
        draws = {label: np.broadcast_to(own, (count, *own.shape[1:])) for label, own in draws.items()}
        starts = np.broadcast_to(starts, (count, *starts.shape[1:]))
        steps = int(np.ceil(windows.ages.max() / self.model.opt.timestep - 1e-6))
        needed = 8 * starts.shape[2] * (2 * _WORLDS * steps + count * windows.ages.size)
        check_memory("the replays", needed, "give a shorter --horizon")
        predicted = np.empty((count * len(windows), *windows.logged.shape[1:]))
        with quiet_mujoco():
            for first in range(0, len(predicted), _WORLDS):
                jobs = np.arange(first, min(first + _WORLDS, len(predicted)))
                sets, own = np.divmod(jobs, len(windows))
                worlds = np.arange(len(jobs))
                self._write(worlds, draws, np.resize(sets, _WORLDS))
                states = self._roll_out(worlds, windows, own, starts[sets, own], steps)
                places = windows.ages[own] / self.model.opt.timestep
                before = np.minimum(places.astype(np.intp), steps - 1)
                low, high = states[worlds[:, None], before], states[worlds[:, None], before + 1]
                predicted[jobs] = low + (places - before)[..., None] * (high - low)
        return predicted.reshape(count, *windows.logged.shape)

    def _roll_out(self, worlds: Ints, windows: Windows, own: Ints, starts: Floats, steps: int) -> Floats:
        """Return the (worlds, steps + 1, entries) states from the start on."""
        batch, model, count = self._batch, self.model, len(worlds)
        delays = np.zeros((count, model.nu))
        if self._has_histories:
            # MuJoCo's own delay would lack the commands from before the window.
            table = batch.expand("actuator_delay")
            delays, table[:] = table[:count].copy(), 0.0
        batch.reset(worlds, stage=int(mujoco.mjtStage.mjSTAGE_NONE))
        batch.qpos[:count], batch.qvel[:count] = starts[:, : model.nq], starts[:, model.nq :]
        times = windows.timeline.times[windows.firsts[own], None]
        controls = windows.timeline.controls(times + model.opt.timestep * np.arange(steps + 1), delays)
        if model.na:
            self._start_activations(windows, times, delays, starts)
        if model.opt.iterations < _FEW_ITERATIONS:
            self._warm_up(worlds, controls[:, 0])
        states = np.full((count, steps + 1, starts.shape[1]), np.nan)
        states[:, 0] = starts
        # A fatal error in one world spoils the records of the call. The solver treats that as a failed step.
        with suppress(versions.SimulationError):
            states[:, 1:] = batch.rollout(steps, controls, record=[_STATE], ids=worlds)[_STATE]
        states[batch.warning[:count, :, 1].any(axis=1)] = np.nan
        return states

    def _warm_up(self, worlds: Ints, controls: Floats) -> None:
        """Solve the first step's contacts. A solver with few iterations, as in MJX's models, needs a good guess."""
        batch, accelerations = self._batch, self._batch.bind("qacc")
        batch.ctrl[worlds] = controls
        for _ in range(_FEW_ITERATIONS // max(self.model.opt.iterations, 1)):
            batch.forward(worlds)
            batch.qacc_warmstart[worlds] = accelerations[worlds]

    def _start_activations(self, windows: Windows, times: Floats, delays: Floats, starts: Floats) -> None:
        """Give each filter the state that earlier commands have led to, and each integrator its joint's position."""
        batch, model, timestep = self._batch, self.model, self.model.opt.timestep
        table = batch.expanded("actuator_dynprm")
        lags = np.maximum((model.actuator_dynprm[None] if table is None else table[: len(times)])[..., 0], 1e-9)
        is_filter = np.isin(model.actuator_dyntype, FILTERS)
        steps = min(int(_MEMORY * lags[:, is_filter].max(initial=0) / timestep) + 1, _MOST_MEMORY_STEPS)
        earlier = windows.timeline.controls(times + timestep * np.arange(-steps, 1), delays)
        weights = np.exp(-timestep * np.arange(steps)[::-1, None] / lags[:, None])
        values = np.where(is_filter, (earlier * weights).sum(axis=1) / weights.sum(axis=1), earlier[:, -1])
        for row, channel in enumerate(self.subject.commands):
            if model.actuator_dyntype[row] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR):
                position = starts[:, model.jnt_qposadr[channel.joint]] * model.actuator_gear[row, 0]
                values[:, row] = position * (channel.joint >= 0)
        rows = np.flatnonzero(model.actuator_actnum == 1)
        batch.act[: len(times), model.actuator_actadr[rows]] = values[:, rows]
