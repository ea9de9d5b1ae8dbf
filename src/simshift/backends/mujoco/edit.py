"""Edits to a model's fields. An edit is first staged (made on copies), and then committed with at most one refresh."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.field_store import FieldStore
from simshift.backends.mujoco.versions import DATA_FIELDS, NEEDS_SET_CONST
from simshift.backends.undo import undo_all
from simshift.core.arrays import Bools, Floats, Ints

# Reads a field by name, as (worlds, rows, columns).
Tables = Callable[[str], np.ndarray]
# A set of cells. A cell is one number of a model, given as (field, row, column).
Cells = set[Hashable]


@dataclass
class Record:
    """The data that all backends on one simulator share.

    It has no reference to the simulator, so the simulator can be garbage-collected.

    Attributes:
        nominal: Each field as it was before the first write.
        virtual: The current values of the parameters for which MuJoCo has no field, such as geom masses.
        touched: The rows and columns that have been written.
        derived: Cached results that were computed from the nominal model.
    """

    nominal: dict[str, np.ndarray]
    virtual: dict[str, Floats] = field(default_factory=dict)
    touched: dict[str, Bools] = field(default_factory=dict)
    derived: dict[str, Any] = field(default_factory=dict)

    def add_virtual(self, name: str, nominal: Floats, num_worlds: int) -> None:
        """Add a parameter for which MuJoCo has no field, with its (rows, columns) nominal values."""
        self.nominal[name] = nominal[None]
        self.virtual[name] = np.repeat(nominal[None], num_worlds, axis=0)


RECORDS: WeakKeyDictionary[object, Record] = WeakKeyDictionary()


def record_of(store: FieldStore, fields: Iterable[str]) -> Record:
    """Return the simulator's record. The first call saves the current values as nominal."""
    if store.parameter_holder not in RECORDS:
        RECORDS[store.parameter_holder] = Record({})
        take_nominals(RECORDS[store.parameter_holder], store, fields)
    return RECORDS[store.parameter_holder]


def take_nominals(record: Record, store: FieldStore, fields: Iterable[str]) -> None:
    """Save the current values as nominal for the fields that are not in the record yet."""
    for name in fields:
        if name not in record.nominal:
            table = store.table(name)
            record.nominal[name] = (table[:1] if (table == table[:1]).all() else table).copy()


def needs_set_const(name: str, model: mujoco.MjModel) -> bool:
    """Whether any derived constant depends on a field. Only the constants of flexes depend on the options."""
    return name in NEEDS_SET_CONST or (name.startswith("opt.") and model.nflex > 0)


class Edit:
    """Changes to some worlds. They are written to the simulator only by `commit`."""

    def __init__(self, store: FieldStore, record: Record, worlds: Ints) -> None:
        self.model = store.model
        self.record = record
        self.staged: dict[str, np.ndarray] = {}
        self.cells: list[tuple[str, Any, Any]] = []
        self._store = store
        self._worlds, self.num_worlds = worlds, len(worlds)
        self.before: dict[str, np.ndarray] = {}
        # The cells that are derived from another value. Such a write does not count as overriding a shift of these
        # cells.
        self.following: list[tuple[str, Any, Any]] = []
        # Data that one write passes to a later write of the same edit.
        self.notes: dict[str, Any] = {}
        # What the compiled model lacks for these writes.
        self.needs = Additions()

    def nominal(self, name: str) -> np.ndarray:
        """Return a field's nominal values, in a shape that broadcasts against this edit's worlds."""
        table = self.record.nominal[name]
        return table if len(table) == 1 else table[self._worlds]

    def live(self, name: str) -> np.ndarray:
        """Return the simulator's values of a field in this edit's worlds. Do not keep the result: it may be a view."""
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
        """Stage (worlds, rows, columns) values. By default, all columns are set."""
        cells = (rows, slice(None)) if columns is None else (rows[:, None], columns)
        self.current(name)[:, cells[0], cells[1]] = values
        self.cells.append((name, cells[0], cells[1]))

    def follow(self, name: str, rows: Ints, values: Any, columns: Any = None) -> None:
        """Stage values as `set` does, and mark them as numbers that the compiler derives from the addressed ones."""
        self.set(name, rows, values, columns)
        self.following.append(self.cells[-1])

    def addressed(self) -> Cells:
        """Return the field, row and column of each number that was staged with `set` and not with `follow`."""
        derived, found = set(map(id, self.following)), Cells()
        for name, rows, columns in (cells for cells in self.cells if id(cells) not in derived):
            parts = np.arange(self.staged[name].shape[2])[columns].tolist()
            found.update(product([name], rows.ravel().tolist(), parts))
        return found

    def masks(self) -> dict[str, Bools]:
        """Return for each field a (rows, columns) mask of the cells that this edit writes."""
        masks = {name: np.zeros(table.shape[1:], dtype=bool) for name, table in self.staged.items()}
        for name, rows, columns in self.cells:
            masks[name][rows, columns] = True
        return masks

    def commit(self) -> None:
        """Write the changed fields, and refresh the worlds that need it. If this fails, restore the old values."""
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
            undo_all(error, [partial(self._save, changed, self.before, stale, moved)])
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
    """Wake sleeping bodies, because they would ignore a changed model. MuJoCo wakes a body whose velocity is -0.0."""
    velocities = store.state("qvel")
    velocities[worlds] = np.where(velocities[worlds] == 0, -0.0, velocities[worlds])
