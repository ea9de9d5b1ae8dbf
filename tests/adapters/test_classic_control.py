"""Gymnasium's classic control tasks, against stock tasks whose attributes or source were edited."""

import copy
import inspect
import pickle
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import NormalizeReward, RecordEpisodeStatistics, TransformReward
from support import shift, trajectory

from simshift import NoEffectWarning, ShiftError, build_pipeline, make_robust
from simshift.adapters import get_adapter

CART, PENDULUM, ACROBOT = "CartPole-v1", "Pendulum-v1", "Acrobot-v1"
CAR, SMOOTH_CAR = "MountainCar-v0", "MountainCarContinuous-v0"


def from_edited_source(task, old, new):
    """The task as its authors would have built it with another number."""
    stock = type(gymnasium.make(task).unwrapped)
    source = inspect.getsource(sys.modules[stock.__module__])
    assert old in source
    scope = {"__name__": "edited"}
    exec(source.replace(old, new), scope)
    return scope[stock.__name__]()


@pytest.mark.parametrize(
    ("task", "param", "index", "old", "new"),
    [
        (CART, "gravity", None, "gravity = 9.8", "gravity = 19.6"),
        (CART, "timestep", None, "tau = 0.02", "tau = 0.04"),
        (CART, "body_mass", "cart", "masscart = 1.0", "masscart = 2.0"),
        (CART, "body_mass_inertia", "pole", "masspole = 0.1", "masspole = 0.2"),
        (CART, "masspole", None, "masspole = 0.1", "masspole = 0.2"),
        (CART, "body_length", None, "self.length = 0.5", "self.length = 1.0"),
        (CART, "length", None, "self.length = 0.5", "self.length = 1.0"),
        (CART, "actuator_gear", "all", "force_mag = 10.0", "force_mag = 20.0"),
        (PENDULUM, "gravity", None, "self.g = g", "self.g = 2 * g"),
        (PENDULUM, "body_mass", "pole", "self.m = 1.0", "self.m = 2.0"),
        (PENDULUM, "body_length", "pole", "self.l = 1.0", "self.l = 2.0"),
        (PENDULUM, "actuator_gear", None, "3.0 / (m", "6.0 / (m"),
        (ACROBOT, "gravity", None, "g = 9.8", "g = 19.6"),
        (ACROBOT, "body_mass", "link2", "LINK_MASS_2 = 1.0", "LINK_MASS_2 = 2.0"),
        (ACROBOT, "body_inertia", None, "LINK_MOI = 1.0", "LINK_MOI = 2.0"),
        (ACROBOT, "body_length", "link2", "LINK_COM_POS_2 = 0.5", "LINK_COM_POS_2 = 1.0"),
        (ACROBOT, "actuator_gear", None, "[-1.0, 0.0, +1]", "[-2.0, 0.0, 2.0]"),
        (CAR, "gravity", None, "gravity = 0.0025", "gravity = 0.005"),
        (CAR, "actuator_gear", None, "self.force = 0.001", "self.force = 0.002"),
        (SMOOTH_CAR, "gravity", None, "0.0025 * math", "0.005 * math"),
        (SMOOTH_CAR, "actuator_gear", None, "self.power = 0.0015", "self.power = 0.003"),
    ],
)
def test_doubling_equals_an_edit_of_the_source(task, param, index, old, new):
    env, bare = (
        make_robust(task, [shift("scale", param, index=index, factor=2)]),
        trajectory(gymnasium.make(task)),
    )
    shifted = trajectory(env)
    np.testing.assert_array_equal(shifted, trajectory(from_edited_source(task, old, new)))
    assert not np.array_equal(shifted, bare)
    np.testing.assert_array_equal(trajectory(gymnasium.make(task)), bare)
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        np.testing.assert_array_equal(trajectory(twin), shifted)


def test_gravity_has_the_same_sign_on_every_simulator():
    env = make_robust(CART, [shift("set", "gravity", component="z", value=-3.7)])
    env.reset()
    assert (env.unwrapped.gravity, get_adapter(env).get_nominal("gravity")) == (3.7, -9.8)


@pytest.mark.parametrize("param", ["masspole", "length", "body_mass"])
def test_values_stay_physical(param):
    with pytest.raises(ShiftError, match="must be above 0"):
        make_robust(CART, [shift("uniform", param, low=-1)])


def test_the_later_shift_wins_across_two_names_for_one_number():
    ramp = {"type": "linear", "start": 1, "end": 2, "t1": 2}
    env = make_robust(
        CART, [shift("scale", "body_mass", index="all", schedule=ramp), shift("set", "masspole", value=0.5)]
    )
    env.reset()
    for _ in range(3):
        env.step(0)
    task = env.unwrapped
    assert (task.masscart, task.masspole, task.total_mass, task.polemass_length) == (2, 0.5, 2.5, 0.25)


def wrapped_cart(factor):
    env = RecordEpisodeStatistics(TransformReward(NormalizeReward(gymnasium.make(CART)), abs))
    return build_pipeline(env, [shift("scale", "force_mag", factor=factor)], 0)


def test_the_write_lands_on_the_cart_under_wrappers_and_in_workers():
    envs = AsyncVectorEnv([partial(wrapped_cart, factor) for factor in (1, 2)], context="spawn")
    try:
        before = envs.reset(seed=[0, 0])[0][:, 1]
        gains = envs.step(np.array([1, 1]))[0][:, 1] - before
    finally:
        envs.close()
    assert gains[1] / gains[0] == pytest.approx(2, rel=0.01)


def test_a_torque_limit_beyond_the_action_space_is_reported():
    with pytest.warns(NoEffectWarning, match="'actuator_gear'"):
        env = make_robust(PENDULUM, [shift("scale", "max_torque", factor=2)])
    np.testing.assert_array_equal(trajectory(env), trajectory(gymnasium.make(PENDULUM)))
