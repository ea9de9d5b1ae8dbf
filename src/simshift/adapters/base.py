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

# Maps a simple optional method to the method that the engine calls. An adapter may override either of the two.
_ALTERNATIVES = {"apply_force": "push", "inject_state_noise": "add_state_noise"}
# Optional methods that work only together with other methods.
_COMPANIONS = {"set_substeps": ("substeps",)}


class DynamicsAdapter(ABC):
    """Reads and writes the parameters of one simulator.

    `list_params`, `get_nominal` and `set_param` are enough for the parameter modes. The engine calls
    `select` and the methods below it. Their default versions use those three methods and support one world.
    An adapter for many worlds overrides them.
    """

    num_worlds: int = 1
    # Whether draws and writes run as Warp kernels.
    on_warp = False
    # Parameters that act only in some situations. check_adapter does not require them to change the motion.
    situational: frozenset[str] = frozenset()
    # Whether a call of `apply` is in progress. Its writes must not go through `apply` again.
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
        """Write `value`, or else the nominal value times `factor`. Repeated factors do not compound."""
        if value is None and factor is None:
            raise ShiftError("apply needs 'factor' or 'value'")
        if self._is_applying and value is not None:
            # A subclass's `apply` has passed on a shift's value. That value has already been checked.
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
        """Reset every written parameter to its nominal value."""
        raise NotImplementedError(f"{type(self).__name__} has no 'reset_all'")

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        """Add Gaussian noise to positions and velocities."""
        raise NotImplementedError(f"{type(self).__name__} has no 'inject_state_noise'")

    def apply_force(self, body: Any, force: Floats) -> None:
        """Set the constant force (x, y, z, in N) on a body, given by name or position. It replaces the last one."""
        raise NotImplementedError(f"{type(self).__name__} has no 'apply_force'")

    def entity_names(self, param: str) -> list[str]:
        """Return the names of a parameter's entities, in the order of their positions. A global parameter has none.

        If you implement this, names, globs and lists are resolved for you, and shifts call your methods with positions.
        """
        raise NotImplementedError(f"{type(self).__name__} has no 'entity_names'")

    def default_index(self, param: str) -> Any:
        """Return the index to use for a shift that has no `index`."""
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
        """Like `select`, but if `value` is a whole vector, it addresses all components of a single entity."""
        return select_for_value(self.select, value, param, index, component)

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        """Return the valid values of a selection. With `outright`, the values do not derive from the nominal ones."""
        return Limits.of(selection)

    def footprint(self, selection: Selection) -> set[Hashable]:
        """Name the numbers that a write changes, so that overlapping shifts are recognised."""
        return {(selection.parameter.name, name, part) for name in selection.names for part in selection.components}

    def diagnose(self, reaches: Sequence[ValueRange]) -> list[str | None]:
        """For each shift of a list, say why it cannot change the simulation, or `None` if it can."""
        return [None] * len(reaches)

    def caution(self, reaches: Sequence[ValueRange], independent: Sequence[bool] = ()) -> list[list[str]]:
        """For each shift, say how its effect differs from its declaration. `independent` ones draw per entity."""
        return [[] for _ in reaches]

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> Prepared | None:
        """Prepare the writes of coming episodes, if that saves time. `worlds` lists all worlds, once per episode."""
        return None

    def reserve(self, demands: Sequence[tuple[Selection, float, bool]]) -> None:
        """Raise `ShiftError` if the simulator cannot hold so many different values.

        `demands` has one entry per shift: its selection, the number of values that one entity can get, and whether
        the entities draw independently.
        """
        return

    def prepare(self, reaches: Sequence[ValueRange]) -> None:
        """Make the simulator ready for these values, or raise `ShiftError`. This is the last call of a build."""
        return

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Raise `ShiftError` if the writes are invalid together. This changes nothing."""
        return

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Carry out the writes in order, then refresh derived values. If one write fails, undo all of them."""
        with self._in_one_call(), single_world.all_or_nothing(self, [selection for selection, _ in writes]):
            for selection, values in writes:
                single_world.write(self, selection, values)

    def _in_one_call(self) -> AbstractContextManager[object]:
        """Return a context around all calls for one selection or write. The task does not run inside it."""
        return nullcontext()

    def _undoing(self) -> list[Callable[[], object]]:
        """Return functions that undo the effects of a write that `read` does not show."""
        return []

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        """Return the values in use, as (worlds, entities, components)."""
        with self._in_one_call():
            return single_world.read(self, selection)

    def check_state(self, state: Any) -> None:
        """Raise `ShiftError` unless `Randomizer.resample` can reset this state. `None` asks for no reset."""
        TaskHooks().check_state(state)

    def refresh_state(self) -> None:
        """Recompute the quantities that derive from the state, after a write to the model."""
        return

    def has_diverged(self) -> bool:
        """Whether a single world's simulator has failed since `clear_divergence`, even if its numbers look valid."""
        return False

    def has_overflowed(self) -> bool:
        """Whether the simulator's own state is infinite. This is called only for a non-finite observation."""
        return False

    def clear_divergence(self) -> None:
        """Forget an earlier divergence, before a reset."""
        return

    def current_model(self) -> object:
        """Return an object whose identity changes when the task compiles a new model."""
        return None

    def rebuilder(self) -> tuple[Any, str] | None:
        """Return the object and the name of the method that compile a new model during a reset, if any do."""
        return None

    def observe(self) -> Any:
        """Return the task's observation of its current state, or `None` to have the task's `_get_obs` called."""
        return None

    def shown_colours(self, selection: Selection) -> Floats:
        """Return the (entities, 4) colours that a selection of `geom_rgba` shows in the nominal model."""
        return selection.nominal_rows[0]

    def substeps(self) -> int:
        """Return the number of physics steps in a control step."""
        raise NotImplementedError(f"{type(self).__name__} has no 'substeps'")

    def set_substeps(self, worlds: Ints, counts: Ints) -> None:
        """Set the number of physics steps in a control step, in some worlds."""
        raise NotImplementedError(f"{type(self).__name__} has no 'set_substeps'")

    def select_bodies(self, index: Any) -> Selection:
        """Resolve the bodies of a push."""
        return single_world.select_bodies(self, index)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why forces along `directions` (n, 3) cannot move the bodies, or `None` if they can."""
        return None

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        """Set constant `forces` (worlds, 3) on the bodies. They replace the earlier forces from `source`.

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
        """Like `diagnose_push`, but for a kick."""
        return None

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        """Add `velocities` (worlds, 3), in the world's frame, to the bodies and all that they carry."""
        raise NotImplementedError(f"{type(self).__name__} has no 'kick'")

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        """Add Gaussian noise to the state of some worlds. Each world has its own standard deviations."""
        scale = {"scale": 1.0} if _requires_scale(type(self)) else {}
        self.inject_state_noise(noise.generator(), float(q_sigma[0]), float(v_sigma[0]), **scale)

    def motion(self, timestep: float) -> Stepper:
        """Return a `Stepper` that steps the simulator without a task. `timestep` is used if the simulator has none."""
        raise UnsupportedError(
            f"{type(self).__name__} cannot step its simulator; give a Gymnasium environment with it instead"
        )

    def snapshot(self) -> Any:
        """Return what a copy of the environment needs beyond what the environment itself pickles."""
        readable, worlds = self.implements("read"), np.arange(1)
        selections = vars(self).get("_selected", {}).values()
        return [
            Write(selection, self.read_selection(worlds, selection) if readable else selection.nominal)
            for selection in selections
        ]

    def unshift(self, snapshot: Any) -> None:
        """Restore nominal values in a copied environment.

        Otherwise the copy's new adapter would record shifted values as nominal.
        """
        if not self.implements("snapshot"):
            self.write(np.arange(1), [Write(selection, selection.nominal) for selection, _ in snapshot])

    def load_snapshot(self, snapshot: Any) -> None:
        """Load the `snapshot` of another adapter on an identical simulator."""
        for selection, _ in snapshot:
            for part in selection.handle:
                self.select(selection.parameter.name, part.key)
        self.write(np.arange(1), snapshot)


@cache
def _requires_scale(kind: type[DynamicsAdapter]) -> bool:
    """Whether an adapter's `inject_state_noise` has the argument `scale` without a default."""
    scale = inspect.signature(kind.inject_state_noise).parameters.get("scale")
    return scale is not None and scale.default is scale.empty
