"""Robot cards: three published robots against a plain loop, and cards for models of our own."""

import contextlib
import json
import pickle
import shutil

import mujoco
import numpy as np
import pytest
from plain_robots import robot_file, walk
from ruamel.yaml import YAML
from support import needs_latest, shared_file, shift

import simshift
from simshift import ShiftError, ShiftWarning, make_robust, make_robust_vec
from simshift.policies import load_policy

BASES = {"go1": "trunk", "g1": "pelvis", "g1_torque": "pelvis"}
CONDITIONS = [{}, *({"strength": value} for value in (0.3, 0.8)), *({"delay": value} for value in (0.028, 0.06))]
CONDITIONS += [{"slope": 0.2}, {"payload": 10}]
ARM = """<mujoco><worldbody><body name="upper"><joint name="shoulder" damping="0.1"/>
<geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/><body name="lower" pos=".3 0 0"><joint name="elbow"/>
<geom type="capsule" fromto="0 0 0 .2 0 0" size=".02"/><site name="tip" pos=".2 0 0"/></body></body></worldbody>
<actuator><motor joint="shoulder" gear="2" ctrlrange="-1 1"/><motor joint="elbow"/></actuator>
<sensor><jointpos name="encoder" joint="elbow"/></sensor></mujoco>"""
CARD = """format: 1
model: arm.xml
control_dt: 0.02
duration: 0.4
start: {noise: 0}
action: {scale: 0.5, kp: [5, 3], kd: 0.1}
observation:
  - joint_pos
  - {sensor: encoder, history: 3}
  - last_action
"""


def card_of(name, **changes):
    card = YAML(typ="safe").load(robot_file(name, "robot.yaml"))
    start = {**card.get("start", {}), "noise": 0}
    return card | {"model": str(robot_file(name, "scene.xml")), "start": start} | changes


def shifts_for(name, strength=None, delay=None, slope=None, payload=None):
    given = [
        strength and shift("scale", "actuator_strength", index="all", factor=strength),
        delay and shift("set", "actuator_delay", index="all", value=delay),
        slope and shift("set", "ground_slope", value=slope),
        payload and shift("translate", "body_mass", index=BASES[name], offset=payload),
    ]
    return [spec.to_dict() for spec in given if spec]


@pytest.fixture
def arm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.xml").write_text(ARM)
    (tmp_path / "arm.yaml").write_text(CARD)
    return tmp_path / "arm.yaml"


@pytest.mark.parametrize("name", BASES)
def test_the_command_agrees_with_a_plain_loop(name, run, tmp_path):
    expected = [walk(name, **condition, steps=200) for condition in CONDITIONS]
    grid = [{"name": f"c{at}", "shifts": shifts_for(name, **condition)} for at, condition in enumerate(CONDITIONS)]
    (tmp_path / "grid.json").write_text(json.dumps(grid))
    (tmp_path / "card.json").write_text(json.dumps(card_of(name, duration=4)))
    policy = robot_file(name, "policy.onnx")
    code, _, said = run(
        "evaluate", "card.json", "--policy", policy, "--grid", "grid.json", "--episodes", 1, "--out", "o"
    )
    assert code == 0, said
    results = json.loads((tmp_path / "o" / "results.json").read_text())["policies"]["policy"]["conditions"]
    assert {fell for _, fell in expected} == {True, False}
    for result, (errors, fell) in zip(results.values(), expected, strict=True):
        assert (result["fall_rate"], result["episode_length_mean"]) == (fell, len(errors))
        assert result["metrics"]["tracking_error"] == pytest.approx(errors.mean(), rel=0.02)


def test_unitrees_file_loads_unchanged(tmp_path):
    shutil.copytree(robot_file("g1_torque", ""), tmp_path / "resources" / "robots" / "g1_description")
    (folder := tmp_path / "deploy" / "configs").mkdir(parents=True)
    file = shutil.copy(robot_file("g1_torque", "unitree_deploy.yaml"), folder)
    expected, _ = walk("g1_torque", steps=50)
    env, policy, state = make_robust(file), load_policy(robot_file("g1_torque", "policy.onnx")), None
    observation, _ = env.reset()
    for error in expected:
        action, state = policy.predict(observation, state)
        observation, *_, info = env.step(action)
        assert info["tracking_error"] == pytest.approx(error, abs=1e-6)
    assert env.unwrapped.max_episode_steps == 3000
    with pytest.raises(ShiftError, match="no folder above this file contains resources/robots"):
        make_robust(robot_file("g1_torque", "unitree_deploy.yaml"))


def test_a_policy_that_falls_at_once_gets_the_causes_and_no_report(tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    policy, options = robot_file("g1_torque", "policy.onnx"), {"sweeps": ["gravity=1.1"], "episodes": 1}
    wrong = card_of("g1_torque")
    wrong["observation"][3:5] = wrong["observation"][4:2:-1]
    with pytest.raises(ShiftError, match=r"(?s)falls within .* joint order.*scales.*offset"):
        simshift.evaluate(wrong, policy, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    with pytest.warns(ShiftWarning, match="'idle' falls within"):
        simshift.evaluate(card_of("g1_torque", duration=2), {"good": policy, "idle": lambda _: np.zeros(12)}, **options)


def test_gains_act_at_each_physics_step_in_the_cards_joint_order(arm):
    arm.write_text(CARD.replace("kd: 0.1}", "kd: 0.1, joints: [elbow, shoulder]}"))
    env, model = make_robust(arm), mujoco.MjModel.from_xml_string(ARM)
    data, readings = mujoco.MjData(model), [0.0] * 3
    env.reset()
    for action in np.random.default_rng(0).normal(size=(10, 2)):
        for _ in range(10):
            data.ctrl = [3, 5] * (0.5 * action[::-1] - data.qpos) - 0.1 * data.qvel
            mujoco.mj_step(model, data)
        readings.append(data.sensordata[0])
        np.testing.assert_allclose(env.step(action)[0], [*data.qpos[::-1], *readings[-3:], *action], atol=1e-6)


@pytest.mark.parametrize(
    "signal",
    [
        shift("fixed", target="latency", steps=2),
        shift("gauss", target="action", sigma=0.5),
        shift("gauss", target="observation", sigma=0.5),
    ],
)
def test_noise_and_delay_never_reach_the_last_action(arm, signal):
    envs, plain = make_robust_vec(arm, 2, [signal], seed=0), make_robust_vec(arm, 2)
    envs.reset(), plain.reset()
    for actions in np.random.default_rng(0).normal(size=(4, 2, 2)).astype(np.float32):
        observations, unshifted = envs.step(actions)[0], plain.step(actions)[0]
        np.testing.assert_array_equal(observations[:, -2:], actions)
    assert np.abs(observations - unshifted)[:, :2].min() > 1e-4


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_reset_clears_one_worlds_memory_and_a_pickle_keeps_all(arm, mode):
    envs, single = make_robust_vec(arm, 2, autoreset_mode=mode), make_robust(arm)
    first = envs.reset()[0]
    single.reset()
    for _ in range(5):
        envs.step(np.ones((2, 2))), single.step(np.ones(2))
    np.testing.assert_array_equal(envs.reset(options={"reset_mask": np.array([True, False])})[0][0], first[0])
    copied = pickle.loads(pickle.dumps(envs))
    rows = np.array([envs.step(np.ones((2, 2)))[0] for _ in range(18)])
    np.testing.assert_array_equal([copied.step(np.ones((2, 2)))[0] for _ in range(18)], rows)
    np.testing.assert_array_equal(rows[:14, 1], [single.step(np.ones(2))[0] for _ in range(14)])
    # World 1 begins a new episode in these steps, which must not disturb world 0.
    single.reset()
    np.testing.assert_array_equal(rows[:, 0], [single.step(np.ones(2))[0] for _ in range(18)])


def test_an_arm_reaches_for_a_target():
    model = shared_file("logs/so101/model.xml")
    last = mujoco.MjModel.from_xml_path(str(model))
    body = last.body(last.jnt_bodyid[-1]).name
    reach = {"body": body, "low": [0.1, -0.1, 0.1], "high": [0.3, 0.1, 0.3]}
    card = {"model": str(model), "control_dt": 0.02, "reach": reach, "observation": ["target", "joint_pos"]}
    envs = make_robust_vec(card, 3, seed=0)
    targets = envs.reset()[0][:, :3]
    assert len(np.unique(targets)) == 9
    assert ((targets >= reach["low"]) & (targets <= reach["high"])).all()
    *_, terminated, _, info = envs.step(np.zeros((3, 5)))
    distances = np.linalg.norm([envs.get_data(world).body(body).xpos for world in range(3)] - targets, axis=1)
    np.testing.assert_allclose(info["tracking_error"], distances, atol=1e-3)
    assert not terminated.any()


def test_the_measures(arm):
    env = make_robust(arm)
    env.reset()
    info, data = env.step(np.array([9.0, 0.0]))[4], env.unwrapped.data
    assert info["torque_saturation"] == 0.5
    assert info["action_smoothness"] == pytest.approx(9 / 2**0.5)
    assert info["joint_limit_hits"] == 0
    assert info["power"] == pytest.approx(np.abs(data.qfrc_actuator * data.qvel).sum(), rel=0.05)


@needs_latest
def test_a_card_is_checked_and_replayed(arm, run):
    (arm.parent / "weak.json").write_text(json.dumps(shifts_for("go1", strength=0.5, delay=0.01)))
    assert run("check", arm, "weak.json", "--episodes", 2, "--steps", 10)[0] == 0
    arguments = ["--policy", "random", "--sweep", "actuator_strength=0.5", "--episodes", 2, "--out", "study"]
    assert run("evaluate", arm, *arguments)[0] == 0
    with contextlib.chdir("study"):
        assert run("replay", ".")[0] == 0
    arm.write_text(CARD.replace("scale: 0.5", "scale: 0.4"))
    assert run("evaluate", arm, *arguments)[0] == 2


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("0.02", "0.003", 3, "no multiple of the model's time step"),
        ("encoder", "encodr", 9, "Did you mean 'encoder'"),
        ("[5, 3]", "[5, 3, 1]", 6, "3 numbers.*2 joints"),
        (", kp: [5, 3], kd: 0.1", "", 6, "is a torque motor"),
        ("arm.xml", "leg.xml", 2, "does not exist"),
        ("joint_pos", "base_lin_vel", 8, "base is fixed"),
        ("joint_pos", "joint_poss", 8, "joint_pos"),
        ("noise: 0", "keyframe: home", 5, "keyframe"),
        ("format: 1", "format: 2", 1, "format"),
    ],
)
def test_a_bad_card_gets_its_line_and_the_cause(arm, old, new, line, message):
    arm.write_text(CARD.replace(old, new))
    with pytest.raises(ShiftError, match=rf"(?s)arm.yaml: line {line}\b.*{message}"):
        make_robust(arm)


def test_a_search_varies_a_servos_strength_and_warns_about_its_gear(arm):
    options = {"policy": "random", "points": 2, "episodes": 2}
    names = list(simshift.limits(arm, **options)["policies"]["random"]["parameters"])
    assert names[-1] == "actuator_strength"
    with pytest.warns(ShiftWarning, match="gear of a servo.*'actuator_strength'"):
        assert len(simshift.limits(arm, vary="actuator_gear=0.5:1", **options)["warnings"]) == 1
