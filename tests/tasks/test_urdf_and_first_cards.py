"""Cards for a URDF, and the first cards that `simshift init` writes."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from plain_robots import robot_file
from support import shift

from simshift import ShiftError, make_robust

LINK = """<link name="{0}"><inertial><mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/>
</inertial><visual><geometry><mesh filename="package://bot/meshes/skin.dae"/></geometry></visual>
<collision><geometry><mesh filename="package://bot/meshes/part.obj"/></geometry></collision></link>"""
URDF = f"""<robot name="bot">{LINK.format("base")}{LINK.format("arm")}
<joint name="hinge" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>
<limit effort="2" velocity="5" lower="-1" upper="1"/></joint></robot>"""


@pytest.fixture
def urdf(tmp_path):
    for folder in ("urdf", "meshes"):
        (tmp_path / "bot" / folder).mkdir(parents=True)
    corners = [(x, y, z) for x in (-0.1, 0.1) for y in (-0.1, 0.1) for z in (-0.2, 0.1)]
    (tmp_path / "bot/meshes/part.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners))
    (path := tmp_path / "bot/urdf/bot.urdf").write_text(URDF)
    return path


def test_a_urdf_gets_a_floor_motors_and_a_floating_base(urdf, run):
    assert run("init", urdf, "--floating-base")[0] == 0
    env = make_robust("robot.yaml", [shift("scale", "body_mass", index="base", factor=2)])
    env.reset(seed=0)
    assert env.unwrapped.data.qpos[2] == pytest.approx(0.2, abs=1e-6)
    info = env.step(np.array([4.0]))[4]
    assert info["torque_saturation"] == 1
    assert env.unwrapped.data.qfrc_actuator[6] == 2
    assert env.unwrapped.model.body("base").mass == 2
    for _ in range(25):
        env.step(np.zeros(1))
    assert env.unwrapped.data.qpos[2] == pytest.approx(0.2, abs=0.01)


def test_a_fixed_urdf_does_not_touch_the_floor(urdf, run):
    assert run("init", urdf)[0] == 0
    env = make_robust("robot.yaml")
    env.reset(seed=0)
    for _ in range(100):
        observation = env.step(np.ones(1))[0]
    assert observation[0] == pytest.approx(0.25, abs=0.01)
    assert "--overwrite" in run("init", urdf)[2]


def test_a_quadruped_stands_in_the_cards_pose():
    if (newton := importlib.util.find_spec("newton")) is None:
        pytest.skip("needs the extra 'newton'")
    pose = [0.2, 0.4, -0.6, -0.2, -0.4, 0.6, -0.2, 0.4, -0.6, 0.2, -0.4, 0.6]
    card = {"model": str(Path(newton.origin).parent / "examples/assets/quadruped.urdf"), "floating_base": True}
    card |= {"control_dt": 0.02, "start": {"joints": pose, "noise": 0}, "action": {"kp": 400, "kd": 10}}
    env = make_robust(card | {"observation": ["projected_gravity", "joint_pos"]})
    env.reset()
    np.testing.assert_array_equal(env.unwrapped.data.qpos[7:], pose)
    height = env.unwrapped.data.qpos[2]
    for _ in range(50):
        observation, _, fell, *_ = env.step(np.zeros(12))
    assert not fell
    np.testing.assert_allclose(observation, [0, 0, -1, *[0] * 12], atol=0.15)
    assert env.unwrapped.data.qpos[2] == pytest.approx(height, abs=0.04)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("part.obj", "gone.obj", "the mesh package://bot/meshes/gone.obj .* does not exist"),
        ("<axis", '<mimic joint="other"/><axis', "mimics another"),
        ('name="bot">', 'xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:property/>', "expand them first"),
        ("</robot>", "", "cannot read the model"),
    ],
)
def test_a_bad_urdf(urdf, old, new, message):
    urdf.write_text(URDF.replace(old, new))
    with pytest.raises(ShiftError, match=message):
        make_robust({"model": str(urdf), "control_dt": 0.02, "observation": ["joint_pos"]})


@pytest.mark.parametrize(
    ("name", "length", "words"),
    [("go1", 48, "and so has the policy's input"), ("g1", 99, "103: 4 more"), ("g1_torque", 48, "47: 1 fewer")],
)
def test_a_first_card_loads_and_is_compared_with_the_policy(name, length, words, run):
    pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    code, said, _ = run("init", robot_file(name, "scene.xml"), "--policy", robot_file(name, "policy.onnx"))
    assert code == 0
    assert words in said
    assert make_robust("robot.yaml").reset()[0].shape == (length,)
