"""RobustRLlib's import paths, task cards and `resample` names do what they do there."""

import pickle
import subprocess
import sys
from importlib import import_module

import gymnasium
import numpy as np
import pytest
from support import Echo, shift

import simshift
from simshift import ShiftError, ShiftWarning, make_env


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("tasks", "make_env"),
        ("pipeline", "make_robust build_pipeline"),
        ("config", "RobustConfig load_config"),
        ("shifts", "bind_actor"),
        ("spec", "ShiftSpec"),
    ],
)
def test_its_modules_hold_the_public_names(module, names):
    for name in names.split():
        assert getattr(import_module(f"simshift.{module}"), name) is getattr(simshift, name)


def test_its_other_import_paths():
    from simshift import gym
    from simshift.shifts.base import ShiftWrapper

    assert gym is gymnasium
    # The path under which pickles of the first releases hold the class.
    assert pickle.loads(b"csimshift.shifts\nShiftWrapper\n.") is ShiftWrapper


def test_importing_the_package_and_its_tasks_loads_no_simulator():
    program = "import sys, simshift.tasks; sys.exit(bool({'gymnasium', 'mujoco', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        (["observation", "desired_goal"], ["observation", "offset"]),
        (["desired_goal", "observation"], ["offset", "observation"]),
        (["observation"], ["observation", "offset"]),
    ],
)
def test_the_fetch_card_gives_the_goal_relative_to_the_gripper(keys, order):
    pytest.importorskip("gymnasium_robotics", reason="needs the extra 'test'")
    with pytest.warns(ShiftWarning, match="no FetchReachDense-v3; using v4"):
        env = make_env({"env_id": "FetchReachDense-v3", "observation": {"keys": keys, "relative_goal": True}})
    parts = gymnasium.make("FetchReachDense-v4").reset(seed=0)[0]
    parts["offset"] = parts["desired_goal"] - parts["observation"][:3]
    np.testing.assert_allclose(env.reset(seed=0)[0], np.concatenate([parts[key] for key in order]), atol=1e-6)
    assert env.observation_space.shape == (13,)


@pytest.mark.parametrize("env_id", ["Pusher-v5s", "Pusher-v5"])
def test_the_pusher_card_is_said_to_be_robustrllibs_own(env_id):
    with pytest.raises(ShiftError, match="RobustRLlib's own.*full path"):
        make_env({"env_id": env_id, "env_kwargs": {"xml_file": "pusher_r.xml"}})


def test_the_cards_time_limit_wins_over_env_kwargs():
    card = {"env_id": "Pendulum-v1", "max_episode_steps": 7}
    for task, overrides in ((card | {"env_kwargs": {"max_episode_steps": 3}}, None), (card, {"max_episode_steps": 3})):
        with pytest.warns(ShiftWarning, match="7 wins over the 3"):
            assert make_env(task, env_kwargs=overrides).spec.max_episode_steps == 7
    assert make_env("Pendulum-v1", env_kwargs={"max_episode_steps": 3}).spec.max_episode_steps == 3


def test_grey_levels_are_truncated(monkeypatch):
    class Red(Echo):
        def _observe(self, space):
            return np.full(space.shape, [3, 0, 0], np.uint8)

    space = gymnasium.spaces.Box(0, 255, (2, 2, 3), np.uint8)
    monkeypatch.setitem(gymnasium.registry, "Red-v0", gymnasium.envs.registration.EnvSpec("Red-v0", lambda: Red(space)))
    # 0.897 would round to 1.
    assert make_env({"env_id": "Red-v0", "observation": {"gray": True}}).reset()[0].tolist() == [[[0, 0], [0, 0]]]


@pytest.mark.parametrize("name", ["friction_scale", "engine_power_scale", "morphology_scale", "mass_scale"])
def test_a_resampled_scale_of_the_car_acts_as_its_constructor_argument(name):
    pytest.importorskip("Box2D", reason="needs the extra 'box2d'")

    def place(env):
        env.reset(seed=0)
        for _ in range(6):
            env.step(np.array([1.0, 1.0, 0.0]))
        return tuple(env.unwrapped.car.hull.position)

    draw = np.random.default_rng(1).uniform(0.3, 0.6)
    resampled = make_env("CarRacing-v3", seed=1, env_kwargs={name: 2.0}, resample={name: (0.3, 0.6)})
    assert place(resampled) == place(make_env("CarRacing-v3", env_kwargs={name: draw}))
    assert getattr(resampled.unwrapped, name) == draw


def test_the_landers_engines_can_be_resampled():
    pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    resampled = make_env("LunarLander-v3", [shift("scale", "gravity")], 1, resample={"main_engine_power": (5, 9)})
    for draw in np.random.default_rng(1).uniform(5, 9, 2):
        fixed = make_env("LunarLander-v3", [shift("set", "main_engine_power", value=draw)])
        results = [(env.reset(seed=0), env.step(2)[0])[1] for env in (resampled, fixed)]
        np.testing.assert_array_equal(*results)
    assert resampled.reset(options={"shifts": {"main_engine_power": 6}})[1]["shifts"]["main_engine_power"] == 6
