"""Finds formulas for the numbers that a selection writes, so that a device can compute them, by staging trial writes.

Only the bindings know which numbers of the model a parameter writes. To stage a write is to compute its numbers without
changing the model.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Edit, Record
from simshift.backends.mujoco.table import binding_of
from simshift.backends.selection import Selection
from simshift.core.arrays import Bools, Floats, Ints

_SIZES = "body_scale"
_STEP = 1.5
_CLOSE = 1e-9


class Traced(NamedTuple):
    """The numbers of one field that equal `intercept + slope * value ** power`.

    Attributes:
        places: The row and the column of each number.
        sized: Which numbers also grow with the square of their body's size.
    """

    places: tuple[Ints, ...]
    cells: Ints
    nominal: Floats
    intercept: Floats
    slope: Floats
    power: Floats
    sized: Bools


class _TrialWriter:
    """Stages a selection's values on the nominal model. It uses one world, unless nominal values differ by world."""

    def __init__(self, model: mujoco.MjModel, record: Record, selection: Selection) -> None:
        self._model, self._record, self._selection = model, record, selection
        self._binding = binding_of(selection.parameter)
        count = max(len(record.nominal[field]) for field in self._binding.fields)
        self.nominal = np.broadcast_to(selection.nominal, (count, *selection.shape)).reshape(count, -1)
        masks = self._stage(self.nominal).masks()
        self.places = {field: mask.nonzero() for field, mask in masks.items() if mask.any()}

    def _stage(self, values: Floats, sizes: float = 1.0, others: float = 1.0) -> Edit:
        nominal, selection = self._record.nominal, self._selection
        virtual = {name: nominal[name] * (sizes if name == _SIZES else others) for name in self._record.virtual}
        store: Any = SimpleNamespace(model=self._model, table=lambda name: nominal[name] * others)
        edit = Edit(store, replace(self._record, virtual=virtual), np.arange(len(values)))
        self._binding.stage(edit, selection, values.reshape(-1, *selection.shape))
        return edit

    def written(self, values: Floats, sizes: float = 1.0, others: float = 1.0) -> Floats:
        """Return the numbers that (worlds, cells) values produce.

        Before the write, the body sizes are multiplied by `sizes`, and all other nominal values by `others`.
        """
        staged = self._stage(values, sizes, others).staged
        return np.hstack([staged[field][:, rows, columns] for field, (rows, columns) in self.places.items()])


def trace(model: mujoco.MjModel, record: Record, selection: Selection) -> dict[str, Traced] | None:
    """Return the traced numbers by field.

    Return `None` if a number depends on several values, or does not fit the formula of `Traced`.
    """
    if not len(selection.entities):
        return {}
    trial = _TrialWriter(model, record, selection)
    probe = np.where(trial.nominal == 0, 0.37, trial.nominal * 1.1)
    start = trial.written(probe)
    # Find the position (cell) of each number's value one bit at a time: change the values whose position has the bit
    # clear, and then those where it is set. A number that depends on two values changes both times for some bit.
    cells, positions = np.zeros(start.shape[1], dtype=np.intp), np.arange(probe.shape[1])
    for bit in range((probe.shape[1] - 1).bit_length()):
        with_clear, with_set = (
            (trial.written(np.where(positions >> bit & 1 == half, probe * _STEP, probe)) != start).any(axis=0)
            for half in (0, 1)
        )
        if (with_clear & with_set).any():
            return None
        cells[with_set] |= 1 << bit
    intercept, slope, power = _fit(probe[:, cells], *(trial.written(probe * _STEP**times) for times in range(3)))
    sized = (trial.written(probe, sizes=_STEP) != start).any(axis=0)
    for factor, sizes, others in ((0.3, 1.0, 1.0), (4.0, _STEP, 1.01)):
        expected = (intercept + slope * (probe[:, cells] * factor) ** power) * np.where(sized, sizes**2, 1.0)
        if not np.allclose(trial.written(probe * factor, sizes, others), expected, 1e-6, _CLOSE * np.abs(start)):
            return None
    edges = np.cumsum([len(rows) for rows, _ in trial.places.values()])[:-1]
    wholes = (cells, trial.written(trial.nominal), intercept, slope, power, sized)
    parts = (np.split(whole, edges, axis=-1) for whole in wholes)
    return {
        field: Traced(trial.places[field], *field_parts)
        for field, *field_parts in zip(trial.places, *parts, strict=True)
    }


def _fit(values: Floats, start: Floats, once: Floats, twice: Floats) -> tuple[Floats, Floats, Floats]:
    """Return intercept, slope and power, from the numbers at `values` times 1, `_STEP` and `_STEP ** 2`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.where(once != start, np.log((twice - once) / (once - start)) / np.log(_STEP), -np.inf).max(axis=0)
    # Round to halves, because a velocity gain under `dampratio` depends on the square root of the position gain.
    power = np.rint(2 * np.where(np.isfinite(powers) & (np.abs(powers) > 0.25), powers, 1)) / 2
    slope = (once - start) / (values**power * (_STEP**power - 1))
    # Make a slope near 1 or -1 and an intercept near 0 exact. Otherwise a value of 0 would not give exactly 0.
    slope = np.where(np.abs(np.abs(slope) - 1) < _CLOSE, np.sign(slope), slope)
    intercept = start - slope * values**power
    return np.where(np.abs(intercept) <= _CLOSE * np.abs(start), 0.0, intercept), slope, power
