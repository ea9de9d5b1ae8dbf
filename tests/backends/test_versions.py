"""What must hold on every version of MuJoCo, although earlier ones lack parts of it. CI runs this on several."""

import subprocess

import mujoco
import numpy as np
import pytest
from support import arrays, command, hopper, shift, world

from simshift import Randomizer, make_robust
from simshift.adapters import get_adapter
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.versions.serial_batch import SerialBatch

SCENE = """<body name="table"><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
  <geom name="top" type="box" size="{width} {width} .02" margin="{margin}"/>
  <geom type="capsule" size=".02 .1" pos="{leg} 0 -.2"/></body>
<body name="ball" pos=".5 0 .2"><freejoint/><inertial pos="{centre} 0 0" mass="1" diaginertia=".01 .01 .01"/>
  <geom name="ball" size="{radius}" pos="{offset} 0 0" fluidshape="ellipsoid"/><geom size=".01" pos="0 0 .1"/>
  <site name="mark" pos="{mark} 0 0"/></body>"""
NOMINAL = {"width": 0.1, "margin": 0, "leg": 0, "centre": 0.01, "radius": 0.05, "offset": 0, "mark": 0}


@pytest.mark.parametrize(
    ("key", "value", "declared"),
    [
        ("width", 0.8, {"param": "geom_size_xyz", "index": "top", "component": ["x", "y"]}),
        ("radius", 0.3, {"param": "geom_size", "index": "ball"}),
        ("margin", 0.05, {"param": "geom_margin", "index": "top"}),
        ("leg", 0.5, {"param": "geom_pos", "index": 1, "component": "x"}),
        ("centre", 0.4, {"param": "body_com", "index": "ball", "component": "x"}),
        ("offset", 0.2, {"param": "geom_pos", "index": "ball", "component": "x"}),
        ("mark", 0.2, {"param": "site_pos", "index": "mark", "component": "x"}),
    ],
)
@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_bounds_and_flags_equal_those_of_a_fresh_compile(key, value, declared):
    model, fresh = world(SCENE.format(**NOMINAL)), world(SCENE.format(**NOMINAL | {key: value}))
    batch, shifts = versions.Batch(model, 2), [shift("set", value=value, **declared)]
    Randomizer(batch, shifts).resample([1])
    Randomizer(model, shifts).resample()
    flags = ("body_sameframe", "geom_sameframe", "site_sameframe")
    for edited in (model, batch.get_model(1)):
        for field in (*flags, "geom_rbound", "geom_aabb", "body_margin", "geom_fluid", "body_invweight0"):
            np.testing.assert_allclose(getattr(edited, field), getattr(fresh, field), atol=1e-12, err_msg=field)
        # The compiler may order a tree's leaves differently, but its root holds them all.
        roots = edited.body_bvhadr[1:]
        np.testing.assert_allclose(edited.bvh_aabb[roots], fresh.bvh_aabb[roots], atol=1e-12)


def test_a_ball_lands_on_a_table_that_has_grown():
    model = world(SCENE.format(**NOMINAL))
    get_adapter(model).set_param("geom_size_xyz", [0.8, 0.8, 0.02], "top")
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 200)
    assert data.qpos[2] > 0


def test_a_weld_without_a_pose_follows_its_bodies():
    def welded(height):
        bodies = "".join(
            f'<body name="{name}" pos="0 0 {z}"><joint/><geom size=".1"/></body>'
            for name, z in (("a", 0), ("b", height))
        )
        return world(bodies, '<equality><weld body1="a" body2="b"/></equality>')

    model = welded(1)
    get_adapter(model).set_param("body_pos", 2, "b")
    np.testing.assert_allclose(model.eq_data, welded(2).eq_data)


def test_a_simple_body_of_a_task_gets_another_centre_of_mass(tmp_path):
    mjcf = """<mujoco><worldbody><body name="bob"><joint axis="0 1 0"/><geom size=".1" pos="{} 0 0"/></body>
    <body><joint type="slide" name="j"/><geom size=".1" contype="0" conaffinity="0"/></body></worldbody>
    <actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>"""
    (path := tmp_path / "bob.xml").write_text(mjcf.format(0))
    moved = shift("set", "body_com", index="bob", component="x", value=0.2)
    env = make_robust("InvertedPendulum-v5", [moved], xml_file=str(path), reset_noise_scale=0)
    env.reset()
    data = mujoco.MjData(fresh := mujoco.MjModel.from_xml_string(mjcf.format(0.2)))
    env.step(np.zeros(1))
    mujoco.mj_step(fresh, data, 2)
    np.testing.assert_allclose(env.unwrapped.data.qvel, data.qvel, rtol=1e-12)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_serial_batch_equals_a_loop_over_models(persistent):
    batch, models = SerialBatch(hopper(), 3, persistent=persistent), [hopper() for _ in range(3)]
    for row, model in enumerate(models[1:], 1):
        batch.expand("body_mass")[row, 2] = model.body_mass[2] = 5.0 * row
        batch.expand("opt.timestep")[row] = model.opt.timestep = 0.001 * row
        mujoco.mj_setConst(model, mujoco.MjData(model))
    batch.set_const([1, 2])
    places, batch.ctrl = batch.bind("xpos"), 0.5
    batch.step(None, 30)
    batch.step([0, 2], 30)
    for row, model in enumerate(models):
        data = mujoco.MjData(model)
        data.ctrl[:] = 0.5
        mujoco.mj_step(model, data, 30 if row == 1 else 60)
        np.testing.assert_array_equal([*batch.qpos[row], *places[row].flat], [*data.qpos, *data.xpos.flat])
        np.testing.assert_array_equal(batch.get_model(row).body_invweight0, arrays(model)["body_invweight0"])


def test_a_missing_batch_is_mentioned_once():
    script = "import simshift; [simshift.make_robust_vec('Hopper-v5', 2).reset() for _ in range(2)]"
    messages = command("-c", script, stderr=subprocess.PIPE).communicate()[1]
    assert messages.count("has no mujoco.batch") == (versions.Batch is SerialBatch)
