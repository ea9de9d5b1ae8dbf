"""Which model arrays each of Newton's solvers uses. A solver ignores writes to the arrays that are not listed."""

from dataclasses import dataclass
from typing import Any

from simshift.backends.newton.store import KINEMATIC, MOMENTS, ORIENTATION, SCALE, SLOPE, STRENGTH
from simshift.backends.newton.table import ADHESION, LOAD, ROLL, SPIN
from simshift.spec.errors import UnsupportedError, listing


@dataclass(frozen=True)
class Solver:
    """One of Newton's solver classes.

    Attributes:
        honours: The arrays that affect its physics.
        takes_mask: Whether its `notify_model_changed` takes a mask of worlds.
        keeps_bodies: Whether its state is the body poses. Such a solver does not update the joint coordinates.
        averages: Whether a contact takes the mean of its two shapes' friction, and not the larger.
    """

    name: str
    honours: frozenset[str]
    takes_mask: bool = False
    keeps_bodies: bool = False
    averages: bool = True


_ALL_SOLVERS = frozenset(
    {"gravity", "body_mass", "body_inv_mass", MOMENTS, "body_com", SCALE, "joint_X_c", "joint_X_p", KINEMATIC}
    | {"shape_material_mu", "shape_transform", ORIENTATION, "shape_scale", "shape_margin"}
    | {"joint_target_ke", "joint_target_kd", "joint_limit_lower", "joint_limit_upper", STRENGTH, SLOPE}
)
_PASSIVE = frozenset({"joint_damping", "joint_stiffness", "joint_rest_q", "joint_armature"})
_RESTITUTION, _EFFORT, _FRICTION = "shape_material_restitution", "joint_effort_limit", "joint_friction"

STEEL = Solver(
    "SolverSteel",
    _ALL_SOLVERS
    | _PASSIVE
    | {_RESTITUTION, SPIN, ROLL, ADHESION, "shape_gap", _EFFORT, _FRICTION, LOAD, "joint_velocity_limit"},
    takes_mask=True,
)
FEATHERSTONE = Solver("SolverFeatherstone", _ALL_SOLVERS | _PASSIVE)
XPBD = Solver("SolverXPBD", _ALL_SOLVERS | {_RESTITUTION, SPIN, ROLL, "shape_gap"}, keeps_bodies=True)
MUJOCO = Solver("SolverMuJoCo", _ALL_SOLVERS | _PASSIVE | {SPIN, ROLL, _EFFORT, _FRICTION}, averages=False)
SOLVERS = (STEEL, FEATHERSTONE, XPBD, MUJOCO)


def solver_row(solver_class: Any) -> Solver:
    """Return the row of a solver class, or of its base class."""
    names = [base.__name__ for base in getattr(solver_class, "__mro__", ())]
    for solver in SOLVERS:
        if solver.name in names:
            return solver
    raise UnsupportedError(
        f"simshift does not know which parameters {names[0] if names else repr(solver_class)} uses, so some writes "
        f"could have no effect. Use one of the classes {listing(solver.name for solver in SOLVERS)}"
    )
