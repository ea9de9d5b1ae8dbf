"""What a write needs of the way in which the solver was built, and how to provide for it."""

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

# Positive for the solver's construction, and nothing to its physics.
_TRACE = 1e-20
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
    """Something that is not as a write needs it.

    Attributes:
        reason: What is wrong, and the remedy.
        options: The arguments with which a new solver meets it.
        mend: Changes the model so that a new solver meets it.
    """

    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    satisfy: Callable[[], None] | None = None

    @property
    def can_be_met(self) -> bool:
        """Whether preparing the model and building the solver anew is enough."""
        return bool(self.options or self.satisfy)


@dataclass(frozen=True)
class PlannedWrite:
    """Some rows of an array, and the least and greatest values that a shift gives them.

    Attributes:
        solver: `None` before it is built; then whatever its construction decides counts as not yet provided for.
    """

    store: Store
    kind: Solver
    solver: Any
    array: str
    rows: Ints
    low: Floats
    high: Floats

    def requirements(self) -> Iterator[SolverRequirement]:
        """Find all that stands between these writes and the physics."""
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
                displace(self.store.model, self.array, self.rows, _TRACE)

        return SolverRequirement(f"{reason}; give it a value above 0 before you build the solver", satisfy=satisfy)

    def _friction_mode(self) -> Iterator[SolverRequirement]:
        layout, (bits, name) = self.store.layout, _MODE_BITS[self.array]
        modes = layout.ints("shape_material_friction_mode")
        # A contact has what either of its shapes has.
        if not ((modes & bits == bits) & layout.colliding_shapes).any():

            def satisfy() -> None:
                array = self.store.model.shape_material_friction_mode
                mended = array.numpy().copy()
                mended[self.rows] |= bits
                array.assign(mended)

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
        floats = np.append(layout.ints("joint_type"), -1)[layout.joint_of_body] == int(newton.JointType.FREE)
        floats[layout.parents[layout.parents >= 0]] = False
        if not (np.append(floats, True)[bodies]).any():
            yield SolverRequirement(
                "Steel has this friction only on single free bodies and the ground, not on a robot's links"
            )
        if self.solver is not None and not private.has_angular_rows(self.solver):
            yield SolverRequirement(
                "the solver was built without rows for torsion and rolling; give a shape such a friction_mode before "
                "you build it, and keep its default solve_mode, row_schedule and friction_mode"
            )

    def _response(self) -> Iterator[SolverRequirement]:
        freed = self.rows[(self.low < 0.5) & (self.store.table(KINEMATIC)[self.rows, 0] > 0)]
        if self.solver is not None:
            prescribed = np.append(private.prescribed_joints(self.solver, self.store), False)
            freed = self.rows[(self.low < 0.5) & prescribed[self.store.layout.joint_of_body[self.rows]]]
        if len(freed):
            yield SolverRequirement(
                "the body was kinematic when the solver was built, and cannot become dynamic in it; "
                "build the solver while the body is dynamic",
                satisfy=lambda: displace(self.store.model, "body_flags", freed, int(newton.BodyFlags.DYNAMIC)),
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
