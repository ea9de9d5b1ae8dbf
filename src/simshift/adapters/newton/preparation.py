"""A Newton model without its solver."""

from collections.abc import Sequence
from typing import Any

import newton

from simshift.adapters.newton.adapter import NewtonAdapter
from simshift.adapters.newton.needs import Need
from simshift.adapters.newton.solvers import STEEL, solver_row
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
        self._written: set[str] = set()

    def prepare(self, reaches: Sequence[Reach]) -> None:
        needs = self._needs(reaches)
        if hopeless := [need.reason for need in needs if not need.can_be_met]:
            raise UnsupportedError("; and ".join(hopeless))
        self.needs += needs
        self._written |= {lanes.array for reach in reaches for lanes in self._lanes(reach.selection)}

    def options(self) -> dict[str, Any]:
        """Return the arguments for the solver's constructor."""
        options = {option: value for need in self.needs for option, value in need.options.items()}
        writes_shapes = self._store.flags(self._written) & int(newton.ModelFlags.SHAPE_PROPERTIES)
        if self._kind is STEEL and writes_shapes and not self._store.table("shape_material_restitution").any():
            # On CUDA, Steel would otherwise read the restitutions on the host whenever it is told of a shape,
            # and no graph could hold that. No shape has any, so the motion is the same.
            options.setdefault("enable_restitution", False)
        return options

    def require(self, method: str) -> None:
        return
