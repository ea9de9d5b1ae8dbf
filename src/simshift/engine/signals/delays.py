"""Delays of actions, observations and rewards.

Each world has its own history, indexed by the step within its episode. So no value passes into the next episode.
"""

from abc import abstractmethod

import numpy as np
from gymnasium import spaces

from simshift.core.arrays import Floats, Ints
from simshift.core.formulas import interpolate
from simshift.core.streams import whole_number_below
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import check_whole_pins
from simshift.engine.clock import Clock
from simshift.engine.signals.base import Moment, SignalShift, Task, measured_view, observation_view, view_for
from simshift.engine.signals.view import View, leaves_of
from simshift.spec import signal_params as modes
from simshift.spec.capacity import MOST_DELAY, check_memory
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning
from simshift.spec.schedule import extremes_of

# A delay that exceeds a whole number of steps by less than this counts as that number. The excess is a rounding error.
_ROUNDING = 1e-9


def _whole_view(space: spaces.Space[object]) -> View:
    leaves = list(leaves_of(space))
    if not leaves or not all(leaf.is_array for leaf in leaves):
        raise ShiftError(f"only numbers can be delayed, but the space is {space}")
    return View(leaves)


def _check_history_memory(task: Task, numbers: float) -> None:
    """Raise `ShiftError` if a history of `numbers` floats for each world would not fit in memory."""
    check_memory(f"the histories of {task.num_worlds:,} worlds", 8 * task.num_worlds * numbers, "shorten the delay")


class DrawnDelay(SignalShift):
    """A random delay. The draw is the episode's delay, or with `resample: step` the number of a sequence of delays."""

    _each_step: bool

    @abstractmethod
    def delay_for(self, u: Floats) -> Floats:
        """Turn (worlds, 1) uniform numbers into delays."""

    def quantiles(self, shares: Floats) -> Floats:
        """Return the quantiles of the delay at the probabilities `shares`. With `resample: step`, return none."""
        return np.zeros(0) if self._each_step else self.delay_for(shares[:, None] * (1 - 1e-12))

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        return (
            super().draw(state, clock, worlds)
            if self._each_step
            else self.delay_for(clock.stream(self.shift, worlds).uniform(1))
        )


class ActionDelay(DrawnDelay):
    """The modes `fixed` and `buffer`, which delay actions. Delays are in steps."""

    def __init__(self, shift: Shift, task: Task) -> None:
        params = shift.params
        assert isinstance(params, modes.FixedDelay | modes.Buffer)
        super().__init__(shift, task, "action", _whole_view(task.action_space))
        fixed = isinstance(params, modes.FixedDelay)
        self._least, self._most = (params.steps, params.steps) if fixed else (params.low, params.high)  # type: ignore[union-attr]
        self._each_step = isinstance(params, modes.Buffer) and params.resample == "step"
        _check_history_memory(task, (self._most + 1) * self.view.size)
        self.warn_of_ignored_schedule()

    def new_state(self, num_worlds: int) -> ShiftState:
        history = np.zeros((num_worlds, self._most + 1, self.view.size))
        return super().new_state(num_worlds).add(history=history, delays=np.zeros(num_worlds, dtype=np.int64))

    def delay_for(self, u: Floats) -> Floats:
        return self._least + whole_number_below(u[:, 0], self._most - self._least + 1)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if self._each_step:
            super().check_pins(pins, worlds)
        else:
            check_whole_pins(pins, "a delay in steps", self._most + 1)

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        worlds, steps = moment.worlds, moment.steps
        if self._each_step:
            # A delay grows by one step at most, so that no command is carried out after a newer one.
            drawn = self.delay_for(self.noise(state, moment).uniform(1))
            state.delays[worlds] = np.where(steps > 0, np.minimum(drawn, state.delays[worlds] + 1), drawn)
        else:
            state.delays[worlds] = state.draws[worlds]
        state.history[worlds, steps % (self._most + 1)] = values
        return state.history[worlds, np.maximum(steps - state.delays[worlds], 0) % (self._most + 1)]


class ObservationDelay(DrawnDelay):
    """The mode `interp`, which delays observations. Delays are in seconds."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Interp)
        view = measured_view(task) if shift.params.keys is None else observation_view(task, shift.params.keys)
        super().__init__(shift, task, "observation", view or _whole_view(task.observation_space))
        self._params, self._task = shift.params, task
        self._each_step = self._params.resample == "step"
        self._lengths = self._step_lengths()
        self._most_strength = max(extremes_of(shift.schedule))
        self._check_length(self._params.high)
        if "high" not in self._params.model_fields_set:
            self.warnings.append(NoEffectWarning("the delay is 0 by default. Give 'low' and 'high', in seconds"))
        if shift.schedule and shift.schedule.varies_by_episode_step and not self._each_step:
            self.warn_of_frozen_schedule("add resample: step, or use clock: training")
        self.warn_if_never_on()
        self._warn_of_step_length()

    def new_state(self, num_worlds: int) -> ShiftState:
        # The history has the newest observation first. It grows to the longest delay that occurs.
        state = super().new_state(num_worlds)
        state.growing = ("history",)
        return state.add(history=np.zeros((num_worlds, 2, self.view.size)), delays=np.zeros(num_worlds))

    def _warn_of_step_length(self) -> None:
        given = "control_dt" in self._params.model_fields_set
        lengths = self._task.control_steps(infer=not given)
        if lengths is None and not given and self._params.high:
            self.warnings.append(
                ShiftWarning(
                    "the delay is in seconds, but the task has no 'dt', so a step counts as 1 second. "
                    "Give the length of a step in seconds as 'control_dt'"
                )
            )
        elif lengths is not None and given and not np.allclose(lengths, self._params.control_dt):
            self.warnings.append(
                ShiftWarning(
                    f"'control_dt' is ignored, because the task's own 'dt' says that a step lasts {lengths[0]:g} s. "
                    "Remove it. If a wrapper changes the length of a step, give that wrapper an attribute 'dt'"
                )
            )

    def _step_lengths(self) -> Floats:
        lengths = self._task.control_steps(infer="control_dt" not in self._params.model_fields_set)
        return np.full(self._task.num_worlds, self._params.control_dt) if lengths is None else lengths

    def before_step(self) -> None:
        # Read the lengths now. A same-step autoreset may change them before the last observation is shifted.
        self._lengths = self._step_lengths()

    def _check_length(self, seconds: float) -> None:
        if seconds * self._most_strength > MOST_DELAY * self._step_lengths().min():
            raise ShiftError(f"a delay of {seconds:g} s is more than {MOST_DELAY:,} control steps; shorten it")
        # Each step makes two copies of the history.
        _check_history_memory(
            self._task, 3 * seconds * self._most_strength / self._step_lengths().min() * self.view.size
        )

    def delay_for(self, u: Floats) -> Floats:
        return interpolate(self._params.low, self._params.high, u[:, 0])

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if self._each_step:
            super().check_pins(pins, worlds)
        elif (pins < 0).any():
            raise ShiftError("the pinned value is a delay in seconds, and must be at least 0")
        else:
            self._check_length(pins.max())

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        worlds, lengths = moment.worlds, self._lengths[moment.worlds]
        starting = moment.steps == 0
        longest = (self._params.high if self._each_step else state.draws[worlds]) * self._most_strength
        missing = int(np.max(longest / lengths)) + 2 - state.history.shape[1]
        if missing > 0:
            state.history = np.pad(state.history, [(0, 0), (0, missing), (0, 0)], mode="edge")
        history = np.concatenate([values[:, None], state.history[worlds, :-1]], axis=1)
        history[starting] = values[starting, None]
        state.history[worlds] = history

        age = np.maximum(state.delays[worlds] / lengths * ~starting, 0.0)
        whole = np.minimum(age.astype(np.intp), history.shape[1] - 2)
        newer, older = (history[np.arange(len(worlds)), whole + back] for back in (0, 1))
        share = (age - whole)[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            blended = interpolate(newer, older, share)
        # Categories, infinities and NaN cannot be interpolated. They keep the last value that has arrived.
        delayed = np.where(self.view.numeric & np.isfinite(blended), blended, np.where(share > _ROUNDING, older, newer))

        # Draw the next step's delay now. Like an action shift, it uses the schedule's value from before that step.
        drawn = self.delay_for(self.noise(state, moment).uniform(1)) if self._each_step else state.draws[worlds]
        state.delays[worlds] = np.where(
            starting | self._each_step, drawn * self.strength(moment)[:, 0], state.delays[worlds]
        )
        return delayed


class RewardDelay(SignalShift):
    """Delays rewards. The last step of an episode gets all remaining rewards. The draw is the delay in steps."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.RewardDelay)
        self._params = shift.params
        super().__init__(shift, task, "reward", view_for(shift, task, "reward"), float(self._params.steps))
        self._num_slots = self._params.steps if self._params.release == "shift" else 1
        _check_history_memory(task, self._num_slots)
        if self._params.release == "interval" and self._params.steps == 1:
            self.warnings.append(NoEffectWarning("every step is paid at once. Raise 'steps', or use release: shift"))
        self.warn_of_ignored_schedule()

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if (pins != self._params.steps).any():
            raise ShiftError(f"this delay is always {self._params.steps}, and cannot be pinned to another value")

    def new_state(self, num_worlds: int) -> ShiftState:
        return super().new_state(num_worlds).add(owed=np.zeros((num_worlds, self._num_slots)))

    def begin(self, state: ShiftState, clock: Clock, worlds: Ints, supplied: Floats | None = None) -> None:
        super().begin(state, clock, worlds, supplied)
        state.owed[worlds] = 0.0

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        worlds, slots = moment.worlds, moment.steps % self._params.steps
        if self._params.release == "shift":
            paid = state.owed[worlds, slots]
            state.owed[worlds, slots] = values[:, 0]
            settled = moment.ended
        else:
            paid = np.zeros(len(worlds))
            state.owed[worlds] += values
            settled = moment.ended | (slots == 0)
        paid[settled] += state.owed[worlds[settled]].sum(axis=1)
        state.owed[worlds[settled]] = 0.0
        return paid[:, None]
