"""Parameters that act on top of other parameters: an actuator's strength, and the slope of the ground.

MuJoCo has no field for either. A modifier changes fields that other parameters write too, such as a servo's gain. So
the record keeps a plain copy of each such field, without the modifier. Other parameters read and write that copy, and
the model's field is always the modified copy. This makes the result independent of the order of the shifts.
"""

from abc import abstractmethod

import mujoco
import numpy as np

from simshift.backends.mujoco.actuators import TOTAL_FORCE_RANGES
from simshift.backends.mujoco.binding import Exclusion, VirtualBinding
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.source import Source
from simshift.core.arrays import Bools, Floats, Ints

# MuJoCo Warp keeps fields in single precision.
_TOLERANCE = 1e-6
_LINEAR_GAINS = (int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE))
_LINEAR_BIASES = (int(mujoco.mjtBias.mjBIAS_NONE), int(mujoco.mjtBias.mjBIAS_AFFINE))
_MUSCLE = int(mujoco.mjtGain.mjGAIN_MUSCLE)


def _plain_name(field: str) -> str:
    return f"plain {field}"


class Modifier(VirtualBinding):
    """A parameter that modifies the fields in `also`."""

    @abstractmethod
    def neutral(self, model: mujoco.MjModel) -> Floats:
        """Return the (entities, components) values that modify nothing."""

    @abstractmethod
    def modified(self, model: mujoco.MjModel, field: str, plain: Floats, values: Floats) -> Floats:
        """Return a field's (worlds, rows, columns) values under the modifier's `values`."""

    @abstractmethod
    def rows_of(self, model: mujoco.MjModel, field: str, entities: Ints) -> Ints:
        """Return the rows of a field that some entities modify."""

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: Source | None) -> None:
        if self.field not in record.virtual:
            record.add_virtual(self.field, self.neutral(model), num_worlds)
            for field in self.also:
                record.add_virtual(_plain_name(field), record.nominal[field][0], num_worlds)

    def _is_overwritten(self, model: mujoco.MjModel, tables: Tables, field: str) -> Bools:
        """Return where somebody else, such as the task's reset, has written the model's field directly."""
        expected = self.modified(model, field, tables(_plain_name(field)), tables(self.field))
        return np.abs(tables(field) - expected) > _TOLERANCE * np.abs(expected)

    def plain(self, model: mujoco.MjModel, tables: Tables, field: str) -> Floats:
        """Return a field without the modifier. A value that somebody else has written counts as plain."""
        return np.where(self._is_overwritten(model, tables, field), tables(field), tables(_plain_name(field)))

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        # Where a field has been overwritten, the modifier is no longer in force.
        values, neutral = tables(self.field)[:, entities], self.neutral(model)[entities]
        for field in self.also:
            overwritten = np.asarray(self._is_overwritten(model, tables, field).any(axis=2))
            for position, entity in enumerate(entities.tolist() if overwritten.any() else ()):
                is_lost = overwritten[:, self.rows_of(model, field, np.array([entity]))].any(axis=1)
                values[is_lost, position] = neutral[position]
        return values

    def apply_to(self, edit: Edit) -> None:
        """Finish an edit: move what it writes into the plain copies, and modify the model's fields."""
        written = edit.masks()
        own = written.get(self.field)
        for field in self.also:
            mask = written.get(field, np.zeros(edit.nominal(field).shape[1:], dtype=bool))
            rows = np.flatnonzero(mask.any(axis=1))
            if own is not None:
                rows = np.union1d(rows, self.rows_of(edit.model, field, np.flatnonzero(own.any(axis=1))))
            if len(rows):
                plain = np.where(mask, edit.current(field), self.plain(edit.model, edit.live, field))
                edit.follow(_plain_name(field), rows, plain[:, rows])
                edit.follow(field, rows, self.modified(edit.model, field, plain, edit.current(self.field))[:, rows])


def scalable_force(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    gain, bias = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    is_linear = gain in _LINEAR_GAINS and bias in _LINEAR_BIASES
    if (is_linear or gain == _MUSCLE) and model.actuator_plugin[actuator] < 0:
        return None
    return Exclusion(
        "refused", "has a force law that simshift cannot scale; shift its gains and 'actuator_force_limit'"
    )


class Strength(Modifier):
    """Multiplies an actuator's gain, bias and force limits. A muscle's passive force does not change."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.ones((model.nactuator, 1))

    def rows_of(self, model: mujoco.MjModel, field: str, entities: Ints) -> Ints:
        for kind, name in TOTAL_FORCE_RANGES.items():
            if field == name:
                targets = actuator_targets(model, kind)[entities]
                return np.unique(targets[targets >= 0])
        return entities

    def modified(self, model: mujoco.MjModel, field: str, plain: Floats, values: Floats) -> Floats:
        for kind, name in TOTAL_FORCE_RANGES.items():
            if field == name:
                # The limit on the total force of several actuators follows their mean strength.
                drives = actuator_targets(model, kind) == np.arange(plain.shape[1])[:, None]
                counts = drives.sum(axis=1, keepdims=True)
                return plain * np.where(counts, drives @ values / np.maximum(counts, 1), 1.0)
        if field == "actuator_forcerange":
            return plain * values
        is_muscle, columns = (model.actuator_gaintype == _MUSCLE)[:, None], np.arange(plain.shape[2])
        # A muscle's gain has its peak force in column 2, and in column 3 the scale that is used if that is negative.
        is_scaled = np.where(is_muscle, (field == "actuator_gainprm") & (columns >= 2) & (columns <= 3), columns <= 2)
        return np.where(is_scaled, plain * values, plain)


class Slope(Modifier):
    """Tilts gravity, which equals tilting the ground together with all that stands on it."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((1, 2))

    def rows_of(self, model: mujoco.MjModel, field: str, entities: Ints) -> Ints:
        return entities

    def modified(self, model: mujoco.MjModel, field: str, plain: Floats, values: Floats) -> Floats:
        (x, y, z), (sin_x, sin_y), (cos_x, cos_y) = (
            np.moveaxis(a, -1, 0) for a in (plain, np.sin(values), np.cos(values))
        )
        y, z = y * cos_y + z * sin_y, z * cos_y - y * sin_y
        return np.stack(np.broadcast_arrays(x * cos_x + z * sin_x, y, z * cos_x - x * sin_x), axis=-1)


MODIFIERS = (
    Strength(
        "actuator_strength",
        rule=scalable_force,
        also=("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", *TOTAL_FORCE_RANGES.values()),
    ),
    Slope("ground_slope", also=("opt.gravity",)),
)


def without_modifiers(model: mujoco.MjModel, record: Record, tables: Tables) -> Tables:
    """Return a reader of fields that gives the plain values of the modified ones."""
    owners = {field: modifier for modifier in MODIFIERS if modifier.field in record.virtual for field in modifier.also}
    if not owners:
        return tables
    return lambda field: owners[field].plain(model, tables, field) if field in owners else tables(field)
