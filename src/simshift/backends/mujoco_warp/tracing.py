"""Learns a selection's lanes by watching the MuJoCo adapter stage its write: that alone knows where things live."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Edit, Record
from simshift.backends.mujoco.table import binding_of
from simshift.backends.selection import Selection
from simshift.backends.warp.scatter import SIZES
from simshift.core.arrays import Bools, Floats, Ints

_STEP = 1.5
_CLOSE = 1e-9


class Traced(NamedTuple):
    """Numbers of one field that follow `intercept + slope * value ** power`, as in `ScatterMap`.

    Attributes:
        places: The row and the column of each.
        sized: Which of them grow with the square of their body's size too.
    """

    places: tuple[Ints, ...]
    cells: Ints
    nominal: Floats
    intercept: Floats
    slope: Floats
    power: Floats
    sized: Bools


class _Bench:
    """Stages a selection's values on the nominal model, in as many worlds as have nominals of their own."""

    def __init__(self, model: mujoco.MjModel, record: Record, selection: Selection) -> None:
        self._model, self._record, self._selection = model, record, selection
        self._binding = binding_of(selection.parameter)
        count = max(len(record.nominal[field]) for field in self._binding.fields)
        self.nominal = np.broadcast_to(selection.nominal, (count, *selection.shape)).reshape(count, -1)
        masks = self._stage(self.nominal).masks()
        self.places = {field: mask.nonzero() for field, mask in masks.items() if mask.any()}

    def _stage(self, values: Floats, sizes: float = 1.0, others: float = 1.0) -> Edit:
        nominal, selection = self._record.nominal, self._selection
        virtual = {name: nominal[name] * (sizes if name == SIZES else others) for name in self._record.virtual}
        store: Any = SimpleNamespace(model=self._model, table=lambda name: nominal[name] * others)
        edit = Edit(store, replace(self._record, virtual=virtual), np.arange(len(values)))
        self._binding.stage(edit, selection, values.reshape(-1, *selection.shape))
        return edit

    def written(self, values: Floats, sizes: float = 1.0, others: float = 1.0) -> Floats:
        """Return the numbers that (worlds, cells) values give, once bodies' sizes and all else are scaled."""
        staged = self._stage(values, sizes, others).staged
        return np.hstack([staged[field][:, rows, columns] for field, (rows, columns) in self.places.items()])


def trace(model: mujoco.MjModel, record: Record, selection: Selection) -> dict[str, Traced] | None:
    """Return the lanes by field, or `None` if some number follows several values, or one in another way."""
    if not len(selection.entities):
        return {}
    bench = _Bench(model, record, selection)
    probe = np.where(bench.nominal == 0, 0.37, bench.nominal * 1.1)
    start = bench.written(probe)
    # Each number's cell is found bit by bit. One that follows two values moves with both halves at some bit.
    cells, positions = np.zeros(start.shape[1], dtype=np.intp), np.arange(probe.shape[1])
    for bit in range((probe.shape[1] - 1).bit_length()):
        with_clear, with_set = (
            (bench.written(np.where(positions >> bit & 1 == half, probe * _STEP, probe)) != start).any(axis=0)
            for half in (0, 1)
        )
        if (with_clear & with_set).any():
            return None
        cells[with_set] |= 1 << bit
    intercept, slope, power = _fit(probe[:, cells], *(bench.written(probe * _STEP**times) for times in range(3)))
    sized = (bench.written(probe, sizes=_STEP) != start).any(axis=0)
    for factor, sizes, others in ((0.3, 1.0, 1.0), (4.0, _STEP, 1.01)):
        expected = (intercept + slope * (probe[:, cells] * factor) ** power) * np.where(sized, sizes**2, 1.0)
        if not np.allclose(bench.written(probe * factor, sizes, others), expected, 1e-6, _CLOSE * np.abs(start)):
            return None
    edges = np.cumsum([len(rows) for rows, _ in bench.places.values()])[:-1]
    wholes = (cells, bench.written(bench.nominal), intercept, slope, power, sized)
    parts = (np.split(whole, edges, axis=-1) for whole in wholes)
    return {field: Traced(bench.places[field], *own) for field, *own in zip(bench.places, *parts, strict=True)}


def _fit(values: Floats, start: Floats, once: Floats, twice: Floats) -> tuple[Floats, Floats, Floats]:
    """Return intercept, slope and power, from the numbers at `values` and at one and two steps above them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.where(once != start, np.log((twice - once) / (once - start)) / np.log(_STEP), -np.inf).max(axis=0)
    # A velocity gain under `dampratio` follows the square root of the position gain.
    power = np.rint(2 * np.where(np.isfinite(powers) & (np.abs(powers) > 0.25), powers, 1)) / 2
    slope = (once - start) / (values**power * (_STEP**power - 1))
    # What rounding leaves of a slope of 1 or an intercept of 0 would keep a value of 0 from giving 0.
    slope = np.where(np.abs(np.abs(slope) - 1) < _CLOSE, np.sign(slope), slope)
    intercept = start - slope * values**power
    return np.where(np.abs(intercept) <= _CLOSE * np.abs(start), 0.0, intercept), slope, power
