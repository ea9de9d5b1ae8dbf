"""How a solver must be built for a write to take effect, and how to meet these requirements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import newton
import numpy as np

from simshift.backends.newton import private
from simshift.backends.newton.solvers import MUJOCO, STEEL, XPBD, Solver
from simshift.backends.newton.store import KINEMATIC, Store, displace
from simshift.backends.newton.table import ADHESION, LOAD, ROLL, SPIN
from simshift.core.arrays import Floats, Ints

# This value counts as positive when the solver is built, but is too small to affect the physics.
_TINY_POSITIVE = 1e-20
_MODES = newton.ShapeFrictionMode
_MODE_BITS = {
    "shape_material_mu": (int(_MODES.SLIDING), "SLIDING"),
    SPIN: (int(_MODES.SLIDING_TORSIONAL), "SLIDING_TORSIONAL"),
    ROLL: (int(_MODES.SLIDING_ROLLING), "SLIDING_ROLLING"),
}
_STEEL_SWITCHES = {
    "joint_limit_lower": "enable_joint_limits",
    "joint_limit_upper": "enable_joint_limits",
    "joint_velocity_limit": "enable_joint_velocity_limits",
    "joint_friction": "enable_joint_friction",
    LOAD: "enable_joint_friction",
    "shape_material_restitution": "enable_restitution",
}


@dataclass(frozen=True)
class SolverRequirement:
    """A requirement of a write that the solver or the model does not meet.

    Attributes:
        reason: What is wrong, and the remedy.
        options: The constructor arguments with which a new solver meets the requirement.
        satisfy: Changes the model so that a new solver meets the requirement.
    """

    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    satisfy: Callable[[], None] | None = None

    @property
    def can_be_met(self) -> bool:
        """Whether preparing the model and building the solver again is enough."""
        return bool(self.options or self.satisfy)


@dataclass(frozen=True)
class PlannedWrite:
    """Some rows of an array, and the least and greatest values that a shift gives them.

    Attributes:
        solver: `None` if it is not built yet. Every requirement on its construction then counts as not met.
    """

    store: Store
    kind: Solver
    solver: Any
    array: str
    rows: Ints
    low: Floats
    high: Floats

    def requirements(self) -> Iterator[SolverRequirement]:
        """Yield the unmet requirements that keep this write from affecting the physics."""
        if self.array in _MODE_BITS:
            yield from self._friction_mode()
        if self.kind is STEEL:
            yield from self._of_steel()
        elif self.kind is XPBD and self.array == "shape_material_restitution":
            yield from self._switch("enable_restitution")
        elif self.kind is MUJOCO and self.array in ("joint_target_ke", "joint_target_kd"):
            yield from self._actuators()

    def _built_without(self, has: Callable[[Any], Any]) -> bool:
        return self.solver is None or not has(self.solver)

    def _switch(self, option: str) -> Iterator[SolverRequirement]:
        if self._built_without(lambda solver: getattr(solver, option)):
            yield SolverRequirement(f"the solver ignores it unless it is built with {option}=True", {option: True})

    def _positive_at_construction(self, reason: str) -> SolverRequirement:
        def satisfy() -> None:
            if not self.store.table(self.array).any():
                displace(self.store.model, self.array, self.rows, _TINY_POSITIVE)

        return SolverRequirement(f"{reason}; give it a value above 0 before you build the solver", satisfy=satisfy)

    def _friction_mode(self) -> Iterator[SolverRequirement]:
        layout, (bits, name) = self.store.layout, _MODE_BITS[self.array]
        modes = layout.ints("shape_material_friction_mode")
        # A contact has a kind of friction if either of its shapes has it.
        if not ((modes & bits == bits) & layout.colliding_shapes).any():

            def satisfy() -> None:
                array = self.store.model.shape_material_friction_mode
                new_modes = array.numpy().copy()
                new_modes[self.rows] |= bits
                array.assign(new_modes)

            yield SolverRequirement(
                f"no shape's contacts have this friction; give the shape friction_mode={name}", satisfy=satisfy
            )

    def _of_steel(self) -> Iterator[SolverRequirement]:
        array, rises = self.array, bool((self.high > 0).any())
        yield from self._cuda_only_friction()
        if array in _STEEL_SWITCHES:
            yield from self._switch(_STEEL_SWITCHES[array])
        if array == LOAD and rises and self._built_without(private.has_load_pass):
            yield self._positive_at_construction("the load coefficient was nowhere positive when the solver was built")
        if array == ADHESION and rises and array not in self.store.positive_at_first:
            yield self._positive_at_construction("adhesion was nowhere positive when the solver was built")
        if array == "shape_material_restitution" and rises:
            may_be_sparse = (
                self.store.device.is_cuda if self.solver is None else private.has_sparse_factors(self.solver)
            )
            if may_be_sparse:
                yield self._positive_at_construction("the solver has chosen sparse factors, which apply no restitution")
        if array in (SPIN, ROLL):
            yield from self._angular_rows()
        if array == KINEMATIC:
            yield from self._response()

    def _cuda_only_friction(self) -> Iterator[SolverRequirement]:
        if self.array in ("joint_friction", LOAD, SPIN, ROLL) and not self.store.device.is_cuda:
            yield SolverRequirement("Steel has this only on CUDA; finalize the model on a GPU, or use SolverMuJoCo")

    def _angular_rows(self) -> Iterator[SolverRequirement]:
        layout = self.store.layout
        bodies = layout.ints("shape_body")[self.rows]
        is_free = np.append(layout.ints("joint_type"), -1)[layout.joint_of_body] == int(newton.JointType.FREE)
        is_free[layout.parents[layout.parents >= 0]] = False
        if not (np.append(is_free, True)[bodies]).any():
            yield SolverRequirement(
                "Steel has this friction only on single free bodies and the ground, not on a robot's links"
            )
        if self.solver is not None and not private.has_angular_rows(self.solver):
            yield SolverRequirement(
                "the solver was built without rows for torsion and rolling; give a shape such a friction_mode before "
                "you build it, and keep its default solve_mode, row_schedule and friction_mode"
            )

    def _response(self) -> Iterator[SolverRequirement]:
        made_dynamic = self.rows[(self.low < 0.5) & (self.store.table(KINEMATIC)[self.rows, 0] > 0)]
        if self.solver is not None:
            prescribed = np.append(private.prescribed_joints(self.solver, self.store), False)
            made_dynamic = self.rows[(self.low < 0.5) & prescribed[self.store.layout.joint_of_body[self.rows]]]
        if len(made_dynamic):
            yield SolverRequirement(
                "the body was kinematic when the solver was built, and cannot become dynamic in it; "
                "build the solver while the body is dynamic",
                satisfy=lambda: displace(self.store.model, "body_flags", made_dynamic, int(newton.BodyFlags.DYNAMIC)),
            )

    def _actuators(self) -> Iterator[SolverRequirement]:
        modes = self.store.layout.ints("joint_target_mode")
        driven = modes != 0 if self.solver is None else private.mujoco_driven_dofs(self.solver, self.store)
        missing = self.rows[(self.high > 0) & ~driven[self.rows]]
        if len(missing):
            position = int(newton.JointTargetMode.POSITION)
            yield SolverRequirement(
                "SolverMuJoCo made no actuator for a joint without a target mode; set its joint_target_mode to "
                "POSITION before you build the solver",
                satisfy=lambda: self.store.model.joint_target_mode.assign(
                    np.where(np.isin(np.arange(len(modes)), missing), position, modes)
                ),
            )
