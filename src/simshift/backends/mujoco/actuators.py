"""Bindings for an actuator's gear, gains and force limit. A model stores each of them in more than one place."""

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Binding, Details, in_proportion
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.rules import PID
from simshift.backends.mujoco.source import Source
from simshift.core.arrays import Bools, Floats, Ints

# The kinds of entity that can limit the total force of their actuators, and the field that holds that limit.
TOTAL_FORCE_RANGES = {"joint": "jnt_actfrcrange", "tendon": "tendon_actfrcrange"}


class Gear(Binding):
    """An actuator's gear. A muscle's length range is scaled with the gear, because its length includes the gear."""

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values)
        muscles = entities[edit.model.actuator_gaintype[entities] == int(mujoco.mjtGain.mjGAIN_MUSCLE)]
        if len(muscles):
            rows = versions.read(edit.model, "actuator_outadr")[muscles]
            new, old = (table(self.field)[:, rows, :1] for table in (edit.current, edit.nominal))
            ratio = np.divide(new, old, out=np.ones_like(new), where=new * old != 0)
            edit.set("actuator_lengthrange", rows, np.sort(edit.nominal("actuator_lengthrange")[:, rows] * ratio))


class ServoGain(Binding):
    """A servo's gain, which MuJoCo stores as the negative of a column of `actuator_biasprm`.

    The gain on the command is scaled too if the column is the position term, or the velocity term of a velocity servo.
    """

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return 0.0 - super().get(model, tables, entities)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, 0.0 - values)
        # A PID actuator derives the gain on its command itself. Its `actuator_gainprm[0]` is the integral gain.
        commanded = edit.model.actuator_gaintype[entities] != PID
        if self.column == 2:
            bias = edit.record.nominal[self.field][0, entities]
            commanded &= (bias[:, 1] == 0) & (bias[:, 2] != 0)
        rows, new = entities[commanded], values[:, commanded]
        gain, old = (
            edit.nominal("actuator_gainprm")[:, rows, :1],
            -edit.nominal(self.field)[:, rows, self.column, None],
        )
        edit.set("actuator_gainprm", rows, in_proportion(gain, new, old, new), [0])

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        rows = entities[(details.conventions.damping_ratio & ~details.fixed_damping)[entities]]
        if self.column == 1 and len(rows):
            edit.follow(
                self.field, rows, damping_at_ratio(edit.nominal(self.field), edit.current(self.field), rows), [2]
            )


def damping_at_ratio(nominal: Floats, biases: Floats, rows: Ints) -> Floats:
    """Return the servos' velocity terms that keep the nominal damping ratio at the position gains of `biases`."""
    old = nominal[:, rows, 1:2]
    return nominal[:, rows, 2:3] * np.sqrt(np.abs(biases[:, rows, 1:2] / np.where(old == 0, 1.0, old)))


def force_limited_targets(model: mujoco.MjModel, kind: str) -> tuple[Ints, Bools]:
    """Return the joint or tendon (`kind`) that each actuator drives, and whether other actuators drive it too.

    The target is -1 unless it has an `actuatorfrcrange`.
    """
    targets = actuator_targets(model, kind)
    limited = np.append(versions.read(model, TOTAL_FORCE_RANGES[kind].replace("range", "limited")), False)
    targets = np.where(limited[targets], targets, -1)
    return targets, (targets >= 0) & (np.bincount(targets + 1)[targets + 1] > 1)


class ForceLimit(Binding):
    """The greatest force that an actuator can apply. As in MJCF, 0 means no limit.

    The limit is the larger magnitude in the actuator's `forcerange`. If a joint or tendon has only this actuator and a
    tighter `actuatorfrcrange`, that range gives the limit. A write scales both ends of both ranges by one factor.
    """

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: Source | None) -> None:
        for kind, name in TOTAL_FORCE_RANGES.items():
            if f"target_of_{name}" not in record.virtual:
                targets, is_shared = force_limited_targets(model, kind)
                gears = np.abs(record.nominal["actuator_gear"][0, versions.read(model, "actuator_outadr"), 0])
                table = np.column_stack([np.where(is_shared | (gears == 0), -1, targets), gears])
                record.add_virtual(f"target_of_{name}", table, num_worlds)

    def _actuator_limits(self, tables: Tables, entities: Ints) -> Floats:
        largest = np.abs(tables(self.field)[:, entities]).max(axis=-1, keepdims=True)
        return largest * tables("actuator_forcelimited")[:, entities]

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        limits = self._actuator_limits(tables, entities)
        for name in TOTAL_FORCE_RANGES.values():
            targets, gears = tables(f"target_of_{name}")[0, entities].T
            if (has_target := targets >= 0).any():
                total = np.abs(tables(name)[:, targets.astype(np.intp)]).max(axis=-1, keepdims=True)
                before_gear = total / np.where(has_target, gears, 1.0)[:, None]
                limits = np.where(has_target[:, None] & ((limits == 0) | (before_gear < limits)), before_gear, limits)
        return limits

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        old = self.get(edit.model, edit.nominal, entities)
        writes_forcerange = np.ones(len(entities), dtype=bool)
        for name in TOTAL_FORCE_RANGES.values():
            targets = edit.record.nominal[f"target_of_{name}"][0, entities, 0].astype(np.intp)
            if (has_target := targets >= 0).any():
                ends = edit.nominal(name)[:, targets[has_target]]
                edit.set(
                    name, targets[has_target], in_proportion(ends, values[:, has_target], old[:, has_target], ends)
                )
                writes_forcerange &= ~has_target | self._actuator_limits(edit.nominal, entities).any(axis=(0, 2))
        entities, values, old = entities[writes_forcerange], values[:, writes_forcerange], old[:, writes_forcerange]
        if len(entities):
            ends = edit.nominal(self.field)[:, entities]
            # An orientation servo limits the norm of its torque, and its range must start at 0.
            lowest = np.where(versions.read(edit.model, "actuator_outnum")[entities] > 1, 0.0, -1.0)
            new_range = np.where(values > 0, values * np.stack([lowest, np.ones_like(lowest)], axis=-1), ends)
            edit.set(self.field, entities, in_proportion(ends, values, old, new_range))
            edit.set("actuator_forcelimited", entities, values > 0)
