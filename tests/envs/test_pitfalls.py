"""Faults that users of other randomization libraries have met, each with its right value."""

import gc
import pickle
import random
import weakref
from functools import partial

import gymnasium
import mujoco
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from oracle import rollout
from support import TASKS, shift, trajectory, workshop, world

from simshift import (
    NoEffectWarning,
    Randomizer,
    ShiftError,
    build_pipeline,
    make_robust,
    make_robust_vec,
)
from simshift.adapters import get_adapter
from simshift.backends.mujoco.versions import Batch

NO_GRAVITY = '<option gravity="0 0 0"/>'


def link(mass, name="link", inside=""):
    return (
        f'<body name="{name}" pos="0 0 .3"><joint name="{name}" axis="0 1 0" frictionloss=".1"/>'
        f'<inertial pos=".1 0 0" mass="{mass}" diaginertia=".01 .01 .01"/>{inside}</body>'
    )


def test_draws_do_not_compound():
    model = world(link(2))
    shifts = [
        shift("scale", "body_mass", index=1, factor=1.5),
        shift("translate", "body_com", index=1, offset=[0.03, 0, 0]),
    ]
    randomizer = Randomizer(model, shifts)
    for _ in range(100):
        randomizer.resample()
        randomizer.step()
    assert (model.body_mass[1], model.body_ipos[1, 0]) == (3.0, 0.1 + 0.03)


def test_the_other_geom_hides_a_friction_change():
    model = world(
        '<geom name="floor" type="plane" size="1 1 1" friction="1"/>'
        '<body pos="0 0 .1"><freejoint/><geom name="box" type="box" size=".1 .1 .1"/></body>'
    )
    with pytest.warns(NoEffectWarning, match="'floor' \\(friction 1\\) hides.*Put both in 'index'"):
        Randomizer(model, [shift("set", "geom_friction", index="box", value=0.3)])


@pytest.mark.parametrize(("per_entity", "distinct"), [(False, 8), (True, 112)])
def test_one_draw_serves_all_entities_unless_asked(per_entity, distinct):
    feet = "".join(f'<geom name="foot{n}" size=".01" pos="{n} 0 0"/>' for n in range(14))
    batch = Batch(world(f'<geom type="plane" size="1 1 1" friction=".1"/><body><freejoint/>{feet}</body>'), 8)
    Randomizer(batch, [shift("uniform", "geom_friction", index="foot*", per_entity=per_entity)], 0).resample()
    friction = batch.expand("geom_friction")[:, 1:, 0]
    assert len(np.unique(friction)) == distinct
    assert {len(np.unique(row)) for row in friction} == {distinct // 8}


@pytest.mark.parametrize("index", ["all", ["link", "frame"]])
def test_inertia_follows_mass(index):
    model = world(link(1, inside='<body name="frame"/>'))
    Randomizer(model, [shift("scale", "body_mass_inertia", index=index, factor=5)]).resample()
    assert model.body_mass.tolist() == [0, 5, 0]
    assert model.body_inertia[1:].tolist() == [[0.05] * 3, [0] * 3]


def test_derived_constants_follow():
    model, fresh = (world(link(1, "parent", link(mass, "child"))) for mass in (1, 3))
    Randomizer(model, [shift("set", "body_mass", index="child", value=3)]).resample()
    assert model.body_subtreemass[1] == 4
    np.testing.assert_allclose(rollout(model), rollout(fresh), rtol=0, atol=1e-12)


@pytest.mark.parametrize("as_batch", [False, True])
def test_refreshing_constants_leaves_the_state_alone(as_batch):
    model = world(link(1))
    state = Batch(model, 1) if as_batch else mujoco.MjData(model)
    shifts = [shift("scale", "body_mass", index=1, schedule={"type": "linear", "start": 1, "end": 2, "t1": 2})]
    randomizer = Randomizer(state, shifts) if as_batch else Randomizer(model, shifts, data=state)
    state.qpos, state.qvel, state.time = 0.7, 1.2, 3.0
    randomizer.resample()
    for _ in range(3):
        randomizer.step()
    assert (state.get_model(0) if as_batch else model).body_subtreemass[1] == 2
    assert [np.ravel(x)[0] for x in (state.qpos, state.qvel, state.time)] == [0.7, 1.2, 3.0]


def test_a_resized_geom_gets_new_bounds():
    model = world(
        '<geom name="table" type="box" size=".02 .02 .02"/><body pos=".2 .2 .2"><freejoint/><geom size=".03"/></body>'
    )
    Randomizer(model, [shift("set", "geom_size_xyz", index="table", value=[0.25, 0.25, 0.02])]).resample()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 1000)
    assert model.geom_rbound[0] == pytest.approx(0.3541, abs=1e-4)
    assert data.qpos[2] == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize(
    ("param", "index"), [("geom_size", "rock_mesh"), ("geom_size_xyz", "all"), ("body_scale", "rock")]
)
def test_a_mesh_is_not_resized_in_name_only(param, index):
    with pytest.raises(ShiftError, match="'rock_mesh'.*cannot be resized"):
        Randomizer(workshop(), [shift("scale", param, index=index, factor=2)])


def test_a_servos_gain_and_bias_change_together():
    model = world(
        link(1).replace(' frictionloss=".1"', ""),
        f'{NO_GRAVITY}<actuator><position joint="link" kp="3"/></actuator>',
    )
    Randomizer(model, [shift("set", "actuator_kp", value=20), shift("set", "actuator_kd", value=2)]).resample()
    assert (model.actuator_gainprm[0, 0], model.actuator_biasprm[0, :3].tolist()) == (20, [0, -20, -2])
    data = mujoco.MjData(model)
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 2000)
    assert data.qpos[0] == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("spec", [shift("scale", "joint_stiffness", factor=2), shift("uniform", "joint_stiffness")])
def test_scaling_a_zero(spec):
    with pytest.warns(NoEffectWarning, match="operation: set"):
        Randomizer(world(link(1)), [spec])


def null_shifts(adapter, mode):
    """A factor of 1 or an offset of 0 on every parameter that the model has, but for those that exclude another."""
    shifts = []
    for param in (
        param for param in adapter.list_params() if param not in ("ground_steps", "ground_stairs", "geom_mesh")
    ):
        try:
            adapter.select(param, "all")
        except ShiftError:
            continue
        null = {"translate": {"offset": 0}, "scale": {}, "gauss": {"sigma": 0}}[mode]
        shifts.append(shift(mode, param, index="all", **null))
    assert len(shifts) > 30
    return shifts


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize("mode", ["scale", "translate", "gauss"])
@pytest.mark.parametrize("task", [*TASKS, "workshop"])
@pytest.mark.slow
@pytest.mark.exhaustive(every=5)
def test_a_null_shift_changes_no_bit(task, mode):
    if task == "workshop":
        model = workshop()
        data = mujoco.MjData(model)
        Randomizer(model, null_shifts(get_adapter(model, data=data), mode), data=data).resample()
        np.testing.assert_array_equal(rollout(model, 200), rollout(workshop(), 200))
    else:
        env = make_robust(task, null_shifts(get_adapter(gymnasium.make(task)), mode))
        np.testing.assert_array_equal(trajectory(env, 200), trajectory(gymnasium.make(task), 200))


def test_each_world_has_its_own_row():
    batch = Batch(world('<body name="b"><freejoint/><geom size=".1" mass="1"/></body>', NO_GRAVITY), 4)
    randomizer = Randomizer(batch, [shift("uniform", "body_mass", index="b", name="mass")], 0)
    accelerations = batch.qacc[:, 0]
    batch.xfrc_applied[:, 1, 0] = 1
    randomizer.resample(pins={"mass": [1, 2, 3, 4]})
    batch.forward()
    np.testing.assert_allclose(accelerations, [1, 1 / 2, 1 / 3, 1 / 4])
    randomizer.resample([2])
    batch.forward()
    np.testing.assert_allclose(accelerations, [1, 1 / 2, 1 / randomizer.values["mass"][2], 1 / 4])
    assert randomizer.values["mass"][2] < 1.2


def wrapped_cart(factor):
    wrappers = gymnasium.wrappers
    env = wrappers.RecordEpisodeStatistics(
        wrappers.ClipAction(wrappers.NormalizeReward(gymnasium.make("InvertedPendulum-v5")))
    )
    return build_pipeline(env, [shift("scale", "actuator_gear", factor=factor)], 0)


def test_the_write_reaches_the_simulator_under_wrappers_and_in_workers():
    envs = AsyncVectorEnv([partial(wrapped_cart, factor) for factor in (1, 2)], context="spawn")
    try:
        envs.reset(seed=[0, 0])
        speeds = envs.step(np.ones((2, 1)))[0][:, 2]
    finally:
        envs.close()
    assert speeds[1] / speeds[0] == pytest.approx(2, rel=0.05)


def test_no_draw_escapes_the_seed():
    def global_generators():
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    shifts = [
        shift("uniform", "gravity"),
        shift("push", interval=7),
        shift("gauss", target="transition", sigma=1e-3),
    ]
    before, second_episodes = global_generators(), []
    for length in (10, 200):
        env = make_robust("HalfCheetah-v5", shifts, 0)
        trajectory(env, length)
        second_episodes.append(trajectory(env, 20, seed=None))
    np.testing.assert_array_equal(*second_episodes)
    assert global_generators() == before


def episode_draws(mode):
    """For each of 4 worlds and 5 episodes: the draw in the model, and the one that its last step reports."""
    envs = make_robust_vec("Hopper-v5", 4, [shift("uniform", "gravity")], 0, autoreset_mode=mode)
    envs.reset()
    envs.action_space.seed(0)
    episodes = [[] for _ in range(4)]
    while min(map(len, episodes)) < 5:
        in_force = get_adapter(envs).read("gravity") / -9.81
        _, _, terminated, _, info = envs.step(envs.action_space.sample())
        for ended in terminated.nonzero()[0]:
            reported = info["final_info"] if mode == AutoresetMode.SAME_STEP else info
            episodes[ended].append((in_force[ended], reported["shifts"]["gravity"][ended]))
        if mode == AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    return np.array([own[:5] for own in episodes])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_neither_hides_nor_repeats_draws(mode):
    draws = episode_draws(mode)
    assert len(np.unique(draws[..., 1])) == 20
    np.testing.assert_allclose(draws[..., 0], draws[..., 1], rtol=1e-15)
    np.testing.assert_array_equal(draws, episode_draws(AutoresetMode.NEXT_STEP))


@pytest.mark.parametrize("make", [make_robust, partial(make_robust_vec, num_envs=2)], ids=["single", "vector"])
@pytest.mark.slow
def test_memory_does_not_grow_and_a_closed_environment_is_collected(make):
    env = make(
        "Hopper-v5",
        shifts=[shift("uniform", "body_mass_inertia", index="all"), shift("push", interval=1)],
        seed=0,
    )
    for _ in range(100):
        env.reset()
    before = psutil.Process().memory_info().rss
    for _ in range(10_000):
        env.reset()
    assert psutil.Process().memory_info().rss - before < 5e6
    env.step(env.action_space.sample())
    task = env.unwrapped
    references = [weakref.ref(x) for x in (env, task, *([task.batch] if task is env else [task.model, task.data]))]
    env.close()
    del env, task
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)
