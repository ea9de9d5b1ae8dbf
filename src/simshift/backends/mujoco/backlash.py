"""Backlash, modelled as a play joint: a second, passive joint on the same axis, whose range is the play of the gear.

The first joint is then the motor's side of the gear, and the encoder reads that side.
"""

from collections.abc import Sequence

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Binding, Exclusion
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import actuator_targets, entity_names, per_model, unique_names
from simshift.backends.mujoco.rules import scalar_joint
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import UnsupportedError

_SUFFIX = " (play)"
# The gear's teeth are hard. MuJoCo's default limit would give way by more than a typical play.
_IMPEDANCE = [0.999, 0.9999, 0.001, 0.5, 2]
# The armature of a play joint, as a share of its motor's. It keeps the mass matrix regular while the joint is locked.
_ARMATURE_SHARE = 1e-3


@per_model
def added_play_joints(model: mujoco.MjModel) -> Bools:
    """Return a mask of the joints that `add_play_joints` has added."""
    return np.array([name.endswith(_SUFFIX) for name in entity_names(model, "joint")], dtype=bool)


def add_play_joints(spec: mujoco.MjSpec, joints: Sequence[int]) -> None:
    """Add a play joint after each of these joints, and extend the keyframes to match."""
    model, elements = spec.compile(), versions.elements(spec, "joints")
    names = unique_names(model, "joint")
    for joint in joints:
        motor, armature = elements[joint], model.dof_armature[model.jnt_dofadr[joint]]
        if not armature or model.body_jntnum[model.jnt_bodyid[joint]] > 1:
            raise UnsupportedError(
                f"backlash needs {names[joint]!r} to be the only joint of its body, and to have an 'armature', "
                "because the motor turns alone within the play. Change the model, or leave this joint out of 'index'"
            )
        play = motor.parent.add_joint(name=names[joint] + _SUFFIX, type=motor.type)
        play.pos, play.axis, play.range = model.jnt_pos[joint], model.jnt_axis[joint], [-1, 1]
        play.limited, play.actfrclimited = mujoco.mjtLimited.mjLIMITED_TRUE, mujoco.mjtLimited.mjLIMITED_FALSE
        play.solref_limit, play.solimp_limit = [2 * model.opt.timestep, 1], _IMPEDANCE
        # The model's defaults must not give the joint any passive force.
        for attribute in ("damping", "stiffness", "springdamper", "actfrcrange"):
            setattr(play, attribute, 0 * getattr(play, attribute))
        play.frictionloss = play.margin = play.ref = play.springref = 0
        play.armature = _ARMATURE_SHARE * armature
    for key, qpos, qvel in zip(spec.keys, model.key_qpos, model.key_qvel, strict=True):
        key.qpos = np.insert(qpos, model.jnt_qposadr[joints] + 1, 0.0)
        key.qvel = np.insert(qvel, model.jnt_dofadr[joints] + 1, 0.0)


def lock_added_play_joints(model: mujoco.MjModel) -> None:
    """Give the added joints no play. A joint whose axis is zero moves nothing, so the robot is exactly as before."""
    if (is_added := added_play_joints(model)).any():
        model.jnt_axis[is_added] = 0.0
        versions.set_const(model)


def has_play_joint(model: mujoco.MjModel, joint: int) -> bool:
    """Return whether the next joint is this joint's play."""
    play = joint + 1
    return bool(
        play < model.njnt
        and (model.jnt_bodyid[play], model.jnt_type[play]) == (model.jnt_bodyid[joint], model.jnt_type[joint])
        and model.jnt_limited[play]
        and play not in actuator_targets(model, "joint")
        and np.allclose(model.jnt_pos[play], model.jnt_pos[joint])
        and np.allclose(np.cross(model.jnt_axis[play], model.jnt_axis[joint]), 0)
    )


def geared_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    if joint not in actuator_targets(model, "joint"):
        return Exclusion("absent", "has no actuator, and so no gear")
    if (exclusion := scalar_joint(model, record, joint)) or has_play_joint(model, joint):
        return exclusion
    return Exclusion(
        "refused",
        "needs a second joint for its play, and that joint would change the task's state. In the MJCF, put a passive "
        "joint with the same axis and a 'range' directly after it. With a robot card, simshift adds such joints itself",
    )


class Backlash(Binding):
    """The whole width of a joint's play."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        has_play = np.array([has_play_joint(model, joint) for joint in entities.tolist()], dtype=bool)
        plays = entities + has_play
        is_free = tables("jnt_axis")[:, plays].any(axis=-1, keepdims=True) & has_play[:, None]
        return np.diff(tables(self.field)[:, plays], axis=-1) * is_free

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        ends, axes = (edit.nominal(field)[:, entities + 1] for field in self.fields)
        is_nominal = values == self.get(edit.model, edit.nominal, entities)
        centred = ends.mean(axis=-1, keepdims=True) + values * [-0.5, 0.5]
        edit.set(self.field, entities + 1, np.where(is_nominal | (values == 0), ends, centred))
        free_axes = edit.nominal("jnt_axis")[:, entities] * (values > 0)
        edit.set("jnt_axis", entities + 1, np.where(is_nominal, axes, free_axes))
