"""Refreshes the constants that `mj_setConst` derives, and keeps the values that the task has set at run time.

`mj_setConst` recomputes every derived constant, even if no shift has changed its inputs. This causes two problems for a
task. First, it overwrites constants that the task set directly, such as the offset of Fetch's weld. Second, it applies
edits that the task made without a refresh, so the model of an episode would depend on the previous episode.
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.versions import MODEL_FIELDS, Batch
from simshift.core.arrays import Bools, Ints

Arrays = dict[str, np.ndarray]

# `mj_setConst` reads some numbers of these fields and writes others.
_SHAPES = ("geom_size", "wrap_prm")
_ANCHORS = "eq_data"
_OUTPUTS = tuple(name for name in versions.SET_CONST_OUTPUTS if name not in _SHAPES)
_INPUTS = tuple(name for name in versions.SET_CONST_INPUTS if name not in _OUTPUTS)


class _Kept(NamedTuple):
    """The cells of one field in which the task's values differ from the derived ones."""

    cells: Bools
    task: np.ndarray
    derived: np.ndarray

    def merged(self, name: str, derived: np.ndarray) -> np.ndarray:
        """Return the task's values, changed by the same ratio or difference as the derived ones. Anchors stay fixed."""
        if name == _ANCHORS:
            return np.broadcast_to(self.task, derived.shape)
        if derived.dtype.kind != "f":
            return np.where(derived == self.derived, self.task, derived)
        # A ratio keeps a mass or an inverse weight positive.
        positive = (self.task > 0) & (self.derived > 0) & (derived > 0)
        scaled = self.task * (derived / np.where(positive, self.derived, 1.0))
        return np.where(positive, scaled, self.task + (derived - self.derived))


def _differences(task: Arrays, derived: Arrays) -> dict[str, _Kept]:
    cells = {name: task[name] != derived[name] for name in task}
    return {name: _Kept(mask, task[name][mask], derived[name][mask]) for name, mask in cells.items() if mask.any()}


@dataclass
class _History:
    """The inputs and outputs of the last refresh of one model. All backends on that model share this object.

    Attributes:
        inputs: The bytes of the inputs that the refresh used. They exclude edits that the task made without a refresh.
        outputs: The bytes of the constants after the refresh.
    """

    inputs: bytes | None = None
    outputs: bytes | None = None
    kept: dict[str, _Kept] = field(default_factory=dict)


_HISTORIES: WeakKeyDictionary[mujoco.MjModel, _History] = WeakKeyDictionary()


def _views(model: mujoco.MjModel, names: tuple[str, ...]) -> Arrays:
    views = {name: getattr(model, name) for name in names}
    if "bvh_aabb" in views:
        # Skip the bounding boxes of meshes, which come after those of bodies. There are many, and they never change.
        views["bvh_aabb"] = views["bvh_aabb"][: model.body_bvhnum.sum()]
    return {name: view for name, view in views.items() if view.size}


def _packed(views: Arrays) -> bytes:
    return b"".join(views.values())  # type: ignore[arg-type]


def _unpacked(packed: bytes, like: Arrays) -> Arrays:
    arrays, start = {}, 0
    for name, view in like.items():
        arrays[name] = np.frombuffer(packed, view.dtype, view.size, start).reshape(view.shape)
        start += view.nbytes
    return arrays


def _assign(views: Arrays, values: Arrays) -> None:
    for name, view in views.items():
        view[...] = values[name]


class ModelConstants:
    """The derived constants of one `MjModel`. Call `before_write`, write the model, and call `refresh`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self._history = _HISTORIES.setdefault(model, _History())
        self._inputs = {name: view for name, view in _views(model, _INPUTS).items() if view.dtype.kind == "f"}
        self._outputs = _views(model, _OUTPUTS)
        # mj_setConst overwrites the data that it is given.
        self._scratch = mujoco.MjData(model)
        # The inputs before the write, if the task has edited any of them without a refresh.
        self._edited: bytes | None = None

    def before_write(self, worlds: Ints) -> None:
        """Record what the task has changed since the last refresh."""
        history, inputs = self._history, _packed(self._inputs)
        if _packed(self._outputs) != history.outputs:
            self._learn(inputs)
        self._edited = None if inputs == history.inputs else inputs

    def _learn(self, inputs: bytes) -> None:
        """Find the inputs that best reproduce the current constants, and record the constants that still differ."""
        history, outputs = self._history, _packed(self._outputs)
        present, options = _unpacked(outputs, self._outputs), []
        try:
            # If the task has called mj_setConst itself, the current inputs reproduce the constants.
            for candidate in dict.fromkeys([inputs, history.inputs or inputs]):
                _assign(self._inputs, _unpacked(candidate, self._inputs))
                _assign(self._outputs, present)
                versions.set_const(self.model, self._scratch)
                options.append((candidate, _differences(present, self._outputs)))
        finally:
            _assign(self._inputs, _unpacked(inputs, self._inputs))
            _assign(self._outputs, present)
        history.inputs, history.kept = min(options, key=lambda option: sum(len(k.task) for k in option[1].values()))
        history.outputs = outputs

    def refresh(self) -> None:
        """Derive the constants from the shifted values. The state does not change."""
        history, written = self._history, None
        if self._edited is not None and history.inputs is not None:
            written = _unpacked(_packed(self._inputs), self._inputs)
            edited, used = _unpacked(self._edited, self._inputs), _unpacked(history.inputs, self._inputs)
            for name, view in self._inputs.items():
                np.copyto(view, used[name], where=view == edited[name])
        try:
            versions.set_const(self.model, self._scratch)
            history.inputs = _packed(self._inputs)
        finally:
            if written is not None:
                _assign(self._inputs, written)
        for name, kept in history.kept.items():
            self._outputs[name][kept.cells] = kept.merged(name, self._outputs[name][kept.cells])
        history.outputs = _packed(self._outputs)


class BatchConstants:
    """Keeps the constants that were set directly in a `Batch`'s model, and the constraint anchors set in each world.

    Call `before_write`, write the fields, call the batch's `set_const`, and call `after_refresh`.
    """

    def __init__(self, batch: Batch) -> None:
        # The batch is this object's key in `_BATCHES`. A strong reference would prevent its garbage collection.
        self._batch = proxy(batch)
        self._kept: dict[str, _Kept] | None = None
        # For each world: the constraints' anchors after its last refresh, and which of them the task has set.
        self._anchors: np.ndarray | None = None
        self._is_set = np.zeros(0, dtype=bool)

    @classmethod
    def of(cls, batch: Batch) -> "BatchConstants":
        """Return the one object that all backends on the batch share."""
        if batch not in _BATCHES:
            _BATCHES[batch] = cls(batch)
        return _BATCHES[batch]

    def before_write(self, worlds: Ints) -> None:
        """Record what the task has changed since the last refresh."""
        if self._kept is None:
            self._learn()
        if self._anchors is not None:
            live = self._batch.expand(_ANCHORS)[worlds]
            self._is_set[worlds] |= live != self._anchors[worlds]
            self._anchors[worlds] = live

    def _learn(self) -> None:
        batch, model = self._batch, self._batch.get_model(0)
        views, scratch = _views(model, tuple(name for name in _OUTPUTS if name in MODEL_FIELDS)), mujoco.MjData(model)
        present = {name: view.copy() for name, view in views.items()}
        versions.set_const(model, scratch)
        kept = _differences(present, views)
        kept.pop(_ANCHORS, None)
        # If the worlds have separate values, the constants of the first world are not valid for the other worlds.
        is_shared = all(batch.expanded(name) is None for name in (*_INPUTS, *_OUTPUTS) if name in MODEL_FIELDS)
        if np.isin(model.eq_type, (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))).any():
            derived = [model.eq_data.copy()]
            for world in range(1, 1 if is_shared else batch.nsim):
                versions.set_const(batch.get_model(world, model), scratch)
                derived.append(model.eq_data.copy())
            self._anchors = batch.expand(_ANCHORS).copy()
            self._is_set = self._anchors != np.array(derived)
        self._kept = kept if is_shared else {}

    def after_refresh(self, worlds: Ints) -> None:
        """Restore the task's values that the refresh has overwritten."""
        for name, kept in self._kept.items() if self._kept else ():
            live = self._batch.expand(name)
            rows = live[worlds]
            rows[:, kept.cells] = kept.merged(name, rows[:, kept.cells])
            live[worlds] = rows
        if self._anchors is not None:
            live = self._batch.expand(_ANCHORS)
            live[worlds] = self._anchors[worlds] = np.where(self._is_set[worlds], self._anchors[worlds], live[worlds])


_BATCHES: WeakKeyDictionary[Batch, BatchConstants] = WeakKeyDictionary()
