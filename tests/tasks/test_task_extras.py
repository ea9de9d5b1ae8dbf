"""Dict observations, the hook in physics steps, and parameters that a task sets, on `BatchedTask` and on cards."""

import pickle
from collections import deque
from importlib.resources import files

import mujoco
import numpy as np
import pytest
from ruamel.yaml import YAML
from support import GYMNASIUM_ASSETS, shift, signal, world

from simshift import BatchedTask, ShiftError, check, evaluate, make_robust, make_robust_vec

ROBOTS = files("simshift") / "formats" / "robots"


class Slider(BatchedTask):
    frame_skip, max_episode_steps = 4, 5
    observation_parts = {"position": [0], "goal": [1]}
    unmeasured_parts = ("goal",)

    def __init__(self):
        body = '<body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="2"/></body>'
        self.model = world(body, '<actuator><motor joint="x" ctrlrange="-9 9"/></actuator>')

    def reset(self, sim, worlds, random):
        sim.qpos[worlds] = random.uniform(1, 2, 1)

    def observe(self, sim):
        actor = np.hstack([sim.qpos, np.ones_like(sim.qpos)]).astype(np.float32)
        return {"critic": np.hstack([sim.qpos, sim.qvel]), "actor": actor, "is_right": sim.qpos[:, 0] > 1.5}

    def reward(self, sim, actions):
        return -np.abs(sim.qpos[:, 0])


def test_noise_reaches_only_what_the_actor_measures():
    envs = make_robust_vec(Slider(), 3, [signal("observation", "shift", shift=10)], autoreset_mode="SameStep")
    envs.reset(seed=0)
    for _ in range(5):
        observations, _, _, _, info = envs.step(np.ones((3, 1)))
    assert observations in envs.observation_space
    for seen in ({key: part[1] for key, part in observations.items()}, info["final_obs"][1]):
        np.testing.assert_allclose(seen["actor"], [seen["critic"][0] + 10, 1], rtol=1e-6)
    assert info["final_obs"][1]["critic"][1] == pytest.approx(20 * 0.002 / 2)
    single = make_robust(Slider(), [signal("observation", "shift", shift=5, keys="goal")]).reset(seed=0)[0]
    assert single["actor"][1] == 6


def test_a_study_gives_the_policy_the_actors_entry():
    by_actor, by_dict = (lambda seen: -seen[:1]), (lambda seen: -seen["actor"][:1])
    results = evaluate(Slider, {"a": by_actor, "b": by_dict}, sweeps=["body_mass=3"], episodes=2)["policies"]
    assert results["a"]["conditions"] == results["b"]["conditions"]
    assert check(Slider, [shift("scale", "body_mass", index="cart", factor=2), signal("observation", "gauss")])


class Spring(Slider):
    def before_physics_step(self, sim, step):
        sim.ctrl[:] = -3 * sim.qpos - step


class Loaded(Slider):
    def act(self, sim, actions):
        sim.ctrl[:] = actions
        sim.set_parameter("body_mass", 8.0, "cart", worlds=(np.ravel(sim.time) > 0.01) & (np.arange(2) == 1))


def test_a_hook_runs_before_each_physics_step():
    env, model = make_robust(Spring()), Slider().model
    data = mujoco.MjData(model)
    data.qpos[:] = env.reset(seed=0)[0]["critic"][0]
    for step in range(12):
        data.ctrl[:] = -3 * data.qpos - step % 4
        mujoco.mj_step(model, data)
    np.testing.assert_array_equal([env.step([0])[0]["critic"] for _ in range(3)][-1], [*data.qpos, *data.qvel])


def test_a_parameter_that_the_task_sets_lasts_until_the_episode_ends():
    envs = make_robust_vec(Loaded(), 2)
    envs.reset(seed=0)
    for episode in range(2):
        speeds = [envs.step(np.ones((2, 1)))[0]["critic"][:, 1] for _ in range(5)]
        np.testing.assert_allclose(speeds[-1], [0.04 / 2, 0.016 / 2 + 0.024 / 8])
        envs = envs if episode else pickle.loads(pickle.dumps(envs))
        envs.step(np.ones((2, 1)))
    with pytest.raises(ShiftError, match=r"set_parameter.*above 0"):
        envs.unwrapped._sim.set_parameter("body_mass", [1, -1], "cart")


def puppy(**keys):
    return YAML(typ="safe").load((ROBOTS / "puppy.yaml").read_text()) | {"model": str(ROBOTS / "puppy.xml")} | keys


def wave(step):
    return np.sin(step / 3 + np.arange(8))


def observed(card, shifts=None, steps=12):
    env = make_robust(card, shifts)
    return np.array([env.reset(seed=0)[0], *(env.step(wave(step))[0] for step in range(steps))])


def plain_puppy(steps=12, zero=0.0, smoothing=0.0, lag=1e-9):
    """Return the gyro, and the joints' readings less their offsets, after each physics step."""
    model = mujoco.MjModel.from_xml_path(str(ROBOTS / "puppy.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    offset, action, target = data.qpos[7:].copy(), np.zeros(8), data.qpos[7:].copy()
    rows = [np.append(np.zeros(3), np.full(8, zero))]
    for step in range(steps):
        action = smoothing * action + (1 - smoothing) * wave(step)
        for _ in range(4):
            target += (offset + 0.5 * action - target) * (1 - np.exp(-0.005 / lag))
            data.ctrl = target - zero
            mujoco.mj_step(model, data)
            rows.append(np.append(data.sensordata, data.qpos[7:] + zero - offset))
    return np.array(rows)


STILL = {"start": {"keyframe": "stand", "noise": 0}, "observation": [{"sensor": "gyro"}, "joint_pos"]}


def test_each_part_of_a_card_has_its_own_delay():
    shifts = [shift("set", "sensor_delay", index=["gyro", "joint_pos"], value=[0.03, 0.012])]
    true, now = plain_puppy(), 4 * np.arange(13)
    expected = np.hstack([true[np.maximum(now - 6, 0), :3], true[np.maximum(now - 3, 0), 3:]])
    np.testing.assert_allclose(observed(puppy(**STILL), shifts), expected, atol=1e-6)


def test_offset_lag_and_smoothing_act_together_on_a_card():
    shifts = [
        shift("set", "joint_zero", index="all", value=0.05),
        shift("set", "actuator_lag", index="all", value=0.03),
    ]
    card = puppy(**STILL, action={"scale": 0.5, "smoothing": 0.6})
    np.testing.assert_allclose(observed(card, shifts), plain_puppy(12, 0.05, 0.6, 0.03)[::4], atol=1e-5)


def test_a_card_gets_the_joints_for_backlash():
    def play(width):
        return [shift("set", "joint_backlash", index="*knee", value=width)]

    np.testing.assert_allclose(observed(puppy(**STILL), play(0)), plain_puppy()[::4], atol=1e-5)
    env = make_robust(puppy(), [*play(0.06), shift("set", "dof_damping", index="*knee*", value=0.05)])
    env.reset(seed=0)
    for _ in range(100):
        env.step(np.zeros(8))
    # The robot's weight presses each knee to one end of its play.
    assert env.data.joint("FL_knee (play)").qpos[0] == pytest.approx(-0.03, abs=5e-4)
    assert env.model.joint("FL_knee (play)").damping == 0


@pytest.mark.parametrize("order", ["oldest_first", "newest_first"])
@pytest.mark.parametrize("start", ["repeat", "zeros"])
def test_a_card_stacks_whole_frames(order, start):
    single = observed(puppy())
    stack, expected = deque([single[0] * (start == "repeat")] * 3, 3), []
    for frame in single:
        stack.append(frame)
        expected.append(np.concatenate(list(stack)[:: 1 if order == "oldest_first" else -1]))
    np.testing.assert_array_equal(observed(puppy(frames=3, history_order=order, history_start=start)), expected)


def test_commands_come_in_turn_or_from_a_range():
    keys = {"observation": ["command"], "duration": 0.24}
    in_turn = observed(puppy(**keys, command={"sequence": [[1, 0, 0], [0, 0, 2]], "every": 0.06}), steps=8)
    assert in_turn[:, 0].tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1]
    drawn = observed(puppy(**keys, command={"low": [0.2, 0, -1], "high": [0.6, 0, 1], "every": 0.08}), steps=11)
    assert [len(set(part)) for part in (drawn[:4, 0], drawn[:, 0], drawn[:, 1])] == [1, 3, 1]
    assert 0.2 < drawn[:, 0].min() < drawn[:, 0].max() < 0.6


def test_the_reward_is_the_weighted_sum_of_the_measures():
    env = make_robust(puppy(reward={"tracking": 0, "alive": 2, "power": -0.1, "tilt": -3}))
    env.reset(seed=0)
    _, reward, _, _, info = env.step(wave(0))
    assert reward == pytest.approx(2 - 0.1 * info["power"] - 3 * info["tilt"])
    assert info["tilt"] == pytest.approx(np.arccos(env.data.body("trunk").xmat[8]))


def test_a_planar_robot_has_a_base_that_moves_and_falls():
    card = {"model": str(GYMNASIUM_ASSETS / "hopper.xml"), "control_dt": 0.008, "action": {"offset": 0}}
    env = make_robust(
        card | {"observation": ["base_ang_vel", "base_lin_vel", "projected_gravity"], "command": [1, 0, 0]}
    )
    env.reset(seed=0)
    for _ in range(500):
        observation, _, fell, _, _ = env.step(np.array([-0.3, 0.2, 0.1]))
        model, data, velocity = env.model, env.data, np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, velocity, True)
        np.testing.assert_allclose(observation, [*velocity, *-data.xmat[1, 6:]], atol=1e-5)
        assert fell == (data.xmat[1, 8] < 0.5)
        if fell:
            break
    assert fell
