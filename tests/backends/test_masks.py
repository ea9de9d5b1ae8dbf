"""A shift that an option or attribute of the model hides gets a warning, and a shift that acts gets none."""

import warnings

import mujoco
import numpy as np
import pytest
from support import shift, world

from simshift import NoEffectWarning, Randomizer, ShiftWarning, check

RIG = """
<mujoco>
  <option density="1.2" viscosity="0.1" {option}><flag {flag}/></option>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1"/>
    <site name="hook" pos="0 2 2"/>
    <body name="puck" pos="0 0 0.099"><freejoint/><geom name="puck" type="box" size=".1 .1 .1"/></body>
    <body name="arm" pos="0 2 1">
      <joint name="hinge" axis="0 1 0" range="-3 3" stiffness="1" springref="5" damping="0.1" frictionloss="0.02"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/><site name="tip" pos="0.3 0 0"/>
    </body>
  </worldbody>
  <tendon>
    <spatial name="cord" stiffness="2" damping="0.2" springlength="0.9"><site site="hook"/><site site="tip"/></spatial>
  </tendon>
  <actuator><motor name="motor" joint="hinge" group="2" ctrlrange="-1 1"/></actuator>
</mujoco>"""
FLAGS = ("gravity", "contact", "frictionloss", "limit", "constraint", "spring", "damper", "actuation")
SETTINGS = [
    ("", ""),
    *(("", f'{flag}="disable"') for flag in FLAGS),
    ("", 'spring="disable" damper="disable"'),
    ("", 'override="enable"'),
    ('actuatorgroupdisable="2"', ""),
    ('actuatorgroupdisable="1"', ""),
]
SHIFTS = [
    *(shift("scale", name, factor=2) for name in ("gravity", "air_density", "viscosity")),
    shift("set", "wind", value=3),
    shift("scale", "geom_friction", index=["floor", "puck"], factor=0.3),
    shift("set", "geom_margin", index=["floor", "puck"], value=0.02),
    shift("scale", "geom_solref", index=["floor", "puck"], component="timeconst", factor=3),
    *(shift("scale", name, index="hinge", factor=2) for name in ("dof_damping", "dof_frictionloss", "joint_stiffness")),
    shift("scale", "joint_spring_ref", index="hinge", factor=2),
    shift("set", "joint_limit_upper", index="hinge", value=-0.01),
    *(shift("scale", f"tendon_{name}", index="cord", factor=2) for name in ("stiffness", "damping", "rest_length")),
    shift("scale", "actuator_gear", index="motor", factor=2),
    shift("set", "actuator_force_limit", index="motor", value=0.5),
    shift("set", "actuator_force_limit", index="motor", value=1.5),
]


def motion(model):
    data = mujoco.MjData(model)
    data.qvel[:], data.ctrl[:] = 0.5, 1
    data.qvel[2] = -0.2
    mujoco.mj_step(model, data, 60)
    return data.qpos


@pytest.mark.parametrize(("option", "flag"), SETTINGS)
def test_a_shift_gets_a_warning_exactly_if_the_motion_stays(option, flag):
    wrong = []
    for spec in SHIFTS:
        model = mujoco.MjModel.from_xml_string(RIG.format(option=option, flag=flag))
        nominal = motion(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Randomizer(model, [spec]).resample()
        warned = any(own.category is NoEffectWarning for own in caught)
        if warned != np.array_equal(motion(model), nominal):
            wrong.append((spec.params, warned))
    assert wrong == []


@pytest.mark.parametrize(
    ("elements", "param", "params", "cause"),
    [
        ('<light name="it" directional="true"/>', "light_pos", {"value": 1}, "directional"),
        ('<light name="it" active="false"/>', "light_diffuse", {"value": 0.1}, "is off"),
        ('<camera name="it" mode="targetbody" target="ball"/>', "cam_quat", {"value": [0, 1, 0, 0]}, "its target"),
        ('<camera name="it" sensorsize="1 1" focal="1 1" resolution="9 9"/>', "cam_fovy", {"value": 9}, "focal"),
        ('<geom name="it" size="1" rgba="1 0 0 0"/>', "geom_rgba", {"component": "g", "value": 1}, "transparent"),
    ],
)
def test_what_hides_a_visual_shift_is_named(elements, param, params, cause):
    model = world(f'{elements}<body name="ball" pos="0 0 3"><geom size="0.1"/></body>')
    with pytest.warns(NoEffectWarning, match=cause):
        Randomizer(model, [shift("set", param, target="appearance", index="it", **params)])


def test_the_gear_of_a_servo_gets_a_warning_that_names_the_gains():
    model = world('<body><joint name="j"/><geom size="0.1"/></body>', '<actuator><position joint="j"/></actuator>')
    with pytest.warns(ShiftWarning, match="command divided by the gear.*actuator_kp"):
        Randomizer(model, [shift("scale", "actuator_gear", index="all", factor=0.8)])


@pytest.mark.parametrize("param", ["dof_armature", "dof_damping", "dof_frictionloss"])
def test_all_joints_says_that_it_includes_the_floating_base(param):
    model = world('<body><freejoint/><geom size="0.1"/><body><joint/><geom size="0.1"/></body></body>')
    for index in (["all", "!is:free"], "is:free"):
        Randomizer(model, [shift("set", param, index=index, value=1)])
    with pytest.warns(ShiftWarning, match="floating base.*'!is:free'"):
        Randomizer(model, [shift("set", param, index="all", value=1)])


def test_check_names_the_flag_and_does_not_blame_the_rollouts():
    model = mujoco.MjModel.from_xml_string(RIG.format(option="", flag='override="enable"'))
    (finding,) = check(model, [shift("uniform", "geom_friction", index="all")], episodes=2, steps=20).findings
    assert finding.verdict == "inert" and "override" in finding.cause and "rollouts" not in finding.cause
