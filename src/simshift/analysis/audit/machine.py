"""What an audit must know about the simulated machine: its base, its size, its ground and its sensors."""

import copy
from contextlib import closing
from dataclasses import dataclass, field

import mujoco
import numpy as np

from simshift.analysis.study.study import NOMINAL, Study
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.entities import actuator_targets, moving_bodies, unique_names
from simshift.backends.mujoco.model_owners import find_owner
from simshift.backends.mujoco.rules import SCALAR_JOINTS, is_free
from simshift.backends.mujoco.terrain import floating_roots
from simshift.envs.step_length import step_length
from simshift.spec.errors import silenced
from simshift.tasks.robot.task import RobotTask

# A robot that has not touched the ground after this time is taken to fly or to swim.
_LANDING_SECONDS = 1.0


@dataclass
class Machine:
    """Facts about a task's robot. On a simulator other than MuJoCo, only `control_dt` is known.

    Attributes:
        carrier: The body that carries a payload: a floating base, or else the end of an arm.
        mass: The mass of the robot's moving bodies.
        size: The height of a floating base above the ground, or the length of an arm.
        friction: The least friction between the robot and the ground, or `None` if the robot does not stand on it.
        friction_parameters: The parameters that set that friction.
        joints: The joints that have an actuator.
        torque: The median of those joints' force limits, or `None` if they have none.
    """

    control_dt: float | None
    robot: RobotTask | None = None
    model: mujoco.MjModel | None = None
    carrier: str | int | None = None
    floats: bool = False
    is_planar: bool = False
    mass: float = 0.0
    size: float = 0.0
    friction: float | None = None
    friction_parameters: list[str] = field(default_factory=list)
    joints: list[str | int] = field(default_factory=list)
    torque: float | None = None


def machine_of(study: Study) -> Machine:
    """Measure the nominal task."""
    with silenced(), closing(study.runner_of(NOMINAL).unshifted()) as env:
        env.reset(seed=study.seed)
        machine, owner = Machine(step_length(env, infer=True), study.robot), find_owner(env.unwrapped)
        if owner is None:
            return machine
        machine.model = model = copy.copy(owner.model)
        data = copy.copy(owner.data)
    mujoco.mj_forward(model, data)
    actuators = np.flatnonzero(actuator_targets(model, "joint") >= 0)
    actuators = actuators[np.isin(model.jnt_type[model.actuator_trnid[actuators, 0]], SCALAR_JOINTS)]
    joints = np.unique(model.actuator_trnid[actuators, 0])
    machine.joints = [model.joint(joint).name or joint for joint in joints.tolist()]
    machine.torque = _median_limit(model, actuators)
    if versions.read(model, "nactuator"):
        _find_carrier(machine, model, data, joints)
    # A robot without driven joints, such as a drone, does not walk, although it would land with its motors off.
    if machine.floats and len(joints):
        _measure_friction(machine, model, data)
    return machine


def _median_limit(model: mujoco.MjModel, actuators: np.ndarray) -> float | None:
    limits = []
    for actuator in actuators.tolist():
        joint, gear = (
            model.actuator_trnid[actuator, 0],
            abs(model.actuator_gear[versions.read(model, "actuator_outadr")[actuator], 0]),
        )
        control = versions.read(model, "actuator_ctrladr")[actuator]
        is_motor = model.actuator_ctrllimited[control] and not model.actuator_biastype[actuator]
        ranges = [
            model.actuator_forcerange[actuator] * gear * model.actuator_forcelimited[actuator],
            model.actuator_ctrlrange[control] * gear * model.actuator_gainprm[actuator, 0] * is_motor,
            model.jnt_actfrcrange[joint] * model.jnt_actfrclimited[joint],
        ]
        limits += sorted(filter(None, np.abs(ranges).max(axis=1)))[:1]
    return float(np.median(limits)) if limits else None


def _find_carrier(machine: Machine, model: mujoco.MjModel, data: mujoco.MjData, joints: np.ndarray) -> None:
    # A free object that the robot handles is not its base. A drone has no joints, and its one free body is the base.
    roots = model.body_rootid[model.jnt_bodyid[joints]] if len(joints) else np.flatnonzero(floating_roots(model))
    parts = np.flatnonzero(np.isin(model.body_rootid, roots) & moving_bodies(model))
    if not len(parts):
        return
    bases = parts[floating_roots(model)[parts]]
    reach = machine.robot and machine.robot.card.reach
    distances = np.linalg.norm(data.xipos[parts] - data.xpos[parts[0]], axis=1)
    if len(bases):
        body = int(bases[model.body_subtreemass[bases].argmax()])
    elif reach:
        body = int(model.site(reach.site).bodyid[0] if reach.site else model.body(reach.body).id)
    else:
        body = int(parts[distances.argmax()])
    while not model.body_mass[body] and moving_bodies(model)[model.body_parentid[body]]:
        body = int(model.body_parentid[body])
    machine.carrier = body if unique_names(model, "body")[body] != model.body(body).name else model.body(body).name
    machine.floats, machine.is_planar = bool(len(bases)), not is_free(model, body)
    machine.mass = float(model.body_mass[parts].sum())
    machine.size = max(float(data.xpos[body, 2] if machine.floats else distances.max()), 0.05)


def _measure_friction(machine: Machine, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    is_fixed = ~moving_bodies(model)[model.geom_bodyid]
    for _ in range(round(_LANDING_SECONDS / model.opt.timestep)):
        mujoco.mj_step(model, data)
        on_ground = (data.contact.geom >= 0).all(axis=1) & is_fixed[data.contact.geom].any(axis=1)
        if (on_ground := on_ground & (data.contact.dim > 1)).any():
            pairs = set(map(frozenset, zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)))
            is_pair = {frozenset(geoms) in pairs for geoms in data.contact.geom[on_ground].tolist()}
            machine.friction = float(data.contact.friction[on_ground, 0].min())
            machine.friction_parameters = ["pair_friction" if own else "geom_friction" for own in sorted(is_pair)]
            return
