"""The base class of signal shifts, and the interface through which they query the task."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.streams import Stream, sequence_stream
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift, check_sequence_pins
from simshift.engine.clock import Clock
from simshift.engine.signals.view import Leaf, PartView, View, leaves_of
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEntityError, ShiftError, ShiftWarning, unknown
from simshift.spec.signal_params import OnObservation

Channel = Literal["observation", "action", "reward", "cost"]
# The entry of a `BatchedTask`'s dict observation that the policy measures.
ACTOR = "actor"
_SCALAR = spaces.Box(-np.inf, np.inf, (), np.float64)


class Task(Protocol):
    """One environment or many, as signal shifts see them. The spaces are those of one world."""

    num_worlds: int
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]

    def control_steps(self, *, infer: bool) -> Floats | None:
        """Return the length of a control step in each world, in seconds, or `None` if it is unknown.

        This is the task's `dt`. With `infer`, well-known tasks that have no `dt` are recognised too.
        """

    def goal_offsets(self) -> Floats | None:
        """Return (worlds, 2) vectors from the agent to its goal, if the task is a maze."""

    def observation_parts(self) -> dict[str, Ints]:
        """Return the positions of the named parts of an observation that is one array."""

    def has_actor(self) -> bool:
        """Return whether the key `ACTOR` of a dict observation has its special meaning."""

    def unmeasured_parts(self) -> Sequence[str]:
        """Return the parts that the controller knows without a sensor, such as its command and its last action."""


class Moment(NamedTuple):
    """The time and the worlds of a signal. For a reward, `ended` marks the worlds whose episode ends in this step."""

    clock: Clock
    worlds: Ints
    ended: Bools | None = None

    @property
    def steps(self) -> Ints:
        """The number of steps so far. It is 0 for an episode's first action and for the observation from `reset`."""
        return self.clock.steps[self.worlds]


class SignalShift(BoundShift):
    """A function from a signal's (worlds, size) values to new ones.

    By default, the draw is the number of the episode's noise sequence. If `declared` is given, it is the draw.
    A subclass may draw something else.
    """

    def __init__(
        self, shift: Shift, task: Task, channel: Channel, view: View, declared: Floats | float | None = None
    ) -> None:
        super().__init__(shift, np.shape(declared) if declared is not None else ())
        self.channel, self.view, self._declared = channel, view, declared

    @abstractmethod
    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        """Return the shifted values."""

    def before_step(self) -> None:
        """Record what the shift needs to know about the task's state before the step."""
        return

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        if self._declared is not None:
            return np.asarray(self._declared)
        return clock.stream(self.shift, worlds).whole_numbers()

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if self._declared is None:
            check_sequence_pins(pins)

    def noise(self, state: ShiftState, moment: Moment) -> Stream:
        """Return this step's random numbers."""
        return sequence_stream(state.draws[moment.worlds], moment.steps)

    def strength(self, moment: Moment) -> Floats:
        """Return the schedule's (worlds, 1) multipliers."""
        return moment.clock.multiplier(self.shift.schedule, moment.worlds)[:, None]

    def warn_of_ignored_schedule(self) -> None:
        """Warn if the shift has a schedule. Call this for a mode that does not use one."""
        if self.shift.schedule is not None:
            self.warnings.append(ShiftWarning(f"mode {self.shift.spec.mode!r} ignores its schedule; remove it"))


def view_for(shift: Shift, task: Task, channel: Channel) -> View:
    """Return a view of the numbers in a channel to which noise can be added."""
    if channel in ("reward", "cost"):
        return View(list(leaves_of(_SCALAR)))
    if channel == "action":
        leaves = list(leaves_of(task.action_space))
        if not all(leaf.is_numeric and np.issubdtype(leaf.space.dtype, np.floating) for leaf in leaves):
            raise ShiftError(
                f"this needs continuous actions, but the action space is {task.action_space}. "
                "The latency modes 'fixed' and 'buffer' work on any action."
            )
        return View(leaves)
    return observation_view(task, shift.params.keys if isinstance(shift.params, OnObservation) else None)


def _actor_leaves(task: Task) -> list[Leaf]:
    """Return the one array in which the named parts lie: the entry `"actor"`, or else the whole observation."""
    leaves = list(leaves_of(task.observation_space))
    return [leaf for leaf in leaves if leaf.path in ((), (ACTOR,)) and leaf.is_numeric]


def measured_view(task: Task) -> View | None:
    """Return the measured features of the observation, or `None` if the task does not tell them from the others."""
    unmeasured, leaves = task.unmeasured_parts(), _actor_leaves(task)
    if not (leaves and unmeasured and (parts := task.observation_parts())):
        return View(leaves) if leaves and leaves[0].path and task.has_actor() else None
    features = np.setdiff1d(np.arange(View(leaves).size), np.concatenate([parts[name] for name in unmeasured]))
    if not len(features):
        raise NoEntityError("the task measures no part of its observation; name the parts to shift in 'keys'")
    return PartView(leaves, features)


def observation_view(task: Task, keys: Any) -> View:
    """Return a view of the entries or named parts that `keys` picks. By default, that is all that is measured."""
    space = task.observation_space
    leaves = list(leaves_of(space))
    known = list(dict.fromkeys(leaf.path[0] for leaf in leaves if leaf.path))
    if keys is None and (measured := measured_view(task)):
        return measured
    if keys is None:
        chosen = [
            leaf for leaf in leaves if leaf.is_numeric and ("observation" not in known or leaf.path[0] == "observation")
        ]
    else:
        keys, actor = keys if isinstance(keys, list) else [keys], _actor_leaves(task)
        parts = task.observation_parts() if actor and not set(keys) <= set(known) else {}
        if not (known or parts):
            raise NoEntityError(
                f"params.keys: the observation space is {space}, not a dict; leave 'keys' out, or give the task "
                "an attribute 'observation_parts' that maps each name to its positions"
            )
        for key in keys:
            if key not in (*known, *parts):
                raise NoEntityError(f"params.keys: {unknown('observation key', key, map(str, (*known, *parts)))}")
            if parts and key not in parts:
                raise ShiftError(f"params.keys: {key!r} is an entry, and the others are parts; write two shifts")
        if parts:
            features = np.unique(np.concatenate([parts[key] for key in keys]))
            if not (len(features) and 0 <= features[0] <= features[-1] < View(actor).size):
                raise ShiftError(f"params.keys: the task's 'observation_parts' for {keys} do not lie in {space}")
            return PartView(actor, features)
        chosen = [leaf for leaf in leaves if leaf.path[0] in keys]
    if not chosen or not all(leaf.is_numeric for leaf in chosen):
        raise ShiftError(f"noise needs observations that are numbers in a Box, but the space is {space}")
    return View(chosen)
