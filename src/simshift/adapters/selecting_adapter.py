"""The calls that users make by hand, for an adapter that works in selections."""

from abc import abstractmethod
from typing import Any

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Selection, Write
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, warn


class SelectingAdapter(DynamicsAdapter):
    """Builds `get_nominal`, `read`, `set_param` and `apply` on `_select`, `read_selection` and `write`.

    Attributes:
        batched: Whether `read` has a leading world axis. `set_param` writes all worlds.
    """

    batched = True

    @abstractmethod
    def _select(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        """Resolve an address. For writing, the entities that the parameter does not suit are left out."""

    @property
    def _all_worlds(self) -> Ints:
        return np.arange(self.num_worlds)

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        return self._select(param, index, component, for_writing=True)

    def get_nominal(self, param: str, index: Any = None, *, component: Any = None) -> Any:
        selection = self._select(param, index, component, for_writing=False)
        nominal = selection.present(selection.nominal)
        return _number_or_copy(nominal[0] if len(nominal) == 1 else nominal)

    def read(self, param: str, index: Any = None, *, component: Any = None) -> Any:
        selection = self._select(param, index, component, for_writing=False)
        values = selection.present(self.read_selection(self._all_worlds, selection))
        return _number_or_copy(values if self.batched else values[0])

    def apply(
        self, param: str, *, factor: Any = None, value: Any = None, index: Any = None, component: Any = None
    ) -> None:
        if value is not None:
            self.set_param(param, value, index, component=component)
        elif factor is None:
            raise ShiftError("apply needs 'factor' or 'value'")
        else:
            selection = self.select_for(factor, param, index, component)
            self._write_now(selection, selection.nominal * selection.fit(factor, "factor"), "factor")

    def set_param(self, param: str, value: Any, index: Any = None, *, component: Any = None) -> None:
        selection = self.select_for(value, param, index, component)
        self._write_now(selection, selection.fit(value, "value"), "value")

    def _write_now(self, selection: Selection, values: Floats, cause: str) -> None:
        self.limits(selection, outright=cause == "value").check(values, f"this {cause}")
        for warning in selection.warnings:
            warn(type(warning)(f"{selection.parameter.name}: {warning}"))
        self._write_unplanned(selection, values)

    def _write_unplanned(self, selection: Selection, values: Floats) -> None:
        """Write values that no plan has prepared the simulator for."""
        self.write(self._all_worlds, [Write(selection, values)])
        self.refresh_state()


def _number_or_copy(values: Floats) -> Any:
    return values.copy() if values.ndim else float(values)
