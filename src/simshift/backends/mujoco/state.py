"""Writes to the state: external forces, kicks and noise."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.backends.kicks import kick_gains
from simshift.backends.mujoco.field_store import FieldStore
from simshift.backends.selection import Selection
from simshift.core.arrays import Floats, Ints

_QUATERNION_OFFSETS = {int(mujoco.mjtJoint.mjJNT_FREE): 3, int(mujoco.mjtJoint.mjJNT_BALL): 0}


@dataclass
class _Ledger:
    """The (worlds, 3) forces on one body. They are tracked so that pushes add to each other and to the task's force.

    `own` is the task's force, `written` is the last total that was written, and `pushes` has the force of each source.
    """

    own: Floats
    written: Floats
    pushes: dict[str, Floats] = field(default_factory=dict)


LEDGERS: WeakKeyDictionary[object, dict[int, _Ledger]] = WeakKeyDictionary()


def hold_force(
    store: FieldStore, worlds: Ints, body: int, forces: Floats, source: str, applied: bool, is_torque: bool
) -> None:
    """Replace the force or torque that `source` applies to a body. With `applied`, the state may have it already."""
    live = store.state("xfrc_applied")[:, body, 3 * is_torque : 3 * is_torque + 3]
    # The torques of a body have their own ledger, under a negative key.
    key = -1 - body if is_torque else body
    ledgers = LEDGERS.setdefault(store.state_holder, {})
    if key not in ledgers:
        ledgers[key] = _Ledger(np.zeros(live.shape), np.zeros(live.shape))
    ledger = ledgers[key]
    if source not in ledger.pushes:
        ledger.pushes[source] = np.zeros(live.shape)
    ledger.pushes[source][worlds] = forces
    # A value that differs from the last write comes from the task. It has set a force, reset, or restored a state.
    intact = live[worlds] == ledger.written[worlds]
    if not applied:
        ledger.own[worlds] = np.where(intact, ledger.own[worlds], live[worlds])
    pushed = sum(ledger.pushes[name][worlds] for name in sorted(ledger.pushes))
    ledger.written[worlds] = ledger.own[worlds] + pushed
    restored = applied and ~intact
    live[worlds] = np.where(restored, live[worlds], ledger.written[worlds])


def kicked_dofs(model: mujoco.MjModel, bodies: Selection) -> tuple[Ints, Floats]:
    """Return the dofs by which the bodies move through the world, and the (dofs, 3) gains of a kick on them."""
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    turning = np.zeros_like(jacobian)
    dofs, gains = [], []
    for body, name in zip(bodies.entities, bodies.names, strict=True):
        mujoco.mj_jacBody(model, data, jacobian, turning, body)
        # A sliding dof that comes after a rotating dof has no fixed direction in the world.
        sliding = (jacobian.any(axis=0) & ~np.logical_or.accumulate(turning.any(axis=0))).nonzero()[0]
        gains.append(kick_gains(jacobian[:, sliding].T, name))
        dofs.append(sliding)
    # The bodies of one robot share dofs. Each dof is kicked only once.
    unique, first = np.unique(np.concatenate(dofs), return_index=True)
    return unique, np.concatenate(gains)[first]


def quaternion_columns(model: mujoco.MjModel) -> Ints:
    """Return the (n, 4) addresses of the quaternions in `qpos`."""
    firsts = [model.jnt_qposadr[model.jnt_type == kind] + offset for kind, offset in _QUATERNION_OFFSETS.items()]
    return np.concatenate(firsts)[:, None] + np.arange(4)


def perturb(store: FieldStore, worlds: Ints, positions: Floats | None, velocities: Floats | None) -> None:
    """Add (worlds, nq) and (worlds, nv) noise to the state. Quaternions are normalised afterwards."""
    model = store.model
    if positions is not None:
        qpos = store.state("qpos")[worlds] + positions
        noisy = np.reshape(positions.any(axis=1), (-1, 1, 1))
        columns = quaternion_columns(model)
        if columns.size:
            quaternions = np.ascontiguousarray(qpos[:, columns])
            qpos[:, columns] /= np.where(noisy, np.linalg.norm(quaternions, axis=-1, keepdims=True), 1.0)
        store.state("qpos")[worlds] = qpos
    if velocities is not None:
        store.state("qvel")[worlds] += velocities
    if positions is not None or velocities is not None:
        store.forward(worlds)
