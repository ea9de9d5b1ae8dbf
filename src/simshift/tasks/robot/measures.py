"""The measures of effort that a robot card puts into `info`."""

import numpy as np

from simshift.backends.mujoco import versions
from simshift.core.arrays import Bools, Floats, Ints
from simshift.tasks.batched_task import Info
from simshift.tasks.robot.model import Robot
from simshift.tasks.worlds import Worlds

# A torque counts as saturated from this share of its limit.
_SATURATED = 0.99


def effort(robot: Robot, sim: Worlds) -> Info:
    """Return the power, the share of saturated joints, and the number of joints at a limit."""
    model = robot.model
    torques, speeds = sim.qfrc_actuator[:, robot.velocities], sim.qvel[:, robot.velocities]
    is_saturated = _is_at_limit(torques, sim.parameter("jnt_actfrcrange"), model.jnt_actfrclimited, robot.joints)
    outputs = versions.read(model, "actuator_outadr")[robot.actuators]
    forces, limited = sim.actuator_force[:, outputs], sim.parameter("actuator_forcelimited")
    is_saturated |= _is_at_limit(forces, sim.parameter("actuator_forcerange"), limited, robot.actuators)
    if (damping := sim.parameter("actuator_damping")[:, robot.actuators]).any():
        # MuJoCo counts an actuator's damping as a passive force. It is the torque that a speed limit takes away.
        torques = torques - damping * sim.parameter("actuator_gear")[:, outputs, 0] ** 2 * speeds
    positions, ends = sim.qpos[:, robot.positions], sim.parameter("jnt_range")[:, robot.joints]
    is_stopped = model.jnt_limited[robot.joints] & ((positions <= ends[..., 0]) | (positions >= ends[..., 1]))
    return {
        "power": np.abs(torques * speeds).sum(axis=1),
        "torque_saturation": is_saturated.sum(axis=1) / len(robot.joints),
        "joint_limit_hits": is_stopped.sum(axis=1, dtype=np.float64),
    }


def _is_at_limit(forces: Floats, ranges: Floats, is_limited: np.ndarray, rows: Ints) -> Bools:
    if not is_limited.any():
        return np.zeros(forces.shape, dtype=bool)
    ends = _SATURATED * ranges.take(rows, 1)
    return is_limited.take(rows, -1).astype(bool) & ((forces <= ends[..., 0]) | (forces >= ends[..., 1]))
