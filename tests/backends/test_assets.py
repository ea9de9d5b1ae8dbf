"""Scaled meshes, and the choice of meshes, materials and textures, against models that were compiled that way."""

import mujoco
import numpy as np
import pytest
from support import shift

from simshift import BatchedTask, ShiftError, check, make_robust_vec

MJCF = """<mujoco><asset>
  <mesh name="wedge" scale="{scale} {scale} {scale}" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .15  .2 .1 0"/>
  <mesh name="spike" vertex=".1 0 0  .2 0 0  .1 .05 0  .1 0 .3"/>
  <texture name="plain" type="2d" builtin="flat" width="4" height="4"/>
  <texture name="tiles" type="2d" builtin="checker" width="4" height="4"/>
  <material name="wood" texture="{texture}"/><material name="steel"/></asset>
  <worldbody><light name="sun" dir="{light}"/><geom type="plane" size="0 0 1"/>
    <body pos="0 0 .3"><freejoint/><inertial pos=".05 0 .03" mass="1" diaginertia=".01 .01 .01"/>
      <geom name="part" type="mesh" mesh="{mesh}" pos=".02 0 0" euler="10 20 30" material="{material}"/></body>
  </worldbody></mujoco>"""
NOMINAL = {"scale": 1, "mesh": "wedge", "material": "wood", "texture": "plain", "light": "0 0 -1"}


class Drop(BatchedTask):
    frame_skip = 20

    def __init__(self, path):
        self.model, self.model_path = mujoco.MjModel.from_xml_path(str(path)), path

    def reset(self, sim, worlds, random):
        pass

    def observe(self, sim):
        return sim.qpos.copy()

    def reward(self, sim, actions):
        return np.zeros(len(actions))


@pytest.fixture
def task(tmp_path):
    (tmp_path / "drop.xml").write_text(MJCF.format(**NOMINAL))
    return Drop(tmp_path / "drop.xml")


def fresh(**changes):
    return mujoco.MjModel.from_xml_string(MJCF.format(**NOMINAL | changes))


def assert_falls_alike(envs, models):
    for _ in range(15):
        positions = envs.step(np.zeros((len(models), 0)))[0]
    for world, model in enumerate(models):
        data = mujoco.MjData(model)
        mujoco.mj_step(model, data, 300)
        np.testing.assert_allclose(positions[world], data.qpos, atol=1e-5)
        for field in ("geom_size", "geom_rbound", "geom_aabb", "geom_pos"):
            np.testing.assert_allclose(getattr(envs.get_model(world), field), getattr(model, field), atol=1e-7)


def test_each_world_has_a_mesh_of_its_own_size(task):
    envs = make_robust_vec(task, 4, [shift("uniform", "mesh_scale", index="part", low=0.7, high=1.3, name="size")], 0)
    for _ in range(6):
        sizes = envs.reset()[1]["shifts"]["size"].round(2)
    assert len(set(sizes)) > 2
    assert_falls_alike(envs, [fresh(scale=size) for size in sizes])


def test_each_world_picks_its_own_assets(task):
    names = {"mesh": ["spike", "wedge"], "material": ["steel", "wood"], "texture": ["tiles", "plain"]}
    shifts = [shift("pick", "geom_mesh", index="part", names=names["mesh"], name="mesh")]
    shifts += [shift("pick", "geom_material", index="part", names=names["material"], name="material")]
    shifts += [shift("pick", "mat_texture", index="wood", names=names["texture"], name="texture")]
    envs = make_robust_vec(task, 8, [*shifts, shift("set", "light_dir", index="sun", value=[3, 0, -4])], 0)
    draws = envs.reset()[1]["shifts"]
    assert all(set(draws[key]) == {0, 1} for key in names)
    models = [fresh(light="3 0 -4", **{key: names[key][int(draws[key][at])] for key in names}) for at in range(8)]
    assert_falls_alike(envs, models)
    for world, model in enumerate(models):
        for field in ("geom_matid", "mat_texid", "light_dir", "light_dir0"):
            np.testing.assert_allclose(getattr(envs.get_model(world), field), getattr(model, field))


def test_check_finds_meshes_live(task):
    scaled = shift("uniform", "mesh_scale", index="part", low=0.9, high=1.1)
    for each in (scaled, shift("pick", "geom_mesh", index="part", names=["spike", "wedge"])):
        assert check(task.model_path, [each], episodes=2, steps=60).findings[0].verdict == "live"


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (shift("pick", "geom_mesh", index="part", names=["spik"]), "Did you mean 'spike'"),
        (shift("pick", "body_mass", index=1, names=["spike"]), "is for meshes, materials and textures"),
        (shift("set", "geom_material", index="part", value=7), "not the id of one of the model's 2"),
        (shift("set", "mesh_scale", index=0, value=2), "is not a mesh"),
    ],
)
def test_a_wrong_asset_is_refused(task, declared, message):
    with pytest.raises(ShiftError, match=message):
        make_robust_vec(task, 2, [declared])
