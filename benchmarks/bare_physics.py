"""Times `mj_step` on stored states for `scaling.py`, in any version of MuJoCo. It needs only NumPy and MuJoCo.

    python benchmarks/bare_physics.py MODEL.xml STATES.npz

It answers the first line of input with MuJoCo's version, and each further line with the seconds of one pass.
"""

import sys
import time

import mujoco
import numpy as np


def one_pass(model: mujoco.MjModel, data: mujoco.MjData, stored: dict[str, np.ndarray]) -> float:
    seconds, count = 0.0, int(stored["frame_skip"])
    for state, control in zip(stored["states"], stored["controls"], strict=True):
        data.qpos, data.qvel, data.qacc_warmstart = np.split(state, [model.nq, model.nq + model.nv])
        data.ctrl = control
        start = time.perf_counter()
        mujoco.mj_step(model, data, count)
        seconds += time.perf_counter() - start
    return seconds


def main() -> None:
    model, stored = mujoco.MjModel.from_xml_path(sys.argv[1]), dict(np.load(sys.argv[2]))
    data = mujoco.MjData(model)
    for number, _ in enumerate(sys.stdin):
        print(one_pass(model, data, stored) if number else mujoco.__version__, flush=True)


if __name__ == "__main__":
    main()
