"""Makes a Newton model ready for a list of shifts, before its solver is built. Needs the extra `newton`."""

from typing import Any

from simshift.engine.plan import Plan
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import import_extra

__all__ = ["prepare"]


def prepare(model: Any, shifts: ShiftsLike | FilePath, solver: type | None = None) -> dict[str, Any]:
    """Prepare `model` for the shifts, and return the solver options that they need.

    A solver reads some settings of the model only when it is built, so call this first:
    `SolverSteel(model, **prepare(model, shifts))`. The nominal values do not change.

    Args:
        model: A finalized `newton.Model`.
        shifts: As for `Randomizer`.
        solver: The solver class that you will build. The default is `SolverSteel`.

    Raises:
        ShiftError: A shift is invalid, or no solver of this class on this device can apply it. Nothing is changed.
    """
    newton = import_extra("newton", "newton")
    from simshift.backends.newton.preparation import Preparation
    from simshift.backends.newton.solvers import MUJOCO, solver_row

    solver = solver or newton.solvers.SolverSteel
    preparation = Preparation(model, solver)
    Plan(preparation, check_shifts(given_shifts(shifts)))
    if solver_row(solver) is MUJOCO:
        _patch_solver_mujoco()
    for requirement in preparation.requirements:
        if requirement.satisfy:
            requirement.satisfy()
    return preparation.options()


def _patch_solver_mujoco() -> None:
    """Add `Data.nvmax`, which MuJoCo Warp 4.2 does not have. Newton 1.9 reads this size but never uses it."""
    data = import_extra("mujoco_warp", "newton").Data
    if "nvmax" not in data.__dataclass_fields__ and not hasattr(data, "nvmax"):
        data.nvmax = property(lambda self: self.qvel.shape[1])
