"""Shifts of observations, actions, rewards, costs and their timing, in one environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from support import Echo, shift, signal, trajectory

from simshift import (
    NoEffectWarning,
    Randomizer,
    ShiftError,
    ShiftWarning,
    bind_actor,
    build_pipeline,
    make_robust,
)

RAMP = {"type": "linear", "t1": 4}
IMAGES = spaces.Dict(
    image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    speed=spaces.Box(0, 9, (2,), np.float32),
    gear=spaces.Discrete(9),
)


def play(shifts, actions, env=None, **reset):
    """Return the observations (the reset's too), the actions that the task got, the rewards and the infos."""
    env = build_pipeline(env or Echo(), shifts, seed=0)
    first = env.reset(**reset)[0]
    observations, rewards, _, _, infos = zip(*(env.step(action) for action in actions), strict=True)
    return [first, *observations], np.array(env.unwrapped.received), np.array(rewards), infos


def added(target, mode, steps=1500, schedule=None, **params):
    """What one shift adds to its target at each step."""
    observations, received, rewards, infos = play(
        [signal(target, mode, schedule=schedule, **params)], np.zeros((steps, 2))
    )
    counts = np.arange(1, steps + 1)
    if target == "observation":
        return np.array(observations[1:]) - counts[:, None]
    if target == "action":
        return received
    return (rewards - counts if target == "reward" else np.array([info["cost"] for info in infos]) - 2)[:, None]


@pytest.mark.parametrize("target", ["observation", "action", "reward", "cost"])
@pytest.mark.parametrize(
    ("mode", "params", "distribution"),
    [
        ("gauss", {}, stats.norm(0, 0.05)),
        ("gauss", {"mu": 0.2, "sigma": 0.2, "schedule": {"start": 0.5}}, stats.norm(0.2, 0.1)),
        ("uniform", {}, stats.uniform(-0.1, 0.2)),
        ("uniform", {"range": 0.6, "low": 0.2, "schedule": {"start": 0.5}}, stats.uniform(0.1, 0.2)),
    ],
)
def test_noise_is_new_for_each_step_and_element(target, mode, params, distribution):
    noise = added(target, mode, **params)
    assert stats.kstest(noise.ravel(), distribution.cdf).pvalue > 0.001
    columns = np.hstack([noise[1:], noise[:-1]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(columns.shape[1])).max() < 0.1


@pytest.mark.parametrize(("target", "first"), [("action", 0), ("observation", 1), ("reward", 1), ("cost", 1)])
@pytest.mark.parametrize("key", ["shift", "value"])
def test_an_offset_and_where_its_schedule_starts(target, first, key):
    np.testing.assert_allclose(added(target, "shift", 3, RAMP, **{key: 0.4})[:, 0], 0.1 * np.arange(first, first + 3))


def test_numbers_may_differ_by_feature():
    np.testing.assert_allclose(added("observation", "shift", 1, shift=[1, 2]), [[1, 2]])
    assert added("action", "gauss", 9, sigma=[0, 0.1]).any(axis=0).tolist() == [False, True]


def test_a_cost_leaves_the_reward_alone_and_may_be_new_or_negative():
    _, _, rewards, infos = play([signal("cost", "shift", shift=-3, info_key="risk")], np.zeros((1, 2)))
    assert (rewards[0], infos[0]) == (1, {"cost": 2, "risk": -3})


@pytest.mark.parametrize(
    ("params", "distribution"), [({}, stats.uniform(-0.05, 0.1)), ({"sigma": 2}, stats.norm(0, 2))]
)
def test_a_bias_lasts_an_episode(params, distribution):
    env, biases = build_pipeline(Echo(), [signal("observation", "bias", name="b", **params)], 0), []
    for _ in range(300):
        observation, info = env.reset()
        np.testing.assert_array_equal(observation, info["shifts"]["b"])
        np.testing.assert_allclose(env.step(np.zeros(2))[0], 1 + observation)
        biases.append(observation)
    assert stats.kstest(np.ravel(biases), distribution.cdf).pvalue > 0.001


def test_relative_noise_follows_the_spread_of_everything_seen():
    def noises(**params):
        env = build_pipeline(Echo(length=4), [signal("observation", "relative", frac=0.1, **params)], 0)
        return (
            np.array([[env.reset()[0], *(env.step(np.zeros(2))[0] for _ in range(4))] for _ in range(2)]).reshape(10, 2)
            - seen[:, None]
        )

    seen = np.tile(np.arange(5.0), 2)
    spreads = np.array([0, *(np.std(seen[:count], ddof=1) for count in range(2, 11))])
    np.testing.assert_allclose(noises(), noises(ref_std=[1, 2]) / [1, 2] * spreads[:, None], atol=1e-12)
    assert added("observation", "relative", ref_std=[1, 4]).std(axis=0) == pytest.approx([0.05, 0.2], rel=0.1)


@pytest.mark.parametrize(
    "spec",
    [
        signal("observation", "gauss", sigma=200),
        signal("observation", "uniform", range=300),
        signal("observation", "bias", sigma=200),
        signal("observation", "relative", frac=200),
        signal("latency", "interp", low=0.3, high=0.3, control_dt=1),
    ],
)
def test_dict_and_image_observations_keep_their_types_and_space(spec):
    observations, bare = (play(shifts, np.zeros((5, 2)), Echo(IMAGES))[0] for shifts in ([spec], []))
    for observation in observations:
        assert observation in IMAGES
        assert (observation["image"].dtype, observation["speed"].dtype) == (np.uint8, np.float32)
    assert (observations[-1]["speed"] != bare[-1]["speed"]).all()
    assert observations[-1]["gear"] == (4 if spec.mode == "interp" else 5)
    if spec.mode != "interp":
        assert {0, 255} <= set(np.ravel([observation["image"] for observation in observations]))


@pytest.mark.parametrize(
    ("keys", "changed"),
    [(None, ["observation"]), ("goal", ["goal"]), (["goal", "observation"], ["goal", "observation"])],
)
def test_keys(keys, changed):
    box = spaces.Box(-9, 9, (2,))
    observation = play(
        [signal("observation", "shift", shift=1, keys=keys)],
        [[0, 0]],
        Echo(spaces.Dict(observation=box, goal=box)),
    )[0][0]
    assert [key for key in sorted(observation) if observation[key].any()] == changed


@pytest.mark.parametrize(
    ("mode", "params", "action", "expected"),
    [
        ("oppose", {}, [0.5, 0, 0], [0.3, 0, 0]),
        ("oppose", {}, [0.1, 0, 0], [-0.1, 0, 0]),
        ("oppose", {}, [0, 0, 0], [0, 0, 0]),
        ("oppose", {"eps": 0.5}, [0.6, 0.8], [0.3, 0.4]),
        ("rotate", {}, [0.5, 0], [0.25, 0.4330127]),
        ("rotate", {"degrees": 180, "schedule": {"start": 0.5}}, [0.3, 0.4], [-0.4, 0.3]),
        ("adversarial", {}, [0.5, 0], [0.3, 0]),
        ("adversarial", {"kind": "rotate", "degrees": 90}, [0.5, 0], [0, 0.5]),
        ("shift", {"shift": -0.5}, [3, -0.8], [1, -1]),
        ("shift", {"shift": -0.5, "clip_first": True}, [3, 0], [0.5, -0.5]),
    ],
)
def test_action_modes(mode, params, action, expected):
    env = Echo(actions=spaces.Box(-1, 1, (len(action),)))
    np.testing.assert_allclose(play([signal("action", mode, **params)], [action], env)[1][0], expected, atol=1e-7)


def test_a_fixed_delay_repeats_the_first_action_and_ends_with_the_episode():
    env = build_pipeline(Echo(actions=spaces.Discrete(20)), [signal("latency", "fixed", steps=2)])
    for start in (0, 10):
        env.reset()
        for command in range(1, 7):
            env.step(start + command)
        assert env.unwrapped.received == [start + executed for executed in (1, 1, 1, 2, 3, 4)]
        assert all(action in env.action_space for action in env.unwrapped.received)


def test_a_delay_reaches_the_motors():
    env, executed = make_robust("Hopper-v5", [signal("latency", "fixed", steps=2)]), []
    env.reset(seed=0)
    for command in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6):
        env.step(np.full(3, command))
        executed.append(env.unwrapped.data.ctrl[0])
    assert executed == [0.1, 0.1, 0.1, 0.2, 0.3, 0.4]


def test_a_buffer_draws_a_delay_for_each_episode():
    env, delays = (
        build_pipeline(Echo(actions=spaces.Discrete(9)), [signal("latency", "buffer", low=1, high=3)], 0),
        set(),
    )
    for _ in range(40):
        delay = env.reset()[1]["shifts"]["latency.buffer"]
        for command in range(6):
            env.step(command)
        assert env.unwrapped.received == [max(step - delay, 0) for step in range(6)]
        delays.add(delay)
    assert delays == {1, 2, 3}


def test_a_delay_drawn_at_each_step_never_goes_back_to_an_older_command():
    received = play(
        [signal("latency", "buffer", high=4, resample="step")], range(500), Echo(actions=spaces.Discrete(500))
    )[1]
    assert np.diff(received).min() == 0
    assert set(np.arange(500) - received) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("params", "lag"),
    [({"control_dt": 0.1}, 2.5), ({"control_dt": 1}, 0.25), ({"control_dt": 0.1, "schedule": {"start": 2}}, 5)],
)
def test_interp_shows_the_past(params, lag):
    observations = play([signal("latency", "interp", low=0.25, high=0.25, **params)], np.zeros((9, 2)))[0]
    np.testing.assert_allclose(np.array(observations)[:, 0], np.maximum(np.arange(10) - lag, 0), atol=1e-12)


def test_interp_at_each_step_follows_its_schedule_and_its_range():
    fixed = play(
        [signal("latency", "interp", low=1, high=1, control_dt=1, resample="step", schedule=RAMP)], np.zeros((5, 2))
    )[0]
    np.testing.assert_allclose(np.arange(6) - np.array(fixed)[:, 0], [0, 0, 0.25, 0.5, 0.75, 1])
    drawn = play([signal("latency", "interp", low=1, high=3, control_dt=1, resample="step")], np.zeros((500, 2)))[0]
    assert stats.kstest((np.arange(501) - np.array(drawn)[:, 0])[3:], stats.uniform(1, 2).cdf).pvalue > 0.001


def test_interp_uses_the_tasks_own_shifted_step():
    halved = shift("scale", "timestep", factor=0.5)
    late = trajectory(make_robust("HalfCheetah-v5", [halved, signal("latency", "interp", low=0.05, high=0.05)]), 9)
    np.testing.assert_allclose(late[2:, :-1], trajectory(make_robust("HalfCheetah-v5", [halved]), 9)[:-2, :-1])


@pytest.mark.parametrize("target", ["reward", "latency"])
@pytest.mark.parametrize(
    ("release", "expected"), [("interval", [0, 0, 6, 0, 0, 15, 7]), ("shift", [0, 0, 0, 1, 2, 3, 22])]
)
def test_delayed_rewards_keep_the_episodes_sum(target, release, expected):
    env = build_pipeline(Echo(length=7), [signal(target, "delay", steps=3, release=release)])
    for steps in (2, 7, 7):
        env.reset()
        assert [env.step(np.zeros(2))[1] for _ in range(steps)] == expected[:steps]


def test_actions_meet_the_last_shift_first_and_observations_the_first():
    delay, ramp = signal("latency", "fixed", steps=1), signal("action", "shift", shift=0.4, schedule=RAMP)
    for shifts, expected in (([delay, ramp], [0, 0, 0.1]), ([ramp, delay], [0, 0.1, 0.2])):
        np.testing.assert_allclose(play(shifts, np.zeros((3, 2)))[1][:, 0], expected)
    up, down = (signal("observation", "shift", shift=amount) for amount in (5, -1))
    narrow = spaces.Box(0, 2, (1,))
    assert [play(order, [[0, 0]], Echo(narrow))[0][0] for order in ([up, down], [down, up])] == [1, 2]


def test_the_first_observation_has_both_the_dynamics_and_the_noise():
    heavy, offset = (
        shift("scale", "body_mass_inertia", index="all", factor=2),
        signal("observation", "shift", shift=1),
    )
    both, only = (make_robust("Humanoid-v5", shifts).reset(seed=0)[0] for shifts in ([offset, heavy], [heavy]))
    np.testing.assert_array_equal(both, only + 1)


def test_null_signal_shifts_change_no_bit():
    nulls = [signal(target, "gauss", sigma=0) for target in ("observation", "action", "reward")]
    nulls += [
        signal("latency", "fixed", steps=0),
        signal("latency", "interp", high=0),
        signal("action", "oppose", eps=0),
    ]
    np.testing.assert_array_equal(
        trajectory(make_robust("Hopper-v5", nulls), 200), trajectory(gymnasium.make("Hopper-v5"), 200)
    )


def test_substep_lengthens_steps_and_puts_frame_skip_back():
    env = make_robust("Hopper-v5", [signal("latency", "substep", name="rate")], 0, terminate_when_unhealthy=False)
    task, extra = env.unwrapped, []
    rate = env.reset(options={"shifts": {"rate": 125}})[1]["shifts"]["rate"]
    for _ in range(600):
        before = task.data.time
        env.step(np.zeros(3))
        extra.append(task.data.time - before - 0.008)
        assert task.frame_skip == 4
    assert min(extra) == pytest.approx(0, abs=1e-12)
    assert np.mean(extra) == pytest.approx(1 / rate, rel=0.12)
    rates = [env.reset()[1]["shifts"]["rate"] for _ in range(200)]
    assert stats.kstest(rates, stats.uniform(125, 875).cdf).pvalue > 0.001


def test_the_attack_moves_the_action_further_than_noise_and_stays_within_eps():
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
    weights = torch.tensor([[1.0], [-2.0], [3.0], [-1.0]])

    def actor(observation):
        assert (observation.shape, observation.dtype) == ((1, 4), torch.float32)
        return observation @ weights

    attack = signal("observation", "adversarial", eps=0.1, schedule={"type": "step", "t1": 1})
    env = build_pipeline(
        gymnasium.wrappers.TimeLimit(build_pipeline(Echo(spaces.Box(-9, 9, (4,), np.float64)), [attack], 0), 9),
        [],
    )
    with pytest.raises(ValueError, match="bind_actor"):
        env.reset()
    assert bind_actor(env, actor) == 1
    assert not env.reset()[0].any()
    for step in range(1, 6):
        offset = env.step(np.zeros(2))[0] - step
        np.testing.assert_allclose(offset * np.sign(offset[0]), [0.1, -0.1, 0.1, -0.1])
    assert bind_actor(make_robust("Hopper-v5"), actor) == 0


@pytest.mark.parametrize(
    ("task", "spec", "message"),
    [
        ("Hopper-v5", signal("action", "rotate"), "actions of 2 numbers, but this task's have 3"),
        ("Hopper-v5", signal("action", "oppose_goal"), "needs a maze"),
        ("Hopper-v5", signal("action", "adversarial", kind="spin"), "unknown kind 'spin'"),
        ("Hopper-v5", signal("action", "adversarial", degrees=3), "has no key 'degrees'"),
        ("Hopper-v5", signal("action", "bias"), "unknown action mode 'bias'"),
        ("Hopper-v5", signal("cost", "delay"), "unknown cost mode 'delay'"),
        ("Hopper-v5", signal("observation", "relative", ref_std=[1, 2]), r"params.ref_std.*shape \(11,\)"),
        ("Hopper-v5", signal("observation", "gauss", sigma=-1), "params.sigma"),
        ("Hopper-v5", signal("observation", "gauss", keys=["a"]), "unknown observation key"),
        ("Hopper-v5", signal("observation", "uniform", low=1), "range is empty"),
        ("Hopper-v5", signal("observation", "adversarial", actor=3), "params.actor"),
        ("Hopper-v5", signal("latency", "fixed"), "'steps' is required"),
        ("Hopper-v5", signal("latency", "fixed", steps=-1), "params.steps"),
        ("Hopper-v5", signal("latency", "fixed", steps=10**9), "params.steps"),
        ("Hopper-v5", signal("latency", "buffer", low=3), "range is empty"),
        ("Hopper-v5", signal("latency", "buffer", resample="steps"), "step"),
        ("Hopper-v5", signal("latency", "interp", high=1e6), "more than 10,000 control steps"),
        ("Hopper-v5", signal("latency", "substep", lambda_low=0), "params.lambda_low"),
        ("Hopper-v5", signal("reward", "delay", steps=0), "params.steps"),
        ("Hopper-v5", signal("reward", "delay", release="late"), "Valid: 'interval', 'shift'"),
        ("CartPole-v1", signal("action", "gauss"), "needs continuous actions"),
        ("CartPole-v1", signal("latency", "substep"), "'set_substeps'"),
        ("CartPole-v1", shift("push"), "'apply_force'"),
        ("FrozenLake-v1", signal("observation", "gauss"), "numbers in a Box"),
        (IMAGES, signal("observation", "gauss", keys=["imag"]), "Did you mean 'image'"),
        (IMAGES, signal("observation", "gauss", keys=["gear"]), "numbers in a Box"),
        (IMAGES, signal("observation", "adversarial"), "one array"),
    ],
)
def test_a_mode_that_does_not_suit_is_refused_at_build(task, spec, message):
    with pytest.raises(ShiftError, match=message):
        make_robust(task, [spec]) if isinstance(task, str) else build_pipeline(Echo(task), [spec])


def test_a_randomizer_refuses_signal_shifts():
    with pytest.raises(ShiftError, match="give it to make_robust"):
        Randomizer(gymnasium.make("Hopper-v5"), [signal("observation", "gauss")])


@pytest.mark.parametrize(
    ("spec", "category", "message"),
    [
        (signal("observation", "gauss", keys="image"), NoEffectWarning, "rounds away"),
        (signal("observation", "shift"), NoEffectWarning, "0 by default"),
        (signal("latency", "interp"), NoEffectWarning, "0 by default"),
        (signal("reward", "delay"), NoEffectWarning, "paid at once"),
        (signal("action", "uniform", schedule={}), NoEffectWarning, "always 0"),
        (signal("latency", "fixed", steps=1, schedule=RAMP), ShiftWarning, "ignores its schedule"),
        (signal("latency", "interp", high=1, control_dt=1, schedule=RAMP), ShiftWarning, "resample: step"),
    ],
)
def test_what_would_be_silent_is_reported(spec, category, message):
    with pytest.warns(category, match=message):
        build_pipeline(Echo(IMAGES), [spec])
