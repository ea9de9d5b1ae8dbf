"""Appearance shifts, in the model and on rendered pixels."""

import colorsys

import gymnasium
import mujoco
import numpy as np
import pytest
from support import needs_renderer, shift, trajectory, world

from simshift import NoEffectWarning, Randomizer, ShiftError, ShiftWarning, make_robust, make_robust_vec

SMALL = {"render_mode": "rgb_array", "width": 64, "height": 64}


def look(mode, param=None, **keys):
    return shift(mode, param, target="appearance", **keys)


def scene(lamp="directional"):
    """Three tiles side by side under flat light: red, blue by its material, and grey."""
    return world(
        f'<light name="lamp" type="{lamp}" pos="0 0 1" diffuse="0 0 0" ambient="1 1 1" specular="0 0 0"/>'
        '<camera name="eye" pos="0 0 3" fovy="60"/>'
        '<geom name="tile_red" type="box" size=".5 .5 .01" pos="-1 0 0" rgba=".8 .2 .2 1"/>'
        '<geom name="tile_blue" type="box" size=".5 .5 .01" material="blue"/>'
        '<geom name="grey" type="box" size=".5 .5 .01" pos="1 0 0" rgba=".4 .4 .4 1"/>'
        '<geom name="tile_ghost" size=".01" pos="0 9 0" rgba="1 0 0 .5"/>',
        '<asset><material name="blue" rgba=".2 .2 .8 1"/></asset><visual><headlight active="0"/></visual>',
    )


def picture(*shifts, lamp="directional"):
    needs_renderer()
    model = scene(lamp)
    data = mujoco.MjData(model)
    Randomizer(model, shifts, 0).resample()
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, 60, 60) as renderer:
        renderer.update_scene(data, "eye")
        return renderer.render() / 255


RED, BLUE, GREY = [0.8, 0.2, 0.2], [0.2, 0.2, 0.8], [0.4] * 3


@pytest.mark.parametrize(
    ("shifts", "expected"),
    [
        ([], [RED, BLUE, GREY]),
        ([look("hue", geom="tile_red", degrees=120)], [[0.2, 0.8, 0.2], BLUE, GREY]),
        ([look("hue", geom_prefix="tile", degrees=120)], [[0.2, 0.8, 0.2], RED, GREY]),
        ([look("tint", geoms=["grey", 0], degrees=60, saturation=1)], [[1, 1, 0], BLUE, [1, 1, 0]]),
        ([look("tint", geom="grey", schedule={"start": 0.5})], [RED, BLUE, [0.7, 0.275, 0.275]]),
        ([look("swap", geom_a="tile_red", geom_b="tile_blue")], [BLUE, RED, GREY]),
        ([look("set", "geom_rgba", index="grey", value=[0, 1, 0, 1])], [RED, BLUE, [0, 1, 0]]),
        ([look("scale", "mat_rgba", index="blue", component="b", factor=0.25)], [RED, [0.2] * 3, GREY]),
        ([look("scale", "light_ambient", index="lamp", factor=0.5)], np.array([RED, BLUE, GREY]) / 2),
        ([look("translate", "cam_pos", index="eye", offset=[1, 0, 0])], [BLUE, GREY, [0] * 3]),
        ([look("set", "cam_quat", index="eye", value=[0, 0, 0, 1])], [GREY, BLUE, RED]),
        ([look("set", "cam_fovy", index="eye", value=10)], [BLUE] * 3),
        (
            [look("hue", geom="tile_red", degrees=120), look("set", "geom_rgba", component="b", value=1)],
            [[0.2, 0.8, 1], BLUE, GREY],
        ),
    ],
)
def test_rendered_colours(shifts, expected):
    np.testing.assert_allclose(picture(*shifts)[30, [13, 30, 47]], expected, atol=0.01)


def test_a_lights_strength_and_place_show():
    lit = [look("scale", "light_ambient", factor=0), look("set", "light_diffuse", value=1)]
    dark, centred, moved = (
        picture(*shifts, lamp="spot")[30, [30, 47]].sum(axis=1)
        for shifts in (lit[:1], lit, [*lit, look("translate", "light_pos", offset=[1, 0, 0])])
    )
    assert centred[0] > dark[0] + 0.5
    assert (moved[1] > centred[1] + 0.5, moved[0] < centred[0] - 0.5) == (True, True)


def test_hue_on_hopper_changes_the_picture_and_not_the_motion():
    env = make_robust("Hopper-v5", [look("hue", geom="torso_geom", degrees=180)], **SMALL)
    bare = gymnasium.make("Hopper-v5", **SMALL)
    np.testing.assert_array_equal(trajectory(env, 30), trajectory(bare, 30))
    np.testing.assert_allclose(env.unwrapped.model.geom("torso_geom").rgba, [0.4, 0.6, 0.8, 1], rtol=1e-6)
    needs_renderer()
    shifted = env.render().astype(int)
    env.close()
    change = shifted - bare.render()
    bare.close()
    assert 0 < change.any(axis=-1).mean() < 0.1
    assert change[..., 0].sum() < 0 < change[..., 2].sum()


def test_each_world_on_the_fast_path_renders_as_its_single_environment():
    needs_renderer()
    shifts = [look("uniform", "geom_rgba", index="all", component=["r", "g"], low=0, high=1, per_component=True)]
    envs = make_robust_vec("Hopper-v5", 2, shifts, 0, **SMALL)
    envs.reset()
    frames = envs.render()
    envs.close()
    assert not np.array_equal(*frames)
    env = make_robust("Hopper-v5", shifts, 0, **SMALL)
    env.reset(seed=1)
    np.testing.assert_array_equal(frames[1], env.render())
    env.close()


def test_a_scheduled_hue_starts_from_the_first_colour_at_every_step():
    model = scene()
    nominal = model.geom_rgba.copy()
    randomizer = Randomizer(
        model, [look("hue", geom_prefix=["tile"], degrees=360 * 0.9, schedule={"type": "linear", "t1": 9})]
    )
    for _ in range(2):
        randomizer.resample()
        np.testing.assert_array_equal(model.geom_rgba, nominal)
        for step in range(10):
            randomizer.step()
            np.testing.assert_allclose(model.geom_rgba[0], [*colorsys.hsv_to_rgb(step / 10, 0.75, 0.8), 1], atol=1e-6)
        np.testing.assert_array_equal(model.geom_rgba[2:], nominal[2:])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (look("hue", geom="grey", degrees=90), "grey has no hue"),
        (look("hue", degrees=90), "give 'geom_prefix', 'geoms' or 'geom'"),
        (look("hue", geom_prefix="tile_gh", degrees=90), "no opaque geom"),
        (look("tint", geom="gray"), "Did you mean 'grey'"),
        (look("tint", geom="grey", saturation=2), "params.saturation"),
        (look("tint", geom="grey", saturation=0, value=0.4), "leaves the colour"),
        (look("swap", geom_a="grey", geom_b="grey"), "two geoms"),
    ],
)
def test_refusals(spec, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(scene(), [spec])


def test_warnings_and_errors_on_tasks():
    make_robust("Hopper-v5", [look("hue", geom="torso_geom", degrees=360)])
    with pytest.raises(ShiftError, match="leaves the colour"):
        make_robust("Hopper-v5", [look("swap", geom_a="torso_geom", geom_b="leg_geom")])
    with pytest.raises(ShiftError, match="has no 'geom_rgba'"):
        make_robust("CartPole-v1", [look("hue", geom="pole", degrees=9)])
    with pytest.warns(NoEffectWarning, match="colour of its own"):
        make_robust("Hopper-v5", [look("scale", "mat_rgba", index="geom", factor=0.5)])
    with pytest.warns(ShiftWarning, match="changes the physics"):
        make_robust("Hopper-v5", [look("scale", "gravity", factor=2)])
