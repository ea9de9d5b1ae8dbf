"""The model that is compared with logs, and the names of the entries of its state."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.backlash import added_play_joints
from simshift.backends.mujoco.entities import actuator_targets, entity_names, unique_names
from simshift.core.arrays import Bools, Ints
from simshift.envs.model_preparation import prepare_model
from simshift.formats.document import FilePath
from simshift.formats.robot_card import load_robot_card
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.tasks.model_task import is_mjcf
from simshift.tasks.robot.model import Robot
from simshift.tasks.robot.model_files import compiled, read_model

FREE, BALL, SLIDE, HINGE = (
    int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "BALL", "SLIDE", "HINGE")
)
_QUATERNION, _SPIN = (".qw", ".qx", ".qy", ".qz"), (".wx", ".wy", ".wz")
_PARTS = {FREE: ((".x", ".y", ".z", *_QUATERNION), (".vx", ".vy", ".vz", *_SPIN)), BALL: (_QUATERNION, _SPIN)}


class Channel(NamedTuple):
    """One entry of `qpos`, `qvel` or `ctrl`.

    Attributes:
        joint: The joint that it belongs to. For a command this is -1 unless the actuator drives one joint.
        quantity: "angle" or "length", or their rates. It is empty for a quaternion and for a force.
    """

    kind: str
    name: str
    joint: int
    quantity: str


class ModelFile:
    """An MJCF or a URDF, in a form that the engine can compile again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.model = compiled(self.build_spec())
        self.data = mujoco.MjData(self.model)

    def build_spec(self) -> mujoco.MjSpec:
        """Return a new spec of the model."""
        return read_model(self._path)


class Subject:
    """A model, compiled with what some shifts need. A *state* is its `qpos` followed by its `qvel`.

    Attributes:
        path: The file of the model itself.
        template: The holder of the model, which also knows its source.
    """

    def __init__(self, source: FilePath, shifts: Sequence[Shift] = ()) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ShiftError(f"the model must be the path of an MJCF, a URDF or a robot card, got {source!r}")
        self.template: ModelFile | Robot
        if is_mjcf(source):
            self.path = Path(source).expanduser().absolute()
            self.template = ModelFile(self.path)
        else:
            card = load_robot_card(source)
            self.path, self.template = card.model_path, Robot(card)
        prepare_model(cast(Any, SimpleNamespace(template=self.template)), shifts)
        if not self.model.nq:
            raise ShiftError(f"{source} has no joint, so there is no motion to compare")
        if self.model.nu != versions.read(self.model, "nactuator"):
            raise ShiftError(f"{source} has an actuator with several controls, which simshift cannot replay")

    @property
    def model(self) -> mujoco.MjModel:
        """The nominal model. Checking more shifts may compile it again, with the same joints and actuators."""
        return self.template.model

    @cached_property
    def joint_names(self) -> list[str]:
        """The name of each joint. A free joint without one is called after its body."""
        model, bodies = self.model, unique_names(self.model, "body")
        names = zip(entity_names(model, "joint"), unique_names(model, "joint"), strict=True)
        return [
            unique if own or model.jnt_type[joint] != FREE else bodies[model.jnt_bodyid[joint]]
            for joint, (own, unique) in enumerate(names)
        ]

    @cached_property
    def scalar_joints(self) -> list[int]:
        """The hinges and slides of the model's file."""
        return np.flatnonzero((self.model.jnt_type >= SLIDE) & ~added_play_joints(self.model)).tolist()

    @cached_property
    def states(self) -> list[Channel]:
        """The entries of a state."""
        channels = []
        for side, kind in enumerate(("qpos", "qvel")):
            for joint, (name, own) in enumerate(zip(self.joint_names, self.model.jnt_type.tolist(), strict=True)):
                for part in _PARTS.get(own, ([""], [""]))[side]:
                    quantity = "" if part in _QUATERNION else "angle" if own == HINGE or part in _SPIN else "length"
                    channels.append(Channel(kind, name + part, joint, quantity))
        return channels

    @cached_property
    def commands(self) -> list[Channel]:
        """The entries of `ctrl`. Only a command that is a joint's target position has a quantity."""
        model, joints = self.model, actuator_targets(self.model, "joint").tolist()
        is_servo = (model.actuator_biasprm[:, 1] < 0) & (model.actuator_biastype != 0)
        is_servo &= model.actuator_dyntype != int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        quantities = {HINGE: "angle", SLIDE: "length"}
        return [
            Channel("ctrl", name, joint, quantities.get(model.jnt_type[joint], "") if joint >= 0 and servo else "")
            for name, joint, servo in zip(unique_names(model, "actuator"), joints, is_servo, strict=True)
        ]

    @cached_property
    def quaternions(self) -> list[tuple[Ints, Ints]]:
        """For each free or ball joint, where a state has its orientation and its angular velocity."""
        model, joints = self.model, np.flatnonzero(self.model.jnt_type < SLIDE)
        skips = 3 * (model.jnt_type[joints] == FREE)
        firsts = zip(model.jnt_qposadr[joints] + skips, model.nq + model.jnt_dofadr[joints] + skips, strict=True)
        return [(position + np.arange(4), velocity + np.arange(3)) for position, velocity in firsts]

    @cached_property
    def rates(self) -> dict[int, int]:
        """Maps each angle and length of a state to the entry that holds its velocity."""
        model = self.model
        return {
            at: model.nq + model.jnt_dofadr[channel.joint] + at - model.jnt_qposadr[channel.joint]
            for at, channel in enumerate(self.states[: model.nq])
            if channel.quantity
        }

    def positions_of(self, joint_type: int) -> Bools:
        """Return a mask of a state's entries that are positions of this type of joint."""
        return np.array([own.kind == "qpos" and self.model.jnt_type[own.joint] == joint_type for own in self.states])
