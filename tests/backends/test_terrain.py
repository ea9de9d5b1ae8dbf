"""Uneven ground, measured with rays and with bodies that rest on it."""

import pickle

import gymnasium
import mujoco
import numpy as np
import pytest
from support import actions_for, hopper, shift

from simshift import Randomizer, ShiftError, make_robust, make_robust_vec


def heights(model, data, xs, y=1.0):
    """Return the height of the ground beside the robot."""
    mujoco.mj_forward(model, data)
    hit = np.zeros(1, np.int32)
    return np.array([5 - mujoco.mj_ray(model, data, [x, y, 5], [0, 0, -1], None, 1, -1, hit) for x in xs])


def ground(envs, world, xs):
    return heights(envs.get_model(world), envs.get_data(world), xs)


def test_each_world_and_episode_has_new_bumps_of_its_drawn_height():
    envs = make_robust_vec("puppy", 3, [shift("uniform", "ground_roughness", operation="set", low=0.01, high=0.05)], 0)
    seen = []
    for _ in range(2):
        draws = envs.reset()[1]["shifts"]["ground_roughness"]
        for world, draw in enumerate(draws):
            seen.append(ground(envs, world, np.linspace(-2, 2, 400)) / round(draw, 3))
            assert -1 - 1e-6 <= seen[-1].min() < -0.7 < -0.3 < seen[-1].max() <= 1e-6
    assert np.abs(np.corrcoef(seen) - np.eye(6)).max() < 0.6


def test_stairs_rise_from_a_landing_and_steps_lie_below_the_floor():
    envs = make_robust_vec("puppy", 1, [shift("set", "ground_stairs", value=0.04)])
    envs.reset(seed=0)
    np.testing.assert_allclose(
        ground(envs, 0, 0.45 + 0.3 * np.arange(7)), 0.04 * np.array([0, 1, 2, 3, 4, 5, 5]), atol=1e-6
    )
    envs = make_robust_vec("puppy", 1, [shift("set", "ground_steps", value=0.04)])
    envs.reset(seed=0)
    levels = ground(envs, 0, np.linspace(-2.39, 2.39, 300))
    assert (levels.min(), levels.max()) == pytest.approx((-0.04, 0), abs=1e-6)
    assert (np.abs(np.diff(levels)) < 1e-9).mean() > 0.8


@pytest.mark.parametrize("task", ["HalfCheetah-v5", "Ant-v5"])
def test_the_ground_goes_on_however_far_the_robot_goes(task):
    env = make_robust(task, [shift("set", "ground_roughness", value=0.03)])
    env.reset(seed=0)
    sim, xs = env.unwrapped, np.linspace(-1, 1, 30)
    near = heights(sim.model, sim.data, xs, 1.7)
    sim.data.qpos[0] += 480
    for _ in range(30):
        env.step(np.zeros(sim.model.nu))
    assert sim.data.ncon
    assert sim.data.body("torso").xpos[2] > 0.2
    np.testing.assert_allclose(heights(sim.model, sim.data, xs + 480, 1.7), near, atol=1e-6)


def test_the_paths_agree_and_a_height_of_zero_is_the_flat_floor():
    shifts = [shift("choice", "ground_roughness", operation="set", values=[0, 0.02])]
    env, envs, plain = (
        make_robust("Hopper-v5", shifts),
        make_robust_vec("Hopper-v5", 2, shifts),
        gymnasium.make("Hopper-v5"),
    )
    for height in (0.02, 0.0):
        plain.reset(seed=4)
        for each in (env, envs):
            each.reset(seed=4, options={"shifts": {"ground_roughness": height}})
        for _ in range(25):
            single, flat = env.step(np.zeros(3))[0], plain.step(np.zeros(3))[0]
            np.testing.assert_allclose(envs.step(np.zeros((2, 3)))[0][0], single, atol=1e-9)
        assert np.array_equal(single, flat) == (height == 0)
        action = actions_for(env, 1)[0]
        for each, given in ((env, action), (envs, np.array([action] * 2))):
            copied = pickle.loads(pickle.dumps(each))
            np.testing.assert_array_equal(copied.step(given)[0], each.step(given)[0])


def test_ground_that_cannot_be_made_is_refused():
    rough = shift("set", "ground_roughness", value=0.02)
    with pytest.raises(ShiftError, match="only one pattern"):
        make_robust("Hopper-v5", [rough, shift("set", "ground_stairs", value=0.02)])
    with pytest.raises(ShiftError, match="needs exactly one floor"):
        make_robust("Reacher-v5", [rough])
    with pytest.raises(ShiftError, match="cannot replace a model that you hold"):
        Randomizer(hopper(), [rough])
