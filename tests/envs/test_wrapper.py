"""A shifted environment as Gymnasium and its users see it."""

import copy
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from support import actions_for, assert_same, noise, shift, trajectory

from simshift import ShiftError, build_pipeline, make_robust, make_robust_vec
from simshift.adapters import get_adapter

EVERYTHING = [
    shift("uniform", "body_mass_inertia", index="all", per_entity=True),
    shift("scale", "gravity", schedule={"type": "sine", "start": 0.8, "end": 1.2, "period": 20}),
    shift("push", interval=6, duration=4),
    noise(sigma=0.001),
]
COPIERS = {"deepcopy": copy.deepcopy, "pickle": lambda env: pickle.loads(pickle.dumps(env))}


def test_gravity_and_gears_read_back_after_any_number_of_resets():
    shifts = [shift("scale", "gravity", factor=1.2), shift("scale", "actuator_gear", index="all", factor=0.8)]
    env = make_robust("Hopper-v5", shifts=shifts, seed=0)
    model = env.unwrapped.model
    assert model.opt.gravity[2] == -9.81, "building writes nothing"
    for _ in range(50):
        env.reset()
        assert model.opt.gravity[2] == pytest.approx(-11.772)
        assert model.actuator_gear[:, 0].tolist() == [160, 160, 160]
    assert np.abs(trajectory(env, 10) - trajectory(gymnasium.make("Hopper-v5"), 10)).max() > 0.1


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped|symmetric)")
@pytest.mark.parametrize("task", ["Hopper-v5", "Humanoid-v5"])
def test_check_env(task):
    env = make_robust(task, EVERYTHING, seed=0)
    check_env(env, skip_render_check=True)
    np.testing.assert_array_equal(trajectory(gymnasium.make(env.spec)), trajectory(env))


@pytest.mark.parametrize("kind", [SyncVectorEnv, partial(AsyncVectorEnv, context="spawn")], ids=["sync", "async"])
def test_gymnasiums_vector_environments(kind):
    theirs = kind([partial(make_robust, "Hopper-v5", EVERYTHING, 0)] * 2)
    ours = make_robust_vec("Hopper-v5", 2, EVERYTHING, 0)
    try:
        assert_same(ours.reset(seed=4), theirs.reset(seed=4))
        for actions in actions_for(ours, 60):
            assert_same(ours.step(actions), theirs.step(actions))
    finally:
        theirs.close()


def test_stable_baselines3_trains_on_it():
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    env = make_robust("Hopper-v5", EVERYTHING, seed=0)
    check_for_sb3(env)
    masses = set()

    def record(*_):
        masses.add(env.unwrapped.model.body_mass[1])
        return True

    sb3.PPO("MlpPolicy", env, n_steps=128, n_epochs=1, seed=0, device="cpu").learn(256, callback=record)
    assert len(masses) > 3


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("kind", ["single", "nested", "vector", "no shifts"])
def test_a_copy_made_in_mid_episode_goes_on_like_the_original(kind, copier):
    arguments = {"seed": 3, "max_episode_steps": 15}
    env = {
        "single": lambda: make_robust("Ant-v5", EVERYTHING, **arguments),
        "nested": lambda: build_pipeline(make_robust("Ant-v5", EVERYTHING[:2], **arguments), EVERYTHING[2:], 5),
        "vector": lambda: make_robust_vec("Ant-v5", 3, EVERYTHING, **arguments),
        "no shifts": lambda: make_robust("Ant-v5", **arguments),
    }[kind]()
    actions = actions_for(env, 40)
    env.reset()
    get_adapter(env).apply("dof_damping", factor=2, index="all")
    for action in actions[:8]:
        env.step(action)
    twin = COPIERS[copier](env)
    for action in actions[8:]:
        result = env.step(action)
        assert_same(twin.step(action), result, tolerance=0)
        if kind != "vector" and (result[2] or result[3]):
            assert_same(twin.reset(), env.reset(), tolerance=0)
    get_adapter(twin).reset_all()
    np.testing.assert_array_equal(np.ravel(get_adapter(twin).read("gravity"))[0], -9.81)
    assert np.ravel(get_adapter(env).read("dof_damping", "hip_1"))[0] == 2


class PlainlyPickled(HopperEnv):
    """Copies its model as it is, shifted, where Gymnasium's tasks build a new one."""

    def __getstate__(self):
        return {key: value for key, value in vars(self).items() if key != "mujoco_renderer"}

    def __setstate__(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_does_not_take_shifted_values_for_nominal(copier):
    env = build_pipeline(PlainlyPickled(), [shift("scale", "gravity", factor=2)])
    for _ in range(3):
        env.reset()
        env = COPIERS[copier](env)
    env.reset()
    assert env.unwrapped.model.opt.gravity[2] == -19.62


def test_the_first_observation_describes_the_shifted_model():
    heavy = make_robust("Humanoid-v5", [shift("scale", "body_mass_inertia", index="all", factor=2)]).reset(seed=0)[0]
    bare = gymnasium.make("Humanoid-v5").reset(seed=0)[0]
    inertias = slice(45, 175)
    np.testing.assert_allclose(heavy[inertias], 2 * bare[inertias], atol=1e-12)


def test_freejoint_pos_keeps_the_tasks_placement_and_inner_wrappers_see_it():
    def stacked():
        return gymnasium.wrappers.FrameStackObservation(gymnasium.make("Ant-v5"), 2)

    env, bare = (
        build_pipeline(stacked(), [shift("translate", "freejoint_pos", index="torso", offset=[1, 0, 0.1])]),
        stacked(),
    )
    for seed in range(3):
        (observation, info), (expected, bare_info) = env.reset(seed=seed), bare.reset(seed=seed)
        expected[:, 0] += 0.1
        np.testing.assert_allclose(observation, expected)
        assert info["x_position"] == pytest.approx(bare_info["x_position"] + 1)
        assert env.unwrapped.data.xpos[1, 0] == info["x_position"]
    assert "reset" not in vars(env.unwrapped)


class Placing(HopperEnv):
    """Writes to its model in `reset`, as manipulation tasks do to place a target."""

    def reset_model(self):
        self.placed = self.model.body_pos[4, 0] = self.np_random.uniform(0.1, 0.2)
        self.model.body_mass[4] = 9.0
        return super().reset_model()

    def _get_obs(self):
        return self.data.xpos[4].copy()


@pytest.mark.filterwarnings("ignore:.*also sets the body_mass of 'foot'")
def test_a_shift_holds_when_the_task_writes_the_same_field_in_its_reset():
    shifts = [
        shift("translate", "body_pos_xyz", index="foot", offset=[1, 0, 1]),
        shift("set", "body_mass", index=4, value=2),
    ]
    env = build_pipeline(Placing(), shifts, 0)
    task = env.unwrapped
    for _ in range(3):
        observation, _ = env.reset()
        np.testing.assert_allclose(task.model.body_pos[4], [task.placed + 1, 0, 0.65])
        assert task.model.body_mass[4] == task.model.body_subtreemass[4] == 2
        assert observation[0] > 1


def test_the_centre_of_a_simple_body_can_move_in_a_task():
    env = gymnasium.make("Pusher-v5")
    puck = env.unwrapped.model.body("object")
    assert puck.simple
    env.unwrapped.model.dof_damping[0] = 7.0
    adapter = get_adapter(env)
    shifts = [shift("translate", "body_com", index="object", offset=[0.01, 0, 0])]
    env = build_pipeline(env, shifts)
    for built in (env, copy.deepcopy(env)):
        built.reset(seed=0)
        task = built.unwrapped
        assert task.data.xipos[puck.id, 0] - task.data.xpos[puck.id, 0] == pytest.approx(0.01)
        assert task.model.dof_damping[0] == 7.0, "an edit made before is kept"
    assert adapter.read("body_com", "object")[0] == 0.01
    envs = make_robust_vec("Pusher-v5", 2, shifts)
    envs.reset()
    assert envs.get_model(1).body_ipos[puck.id, 0] == 0.01


def test_a_task_without_an_adapter_takes_no_shifts_but_an_empty_list():
    assert make_robust("FrozenLake-v1", [], seed=0).reset()[1]["shifts"] == {}
    with pytest.raises(ShiftError, match="no adapter knows FrozenLakeEnv"):
        make_robust("FrozenLake-v1", [shift("scale", "gravity")])


def test_shifts_may_be_dicts_or_a_path_and_are_copied(tmp_path):
    entry = {"target": "dynamics", "mode": "scale", "params": {"param": "gravity", "factor": 2}}
    (tmp_path / "shifts.yaml").write_text(str([entry]))
    envs = [
        make_robust("Hopper-v5", shifts)
        for shifts in ([entry], tmp_path / "shifts.yaml", str(tmp_path / "shifts.yaml"))
    ]
    entry["params"]["factor"] = 5
    assert [env.reset()[1]["shifts"] for env in envs] == [{"gravity": 2}] * 3
