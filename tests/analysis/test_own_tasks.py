"""Studies on a task of the user's own, in each form that it can be given."""

import runpy

import gymnasium
import numpy as np
import pytest

import simshift
from simshift import ShiftError

SOURCE = """
import mujoco
import numpy as np
from simshift import BatchedTask

class Push(BatchedTask):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body name="cart"><joint name="rail" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/>'
        '</body></worldbody><actuator><motor joint="rail" ctrlrange="-1 1"/></actuator></mujoco>'
    )
    frame_skip, max_episode_steps = 5, 10

    def reset(self, sim, worlds, random):
        sim.qpos[worlds] = random.uniform(-1, 1, size=1)

    def observe(self, sim):
        return sim.qvel.copy()

    def reward(self, sim, actions):
        return sim.qvel[:, 0].copy(), {"double": 2 * sim.qvel[:, 0]}

def forward(observation):
    return np.ones(1)
"""


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "carts.py").write_text(SOURCE)
    return runpy.run_path("carts.py")


@pytest.mark.parametrize("form", ["file", "class", "instance", "function"])
def test_evaluate(names, form):
    kind = names["Push"]
    task = {"file": "carts.py:Push", "class": kind, "instance": kind(), "function": lambda: kind()}[form]
    results = simshift.evaluate(task, names["forward"], sweeps=["body_mass=2"], episodes=2)
    # A force of 1 N adds 0.01 m/s to the speed of 1 kg in each of ten steps.
    for condition, mass in zip(results["policies"]["forward"]["conditions"].values(), (1, 2), strict=True):
        np.testing.assert_allclose(condition["returns"], [0.55 / mass] * 2)
        assert condition["metrics"] == {"double": pytest.approx(0.11 / mass)}
        assert condition["fall_rate"] == 0
    assert results["fast_path"]


@pytest.mark.parametrize("task", [gymnasium.make("Pendulum-v1"), lambda: gymnasium.make("Pendulum-v1")])
def test_an_environment_or_its_factory_equals_its_name(task):
    options = {"policy": "random", "sweeps": ["gravity=0.5"], "episodes": 2}
    assert simshift.evaluate(task, **options)["policies"] == simshift.evaluate("Pendulum-v1", **options)["policies"]


def test_the_commands_take_a_file_and_notice_an_edit(names, run, tmp_path):
    given = ["carts.py:Push", "--policy", "carts.py:forward", "--vary", "body_mass=0.5:2"]
    limits = ["limits", *given, "--points", 2, "--episodes", 2, "--out", "limits"]
    for arguments in (limits, limits, ["replay", "limits"], ["params", "carts.py:Push"]):
        code, _, said = run(*arguments)
        assert code == 0, said
    (tmp_path / "carts.py").write_text(SOURCE.replace('mass="1"', 'mass="3"'))
    assert run(*limits)[0] == 2


def test_a_python_object_says_that_it_cannot_be_built_elsewhere(names):
    options = {"policy": "random", "sweeps": ["body_mass=2"], "episodes": 1}
    with pytest.raises(ShiftError, match="Ray's workers cannot build"):
        simshift.evaluate(names["Push"](), ray=True, **options)
    simshift.evaluate(names["Push"](), out="out", **options)
    with pytest.raises(ShiftError, match="cannot be built again"):
        simshift.replay("out")
