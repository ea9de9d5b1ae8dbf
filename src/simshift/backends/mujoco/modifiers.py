"""Modifiers: parameters that act on top of other parameters, such as an actuator's strength.

MuJoCo has no field for a modifier. A modifier changes fields that other parameters write too, such as a servo's gain.
So the record keeps a plain copy of each such field, without any modifier. Other parameters read and write that copy,
and the model's field is always the modified copy. This makes the result independent of the order of the shifts.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.binding import VirtualBinding
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.source import Source
from simshift.core.arrays import Bools, Floats, Ints

# Some fields by name, each as (worlds, rows, columns).
Fields = dict[str, np.ndarray]
# MuJoCo Warp keeps fields in single precision.
_TOLERANCE = 1e-6


def _plain_name(field: str) -> str:
    return f"plain {field}"


class Modifier(VirtualBinding):
    """A parameter that modifies some of the fields in `also`, and may read the others."""

    @abstractmethod
    def neutral(self, model: mujoco.MjModel) -> Floats:
        """Return the (entities, components) values that modify nothing."""

    @abstractmethod
    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        """Return new arrays for the fields that `values` change. Add to `needs` what the model lacks for that."""

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: Source | None) -> None:
        if self.field not in record.virtual:
            record.add_virtual(self.field, self.neutral(model), num_worlds)
            for field in self.also:
                if _plain_name(field) not in record.virtual:
                    record.add_virtual(_plain_name(field), record.nominal[field][0], num_worlds)


class Modified:
    """The modifiers that are in use on one simulator, and a reader of its fields.

    Args:
        modifiers: All modifiers, in the order in which they act.
    """

    def __init__(self, modifiers: Sequence[Modifier], model: mujoco.MjModel, record: Record, tables: Tables) -> None:
        self._modifiers = [modifier for modifier in modifiers if modifier.field in record.virtual]
        self._model, self._tables = model, tables
        self._fields = list(dict.fromkeys(field for modifier in self._modifiers for field in modifier.also))

    def _applied(self, plain: Fields, values: Tables, needs: Additions) -> Fields:
        for modifier in self._modifiers:
            plain = plain | modifier.modified(self._model, plain, values(modifier.field), needs)
        return plain

    @cached_property
    def _expected(self) -> Fields:
        plain = {field: self._tables(_plain_name(field)) for field in self._fields}
        return self._applied(plain, self._tables, Additions())

    def _is_overwritten(self, field: str) -> Bools:
        """Return where somebody else, such as the task's reset, has written the model's field directly."""
        expected = self._expected[field].astype(np.float64, copy=False)
        return np.abs(self._tables(field) - expected) > _TOLERANCE * np.abs(expected)

    def plain(self, field: str) -> np.ndarray:
        """Return a field without the modifiers. A value that somebody else has written counts as plain."""
        if field not in self._fields:
            return self._tables(field)
        return np.where(self._is_overwritten(field), self._tables(field), self._tables(_plain_name(field)))

    def in_force(self, modifier: Modifier, entities: Ints) -> Floats:
        """Return a modifier's values. They are neutral in a world where a number that it changed is overwritten."""
        values = modifier.get(self._model, self._tables, entities)
        for field in modifier.also:
            is_lost = self._is_overwritten(field) & (self._expected[field] != self._tables(_plain_name(field)))
            values[is_lost.any(axis=(1, 2))] = modifier.neutral(self._model)[entities, modifier.column :]
        return values

    def remove_from(self, edit: Edit) -> None:
        """Begin an edit: stage the plain values, so that the writes see and change those."""
        for field in self._fields:
            if field not in edit.staged:
                edit.current(field)[...] = self.plain(field)

    def apply_to(self, edit: Edit) -> None:
        """Finish an edit: keep its values as the plain copies, and modify the model's fields."""
        plain = {field: edit.current(field).copy() for field in self._fields}
        for field, values in self._applied(plain, edit.current, edit.needs).items():
            for name, new in ((_plain_name(field), plain[field]), (field, values)):
                staged = edit.current(name)
                rows = np.flatnonzero(((new != staged) | (new != edit.before[name])).any(axis=(0, 2)))
                if len(rows):
                    edit.follow(name, rows, new[:, rows])
