"""An arm with a servo and a motor, and its logs from a plain loop that uses nothing of simshift."""

from pathlib import Path

import mujoco
import numpy as np

MJCF = """<mujoco><option timestep="0.005" integrator="implicitfast"/>
<default><joint axis="0 1 0"/><geom type="capsule" size=".01" contype="0" conaffinity="0"/></default>
<worldbody><body name="stand"><geom fromto="0 0 0 0 0 .1"/>
  <body name="upper"><joint name="shoulder" damping="{damping}" armature="{armature}" range="-100 100"/>
    <geom fromto="0 0 0 0 0 -.3" mass="1"/>
    <body name="lower" pos="0 0 -.3"><joint name="elbow" damping=".02" frictionloss="{friction}"/>
      <geom fromto="0 0 0 0 0 -.2" mass="{mass}"/></body></body></body></worldbody>
<actuator><position name="servo" joint="shoulder" kp="{kp}" forcerange="-{limit} {limit}" {servo}/>
  <motor name="motor" joint="elbow" gear="{gear}" ctrlrange="-1 1"/></actuator></mujoco>"""
NOMINAL = {"damping": 0.3, "armature": 0.01, "friction": 0, "mass": 0.5, "kp": 8, "limit": 50, "gear": 0.2, "servo": ""}
NAMES = ["time", "qpos:shoulder", "qpos:elbow", "qvel:shoulder", "qvel:elbow", "ctrl:servo", "ctrl:motor"]


def write_model(path="arm.xml", **changes):
    Path(path).write_text(MJCF.format(**NOMINAL | changes))
    return path


def record(seconds=4, seed=0, noise=0.0, delay_steps=0, **changes):
    """Rows of `NAMES`, 10 ms apart."""
    model, random = mujoco.MjModel.from_xml_string(MJCF.format(**NOMINAL | changes)), np.random.default_rng(seed)
    times, data, rows = 0.01 * np.arange(100 * seconds + 1), mujoco.MjData(model), []
    waves = np.sin(times[:, None, None] * random.uniform(1, 12, (2, 4)) + random.uniform(0, 6, (2, 4)))
    commands = 0.22 * waves.sum(axis=2)
    data.act[:] = commands[0, : model.na]
    for row, time in enumerate(times):
        rows.append([time, *data.qpos, *data.qvel, *commands[row]])
        for step in (2 * row, 2 * row + 1):
            data.ctrl = commands[max(step - delay_steps, 0) // 2]
            mujoco.mj_step(model, data)
    return np.array(rows) + noise * random.standard_normal((len(rows), 7)) * [0, 1, 1, 20, 20, 0, 0]


def write_log(path, rows, names=NAMES, **options):
    np.savetxt(path, rows, **{"fmt": "%.10g", "delimiter": ",", "header": ",".join(names), "comments": ""} | options)
    return path
