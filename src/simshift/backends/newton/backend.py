"""The backend for Newton."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import newton
import numpy as np
import warp as wp

from simshift.backends.attachments import attachments
from simshift.backends.limits import Limits
from simshift.backends.newton import private
from simshift.backends.newton.diagnosis import spans
from simshift.backends.newton.diagnostics import NewtonDiagnostics, NewtonTaskHooks
from simshift.backends.newton.requirements import PlannedWrite, SolverRequirement
from simshift.backends.newton.selecting import select
from simshift.backends.newton.solvers import MUJOCO, SOLVERS, STEEL, Solver, solver_row
from simshift.backends.newton.state import States, kicked_dofs
from simshift.backends.newton.stepper import NewtonStepper
from simshift.backends.newton.store import KINEMATIC, Store, store_of
from simshift.backends.newton.table import ARRAYS, BINDINGS, LACKING, SITUATIONAL, scatter_maps, sizes_used
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.backends.warp.arrays import flat, refuse_in_capture
from simshift.backends.warp.backend import WarpBackend
from simshift.backends.warp.disturbances import Disturbances
from simshift.backends.warp.overflow import Overflows
from simshift.backends.warp.scatter import Changes, Writer
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import (
    ShiftError,
    ShiftWarning,
    UnknownParameterError,
    UnsupportedError,
    listing,
    located,
    warn,
)
from simshift.spec.vocabulary import Parameter


class NewtonBackend(WarpBackend):
    """Edits a Newton model in place, and notifies its solver. `table.py` says which arrays each parameter writes."""

    situational = SITUATIONAL

    def __init__(self, solver: Any) -> None:
        kind = solver_row(type(solver))
        refuse_in_capture(solver.model.device, "building an adapter reads the model on the host")
        self._bind(store_of(solver.model, ARRAYS), kind, solver)
        if kind is MUJOCO and self.num_worlds > 1 and (solver.use_mujoco_cpu or solver.mjw_data.nworld == 1):
            raise UnsupportedError(
                "this SolverMuJoCo runs all worlds on one set of parameters; build it with separate_worlds=True "
                "and use_mujoco_cpu=False"
            )
        shared = attachments(solver)
        if "_simshift" not in shared:
            shared["_simshift"] = States(solver, kind, self._layout), self._watch_overflows()
        self._states, self.overflows = shared["_simshift"]
        self.changes = Changes(self.num_worlds, self.device)
        self._writers: WeakKeyDictionary[Selection, Writer] = WeakKeyDictionary()
        self._steps_announced = 0

    def _bind(self, store: Store, kind: Solver, solver: Any) -> None:
        self._store, self._layout, self._kind, self._solver = store, store.layout, kind, solver
        self.device, self.num_worlds = store.device, store.layout.num_worlds

    def list_params(self) -> list[str]:
        return [name for name, binding in BINDINGS.items() if self._has(binding.array) and self._honours(binding.array)]

    def _has(self, array: str) -> bool:
        return array in self._store.nominal

    def _honours(self, array: str) -> bool:
        return array in self._kind.honours

    def parameter(self, param: str) -> Parameter:
        binding = BINDINGS.get(param) if isinstance(param, str) else None
        if binding and not self._honours(binding.array):
            raise UnknownParameterError(f"param: {self._ignored(repr(param), binding.array)}")
        if isinstance(param, str) and param in LACKING and not (binding and self._has(binding.array)):
            raise UnknownParameterError(f"param: this Newton model has no {param!r}; {LACKING[param]}")
        return super().parameter(param)

    def _ignored(self, what: str, array: str) -> str:
        others = listing(solver.name for solver in SOLVERS if array in solver.honours)
        return f"{self._kind.name} ignores {what}; remove the shift, or use one of {others}"

    def entity_names(self, param: str) -> list[str]:
        return list(self._layout.find(self.parameter(param).kind, "all").names)

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        parameter = self.parameter(param)
        with located(param):
            selection = select(self._store, parameter, index, component, for_writing=for_writing)
            # A strength also scales the force limit, but needs no solver that has one.
            for scatter in scatter_maps(self._store, selection) if for_writing and param != "actuator_strength" else ():
                if scatter.offsets.size and not self._honours(scatter.array):
                    raise UnsupportedError(
                        self._ignored(f"the model's {scatter.array}, which this writes", scatter.array)
                    )
        return selection

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        limits = Limits.of(selection)
        if selection.parameter.name in ("geom_size", "geom_size_xyz"):
            used = selection.components < sizes_used(self._store)[selection.handle][..., None]
            return replace(limits, low=np.where(used.all(axis=0), limits.low, -np.inf))
        return limits

    def footprint(self, selection: Selection) -> set[Hashable]:
        return {
            (scatter.array, offset)
            for scatter in scatter_maps(self._store, selection)
            for offset in scatter.offsets[0].tolist()
        }

    def _requirements(self, value_ranges: Sequence[ValueRange]) -> list[SolverRequirement]:
        requirements: dict[str, SolverRequirement] = {}
        for value_range in value_ranges:
            for scatter, low, high in spans(self._store, value_range):
                if (low != scatter.nominal).any() or (high != scatter.nominal).any() or scatter.array == KINEMATIC:
                    rows = scatter.offsets.ravel() // self._store.nominal[scatter.array].shape[1]
                    planned = PlannedWrite(
                        self._store, self._kind, self._solver, scatter.array, rows, low.ravel(), high.ravel()
                    )
                    requirements.update({requirement.reason: requirement for requirement in planned.requirements()})
        return list(requirements.values())

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        requirements = self._requirements(value_ranges)
        if requirements:
            fixable = all(requirement.can_be_met for requirement in requirements)
            hint = ". simshift.newton.prepare(model, shifts) fixes this, and returns the solver's options" * fixable
            raise UnsupportedError("; and ".join(requirement.reason for requirement in requirements) + hint)

    def writer(self, selection: Selection) -> Writer:
        if selection not in self._writers:
            maps = scatter_maps(self._store, selection)
            self._writers[selection] = Writer(selection, maps, self._store.find, self.num_worlds, self.device)
            for scatter in maps:
                touched = self._store.touched.get(scatter.array, np.zeros(0, dtype=np.intp))
                self._store.touched[scatter.array] = np.union1d(touched, scatter.offsets)
        return self._writers[selection]

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        refuse_in_capture(self.device, "this write takes values from the host")
        writers = [self.writer(selection) for selection, _ in writes]
        for writer, (selection, values) in zip(writers, writes, strict=True):
            rows = np.broadcast_to(values, (len(worlds), *selection.shape)).reshape(len(worlds), -1)
            writer.values.assign(self.spread(worlds, rows))
        self.launch(writers, self.mask_of(worlds))

    def _flags(self, writers: Sequence[Writer]) -> int:
        return self._store.flags({array for writer in writers for array in writer.arrays})

    def refresh(self, writers: Sequence[Writer], mask: wp.array) -> None:
        self._notify({array for writer in writers for array in writer.arrays}, mask)

    def _notify(self, arrays: set[str], mask: wp.array) -> None:
        self._store.follow(arrays)
        if flags := self._store.flags(arrays):
            masked = {"world_mask": self._states.world_mask(mask)} if self._kind.takes_mask else {}
            with private.arrays_kept_in_place(self._solver, self._kind):
                self._solver.notify_model_changed(flags, **masked)

    def refresh_allocates(self) -> bool:
        return self._kind is MUJOCO

    def check_capture(self, writers: Sequence[Writer]) -> None:
        if self.device.is_capturing and not self._solver.is_notify_model_changed_graphable(self._flags(writers)):
            graphable = self._solver.is_notify_model_changed_graphable
            arrays = sorted({array for writer in writers for array in writer.arrays})
            names = listing(self._store.model_name(name) for name in arrays if not graphable(self._store.flags([name])))
            remedy = "Give these shifts to a second Randomizer, and call that one outside the capture"
            if self._checks_restitution(self._flags(writers)):
                remedy = "Build the solver with enable_restitution=False, which simshift.newton.prepare returns here"
            refuse_in_capture(self.device, f"{self._kind.name} reads {names} on the host when it is notified", remedy)

    def _checks_restitution(self, flags: int) -> bool:
        """Whether only Steel's check that no shape has restitution prevents the capture of a notification."""
        solver, shapes = self._solver, int(newton.ModelFlags.SHAPE_PROPERTIES)
        if self._kind is not STEEL or solver.enable_sleeping or not solver.enable_restitution:
            return False
        return private.has_sparse_factors(solver) and solver.is_notify_model_changed_graphable(flags & ~shapes)

    def reset_all(self) -> None:
        refuse_in_capture(self.device, "reset_all takes values from the host")
        for array, offsets in self._store.touched.items():
            live = flat(self._store.find(array))
            numbers = live.numpy().copy()
            numbers[offsets] = self._store.nominal[array].ravel()[offsets]
            live.assign(numbers)
        self._notify(set(self._store.touched), self.mask_of(self.all_worlds))

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        refuse_in_capture(self.device, "this call reads the simulator on the host")
        readers = private.READERS[self._kind]

        def in_use(array: str) -> np.ndarray:
            return readers[array](self._solver, self._store) if array in readers else self._store.table(array)

        values = BINDINGS[selection.parameter.name].get(self._store, in_use, selection.handle)
        return values[worlds][..., selection.components].astype(np.float64)

    def restart(self, mask: wp.array, state: Any) -> None:
        super().restart(mask, state)
        self._states.restart(mask, state)

    def _watch_overflows(self) -> Overflows:
        flags, remedy = None, "build the solver with a larger njmax and nconmax"
        if self._kind is STEEL:
            flags = self._solver.constraint_overflow
            remedy = "build the solver with a larger articulation_constraint_max and free_body_constraint_max"
        elif self._kind is MUJOCO and not self._solver.use_mujoco_cpu:
            flags = self._solver.mjw_data.overflow
        return Overflows(flags, remedy, self.num_worlds, self.device)

    @property
    def disturbances(self) -> Disturbances:
        return self._states.disturbances

    @property
    def diagnostics(self) -> NewtonDiagnostics:
        return NewtonDiagnostics(self._store, self._kind, self._solver)

    @property
    def task(self) -> NewtonTaskHooks:
        return NewtonTaskHooks(self._store.model)

    def require(self, capability: str) -> Any:
        # Disturbances are applied inside `solver.step`. That method is wrapped only when a shift needs it.
        if capability in ("pushes", "kicks", "state_noise") and self._solver is not None:
            self._states.pushes |= capability == "pushes"
            self._states.perturbs |= capability != "pushes"
            self._states.wrap_step()
        return super().require(capability)

    def why_missing(self, capability: str) -> ShiftError:
        return UnsupportedError("you step a Newton solver yourself, so choose the number of its steps yourself too")

    def stepper(self, timestep: float) -> NewtonStepper:
        return NewtonStepper(self._solver, self._kind, self._layout, timestep)

    def deliver_pushes(self) -> None:
        return

    def deliver_changes(self) -> None:
        return

    def check_delivery(self) -> None:
        self._steps_announced += not self.device.is_capturing
        if self._steps_announced == 3 and not self._states.steps_seen:
            warn(
                ShiftWarning(
                    "pushes, kicks and state noise reach Newton through solver.step, which has not been called since "
                    "the Randomizer was built. If you launch a graph that was captured before that, capture it again."
                )
            )

    def select_bodies(self, index: Any) -> Selection:
        try:
            return select(self._store, self.parameter("body_com"), index, None, for_writing=True)
        except ShiftError as error:
            error.args = (str(error).replace("index", "params.body", 1),)
            raise

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        # A torque's positions come after those of all forces.
        rows = bodies.handle[0] % len(self._layout.parents)
        if (self._layout.moving_bodies[rows] & (self._store.nominal[KINEMATIC][rows, 0] == 0)).any():
            return None
        return f"{listing(bodies.names)} is fixed or kinematic. Push another body"

    def select_kicked(self, index: Any) -> Selection:
        bodies = self.select_bodies(index)
        return replace(bodies, handle=kicked_dofs(self._layout, bodies.handle, bodies.names))
