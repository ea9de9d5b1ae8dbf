"""A Newton model without its solver."""

from collections.abc import Sequence
from typing import Any

import newton

from simshift.adapters.newton.adapter import NewtonAdapter
from simshift.adapters.newton.needs import Need
from simshift.adapters.newton.solvers import solver_row
from simshift.adapters.newton.store import Store
from simshift.adapters.newton.table import ARRAYS
from simshift.adapters.selection import Reach
from simshift.spec.errors import ShiftError, UnsupportedError


class Preparation(NewtonAdapter):
    """Stands in for the adapter of a solver that is yet to be built, and collects what that one will need."""

    def __init__(self, model: Any, solver_class: Any) -> None:
        if not isinstance(model, newton.Model):
            raise ShiftError(
                f"expected the newton.Model that ModelBuilder.finalize returns, got {type(model).__name__}"
            )
        self._bind(Store(model, ARRAYS), solver_row(solver_class), None)
        self.needs: list[Need] = []

    def prepare(self, reaches: Sequence[Reach]) -> None:
        needs = self._needs(reaches)
        if hopeless := [need.reason for need in needs if not need.can_be_met]:
            raise UnsupportedError("; and ".join(hopeless))
        self.needs += needs

    def require(self, method: str) -> None:
        return
