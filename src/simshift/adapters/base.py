"""`DynamicsAdapter`: the public way to add a simulator, and to read and write its parameters by hand."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from simshift.adapters import single_world
from simshift.backends.bundled import find_parameter
from simshift.backends.capabilities import Noise, TaskHooks
from simshift.backends.limits import Limits
from simshift.backends.protocols import select_for_value
from simshift.backends.selection import Prepared, Selection, ValueRange, Write
from simshift.backends.stepper import Stepper
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnsupportedError, warn
from simshift.spec.vocabulary import Parameter

# The engine's own call that an adapter may override in place of a simpler optional method.
_ALTERNATIVES = {"apply_force": "push", "inject_state_noise": "add_state_noise"}
# The optional methods that are of use only together with another.
_COMPANIONS = {"set_substeps": ("substeps",)}


class DynamicsAdapter(ABC):
    """Reads and writes the parameters of one simulator.

    `list_params`, `get_nominal` and `set_param` are enough for the parameter modes. The methods from
    `select` on are what the engine calls. They are built on those three for a simulator with one
    world; one with many overrides them.
    """

    num_worlds: int = 1
    # Whether draws and writes run as Warp kernels.
    on_warp = False
    # Parameters that act only in some situations, from which check_adapter demands no change of motion.
    situational: frozenset[str] = frozenset()
    # Whether a call of `apply` is under way, so that its writes must not go through `apply` again.
    _is_applying = False

    @abstractmethod
    def list_params(self) -> list[str]:
        """Return the names of the parameters that this simulator has."""

    @abstractmethod
    def get_nominal(self, param: str, index: Any = None) -> Any:
        """Return the value that a parameter had before the first write."""

    @abstractmethod
    def set_param(self, param: str, value: Any, index: Any = None) -> None:
        """Write an absolute value, and refresh whatever the simulator derives from it."""

    def apply(self, param: str, *, factor: Any = None, value: Any = None, index: Any = None) -> None:
        """Write `value`, or else the nominal times `factor`. Repeated factors do not compound."""
        if value is None and factor is None:
            raise ShiftError("apply needs 'factor' or 'value'")
        if self._is_applying and value is not None:
            # A shift's value, which has been checked, has come through a subclass's `apply`.
            self.set_param(param, value, index)
            return
        selection = self.select(param, index, "all")
        given = selection.fit(factor, "factor") if value is None else selection.fit(value, "value")
        values = selection.nominal * given if value is None else given
        self.limits(selection, outright=True).check(values, "this factor" if value is None else "this value")
        for warning in selection.warnings:
            warn(warning)
        with single_world.applying(self):
            self.write(np.arange(1), [Write(selection, values)])

    def read(self, param: str, index: Any = None) -> Any:
        """Return the value that the simulator uses now."""
        raise NotImplementedError(f"{type(self).__name__} has no 'read'")

    def reset_all(self) -> None:
        """Return every parameter that was written to its nominal value."""
        raise NotImplementedError(f"{type(self).__name__} has no 'reset_all'")

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        """Add Gaussian noise to positions and velocities."""
        raise NotImplementedError(f"{type(self).__name__} has no 'inject_state_noise'")

    def apply_force(self, body: Any, force: Floats) -> None:
        """Hold a force (x, y, z, in N) on a body, by name or position, in place of the one held before."""
        raise NotImplementedError(f"{type(self).__name__} has no 'apply_force'")

    def entity_names(self, param: str) -> list[str]:
        """Return the names of a parameter's entities, in the order of their positions; none for a global one.

        With this, names, globs and lists are resolved for you, and shifts call your methods with positions.
        """
        raise NotImplementedError(f"{type(self).__name__} has no 'entity_names'")

    def default_index(self, param: str) -> Any:
        """Return what a shift without `index` addresses."""
        return 0

    def implements(self, method: str) -> bool:
        """Whether this adapter has its own version of an optional method."""
        return method in vars(self) or getattr(type(self), method, None) is not getattr(DynamicsAdapter, method, None)

    def require(self, method: str) -> None:
        """Raise `ShiftError` unless this adapter can carry out an optional method."""
        missing = [
            needed
            for needed in (method, *_COMPANIONS.get(method, ()))
            if not (self.implements(needed) or self.implements(_ALTERNATIVES.get(needed, needed)))
        ]
        if missing:
            methods = " and ".join(f"the method {name!r}" for name in missing)
            raise UnsupportedError(
                f"{type(self).__name__} needs {methods} for this. docs/add-a-simulator.md describes how to write it"
            )

    def parameter(self, param: str) -> Parameter:
        """Return the vocabulary's row for one of this simulator's parameters."""
        return find_parameter(param, self.list_params())

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        """Resolve an address to the numbers that a shift may write."""
        # Declarations are read without regard to letter case.
        param = next((name for name in self.list_params() if name.lower() == param), param)
        with self._in_one_call():
            selection = single_world.select(self, self.parameter(param), index, component)
        vars(self).setdefault("_selected", {}).setdefault((param, repr(index)), selection)
        return selection

    def select_for(self, value: Any, param: str, index: Any = None, component: Any = None) -> Selection:
        """As `select`, but a whole vector as `value` addresses all components of a single entity."""
        return select_for_value(self.select, value, param, index, component)

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        """Return the valid values of a selection. `outright` values owe nothing to the nominal."""
        return Limits.of(selection)

    def footprint(self, selection: Selection) -> set[Hashable]:
        """Name the numbers that a write changes, so that overlapping shifts are recognised."""
        return {(selection.parameter.name, name, part) for name in selection.names for part in selection.components}

    def diagnose(self, reaches: Sequence[ValueRange]) -> list[str | None]:
        """For each shift of a list, say why it cannot change the simulation, or `None` if it can."""
        return [None] * len(reaches)

    def caution(self, reaches: Sequence[ValueRange], independent: Sequence[bool] = ()) -> list[list[str]]:
        """For each shift of a list, say how it acts otherwise than it reads. `independent` ones draw per entity."""
        return [[] for _ in reaches]

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> Prepared | None:
        """Prepare the writes of coming episodes, if that saves time. `worlds` names all in order, again and again."""
        return None

    def reserve(self, demands: Sequence[tuple[Selection, float, bool]]) -> None:
        """Raise `ShiftError` if the simulator cannot hold so many different values.

        Each shift gives its selection, how many values one entity can get, and whether entities draw on their own.
        """
        return

    def prepare(self, reaches: Sequence[ValueRange]) -> None:
        """Make the simulator ready for these values, or raise `ShiftError`. Called last at build."""
        return

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Raise `ShiftError` if the writes are invalid together. Changes nothing."""
        return

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Carry out the writes in order, then refresh what is derived. If one fails, none may remain."""
        with self._in_one_call(), single_world.all_or_nothing(self, [selection for selection, _ in writes]):
            for selection, values in writes:
                single_world.write(self, selection, values)

    def _in_one_call(self) -> AbstractContextManager[object]:
        """Enclose the calls for the entities of one selection or write, between which the task does not run."""
        return nullcontext()

    def _undoing(self) -> list[Callable[[], object]]:
        """Return the steps that bring back whatever a write changes and `read` does not show."""
        return []

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        """Return the values in use, as (worlds, entities, components)."""
        with self._in_one_call():
            return single_world.read(self, selection)

    def check_state(self, state: Any) -> None:
        """Raise `ShiftError` unless `Randomizer.resample` can reset this state. `None` asks for no reset."""
        TaskHooks().check_state(state)

    def refresh_state(self) -> None:
        """Recompute what follows from the state, after a write to the model."""
        return

    def has_diverged(self) -> bool:
        """Whether a single world's simulator has failed since `clear_divergence`, even if its numbers look sound."""
        return False

    def has_overflowed(self) -> bool:
        """Whether the simulator's own state is infinite. Asked only when an observation is."""
        return False

    def clear_divergence(self) -> None:
        """Forget an earlier divergence, before a reset."""
        return

    def current_model(self) -> object:
        """Return an object that is another one after the task has compiled a new model."""
        return None

    def rebuilder(self) -> tuple[Any, str] | None:
        """Return the object and the method that compile a new model during a reset, if any do."""
        return None

    def observe(self) -> Any:
        """Return the task's observation of its present state, or `None` to leave that to its `_get_obs`."""
        return None

    def shown_colours(self, selection: Selection) -> Floats:
        """Return the (entities, 4) colours that a selection of `geom_rgba` shows in the nominal model."""
        return selection.nominal_rows[0]

    def substeps(self) -> int:
        """Return the number of physics steps in a control step."""
        raise NotImplementedError(f"{type(self).__name__} has no 'substeps'")

    def set_substeps(self, worlds: Ints, counts: Ints) -> None:
        """Set that number in some worlds."""
        raise NotImplementedError(f"{type(self).__name__} has no 'set_substeps'")

    def select_bodies(self, index: Any) -> Selection:
        """Resolve the bodies of a push."""
        return single_world.select_bodies(self, index)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why forces along `directions` (n, 3) cannot move the bodies, or `None` if they can."""
        return None

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        """Hold `forces` (worlds, 3) on the bodies, in place of those that `source` gave before.

        Forces from different sources add up. With `applied`, the simulator's restored state may
        hold these forces already, and they are only recorded.
        """
        held = vars(self).setdefault("_held_forces", {})
        for body in bodies.handle:
            held.setdefault(body, {})[source] = forces[0].copy()
            self.apply_force(body, np.sum(list(held[body].values()), axis=0))

    def select_kicked(self, index: Any) -> Selection:
        """Resolve the bodies of a kick."""
        return self.select_bodies(index)

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        """As `diagnose_push`, for a kick."""
        return None

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        """Add `velocities` (worlds, 3), in the world's frame, to the bodies and all that they carry."""
        raise NotImplementedError(f"{type(self).__name__} has no 'kick'")

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        """Add Gaussian noise to the state of some worlds, each with its own deviations."""
        scale = {"scale": 1.0} if _requires_scale(type(self)) else {}
        self.inject_state_noise(noise.generator(), float(q_sigma[0]), float(v_sigma[0]), **scale)

    def motion(self, timestep: float) -> Stepper:
        """Return what steps this simulator where no task does. `timestep` is for one that has none of its own."""
        raise UnsupportedError(
            f"{type(self).__name__} cannot step its simulator; give a Gymnasium environment with it instead"
        )

    def snapshot(self) -> Any:
        """Return what a copy of the environment needs beyond what the environment itself pickles."""
        readable, worlds = self.implements("read"), np.arange(1)
        selections = vars(self).get("_selected", {}).values()
        return [Write(own, self.read_selection(worlds, own) if readable else own.nominal) for own in selections]

    def unshift(self, snapshot: Any) -> None:
        """Write a snapshot's nominal values, lest the adapter of a copy take shifted ones for nominal."""
        if not self.implements("snapshot"):
            self.write(np.arange(1), [Write(selection, selection.nominal) for selection, _ in snapshot])

    def load_snapshot(self, snapshot: Any) -> None:
        """Take over the `snapshot` of an adapter on an equal simulator."""
        for selection, _ in snapshot:
            for part in selection.handle:
                self.select(selection.parameter.name, part.key)
        self.write(np.arange(1), snapshot)


@cache
def _requires_scale(kind: type[DynamicsAdapter]) -> bool:
    """Whether an adapter's `inject_state_noise` has the argument `scale` without a default."""
    scale = inspect.signature(kind.inject_state_noise).parameters.get("scale")
    return scale is not None and scale.default is scale.empty
