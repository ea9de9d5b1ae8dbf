"""Beta draws, lists of ranges, drawn pushes, dropout and quantization."""

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy import stats
from support import hopper, shift, signal, world

from simshift import Randomizer, ShiftError, check, make_robust, make_robust_vec, sample
from simshift.backends.mujoco.versions import Batch
from simshift.core.distributions import Beta


@pytest.mark.parametrize("shape", [(2, 5), (0.5, 0.5), (100, 100), (1, 1)])
def test_beta_quantiles_are_scipys(shape):
    shares = np.concatenate([np.linspace(1e-6, 1 - 1e-6, 999), [1e-12]])
    np.testing.assert_allclose(Beta(3, 5, *shape).quantile(shares), stats.beta.ppf(shares, *shape, 3, 2), atol=2e-6)


def test_beta_draws_reach_the_model():
    batch = Batch(hopper(), 2000)
    Randomizer(batch, [shift("beta", "gravity", low=0.5, high=1.5, alpha=2, beta=6)], seed=0).resample()
    assert stats.kstest(batch.expanded("opt.gravity")[:, 2] / -9.81, stats.beta(2, 6, 0.5, 1).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("mode", "distribution"), [("uniform", lambda a, b: stats.uniform(a, b - a)), ("loguniform", stats.loguniform)]
)
def test_each_entity_has_its_own_range(mode, distribution):
    batch, low, high = Batch(hopper(), 1000), [1, 5], [2, 50]
    declared = shift(mode, "body_mass", index=["thigh", "foot"], operation="set", low=low, high=high, name="mass")
    randomizer = Randomizer(batch, [declared], seed=0)
    randomizer.resample()
    masses = batch.expanded("body_mass")[:, [2, 4]]
    np.testing.assert_array_equal(masses, randomizer.values["mass"])
    for column in range(2):
        assert stats.kstest(masses[:, column], distribution(low[column], high[column]).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"low": [1, 2, 3], "high": 4}, "give one number or 2"),
        ({"low": [-1, 2], "high": 4}, "params.low"),
        ({"low": [1, 5], "high": 4}, "the range is empty"),
        ({"low": [1, 2], "high": 4, "per_entity": False}, "needs separate draws"),
    ],
)
def test_a_wrong_list_of_ranges_is_refused(keys, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(hopper(), [shift("uniform", "body_mass", index=["thigh", "foot"], **keys)])


@pytest.mark.parametrize(("key", "half"), [("force", slice(3)), ("torque", slice(3, 6))])
def test_pushes_draw_their_size_and_time(key, half):
    model = world('<body name="ball"><freejoint/><geom size=".1"/></body>')
    data, rows = mujoco.MjData(model), []
    push = shift("push", body="ball", interval=20, duration=3, jitter=10, direction=[0, 0, 1], **{key: [2, 6]})
    randomizer = Randomizer(model, [push], seed=0, data=data)
    randomizer.resample()
    for _ in range(4000):
        randomizer.step()
        rows.append(data.xfrc_applied[1].copy())
    sizes = np.array(rows)[:, half][:, 2]
    assert np.abs(rows).sum() == pytest.approx(sizes.sum())
    starts = np.flatnonzero(np.diff(sizes, prepend=0) > 0)[:-1]
    assert (sizes[starts + 2] == sizes[starts]).all()
    assert not sizes[starts + 3].any()
    assert len(set(starts % 20)) == 11
    assert stats.kstest(sizes[starts], stats.uniform(2, 4).cdf).pvalue > 0.01


@pytest.mark.parametrize("fill", ["hold", "zero"])
def test_dropout_loses_the_declared_share_of_a_part(fill):
    dropout = signal("observation", "dropout", keys="joint_vel", probability=0.3, fill=fill)
    envs, plain = make_robust_vec("HalfCheetah-v5", 16, [dropout]), make_robust_vec("HalfCheetah-v5", 16)
    last, lost = envs.reset(seed=0)[0], []
    np.testing.assert_array_equal(last, plain.reset(seed=0)[0])
    for _ in range(100):
        seen, true = envs.step(np.ones((16, 6)))[0], plain.step(np.ones((16, 6)))[0]
        np.testing.assert_array_equal(seen[:, :8], true[:, :8])
        lost.append((seen != true).any(axis=1))
        np.testing.assert_array_equal(seen[lost[-1], 8:], last[lost[-1], 8:] * (fill == "hold"))
        last = seen
    assert np.mean(lost) == pytest.approx(0.3, abs=0.04)


def test_quantization_rounds_readings_and_commands():
    shifts = [signal("observation", "quantize", step=0.125), signal("action", "quantize", step=0.5)]
    env, plain = make_robust("Hopper-v5", shifts), gymnasium.make("Hopper-v5")
    env.reset(seed=0)
    plain.reset(seed=0)
    true = plain.step(np.array([0.5, -1, 0]))[0]
    np.testing.assert_array_equal(env.step(np.array([0.4, -0.8, 0.2]))[0], np.round(true * 8) / 8)


def test_an_observation_delay_can_pick_a_part():
    delay = signal("latency", "interp", keys="joint_vel", low=0.05, high=0.05)
    env, plain = make_robust("HalfCheetah-v5", [delay]), gymnasium.make("HalfCheetah-v5")
    env.reset(seed=0)
    before = plain.reset(seed=0)[0]
    np.testing.assert_allclose(env.step(np.ones(6))[0], np.append(plain.step(np.ones(6))[0][:8], before[8:]))


def test_sample_shows_each_mode():
    shifts = [shift("push", torque=[2, 6], direction=[0, 1, 0]), shift("kick"), shift("beta", "gravity")]
    shifts += [signal("observation", "dropout"), signal("action", "quantize", step=0.1)]
    torque, kick, *others = sample("Hopper-v5", shifts)
    assert (torque.values.min(), torque.values.max()) == pytest.approx((2, 6), abs=0.2)
    assert [set(each.values.flat) for each in (kick, *others[1:])] == [{1}, {0.05}, {0.1}]


def test_dropout_does_not_hide_other_shifts_from_check():
    shifts = [
        shift("set", "sensor_delay", index="joint_pos", value=0.02),
        signal("observation", "dropout", probability=0.1),
    ]
    assert check("puppy", shifts, episodes=2, steps=30)
