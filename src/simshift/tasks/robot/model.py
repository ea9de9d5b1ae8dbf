"""Builds the model of a robot card, and finds the joints, the base and the start state in it."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.backlash import add_play_joints, added_play_joints, has_play_joint, lock_added_play_joints
from simshift.backends.mujoco.entities import colliding_geoms, unique_names
from simshift.backends.mujoco.rules import SCALAR_JOINTS
from simshift.core.arrays import Floats, Ints
from simshift.formats.robot_card import LoadedCard
from simshift.spec.errors import ShiftError, unknown
from simshift.tasks.robot.frames import base_of
from simshift.tasks.robot.model_files import compiled, is_urdf, read_model


def find(model: mujoco.MjModel, kind: str, count: int, name: str) -> int:
    """Return the id of a named sensor, site, joint or keyframe, or raise `ShiftError` with the names that exist."""
    names = [getattr(model, kind)(position).name for position in range(count)]
    if name not in names:
        raise ShiftError(unknown(kind, name, filter(None, names)))
    return names.index(name)


def per_entry(values: Any, size: int, what: str) -> Floats:
    """Return one number, or a list of `size` numbers, as an array of that size."""
    array = np.array(values, dtype=np.float64)
    if array.shape not in ((), (size,)):
        raise ShiftError(f"it has {array.size} numbers; give one number, or one for each of the {size} {what}")
    return np.broadcast_to(array, size).copy()


def base_joint(model: mujoco.MjModel, joint: int) -> int | None:
    """Return the free joint at the root of a joint's kinematic tree, or `None` if that root is fixed."""
    root = model.body_rootid[model.jnt_bodyid[joint]]
    is_free = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)) & (model.jnt_bodyid == root)
    return int(is_free.argmax()) if is_free.any() else None


class Robot:
    """The model that a card describes.

    Attributes:
        actuators: The actuators that the policy drives, in the order of its actions.
        joints: Their joints. `positions` and `velocities` are those joints' entries in `qpos` and `qvel`.
        base: The floating base that carries them, or `None` for a fixed base.
        num_own_sensors: The number of sensors in the model's file. The sensors after them stand for the card's terms.
        keyframe: The keyframe in which episodes start, or `None` for `qpos0`.
        init_qpos: The start pose, without noise.
    """

    def __init__(self, loaded: LoadedCard) -> None:
        self._loaded, card, at = loaded, loaded.card, loaded.document.at
        with at("model"):
            original = compiled(self._read_spec())
        with at("action", "joints"):
            self.actuators = _policy_actuators(original, card.action.joints)
        self.joints: Ints = original.actuator_trnid[self.actuators, 0]
        self.positions, self.velocities = original.jnt_qposadr[self.joints], original.jnt_dofadr[self.joints]
        self._gains: list[Floats] = []
        for key in ("kp", "kd") if card.action.kp is not None else ():
            with at("action", key):
                self._gains.append(per_entry(getattr(card.action, key), len(self.joints), "joints"))
                if (self._gains[-1] < 0).any():
                    raise ShiftError("a gain must be at least 0")
        with at("action"):
            self._check_actuators(original)
        self._free_joint, self.num_own_sensors = base_joint(original, self.joints[0]), original.nsensor
        self.keyframe: int | None = None
        if card.start.keyframe is not None:
            with at("start", "keyframe"):
                self.keyframe = find(original, "keyframe", original.nkey, card.start.keyframe)
        self._start_pose = None
        if card.start.joints is not None or (card.floating_base and self._free_joint is not None):
            with at("start", "joints"):
                self._start_pose, self.keyframe = self._pose_on_the_ground(original), original.nkey
        # The joints of the model's file that have been given play.
        self._with_play: set[int] = set()
        self._compile()

    def add_play(self, joints: Ints) -> None:
        """Compile the model again, with a second joint for the backlash of each of these joints."""
        is_added = added_play_joints(self.model)
        joints = joints[[not has_play_joint(self.model, joint) for joint in joints.tolist()]] if len(joints) else joints
        if new := set((joints - is_added.cumsum()[joints]).tolist()) - self._with_play:
            self._with_play |= new
            try:
                self._compile()
            except ShiftError:
                self._with_play -= new
                raise

    def _compile(self) -> None:
        self.model = model = compiled(self.build_spec())
        lock_added_play_joints(model)
        self.joints = model.actuator_trnid[self.actuators, 0]
        self.positions, self.velocities = model.jnt_qposadr[self.joints], model.jnt_dofadr[self.joints]
        with self._loaded.document.at("model"):
            self.base = base_of(model, self.joints[0])
        self.data = mujoco.MjData(model)
        if self.keyframe is not None:
            mujoco.mj_resetDataKeyframe(model, self.data, self.keyframe)
        self.init_qpos = self.data.qpos.copy()

    def _read_spec(self) -> mujoco.MjSpec:
        path, is_floating = self._loaded.model_path, self._loaded.card.floating_base
        if is_floating and not is_urdf(path):
            raise ShiftError("'floating_base' is only for a URDF. In an MJCF, give the base a <freejoint/>")
        spec = read_model(path, is_floating)
        # A generated sky often has millions of pixels, and then takes most of the time of each compile.
        for texture in (texture for texture in spec.textures if texture.builtin != mujoco.mjtBuiltin.mjBUILTIN_NONE):
            most = 32 if texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX else 128
            texture.width, texture.height = min(texture.width, most), min(texture.height, most)
        return spec

    def _pose_on_the_ground(self, model: mujoco.MjModel) -> Floats:
        """Return `qpos` with the start's joint positions, and with a floating robot standing on the floor."""
        data, joints = mujoco.MjData(model), self._loaded.card.start.joints
        if self.keyframe is not None:
            mujoco.mj_resetDataKeyframe(model, data, self.keyframe)
        if joints is not None:
            data.qpos[self.positions] = per_entry(joints, len(self.positions), "joints")
        if (free := self._free_joint) is not None:
            mujoco.mj_kinematics(model, data)
            data.qpos[model.jnt_qposadr[free] + 2] -= _clearance(model, data, model.jnt_bodyid[free])
        return data.qpos.copy()

    def _check_actuators(self, model: mujoco.MjModel) -> None:
        rows = self.actuators
        is_motor = (
            (model.actuator_biastype[rows] == 0)
            & (model.actuator_gaintype[rows] == 0)
            & (model.actuator_dyntype[rows] == 0)
        )
        if self._gains and not is_motor.all():
            name = _actuator_name(model, rows[~is_motor][0])
            raise ShiftError(f"'kp' and 'kd' are for torque motors, but {name!r} is not one; remove those two keys")
        if not self._gains and is_motor.any() and self._loaded.card.action.offset is None:
            raise ShiftError(
                f"{_actuator_name(model, rows[is_motor][0])!r} is a torque motor, which cannot follow a joint "
                "position. Give 'kp' and 'kd', or give 'offset: 0' if the policy's actions are torques"
            )

    def build_spec(self) -> mujoco.MjSpec:
        """Return the model's spec. With `kp` and `kd`, each motor becomes a servo that applies the same torque."""
        spec, timestep = self._read_spec(), self._loaded.card.timestep
        spec.option.timestep = timestep or spec.option.timestep
        if self._start_pose is not None:
            spec.add_key(qpos=self._start_pose)
        if self._gains:
            model, actuators = compiled(spec), spec.actuators
            for row, kp, kd in zip(self.actuators.tolist(), *self._gains, strict=True):
                _make_servo(actuators[row], model, row, kp, kd)
        # A sensor without cost gives each measured term a name and a field for `sensor_delay`.
        terms = [term.part for term in self._loaded.card.observation if term.is_measured and term.sensor is None]
        for name in dict.fromkeys(terms):
            if spec.sensor(name) is None:
                spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_CLOCK)
        if self._with_play:
            add_play_joints(spec, sorted(self._with_play))
        return spec

    def close(self) -> None:
        """There is nothing to free."""


def _actuator_name(model: mujoco.MjModel, row: int) -> str:
    return unique_names(model, "actuator")[row]


def _clearance(model: mujoco.MjModel, data: mujoco.MjData, root: int) -> float:
    """Return the height of a robot's lowest colliding point above the floor. It is negative inside the floor."""
    floors = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE))
    geoms = np.flatnonzero(colliding_geoms(model) & (model.body_rootid[model.geom_bodyid] == root))
    if not (len(floors) and len(geoms)):
        raise ShiftError("to put the robot on the floor, the model needs a plane, and the robot a collision shape")
    return min(mujoco.mj_geomDistance(model, data, floors[0], geom, 1e6, None) for geom in geoms)


def _policy_actuators(model: mujoco.MjModel, joints: Sequence[str] | None) -> Ints:
    """Return the actuator of each named joint. By default, return all actuators in the model's order."""
    targets = np.where(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), model.actuator_trnid[:, 0], -1)
    is_usable = (
        (targets >= 0)
        & np.isin(model.jnt_type[targets], SCALAR_JOINTS)
        & (versions.read(model, "actuator_ctrlnum") == 1)
    )
    if joints is None:
        if not versions.read(model, "nactuator"):
            raise ShiftError("the model has no actuators; add them to the MJCF")
        if not is_usable.all():
            name = _actuator_name(model, int(is_usable.argmin()))
            raise ShiftError(f"{name!r} does not drive one hinge or slide joint; list the policy's joints here")
        return np.arange(versions.read(model, "nactuator"))
    rows = []
    for name in joints:
        found = (is_usable & (targets == find(model, "joint", model.njnt, name))).nonzero()[0]
        if len(found) != 1 or found[0] in rows:
            raise ShiftError(f"list each joint once, and only joints with exactly one actuator; got {name!r}")
        rows.append(found[0])
    return np.array(rows)


def _make_servo(actuator: Any, model: mujoco.MjModel, row: int, kp: float, kd: float) -> None:
    """Give a motor the command `kp * (target - q) - kd * qvel` inside MuJoCo, so that it acts at each physics step."""
    gain, gear = model.actuator_gainprm[row, 0], model.actuator_gear[versions.read(model, "actuator_outadr")[row], 0]
    ranges = []
    if model.actuator_ctrllimited[versions.read(model, "actuator_ctrladr")[row]]:
        ranges.append(np.sort(gain * model.actuator_ctrlrange[versions.read(model, "actuator_ctrladr")[row]]))
    if model.actuator_forcelimited[row]:
        ranges.append(model.actuator_forcerange[row])
    if ranges:
        actuator.forcerange = [np.max(ranges, axis=0)[0], np.min(ranges, axis=0)[1]]
        actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
    actuator.ctrllimited, actuator.ctrlrange = mujoco.mjtLimited.mjLIMITED_FALSE, [0, 0]
    actuator.biastype, actuator.gainprm[0] = mujoco.mjtBias.mjBIAS_AFFINE, gain * kp
    # An actuator's length and velocity include its gear.
    actuator.biasprm[:3] = 0, -gain * kp / gear, -gain * kd / gear
