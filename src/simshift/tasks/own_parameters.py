"""The parameters that a task sets itself, in the middle of episodes."""

from typing import Any

import numpy as np

from simshift.backends.protocols import Backend
from simshift.backends.selection import Selection, Write
from simshift.core.arrays import Bools, Ints
from simshift.spec.errors import ShiftError, located


class OwnParameters:
    """Writes a task's values, and undoes them when an episode ends.

    Attributes:
        written: For each address, the worlds in which the task has written it in this episode.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._selections: dict[tuple[Any, ...], Selection] = {}
        self.written: dict[tuple[Any, ...], Bools] = {}

    def _select(self, address: tuple[Any, ...]) -> Selection:
        if address not in self._selections:
            parts: list[Any] = [list(part) if isinstance(part, tuple) else part for part in address]
            self._selections[address] = self._backend.select(*parts)
        return self._selections[address]

    def write(self, param: str, values: Any, index: Any, component: Any, worlds: Ints) -> None:
        """Implement `Worlds.set_parameter`."""
        address = tuple(tuple(part) if isinstance(part, list) else part for part in (param, index, component))
        with located("set_parameter"):
            selection = self._select(address)
            array, shape = np.asarray(values, dtype=np.float64), (len(worlds), *selection.shape)
            shown = selection.present(np.zeros(shape)).shape
            if array.shape not in ((), shape[:1], shown):
                raise ShiftError(f"got values of shape {array.shape}; give one number, one for each world, or {shown}")
            array = array.reshape(shape) if array.shape == shown else np.broadcast_to(array.reshape(-1, 1, 1), shape)
            if len(worlds):
                self._backend.limits(selection, outright=True).check(array, "the value")
                self._backend.write(worlds, [Write(selection, array)])
                is_written = self.written.setdefault(address, np.zeros(self._backend.num_worlds, dtype=bool))
                is_written[worlds] = not selection.parameter.is_state

    def restore(self, worlds: Ints) -> None:
        """Write the nominal values before new episodes. The shifts then write theirs on top."""
        for address, is_written in self.written.items():
            if len(changed := worlds[is_written[worlds]]):
                selection = self._select(address)
                self._backend.write(changed, [Write(selection, selection.nominal_in(changed))])
                is_written[changed] = False
