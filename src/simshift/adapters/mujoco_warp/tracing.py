"""Learns a selection's lanes by watching the MuJoCo adapter stage its write: that alone knows where things live."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simshift.adapters.mujoco.edit import Edit
from simshift.adapters.selection import Selection
from simshift.spec.arrays import Floats, Ints

_STEP = 1.5
_CLOSE = 1e-9


class Traced(NamedTuple):
    """Numbers of one field that follow `intercept + slope * value ** power`, as in `Lanes`.

    Attributes:
        places: The row and the column of each.
    """

    places: tuple[Ints, ...]
    cells: Ints
    nominal: Floats
    intercept: Floats
    slope: Floats
    power: Ints


def trace(selection: Selection, stage: Callable[[Floats], Edit], num_worlds: int) -> dict[str, Traced] | None:
    """Return the lanes by field, or `None` if some number follows several values, or one in another way.

    `stage` stages (worlds, entities, components) values in the `num_worlds` worlds whose nominals may differ.
    """
    nominal = np.broadcast_to(selection.nominal, (num_worlds, *selection.shape)).reshape(num_worlds, -1)
    probe = np.where(nominal == 0, 0.37, nominal * 1.1)
    first = stage(probe.reshape(num_worlds, *selection.shape))
    places = {field: mask.nonzero() for field, mask in first.masks().items() if mask.any()}

    def written(values: Floats) -> Floats:
        staged = stage(values.reshape(num_worlds, *selection.shape)).staged
        return np.hstack([staged[field][:, rows, columns] for field, (rows, columns) in places.items()], dtype=float)

    if not places:
        return {}
    start = written(probe)
    cells = np.full(start.shape[1], -1)
    for cell in range(probe.shape[1]):
        follows = (written(np.where(np.arange(probe.shape[1]) == cell, probe * _STEP, probe)) != start).any(axis=0)
        if (cells[follows] >= 0).any():
            return None
        cells[follows] = cell
    cells = cells.clip(0)
    once, twice = written(probe * _STEP) - start, written(probe * _STEP**2) - start
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.where(once != 0, np.log(twice / once - 1) / np.log(_STEP), -np.inf).max(axis=0)
    power = np.rint(np.where(np.isfinite(powers) & (np.abs(powers) > 0.5), powers, 1)).astype(np.intp)
    base = probe[:, cells] ** power
    slope = once / (base * (_STEP**power - 1))
    # What rounding leaves of a slope of 1 or an intercept of 0 would keep a value of 0 from giving 0.
    slope = np.where(np.abs(np.abs(slope) - 1) < _CLOSE, np.sign(slope), slope)
    intercept = start - slope * base
    intercept[np.abs(intercept) <= _CLOSE * np.abs(start)] = 0.0
    for factor in (0.3, 4.0):
        expected = intercept + slope * (probe[:, cells] * factor) ** power
        if not np.allclose(written(probe * factor), expected, rtol=1e-6, atol=_CLOSE * np.abs(start)):
            return None
    edges = np.cumsum([len(rows) for rows, _ in places.values()])[:-1]
    parts = (np.split(whole, edges, axis=-1) for whole in (cells, written(nominal), intercept, slope, power))
    return {field: Traced(places[field], *own) for field, *own in zip(places, *parts, strict=True)}
