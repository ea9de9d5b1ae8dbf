"""A draw is a pure function of the seeds, the episode, the shift and the entity."""

import json

import numpy as np
import pytest
from support import assert_same, noise, shift, trajectory

from simshift import ShiftError, make_robust, make_robust_vec

GRAVITY = shift("uniform", "gravity")
MASSES = shift("gauss", "body_mass_inertia", index="all", per_entity=True, name="masses")


def draws(shifts, seed=0, reset_seed=None, episodes=3, label="gravity"):
    env = make_robust("Hopper-v5", shifts, seed)
    return [env.reset(seed=None if episode else reset_seed)[1]["shifts"][label] for episode in range(episodes)]


def test_draws_are_stable_across_releases():
    np.testing.assert_allclose(
        draws([GRAVITY]), [0.9425622965773519, 1.1428287009782914, 0.8683704937102237], rtol=1e-15
    )


def test_the_pipeline_seed_and_the_reset_seed_both_count():
    runs = [draws([GRAVITY], seed, reset_seed) for seed in (0, 1) for reset_seed in (5, 6)]
    assert len(np.unique(runs)) == 12
    assert draws([GRAVITY], 1, 6) == runs[-1]


def test_the_pipeline_seed_seeds_a_first_reset_that_has_none():
    assert_same(*(make_robust("Hopper-v5", [GRAVITY], 7).reset(seed=seed) for seed in (None, 7)), tolerance=0)


def test_without_any_seed_runs_differ_until_reset_is_given_one():
    assert draws([GRAVITY], None) != draws([GRAVITY], None)
    assert draws([GRAVITY], None, 3) == draws([GRAVITY], None, 3)


def test_a_shifts_own_seed_replaces_the_pipelines():
    own = [shift("uniform", "gravity", seed=4)]
    assert draws(own, 0, 9) == draws(own, 1, 9) == draws([GRAVITY], 4, 9)
    assert draws(own, None) == draws(own, None)


def test_draws_depend_neither_on_place_nor_on_other_shifts():
    assert draws([GRAVITY]) == draws([MASSES, noise(sigma=0.1), GRAVITY]) == draws([GRAVITY, MASSES])


def test_an_entitys_draw_does_not_depend_on_the_other_entities():
    foot = shift("gauss", "body_mass_inertia", index=["foot"], per_entity=True, name="masses")
    np.testing.assert_array_equal(np.array(draws([MASSES], label="masses"))[:, 3:], draws([foot], label="masses"))


def test_shifts_on_the_same_thing_have_their_own_labels_and_streams_in_any_order():
    pushes = [shift("push", interval=10**6, force=force) for force in (10, 20)]
    forward, backward = (make_robust("Hopper-v5", order, 0).reset()[1]["shifts"] for order in (pushes, pushes[::-1]))
    assert forward == backward
    assert forward["push[torso]"] != forward["push[torso]#2"]


def test_labels():
    shifts = [
        GRAVITY,
        MASSES,
        shift("scale", "body_pos_xyz", index=["leg", 4], component="z"),
        noise(sigma=0.1),
    ]
    labels = make_robust("Hopper-v5", shifts, 0).reset()[1]["shifts"]
    assert list(labels) == ["gravity", "masses", "body_pos_xyz[leg,4].z", "transition"]


def test_info_has_the_draws_at_reset_and_on_the_last_step_only():
    env = make_robust("Hopper-v5", [GRAVITY], 0, max_episode_steps=3)
    first = env.reset()[1]["shifts"]
    assert env.unwrapped.model.opt.gravity[2] == -9.81 * first["gravity"]
    assert [env.step(np.zeros(3))[4].get("shifts") for _ in range(3)] == [None, None, first]


def test_pins_hold_for_one_episode_and_leave_the_stream_alone():
    env = make_robust("Hopper-v5", [GRAVITY, MASSES], 0)
    info = env.reset(options={"shifts": {"gravity": 3.0}})[1]
    assert info["shifts"]["gravity"] == 3.0
    assert env.unwrapped.model.opt.gravity[2] == -9.81 * 3
    np.testing.assert_array_equal(info["shifts"]["masses"], draws([MASSES], label="masses")[0])
    assert env.reset()[1]["shifts"]["gravity"] == draws([GRAVITY])[1]


def test_reported_draws_replay_an_episode_under_another_pipeline_seed():
    shifts = [GRAVITY, MASSES, noise(sigma=0.01), shift("push", interval=5, duration=2, direction=[1, 0, 0])]
    original, replay = make_robust("Hopper-v5", shifts, 0), make_robust("Hopper-v5", shifts, 1)
    replay.reset(seed=3, options={"shifts": original.reset(seed=3)[1]["shifts"]})
    for _ in range(15):
        assert_same(replay.step(np.zeros(3)), original.step(np.zeros(3)), tolerance=0)


@pytest.mark.parametrize("task", ["Hopper-v5", "OwnHopper-v0"])
def test_pins_in_a_vector_environment_serve_all_worlds_or_each(task):
    envs = make_robust_vec(task, 3, [GRAVITY, MASSES], 0)
    first = envs.reset(options={"shifts": {"gravity": [1, 2, 3], "masses": [1, 1, 2, 2]}})[1]["shifts"]
    assert first["gravity"].tolist() == [1, 2, 3]
    assert first["masses"].tolist() == [[1, 1, 2, 2]] * 3
    assert_same(envs.reset(options={"shifts": first})[1]["shifts"], first)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"mases": 1}, "Did you mean 'masses'"),
        ({"masses": -1}, "must be above 0"),
        ({"masses": [1, 2]}, "shape"),
        ({"gravity": float("nan")}, "finite"),
        ({"gravity": "much"}, "must be a number"),
        ({"push[torso]": 2.5}, "whole number from 0 to 199"),
        ([1.0], "must map labels"),
    ],
)
def test_a_bad_pin_changes_nothing(pins, message):
    env = make_robust("Hopper-v5", [GRAVITY, MASSES, shift("push")], 0)
    env.reset()
    state, gravity = env.state_dict(), env.unwrapped.model.opt.gravity.copy()
    with pytest.raises(ShiftError, match=message):
        env.reset(options={"shifts": pins})
    assert env.state_dict() == state
    np.testing.assert_array_equal(env.unwrapped.model.opt.gravity, gravity)


def test_pins_that_are_invalid_only_together_change_nothing():
    ends = [shift("uniform", "body_inertia_xyz", index="torso", component=c, low=1, high=1.01, name=c) for c in "xy"]
    env = make_robust("Hopper-v5", ends, 0)
    env.reset()
    state = env.state_dict()
    with pytest.raises(ShiftError, match="triangle"):
        env.reset(options={"shifts": {"x": 1.05, "y": 0.95}})
    assert env.state_dict() == state


def test_a_state_dict_survives_json_and_fits_only_the_same_shifts():
    shifts = [GRAVITY, MASSES, shift("push")]
    env, resumed = make_robust("Hopper-v5", shifts, None), make_robust("Hopper-v5", shifts, None)
    trajectory(env, seed=None)
    state = json.loads(json.dumps(env.state_dict()))
    resumed.load_state_dict(state)
    np.testing.assert_array_equal(resumed.unwrapped.model.body_mass, env.unwrapped.model.body_mass)
    assert_same(resumed.reset()[1]["shifts"], env.reset()[1]["shifts"], tolerance=0)
    with pytest.raises(ShiftError, match="other shifts"):
        make_robust("Hopper-v5", [GRAVITY]).load_state_dict(state)
    with pytest.raises(ShiftError, match="other worlds"):
        make_robust_vec("Hopper-v5", 2, shifts).load_state_dict(state)
    with pytest.raises(ShiftError, match="format 1"):
        env.load_state_dict({**state, "format": 2})
