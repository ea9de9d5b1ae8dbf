"""What differs on a real machine, against plain loops over models that were built that way."""

import copy
import pickle
from collections import deque

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import actions_for, arrays, differing, hopper, needs_latest, shift, world

from simshift import Randomizer, ShiftError, ShiftWarning, check, make_robust, make_robust_vec
from simshift.adapters import get_adapter
from simshift.backends.mujoco.versions import Batch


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


@needs_latest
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


def test_the_available_torque_falls_with_the_speed():
    def wheel():
        actuator = '<actuator><motor joint="axle" gear="2" ctrlrange="-1.5 1.5"/></actuator>'
        option = '<option gravity="0 0 0"><flag eulerdamp="disable"/></option>'
        return world('<body><joint name="axle"/><geom size=".1"/></body>', actuator + option)

    limited, plain = wheel(), wheel()
    shifts = [shift("set", "actuator_speed_limit", index="all", value=20)]
    randomizer = Randomizer(limited, [*shifts, shift("scale", "actuator_strength", index="all", factor=0.5)])
    randomizer.resample()
    ours, theirs, clipped = mujoco.MjData(limited), mujoco.MjData(plain), 0
    for step in range(600):
        ours.ctrl[:] = command = 0.4 if step < 150 else 5.0
        wanted, available = 0.5 * 2 * min(command, 1.5), 0.5 * 3 * (1 - theirs.qvel[0] / 20)
        theirs.qfrc_applied[:], clipped = min(wanted, available), clipped + (available < wanted)
        mujoco.mj_step(limited, ours)
        mujoco.mj_step(plain, theirs)
        assert ours.qvel[0] == pytest.approx(theirs.qvel[0], abs=1e-9)
    assert 400 < clipped < 600
    assert 19 < ours.qvel[0] < 20
    randomizer.restore()
    assert differing(limited, arrays(wheel())) == []


@needs_latest
def test_a_speed_limit_says_where_it_cannot_be_exact():
    limit = [shift("set", "actuator_speed_limit", index="all", value=10)]
    with pytest.warns(ShiftWarning, match="adds up to .* to the inertia .*implicitfast"):
        make_robust("HalfCheetah-v5", limit)
    with pytest.raises(ShiftError, match="has no force limit"):
        Randomizer(
            world('<body><joint name="a"/><geom size="1"/></body>', '<actuator><motor joint="a"/></actuator>'), limit
        )


@pytest.mark.parametrize(("task", "tolerance"), [("HalfCheetah-v5", 1e-9), ("Reacher-v5", 2e-3)])
def test_a_lag_equals_a_filtered_command(task, tolerance):
    shifts, lag = [shift("set", "actuator_lag", index="all", value=0.05)], 0.05
    env, envs, plain = make_robust(task, shifts), make_robust_vec(task, 2, shifts), gymnasium.make(task).unwrapped
    # Runge-Kutta's method filters within a step, so its truth needs shorter steps.
    parts = 1 if tolerance < 1e-6 else 50
    plain.model.opt.timestep /= parts
    for each in (env, envs, plain):
        each.reset(seed=3)
    filtered = np.zeros(plain.model.nu)
    for action in actions_for(plain, 6):
        for _ in range(plain.frame_skip * parts):
            filtered += (action - filtered) * (1 - np.exp(-plain.model.opt.timestep / lag))
            plain.data.ctrl[:] = filtered
            mujoco.mj_step(plain.model, plain.data)
        env.step(action)
        envs.step(np.array([action] * 2))
        for data in (env.unwrapped.data, envs.get_data(0)):
            np.testing.assert_allclose(data.qpos, plain.data.qpos, atol=tolerance)
    copied = pickle.loads(pickle.dumps(env))
    np.testing.assert_array_equal(copied.step(action)[0], env.step(action)[0])


def test_the_controller_believes_an_encoder_with_an_offset():
    def pendulum():
        return world(
            '<body><joint name="a" axis="0 1 0" range="-20 20" stiffness=".3"/><geom size=".05" pos=".2 0 0"/></body>',
            '<actuator><position joint="a" kp="5" kv=".2"/></actuator>',
        )

    model, plain = pendulum(), pendulum()
    Randomizer(model, [shift("set", "joint_zero", index="a", value=0.1)]).resample()
    ours, theirs = mujoco.MjData(model), mujoco.MjData(plain)
    for step in range(500):
        ours.ctrl[:], theirs.ctrl[:] = np.sin(step / 40), np.sin(step / 40) - 0.1
        mujoco.mj_step(model, ours)
        mujoco.mj_step(plain, theirs)
        np.testing.assert_allclose(ours.geom_xpos, theirs.geom_xpos, atol=1e-9)
        np.testing.assert_allclose(ours.qpos, theirs.qpos + 0.1, atol=1e-9)


def test_a_tilt_equals_a_model_that_was_built_askew():
    def limb(body="", site=""):
        return world(
            f"""<frame euler="20 0 0"><body name="limb" {body}><joint axis="0 1 0"/><geom size=".05" pos=".2 0 0"/>
                <site name="imu" {site}/></body></frame>""",
            '<compiler eulerseq="zyx"/><sensor><gyro site="imu"/></sensor>',
        )

    batch, fresh = Batch(limb(), 2), limb('euler="30 20 10"', 'euler="0 0 15"')
    shifts = [shift("set", "body_quat", index="limb", value=np.radians([10, 20, 30]))]
    Randomizer(
        batch, [*shifts, shift("set", "site_quat", index="imu", component="roll", value=np.radians(15))]
    ).resample()
    tilted = batch.get_model(1)
    readings = [mujoco.MjData(model) for model in (tilted, fresh)]
    for model, data in zip((tilted, fresh), readings, strict=True):
        mujoco.mj_step(model, data, 100)
    np.testing.assert_allclose(readings[0].sensordata, readings[1].sensordata, atol=1e-9)
    assert abs(readings[0].sensordata[2]) > 0.1


def test_backlash_sets_the_range_of_a_play_joint():
    def geared(play):
        second = f'<joint axis="0 1 0" range="{-play / 2} {play / 2}" armature="1e-5"/>' * bool(play)
        return world(
            f'<body><joint name="a" axis="0 1 0" armature=".01"/>{second}<geom size=".05" pos=".2 0 0"/></body>',
            '<compiler angle="radian"/><actuator><position joint="a" kp="5" kv=".2"/></actuator>',
        )

    for play in (0.1, 0.0):
        model = geared(0.02)
        Randomizer(model, [shift("set", "joint_backlash", index="all", value=play)]).resample()
        expected = swing(geared(play))
        np.testing.assert_allclose(swing(model)[:, : expected.shape[1]], expected, atol=1e-9)
    with pytest.raises(ShiftError, match="needs a second joint"):
        make_robust("Hopper-v5", [shift("set", "joint_backlash", index="all", value=0.01)])


def test_a_sensor_of_a_held_model_reads_late_and_starts_with_its_first_reading():
    def sensing(history):
        body = '<body><joint name="a" axis="0 1 0" ref="30"/><geom size=".05" pos=".2 0 0"/></body>'
        return world(body, f'<sensor><jointpos name="angle" joint="a" {history}/></sensor>')

    shifts, model, plain = (
        [shift("set", "sensor_delay", index="angle", value=0.01)],
        sensing('nsample="8"'),
        sensing(""),
    )
    with pytest.raises(ShiftError, match=r"give 'angle' the attribute nsample"):
        Randomizer(plain, shifts)
    ours, theirs, rows = mujoco.MjData(model), mujoco.MjData(plain), []
    randomizer = Randomizer(model, shifts, data=ours)
    randomizer.resample()
    randomizer.after_reset()
    for step in range(40):
        mujoco.mj_step(model, ours)
        mujoco.mj_step(plain, theirs)
        rows.append(theirs.sensordata[0])
        assert ours.sensordata[0] == rows[max(step - 5, 0)]


def test_the_start_state_is_shifted_from_where_the_task_put_it():
    shifts = [shift("translate", "joint_start_pos", index="hip_1", offset=0.1)]
    shifts += [shift("set", "dof_start_vel", index="ankle_2", value=2.0)]
    shifts += [shift("translate", "freejoint_quat", index="torso", component="yaw", offset=0.7)]
    plain, env, envs = gymnasium.make("Ant-v5"), make_robust("Ant-v5", shifts), make_robust_vec("Ant-v5", 2, shifts)
    for each in (plain, env, envs):
        each.reset(seed=1)
    expected = plain.unwrapped.data
    expected.joint("hip_1").qpos += 0.1
    expected.joint("ankle_2").qvel = 2.0
    turned = Rotation.from_euler("z", 0.7) * Rotation.from_quat(np.roll(expected.qpos[3:7], -1))
    expected.qpos[3:7] = np.roll(turned.as_quat(), 1) * np.linalg.norm(expected.qpos[3:7])
    for data in (env.unwrapped.data, envs.get_data(0)):
        np.testing.assert_allclose(np.append(data.qpos, data.qvel), np.append(expected.qpos, expected.qvel), atol=1e-12)


@pytest.mark.slow
def test_check_finds_each_parameter_live_on_a_card():
    def added(param, high, index="all", low=0, **more):
        return shift("uniform", param, index=index, operation="add", low=low, high=high, **more)

    shifts = [added("actuator_lag", 0.02), added("actuator_speed_limit", 4, low=2), added("joint_backlash", 0.05)]
    shifts += [added("joint_zero", 0.03), added("sensor_delay", 0.03), added("site_quat", 0.1)]
    shifts += [added("body_quat", 0.02, "*thigh"), added("ground_roughness", 0.02, None)]
    shifts += [added("joint_start_pos", 0.02), added("dof_start_vel", 0.3), added("freejoint_quat", 0.02, "trunk")]
    result = check("puppy", shifts, episodes=2, steps=20)
    assert {finding.label: finding.cause for finding in result.findings if finding.verdict != "live"} == {}


def test_a_lag_can_be_taken_back_exactly_and_set_again():
    def motion(env):
        env.reset(seed=0)
        return [env.step(np.full(3, np.sin(step)))[0] for step in range(10)]

    env, plain = gymnasium.make("Hopper-v5"), motion(gymnasium.make("Hopper-v5"))
    adapter, lagging = get_adapter(env), []
    for _ in range(2):
        adapter.apply("actuator_lag", index="all", value=0.02)
        lagging.append(motion(env))
        adapter.reset_all()
        np.testing.assert_array_equal(motion(env), plain)
    np.testing.assert_array_equal(*lagging)
    assert not np.allclose(lagging[0], plain)
