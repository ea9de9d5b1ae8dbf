"""Metaworld, robosuite, MyoSuite, gym-aloha and dm_control, in their released versions."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from support import needs_renderer, needs_stack, shift

from simshift import Randomizer, ShiftWarning, build_pipeline, check, make_robust, make_robust_vec
from simshift.backends.mujoco.model_owners import find_owner


def metaworld(task="drawer-open-v3"):
    needs_stack("metaworld")
    return gymnasium.make("Meta-World/MT1", env_name=task, seed=0, num_goals=5)


def robosuite(**options):
    package = needs_stack("robosuite")
    from robosuite.wrappers import GymWrapper

    return GymWrapper(
        package.make("Lift", "Panda", has_offscreen_renderer=False, use_camera_obs=False, seed=0, **options)
    )


def myosuite(task="myoHandObjHoldRandom-v0"):
    needs_stack("myosuite")
    return gymnasium.make(task)


def aloha():
    needs_renderer()
    needs_stack("gym_aloha")
    return gymnasium.make("gym_aloha/AlohaTransferCube-v0", observation_width=32, observation_height=32)


def control_suite():
    needs_stack("dm_control")
    from dm_control import suite

    return needs_stack("shimmy").DmControlCompatibilityV0(suite.load("walker", "walk"))


# Each task, and a body that its actions move.
TASKS = [(metaworld, "right_l5"), (robosuite, "robot0_link5"), (myosuite, "lunate"), (aloha, "vx300s_left/wrist_link")]
TASKS += [(control_suite, "torso")]
each_task = pytest.mark.parametrize(("make", "body"), TASKS, ids=[make.__name__ for make, _ in TASKS])


def simulation_of(env):
    return find_owner(env.unwrapped)


def positions(env, steps=4):
    env.reset(seed=3)
    env.action_space.seed(0)
    for _ in range(steps):
        env.step(env.action_space.sample())
    return simulation_of(env).data.qpos.copy()


@each_task
def test_each_episode_has_its_draw_in_the_model(make, body):
    env, draws = make(), set()
    nominal = simulation_of(env).model.body(body).mass.item()
    env = build_pipeline(env, [shift("uniform", "body_mass_inertia", index=body, low=2, high=4, name="mass")], seed=0)
    for _ in range(3):
        draws.add(draw := env.reset()[1]["shifts"]["mass"])
        env.step(env.action_space.sample())
        assert simulation_of(env).model.body(body).mass.item() == pytest.approx(nominal * draw)
    assert len(draws) == 3


@each_task
def test_a_null_shift_changes_no_bit_and_the_others_change_the_motion(make, body):
    plain = positions(make())
    np.testing.assert_array_equal(positions(build_pipeline(make(), [shift("scale", "gravity", factor=1)])), plain)
    for declared in (
        shift("scale", "body_mass", index=body, factor=9),
        shift("push", body=body, force=30, interval=1, duration=1),
    ):
        assert np.abs(positions(build_pipeline(make(), [declared])) - plain).max() > 1e-5


# gym-aloha renders every observation, so its check takes long.
@pytest.mark.parametrize(
    ("make", "body"),
    [pytest.param(*task, marks=[pytest.mark.exhaustive] * (task[0] is aloha), id=task[0].__name__) for task in TASKS],
)
def test_check_tells_a_live_shift_from_a_dead_one(make, body):
    shifts = [shift("uniform", "body_mass", index=body, low=3, high=9), shift("scale", "gravity", factor=1)]
    # robosuite would otherwise compile a model at each of the many resets.
    task = partial(make, hard_reset=False) if make is robosuite else make
    findings = check(task, shifts, episodes=2, steps=3)
    assert [finding.verdict for finding in findings.findings] == ["live", "inert"]


def test_metaworlds_placement_of_the_drawer_is_built_on_or_said_to_be_replaced():
    def places(*shifts):
        env = build_pipeline(metaworld(), shifts)
        return np.array([(env.reset(), simulation_of(env).model.body("drawer").pos.copy())[1] for _ in range(3)])

    own = places()
    assert len(np.unique(own[:, 0])) > 1
    moved = places(shift("translate", "body_pos_xyz", index="drawer", component="x", offset=0.02))
    np.testing.assert_allclose(moved - own, [[0.02, 0, 0]] * 3, atol=1e-12)
    with pytest.warns(ShiftWarning, match="reset also sets the body_pos_xyz of 'drawer'") as caught:
        assert (places(shift("set", "body_pos_xyz", index="drawer", component="x", value=0.05))[:, 0] == 0.05).all()
    assert [own.category for own in caught].count(ShiftWarning) == 1


def test_myosuites_draw_of_a_size_is_scaled_or_said_to_be_replaced():
    def sizes(*shifts):
        env = build_pipeline(myosuite(), shifts)
        return np.array(
            [(env.reset(seed=seed), simulation_of(env).model.geom("object").size.copy())[1] for seed in range(3)]
        )

    own = sizes()
    assert len(np.unique(own[:, 0])) == 3
    np.testing.assert_allclose(sizes(shift("scale", "geom_size_xyz", index="object", factor=0.9)), 0.9 * own)
    with pytest.warns(ShiftWarning, match="reset also sets the geom_size_xyz of 'object'"):
        sizes(shift("set", "geom_size_xyz", index="object", value=0.02))


def test_a_registered_task_runs_in_many_worlds():
    needs_stack("myosuite")
    shifts = [shift("uniform", "gravity", name="gravity")]
    envs, single = (
        make_robust_vec("myoElbowPose1D6MRandom-v0", 2, shifts, 0),
        make_robust("myoElbowPose1D6MRandom-v0", shifts, 0),
    )
    assert envs.reset(seed=4)[1]["shifts"]["gravity"][1] == single.reset(seed=5)[1]["shifts"]["gravity"]


def test_a_randomizer_runs_on_dm_controls_own_environment():
    needs_stack("dm_control")
    from dm_control import suite

    env = suite.load("walker", "walk")
    randomizer = Randomizer(env, [shift("uniform", "gravity", name="gravity")], seed=0)
    randomizer.resample()
    env.reset()
    randomizer.step()
    env.step(np.zeros(6))
    assert env.physics.model.opt.gravity[2] == pytest.approx(-9.81 * randomizer.values["gravity"][0])
