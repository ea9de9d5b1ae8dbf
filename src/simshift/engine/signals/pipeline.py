"""Runs a list of signal shifts, for one environment or many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simshift.engine.binding import bind_all
from simshift.engine.episodes import Episodes, Place
from simshift.engine.signals import additive, adversaries, delays, noise
from simshift.engine.signals.base import Moment, SignalShift, Task
from simshift.engine.signals.view import View
from simshift.spec import signal_params as modes
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning

_KINDS: dict[type, Callable[[Shift, Task], SignalShift]] = {
    modes.Gauss: noise.Noise,
    modes.Uniform: noise.Noise,
    modes.Offset: additive.Offset,
    modes.Bias: additive.Bias,
    modes.Relative: additive.RelativeNoise,
    modes.Attack: adversaries.ObservationAttack,
    modes.Oppose: adversaries.ActionAdversary,
    modes.Rotate: adversaries.ActionAdversary,
    modes.OpposeGoal: adversaries.ActionAdversary,
    modes.ActionAdversary: adversaries.ActionAdversary,
    modes.FixedDelay: delays.ActionDelay,
    modes.Buffer: delays.ActionDelay,
    modes.Interp: delays.ObservationDelay,
    modes.RewardDelay: delays.RewardDelay,
}


def _activate(shift: Shift, task: Task) -> SignalShift:
    return next(kind for params, kind in _KINDS.items() if isinstance(shift.params, params))(shift, task)


class Signals(Episodes):
    """The signal shifts of one pipeline.

    As if each shift wrapped those before it: actions meet the last shift first, and everything else the first.
    `rows` says where `worlds` stand in the batch that is passed, and is `None` for a single environment's value.

    Attributes:
        observed: The part of the observation that any shift changes.
    """

    def __init__(self, task: Task, shifts: Sequence[Shift], seed: int | None, place: Place | None = None) -> None:
        active, self._skipped = bind_all(shifts, lambda shift: _activate(shift, task))
        super().__init__(active, task.num_worlds, seed, place)
        self._observers, self._actors, self._payers, self._chargers = (
            [shift for shift in active if shift.channel == channel]
            for channel in ("observation", "action", "reward", "cost")
        )
        touched = {leaf.path: leaf for shift in self._observers for leaf in shift.view.leaves}
        self.observed = View(list(touched.values())) if touched else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks these.
        vars(self).update({"upcoming": {}, "_skipped": []}, **state)

    @property
    def warnings(self) -> list[ShiftWarning]:
        return [*self._skipped, *super().warnings]

    def act(self, actions: Any, worlds: Ints, rows: Ints | None) -> Any:
        """Return the actions that the task gets, and count the step."""
        moment = Moment(self.clock, worlds)
        for shift in reversed(self._actors) if len(worlds) else ():
            view, values = shift.view, shift.view.read(actions, rows)
            if isinstance(shift.shift.params, modes.OnAction):
                values = values.clip(view.low, view.high) if shift.shift.params.clip_first else values
                values = shift(values, moment).clip(view.low, view.high)
            else:
                values = shift(values, moment)
            actions = view.write(actions, rows, values)
        for shift in self._observers:
            shift.before_step()
        self.clock.tick(worlds)
        return actions

    def observe(self, observations: Any, worlds: Ints, rows: Ints | None) -> Any:
        """Return the observations that the policy gets. They stay in their space."""
        moment = Moment(self.clock, worlds)
        for shift in self._observers if len(worlds) else ():
            view, values = shift.view, shift.view.read(observations, rows)
            shifted = shift(values, moment)
            # A delay shows the task's own earlier values, which need no clipping.
            if not isinstance(shift, delays.ObservationDelay):
                # Where the task itself has left its space, a shift of 0 must not pull it back.
                shifted = np.clip(shifted, np.minimum(view.low, values), np.maximum(view.high, values))
            observations = view.write(observations, rows, shifted)
        return observations

    def reward(self, rewards: Any, worlds: Ints, rows: Ints | None, ended: Bools) -> Any:
        """Return the rewards that the policy gets."""
        for shift in self._payers if len(worlds) else ():
            rewards = shift.view.write(
                rewards, rows, shift(shift.view.read(rewards, rows), Moment(self.clock, worlds, ended))
            )
        return rewards

    def costs(self, worlds: Ints, read: Callable[[str], Floats]) -> dict[str, Floats]:
        """Return the shifted costs by their keys in `info`. `read` returns the task's costs in `worlds` for a key."""
        costs: dict[str, Floats] = {}
        for shift in self._chargers if len(worlds) else ():
            assert isinstance(shift.shift.params, modes.OnCost)
            key = shift.shift.params.info_key
            values = costs[key] if key in costs else read(key)
            costs[key] = shift(values[:, None], Moment(self.clock, worlds))[:, 0]
        return costs

    @property
    def charges(self) -> bool:
        """Whether any shift acts on costs."""
        return bool(self._chargers)

    @property
    def pays(self) -> bool:
        """Whether any shift acts on rewards."""
        return bool(self._payers)

    def bind_actor(self, actor: Any) -> int:
        """Give `actor` to each adversarial observation shift, and return their number."""
        attacks = [shift for shift in self._observers if isinstance(shift, adversaries.ObservationAttack)]
        for attack in attacks:
            attack.actor = actor
        return len(attacks)
