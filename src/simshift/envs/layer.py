"""`Layer`: an environment or a wrapper that holds shifts.

A stack is an environment with all wrappers around it. Labels, pins and checkpoints cover the whole stack.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import Autoreset

from simshift.core.arrays import Floats, Ints
from simshift.engine.arrays import Arrays
from simshift.engine.checkpoint import check_state, load_state, save_state
from simshift.engine.draw_facts import DrawFacts, draw_facts
from simshift.engine.external import Sampler
from simshift.engine.pins import resolve_pins
from simshift.engine.sources import PlannedDraws
from simshift.envs.step_length import step_length
from simshift.executors.host.episodes import EpisodeStarter
from simshift.executors.host.executor import HostExecutor
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed

Options = dict[str, Any] | None


class WrapsVector:
    """Marks a single environment whose attribute `env` is a vector environment."""

    env: Any


def stack_of(env: Any) -> Iterator[Any]:
    """Yield an environment and every environment that it wraps, from the outside in."""
    yield env
    while isinstance(env, gymnasium.Wrapper | VectorWrapper | WrapsVector):
        env = env.env
        yield env


def layers_of(env: Any) -> list["Layer"]:
    """Return the parts of a stack that hold shifts, from the inside out."""
    return [layer for layer in stack_of(env) if isinstance(layer, Layer)][::-1]


def shifts_of(env: Any) -> list[Shift]:
    """Return all shifts in a stack, from the inside out."""
    return [shift for layer in layers_of(env) for shift in layer._declared_shifts]


def executors_of(env: Any) -> list[EpisodeStarter]:
    """Return the executors of a stack, from the inside out."""
    return [layer._executor for layer in layers_of(env)]


def parts_of(env: Any) -> dict[str, Arrays]:
    """Return all groups of arrays in a stack, by their keys in a checkpoint."""
    layers = enumerate(layers_of(env))
    return {f"{depth}|{key}": part for depth, layer in layers for key, part in layer._executor.state.parts().items()}


def resets_itself(env: Any) -> bool:
    """Whether a single environment has Gymnasium's `Autoreset` in its stack."""
    return any(isinstance(layer, Autoreset) for layer in stack_of(env))


def inherited_seed(env: Any, seed: int | None) -> int | None:
    """Return the seed for the first reset through a new layer: `seed` if given, or else the inner pipeline's seed."""
    inner = layers_of(env)
    return inner[-1]._executor.state.clock.seed if inner and seed is None else check_seed(seed)


class Layer:
    """A mixin for each environment and wrapper that holds shifts.

    The members of a vector environment are the single environments inside it. They may be in other processes, so it
    can reach them only through attribute names. Several private attributes of this class exist for that purpose.
    """

    # The shifts that were declared on this layer, and the executor that runs them.
    _declared_shifts: list[Shift]
    _executor: EpisodeStarter
    # The checkpoint that a vector environment has handed to this member, for `_load_offered`.
    _offered: Any = None
    # Whether an `Autoreset` inside would reset the task at the next step. If so, this layer does that reset.
    _resets_next = False

    @property
    def shifts(self) -> dict[str, ShiftSpec]:
        """The declarations in this environment, by label."""
        return {shift.label: shift.spec for shift in shifts_of(self)}

    @property
    def _all_shifts(self) -> list[Shift]:
        """The shifts of the whole stack."""
        return shifts_of(self)

    @property
    def _draws(self) -> dict[str, Floats]:
        """The current draws of the whole stack."""
        return {label: draws for layer in layers_of(self) for label, draws in layer._executor.state.draws().items()}

    @property
    def _draw_facts(self) -> dict[str, DrawFacts]:
        """The facts of the drawn shifts of the whole stack."""
        return draw_facts(bound for executor in executors_of(self) for bound in executor.shifts)

    @property
    def _planned_draws(self) -> None:
        """Set this to a curriculum's values for the next episodes, by label."""

    @_planned_draws.setter
    def _planned_draws(self, values: Mapping[str, Floats]) -> None:
        for executor in executors_of(self):
            executor.curriculum = PlannedDraws(values)

    @property
    def _curriculum_labels(self) -> tuple[str, ...]:
        """The labels of the shifts for which a curriculum draws."""
        return self._executor.curriculum_labels

    @_curriculum_labels.setter
    def _curriculum_labels(self, labels: tuple[str, ...]) -> None:
        for executor in executors_of(self):
            executor.curriculum_labels = labels

    @property
    def _sampled_labels(self) -> list[str]:
        """The labels of the shifts in the stack that take external samples."""
        return [label for executor in executors_of(self) if executor.sampler for label in executor.sampler.labels]

    def _use_samples(self, sample: Any, labels: tuple[str, ...], argument: str | None) -> None:
        """Give the outermost executor of the simulator a generator of external samples, or `None`."""
        executor = [own for own in executors_of(self) if isinstance(own, HostExecutor)][-1]
        executor.use_sampler(None if sample is None else Sampler(sample, labels, argument))

    def _step_length(self, *, infer: bool) -> float | None:
        """Return the length of a control step in seconds, or `None` if it is unknown."""
        return step_length(self, infer=infer)

    def state_dict(self) -> dict[str, Any]:
        """Return the shifts' streams, clocks, draws and histories as plain data."""
        return save_state(parts_of(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of an environment with the same shifts, seed and number of worlds."""
        load_state(parts_of(self), state)
        for layer in layers_of(self):
            layer._resume()

    def _resume(self) -> None:
        """Update the simulator to match a checkpoint that has just been loaded."""
        self._executor.resume()

    def _load_offered(self, *, commit: bool) -> str | None:
        """Check the checkpoint in `_offered`, or load it if `commit` is true.

        Return the error message, if any. An exception would end a worker process.
        """
        try:
            if commit:
                self.load_state_dict(vars(self).pop("_offered"))
            else:
                check_state(parts_of(self), self._offered)
        except ShiftError as error:
            return str(error)
        return None

    def _take_pins(self, options: Options, worlds: Ints) -> tuple[dict[str, Any] | None, Options]:
        """Check the pins for the whole stack. Return this layer's pins, and the options for the inner layers."""
        if options is None or "shifts" not in options:
            return None, options
        pins, by_label = (
            options["shifts"],
            {bound.shift.label: bound for layer in layers_of(self) for bound in layer._executor.shifts},
        )
        foreign = self._foreign_labels()
        visible_pins = (
            {key: value for key, value in pins.items() if str(key).lstrip("_") not in foreign}
            if isinstance(pins, Mapping)
            else pins
        )
        checked = resolve_pins(visible_pins, list(by_label.values()), worlds, *self._executor.place)
        layer_labels = {bound.shift.label for bound in self._executor.shifts}
        inner = {
            label: pins[label]
            for label in pins or ()
            if label in foreign or (label in checked and label not in layer_labels)
        }
        inner_options = {key: value for key, value in options.items() if key != "shifts"} | (
            {"shifts": inner} if inner else {}
        )
        return {label: pins[label] for label in checked if label in layer_labels}, inner_options or None

    def _foreign_labels(self) -> set[str]:
        """The labels of the shifts inside a vector environment's members. The members check those pins themselves."""
        return set()

    def _with_draws(self, info: dict[str, Any]) -> dict[str, Any]:
        """Add a single environment's draws to `info["shifts"]`."""
        draws = dict(info.get("shifts", ()))
        for bound, state in self._executor.state.shifts.items():
            draws[bound.shift.label] = state.draws[0].copy() if bound.draw_shape else state.draws.item(0)
        return {**info, "shifts": draws}


def check_pins(env: Any, pins: Mapping[str, Any]) -> None:
    """Raise `ShiftError` unless these pins are valid for the next reset of a single environment."""
    layers_of(env)[-1]._take_pins({"shifts": pins}, np.arange(1))
