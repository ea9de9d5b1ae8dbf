"""Finds out how a Newton solver must be built for a list of shifts."""

from collections.abc import Sequence
from typing import Any

import newton

from simshift.backends.newton.backend import NewtonBackend
from simshift.backends.newton.requirements import SolverRequirement
from simshift.backends.newton.solvers import STEEL, solver_row
from simshift.backends.newton.store import Store
from simshift.backends.newton.table import ARRAYS, scatter_maps
from simshift.backends.selection import ValueRange
from simshift.spec.errors import ShiftError, UnsupportedError


class Preparation(NewtonBackend):
    """The backend for a solver that is not built yet. It collects what the shifts will need from that solver."""

    def __init__(self, model: Any, solver_class: Any) -> None:
        if not isinstance(model, newton.Model):
            raise ShiftError(
                f"expected the newton.Model that ModelBuilder.finalize returns, got {type(model).__name__}"
            )
        self._bind(Store(model, ARRAYS), solver_row(solver_class), None)
        self.requirements: list[SolverRequirement] = []
        self._written: set[str] = set()

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        requirements = self._requirements(value_ranges)
        if impossible := [requirement.reason for requirement in requirements if not requirement.can_be_met]:
            raise UnsupportedError("; and ".join(impossible))
        self.requirements += requirements
        self._written |= {
            scatter.array
            for value_range in value_ranges
            for scatter in scatter_maps(self._store, value_range.selection)
        }

    def options(self) -> dict[str, Any]:
        """Return the arguments for the solver's constructor."""
        options = {option: value for requirement in self.requirements for option, value in requirement.options.items()}
        writes_shapes = self._store.flags(self._written) & int(newton.ModelFlags.SHAPE_PROPERTIES)
        if self._kind is STEEL and writes_shapes and not self._store.table("shape_material_restitution").any():
            # With restitution enabled, Steel on CUDA reads the restitutions on the host whenever it is notified of a
            # shape change, and a graph cannot capture that. No shape has restitution, so the motion is the same.
            options.setdefault("enable_restitution", False)
        return options
