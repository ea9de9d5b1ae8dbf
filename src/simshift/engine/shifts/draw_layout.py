"""The independent draws of one parameter shift in one world: their keys, and the interval in which each is valid."""

import numpy as np

from simshift.backends.limits import Limits
from simshift.backends.selection import Selection
from simshift.core.arrays import Floats
from simshift.core.distributions import Distribution, Interval
from simshift.core.streams import text_key
from simshift.spec.errors import UnsupportedError
from simshift.spec.params import Drawn


def draw_layout(params: Drawn, selection: Selection) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the keys of one world's independent draws, and the shape in which users see those draws."""
    per_component = selection.parameter.per_component if params.per_component is None else params.per_component
    per_component &= len(selection.components) > 1
    # Keys come from names, because an entity may have another position in another simulator.
    names = selection.names if params.per_entity else ("",)
    if isinstance(params.per_entity, str):
        if params.per_entity not in selection.groups:
            raise UnsupportedError(
                f"params.per_entity: this simulator names no {params.per_entity} for each "
                f"{selection.parameter.kind}; write true or false"
            )
        names = selection.groups[params.per_entity]
    parts = selection.components.tolist() if per_component else [""]
    keys = np.array([[text_key(f"{name}|{part}") for part in parts] for name in names], dtype=np.uint64)
    shape = (len(names),) * bool(params.per_entity) + (len(parts),) * per_component
    return keys.reshape(len(names), len(parts)), shape


def valid_draws(
    limits: Limits, at_zero: list[Floats], at_one: list[Floats], grid: tuple[int, ...], distribution: Distribution
) -> Interval:
    """Return the interval of draws for which every margin (the distance from a value to its limit) is at least 0.

    Margins are linear in the draw. `at_zero` and `at_one` are the values that the draws 0 and 1 give.
    """
    start = np.concatenate([limits.margins(values) for values in at_zero])
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = np.concatenate([limits.margins(values) for values in at_one]) - start
        root = -start / slope
    shared = (0, 1, *(axis + 2 for axis, size in enumerate(grid) if size == 1))
    low = np.where(slope > 0, root, -np.inf).max(axis=shared, initial=-np.inf).reshape(grid)
    high = np.where(slope < 0, root, np.inf).min(axis=shared, initial=np.inf).reshape(grid)
    # The interval is made slightly smaller, so that rounding errors cannot make a value invalid.
    centre = distribution.centre
    inset = 1e-9 * (distribution.spread + abs(centre))
    return np.minimum(low + inset, centre), np.maximum(high - inset, centre)
