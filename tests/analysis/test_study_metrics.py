"""Studies that judge by another metric than the return, and shift files as conditions."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import needs_latest, world

import simshift
from simshift import BatchedTask


class Weighing(BatchedTask):
    """Its `info` has the mass, which is 2 kg without a shift. Its reward says nothing."""

    max_episode_steps = 2

    def __init__(self):
        body = '<body name="load"><joint name="x" type="slide"/><geom size=".1" mass="2"/></body>'
        self.model = world(body, '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator>')

    def reset(self, sim, worlds, random):
        pass

    def observe(self, sim):
        return sim.qpos.copy()

    def reward(self, sim, actions):
        mass = sim.parameter("body_mass")[:, 1].copy()
        return np.ones(len(actions)), {"mass": mass, "mass_error": mass}

    def terminated(self, sim):
        return sim.parameter("body_mass")[:, 1] > 5


@pytest.mark.parametrize(
    ("metric", "lower", "upper"),
    [("mass", 0.8, 3), ("mass_error", 0.2, 1.2), ("min:mass", 0.2, 1.2), ("fall_rate", 0.2, 2.5)],
)
def test_limits_follow_the_direction_of_the_metric(metric, lower, upper, tmp_path):
    results = simshift.limits(Weighing, "random", "body_mass=0.2:3", metric=metric, episodes=2, out=tmp_path)
    found = results["policies"]["random"]["parameters"]["body_mass"]
    assert (found["lower"]["value"], found["upper"]["value"]) == pytest.approx((lower, upper), abs=0.03)
    assert f"--metric {metric}" in results["command"]


@pytest.mark.parametrize(("metric", "worst"), [("mass", 1.0), ("mass_error", 4.0)])
def test_the_worst_case_is_worst_by_the_metric(metric, worst, tmp_path):
    results = simshift.worst_case(
        Weighing, "random", "body_mass=0.5:2", metric=metric, budget=36, episodes=1, out=tmp_path
    )
    search = results["policies"]["random"]["searches"]["cmaes"]
    assert search["rescored"]["value"] == pytest.approx(worst, abs=0.02)
    assert search["drop"]["value"] == pytest.approx(abs(worst - 2), abs=0.02)
    assert f"The {metric} of random goes from 2.00 to" in (tmp_path / "report.html").read_text()


def test_sensitivity_splits_the_variance_of_the_metric():
    results = simshift.sensitivity(Weighing, "random", ["body_mass=0.5:2", "gravity=0.5:2"], metric="mass", samples=64)
    indices = results["policies"]["random"]["parameters"]
    assert [indices[name]["total"]["value"] for name in ("body_mass", "gravity")] == pytest.approx([1, 0], abs=0.1)


@needs_latest
def test_a_shift_file_is_a_condition(run):
    Path("files").mkdir()
    Path("files/heavy.yaml").write_text(
        "- {target: dynamics, mode: uniform, params: {param: body_mass, index: load, low: 1.5, high: 2}}"
    )
    Path("files/grid.yaml").write_text("grid: [{name: heavy, shifts: heavy.yaml}]")
    for grid in ("files/heavy.yaml", "files/grid.yaml"):
        results = simshift.evaluate(Weighing, "random", grid, 8, "out", metric="mass_error", overwrite=True)
        masses = results["policies"]["random"]["conditions"]["heavy"]["scores"]
        assert len(set(masses)) == 8
        assert 3 <= min(masses) < max(masses) <= 4
    assert "worst under heavy" in Path("out/report.html").read_text()
    code, output, _ = run("evaluate", "puppy", "--sweep", "actuator_delay:=0.04", "--episodes", 2, "--metric", "power")
    assert (code, "Mean power in each condition" in output) == (0, True)


def test_delays_that_share_a_batch_give_the_returns_that_they_give_alone():
    def returns(values):
        results = simshift.evaluate("puppy", sweeps=[f"actuator_delay:={values}"], episodes=2)
        return results["policies"]["puppy-nominal"]["conditions"]["actuator_delay_0.01"]["returns"]

    assert returns("0,0.01,0.06") == returns("0.01")


def test_a_task_card_stacks_vectors_as_vecframestack_does():
    seen = []

    def push(observation):
        seen.append(observation.copy())
        return 1

    card = {"env_id": "CartPole-v1", "max_episode_steps": 3, "observation": {"frames": 3, "padding": "zero"}}
    simshift.evaluate(card, push, [{"name": "nominal"}], 1, seed=5)
    plain = gymnasium.make("CartPole-v1")
    expected = np.concatenate([np.zeros(4), plain.reset(seed=5)[0], plain.step(1)[0]])
    assert any(np.array_equal(observation, expected) for observation in seen)
