"""A write as a table: which numbers of which array follow which value, and how."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from simshift.adapters.device.arrays import flat, uploaded
from simshift.adapters.selection import Selection
from simshift.spec.arrays import Floats, Ints


class Lanes(NamedTuple):
    """Some numbers of one array. Each becomes `intercept + slope * value ** power` for one of a selection's values.

    While that value is nominal, the number is exactly its own nominal, so a null shift changes no bit.

    Attributes:
        offsets: (worlds, lanes) positions in the flattened array.
        cells: (lanes,) positions of the values in a world's flattened (entities, components).
        nominal: With `intercept` and `slope`, fit to broadcast against `offsets`.
        power: For all lanes, or for each.
    """

    array: str
    offsets: Ints
    cells: Ints
    nominal: Floats
    intercept: Floats | float = 0.0
    slope: Floats | float = 1.0
    power: Ints | int = 1

    def evaluate(self, values: Floats) -> Floats:
        """Return the numbers for (worlds, entities, components) values, on the host."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.intercept + self.slope * values.reshape(len(values), -1)[:, self.cells] ** self.power


@wp.kernel(enable_backward=False)
def _scatter(
    mask: wp.array[wp.bool],
    values: wp.array2d[wp.float64],
    nominal_values: wp.array2d[wp.float64],
    offsets: wp.array2d[wp.int32],
    cells: wp.array[wp.int32],
    powers: wp.array[wp.int32],
    terms: wp.array2d[wp.vec3d],
    target: wp.array[wp.float32],
    changed: wp.array[wp.bool],
    any_changed: wp.array[wp.int32],
) -> None:
    world, lane = wp.tid()
    if not mask[world]:
        return
    value = values[world, cells[lane]]
    term = terms[world % terms.shape[0], lane]
    result = term[0]
    if value != nominal_values[world % nominal_values.shape[0], cells[lane]]:
        if powers[lane] != 1:
            value = wp.pow(value, wp.float64(powers[lane]))
        result = term[1] + term[2] * value
    number = wp.float32(result)
    if target[offsets[world, lane]] != number:
        target[offsets[world, lane]] = number
        changed[world] = True
        any_changed[0] = 1


class Changes:
    """The worlds in which a write has changed a number since the last `clear`. The last entry is for no world."""

    def __init__(self, num_worlds: int, device: Any) -> None:
        self.worlds = wp.zeros(num_worlds + 1, dtype=wp.bool, device=device)
        self.any = wp.zeros(1, dtype=wp.int32, device=device)

    def clear(self) -> None:
        """Start anew."""
        self.worlds.zero_()
        self.any.zero_()


class Writer:
    """A selection's lanes on the device.

    Args:
        find: Looks an array up by name. It is asked at every launch, since users may put new arrays in a model.

    Attributes:
        values: (worlds, entities * components); what the next launch writes.
        arrays: The names of the arrays that it writes.
    """

    def __init__(
        self,
        selection: Selection,
        lanes: Sequence[Lanes],
        find: Callable[[str], wp.array],
        num_worlds: int,
        device: Any,
    ) -> None:
        self._find, self._device = find, device
        nominal = selection.nominal.reshape(len(selection.nominal), -1)
        self.nominal = uploaded(nominal, wp.float64, device)
        self.values = wp.zeros((num_worlds, nominal.shape[1]), dtype=wp.float64, device=device)
        self._tables = [(own.array, self._upload(own)) for own in lanes if own.offsets.size]
        self.arrays = frozenset(array for array, _ in self._tables)

    def _upload(self, lanes: Lanes) -> list[wp.array]:
        shape = lanes.offsets.shape
        terms = np.stack([np.broadcast_to(term, shape) for term in (lanes.nominal, lanes.intercept, lanes.slope)], -1)
        return [
            uploaded(lanes.offsets, wp.int32, self._device),
            uploaded(lanes.cells, wp.int32, self._device),
            uploaded(np.broadcast_to(lanes.power, shape[1]), wp.int32, self._device),
            uploaded(terms[:1] if (terms == terms[:1]).all() else terms, wp.vec3d, self._device),
        ]

    def launch(self, mask: wp.array, changes: Changes) -> None:
        """Write `values` in the masked worlds."""
        for array, table in self._tables:
            arguments = [mask, self.values, self.nominal, *table, flat(self._find(array)), changes.worlds, changes.any]
            wp.launch(_scatter, table[0].shape, arguments, device=self._device)
