"""Signal shifts on infinite, NaN and categorical values, and delays in seconds on tasks without a `dt`."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from support import Echo, assert_same, shift, signal

from simshift import ShiftWarning, build_pipeline, make_robust, make_robust_vec

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF, NAN = np.inf, np.nan
UNBOUNDED = spaces.Box(-INF, INF, (2,), np.float64)
OBSERVERS = {
    "gauss": signal("observation", "gauss"),
    "factor": signal("observation", "gauss", operation="scale", sigma=3),
    "zero": signal("observation", "uniform", operation="scale", low=0, high=0),
    "held": signal("observation", "uniform", correlated={"low": -1, "high": 1}),
    "offset": signal("observation", "shift", shift=0.5),
    "bias": signal("observation", "bias"),
    "relative": signal("observation", "relative"),
    "given spread": signal("observation", "relative", ref_std=1.0),
}


class Playback(gymnasium.Env):
    """Observes its step count, and beside it the next of `readings`."""

    action_space = spaces.Box(-1, 1, (1,))
    dt = 0.01

    def __init__(self, readings, in_dict=False, space=UNBOUNDED):
        self.readings, self.in_dict = readings, in_dict
        self.observation_space = spaces.Dict(observation=space, gear=spaces.Discrete(99)) if in_dict else space

    def _observe(self):
        values = np.array([self.count, self.readings[self.count]], dtype=np.float64)
        return {"observation": values, "gear": np.int64(self.count)} if self.in_dict else values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self._observe(), {}

    def step(self, action):
        self.count += 1
        return self._observe(), 1.0, False, False, {}


def observed(task, spec):
    env = build_pipeline(task, [spec], seed=0)
    rows = [env.reset()[0]]
    for _ in task.readings[1:]:
        observation, reward, terminated, _, info = env.step(np.zeros(1))
        assert (reward, terminated, "diverged" in info) == (1.0, False, False)
        rows.append(observation)
    return np.array([row["observation"] if task.in_dict else row for row in rows])


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("readings", [[INF, 1, INF, 2, 3], [1, INF, -INF, 2, 3], [NAN, 1, NAN, 2, INF]], ids=str)
@pytest.mark.parametrize("mode", OBSERVERS)
def test_noise_passes_infinity_and_nan_on_and_they_spoil_nothing_else(mode, readings, in_dict):
    seen = observed(Playback(readings, in_dict), OBSERVERS[mode])
    finite = np.isfinite(readings)
    np.testing.assert_array_equal(seen[~finite, 1], np.array(readings)[~finite])
    assert np.isfinite(seen[finite, 1]).all()
    np.testing.assert_array_equal(seen[:, 0], observed(Playback([0] * 5, in_dict), OBSERVERS[mode])[:, 0])


def test_the_relative_spread_is_that_of_the_finite_values():
    readings = [INF, 100, INF, 101, 105]
    unit_noise = observed(Playback(readings), OBSERVERS["given spread"])[-1, 1] - 105
    noise = observed(Playback(readings), OBSERVERS["relative"])[-1, 1] - 105
    assert noise / unit_noise == pytest.approx(np.std([100, 101, 105], ddof=1))


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize(
    ("seconds", "expected"), [(0.01, [NAN, NAN, 2, 4, INF, 6]), (0.005, [NAN, NAN, 3, 4, INF, 6]), (0, None)]
)
def test_a_delay_holds_what_cannot_be_interpolated(seconds, expected, in_dict):
    readings = [NAN, 2, 4, INF, 6, NAN]
    seen = observed(Playback(readings, in_dict), signal("latency", "interp", low=seconds, high=seconds))
    np.testing.assert_allclose(seen[:, 1], expected or readings)


def test_a_delay_shows_a_value_outside_the_space_as_the_task_did():
    task = Playback([0, 50, 0], space=spaces.Box(-9, 9, (2,), np.float64))
    assert observed(task, signal("latency", "interp", low=0.01, high=0.01))[:, 1].tolist() == [0, 0, 50]


def test_a_whole_number_of_steps_delays_a_category_by_that_number():
    env = build_pipeline(Playback([0] * 11, in_dict=True), [signal("latency", "interp", low=0.07, high=0.07)])
    env.reset()
    assert [env.step(np.zeros(1))[0]["gear"] for _ in range(10)][-1] == 3


def test_an_attack_leaves_the_finite_features_finite():
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
    attack = signal("observation", "adversarial", eps=0.1, steps=2, actor=lambda x: torch.sin(x.sum(1, keepdim=True)))
    seen = observed(Playback([1, INF, 1]), attack)
    assert seen[1, 1] == INF and np.abs(seen[:, 0] - [0, 1, 2]).max() <= 0.1 + 1e-12


@pytest.mark.parametrize("mode", ["oppose", "rotate"])
def test_an_adversary_takes_an_infinite_command_for_the_bound(mode):
    env = build_pipeline(Echo(), [signal("action", mode)])
    env.reset()
    for command in (INF, 1.0):
        env.step(np.array([command, 0.5]))
    np.testing.assert_array_equal(*env.unwrapped.received)


def test_a_checkpoint_with_infinite_histories_is_strict_json():
    shifts = [signal("observation", "relative"), signal("latency", "interp", low=0.01, high=0.01)]
    original, restored = (build_pipeline(Playback([1, -INF, INF, 2, 3]), shifts, seed=0) for _ in range(2))
    original.reset()
    restored.reset()
    for _ in range(2):
        original.step(np.zeros(1))
        restored.unwrapped.step(None)
    restored.load_state_dict(json.loads(json.dumps(original.state_dict(), allow_nan=False)))
    for _ in range(2):
        assert_same(restored.step(np.zeros(1)), original.step(np.zeros(1)), 0)


def test_one_worlds_infinite_reading_does_not_change_anothers_noise():
    def second_world(readings):
        envs = SyncVectorEnv([partial(Playback, readings), partial(Playback, [1, 2, 4, 8])])
        envs = build_pipeline(envs, [OBSERVERS["relative"], signal("latency", "interp", high=0.02)], seed=0)
        return [envs.reset()[0][1], *(envs.step(np.zeros((2, 1)))[0][1] for _ in range(3))]

    np.testing.assert_array_equal(second_world([1, INF, NAN, 2]), second_world([1, 1, 1, 1]))


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_a_factor_multiplies_the_tasks_cost(mode):
    shifts = [signal("cost", "uniform", operation="scale", low=3, high=3), signal("cost", "shift", shift=1)]
    tasks = [partial(Echo, length=length) for length in (1, 5)]
    env = build_pipeline(SyncVectorEnv(tasks, autoreset_mode=mode) if mode else Echo(), shifts)
    env.reset()
    info = env.step(np.zeros(env.action_space.shape))[4]
    costs = [info["final_info"]["cost"][0], info["cost"][1]] if mode == "SameStep" else info["cost"]
    np.testing.assert_array_equal(costs, 7.0)


def assert_two_steps_late(delayed, plain):
    plain.action_space.seed(0)
    actions = [plain.action_space.sample() for _ in range(3)]
    late, timely = ([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)] for env in (delayed, plain))
    assert_same(late[3], timely[1], 1e-6)
    delayed.close()
    plain.close()


def late_by(seconds, **params):
    return signal("latency", "interp", low=seconds, high=seconds, **params)


@pytest.mark.parametrize(
    ("task", "package", "step"),
    [
        ("CartPole-v1", "gymnasium", 0.02),
        ("Acrobot-v1", "gymnasium", 0.2),
        ("LunarLander-v3", "Box2D", 0.02),
        ("BipedalWalker-v3", "Box2D", 0.02),
        ("PointMaze_UMaze-v3", "gymnasium_robotics", 0.01),
        ("AntMaze_UMaze-v5", "gymnasium_robotics", 0.05),
        ("dm_control/cartpole-balance-v0", "shimmy", 0.01),
    ],
)
def test_a_delay_is_in_seconds(task, package, step):
    pytest.importorskip(package, reason="needs the extra 'test-all'")
    assert_two_steps_late(make_robust(task, [late_by(2 * step)]), make_robust(task))


@pytest.mark.parametrize(
    "make",
    [
        partial(gymnasium.make_vec, "CartPole-v1", 2),
        partial(gymnasium.make_vec, "CartPole-v1", 2, "sync"),
        partial(make_robust_vec, "CartPole-v1", 2),
        partial(AsyncVectorEnv, [partial(make_robust, "CartPole-v1")]),
    ],
    ids=["batched", "sync", "fallback", "async"],
)
def test_a_delay_around_a_vector_environment_is_in_seconds(make):
    assert_two_steps_late(build_pipeline(make(), [late_by(0.04)]), make())


def test_a_delay_follows_cart_poles_shifted_step():
    slow = shift("scale", "timestep", factor=2)
    assert_two_steps_late(make_robust("CartPole-v1", [slow, late_by(0.08)]), make_robust("CartPole-v1", [slow]))


@pytest.mark.parametrize("wrapper", ["RepeatAction", "MaxAndSkipObservation"])
def test_a_delay_counts_the_frames_that_a_wrapper_skips(wrapper):
    wrapper = getattr(gymnasium.wrappers, wrapper, None) or pytest.skip("needs Gymnasium 1.4")
    delayed, plain = (wrapper(gymnasium.make("Pendulum-v1"), 3) for _ in range(2))
    assert_two_steps_late(build_pipeline(delayed, [late_by(2 * 3 * 0.05)]), plain)


def test_control_dt_is_asked_for_where_a_step_has_no_known_length():
    with pytest.warns(ShiftWarning, match="Give .* 'control_dt'"):
        make_robust("MountainCar-v0", [late_by(0.04)])
    for task in ("MountainCar-v0", "CartPole-v1"):
        assert_two_steps_late(make_robust(task, [late_by(1, control_dt=0.5)]), make_robust(task))


def test_a_control_dt_that_contradicts_the_tasks_dt_is_reported():
    make_robust("Pendulum-v1", [late_by(0.1, control_dt=0.05)])
    with pytest.warns(ShiftWarning, match="'control_dt' is ignored"):
        make_robust("Pendulum-v1", [late_by(0.1, control_dt=0.02)])
