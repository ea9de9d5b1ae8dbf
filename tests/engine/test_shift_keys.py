"""The keys of the drawn modes and of noise that tie draws together, hold them, or keep them valid."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from support import Echo, shift, signal, workshop, world

from simshift import Randomizer, ShiftError, ShiftWarning, build_pipeline, make_robust, make_robust_vec
from simshift.backends.mujoco.versions import Batch

PLATE = '<body name="plate"><joint/><inertial pos="0 0 0" mass="2" diaginertia="1 1 1.9"/></body>'
RAMP = {"type": "linear", "t1": 10, "clock": "training"}


def drawn(model, shifts, worlds=400):
    batch = Batch(model, worlds, 1)
    randomizer = Randomizer(batch, shifts, seed=0)
    randomizer.resample()
    return batch, randomizer


def test_moments_drawn_one_by_one_keep_the_triangle_and_their_range():
    keys = {"operation": "add", "low": -0.3, "high": 0.3, "per_component": True}
    batch, randomizer = drawn(world(PLATE), [shift("uniform", "body_inertia_xyz", index=1, name="i", **keys)])
    moments, wanted = batch.expanded("body_inertia")[:, 1], np.add([1, 1, 1.9], randomizer.values["i"])
    valid = wanted[:, 2] <= wanted[:, :2].sum(axis=1)
    assert 0.3 < valid.mean() < 0.9
    np.testing.assert_array_equal(moments[valid], wanted[valid])
    assert (moments[:, 2] <= moments[:, :2].sum(axis=1)).all()
    assert np.abs(moments - [1, 1, 1.9]).max() <= 0.3


def test_saturation_clips_where_truncation_would_redraw():
    batch, _ = drawn(world(PLATE), [shift("gauss", "dof_damping", operation="add", sigma=1, saturate=True)])
    damping = batch.expanded("dof_damping")
    assert damping.min() == 0
    assert (damping == 0).mean() == pytest.approx(0.5, abs=0.08)


def test_a_stacked_shift_starts_from_the_earlier_one():
    factor = shift("uniform", "body_mass", index=1, name="factor")
    load = shift("uniform", "body_mass", index=1, operation="add", low=-1, high=1, stack=True, name="load")
    batch, randomizer = drawn(world(PLATE), [factor, load])
    expected = 2 * randomizer.values["factor"] + randomizer.values["load"]
    np.testing.assert_array_equal(batch.expanded("body_mass")[:, 1], expected)
    factor.params["low"] = 0.4
    with pytest.raises(ShiftError, match="above 0"):
        Randomizer(world(PLATE), [factor, load])


@pytest.mark.filterwarnings("ignore:.*explicit pair")
def test_a_shared_stream_gives_one_quantile():
    keys = {"index": "all", "per_entity": True, "stream": "grip"}
    _, randomizer = drawn(
        workshop(),
        [
            shift("uniform", "geom_friction", low=1, high=2, **keys),
            shift("uniform", "geom_margin", low=0, high=3, **keys),
        ],
        4,
    )
    slide, margin = randomizer.values.values()
    np.testing.assert_allclose(slide - 1, margin / 3)
    assert len(np.unique(slide)) == slide.size


@pytest.mark.parametrize(
    ("param", "index", "group", "distinct"),
    [("geom_friction", "tree:upper", "body", 2), ("dof_damping", ["socket", "elbow"], "joint", 2)],
)
def test_entities_of_one_group_share_a_draw(param, index, group, distinct):
    _, randomizer = drawn(workshop(), [shift("uniform", param, index=index, per_entity=group, name="x")], 1)
    assert len(np.unique(randomizer.values["x"])) == distinct < randomizer.values["x"].size


def test_mass_follows_its_draw_and_inertia_the_size_too():
    model = world(PLATE)
    Randomizer(
        model, [shift("set", "body_scale", index=1, value=2), shift("set", "body_mass_inertia", index=1, value=6)]
    ).resample()
    np.testing.assert_allclose([model.body_mass[1], *model.body_inertia[1]], [6, 12, 12, 22.8])


@pytest.mark.parametrize(
    ("keys", "schedule", "message"),
    [
        ({"rounding": "down"}, None, "needs 'buckets'"),
        ({"stack": True, "operation": "set"}, None, "'scale' or 'add'"),
        ({"scheduled": "range"}, {**RAMP, "end": 2}, r"within \[0, 1\]"),
        ({"per_entity": "joint"}, None, "names no joint"),
    ],
)
def test_keys_that_do_not_suit(keys, schedule, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(world(PLATE), [shift("uniform", "body_mass", index=1, schedule=schedule, **keys)])


def test_a_range_on_the_episodes_clock_never_opens():
    with pytest.warns(ShiftWarning, match="clock: training"):
        Randomizer(
            world(PLATE), [shift("uniform", "body_mass", index=1, scheduled="range", schedule={"type": "linear"})]
        )


def correlated():
    return build_pipeline(
        Echo(), [signal("observation", "gauss", sigma=0.1, correlated={"sigma": 1, "resample": 5}, name="n")], 0
    )


def test_correlated_noise_is_replayed_by_its_pin_and_by_a_checkpoint():
    env, other = correlated(), correlated()
    env.reset()
    first, info = env.reset()
    np.testing.assert_array_equal(other.reset(seed=9, options={"shifts": info["shifts"]})[0], first)
    other.load_state_dict(json.loads(json.dumps(env.state_dict())))
    np.testing.assert_array_equal(other.reset()[0], env.reset()[0])


def test_both_parts_of_action_noise_come_before_the_clipping():
    noise = signal("action", "uniform", low=-0.5, high=-0.5, correlated={"low": 0.5, "high": 0.5})
    env = build_pipeline(Echo(), [noise], 0)
    env.reset()
    env.step(np.array([1.0, -1.0]))
    np.testing.assert_array_equal(env.unwrapped.received[0], [1, -1])


@pytest.mark.parametrize("make", [make_robust, lambda task, shifts: make_robust_vec(task, 1, shifts)])
def test_keys_pick_named_parts_of_an_array(make):
    shifted = make("Hopper-v5", [signal("observation", "shift", keys="joint_vel", shift=1)]).reset(seed=0)[0]
    np.testing.assert_allclose(np.ravel(shifted - make("Hopper-v5", []).reset(seed=0)[0]), [0] * 5 + [1] * 6)


def test_parts_outside_the_observation_are_refused():
    task = Echo(spaces.Box(-1, 1, (2,)))
    task.observation_parts = {"tail": [2]}
    with pytest.raises(ShiftError, match="do not lie in"):
        build_pipeline(task, [signal("observation", "gauss", keys="tail")])
