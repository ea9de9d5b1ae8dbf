"""Edits to a model's fields: staged on copies, then committed with at most one refresh."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.backends.mujoco.field_store import FieldStore
from simshift.backends.mujoco.versions import DATA_FIELDS, NEEDS_SET_CONST
from simshift.backends.undo import take_back
from simshift.core.arrays import Bools, Floats, Ints

# Reads a field by name, as (worlds, rows, columns).
Tables = Callable[[str], np.ndarray]
# Numbers of a model, each as its field, row and column.
Cells = set[Hashable]


@dataclass
class Record:
    """What all adapters on one simulator share. It never refers to the simulator, which can be collected.

    Attributes:
        nominal: Each field as it was before the first write.
        virtual: Present values of the parameters that MuJoCo keeps no field for, such as geom masses.
        touched: The rows and columns that have been written.
        derived: Whatever was worked out once from the nominal model.
    """

    nominal: dict[str, np.ndarray]
    virtual: dict[str, Floats] = field(default_factory=dict)
    touched: dict[str, Bools] = field(default_factory=dict)
    derived: dict[str, Any] = field(default_factory=dict)

    def add_virtual(self, name: str, nominal: Floats, num_worlds: int) -> None:
        """Start keeping a parameter with the nominal values (rows, columns)."""
        self.nominal[name] = nominal[None]
        self.virtual[name] = np.repeat(nominal[None], num_worlds, axis=0)


RECORDS: WeakKeyDictionary[object, Record] = WeakKeyDictionary()


def record_of(store: FieldStore, fields: Iterable[str]) -> Record:
    """Return the simulator's record, taking its nominal values if this is the first call."""
    if store.parameter_holder not in RECORDS:
        RECORDS[store.parameter_holder] = Record({})
        take_nominals(RECORDS[store.parameter_holder], store, fields)
    return RECORDS[store.parameter_holder]


def take_nominals(record: Record, store: FieldStore, fields: Iterable[str]) -> None:
    """Note the present values of those fields that the record lacks."""
    for name in fields:
        if name not in record.nominal:
            table = store.table(name)
            record.nominal[name] = (table[:1] if (table == table[:1]).all() else table).copy()


def needs_set_const(name: str, model: mujoco.MjModel) -> bool:
    """Whether derived constants follow a field. Of them, only those of flexes read the options."""
    return name in NEEDS_SET_CONST or (name.startswith("opt.") and model.nflex > 0)


class Edit:
    """Changes to some worlds. The simulator sees none of them before `commit`."""

    def __init__(self, store: FieldStore, record: Record, worlds: Ints) -> None:
        self.model = store.model
        self.record = record
        self.staged: dict[str, np.ndarray] = {}
        self.cells: list[tuple[str, Any, Any]] = []
        self._store = store
        self._worlds, self.num_worlds = worlds, len(worlds)
        self.before: dict[str, np.ndarray] = {}
        # The cells that only follow another value. A shift that addresses them directly is not overridden by this.
        self.following: list[tuple[str, Any, Any]] = []
        # What one write leaves for a later write of the same edit.
        self.notes: dict[str, Any] = {}

    def nominal(self, name: str) -> np.ndarray:
        """Return a field's nominal values, fit to broadcast against this edit's worlds."""
        table = self.record.nominal[name]
        return table if len(table) == 1 else table[self._worlds]

    def live(self, name: str) -> np.ndarray:
        """Return a field's values in this edit's worlds as the simulator has them, for reading at once."""
        table = self.record.virtual[name] if name in self.record.virtual else self._store.table(name)
        if len(table) > 1:
            return table[self._worlds]
        return table if len(self._worlds) == 1 else table.repeat(len(self._worlds), axis=0)

    def current(self, name: str) -> np.ndarray:
        """Return a field's values in this edit's worlds, with the changes made so far."""
        if name not in self.staged:
            before = self.live(name).copy()
            self.before[name], self.staged[name] = before, before.copy()
        return self.staged[name]

    def set(self, name: str, rows: Ints, values: Any, columns: Any = None) -> None:
        """Stage (worlds, rows, columns) values. No `columns` means all."""
        cells = (rows, slice(None)) if columns is None else (rows[:, None], columns)
        self.current(name)[:, cells[0], cells[1]] = values
        self.cells.append((name, cells[0], cells[1]))

    def follow(self, name: str, rows: Ints, values: Any, columns: Any = None) -> None:
        """As `set`, for numbers that the compiler derives from the ones addressed."""
        self.set(name, rows, values, columns)
        self.following.append(self.cells[-1])

    def addressed(self) -> Cells:
        """Return the field, row and column of each number that was given to `set`."""
        derived, found = set(map(id, self.following)), Cells()
        for name, rows, columns in (cells for cells in self.cells if id(cells) not in derived):
            parts = np.arange(self.staged[name].shape[2])[columns].tolist()
            found.update(product([name], rows.ravel().tolist(), parts))
        return found

    def masks(self) -> dict[str, Bools]:
        """Return the (rows, columns) that this edit writes in each field."""
        masks = {name: np.zeros(table.shape[1:], dtype=bool) for name, table in self.staged.items()}
        for name, rows, columns in self.cells:
            masks[name][rows, columns] = True
        return masks

    def commit(self) -> None:
        """Write the fields that differ, and refresh where that is due. A failure undoes it."""
        stale = np.zeros(len(self._worlds), dtype=bool)
        moved = stale.copy()
        changed = []
        for name, after in self.staged.items():
            unequal = after != self.before[name]
            if np.count_nonzero(unequal):
                differs = np.True_ if len(after) == 1 else unequal.any(axis=(1, 2))
                changed.append(name)
                if needs_set_const(name, self.model):
                    stale |= differs
                if name in DATA_FIELDS or self._store.splits_steps:
                    moved |= differs
        try:
            self._save(changed, self.staged, stale, moved)
        except BaseException as error:
            take_back(error, [partial(self._save, changed, self.before, stale, moved)])
            raise
        for name, rows, columns in self.cells:
            if name in changed and name not in DATA_FIELDS:
                if name not in self.record.touched:
                    self.record.touched[name] = np.zeros(self.staged[name].shape[1:], dtype=bool)
                self.record.touched[name][rows, columns] = True

    def _save(self, names: list[str], tables: dict[str, np.ndarray], stale: Bools, moved: Bools) -> None:
        if stale.any() and self._store.constants:
            self._store.constants.before_write(self._worlds[stale])
        for name in names:
            if name in self.record.virtual:
                self.record.virtual[name][self._worlds] = tables[name]
            else:
                self._store.save(name, self._worlds, tables[name])
        if stale.any():
            self._store.set_const(self._worlds[stale])
        if names and self._store.sleeps:
            wake(self._store, self._worlds)
        if moved.any():
            self._store.forward(self._worlds[moved])


def wake(store: FieldStore, worlds: Ints) -> None:
    """Wake sleeping bodies, which would ignore a changed model. MuJoCo takes a velocity of -0.0 as that signal."""
    velocities = store.state("qvel")
    velocities[worlds] = np.where(velocities[worlds] == 0, -0.0, velocities[worlds])
