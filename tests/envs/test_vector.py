"""The fast path against Gymnasium's `SyncVectorEnv` over `make_robust`."""

import copy
import pickle
from functools import partial

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import GYMNASIUM_ASSETS, TASKS, actions_for, assert_same, needs_threads, noise, shift

from simshift import BatchedTask, ShiftError, make_robust, make_robust_vec
from simshift.envs.vector import RobustVectorEnv
from simshift.tasks import worlds

SHIFTS = [
    shift(
        "uniform",
        "body_mass_inertia",
        index="all",
        per_entity=True,
        schedule={"type": "linear", "start": 0.5, "t1": 9},
    ),
    shift("loguniform", "actuator_gear", index="all", resample=20),
    shift(
        "gauss",
        "gravity",
        component="all",
        operation="add",
        schedule={"type": "linear", "t1": 40, "clock": "training"},
        name="g",
    ),
    shift("uniform", "timestep", low=0.9, high=1.0),
    shift("push", body=2, interval=7, duration=3, force=5),
    noise(q_sigma=1e-4, v_sigma=1e-3),
]
HIDE = {
    "exclude_current_positions_from_observation": False,
    "reset_noise_scale": 0.02,
    "ctrl_cost_weight": 0.3,
}
RUN = {**HIDE, "forward_reward_weight": 2.0, "frame_skip": 3}
HEALTH = {"healthy_reward": 3.0, "terminate_when_unhealthy": False}
PARTS = {f"include_{part}_in_observation": False for part in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")}
ARGUMENTS = {
    "Ant-v5": {
        **RUN,
        **HEALTH,
        "main_body": "aux_1",
        "contact_force_range": (-9, 20),
        "contact_cost_weight": 0.1,
        "healthy_z_range": (0.6, 0.8),
        "include_cfrc_ext_in_observation": False,
    },
    "HalfCheetah-v5": RUN,
    "Hopper-v5": {
        **RUN,
        "healthy_state_range": (-3, 3),
        "healthy_z_range": (1.2, 2),
        "healthy_angle_range": (-1, 1),
    },
    "Humanoid-v5": {
        **RUN,
        **HEALTH,
        **PARTS,
        "contact_cost_range": (0.01, 0.02),
        "contact_cost_weight": 1e-6,
        "healthy_z_range": (1.3, 2),
    },
    "HumanoidStandup-v5": {
        **HIDE,
        **PARTS,
        "uph_cost_weight": 2,
        "impact_cost_weight": 1e-6,
        "impact_cost_range": (0, 0.1),
    },
    "InvertedDoublePendulum-v5": {"healthy_reward": 2.0, "reset_noise_scale": 0.3, "frame_skip": 2},
    "InvertedPendulum-v5": {"reset_noise_scale": 0.1, "frame_skip": 1},
    "Pusher-v5": {"reward_near_weight": 2, "reward_dist_weight": 3, "reward_control_weight": 4},
    "Reacher-v5": {"reward_dist_weight": 3, "reward_control_weight": 4},
    "Swimmer-v5": RUN,
    "Walker2d-v5": {**RUN, **HEALTH, "healthy_z_range": (1.2, 2), "healthy_angle_range": (-0.1, 0.1)},
}


def compare(task, shifts, mode=AutoresetMode.NEXT_STEP, steps=75, dtype=np.float32, **arguments):
    """Run both, assert that they agree throughout, and return the largest observation of each feature."""
    arguments.setdefault("max_episode_steps", 30)
    ours = make_robust_vec(task, 3, shifts, 1, autoreset_mode=mode, **arguments)
    theirs = SyncVectorEnv([partial(make_robust, task, shifts, 1, **arguments)] * 3, autoreset_mode=mode)
    assert isinstance(ours, RobustVectorEnv)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_same(ours.reset(seed=11), theirs.reset(seed=11))
    endings, largest = 0, 0.0
    for step, actions in enumerate(actions_for(ours, steps)):
        result = ours.step(actions.astype(dtype))
        assert_same(result, theirs.step(actions.astype(dtype)))
        due = result[2] | result[3]
        endings, largest = endings + due.sum(), np.maximum(largest, np.abs(result[0]).max(axis=0))
        mask = (due if mode == AutoresetMode.DISABLED else False) | ((np.arange(3) == 1) & (step == 10))
        if mask.any():
            assert_same(*(envs.reset(options={"reset_mask": mask}) for envs in (ours, theirs)))
    assert endings >= 3
    return largest


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_parity_under_every_kind_of_shift(task, mode):
    largest = compare(task, SHIFTS, mode)
    if task in ("Ant-v5", "Humanoid-v5", "HumanoidStandup-v5"):
        assert largest[-78:].max() >= 1, "contact forces were exercised"


@pytest.mark.parametrize("task", TASKS)
def test_parity_with_other_constructor_arguments(task):
    compare(task, SHIFTS[:2], dtype=np.float64, **ARGUMENTS[task])


@pytest.mark.parametrize("task", TASKS)
def test_without_shifts_it_is_the_stock_task(task):
    ours, theirs = make_robust_vec(task, 2), gymnasium.make_vec(task, 2, "sync")
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in actions_for(ours, 40):
        assert_same(ours.step(actions)[:4], theirs.step(actions)[:4])
    assert ours.max_episode_steps == gymnasium.spec(task).max_episode_steps


def test_parity_on_a_users_file_with_sensors_and_constraints(tmp_path):
    spec = mujoco.MjSpec.from_file(str(GYMNASIUM_ASSETS / "ant.xml"))
    spec.body("torso").add_site(name="imu")
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_CONNECT,
        objtype=mujoco.mjtObj.mjOBJ_BODY,
        name1="aux_1",
        name2="aux_2",
        data=np.zeros(mujoco.mjNEQDATA),
    )
    spec.compile()
    (tmp_path / "ant.xml").write_text(spec.to_xml())
    shifts = [*SHIFTS, shift("uniform", "body_pos_xyz", index="aux_*", per_entity=True)]
    compare("Ant-v5", shifts, xml_file=str(tmp_path / "ant.xml"), contact_force_range=(-1e9, 1e9))


@pytest.mark.parametrize(
    "spec",
    [
        shift("uniform", "freejoint_pos", index="torso", component="z"),
        shift("translate", "freejoint_pos", index="torso", offset=[0.5, 0, 0.1]),
        shift("uniform", "geom_adhesion", index="all", operation="set", low=0, high=5),
        shift("uniform", "geom_mass", index="all", per_entity=True),
        shift("uniform", "body_scale", index="torso"),
        shift("gauss", "body_pseudo_inertia", index="all", operation="add", sigma=0.05, per_entity=True),
        shift("uniform", "geom_friction", index="all"),
    ],
    ids=lambda spec: spec.params["param"],
)
def test_parity_for_parameters_with_their_own_machinery(spec):
    compare("Ant-v5", [spec], contact_force_range=(-1e9, 1e9))


@needs_threads
def test_results_depend_neither_on_threads_nor_on_the_number_of_worlds():
    few, many = (make_robust_vec("Hopper-v5", n, SHIFTS, 5, num_threads=threads) for n, threads in ((2, 1), (9, 3)))
    assert (few.batch.nthread, many.batch.nthread) == (1, 3)
    np.testing.assert_array_equal(few.reset()[0], many.reset()[0][:2])
    for actions in actions_for(many, 80):
        np.testing.assert_array_equal(few.step(actions[:2])[0], many.step(actions)[0][:2])


@pytest.mark.parametrize("task", ["Hopper-v5", "OwnHopper-v0"])
def test_world_i_is_the_single_environment_with_seed_plus_i(task):
    envs, env = make_robust_vec(task, 3, SHIFTS[:2], 5), make_robust(task, SHIFTS[:2], 5)
    assert isinstance(envs, SyncVectorEnv) == (task == "OwnHopper-v0")
    for seed, own in ((None, 7), (20, 22), ([None, 1, 40], 40)):
        observations, info = envs.reset(seed=seed)
        observation, expected = env.reset(seed=own)
        np.testing.assert_array_equal(observations[2], observation)
        assert info["shifts"]["actuator_gear[all]"][2] == expected["shifts"]["actuator_gear[all]"]


def test_get_model_and_get_data_show_one_world():
    envs = make_robust_vec("Hopper-v5", 4, [shift("uniform", "gravity")], 0)
    observations, info = envs.reset()
    assert envs.get_model(3).opt.gravity[2] == -9.81 * info["shifts"]["gravity"][3]
    np.testing.assert_array_equal(envs.get_data(3).qpos[1:], observations[3, :5])
    with pytest.raises(ShiftError, match="no world 4"):
        envs.get_model(4)


def test_results_are_not_overwritten_by_later_steps():
    envs = make_robust_vec("Humanoid-v5", 2, SHIFTS, 0)
    results = [envs.reset(), envs.step(np.zeros((2, 17)))]
    saved = copy.deepcopy(results)
    envs.step(np.ones((2, 17)))
    envs.reset()
    assert_same(tuple(results), tuple(saved), tolerance=0)


@pytest.mark.skipif(gymnasium.__version__.startswith("1.1"), reason="there these two wrappers fail on any environment")
def test_gymnasiums_vector_wrappers_work_on_it():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        make_robust_vec("Hopper-v5", 2, SHIFTS, 0, max_episode_steps=3)
    )
    envs = gymnasium.wrappers.vector.DictInfoToList(gymnasium.wrappers.vector.NormalizeObservation(envs))
    envs.reset()
    infos = [envs.step(np.zeros((2, 3)))[4] for _ in range(3)][-1]
    assert infos[1]["episode"]["l"] == 3
    assert infos[1]["shifts"]["body_mass_inertia[all]"].shape == (4,)


def test_misuse_is_named():
    envs = make_robust_vec("Hopper-v5", 2, autoreset_mode="disabled", max_episode_steps=1)
    with pytest.raises(gymnasium.error.ResetNeeded, match="before the first step"):
        envs.step(np.zeros((2, 3)))
    envs.reset()
    with pytest.raises(ValueError, match=r"shape \(2, 3\), got \(3,\)"):
        envs.step(np.zeros(3))
    envs.step(np.zeros((2, 3)))
    with pytest.raises(gymnasium.error.ResetNeeded, match="autoreset is disabled"):
        envs.step(np.zeros((2, 3)))
    with pytest.raises(ShiftError, match="reset_mask"):
        envs.reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(ShiftError, match="2 entries"):
        envs.reset(seed=[1])
    envs.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        envs.reset()


class Slider(BatchedTask):
    frame_skip = 5
    max_episode_steps = 4

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body name="cart"><joint name="x" type="slide" axis="1 0 0"/>'
            '<geom size=".1" mass="1"/></body></worldbody>'
            '<actuator><motor joint="x" ctrlrange="-2 2"/></actuator></mujoco>'
        )

    def reset(self, sim, worlds, random):
        sim.qpos[worlds] = random.uniform(1, 2, 1)

    def observe(self, sim):
        return np.hstack([sim.xpos[:, 1, :1], sim.qvel])

    def reward(self, sim, actions):
        return sim.qvel[:, 0] / sim.dt


def test_a_users_own_task():
    envs = make_robust_vec(Slider(), 3, [shift("uniform", "body_mass", index="cart", name="mass")], seed=0)
    assert envs.single_action_space == gymnasium.spaces.Box(-2, 2, (1,))
    observations, info = envs.reset()
    assert observations in envs.observation_space
    assert observations[2, 0] == np.random.default_rng(2).uniform(1, 2)
    np.testing.assert_allclose(envs.step(np.ones((3, 1)))[1], 1 / info["shifts"]["mass"])
    assert [envs.step(np.ones((3, 1)))[3].all() for _ in range(4)] == [False, False, True, False]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"observe": lambda self, sim: sim.cfrc_ext}, "needs_contact_forces"),
        (
            {"reward": lambda self, sim, actions: sim.qvel},
            "reward must return an array with one entry for each",
        ),
    ],
)
def test_a_faulty_task_is_refused_at_build(method, message):
    with pytest.raises(ShiftError, match=message):
        make_robust_vec(type("Faulty", (Slider,), method)(), 2)


@needs_threads
@pytest.mark.parametrize("task", ["Ant-v5", "Humanoid-v5"])
def test_contact_forces_need_no_data_for_each_world_and_leave_no_trace_in_its_model(task, monkeypatch):
    ours = make_robust_vec(task, 2, SHIFTS, 0)
    monkeypatch.setattr(worlds, "model_with_plugin", lambda model, path: None)
    theirs = make_robust_vec(task, 2, SHIFTS, 0)
    assert not ours.batch.persistent and theirs.batch.persistent
    assert_same(ours.reset(), theirs.reset(), 0)
    for actions in actions_for(ours, 30):
        assert_same(ours.step(actions), theirs.step(actions), 0)
    assert pickle.dumps(ours.get_model(1)) == pickle.dumps(theirs.get_model(1))
    assert_same(ours.get_data(1).qacc, theirs.get_data(1).qacc, 0)
