"""The searches compose a list of shifts as an environment does whose draws are pinned to the searched values."""

import csv
import json

import gymnasium
import mujoco
import numpy as np
import pytest
from support import shift, signal

from simshift import ShiftError, ShiftWarning, limits, make_robust, replay, sensitivity, worst_case

STEPS = 3


class Scales(gymnasium.Env):
    """Two bodies of 1 kg. Each step pays the mass of the first, and 100 times that of the second."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self):
        bodies = "".join(f'<body name="{name}"><joint/><geom size="0.1" mass="1"/></body>' for name in "ab")
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), float(self.model.body_mass @ [0, 1, 100]), False, False, {}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Scales-v0", Scales, max_episode_steps=STEPS)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def drawn(mode="uniform", index="all", name="x", **params):
    return shift(mode, "body_mass", index=index, name=name, **params)


def heavy(index):
    return shift("scale", "body_mass", index=index, factor=10, name="heavy")


RAMP = {"type": "linear", "start": 0, "end": 1, "t1": 2}
LISTS = {
    "stack": [heavy("all"), drawn(stack=True)],
    "a later fixed shift": [drawn(), heavy("b")],
    "an earlier fixed shift": [heavy("all"), drawn(index="b")],
    "two ranges": [drawn(), drawn(index="b", name="y", operation="add", low=0, high=3, stack=True)],
    "a later range": [drawn(), drawn(index="b", name="y")],
    "schedule": [drawn(schedule=RAMP)],
    "set": [drawn(operation="set", low=2, high=4, nominal=3, schedule=RAMP)],
    "seeded noise": [drawn(), signal("reward", "gauss", sigma=1.0)],
}


def pinned_return(shifts, pins, seed):
    env = make_robust("Scales-v0", shifts, 10000)
    env.reset(seed=seed, options={"shifts": pins})
    return sum(env.step(np.zeros(1))[1] for _ in range(STEPS))


def rows_of(folder):
    return list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.slow
def test_each_episode_is_that_of_an_environment_with_its_draws(name, tmp_path):
    shifts = LISTS[name]
    found = worst_case("Scales-v0", "random", shifts, budget=12, episodes=1, rescore=2, out=tmp_path)
    labels = [parameter["name"] for parameter in found["parameters"]]
    for row in rows_of(tmp_path):
        if row["condition"] != "nominal":
            pins = {label: float(row[f"draw:{label}"]) for label in labels}
            assert float(row["return"]) == pytest.approx(pinned_return(shifts, pins, int(row["seed"])))
    worst = json.loads((tmp_path / "results.json").read_text())["policies"]["random"]["searches"]["cmaes"]
    assert pinned_return(worst["shifts"], {}, 10000) == pytest.approx(pinned_return(shifts, worst["point"], 10000))
    again = replay(tmp_path, condition="cmaes_5")
    assert again["return"] == again["stored_return"]


@pytest.mark.parametrize("name", ["stack", "an earlier fixed shift", "two ranges", "a later range"])
def test_limits_hold_the_other_ranges_at_the_draw_that_changes_nothing(name):
    shifts = LISTS[name]
    found = limits("Scales-v0", "random", shifts, points=2, episodes=2)["policies"]["random"]
    neutral = {label: parameter["centre"] for label, parameter in found["parameters"].items()}
    assert found["nominal"]["value"] == pytest.approx(pinned_return(shifts, neutral, 0))
    for label, parameter in found["parameters"].items():
        for point in parameter["curve"]:
            assert point["value"] == pytest.approx(pinned_return(shifts, neutral | {label: point["at"]}, 0))


def test_on_the_fast_path_too(tmp_path):
    shifts = [drawn(operation="add", low=0, high=2, schedule=RAMP), shift("uniform", "gravity", name="g")]
    sensitivity({"env_id": "Hopper-v5", "max_episode_steps": 5}, lambda _: np.ones(3), shifts, samples=8, out=tmp_path)
    env = make_robust("Hopper-v5", shifts)
    for row in rows_of(tmp_path)[::5]:
        env.reset(seed=int(row["seed"]), options={"shifts": {label: float(row[f"draw:{label}"]) for label in "xg"}})
        assert float(row["return"]) == pytest.approx(sum(env.step(np.ones(3))[1] for _ in range(5)), abs=1e-9)


@pytest.mark.parametrize(
    "declared",
    [
        drawn("choice", values=[0.5, 0.6, 3, 7], weights=[1, 1, 1, 0]),
        drawn(low=0.5, high=2, buckets=4),
        drawn(low=0.5, high=2, buckets=3, rounding="down"),
        drawn(low=0.5, high=9, clip=[1, 2], buckets=2),
        drawn("gauss", sigma=0.2, buckets=3),
    ],
)
def test_only_values_that_the_shift_can_draw_are_tried(declared, tmp_path):
    env = make_robust("Scales-v0", [declared], 0)
    possible = {env.reset()[1]["shifts"]["x"] for _ in range(100)}
    sensitivity("Scales-v0", "random", [declared], samples=8, out=tmp_path)
    assert {float(row["draw:x"]) for row in rows_of(tmp_path)} == possible


def test_a_wide_gaussian_is_searched_within_the_valid_values():
    (parameter,) = limits("Scales-v0", "random", [drawn("gauss", sigma=0.8)], points=2, episodes=2)["parameters"]
    assert 0 < parameter["low"] < 1e-3 and parameter["high"] == 2.6


def test_a_schedule_on_the_training_clock_counts_from_its_start():
    ramp = {"type": "linear", "start": 0.5, "end": 1, "t1": 1000, "clock": "training"}
    with pytest.warns(ShiftWarning, match="training clock.*multiplier is 0.5"):
        found = limits("Scales-v0", "random", [drawn(scheduled="range", schedule=ramp)], points=2, episodes=2)
    assert [found["parameters"][0][end] for end in ("low", "high")] == pytest.approx([0.9, 1.1])


def test_a_change_of_order_makes_another_study(tmp_path):
    run = {"points": 2, "episodes": 2, "out": tmp_path}
    limits("Scales-v0", "random", [drawn(index="a"), heavy("b")], **run)
    with pytest.raises(ShiftError, match="the shift file has changed"):
        limits("Scales-v0", "random", [heavy("b"), drawn(index="a")], **run)


def test_an_attack_on_a_policy_without_an_actor_is_refused():
    with pytest.raises(ShiftError, match="adversarial observation shift needs"):
        limits("Scales-v0", "random", [drawn(), signal("observation", "adversarial")])
