"""An edit that is computed in advance for many episodes of each world, and is committed a few rows at a time."""

from functools import partial

import numpy as np

from simshift.backends.mujoco.edit import Edit, needs_set_const, wake
from simshift.backends.mujoco.field_store import FieldStore
from simshift.backends.mujoco.table import read
from simshift.backends.selection import Selection
from simshift.backends.undo import undo_all
from simshift.core.arrays import Floats, Ints


class PreparedEdit:
    """Stores complete values of fields, so it is valid only while no other code writes those fields.

    Args:
        edit: Has one row for each episode and world. All worlds of the first episode come first, in order.
    """

    def __init__(self, store: FieldStore, edit: Edit) -> None:
        self._store, self._record, self._model = store, edit.record, store.model
        self._masks, count = edit.masks(), store.num_worlds
        changing = [name for name, table in edit.staged.items() if (table != edit.before[name]).any()]
        self._refreshes = any(needs_set_const(name, edit.model) for name in changing)
        self._tables = {name: edit.staged[name] for name in changing}
        # For each field: the simulator's array, and the values that it is expected to hold.
        self._live = {name: self._view(name, name in changing) for name in edit.staged}
        self._due = {name: table[:count].copy() for name, table in edit.before.items()}

    def _view(self, name: str, is_written: bool) -> np.ndarray | None:
        if name in self._record.virtual:
            return self._record.virtual[name]
        return self._store.view(name) if is_written else None

    def is_intact(self, worlds: Ints) -> bool:
        """Whether the fields are unchanged since the last write."""
        if self._store.model is not self._model:
            return False
        for name, expected in self._due.items():
            live = self._live[name]
            live = self._store.table(name) if live is None else live
            if len(expected) > 1:
                live, expected = live if len(live) == 1 else live.take(worlds, 0), expected.take(worlds, 0)
            if live.tobytes() * (len(expected) // len(live)) != expected.tobytes():
                return False
        return True

    def last_written(self, worlds: Ints, selection: Selection) -> Floats:
        """Return the values that a selection had directly after the last write."""
        live = Edit(self._store, self._record, worlds).live
        return read(
            self._model,
            self._record,
            lambda name: self._due[name][worlds] if name in self._due else live(name),
            selection,
        )

    def write(self, worlds: Ints, rows: Ints) -> bool:
        """Write one row to each world, or return `False` if the rows are out of date. A failed write is undone."""
        if not self.is_intact(worlds):
            return False
        values = {name: table.take(rows, 0) for name, table in self._tables.items()}
        try:
            self._save(worlds, values)
        except BaseException as error:
            undo_all(error, [partial(self._save, worlds, {name: self._due[name][worlds] for name in values})])
            raise
        touched = self._record.touched
        for name, field_values in values.items():
            self._due[name][worlds] = field_values
            # If the record still holds this mask, it is up to date. Only `reset_all` clears `touched`, and it removes
            # whole masks.
            if touched.get(name) is not self._masks[name]:
                touched[name] = self._masks[name] = self._masks[name] | touched.get(name, False)
        return True

    def _save(self, worlds: Ints, values: dict[str, np.ndarray]) -> None:
        if self._refreshes and self._store.constants:
            self._store.constants.before_write(worlds)
        for name, field_values in values.items():
            if (live := self._live[name]) is None:
                self._store.save(name, worlds, field_values)
            else:
                live[worlds] = field_values
        if self._refreshes:
            self._store.set_const(worlds)
        if values and self._store.sleeps:
            wake(self._store, worlds)
        if values and self._store.splits_steps:
            self._store.forward(worlds)
