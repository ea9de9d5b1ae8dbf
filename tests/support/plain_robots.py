"""The published robots, run by a plain `mj_step` loop that uses nothing of simshift."""

from collections import deque

import mujoco
import numpy as np
import pytest
from support import shared_file

DEFAULT_ANGLES = np.array([-0.1, 0, 0, 0.3, -0.2, 0] * 2)
KP, KD = np.array([100, 100, 100, 150, 40, 40] * 2), np.array([2, 2, 2, 4, 2, 2] * 2)
KEYFRAMES = {"go1": "home", "g1": "knees_bent"}
SPEEDS = {"go1": 1.0, "g1": 0.5, "g1_torque": 0.5}


def robot_file(name, file):
    return shared_file(f"robots/{name}/{file}")


def _observe(name, model, data, offset, last, down):
    position, velocity, command = data.qpos[7:] - offset, data.qvel[6:], [SPEEDS[name], 0, 0]
    if name == "go1":
        gravity = data.site("imu").xmat.reshape(3, 3).T @ down
        parts = [data.sensor("local_linvel").data, data.sensor("gyro").data, gravity, position, velocity, last, command]
    elif name == "g1":
        gravity = data.site("imu_in_pelvis").xmat.reshape(3, 3).T @ down
        angles = 2 * np.pi * (data.time / 0.6666667 + np.array([0, 0.5]))
        sensors = [data.sensor(sensor).data for sensor in ("local_linvel_pelvis", "gyro_pelvis")]
        parts = [*sensors, gravity, command, position, velocity, last, np.cos(angles), np.sin(angles)]
    else:
        angle = 2 * np.pi * data.time / 0.8
        parts = [0.25 * data.qvel[3:6], _base_frame(data).T @ down, np.multiply(command, [2, 2, 0.25]), position]
        parts += [0.05 * velocity, last, [np.sin(angle), np.cos(angle)]]
    return np.concatenate(parts, dtype=np.float32)


def _base_frame(data):
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, data.qpos[3:7])
    return matrix.reshape(3, 3)


def walk(name, strength=1.0, delay=0.0, slope=0.0, payload=0.0, steps=500, log=None):
    """Return the tracking error of each step, and whether the robot fell. `log` gets a row for each step."""
    runtime = pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(robot_file(name, "policy.onnx"), options)
    spec = mujoco.MjSpec.from_file(str(robot_file(name, "scene.xml")))
    next(body for body in spec.bodies if body.joints).mass += payload
    model, is_torque = spec.compile(), name == "g1_torque"
    model.opt.timestep = 0.002 if is_torque else model.opt.timestep
    down = -np.array([np.sin(slope), 0, np.cos(slope)])
    model.opt.gravity = 9.81 * down
    for field in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange, model.jnt_actfrcrange):
        field *= strength
    data = mujoco.MjData(model)
    if not is_torque:
        mujoco.mj_resetDataKeyframe(model, data, model.key(KEYFRAMES[name]).id)
    mujoco.mj_forward(model, data)
    offset = DEFAULT_ANGLES if is_torque else data.qpos[7:].copy()
    targets = deque([offset] * int(np.ceil(delay / model.opt.timestep - 1e-9)))
    memory = {key: np.zeros((1, 64), np.float32) for key in ("h_in", "c_in") if is_torque}
    action, errors = np.zeros(model.nu), []
    for _ in range(steps):
        actions, *state = session.run(None, {"obs": _observe(name, model, data, offset, action, down)[None], **memory})
        action, memory = actions[0].astype(float), dict(zip(memory, state, strict=True))
        if log is not None:
            log.append([data.time, *data.qpos, *data.qvel, *offset + 0.5 * action])
        for _ in range(round(0.02 / model.opt.timestep)):
            targets.append(offset + (0.25 if is_torque else 0.5) * action)
            target = targets.popleft()
            data.ctrl = KP * (target - data.qpos[7:]) - KD * data.qvel[6:] if is_torque else target
            mujoco.mj_step(model, data)
        frame = _base_frame(data)
        errors.append(np.hypot(*(frame.T @ data.qvel[:3] - [SPEEDS[name], 0, 0])[:2]))
        if -down @ frame[:, 2] < 0.5:
            return np.array(errors), True
    return np.array(errors), False
