"""A world that diverges, or gets a NaN action, ends its episode and says so. The others go on."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from support import Echo, assert_same, shift, signal

from simshift import build_pipeline, make_robust, make_robust_vec

# With a factor of 1e13, the first step's accelerations pass MuJoCo's limit, and it resets the state.
GRAVITY = [shift("uniform", "gravity")]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*WARN")


@pytest.fixture(autouse=True)
def mujocos_log_goes_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_diverged(result, last_observation):
    observation, reward, terminated, truncated, info = result
    assert (reward, terminated, truncated, info["diverged"]) == (0.0, True, False, True)
    assert_same(observation, last_observation, 0)


def test_the_bare_task_passes_mujocos_reset_off_as_data():
    env = gymnasium.make("HalfCheetah-v5")
    env.reset(seed=0)
    env.unwrapped.data.qvel[0] = 1e11
    observation, _, terminated, *_ = env.step(np.zeros(6))
    assert np.abs(observation).max() < 10 and not terminated


@pytest.mark.parametrize("cause", ["speed", "gravity", "nan", "inf"])
def test_a_single_world(cause):
    env = make_robust("HalfCheetah-v5", GRAVITY, seed=0)
    first, info = env.reset(options={"shifts": {"gravity": 1e13 if cause == "gravity" else 1.0}})
    if cause == "speed":
        env.unwrapped.data.qvel[0] = 1e11
    result = env.step(np.full(6, {"nan": np.nan, "inf": np.inf}.get(cause, 0.0)))
    assert_diverged(result, first)
    assert result[4]["shifts"] == info["shifts"]

    fresh = make_robust("HalfCheetah-v5", GRAVITY, seed=0)
    assert_same(env.reset(seed=1), fresh.reset(seed=1), 0)
    assert_same(result := env.step(np.ones(6)), fresh.step(np.ones(6)), 0)
    assert "diverged" not in result[4]


@pytest.mark.parametrize(
    ("task", "package"),
    [("Pendulum-v1", "gymnasium"), ("BipedalWalker-v3", "Box2D"), ("FetchReach-v4", "gymnasium_robotics")],
)
def test_a_nan_action_never_reaches_another_simulator(task, package):
    pytest.importorskip(package, reason="needs the extra 'test-all'")
    env = make_robust(task, seed=0)
    env.reset()
    action = np.zeros(env.action_space.shape, np.float32)
    last = env.step(action)[0]
    assert_diverged(env.step(action + np.nan), last)
    env.reset()
    assert "diverged" not in env.step(action)[4]


def test_dm_control_which_raises():
    pytest.importorskip("shimmy", reason="needs the extra 'test-all'")
    env = make_robust("dm_control/cartpole-balance-v0", GRAVITY, seed=0)
    first, _ = env.reset(options={"shifts": {"gravity": 1e15}})
    assert_diverged(env.step(np.zeros(1)), first)
    env.reset()
    assert "diverged" not in env.step(np.zeros(1))[4]


class Overflowing(Echo):
    def __init__(self, at, value=np.inf, bound=1e6):
        super().__init__(gymnasium.spaces.Box(-np.inf, bound, (2,), np.float64))
        self.at, self.value = at, value

    def _observe(self, space):
        return np.array([len(self.received), self.value if len(self.received) >= self.at else 0.0])


@pytest.mark.parametrize(("value", "bound"), [(np.inf, 1e6), (np.nan, np.inf)])
def test_any_task_whose_observation_becomes_nan_or_an_infinity_outside_its_space(value, bound):
    env = build_pipeline(Overflowing(2, value, bound), [])
    env.reset()
    last = env.step(np.zeros(2))[0]
    assert_diverged(env.step(np.zeros(2)), last)


def test_a_task_that_observes_infinity_from_the_start_means_something_by_it():
    env = build_pipeline(Overflowing(at=0), [])
    env.reset()
    assert env.step(np.zeros(2))[1:3] == (1.0, False)


def test_an_overflow_in_cart_pole_whose_space_is_unbounded():
    env = make_robust("CartPole-v1", [shift("set", "force_mag", value=1e308)], seed=0)
    first, _ = env.reset(options={"shifts": {"force_mag": 1.7e308}})
    assert_diverged(env.step(1), first)


def test_a_delayed_nan_ends_the_episode_when_it_arrives():
    env = make_robust("HalfCheetah-v5", [signal("latency", "fixed", steps=1)], seed=0)
    env.reset()
    ends = [env.step(np.full(6, action))[4].get("diverged", False) for action in (0.0, np.nan, 0.0)]
    assert ends == [False, False, True]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("task", ["HalfCheetah-v5", "Ant-v5"])
def test_the_fast_path_agrees_with_single_worlds_and_spares_the_others(task, mode):
    fast, sound = (make_robust_vec(task, 4, GRAVITY, 0, num_threads=2, autoreset_mode=mode) for _ in range(2))
    slow = SyncVectorEnv([lambda: make_robust(task, GRAVITY, 0)] * 4, autoreset_mode=mode)
    for envs in (fast, slow, sound):
        envs.reset(seed=0)
    random, found = np.random.default_rng(0), []
    for step in range(6):
        actions = random.uniform(-1, 1, fast.action_space.shape)
        expected = sound.step(actions)
        if step == 1:
            actions[1, 0] = np.nan
        if step == 3:
            fast.batch.qvel[2, 0] = slow.envs[2].unwrapped.data.qvel[0] = 1e11
        result = fast.step(actions)
        assert_same(result, slow.step(actions))
        for ours, theirs in zip(result[:4], expected, strict=False):
            assert np.isfinite(ours).all()
            np.testing.assert_array_equal(ours[[0, 3]], theirs[[0, 3]])
        found += [(step, world) for world in np.flatnonzero(result[4].get("final_info", result[4]).get("diverged"))]
    assert found == [(1, 1), (3, 2)]


def test_a_world_that_has_diverged_stands_still_until_its_reset():
    envs = make_robust_vec("HalfCheetah-v5", 2, GRAVITY, 0, autoreset_mode="Disabled")
    first, _ = envs.reset(options={"shifts": {"gravity": [1.0, 1e13]}})
    actions = np.zeros((2, 6))
    assert envs.step(actions)[4]["diverged"].tolist() == [False, True]
    for each in (envs, copy.deepcopy(envs)):
        observations, rewards, *_, info = each.step_running(actions)
        assert np.array_equal(observations[1], first[1]) and rewards[1] == 0 and "diverged" not in info
        each.reset(options={"reset_mask": np.array([False, True])})
        assert "diverged" not in each.step(actions)[4]
