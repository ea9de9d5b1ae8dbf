"""Gymnasium-Robotics, dm_control through Shimmy, and robosuite's layout, by the MuJoCo adapter."""

import pickle
from functools import partial
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces.utils import flatten
from gymnasium.vector import SyncVectorEnv
from support import actions_for, assert_same, hopper, noise, shift, signal

from simshift import build_pipeline, evaluate, make_env, make_robust
from simshift.adapters import MujocoDynamicsAdapter, get_adapter

ROBOTS = [
    "FetchPush-v4",
    "FetchPickAndPlace-v4",
    "HandReach-v3",
    "HandManipulateBlock-v1",
    "AdroitHandDoor-v1",
]
MAZES = ["PointMaze_UMaze-v3", "AntMaze_UMaze-v5"]
SUITE, COMPOSER = "dm_control/cheetah-run-v0", "dm_control/lift_brick_features-v0"


def make(task, shifts=(), **arguments):
    if task.startswith("dm_control"):
        for package in ("dm_control", "shimmy"):
            pytest.importorskip(package, reason="needs the extra 'test-all'")
    else:
        pytest.importorskip("gymnasium_robotics", reason="needs the extra 'test'")
    return make_robust(task, shifts, 0, **arguments)


def model_of(env):
    task = env.unwrapped
    return task.physics.model if hasattr(task, "physics") else task.model


def motion(env, steps=8, seed=0):
    rows = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions_for(env, steps))]
    return np.array([flatten(env.observation_space, row) for row in rows])


@pytest.mark.parametrize("task", [*ROBOTS, *MAZES, SUITE, COMPOSER])
def test_a_shift_is_in_the_model_after_every_reset_and_changes_the_motion(task):
    bare, env = make(task), make(task, [shift("scale", "body_mass_inertia", index="all", factor=3)])
    assert isinstance(get_adapter(env), MujocoDynamicsAdapter)
    for seed in range(2):
        assert np.abs(motion(env, seed=seed) - motion(bare, seed=seed)).max() > 1e-5
        np.testing.assert_allclose(model_of(env).body_subtreemass[0], 3 * model_of(bare).body_subtreemass[0])


@pytest.mark.parametrize("task", [ROBOTS[0], ROBOTS[3], *MAZES, SUITE, COMPOSER])
def test_null_shifts_change_no_bit_and_disturbances_act(task):
    bare = motion(make(task))
    nulls = [
        shift("scale", "body_mass", index="all"),
        shift("translate", "body_pos_xyz", index="all", offset=0),
    ]
    np.testing.assert_array_equal(motion(make(task, nulls)), bare)
    for spec in (
        noise(sigma=0.01),
        shift("push", body="all", interval=1, force=2),
        signal("latency", "substep", lambda_low=10, lambda_high=10),
    ):
        assert np.abs(motion(make(task, [spec])) - bare).max() > 1e-5, spec


def test_fetch_has_no_motors_so_its_gear_is_how_far_an_action_reaches():
    def travel(env):
        start = env.reset(seed=0)[0]["observation"][0]
        for _ in range(3):
            end = env.step(np.array([1.0, 0, 0, 0]))[0]["observation"][0]
        return end - start

    weak = make("FetchReach-v4", [shift("scale", "actuator_gear", index="all", factor=0.5)])
    assert travel(weak) / travel(make("FetchReach-v4")) == pytest.approx(0.5, rel=0.05)
    assert get_adapter(weak).read("actuator_gear") == 0.025


def test_an_offset_keeps_adroits_own_placement_of_the_door():
    env, bare = (
        make(ROBOTS[4], [shift("translate", "body_pos_xyz", index="frame", offset=[0, 0, 0.1])]),
        make(ROBOTS[4]),
    )
    for seed in range(3):
        observation, expected = env.reset(seed=seed)[0], bare.reset(seed=seed)[0]
        np.testing.assert_allclose(
            model_of(env).body("frame").pos - model_of(bare).body("frame").pos, [0, 0, 0.1], atol=1e-12
        )
        assert observation[34] == pytest.approx(expected[34] + 0.1), "the handle's height is observed"


@pytest.mark.parametrize(
    ("task", "body", "height"),
    [
        (ROBOTS[1], "object0", lambda observation: observation["achieved_goal"][2]),
        (MAZES[1], "torso", lambda observation: observation["observation"][0]),
        ("dm_control/humanoid-stand-v0", "torso", lambda observation: observation["head_height"]),
        (COMPOSER, "all", lambda observation: observation["duplo2x4/position"][0, 2]),
    ],
)
def test_the_first_observation_shows_a_moved_free_body(task, body, height):
    moved = make(task, [shift("translate", "freejoint_pos", index=body, offset=[0, 0, 0.2])])
    observation = moved.reset(seed=0)[0]
    assert height(observation) == pytest.approx(height(make(task).reset(seed=0)[0]) + 0.2, abs=1e-6)
    assert observation in moved.observation_space


def test_a_scheduled_write_reaches_dm_controls_very_next_step():
    env, bare = (
        make(
            SUITE,
            [
                shift(
                    "scale",
                    "body_mass",
                    index="all",
                    schedule={"type": "step", "start": 1, "end": 3, "t1": 1},
                )
            ],
        ),
        make(SUITE),
    )
    for own in (env, bare):
        own.reset(seed=0), own.step(np.ones(6))
    physics = bare.unwrapped.physics
    physics.model.body_mass[:] *= 3
    mujoco.mj_setConst(physics.model.ptr, mujoco.MjData(physics.model.ptr))
    physics.forward()
    np.testing.assert_allclose(env.step(np.ones(6))[0]["velocity"], bare.step(np.ones(6))[0]["velocity"], atol=1e-9)


def test_a_recompiled_model_is_shifted_before_the_task_first_steps_it():
    env, seen = make(COMPOSER, [shift("uniform", "gravity", name="g")]), []
    task = env.unwrapped._env.task
    initialize = task.initialize_episode

    def note_gravity_and_initialize(physics, random):
        seen.append(physics.model.opt.gravity[2])
        initialize(physics, random)

    task.initialize_episode = note_gravity_and_initialize
    draws = [env.reset()[1]["shifts"]["g"] for _ in range(2)] + [
        env.reset(options={"shifts": {"g": 0.5}})[1]["shifts"]["g"]
    ]
    assert seen == [-9.81 * draw for draw in draws]
    assert (len(set(draws)), draws[2]) == (3, 0.5)


@pytest.mark.parametrize("task", MAZES)
def test_oppose_goal_takes_out_the_part_towards_the_goal(task):
    env = make(task, [signal("action", "oppose_goal")])
    observation = env.reset(seed=0)[0]
    towards = observation["desired_goal"] - observation["achieved_goal"]
    action = np.full(env.action_space.shape, 0.3)
    env.step(action)
    executed = env.unwrapped.data.ctrl
    assert executed[:2] @ towards == pytest.approx(0, abs=1e-9)
    assert executed[:2] @ [towards[1], -towards[0]] == pytest.approx(action[:2] @ [towards[1], -towards[0]])
    np.testing.assert_array_equal(executed[2:], action[2:])


def test_oppose_goal_around_a_vector_environment():
    shifts = [signal("action", "adversarial", kind="oppose_goal", eps=0.5)]
    ours = build_pipeline(SyncVectorEnv([partial(make, MAZES[0])] * 2), shifts, 0)
    theirs = SyncVectorEnv([partial(make, MAZES[0], shifts)] * 2)
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    for actions in actions_for(ours, 5):
        assert_same(ours.step(actions), theirs.step(actions))


def test_a_card_joins_a_dict_observation_outside_the_shifts():
    card = {
        "env_id": "FetchReach-v4",
        "observation": {"keys": ["observation", "desired_goal"], "relative_goal": True},
    }
    expected = make("FetchReach-v4").reset(seed=0)[0]
    env = make_env(card, [signal("observation", "shift", shift=1)])
    observation = env.reset(seed=0)[0]
    noisy, goal = expected["observation"] + 1, expected["desired_goal"]
    assert observation in env.observation_space
    np.testing.assert_allclose(observation, np.concatenate([noisy, goal - noisy[:3]]), rtol=1e-6)


class RobosuiteLayout(gymnasium.Env):
    """A real MuJoCo model, kept and rebuilt the way robosuite does it."""

    observation_space = action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self):
        self._initialize_sim()

    def _initialize_sim(self):
        model = hopper()
        self.sim = SimpleNamespace(
            model=SimpleNamespace(_model=model), data=SimpleNamespace(_data=mujoco.MjData(model))
        )

    def reset(self, *, seed=None, options=None):
        self._initialize_sim()
        return self.step(None)[0], {}

    def step(self, action):
        mujoco.mj_step(self.sim.model._model, self.sim.data._data)
        return self.sim.data._data.qvel[1:2].copy(), 0.0, False, False, {}


def test_robosuites_layout():
    env = build_pipeline(RobosuiteLayout(), [shift("scale", "gravity", factor=2)])
    for _ in range(3):
        assert env.reset()[0] == pytest.approx(-2 * 9.81 * 0.002)


@pytest.mark.parametrize("task", ["FetchReach-v4", ROBOTS[2], *MAZES])
@pytest.mark.filterwarnings("ignore:.*gear of a servo")
def test_a_copy_in_mid_episode(task):
    env = make(task, [shift("uniform", "actuator_gear", index="all")])
    actions = actions_for(env, 6)
    env.reset()
    env.step(actions[0])
    twin = pickle.loads(pickle.dumps(env))
    for action in actions:
        assert_same(twin.step(action), env.step(action), tolerance=0)


def test_an_attack_that_a_policy_skips_need_not_suit_the_task():
    make(MAZES[0])
    grid = [{"name": "attack", "shifts": [signal("observation", "adversarial")]}]
    assert "skipped" in evaluate(MAZES[0], "random", grid, 1)["policies"]["random"]["conditions"]["attack"]
