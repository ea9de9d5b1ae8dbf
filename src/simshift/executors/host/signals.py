"""The executor for the shifts of signals, in one environment or many."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.engine.binding import bind_all
from simshift.engine.signals import adversaries, delays
from simshift.engine.signals.base import Moment, Task
from simshift.engine.signals.binding import bind_signal_shift
from simshift.engine.signals.view import View
from simshift.executors.host.episodes import EpisodeStarter, Place
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning


class SignalExecutor(EpisodeStarter):
    """Runs the signal shifts of one pipeline.

    Each shift acts like a wrapper around the shifts before it. So an action passes through the last shift first, and
    every other signal passes through the first shift first. `rows` gives the positions of `worlds` in the batch that
    is passed. It is `None` for the value of a single environment.

    Attributes:
        observed: The part of the observation that any shift changes.
    """

    def __init__(self, task: Task, shifts: Sequence[Shift], seed: int | None, place: Place | None = None) -> None:
        bound_shifts, self._skipped = bind_all(shifts, lambda shift: bind_signal_shift(shift, task))
        super().__init__(bound_shifts, task.num_worlds, seed, place)
        self._on_observations, self._on_actions, self._on_rewards, self._on_costs = (
            [(bound, self.state.shifts[bound]) for bound in bound_shifts if bound.channel == channel]
            for channel in ("observation", "action", "reward", "cost")
        )
        self.shifts_rewards, self.shifts_costs = bool(self._on_rewards), bool(self._on_costs)
        self._attacks = [bound for bound in bound_shifts if isinstance(bound, adversaries.ObservationAttack)]
        touched = {leaf.path: leaf for bound, _ in self._on_observations for leaf in bound.view.leaves}
        self.observed = View(list(touched.values())) if touched else None

    @property
    def warnings(self) -> list[ShiftWarning]:
        return [*self._skipped, *(warning for bound in self.shifts for warning in bound.titled_warnings())]

    def begin(self, worlds: Ints, seeds: Sequence[int | None] | None = None, pins: Any = None) -> None:
        """Begin new episodes, with new draws and empty histories."""
        self.draw_episodes(worlds, seeds, self.resolve_pins(pins, worlds))

    def act(self, actions: Any, worlds: Ints, rows: Ints | None) -> Any:
        """Return the actions that the task gets, and count the step."""
        moment = Moment(self.state.clock, worlds)
        for bound, state in reversed(self._on_actions) if len(worlds) else ():
            view, values = bound.view, bound.view.read(actions, rows)
            if isinstance(bound.shift.params, modes.OnAction):
                values = values.clip(view.low, view.high) if bound.shift.params.clip_first else values
                values = bound.apply(state, values, moment).clip(view.low, view.high)
            else:
                values = bound.apply(state, values, moment)
            actions = view.write(actions, rows, values)
        for bound, _ in self._on_observations:
            bound.before_step()
        self.state.clock.tick(worlds)
        return actions

    def observe(self, observations: Any, worlds: Ints, rows: Ints | None) -> Any:
        """Return the observations that the policy gets. They stay in their space."""
        moment = Moment(self.state.clock, worlds)
        for bound, state in self._on_observations if len(worlds) else ():
            view, values = bound.view, bound.view.read(observations, rows)
            shifted = bound.apply(state, values, moment)
            # A delay shows the task's own earlier values, which need no clipping.
            if not isinstance(bound, delays.ObservationDelay):
                # If the task's own observation is outside its space, a shift of 0 must leave it there.
                shifted = np.clip(shifted, np.minimum(view.low, values), np.maximum(view.high, values))
            observations = view.write(observations, rows, shifted)
        return observations

    def reward(self, rewards: Any, worlds: Ints, rows: Ints | None, ended: Bools) -> Any:
        """Return the rewards that the policy gets."""
        for bound, state in self._on_rewards if len(worlds) else ():
            rewards = bound.view.write(
                rewards,
                rows,
                bound.apply(state, bound.view.read(rewards, rows), Moment(self.state.clock, worlds, ended)),
            )
        return rewards

    def costs(self, worlds: Ints, read: Callable[[str], Floats]) -> dict[str, Floats]:
        """Return the shifted costs by their keys in `info`. `read` returns the task's costs in `worlds` for a key."""
        costs: dict[str, Floats] = {}
        for bound, state in self._on_costs if len(worlds) else ():
            assert isinstance(bound.shift.params, modes.OnCost)
            key = bound.shift.params.info_key
            values = costs[key] if key in costs else read(key)
            costs[key] = bound.apply(state, values[:, None], Moment(self.state.clock, worlds))[:, 0]
        return costs

    def bind_actor(self, actor: Any) -> int:
        """Give `actor` to each adversarial observation shift, and return their number."""
        for attack in self._attacks:
            attack.actor = actor
        return len(self._attacks)

    def save(self) -> dict[str, Any]:
        return {**super().save(), "actors": {attack.shift.label: attack.actor for attack in self._attacks}}

    def load(self, saved: Mapping[str, Any]) -> None:
        super().load(saved)
        for attack in self._attacks:
            attack.actor = saved["actors"][attack.shift.label]
