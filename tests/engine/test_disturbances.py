"""Pushes, kicks and state noise."""

import copy

import mujoco
import numpy as np
import pytest
from support import noise, shift, workshop, world

from simshift import NoEffectWarning, Randomizer, ShiftError, build_pipeline, make_robust, make_robust_vec
from simshift.adapters import get_adapter
from simshift.backends.mujoco.versions import Batch

PUCK = '<body name="torso"><freejoint/><geom size=".1" mass="2"/></body>'


def puck():
    return world(PUCK, '<option gravity="0 0 0"/>')


def forces(shifts, steps, own=0.0, pins=None):
    model = puck()
    data = mujoco.MjData(model)
    randomizer = Randomizer(model, shifts, seed=0, data=data)
    randomizer.resample(pins=pins)
    data.xfrc_applied[1, 2] = own
    seen = []
    for _ in range(steps):
        randomizer.step()
        seen.append(data.xfrc_applied[1, :3].copy())
        mujoco.mj_step(model, data)
    return np.array(seen), data


def test_a_push_comes_at_its_phase_lasts_its_duration_and_moves_the_body():
    push = shift("push", interval=5, duration=2, force=10, direction=[3, 0, 4], name="push")
    seen, data = forces([push], 12, pins={"push": 3})
    np.testing.assert_allclose(seen, np.outer([0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0], [6, 0, 8]))
    np.testing.assert_allclose(data.qvel[:3], np.array([6, 0, 8]) / 2 * 4 * 0.002)


@pytest.mark.parametrize(("direction", "distinct"), [("random_xy", 40), ("random_x", 2)])
def test_each_push_has_its_own_direction(direction, distinct):
    seen, _ = forces([shift("push", interval=2, duration=2, direction=direction, name="p")], 80, pins={"p": 0})
    np.testing.assert_allclose(np.linalg.norm(seen, axis=1), 50)
    np.testing.assert_array_equal(seen[::2], seen[1::2])
    assert not seen[:, 2].any()
    assert len(np.unique(seen, axis=0)) == distinct


def test_phases_cover_the_interval():
    randomizer = Randomizer(Batch(puck(), 200), [shift("push", interval=7, name="p")], seed=0)
    randomizer.resample()
    assert set(randomizer.values["p"]) == set(range(7))


def test_pushes_add_to_each_other_and_to_the_users_own_force():
    ramp = {"type": "linear", "t1": 4}
    shifts = [
        shift("push", interval=4, duration=2, force=1, direction=[0, 0, 1], name="a"),
        shift("push", interval=9, duration=3, force=40, direction=[0, 0, 1], name="b", schedule=ramp),
    ]
    seen, _ = forces(shifts, 7, own=0.25, pins={"a": 0, "b": 1})
    assert seen[:, 2].tolist() == [1.25, 11.25, 20.25, 30.25, 1.25, 1.25, 0.25]


def test_nested_pushes_add_up_and_end_with_the_episode():
    always = {"interval": 1, "duration": 1, "direction": [1, 0, 0]}
    inner = make_robust("Hopper-v5", [shift("push", force=3, **always)], max_episode_steps=2)
    env = build_pipeline(inner, [shift("push", force=4, **always)])
    applied = env.unwrapped.data.xfrc_applied
    for _ in range(2):
        env.reset()
        assert not applied.any()
        env.step(np.zeros(3))
        assert applied[1].tolist() == [7, 0, 0, 0, 0, 0]
        assert env.step(np.zeros(3))[3]
        assert not applied.any()


def test_state_noise_has_the_declared_spread_and_keeps_quaternions_unit():
    model = workshop()
    batch = Batch(model, 1000)
    batch.reset()
    randomizer = Randomizer(batch, [noise(q_sigma=0.05, v_sigma=0.5)], seed=0)
    randomizer.resample()
    randomizer.step()
    assert not batch.qvel.any(), "noise follows a step; it does not precede the first"
    randomizer.step()
    np.testing.assert_allclose((batch.qpos - model.qpos0)[:, :8].std(axis=0), 0.05, rtol=0.1)
    np.testing.assert_allclose(batch.qvel.std(axis=0), 0.5, rtol=0.1)
    assert abs(np.corrcoef(batch.qpos[:, 0], batch.qvel[:, 0])[0, 1]) < 0.1
    for quaternions in (
        batch.qpos[:, batch.model.joint(name).qposadr + first + np.arange(4)]
        for name, first in (("cube_joint", 3), ("socket", 0))
    ):
        assert quaternions[:, 1:].std() > 0.04
        np.testing.assert_allclose(np.linalg.norm(quaternions, axis=1), 1, rtol=1e-14)


def test_an_observation_predates_its_noise_and_a_last_step_has_none():
    env = make_robust("Hopper-v5", [noise(v_sigma=0.1)], 0, max_episode_steps=2)
    bare = make_robust("Hopper-v5", [], 0)
    data = env.unwrapped.data
    env.reset(), bare.reset()
    observation = env.step(np.zeros(3))[0]
    np.testing.assert_array_equal(observation, bare.step(np.zeros(3))[0])
    np.testing.assert_array_equal(data.qpos[1:], observation[:5])
    assert (data.qvel != observation[5:]).all()
    np.testing.assert_array_equal(env.step(np.zeros(3))[0][5:], data.qvel)


def test_the_first_noise_uses_the_schedule_at_step_one():
    env = make_robust("Hopper-v5", [noise(sigma=0.01, schedule={"type": "step", "start": 0, "end": 1, "t1": 2})], 0)
    env.reset()
    assert [(env.step(np.zeros(3))[0][5:] != env.unwrapped.data.qvel).any() for _ in range(2)] == [
        False,
        True,
    ]


def test_inject_state_noise():
    env = make_robust("Ant-v5")
    env.reset(seed=0)
    data = env.unwrapped.data
    qpos, qvel = data.qpos.copy(), data.qvel.copy()
    get_adapter(env).inject_state_noise(np.random.default_rng(0), 0.1, 0.0, scale=2)
    np.testing.assert_allclose(data.qpos[:3] - qpos[:3], np.random.default_rng(0).normal(0, 0.2, 3))
    np.testing.assert_array_equal(data.xpos[1], data.qpos[:3])
    np.testing.assert_array_equal(data.qvel, qvel)
    assert np.linalg.norm(data.qpos[3:7]) == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(
    "spec", [shift("push"), noise(sigma=0.1), shift("set", "freejoint_pos", index="torso", value=1)]
)
def test_a_shift_of_the_state_needs_data(spec):
    with pytest.raises(ShiftError, match="pass data="):
        Randomizer(puck(), [spec])


@pytest.mark.parametrize("way", ["checkpoint", "copy"])
def test_a_push_that_is_interrupted_is_neither_doubled_nor_left_behind(way):
    model = puck()
    data = mujoco.MjData(model)
    randomizer = Randomizer(model, [shift("push", interval=10, duration=3, direction=[1, 0, 0], name="p")], data=data)
    randomizer.resample(pins={"p": 1})
    randomizer.step()
    state = randomizer.state_dict()
    randomizer.step()
    if way == "checkpoint":
        randomizer.load_state_dict(state)
    else:
        model, data, randomizer = copy.deepcopy((model, data, randomizer))
    seen = [(randomizer.step(), data.xfrc_applied[1, 0])[1] for _ in range(4)]
    assert seen == ([50, 50, 50, 0] if way == "checkpoint" else [50, 50, 0, 0])


def test_a_kick_adds_its_velocity_once_in_each_interval():
    kick = shift("kick", interval=5, velocity=2, direction=[3, 0, 4], name="kick")
    np.testing.assert_array_equal(forces([kick], 3, pins={"kick": 3})[1].qvel, 0)
    np.testing.assert_allclose(forces([kick], 8, pins={"kick": 3})[1].qvel, [1.2, 0, 1.6, 0, 0, 0])
    np.testing.assert_allclose(forces([kick], 9, pins={"kick": 3})[1].qvel, [2.4, 0, 3.2, 0, 0, 0])


def test_a_kick_follows_tilted_slides_and_reaches_a_robot_once():
    slides = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint axis="0 0 1"/>'
    limb = '<body name="limb" pos="0 0 .3"><joint type="slide"/><geom size=".1"/></body>'
    model = world(f'<body name="torso" euler="0 0 30">{slides}<geom size=".1"/>{limb}</body>')
    data = mujoco.MjData(model)
    randomizer = Randomizer(model, [shift("kick", body=["torso", "limb"], interval=1, direction=[1, 0, 0])], data=data)
    randomizer.resample()
    randomizer.step()
    np.testing.assert_allclose(data.cvel[1:], [[0, 0, 0, 1, 0, 0]] * 2, atol=1e-12)


def test_a_kick_is_the_same_on_the_fast_path():
    kick = [shift("kick", interval=3, direction="random_x")]
    single, many, bare = make_robust("Hopper-v5", kick), make_robust_vec("Hopper-v5", 2, kick), make_robust("Hopper-v5")
    single.reset(seed=1), many.reset(seed=0), bare.reset(seed=1)
    for _ in range(3):
        ours, batched, plain = single.step(np.zeros(3))[0], many.step(np.zeros((2, 3)))[0], bare.step(np.zeros(3))[0]
    np.testing.assert_allclose(batched[1], ours, atol=1e-9)
    assert abs(ours[5] - plain[5]) == pytest.approx(1, abs=0.01)


def test_a_kick_that_cannot_act_is_reported():
    with pytest.warns(NoEffectWarning, match="no joint lets 'torso' slide in this direction"):
        make_robust("Hopper-v5", [shift("kick", direction=[0, 1, 0])])
    with pytest.raises(ShiftError, match="'fingertip' neither floats nor slides.*use the mode 'push'"):
        make_robust("Reacher-v5", [shift("kick", body="fingertip")])
