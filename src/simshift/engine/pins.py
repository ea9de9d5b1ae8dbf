"""Pinned draws: `reset(options={"shifts": {label: value}})`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.engine.bound_shift import BoundShift
from simshift.spec.errors import ShiftError, located, unknown


def resolve_pins(
    pins: Any, shifts: Sequence[BoundShift], worlds: Ints, first_world: int, all_worlds: int
) -> dict[str, Floats]:
    """Check pins, and return them as (worlds, *draw_shape) arrays by label.

    A pin is one draw for all worlds, or one draw for each of the `all_worlds` worlds of a vector environment.
    `first_world` is the position of the caller's world 0 in that environment.
    """
    if pins is None:
        return {}
    if not isinstance(pins, Mapping):
        raise ShiftError(f"pinned draws must map labels to values, got {pins!r}")
    by_label = {bound.shift.label: bound for bound in shifts}
    resolved = {}
    for label, value in pins.items():
        # A vector environment's info["shifts"] can be passed back unchanged, so skip its "_label" masks.
        if isinstance(label, str) and label.startswith("_") and label[1:] in by_label:
            continue
        if label not in by_label:
            raise ShiftError(f"pinned draws: {unknown('label', label, by_label)}")
        bound = by_label[label]
        with located(bound.shift.title):
            resolved[label] = _for_worlds(value, bound.draw_shape, worlds + first_world, all_worlds)
            bound.check_pins(resolved[label], worlds)
    return resolved


def _for_worlds(value: Any, shape: tuple[int, ...], worlds: Ints, all_worlds: int) -> Floats:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ShiftError(f"the pinned value must be a number or an array, got {value!r}") from None
    if array.shape == (all_worlds, *shape):
        array = array[worlds]
    elif array.shape not in ((), shape):
        raise ShiftError(
            f"the pinned value has shape {array.shape}; give one number, shape {shape} for all worlds, "
            f"or {(all_worlds, *shape)} with a row for each"
        )
    if not np.isfinite(array).all():
        raise ShiftError(f"the pinned value must be finite, got {value!r}")
    return np.broadcast_to(array.copy(), (len(worlds), *shape))
