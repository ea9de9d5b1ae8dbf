"""Signal shifts in vector environments equal those in single ones."""

import copy
import json
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import Echo, actions_for, assert_same, shift, signal, trajectory

from simshift import ShiftError, bind_actor, build_pipeline, make_robust, make_robust_vec
from simshift.policies import load_policy

SINE = {"type": "sine", "start": 0.5, "end": 1.5, "period": 7}
OBSERVED = [
    signal("observation", "gauss", schedule=SINE),
    signal("observation", "uniform", schedule={**SINE, "clock": "training"}),
    signal("observation", "bias"),
    signal("observation", "relative"),
    signal("latency", "interp", high=0.03, name="late"),
    signal("latency", "interp", high=0.01, resample="step", schedule=SINE, name="jitter"),
]
PAID = [
    signal("reward", "uniform"),
    signal("reward", "delay", steps=4),
    signal("latency", "delay", steps=3, release="shift"),
    signal("cost", "gauss"),
    signal("cost", "shift", shift=1, info_key="risk"),
]
DELAYS = [
    signal("latency", "fixed", steps=2),
    signal("latency", "buffer", high=3),
    signal("latency", "buffer", high=2, resample="step", name="uneven"),
]
SIGNALS = [*OBSERVED, *PAID, *DELAYS, signal("action", "gauss", schedule=SINE), signal("action", "oppose")]
PHYSICS = [
    shift("uniform", "timestep", low=0.5, high=1),
    shift("push", interval=5),
    signal("latency", "substep", schedule=SINE),
]


def compare(ours, theirs, mode, steps=80):
    assert_same(ours.reset(seed=3), theirs.reset(seed=3))
    endings = 0
    for step, actions in enumerate(actions_for(ours, steps)):
        result = ours.step(actions)
        assert_same(result, theirs.step(actions))
        due = result[2] | result[3]
        endings += due.sum()
        mask = (due if mode == AutoresetMode.DISABLED else False) | ((np.arange(3) == 1) & (step == 5))
        if mask.any():
            assert_same(*(envs.reset(options={"reset_mask": mask}) for envs in (ours, theirs)))
    assert endings >= 6
    ours.close()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", ["Hopper-v5", "Ant-v5"])
def test_the_fast_path(task, mode):
    shifts = [*SIGNALS, *PHYSICS]
    ours = make_robust_vec(task, 3, shifts, 1, autoreset_mode=mode, max_episode_steps=25)
    assert ours.get_model(2).nq == ours.unwrapped.batch.qpos.shape[1]
    compare(
        ours,
        SyncVectorEnv([partial(make_robust, task, shifts, 1, max_episode_steps=25)] * 3, autoreset_mode=mode),
        mode,
    )


def images():
    observed = spaces.Dict(
        image=spaces.Box(0, 255, (4, 4), np.uint8), speed=spaces.Box(0, 99, (2,)), gear=spaces.Discrete(99)
    )
    task = Echo(observed, length=11)
    task.dt = 0.02
    return task


TASKS = {
    "discrete": (partial(gymnasium.make, "CartPole-v1"), [*OBSERVED, *PAID, *DELAYS]),
    "continuous": (partial(gymnasium.make, "Pendulum-v1", max_episode_steps=13), SIGNALS),
    "dict": (
        images,
        [*SIGNALS, signal("observation", "gauss", sigma=30, keys=["image"]), signal("action", "rotate")],
    ),
}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", TASKS)
def test_any_vector_environment(kind, mode):
    make, shifts = TASKS[kind]
    ours = build_pipeline(SyncVectorEnv([make] * 3, autoreset_mode=mode), shifts, 1)
    compare(ours, SyncVectorEnv([lambda: build_pipeline(make(), shifts, 1)] * 3, autoreset_mode=mode), mode)


def test_worker_processes_that_hold_shifts_of_their_own():
    inner, outer = [shift("uniform", "gravity"), signal("observation", "gauss")], SIGNALS[:6]
    make = partial(make_robust, "Pendulum-v1", inner, 1, max_episode_steps=13)
    ours = build_pipeline(AsyncVectorEnv([make] * 3, context="spawn"), outer, 1)
    pinned = ours.reset(options={"shifts": {"gravity": 2, "late": [0, 0.01, 0.02]}})[1]["shifts"]
    assert (pinned["gravity"].tolist(), pinned["late"].tolist()) == ([2] * 3, [0, 0.01, 0.02])
    assert {"observation.gauss", "observation.gauss#2"} <= set(pinned)
    theirs = SyncVectorEnv([lambda: build_pipeline(make(), outer, 1)] * 3)
    theirs.reset(seed=1, options={"shifts": {"gravity": 2}})
    compare(ours, theirs, AutoresetMode.NEXT_STEP)


def test_gymnasiums_own_batched_cartpole():
    shifts = [signal("observation", "shift", shift=0.5)]
    ours, bare = (
        build_pipeline(gymnasium.make_vec("CartPole-v1", 4), shifts, 7),
        gymnasium.make_vec("CartPole-v1", 4),
    )
    np.testing.assert_allclose(ours.reset()[0][:, 1], bare.reset(seed=7)[0][:, 1] + 0.5, atol=1e-6)
    for actions in actions_for(ours, 40):
        np.testing.assert_allclose(ours.step(actions)[0][:, 1], bare.step(actions)[0][:, 1] + 0.5, atol=1e-6)


def test_a_delay_is_what_was_asked_whatever_other_worlds_do():
    members = [partial(Echo, actions=spaces.Discrete(99), length=length) for length in (2, 5)]
    envs = build_pipeline(SyncVectorEnv(members), [signal("latency", "fixed", steps=2)])
    envs.reset()
    for command in range(1, 6):
        envs.step(np.array([command, command]))
    assert [member.received for member in envs.unwrapped.envs] == [[4, 4], [1, 1, 1, 2, 3]]


def test_a_shift_of_the_simulator_cannot_wrap_a_vector_environment():
    with pytest.raises(ShiftError, match="Give it to make_robust_vec"):
        build_pipeline(gymnasium.make_vec("CartPole-v1", 2), [shift("uniform", "gravity")])


@pytest.mark.parametrize("vector", [False, True])
def test_copies_and_checkpoints_keep_the_histories(vector):
    make = partial(make_robust_vec, num_envs=2) if vector else make_robust
    env = make("HalfCheetah-v5", shifts=[*SIGNALS, *PHYSICS[:1], PHYSICS[2]], seed=0)
    actions = actions_for(env, 20)
    env.reset()
    for action in actions[:8]:
        env.step(action)
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    resumed = make("HalfCheetah-v5", shifts=list(env.shifts.values()), seed=0)
    resumed.reset()
    resumed.load_state_dict(json.loads(json.dumps(env.state_dict())))
    assert resumed.state_dict() == env.state_dict()
    for action in actions[8:]:
        result = env.step(action)
        for twin in twins:
            assert_same(twin.step(action), result, tolerance=0)


@pytest.mark.parametrize("vector", [False, True])
def test_pins_reach_every_layer_and_a_bad_one_moves_none(vector):
    inner = (partial(make_robust_vec, num_envs=2) if vector else make_robust)(
        "Hopper-v5", shifts=[PHYSICS[0], DELAYS[1]], seed=0
    )
    env = build_pipeline(inner, [OBSERVED[4]] if vector else [OBSERVED[4], shift("uniform", "gravity")])
    pins = {"timestep": 0.5, "latency.buffer": 3, "late": 0.02}
    draws = env.reset(options={"shifts": pins})[1]["shifts"]
    assert {label: np.ravel(draws[label])[-1] for label in pins} == pins
    state = env.state_dict()
    for bad, message in (
        ({"latency.buffer": 4}, "from 0 to 3"),
        ({"timestep": -1}, "above 0"),
        ({"lat": 1}, "'late'"),
    ):
        with pytest.raises(ShiftError, match=message):
            env.reset(options={"shifts": pins | bad})
        assert env.state_dict() == state


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
def test_check_env():
    # Without those that remember across resets by design.
    env = make_robust("Hopper-v5", [*SIGNALS[:1], *SIGNALS[2:3], *SIGNALS[4:], *PHYSICS], 0)
    check_env(env, skip_render_check=True)
    np.testing.assert_array_equal(trajectory(gymnasium.make(env.spec)), trajectory(env))


@pytest.mark.parametrize("batched", [False, True])
def test_attacks(batched):
    pytest.importorskip("torch", reason="needs the extra 'torch'")
    shifts, actor = [signal("observation", "adversarial", steps=2)], load_policy("hopper-nominal").actor
    actor.batched = batched
    ours = make_robust_vec("Hopper-v5", 3, shifts, 1, max_episode_steps=9)
    theirs = SyncVectorEnv([partial(make_robust, "Hopper-v5", shifts, 1, max_episode_steps=9)] * 3)
    assert bind_actor(ours, actor) == bind_actor(theirs, actor) == 1
    compare(ours, theirs, AutoresetMode.NEXT_STEP, 25)
