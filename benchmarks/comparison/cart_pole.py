"""Simulated cart-poles with hidden values, and their logs. Plain MuJoCo builds and runs them, without simshift."""

from pathlib import Path

import mujoco
import numpy as np

from simshift import ShiftSpec

_MODEL = """
<mujoco>
  <option timestep="0.005" integrator="implicitfast"><flag contact="disable"/></option>
  <worldbody>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" damping="{damping}" frictionloss="{friction}"/>
      <geom type="box" size="0.08 0.04 0.04" mass="{cart}"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0" damping="0.001"/>
        <inertial pos="0 0 {centre}" mass="0.2" diaginertia="0.003 0.003 0.0001"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor name="motor" joint="rail" gear="{gear}" ctrlrange="-1 1" {delay}/></actuator>
</mujoco>
"""
# For each value: its shift, its nominal value, the range of the hidden machines, and the wide guess around that range.
_VALUES = {
    "cart": ({"param": "body_mass", "index": "cart"}, 1.0, (0.7, 1.5), (0.5, 2.0)),
    "centre": ({"param": "body_com", "index": "pole", "component": "z"}, 0.2, (0.14, 0.28), (0.1, 0.35)),
    "gear": ({"param": "actuator_gear", "index": "motor"}, 15.0, (10.0, 18.0), (7.5, 22.5)),
    "damping": ({"param": "dof_damping", "index": "rail"}, 0.0, (0.0, 4.0), (0.0, 8.0)),
    "friction": ({"param": "dof_frictionloss", "index": "rail"}, 0.0, (0.0, 1.0), (0.0, 2.0)),
    "delay": ({"param": "actuator_delay", "index": "motor"}, 0.0, (0.0, 0.04), (0.0, 0.06)),
}
WIDE_GUESS = [
    ShiftSpec("dynamics", "uniform", {**address, "operation": "set", "low": low, "high": high}, name=name)
    for name, (address, _, _, (low, high)) in _VALUES.items()
]
_LOGS, _ROWS, _STEPS_IN_ROW, _NOISE = 4, 500, 2, 3e-4


def _xml(values: dict[str, float]) -> str:
    return _MODEL.format(**values | {"delay": f'delay="{values["delay"]}" nsample="16"' * bool(values["delay"])})


NOMINAL = _xml({name: own[1] for name, own in _VALUES.items()})


def hidden_machine(seed: int) -> str:
    """Return the MJCF of one machine that stands in for reality."""
    random = np.random.default_rng([seed, 1])
    return _xml({name: random.uniform(*own[2]) for name, own in _VALUES.items()})


def write_logs(xml: str, seed: int, folder: Path) -> None:
    """Shake the cart for 20 s in all while the pole hangs, and log noisy positions."""
    model, random = mujoco.MjModel.from_xml_string(xml), np.random.default_rng([seed, 2])
    for log in range(_LOGS):
        data, rows = mujoco.MjData(model), []
        data.qpos[1] = np.pi
        frequencies, phases = random.uniform(2, 20, 4), random.uniform(0, 2 * np.pi, 4)
        for _ in range(_ROWS):
            data.ctrl = 0.15 * np.sin(frequencies * data.time + phases).sum()
            rows.append([data.time, *(data.qpos + random.normal(0, _NOISE, 2)), *data.ctrl])
            mujoco.mj_step(model, data, _STEPS_IN_ROW)
        np.savetxt(
            folder / f"{log}.csv", rows, delimiter=",", header="time,qpos:rail,qpos:hinge,ctrl:motor", comments=""
        )
