"""What every environment or wrapper that holds shifts has: labels, pins and checkpoints across the stack."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import Autoreset, OrderEnforcing, PassiveEnvChecker, TimeLimit

from simshift.engine.checkpoint import check_state, load_state, save_state
from simshift.engine.episodes import Episodes
from simshift.engine.pins import resolve_pins
from simshift.envs.step_length import step_length
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed

Options = dict[str, Any] | None
# The wrappers of `gymnasium.make`, which pass observations and actions on as they are.
TRANSPARENT = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def stack_of(env: Any) -> Iterator[Any]:
    """Yield an environment and all that it wraps, from the outside in."""
    yield env
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        env = env.env
        yield env


def layers_of(env: Any) -> list["Layer"]:
    """Return the parts of a stack that hold shifts, from the inside out."""
    return [layer for layer in stack_of(env) if isinstance(layer, Layer)][::-1]


def shifts_of(env: Any) -> list[Shift]:
    """Return all shifts in a stack, from the inside out."""
    return [shift for layer in layers_of(env) for shift in layer._own]


def holders_of(env: Any) -> dict[str, Any]:
    """Return everything in a stack whose state a checkpoint keeps, by a key that names it."""
    layers = enumerate(layers_of(env))
    return {f"{depth}|{key}": holder for depth, layer in layers for key, holder in layer._episodes.holders().items()}


def resets_itself(env: Any) -> bool:
    """Whether a single environment has Gymnasium's `Autoreset` in its stack."""
    return any(isinstance(layer, Autoreset) for layer in stack_of(env))


def inherited_seed(env: Any, seed: int | None) -> int | None:
    """Return the seed for a first reset through a new layer: its own, or else that of the pipeline inside."""
    inner = layers_of(env)
    return inner[-1]._episodes.clock.seed if inner and seed is None else check_seed(seed)


class Layer:
    """Mixed into whatever holds shifts."""

    # The shifts that were declared on this layer, and what runs them.
    _own: list[Shift]
    _episodes: Episodes
    # The checkpoint that a vector environment has handed to this member, for `_load_offered`.
    _offered: Any = None
    # Whether an `Autoreset` inside would reset the task at the next step. The shifts then begin that episode.
    _resets_next = False

    @property
    def shifts(self) -> dict[str, ShiftSpec]:
        """The declarations in this environment, by label."""
        return {shift.label: shift.spec for shift in shifts_of(self)}

    @property
    def _all_shifts(self) -> list[Shift]:
        """For a vector wrapper to ask of its members."""
        return shifts_of(self)

    @property
    def _draws(self) -> dict[str, Floats]:
        """The draws in force in the whole stack. A property, so that a vector environment can ask its members."""
        return {label: draws for layer in layers_of(self) for label, draws in layer._episodes.draws().items()}

    @property
    def _upcoming(self) -> dict[str, Floats]:
        """`Episodes.upcoming` for the whole stack."""
        return {label: values for layer in layers_of(self) for label, values in layer._episodes.upcoming.items()}

    @_upcoming.setter
    def _upcoming(self, values: Mapping[str, Floats]) -> None:
        for layer in layers_of(self):
            layer._episodes.set_upcoming(values)

    @property
    def _adr_labels(self) -> tuple[str, ...]:
        """`Episodes.adr_labels` for the whole stack."""
        return self._episodes.adr_labels

    @_adr_labels.setter
    def _adr_labels(self, labels: tuple[str, ...]) -> None:
        for layer in layers_of(self):
            layer._episodes.adr_labels = labels

    @property
    def _sampled_labels(self) -> list[str]:
        """`Episodes.sampled_labels` for the whole stack."""
        return [label for layer in layers_of(self) for label in layer._episodes.sampled_labels]

    def _step_length(self, *, infer: bool) -> float | None:
        """For a vector wrapper to ask of members in other processes."""
        return step_length(self, infer=infer)

    def state_dict(self) -> dict[str, Any]:
        """Return the shifts' streams, clocks, draws and histories as plain data."""
        return save_state(holders_of(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of an environment with the same shifts, seed and number of worlds."""
        load_state(holders_of(self), state)
        for layer in layers_of(self):
            layer._resume()

    def _resume(self) -> None:
        """Bring the simulator in line with a checkpoint that has just been loaded."""
        self._episodes.resume()

    def _load_offered(self, *, commit: bool) -> str | None:
        """Check or load the offered checkpoint. A refusal is returned, since an error would end a worker process."""
        try:
            if commit:
                self.load_state_dict(vars(self).pop("_offered"))
            else:
                check_state(holders_of(self), self._offered)
        except ShiftError as error:
            return str(error)
        return None

    def _take_pins(self, options: Options, worlds: Ints) -> tuple[dict[str, Any] | None, Options]:
        """Check the pins for the whole stack. Return this layer's, and the options to pass inwards."""
        if options is None or "shifts" not in options:
            return None, options
        pins, everything = (
            options["shifts"],
            {a.shift.label: a for layer in layers_of(self) for a in layer._episodes.shifts},
        )
        foreign = self._foreign_labels()
        ours = (
            {key: value for key, value in pins.items() if str(key).lstrip("_") not in foreign}
            if isinstance(pins, Mapping)
            else pins
        )
        checked = resolve_pins(ours, list(everything.values()), worlds, *self._episodes.membership)
        own = {active.shift.label for active in self._episodes.shifts}
        inner = {
            label: pins[label] for label in pins or () if label in foreign or (label in checked and label not in own)
        }
        others = {key: value for key, value in options.items() if key != "shifts"} | (
            {"shifts": inner} if inner else {}
        )
        return {label: pins[label] for label in checked if label in own}, others or None

    def _foreign_labels(self) -> set[str]:
        """The labels of shifts further in that this stack cannot see, which check their own pins."""
        return set()

    def _with_draws(self, info: dict[str, Any]) -> dict[str, Any]:
        """Add a single environment's draws to `info["shifts"]`."""
        draws = dict(info.get("shifts", ()))
        for active in self._episodes.shifts:
            draws[active.shift.label] = active.draws[0].copy() if active.draw_shape else active.draws.item(0)
        return {**info, "shifts": draws}
