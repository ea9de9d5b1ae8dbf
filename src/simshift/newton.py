"""Makes a Newton model ready for a list of shifts, before its solver is built. Needs the extra `newton`."""

from typing import Any

from simshift.engine.plan import Plan
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import import_extra

__all__ = ["prepare"]


def prepare(model: Any, shifts: ShiftsLike, solver: type | None = None) -> dict[str, Any]:
    """Change in `model` what a solver fixes when it is built, and return the options that the shifts need.

    As in `SolverSteel(model, **prepare(model, shifts))`. The nominal values stay as they were.

    Args:
        model: A finalized `newton.Model`.
        shifts: As for `Randomizer`.
        solver: The class that you will build; by default `SolverSteel`.

    Raises:
        ShiftError: A shift is invalid, or no solver of this class on this device can honour it. Nothing is changed.
    """
    newton = import_extra("newton", "newton")
    from simshift.backends.newton.preparation import Preparation
    from simshift.backends.newton.solvers import MUJOCO, solver_row

    solver = solver or newton.solvers.SolverSteel
    preparation = Preparation(model, solver)
    Plan(preparation, check_shifts(shifts))
    if solver_row(solver) is MUJOCO:
        _mend_solver_mujoco()
    for requirement in preparation.requirements:
        if requirement.satisfy:
            requirement.satisfy()
    return preparation.options()


def _mend_solver_mujoco() -> None:
    """Newton 1.9 reads a size that MuJoCo Warp 4.2 no longer keeps, and then never uses it."""
    data = import_extra("mujoco_warp", "newton").Data
    if "nvmax" not in data.__dataclass_fields__ and not hasattr(data, "nvmax"):
        data.nvmax = property(lambda self: self.qvel.shape[1])
