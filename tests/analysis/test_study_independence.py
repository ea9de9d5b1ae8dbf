"""A condition's returns depend on that condition alone, and not on other conditions or earlier episodes."""

import json
import os
import random

import gymnasium
import numpy as np
import pytest
from support import TASKS, shift, signal

from simshift import ShiftError, ShiftWarning, evaluate, limits, make_robust, replay
from simshift.analysis.study import condition_runner, rollouts
from simshift.compat import mend_gymnasium_robotics

HOPPER = {"env_id": "Hopper-v5", "max_episode_steps": 12}
NOMINAL = {"name": "nominal"}


def scaled(param, factor, **params):
    return {"name": f"{param}_{factor}", "shifts": [shift("scale", param, factor=factor, **params)]}


def conditions(task, policy, grid, episodes=2, **options):
    return evaluate(task, {"p": policy}, grid, episodes, seed=0, **options)["policies"]["p"]["conditions"]


def fresh_loop(task, make_policy, seeds, **arguments):
    """Each episode has a new environment and a new policy."""
    totals = []
    for seed in seeds:
        env, policy, total, done = gymnasium.make(task, **arguments), make_policy(), 0.0, False
        observation = env.reset(seed=seed)[0]
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, done = total + reward, terminated or truncated
        totals.append(total)
    return pytest.approx(totals, abs=1e-9)


def test_a_factor_of_another_condition_does_not_undo_what_the_reset_has_placed():
    pytest.importorskip("gymnasium_robotics", reason="needs the extra 'test'")
    mend_gymnasium_robotics()
    task, idle = {"env_id": "AdroitHandRelocate-v1", "max_episode_steps": 3}, lambda observation: np.zeros(30)
    found = conditions(task, idle, [NOMINAL, scaled("body_pos_xyz", 1.01, index="all")])
    assert found["nominal"]["returns"] == fresh_loop(task["env_id"], lambda: idle, [0, 1], max_episode_steps=3)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_on_the_fast_path_a_shared_batch_changes_no_bit(task):
    task = {"env_id": task, "max_episode_steps": 10}
    everywhere = ("body_pos_xyz", "body_mass_inertia", "geom_friction", "actuator_gear", "dof_damping")
    grid = [NOMINAL, scaled("gravity", 1.1), *(scaled(param, 1.01, index="all") for param in everywhere)]
    with condition_runner._without_warnings():
        together = conditions(task, "random", grid)
        for entry in grid[:3]:
            assert conditions(task, "random", [entry])[entry["name"]] == together[entry["name"]]


def test_a_condition_that_compiles_the_model_anew_does_so_for_itself_alone():
    def moved(name, goal, puck):
        offsets = {"goal": goal, "object": puck}
        return {
            "name": name,
            "shifts": [
                shift("translate", param, index=body, component="x", offset=offsets[body])
                for param, body in (("body_pos", "goal"), ("body_com", "object"))
            ],
        }

    task, grid = {"env_id": "Pusher-v5", "max_episode_steps": 5}, [moved("a", 0.01, 0.0), moved("b", 0.0, 0.01)]
    with condition_runner._without_warnings():
        together = conditions(task, "random", grid)
        assert together == conditions(task, "random", grid[:1]) | conditions(task, "random", grid[1:])


def test_noise_and_statistics_depend_on_neither_the_order_nor_the_batches(monkeypatch):
    noisy = [
        signal("observation", "gauss"),
        signal("latency", "buffer", high=2),
        shift("uniform", "dof_damping", index=3),
    ]
    grid = [{"name": f"g{at}", "shifts": [*noisy, shift("scale", "gravity", factor=at)]} for at in (0.5, 1.0, 2.0)]
    whole = evaluate(HOPPER, "hopper-nominal", grid, 5, num_threads=2)
    monkeypatch.setattr(condition_runner, "_MOST_WORLDS", 3)
    part = evaluate(HOPPER, "hopper-nominal", grid[:0:-1], 5, num_threads=1)
    for key in ("policies", "methods"):
        assert part[key]["hopper-nominal"]["conditions"].items() <= whole[key]["hopper-nominal"]["conditions"].items()


class Worn(gymnasium.Env):
    """Pays less with each episode, and draws from NumPy's global generator. It has no time limit."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, noise=0.0, ends=True):
        self.wear, self.noise, self.ends = 0, noise, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear += 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 10 - self.wear + self.noise * np.random.rand(), self.ends, False, {}  # noqa: NPY002


@pytest.fixture
def worn(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Worn-v0", gymnasium.envs.registration.EnvSpec("Worn-v0", Worn))
    return lambda **arguments: {"env_id": "Worn-v0", "env_kwargs": arguments}


def test_a_task_carries_nothing_from_one_episode_into_the_next(worn):
    assert conditions(worn(), "random", [NOMINAL], 3)["nominal"]["returns"] == [9, 9, 9]
    first, second = conditions(worn(noise=1), "random", [NOMINAL, {"name": "again"}], 3).values()
    assert first == second and len(set(first["returns"])) == 3


def test_an_endless_episode_is_stopped_in_each_study_and_in_a_replay(worn, monkeypatch, tmp_path):
    monkeypatch.setattr(rollouts, "_MOST_UNLIMITED_STEPS", 20)
    evaluate(worn(), "random", [NOMINAL], 1, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    (tmp_path / "results.json").write_text(json.dumps(results | {"card": worn(ends=False)}))
    for study in (
        lambda: evaluate(worn(ends=False), "random", [NOMINAL]),
        lambda: limits(worn(ends=False), "random", "reward.gauss.sigma=0:1"),
        lambda: replay(tmp_path),
    ):
        with pytest.raises(ShiftError, match="has not ended after 20 steps.*max_episode_steps"):
            study()
    limited = conditions(worn(ends=False) | {"max_episode_steps": 30}, "random", [NOMINAL])
    assert limited["nominal"]["episode_length_mean"] == 30


def smoothing():
    last = np.zeros(3)

    def policy(observation):
        last[:] = 0.5 * last + observation[:3] / 3
        return last

    return policy


class Tiring:
    """Its memory shows only after more steps than an episode has."""

    steps = 0

    def __call__(self, observation):
        self.steps += 1
        return np.full(3, 0.5 if self.steps < 35 else 0.0)


@pytest.mark.parametrize("make_policy", [smoothing, Tiring])
def test_a_policy_that_remembers_without_a_reset_begins_each_episode_as_it_was_given(make_policy):
    found = conditions(HOPPER, make_policy(), [scaled("gravity", 2), NOMINAL], 3)
    assert found["nominal"]["returns"] == fresh_loop("Hopper-v5", make_policy, range(3), max_episode_steps=12)


MODULE_GENERATOR = np.random.default_rng()


def from_the_modules_generator(observation):
    return MODULE_GENERATOR.uniform(-1, 1, 3)


def random_policies():
    generator, space = np.random.default_rng(), gymnasium.spaces.Box(-1, 1, (3,))
    return {
        "numpy": lambda observation: np.random.uniform(-1, 1, 3),  # noqa: NPY002
        "python": lambda observation: np.full(3, random.random()),
        "closure": lambda observation: generator.uniform(-1, 1, 3),
        "space": lambda observation: space.sample(),
        "module": from_the_modules_generator,
        "only under strong gravity": lambda observation: np.full(3, random.random() if observation[6] < -1 else 0.0),
    }


@pytest.mark.parametrize("name", random_policies())
def test_a_random_policy_draws_from_the_seed_of_its_episode(name, tmp_path):
    policy, heavy, before = random_policies()[name], scaled("gravity", 3), random.getstate()
    alone = conditions(HOPPER, policy, [heavy], 3)["gravity_3"]
    assert conditions(HOPPER, policy, [scaled("gravity", 4), heavy], 3, out=tmp_path)["gravity_3"] == alone
    assert replay(tmp_path, condition="gravity_3", episode=1, source=policy)["return"] == alone["returns"][1]
    assert random.getstate() == before


def test_a_random_policy_does_not_repeat_its_numbers_in_each_episode():
    task = HOPPER | {"env_kwargs": {"reset_noise_scale": 0.0}}
    assert len(set(conditions(task, random_policies()["closure"], [NOMINAL], 3)["nominal"]["returns"])) == 3


def test_a_policy_that_cannot_be_made_repeatable_is_reported():
    with pytest.warns(ShiftWarning, match="other actions for the same observations.*'reset'"):
        conditions(HOPPER, lambda observation: np.frombuffer(os.urandom(3), np.int8) / 128, [NOMINAL])


def test_a_batched_policy_sees_one_condition_at_a_time():
    def policy(observations):
        return np.full((len(observations), 3), len(observations) / 10)

    policy.batched = True
    together = conditions(HOPPER, policy, [NOMINAL, scaled("gravity", 2)])
    assert together["nominal"] == conditions(HOPPER, policy, [NOMINAL])["nominal"]


def test_an_optional_shift_that_the_simulator_lacks_is_left_out():
    grid = [scaled("tendon_stiffness", 2.0, optional=True)]
    with pytest.warns(ShiftWarning, match="tendon_stiffness"):
        found = conditions("CartPole-v1", lambda observation: 0, grid, 1)
        env = make_robust("CartPole-v1", grid[0]["shifts"])
    env.reset(seed=0)
    assert found["tendon_stiffness_2.0"]["returns"] == [next(step for step in range(1, 99) if env.step(0)[2])]
