"""A study of the Unitree Go1 against a plain loop and against the bare batch step, and the cost of two audits.

    python benchmarks/robots.py GO1_FOLDER

The folder has MuJoCo Playground's Go1 as `scene.xml`, its `policy.onnx` and a card `robot.yaml`. Needs the extra
`onnx`. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from itertools import product
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
from harness import print_machine, print_table
from mujoco.batch import Batch

import simshift

DELAYS, STRENGTHS, EPISODES, STEPS, ROUNDS = (0.004, 0.008, 0.012, 0.016), (0.8, 0.9, 1.1, 1.2), 32, 500, 5
# The plain loop plays this many episodes of each condition. Its time for each is the same for any number.
PLAIN_EPISODES = 2


def plain_loop(folder: Path) -> tuple[float, float]:
    """Return the seconds for each control step, and the mean tracking error."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, errors, start = onnxruntime.InferenceSession(folder / "policy.onnx", options), [], time.perf_counter()
    model, frame = mujoco.MjModel.from_xml_path(str(folder / "scene.xml")), np.zeros(9)
    fields = [model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange]
    nominal, data = [field.copy() for field in fields], mujoco.MjData(model)
    velocity, gyro, imu = data.sensor("local_linvel").data, data.sensor("gyro").data, data.site("imu").xmat
    for delay, strength, episode in product(DELAYS, STRENGTHS, range(PLAIN_EPISODES)):
        for field, values in zip(fields, nominal, strict=True):
            field[...] = values * strength
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
        offset, action = data.qpos[7:].copy(), np.zeros(12)
        data.qpos[7:] += np.random.default_rng(episode).uniform(-0.02, 0.02, 12)
        mujoco.mj_forward(model, data)
        targets = deque([offset] * round(delay / model.opt.timestep))
        for _ in range(STEPS):
            parts = [velocity, gyro, -imu[6:], data.qpos[7:] - offset, data.qvel[6:], action, [1, 0, 0]]
            action = session.run(None, {"obs": np.concatenate(parts, dtype=np.float32)[None]})[0][0]
            target = offset + 0.5 * action
            for _ in range(5):
                targets.append(target)
                data.ctrl = targets.popleft()
                mujoco.mj_step(model, data)
            mujoco.mju_quat2Mat(frame, data.qpos[3:7])
            forward, sideways, _ = data.qvel[:3] @ frame.reshape(3, 3)
            errors.append(np.hypot(forward - 1, sideways))
    return (time.perf_counter() - start) / len(errors), float(np.mean(errors))


def study(folder: Path) -> tuple[float, float]:
    """Return the same for a whole evaluation, with its checks and statistics."""
    sweeps = [f"actuator_delay:={','.join(map(str, DELAYS))}", f"actuator_strength={','.join(map(str, STRENGTHS))}"]
    start = time.perf_counter()
    results = simshift.evaluate(
        folder / "robot.yaml", folder / "policy.onnx", sweeps=[{"product": sweeps}], episodes=EPISODES
    )
    seconds, conditions = time.perf_counter() - start, list(results["policies"]["policy"]["conditions"].values())
    steps = EPISODES * sum(condition["episode_length_mean"] for condition in conditions)
    return seconds / steps, float(np.mean([condition["metrics"]["tracking_error"] for condition in conditions[1:]]))


def bare_batch(folder: Path) -> float:
    """Return the seconds for each control step inside `Batch.step`, while the policy walks under such conditions."""
    drawn = {"actuator_delay": DELAYS, "actuator_strength": STRENGTHS}
    shifts = [
        simshift.ShiftSpec("dynamics", "choice", {"param": name, "index": "all", "operation": "set", "values": values})
        for name, values in drawn.items()
    ]
    envs = simshift.make_robust_vec(folder / "robot.yaml", len(DELAYS) * len(STRENGTHS) * EPISODES, shifts, seed=0)
    policy, observations, seconds = simshift.policies.load_policy(folder / "policy.onnx"), envs.reset()[0], []
    step = Batch.step

    def timed_step(*arguments: object) -> None:
        start = time.perf_counter()
        step(*arguments)
        seconds.append(time.perf_counter() - start)

    Batch.step = timed_step
    try:
        for _ in range(STEPS // 2):
            observations = envs.step(policy.predict(observations)[0])[0]
    finally:
        Batch.step = step
    return float(np.mean(seconds)) / envs.num_envs


def audit(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of the command."""
    with tempfile.TemporaryDirectory() as out:
        command, start = (
            [sys.executable, "-m", "simshift", "audit", *map(str, arguments), "--out", out],
            time.perf_counter(),
        )
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main(folder: Path) -> int:
    # The audits come first, because a child process starts with its parent's peak memory.
    seconds, gigabytes = audit(folder / "robot.yaml", "--policy", folder / "policy.onnx")
    bundled = audit()[0]
    rounds = np.array([[*plain_loop(folder), *study(folder), bare_batch(folder)] for _ in range(ROUNDS)])
    plain, plain_error, ours, our_error, bare = rounds.T
    print_machine(f"Mean tracking error {our_error[0]:.3f} m/s, and {plain_error[0]:.3f} m/s in the plain loop")
    figures = [
        ("Study against the plain loop", np.median(plain / ours), 2.5, 1),
        ("Study against the bare batch step", np.median(bare / ours), 0.8, 1),
        ("Go1 audit, seconds", seconds, 120, -1),
        ("Go1 audit, GB", gigabytes, 1, -1),
        ("Bundled audit, seconds", bundled, 60, -1),
    ]
    print_table(
        ["Measure", "Result", "Target"], [[name, f"{value:.3g}", f"{goal:g}"] for name, value, goal, _ in figures]
    )
    print(f"\nMicroseconds for a step (plain, study, bare): {(1e6 * rounds[:, ::2]).round(1).tolist()}")
    return int(any(sign * (value - goal) < 0 for _, value, goal, sign in figures))


if __name__ == "__main__":
    raise SystemExit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
