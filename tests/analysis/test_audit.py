"""The audit, on a task whose margins follow from its physics, and on real robots against a plain loop."""

import json
import os
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image
from plain_robots import robot_file, walk
from support import ROOT, command, needs_latest, needs_renderer, shared_file

import simshift
from simshift import ShiftError

pytestmark = pytest.mark.filterwarnings("error")

# A lift holds 2 kg with a spring of 500 N/m and at most 50 N. A load sags it by 9.81 / 500 m for each kg.
LIFT = """<mujoco><option integrator="implicitfast"/><worldbody><body name="cabin">
  <joint name="rail" type="slide" axis="0 0 1"/><geom size=".05" mass="2"/><site name="tip"/></body></worldbody>
  <actuator><position joint="rail" kp="500" kv="60" forcerange="-50 50"/></actuator></mujoco>"""
CARD = """format: 1
name: <b>Lift</b>
model: lift.xml
control_dt: 0.02
duration: 2
start: {noise: 0, joints: [-0.03924]}
reach: {site: tip, low: [0, 0, -0.03924], high: [0, 0, -0.03924]}
action: {offset: 0}
observation: [joint_pos]
"""
OTHERS = dict.fromkeys(["delay", "sensor_delay", "strong_motors", "joint_friction", "noise"], "off")


def hold(observation):
    return np.zeros(1)


def correct(observation):
    return -0.03924 - observation


@pytest.fixture
def lift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lift.xml").write_text(LIFT)
    Path("lift.yaml").write_text(CARD)
    Path("lift_policy.py").write_text("import numpy as np\n\ndef hold(observation):\n    return np.zeros(1)\n")
    return "lift.yaml"


def sag(payload=0.0, strength=1.0):
    """Return the lift's mean distance from its target, from a plain loop."""
    model, errors = mujoco.MjModel.from_xml_string(LIFT), []
    model.body_mass[1] += payload
    for field in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
        field *= strength
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    data.qpos[:] = -0.03924
    for _ in range(100):
        mujoco.mj_step(model, data, 10)
        errors.append(abs(data.site_xpos[0, 2] + 0.03924))
    return np.mean(errors)


@pytest.mark.slow
def test_the_intervals_hold_the_true_margins(lift):
    results = simshift.audit(lift, {"hold": hold, "correct": correct}, expect=OTHERS, episodes=6, out="out")
    axes = results["policies"]["hold"]["axes"]
    assert list(axes) == ["weak_motors", "payload"]
    for name, key in (("payload", "payload"), ("weak_motors", "strength")):
        margin = axes[name]["margin"]
        assert sag(**{key: margin["near"]}) < 0.02 < sag(**{key: margin["far"]})
        assert abs(margin["far"] / margin["near"] - 1) < 0.2
        for point in axes[name]["curve"]:
            assert point["score"] == pytest.approx(sag(**{key: point["at"]}), rel=1e-4)
    together = results["policies"]["hold"]["combination"]["worst"]
    assert together["score"] == pytest.approx(sag(0.3, 0.8), rel=1e-4)
    assert "the robot's base is fixed" in results["left_out"]["push"]
    page = Path("out/report.html").read_text()
    assert "correct has a clearly larger margin than hold on weak motors and payload" in page
    assert "<b>Lift" not in page
    with Image.open("out/failure.gif") as image:
        assert image.n_frames > 5
    assert "data:image/gif" in simshift.report("out", "again.html").read_text()
    film = results["film"]
    replayed = simshift.replay("out", film["policy"], film["condition"], film["episode"], source=hold)
    assert replayed["return"] == replayed["stored_return"]


def test_the_training_file_covers_the_expected_values_and_more_where_the_margin_is_small(lift):
    results = simshift.audit(lift, hold, expect=[OTHERS, "payload=0.2kg", "weak_motors=70%"], episodes=6, out="out")
    assert results["widened"] == ["weak_motors"]
    draws = simshift.make_robust_vec(lift, 500, "out/train.yaml", seed=0).reset()[1]["shifts"]
    assert (draws["payload"].min(), draws["payload"].max()) == pytest.approx((0, 0.2), abs=0.005)
    assert (draws["strength"].min(), draws["strength"].max()) == pytest.approx((0.7**1.5, 1), abs=0.01)


@pytest.mark.parametrize(
    ("words", "code"),
    [([], 0), (["--require"], 0), (["--require", "payload=0.9"], 0), (["--require", "payload=1.3kg"], 1),
     (["--require", "--expect", "weak_motors=50%"], 1), (["--require", "combination", "--tolerance", "0.012"], 1)],
)  # fmt: skip
@pytest.mark.slow
def test_the_gate_sets_the_exit_code(run, lift, words, code):
    Path("machine.yaml").write_text(json.dumps({"format": 1, "expect": OTHERS}))
    found, output, _ = run(
        "audit", lift, "--policy", "lift_policy.py:hold", "--episodes", 6, "--expect", "machine.yaml", *words
    )
    assert (found, "FAILED" in output) == (code, code == 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expect": "delya=1ms"}, "Did you mean 'delay'"),
        ({"expect": "delay=30"}, "A number without a unit is not in ms"),
        ({"expect": "payload=3 ms"}, "expected a number such as 2kg"),
        ({"expect": "uphill=3deg"}, "does not apply here, because the robot does not walk"),
        ({"require": "push"}, "left out, because the robot's base is fixed"),
        ({"metric": "traking_error"}, "Did you mean 'tracking_error'"),
        ({"vary": "body_mass_inertia=0.9:1.1"}, "'payload' and .* change the same numbers"),
        ({"vary": "actuator_lag=0:0.5"}, "write := instead of ="),
        ({"vary": "actuator_speed_limit:=1:20"}, "has no limit at all"),
        ({"tolerance": -1}, "above 0"),
        ({"episodes": 3}, "at least 6"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(lift, keys, message):
    with pytest.raises(ShiftError, match=message):
        simshift.audit(lift, hold, out="out", **keys)
    assert not Path("out").exists()


def test_a_task_on_another_simulator_gets_the_axes_that_apply():
    def balance(observation):
        return int(observation @ [0.1, 0.3, 10, 2] > 0)

    card = {"env_id": "CartPole-v1", "max_episode_steps": 60}
    results = simshift.audit(card, balance, vary="gravity=1:2", episodes=6)
    axes = results["policies"]["balance"]["axes"]
    assert axes.keys() == {"delay", "noise", "gravity_high"}
    assert axes["delay"]["found"]
    assert 0.02 <= axes["delay"]["margin"]["value"] <= 0.2


@pytest.mark.slow
def test_the_go1s_margins_agree_with_a_plain_loop():
    pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    off = "sensor_delay strong_motors joint_friction mass_offset push friction uphill downhill roughness"
    expect = dict.fromkeys([*off.split(), "encoder_offset", "imu_tilt", "noise"], "off")
    results = simshift.audit(robot_file("go1", "robot.yaml"), robot_file("go1", "policy.onnx"), expect=expect)
    for axis, key in (("delay", "delay"), ("weak_motors", "strength"), ("payload", "payload")):
        curve = results["policies"]["policy"]["axes"][axis]["curve"]
        holds = [point["at"] for point in curve if not point["failed"]][-1]
        falls = next(point["at"] for point in curve if point["fell"] == 10)
        assert [walk("go1", **{key: value})[1] for value in (holds, falls)] == [False, True]


@pytest.mark.slow
def test_an_arm_is_audited_on_the_axes_that_apply():
    path = shared_file("logs/so101/model.xml")
    model = mujoco.MjModel.from_xml_path(str(path))
    data, hand, jacobian = mujoco.MjData(model), model.body("gripper").id, np.zeros((3, 5))

    def reach(observation):
        data.qpos[:] = observation[3:]
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_jacBody(model, data, jacobian, None, hand)
        error = observation[:3] - data.xpos[hand]
        return observation[3:] + 0.3 * jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(3), error)

    card = {"model": str(path), "control_dt": 0.02, "duration": 2, "observation": ["target", "joint_pos"]}
    card["reach"] = {"body": "gripper", "low": [0.2, -0.1, 0.1], "high": [0.3, 0.1, 0.25]}
    results = simshift.audit(card, reach)
    assert results["left_out"].keys() == {
        "mass_offset",
        "push",
        "friction",
        "uphill",
        "downhill",
        "roughness",
        "imu_tilt",
    }
    axes = results["policies"]["reach"]["axes"]
    assert all(axes[name]["found"] for name in ("delay", "payload", "encoder_offset"))


@pytest.mark.slow
def test_the_training_example_runs(tmp_path):
    pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    out = tmp_path / "policy.npz"
    assert command(ROOT / "examples" / "train_robot.py", "puppy", "--steps", 4096, "--out", out).wait() == 0
    assert simshift.policies.load_policy(out)(np.zeros(30)).shape == (8,)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_card_is_filmed_without_a_display_and_gives_the_same_returns_on_ray(lift):
    needs_renderer()
    pytest.importorskip("ray", reason="needs the extra 'ray'")
    words = ["-m", "simshift", "evaluate", lift, "--policy", "lift_policy.py:hold", "--sweep", "actuator_strength=0.5"]
    headless = {
        key: value for key, value in os.environ.items() if key not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    for more in (["--out", "here"], ["--out", "there", "--ray"]):
        assert command(*words, "--episodes", 2, *more).wait() == 0
    here, there = (json.loads(Path(out, "results.json").read_text())["policies"] for out in ("here", "there"))
    assert here == there
    subprocess.run(
        [sys.executable, "-m", "simshift", "replay", "there", "--video", "lift.gif"], env=headless, check=True
    )
    with Image.open("lift.gif") as image:
        assert np.asarray(image.convert("L"))[100:].std() > 5


def test_an_axis_of_the_users_own_starts_at_the_nominal_value(lift):
    expect = OTHERS | {"payload": "off", "weak_motors": "off"}
    axes = simshift.audit(lift, hold, expect=expect, vary="body_mass=2:2.4", episodes=6)["policies"]["hold"]["axes"]
    margin = axes.pop("body_mass_high")["margin"]
    assert not axes
    assert sag(2 * margin["near"] - 2) < 0.02 < sag(2 * margin["far"] - 2)


def only(*names):
    usual = (
        "delay sensor_delay weak_motors strong_motors joint_friction payload mass_offset push friction uphill downhill"
    )
    return {
        name: "off"
        for name in [*usual.split(), "roughness", "encoder_offset", "imu_tilt", "noise"]
        if name not in names
    }


@pytest.mark.slow
def test_one_side_of_the_slope_is_enough(tmp_path):
    simshift.audit(expect=only("downhill"), episodes=6, out=tmp_path)
    (slope,) = simshift.sample("puppy", tmp_path / "train.yaml")
    assert np.radians(-7.5) <= slope.values.min() < slope.values.max() <= 0


def test_an_episode_that_ends_early_fails_under_any_metric():
    card = {"env_id": "Hopper-v5", "max_episode_steps": 400}
    results = simshift.audit(
        card, "hopper-nominal", expect=only("weak_motors"), metric="z_distance_from_origin", tolerance=9, episodes=6
    )
    assert results["policies"]["hopper-nominal"]["axes"]["weak_motors"]["found"]


@needs_latest
def test_a_shift_file_is_one_axis_that_replaces_those_with_the_same_numbers(lift):
    Path("fit.yaml").write_text("[{target: dynamics, mode: set, params: {param: body_mass, index: cabin, value: 2.5}}]")
    off = OTHERS | {"weak_motors": "off"}
    results = simshift.audit(lift, {"hold": hold}, vary=Path("fit.yaml"), expect=off, episodes=6)
    curve = results["policies"]["hold"]["axes"]["ranges"]["curve"]
    assert curve[-1]["at"] > curve[0]["at"] == 1
    assert [point["score"] for point in curve] == pytest.approx([sag(0.5 * point["at"]) for point in curve], rel=1e-6)
    assert results["left_out"]["payload"] == "your shift file has a range for it"


@needs_latest
def test_the_file_to_train_on_keeps_the_given_ranges_where_the_policy_fails(lift):
    heavy = {"param": "body_mass", "index": "cabin", "operation": "set", "low": 6, "high": 6.1}
    Path("fit.yaml").write_text(json.dumps([{"target": "dynamics", "mode": "uniform", "params": heavy}]))
    off = OTHERS | {"weak_motors": "off"}
    results = simshift.audit(lift, {"hold": hold}, vary=Path("fit.yaml"), expect=off, episodes=6, out="out")
    assert results["policies"]["hold"]["axes"]["ranges"]["verdict"] == "at risk"
    envs = simshift.make_robust_vec(lift, 4, "out/train.yaml", seed=0)
    envs.reset()
    assert all(6 <= envs.get_model(world).body("cabin").mass[0] <= 6.1 for world in range(4))
