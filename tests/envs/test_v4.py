"""The v4 tasks on the fast path, and their move to single environments for programs that ask for those."""

import copy
import json
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import actions_for, assert_same, noise, shift, signal

from simshift import ADR, ExternalSamples, build_pipeline, make_robust, make_robust_vec
from simshift.envs.vector import RobustVectorEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")
NAMES = (
    "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Reacher Swimmer Walker2d"
)
TASKS = [f"{name}-v4" for name in NAMES.split()]
PHYSICAL = [
    shift("uniform", "body_mass_inertia", index="all", per_entity=True, name="mass"),
    shift("loguniform", "actuator_gear", index="all", resample=20, name="gear"),
    shift("uniform", "timestep", low=0.9, high=1.0, schedule={"type": "linear", "t1": 9}),
    shift("push", body=2, interval=7, duration=3, force=5),
    noise(q_sigma=1e-4, v_sigma=1e-3),
]
SIGNALS = [signal("observation", "relative", name="noise"), signal("latency", "buffer", high=2, name="delay")]
RUN = {"exclude_current_positions_from_observation": False, "reset_noise_scale": 0.02, "ctrl_cost_weight": 0.3}
HEALTH = {**RUN, "healthy_reward": 3, "terminate_when_unhealthy": False}
ARGUMENTS = {
    "Ant-v4": {**HEALTH, "use_contact_forces": True, "contact_force_range": (-9, 20), "healthy_z_range": (0.6, 0.8)},
    "HalfCheetah-v4": {**RUN, "forward_reward_weight": 2},
    "Hopper-v4": {**HEALTH, "healthy_state_range": (-3, 3), "forward_reward_weight": 2},
    "Humanoid-v4": {**HEALTH, "healthy_z_range": (1.3, 2), "forward_reward_weight": 2},
    "Swimmer-v4": {**RUN, "forward_reward_weight": 2},
    "Walker2d-v4": {**HEALTH, "healthy_angle_range": (-0.1, 0.1)},
}


def pair(task, shifts, mode=AutoresetMode.NEXT_STEP, **arguments):
    arguments["max_episode_steps"] = 24
    theirs = SyncVectorEnv([partial(make_robust, task, shifts, 1, **arguments)] * 3, autoreset_mode=mode)
    return make_robust_vec(task, 3, shifts, 1, autoreset_mode=mode, **arguments), theirs


def run_alike(ours, theirs, steps, seed=0):
    for actions in actions_for(theirs, steps, seed):
        assert_same(ours.step(actions), theirs.step(actions))


def is_fast(envs):
    return isinstance(envs.unwrapped, RobustVectorEnv)


@pytest.mark.parametrize("task", TASKS)
def test_without_shifts_it_is_the_stock_task(task):
    ours, theirs = make_robust_vec(task, 2), gymnasium.make_vec(task, 2, "sync")
    assert is_fast(ours) and (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in actions_for(ours, 40):
        assert_same(ours.step(actions)[:4], theirs.step(actions)[:4])


@pytest.mark.parametrize(("task", "arguments"), [*((task, {}) for task in TASKS), *ARGUMENTS.items()])
def test_parity_before_and_after_a_move_in_the_middle_of_an_episode(task, arguments):
    mode = list(AutoresetMode)[(TASKS.index(task) + bool(arguments)) % 2]
    ours, theirs = pair(task, PHYSICAL + SIGNALS * (len(task) % 2), mode, **arguments)
    assert_same(ours.reset(seed=11), theirs.reset(seed=11))
    run_alike(ours, theirs, 33)
    assert is_fast(ours)
    assert ours.get_attr("np_random_seed") == (11, 12, 13) and not is_fast(ours)
    mask = {"reset_mask": np.arange(3) == 1}
    assert_same(ours.reset(options=dict(mask)), theirs.reset(options=dict(mask)))
    run_alike(ours, theirs, 20, seed=1)


def test_it_is_still_a_sync_vector_env(caplog):
    ours, theirs = pair("Reacher-v4", PHYSICAL[:2])
    assert isinstance(ours, SyncVectorEnv)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    assert_same(ours.envs[2].unwrapped.goal, theirs.envs[2].unwrapped.goal)
    assert "have left the fast path" in caplog.text
    ours, theirs = pair("Hopper-v4", PHYSICAL[:2])
    for envs in (ours, theirs):
        envs.set_attr("_healthy_reward", [1.0, 2.0, 3.0])
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    run_alike(ours, theirs, 5)


def stack(move):
    inner = make_robust_vec("Hopper-v4", 3, PHYSICAL[:2] + SIGNALS, 1, max_episode_steps=6)
    envs = build_pipeline(inner, [signal("action", "gauss", name="jitter")], 1)
    if move:
        envs.get_attr("dt")
    return envs


@pytest.mark.parametrize(("saver_moves", "loader_moves"), [(False, False), (False, True), (True, False)])
def test_a_checkpoint_loads_on_either_path(saver_moves, loader_moves):
    saver, loader = stack(saver_moves), stack(loader_moves)
    saver.reset()
    for actions in actions_for(saver, 9):
        saver.step(actions)
    loader.load_state_dict(json.loads(json.dumps(saver.state_dict())))
    assert is_fast(loader) == (not saver_moves and not loader_moves)
    assert list(loader.shifts) == ["mass", "gear", "noise", "delay", "jitter"]
    pins = {"shifts": {"gear": 1.1}}
    assert_same(loader.reset(options=pins)[1], saver.reset(options=pins)[1])


def test_copies_curricula_and_external_samples_survive_the_move():
    def build():
        shifts = [PHYSICAL[0], shift("uniform", "gravity", name="gravity")]
        adr = ADR(
            shifts, {"gravity": {"init_range": [0.9, 1.1], "delta": 0.05}}, thresholds=(-9, -8), queue_length=2, seed=0
        )
        envs = make_robust_vec("Hopper-v4", 3, adr.shifts, 1, max_episode_steps=4)
        ExternalSamples(envs, ["mass"]).use(lambda random: random.uniform(0.9, 1.1, 4))
        return adr.wrap(envs)

    ours, twin = build(), build()
    assert_same(ours.reset(seed=0), twin.reset(seed=0))
    run_alike(ours, twin, 14)
    assert len(ours.unwrapped.envs) == 3
    run_alike(ours, twin, 30)
    assert is_fast(twin) and not is_fast(ours)
    envs = stack(move=False)
    envs.reset()
    moved = copy.deepcopy(envs)
    moved.call("has_wrapper_attr", "dt")
    run_alike(pickle.loads(pickle.dumps(moved)), envs, 9)
