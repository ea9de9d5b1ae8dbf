"""The adapter for Newton."""

from typing import Any

import newton

from simshift.adapters.bundled import WarpAdapter
from simshift.backends.newton.backend import NewtonBackend
from simshift.spec.errors import ShiftError


class NewtonAdapter(WarpAdapter):
    """Edits a Newton model in place, and notifies its solver.

    Args:
        solver: A `SolverSteel`, `SolverFeatherstone`, `SolverXPBD` or `SolverMuJoCo`.

    `read` has a leading world axis and gives the values that the solver uses. `set_param` writes all worlds.
    """

    situational = NewtonBackend.situational

    def __init__(self, solver: Any, data: Any = None) -> None:
        if data is not None:
            raise ShiftError("a Newton solver takes no 'data', since you swap its states; use resample(state=...)")
        super().__init__(NewtonBackend(solver))

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Return whether `sim` is one of Newton's solvers."""
        if isinstance(sim, newton.Model):
            raise ShiftError("pass the solver, not its model: the solver must be told of every change")
        return isinstance(sim, newton.solvers.SolverBase)
