"""An edit that was staged for many episodes of each world, and is committed a few rows at a time."""

from functools import partial

import numpy as np

from simshift.backends.mujoco.edit import Edit, needs_set_const, wake
from simshift.backends.mujoco.field_store import FieldStore
from simshift.backends.mujoco.table import read
from simshift.backends.selection import Selection
from simshift.backends.undo import take_back
from simshift.core.arrays import Floats, Ints


class PreparedEdit:
    """Holds whole rows of fields, so it is good only for as long as nobody else writes those fields.

    Args:
        edit: It names all worlds in order, and then all again for each further episode.
    """

    def __init__(self, store: FieldStore, edit: Edit) -> None:
        self._store, self._record, self._model = store, edit.record, store.model
        self._masks, count = edit.masks(), store.num_worlds
        changing = [name for name, table in edit.staged.items() if (table != edit.before[name]).any()]
        self._refreshes = any(needs_set_const(name, edit.model) for name in changing)
        self._tables = {name: edit.staged[name] for name in changing}
        # Each field as the simulator holds it, and as it should be.
        self._live = {name: self._view(name, name in changing) for name in edit.staged}
        self._due = {name: table[:count].copy() for name, table in edit.before.items()}

    def _view(self, name: str, is_written: bool) -> np.ndarray | None:
        if name in self._record.virtual:
            return self._record.virtual[name]
        return self._store.view(name) if is_written else None

    def is_intact(self, worlds: Ints) -> bool:
        """Whether the fields are as the last write has left them."""
        if self._store.model is not self._model:
            return False
        for name, due in self._due.items():
            live = self._live[name]
            live = self._store.table(name) if live is None else live
            if len(due) > 1:
                live, due = live if len(live) == 1 else live.take(worlds, 0), due.take(worlds, 0)
            if live.tobytes() * (len(due) // len(live)) != due.tobytes():
                return False
        return True

    def last_written(self, worlds: Ints, selection: Selection) -> Floats:
        """Return what a selection read right after the last write."""
        live = Edit(self._store, self._record, worlds).live
        return read(self._model, lambda name: self._due[name][worlds] if name in self._due else live(name), selection)

    def write(self, worlds: Ints, rows: Ints) -> bool:
        """Give each world its row, or return `False` if the rows are out of date. A failure undoes it."""
        if not self.is_intact(worlds):
            return False
        values = {name: table.take(rows, 0) for name, table in self._tables.items()}
        try:
            self._save(worlds, values)
        except BaseException as error:
            take_back(error, [partial(self._save, worlds, {name: self._due[name][worlds] for name in values})])
            raise
        touched = self._record.touched
        for name, own in values.items():
            self._due[name][worlds] = own
            # Only `reset_all` takes marks away, and it takes all of a field's.
            if touched.get(name) is not self._masks[name]:
                touched[name] = self._masks[name] = self._masks[name] | touched.get(name, False)
        return True

    def _save(self, worlds: Ints, values: dict[str, np.ndarray]) -> None:
        if self._refreshes and self._store.constants:
            self._store.constants.before_write(worlds)
        for name, own in values.items():
            if (live := self._live[name]) is None:
                self._store.save(name, worlds, own)
            else:
                live[worlds] = own
        if self._refreshes:
            self._store.set_const(worlds)
        if values and self._store.sleeps:
            wake(self._store, worlds)
        if values and self._store.splits_steps:
            self._store.forward(worlds)
