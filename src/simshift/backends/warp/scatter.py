"""Writes parameters with kernels. A scatter map says which numbers of an array depend on which value, and how."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from simshift.backends.selection import Selection
from simshift.backends.warp.arrays import flat, uploaded
from simshift.core.arrays import Floats, Ints

# The name of the array in which a backend keeps each body's `body_scale`. No simulator stores this parameter.
SIZES = "body_scale"


class ScatterMap(NamedTuple):
    """Maps a selection's values to n numbers of one array. Each number is `intercept + slope * value ** power`.

    If a value is nominal, its numbers are set to exactly `nominal`. So a shift to nominal values changes no bit.

    Attributes:
        offsets: (worlds, n) positions of the numbers in the flattened array.
        cells: (n,) position of each number's value in a world's flattened (entities, components).
        nominal: The nominal numbers. Like `intercept` and `slope`, they broadcast against `offsets`.
        power: One exponent for all numbers, or one for each.
        sized_by: Only for moments of inertia that depend on a mass: the position of each number's body in `SIZES`.
            The number is multiplied by the square of that body's size.
    """

    array: str
    offsets: Ints
    cells: Ints
    nominal: Floats
    intercept: Floats | float = 0.0
    slope: Floats | float = 1.0
    power: Floats | float = 1
    sized_by: Ints | None = None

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
    powers: wp.array[wp.float64],
    terms: wp.array2d[wp.vec3d],
    sized_by: wp.array2d[wp.int32],
    sizes: wp.array[wp.float32],
    target: wp.array[wp.float32],
    before: wp.array2d[wp.float32],
    changed: wp.array[wp.bool],
    any_changed: wp.array[wp.int32],
) -> None:
    world, column = wp.tid()
    if not mask[world]:
        return
    value = values[world, cells[column]]
    term = terms[world % terms.shape[0], column]
    result = term[0]
    if value != nominal_values[world % nominal_values.shape[0], cells[column]]:
        if powers[column] != wp.float64(1):
            value = wp.pow(value, powers[column])
        result = term[1] + term[2] * value
    if sized_by.shape[0] > 0:
        size = wp.float64(sizes[sized_by[world, column]])
        result = result * size * size
    number = wp.float32(result)
    before[world, column] = target[offsets[world, column]]
    if target[offsets[world, column]] != number:
        target[offsets[world, column]] = number
        changed[world] = True
        any_changed[0] = 1


@wp.kernel(enable_backward=False)
def _restore(
    mask: wp.array[wp.bool], offsets: wp.array2d[wp.int32], before: wp.array2d[wp.float32], target: wp.array[wp.float32]
) -> None:
    world, column = wp.tid()
    if mask[world]:
        target[offsets[world, column]] = before[world, column]


class Changes:
    """The worlds in which a write has changed a number since the last `clear`. The extra last entry is not a world."""

    def __init__(self, num_worlds: int, device: Any) -> None:
        self.worlds = wp.zeros(num_worlds + 1, dtype=wp.bool, device=device)
        self.any = wp.zeros(1, dtype=wp.int32, device=device)

    def clear(self) -> None:
        """Mark all worlds as unchanged."""
        self.worlds.zero_()
        self.any.zero_()


class Writer:
    """Holds a selection's scatter maps on the device.

    Args:
        find: Returns an array by name. It is called at every launch, because users may replace a model's arrays.

    Attributes:
        values: The (worlds, entities * components) values that the next launch writes.
        parts: One part for each scatter map, in the order in which to launch them.
        arrays: The names of the arrays that the parts write.
    """

    def __init__(
        self,
        selection: Selection,
        maps: Sequence[ScatterMap],
        find: Callable[[str], wp.array],
        num_worlds: int,
        device: Any,
    ) -> None:
        nominal = selection.nominal.reshape(len(selection.nominal), -1)
        self.nominal = uploaded(nominal, wp.float64, device)
        self.values = wp.zeros((num_worlds, nominal.shape[1]), dtype=wp.float64, device=device)
        self.parts = [_Part(scatter, self, find, device) for scatter in maps if scatter.offsets.size]
        self.arrays = frozenset(part.array for part in self.parts)


class _Part:
    """One scatter map of a writer, on the device."""

    def __init__(self, scatter: ScatterMap, writer: Writer, find: Callable[[str], wp.array], device: Any) -> None:
        self.array, self._find, self._device, self._shape = scatter.array, find, device, scatter.offsets.shape
        terms = np.stack(
            [np.broadcast_to(term, self._shape) for term in (scatter.nominal, scatter.intercept, scatter.slope)], -1
        )
        self._offsets, self._before = uploaded(scatter.offsets, wp.int32, device), wp.empty(self._shape, device=device)
        self._inputs = [
            writer.values,
            writer.nominal,
            self._offsets,
            uploaded(scatter.cells, wp.int32, device),
            uploaded(np.broadcast_to(scatter.power, self._shape[1]), wp.float64, device),
            uploaded(terms[:1] if (terms == terms[:1]).all() else terms, wp.vec3d, device),
            None if scatter.sized_by is None else uploaded(scatter.sized_by, wp.int32, device),
            flat(find(SIZES)),
        ]

    def launch(self, mask: wp.array, changes: Changes) -> None:
        """Write the writer's values in the masked worlds."""
        outputs = [flat(self._find(self.array)), self._before, changes.worlds, changes.any]
        wp.launch(_scatter, self._shape, [mask, *self._inputs, *outputs], device=self._device)

    def undo(self, mask: wp.array) -> None:
        """Restore the numbers that the last launch overwrote."""
        arguments = [mask, self._offsets, self._before, flat(self._find(self.array))]
        wp.launch(_restore, self._shape, arguments, device=self._device)
