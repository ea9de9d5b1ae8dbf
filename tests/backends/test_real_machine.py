"""Actuator strength, actuator delay and ground slope, against plain loops over models that were built that way."""

import copy
import pickle
from collections import deque

import gymnasium
import mujoco
import numpy as np
import pytest
from mujoco.batch import Batch
from support import actions_for, arrays, differing, hopper, shift, world

from simshift import Randomizer, ShiftError, check, make_robust, make_robust_vec


def arm(strength=1.0, kp=30.0, history=""):
    """Return a servo and a motor, with limits that the controls of `swing` reach."""
    return world(
        f"""<body><joint name="shoulder" axis="0 1 0" actuatorfrcrange="{-3 * strength} {3 * strength}"/>
            <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/>
            <body pos=".3 0 0"><joint name="elbow" axis="0 1 0" damping=".05"/>
                <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/></body></body>""",
        f"""<actuator><position name="servo" joint="shoulder" kp="{kp * strength}" kv="{0.5 * strength}" {history}/>
            <general name="motor" joint="elbow" gainprm="{strength}" forcerange="{-0.4 * strength} {0.4 * strength}"
                {history}/></actuator>""",
    )


def swing(model, steps=300, delay=0):
    data, controls, rows = mujoco.MjData(model), deque([0.0] * delay), []
    for step in range(steps):
        controls.append(np.sin(step / 20))
        data.ctrl[:] = controls.popleft()
        mujoco.mj_step(model, data)
        rows.append(data.qpos.copy())
    return np.array(rows)


@pytest.mark.parametrize("strength", [0.4, 1.5])
def test_strength_equals_a_model_with_other_gains_and_limits(strength):
    model, before = arm(), arrays(arm())
    randomizer = Randomizer(model, [shift("scale", "actuator_strength", index="all", factor=strength)])
    randomizer.resample()
    np.testing.assert_allclose(swing(model), swing(arm(strength)), atol=1e-9)
    assert np.abs(swing(model) - swing(arm())).max() > 0.01
    randomizer.restore()
    assert differing(model, before) == []


@pytest.mark.parametrize("order", [1, -1])
def test_strength_acts_on_top_of_a_shifted_gain(order):
    shifts = [shift("set", "actuator_strength", index="all", value=0.5)]
    shifts += [shift("set", "actuator_kp", index="servo", value=12)]
    batch = Batch(arm(), 2)
    randomizer = Randomizer(batch, shifts[::order])
    for _ in range(3):
        randomizer.resample([1])
    np.testing.assert_allclose(swing(batch.get_model(1)), swing(arm(0.5, kp=12)), atol=1e-9)
    np.testing.assert_array_equal(swing(batch.get_model(0)), swing(arm()))


@pytest.mark.parametrize(("seconds", "steps"), [(0.002, 1), (0.005, 3), (0.06, 30)])
def test_a_delay_stays_a_whole_number_of_steps_as_time_grows(seconds, steps):
    model = arm(history='nsample="40"')
    Randomizer(model, [shift("set", "actuator_delay", index="all", value=seconds)]).resample()
    np.testing.assert_array_equal(swing(model, 5000), swing(arm(), 5000, delay=steps))


def test_a_model_that_the_user_holds_needs_its_own_history():
    with pytest.raises(ShiftError, match=r"give 'servo' the attribute nsample=\"10\""):
        Randomizer(arm(), [shift("set", "actuator_delay", index="servo", value=0.01)])
    with pytest.raises(ShiftError, match="The unit is seconds"):
        make_robust("Hopper-v5", [shift("set", "actuator_delay", index="all", value=40)])


def test_a_task_is_compiled_for_a_delay_on_each_path():
    task, shifts = "HalfCheetah-v5", [shift("set", "actuator_delay", index="all", value=0.1)]
    env, envs, plain = make_robust(task, shifts), make_robust_vec(task, 2, shifts), gymnasium.make(task)
    for _ in range(2):
        for each in (env, envs, plain):
            each.reset(seed=3)
        actions = actions_for(plain, 8)
        for action, late in zip(actions, [np.zeros(6)] * 2 + actions, strict=False):
            expected = plain.step(late)[0]
            np.testing.assert_allclose(env.step(action)[0], expected, atol=1e-12)
            np.testing.assert_allclose(envs.step(np.array([action] * 2))[0][0], expected, atol=1e-9)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = env.step(actions[0])[0]
    for copied in copies:
        np.testing.assert_array_equal(copied.step(actions[0])[0], expected)


def test_each_world_draws_its_own_delay_and_strength():
    shifts = [shift("uniform", "actuator_delay", index="all", operation="add", low=0, high=0.03)]
    shifts += [shift("uniform", "actuator_strength", index="all", low=0.5, high=1)]
    envs = make_robust_vec("Hopper-v5", 4, shifts, seed=0)
    for seed in (0, 10):
        delays, strengths = (envs.reset(seed=seed)[1]["shifts"][label] for label in envs.shifts)
        for index in range(4):
            model = envs.get_model(index)
            np.testing.assert_allclose(model.actuator_delay, delays[index])
            np.testing.assert_allclose(model.actuator_gainprm[:, 0], strengths[index])


@pytest.mark.parametrize(("component", "axis"), [("x", "0 -1 0"), ("y", "1 0 0")])
def test_a_slope_equals_a_tilted_floor(component, axis):
    def ball(degrees):
        return world(
            f"""<frame axisangle="{axis} {degrees}"><geom type="plane" size="0 0 1"/>
                <body pos="0 0 .1"><freejoint/><geom size=".1"/></body></frame>""",
            '<option cone="elliptic"/>',
        )

    level, tilted = ball(0), ball(10)
    Randomizer(level, [shift("set", "ground_slope", component=component, value=np.radians(10))]).resample()
    frame = np.zeros(9)
    mujoco.mju_quat2Mat(frame, tilted.geom_quat[0])
    path = swing(level)[:, :3]
    np.testing.assert_allclose(path, swing(tilted)[:, :3] @ frame.reshape(3, 3), atol=1e-6)
    assert path[-1, "xy".index(component)] < -0.1


def test_a_slope_turns_the_shifted_gravity():
    model = hopper()
    Randomizer(model, [shift("set", "ground_slope", value=0.3), shift("scale", "gravity", factor=2)]).resample()
    np.testing.assert_allclose(model.opt.gravity, -19.62 * np.array([np.sin(0.3), 0, np.cos(0.3)]))


def test_check_finds_each_live():
    shifts = [
        shift("uniform", "actuator_strength", index="all", low=0.7, high=1.1),
        shift("uniform", "actuator_delay", index="all", operation="add", low=0, high=0.02),
        shift("uniform", "ground_slope", operation="add", low=-0.1, high=0.1),
    ]
    # With Euler's method, all delays within one physics step give the same motion.
    result = check(lambda: gymnasium.make("HalfCheetah-v5"), shifts, episodes=2, steps=20)
    assert [finding.verdict for finding in result.findings] == ["live"] * 3
