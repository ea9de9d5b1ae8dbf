"""Checks whether shifts make an episode's start pose implausible, such as a foot inside the floor."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

import mujoco
import numpy as np

from simshift.backends.mujoco.edit import Edit, Record
from simshift.backends.mujoco.entities import moving_bodies, unique_names
from simshift.backends.mujoco.field_store import ModelStore
from simshift.backends.mujoco.model_owners import ModelOwner
from simshift.backends.mujoco.table import FIELDS, read, stage
from simshift.backends.selection import Selection, Write
from simshift.core.arrays import Floats

# The parameters that move a surface, a limit or an anchor.
GEOMETRY = frozenset(
    {"body_scale", "body_pos", "body_pos_xyz", "freejoint_pos", "site_pos"}
    | {"body_quat", "freejoint_quat", "joint_start_pos", "mesh_scale", "geom_mesh"}
    | {"geom_size", "geom_size_xyz", "geom_pos", "geom_quat"}
    | {f"{kind}_limit_{end}" for kind in ("joint", "tendon") for end in ("lower", "upper")}
)
# A shift is reported if it increases a violation by more than this: in metres, or in radians for a rotating joint.
_LENGTH_TOLERANCE, _ANGLE_TOLERANCE = 0.01, 0.1
_ONLY_WORLD = np.arange(1)

# Maps (kind, first id, second id) to the amount by which a pose violates a contact, limit or constraint.
Violations = dict[tuple[str, int, int], float]


def violations_of(model: mujoco.MjModel, data: mujoco.MjData) -> Violations:
    """Return the violations of the pose in `data`, without changing `data`."""
    pose, found = mujoco.MjData(model), Violations()
    for name in ("qpos", "mocap_pos", "mocap_quat", "eq_active"):
        getattr(pose, name)[...] = getattr(data, name)
    mujoco.mj_fwdPosition(model, pose)
    for (first, second), distance in zip(pose.contact.geom.tolist(), pose.contact.dist.tolist(), strict=True):
        if min(first, second) >= 0:
            found["contact", first, second] = max(found.get(("contact", first, second), 0.0), -distance)
    kinds = mujoco.mjtConstraint
    for kind, row in (("joint", kinds.mjCNSTR_LIMIT_JOINT), ("tendon", kinds.mjCNSTR_LIMIT_TENDON)):
        rows = pose.efc_type == int(row)
        found |= {(kind, int(at), 0): -gap for at, gap in zip(pose.efc_id[rows], pose.efc_pos[rows], strict=True)}
    is_equality = pose.efc_type == int(kinds.mjCNSTR_EQUALITY)
    for equality in np.unique(pose.efc_id[is_equality]).tolist():
        if _closes_linkage(model, equality):
            gaps = pose.efc_pos[is_equality & (pose.efc_id == equality)]
            found["equality", equality, 0] = float(np.linalg.norm(gaps[:3]))
    return found


def _closes_linkage(model: mujoco.MjModel, equality: int) -> bool:
    """Whether a connect or weld constraint joins two bodies of a mechanism.

    A constraint on a mocap body does not count. It is a controller, and the task moves its target.
    """
    if model.eq_type[equality] not in (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)):
        return False
    ends = np.array([model.eq_obj1id[equality], model.eq_obj2id[equality]])
    bodies = ends if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_BODY) else model.site_bodyid[ends]
    return bool((model.body_mocapid[model.body_rootid[bodies]] < 0).all())


def worst_violation(model: mujoco.MjModel, shifted: Violations, nominal: Violations) -> str | None:
    """Describe the violation that the shifts have increased most, or return `None` if all are within tolerance."""
    ratios = {key: (depth - nominal.get(key, 0.0)) / _tolerance(model, key) for key, depth in shifted.items()}
    # Ignore violations that already exceed the tolerance without the shifts.
    ratios = {key: ratio for key, ratio in ratios.items() if nominal.get(key, 0.0) <= _tolerance(model, key)}
    key = max(ratios, key=lambda key: (ratios[key] > 1, key[0] == "contact", shifted[key]), default=None)
    if key is None or ratios[key] <= 1:
        return None
    kind, first, second = key
    unit = "rad" if _tolerance(model, key) == _ANGLE_TOLERANCE else "m"
    amount = f"{shifted[key]:.2g} {unit}"
    if kind == "contact":
        names = unique_names(model, "geom")
        if moving_bodies(model)[model.geom_bodyid[second]]:
            first, second = second, first
        what = f"geom {names[first]!r} starts {amount} inside {names[second]!r}"
    elif kind == "equality":
        what = f"the ends of equality constraint {model.equality(first).name or first!r} start {amount} apart"
    else:
        what = f"{kind} {unique_names(model, kind)[first]!r} starts {amount} beyond its limit"
    return f"{what} ({max(0.0, round(nominal.get(key, 0.0), 3)):g} {unit} without the shifts)"


def _tolerance(model: mujoco.MjModel, key: tuple[str, int, int]) -> float:
    kind, first, second = key
    if kind == "joint" and model.jnt_type[first] != int(mujoco.mjtJoint.mjJNT_SLIDE):
        return _ANGLE_TOLERANCE
    # A small geom gets a smaller tolerance. A plane has a radius of 0, which is ignored.
    radii = model.geom_rbound[[first, second]] if kind == "contact" else np.zeros(0)
    return float(radii[radii > 0].min(initial=2 * _LENGTH_TOLERANCE) / 2)


class ModelStartPose:
    """A copy of the nominal model in one pose: `qpos`, or else the first keyframe or the default pose."""

    def __init__(self, model: mujoco.MjModel, record: Record, qpos: Floats | None) -> None:
        self._model, self._qpos = copy.copy(model), qpos
        self._data = mujoco.MjData(self._model)
        self._store = ModelStore(ModelOwner(SimpleNamespace(model=self._model, data=self._data)))
        self._record = replace(
            record, touched={}, virtual={name: record.nominal[name][:1].copy() for name in record.virtual}
        )
        self._start_episode([])
        self._start, self._nominal = self._data.qpos.copy(), violations_of(self._model, self._data)

    def _start_episode(self, writes: Sequence[Write]) -> None:
        """Write the model parameters, reset, and write the state parameters, as the start of an episode does."""
        edit = Edit(self._store, self._record, _ONLY_WORLD)
        for name in (*FIELDS, *self._record.virtual):
            edit.current(name)[...] = edit.nominal(name)
        stage(edit, [write for write in writes if not write.selection.parameter.is_state]).commit()
        self._reset()
        edit = Edit(self._store, self._record, _ONLY_WORLD)
        stage(edit, [write for write in writes if write.selection.parameter.is_state]).commit()

    def _reset(self) -> None:
        if self._qpos is None and self._model.nkey:
            mujoco.mj_resetDataKeyframe(self._model, self._data, 0)
        else:
            mujoco.mj_resetData(self._model, self._data)
        if self._qpos is not None:
            self._data.qpos[:] = self._qpos

    def value_of(self, selection: Selection) -> Floats:
        if not selection.parameter.is_state:
            return selection.nominal[:1]
        return read(self._model, self._record, lambda _: self._start[None, :, None], selection)

    def problem(self, writes: Sequence[Write]) -> str | None:
        self._start_episode(writes)
        return worst_violation(self._model, violations_of(self._model, self._data), self._nominal)
