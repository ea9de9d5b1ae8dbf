"""What the compiler derives from a shifted value follows it, and what a task has set by hand stays."""

import copy
import pickle

import gymnasium
import mujoco
import numpy as np
import pytest
from oracle import tensor
from support import shift

from simshift import Randomizer, ShiftWarning, make_robust
from simshift.adapters import MujocoDynamicsAdapter
from simshift.backends.mujoco.versions import Batch

SLIDER = """
<mujoco>
  <option gravity="0 0 0"/>
  <worldbody><body name="cart"><joint name="rail" type="slide" {joint}/><geom size="0.1" mass="1"/></body></worldbody>
  <actuator><position name="drive" joint="rail" {drive}/></actuator>
</mujoco>"""


def compiled(xml):
    return mujoco.MjModel.from_xml_string(xml)


def shifted(xml, *shifts, with_source=True):
    """Return a model and its data after one draw."""
    model = compiled(xml)
    data, source = mujoco.MjData(model), mujoco.MjSpec.from_string(xml) if with_source else None
    Randomizer(MujocoDynamicsAdapter(model, data, source=source), shifts, seed=0).resample()
    return model, data


@pytest.mark.parametrize("with_source", [True, False])
def test_damping_from_a_dampratio_follows_the_position_gain(with_source):
    nominal, fresh = (SLIDER.format(joint="", drive=f'kp="{kp}" dampratio="0.7"') for kp in (90, 360))
    model, _ = shifted(nominal, shift("scale", "actuator_kp", index="drive", factor=4), with_source=with_source)
    np.testing.assert_allclose(model.actuator_biasprm, compiled(fresh).actuator_biasprm)


@pytest.mark.parametrize("order", [1, -1])
def test_a_shifted_velocity_gain_wins_over_the_dampratio_in_either_order(order):
    gains = [
        shift("scale", "actuator_kp", index="drive", factor=4),
        shift("set", "actuator_kd", index="drive", value=3),
    ]
    model, _ = shifted(SLIDER.format(joint="", drive='kp="90" dampratio="1"'), *gains[::order])
    assert model.actuator_biasprm[0, :3].tolist() == [0, -360, -3]


@pytest.mark.parametrize(("mode", "params", "limit"), [("scale", {"factor": 0.5}, 5), ("set", {"value": 20}, 20)])
def test_a_force_limit_reaches_the_limit_on_the_joint(mode, params, limit):
    xml = SLIDER.format(joint='actuatorfrcrange="-10 10"', drive='kp="1000"')
    model, data = shifted(xml, shift(mode, "actuator_force_limit", index="all", **params))
    data.ctrl[:] = 1
    mujoco.mj_forward(model, data)
    assert data.qfrc_actuator[0] == pytest.approx(limit)


def test_an_inherited_control_range_follows_the_joints_limit():
    nominal, fresh = (SLIDER.format(joint=f'range="-1 {end}"', drive='kp="9" inheritrange="0.8"') for end in (1, 3))
    model, _ = shifted(nominal, shift("set", "joint_limit_upper", index="rail", value=3))
    np.testing.assert_allclose(model.actuator_ctrlrange, compiled(fresh).actuator_ctrlrange)


def test_a_keyframe_follows_a_moved_mocap_body():
    xml = """
    <mujoco>
      <worldbody>
        <body name="target" mocap="true" pos="0 0 1"><geom size="0.1"/></body>
        <body pos="1 0 0"><joint type="slide"/><geom size="0.1"/></body>
      </worldbody>
      <keyframe><key qpos="0.2"/></keyframe>
    </mujoco>"""
    model, data = shifted(xml, shift("translate", "body_pos", index="target", offset=0.5))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    assert data.mocap_pos[0, 2] == 1.5


@pytest.mark.parametrize(("key", "value"), [("pos", [0.2, 0, 0]), ("quat", [0.8, 0, 0, 0.6])])
def test_a_mesh_geoms_pose_means_what_it_does_in_the_mjcf(key, value):
    xml = """
    <mujoco>
      <asset><mesh name="wedge" vertex="0 0 0  0.4 0 0  0 0.2 0  0 0 0.1"/></asset>
      <worldbody>
        <body>
          <joint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/><geom name="a" type="mesh" mesh="wedge" {}/>
        </body>
      </worldbody>
    </mujoco>"""
    model, _ = shifted(xml.format(""), shift("set", f"geom_{key}", index="a", value=value))
    fresh = compiled(xml.format(f'{key}="{" ".join(map(str, value))}"'))
    np.testing.assert_allclose([*model.geom_pos[0], *model.geom_quat[0]], [*fresh.geom_pos[0], *fresh.geom_quat[0]])


@pytest.mark.parametrize(
    ("compiler", "geom"), [("", 'size="0.1" shellinertia="true"'), ('<compiler boundinertia="1e-4"/>', 'size="0.01"')]
)
def test_density_reaches_shells_and_bodies_at_the_compilers_bounds(compiler, geom):
    xml = f'<mujoco>{compiler}<worldbody><body><joint/><geom {geom} density="{{}}"/></body></worldbody></mujoco>'
    model, _ = shifted(xml.format(1000), shift("scale", "geom_density", index="all", factor=2))
    fresh = compiled(xml.format(2000))
    np.testing.assert_allclose(
        [model.body_mass[1], *model.body_inertia[1]], [fresh.body_mass[1], *fresh.body_inertia[1]]
    )


def test_a_colour_factor_starts_from_the_material():
    xml = """
    <mujoco>
      <asset><material name="paint" rgba="0.8 0.1 0.1 1"/></asset>
      <worldbody><geom name="ball" size="0.1" material="paint"/></worldbody>
    </mujoco>"""
    model, _ = shifted(xml, shift("scale", "geom_rgba", target="appearance", index="ball", factor=[0.5, 0.5, 0.5, 1]))
    assert model.geom_rgba[0].tolist() == pytest.approx([0.4, 0.05, 0.05, 1])


def test_a_muscle_says_that_it_keeps_its_length_range():
    xml = """
    <mujoco>
      <worldbody>
        <site name="origin" pos="0 0 0.3"/>
        <body>
          <joint axis="0 1 0" range="-45 45"/><geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.03"/>
          <site name="insertion" pos="0.2 0 0"/><site name="marker"/>
        </body>
      </worldbody>
      <tendon><spatial name="path"><site site="origin"/><site site="insertion"/></spatial></tendon>
      <actuator><muscle tendon="path" force="100"/></actuator>
    </mujoco>"""
    shifted(xml, shift("set", "site_pos", index="marker", value=[0.4, 0, 0]))
    with pytest.warns(ShiftWarning, match="keeps its length range"):
        shifted(xml, shift("set", "site_pos", index="insertion", value=[0.4, 0, 0]))


def test_a_sleeping_body_feels_a_scheduled_shift():
    xml = """
    <mujoco>
      <option><flag sleep="{}"/></option>
      <worldbody>
        <geom type="plane" size="5 5 1"/><body pos="0 0 0.1"><freejoint/><geom type="box" size=".1 .1 .1"/></body>
      </worldbody>
    </mujoco>"""
    plain, model = compiled(xml.format("disable")), compiled(xml.format("enable"))
    truth, data = mujoco.MjData(plain), mujoco.MjData(model)
    mujoco.mj_step(plain, truth, 500)
    plain.opt.gravity[2] *= -1
    mujoco.mj_step(plain, truth, 250)
    upwards = shift("scale", "gravity", schedule={"type": "step", "start": 1, "end": -1, "t1": 500})
    randomizer = Randomizer(model, [upwards], data=data)
    randomizer.resample()
    for _ in range(750):
        randomizer.step()
        mujoco.mj_step(model, data)
    assert data.qpos[2] == pytest.approx(truth.qpos[2], abs=0.05)


@pytest.mark.parametrize("copier", [lambda env: env, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_mass_shift_keeps_the_weld_that_fetch_sets(copier):
    pytest.importorskip("gymnasium_robotics", reason="needs the extra 'robotics'")

    def gripper_path(env):
        env.reset(seed=0)
        return [env.step(np.array([0, 0, 0.3, 0]))[0]["observation"][:3] for _ in range(20)]

    env = make_robust("FetchPush-v4", [shift("scale", "body_mass_inertia", index="object0", factor=1.001)])
    env.reset()
    np.testing.assert_allclose(gripper_path(copier(env)), gripper_path(gymnasium.make("FetchPush-v4")), atol=1e-4)


def test_each_world_of_a_batch_keeps_the_anchor_that_was_set_in_it():
    xml = """
    <mujoco>
      <worldbody>
        <body name="a" pos="0 0 1"><freejoint/><geom size="0.1"/></body>
        <body name="b" pos="1 0 1"><freejoint/><geom size="0.1"/></body>
      </worldbody>
      <equality><weld body1="a" body2="b"/></equality>
    </mujoco>"""
    batch = Batch(compiled(xml), 3)
    randomizer = Randomizer(batch, [shift("uniform", "body_mass", index="a")], seed=0)
    randomizer.resample()
    batch.expand("eq_data")[1, 0, 3] = 0.25
    for _ in range(8):
        randomizer.resample()
    assert batch.expand("eq_data")[:, 0, 3].tolist() == [1, 0.25, 1]


def test_a_factor_starts_from_the_place_that_the_task_has_drawn():
    pytest.importorskip("gymnasium_robotics", reason="needs the extra 'robotics'")
    plain = gymnasium.make("AdroitHandRelocate-v1")
    shifts = [shift("scale", "body_pos_xyz", index="Object", factor=[0.9, 0.9, 1])]
    env = make_robust("AdroitHandRelocate-v1", shifts)
    for seed in (0, None, None, None, None, None, 3):
        plain.reset(seed=seed), env.reset(seed=seed)
        expected = 0.9 * plain.unwrapped.model.body("Object").pos[:2]
        np.testing.assert_allclose(env.unwrapped.model.body("Object").pos[:2], expected)
    resumed = make_robust("AdroitHandRelocate-v1", shifts)
    resumed.load_state_dict(env.state_dict())
    np.testing.assert_allclose(resumed.unwrapped.model.body("Object").pos[:2], expected)


@pytest.mark.parametrize("first", [{"param": "geom_density"}, {"param": "body_pseudo_inertia", "operation": "add"}])
def test_a_shift_of_the_moments_finds_the_axes_in_their_nominal_order(first):
    xml = '<mujoco><worldbody><body><joint/><geom type="box" size=".3 .1 .2" pos=".1 0 0"/></body></worldbody></mujoco>'
    tiny = {"values": [1e-9 if "operation" in first else 1 + 1e-9], "index": "all"}
    model, _ = shifted(xml, shift("choice", **first, **tiny), shift("scale", "body_inertia_xyz", index=1, factor=2))
    np.testing.assert_allclose(tensor(model, 1), 2 * tensor(compiled(xml), 1), atol=1e-6)
