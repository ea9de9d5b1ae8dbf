"""What IsaacGymEnvs' files do to a simulation, read back from it."""

import json

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy import stats
from support import Echo, shadow_hand, shared_file, world

from simshift import (
    NoEffectWarning,
    Randomizer,
    ShiftError,
    ShiftWarning,
    build_pipeline,
    load_shifts,
    make_robust,
    make_robust_vec,
)
from simshift.backends.mujoco.versions import Batch

BODIES = """
<geom name="floor" type="plane" size="1 1 1" friction="0.1"/>
<body name="arm" pos="0 0 1">
  <joint name="driven" axis="0 1 0" range="-1 1" damping="2" stiffness="3"/>
  <geom size=".1" pos=".3 0 0" mass="5" friction="0.3"/><geom size=".05" mass="1" friction="0.3"/>
  <body name="finger" pos=".5 0 0">
    <joint name="loose" axis="0 1 0" range="-1 1" damping="0.5" stiffness="7"/><geom size=".1" mass="2" friction="0.3"/>
  </body>
</body>
<body name="cube" pos="2 0 .1"><freejoint/><geom type="box" size=".1 .2 .1" mass="0.1" margin="0.01"/></body>
"""
ACTORS = {"hand": "arm", "object": "cube"}
LINEAR = {"schedule": "linear", "schedule_steps": 4}


def scene():
    return world(BODIES, '<actuator><position joint="driven" kp="10"/></actuator>')


def rule(a, b, operation="scaling", distribution="uniform", **more):
    return {"range": [a, b], "operation": operation, "distribution": distribution, **more}


@pytest.fixture
def load(tmp_path):
    def load(actors=None, **block):
        (tmp_path / "task.json").write_text(json.dumps(block))
        return load_shifts(tmp_path / "task.json", actors)

    return load


@pytest.fixture
def run(load):
    """Draw for 500 worlds after some steps. The keywords are the arm's groups."""

    def run(steps=0, block=None, **groups):
        batch = Batch(scene(), 500, 1)
        randomizer = Randomizer(batch, load({"hand": "arm"}, actor_params={"hand": groups}, **block or {}), seed=0)
        randomizer.resample()
        for _ in range(steps):
            randomizer.step()
        randomizer.resample()
        return batch, randomizer

    return run


def follows(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::simshift.StartStateWarning")
def test_ten_thousand_resets_keep_each_actors_distribution_and_valid_inertia(load):
    mass = {"rigid_body_properties": {"mass": rule(0.5, 1.5)}}
    dofs = {"damping": rule(0.3, 3, distribution="loguniform"), "lower": rule(0, 0.001, "additive", "gaussian")}
    shifts = load(
        ACTORS, actor_params={"hand": {**mass, "dof_properties": dofs}, "object": {**mass, "scale": rule(0.5, 2)}}
    )
    batch, nominal = Batch(scene(), 20, 1), scene()
    randomizer = Randomizer(batch, shifts, seed=0)
    fields = {"body_mass": [], "body_inertia": [], "dof_damping": [], "jnt_range": [], "geom_size": []}
    for _ in range(500):
        randomizer.resample()
        for field, found in fields.items():
            found.append(batch.expanded(field).copy())
    mass, inertia, damping, ranges, sizes = (np.concatenate(found) for found in fields.values())
    factors, size = mass[:, 1:] / nominal.body_mass[1:], sizes[:, -1, 0] / 0.1
    for part in (slice(None), slice(1000), slice(-1000, None)):
        assert all(follows(column, stats.uniform(0.5, 1)) for column in factors[part].T)
        assert follows(damping[part, :2] / [2, 0.5], stats.loguniform(0.3, 3))
        assert follows(ranges[part, :2, 0] - nominal.jnt_range[:2, 0], stats.norm(0, 0.001))
        assert follows(size[part], stats.uniform(0.5, 1.5))
    assert np.abs(np.corrcoef(factors.T) - np.eye(3)).max() < 0.04
    np.testing.assert_allclose(inertia[:, 3], nominal.body_inertia[3] * (factors[:, 2] * size**2)[:, None])
    assert (inertia[:, 1:] > 0).all()
    assert (2 * inertia.max(axis=-1) <= inertia.sum(axis=-1)).all()
    assert not damping[:, 2:].any()


def test_gains_are_the_servos_where_it_has_them_and_otherwise_the_joints(run):
    model = run(dof_properties={"stiffness": rule(2, 2), "damping": rule(3, 3)})[0].get_model(0)
    assert (model.actuator_gainprm[0, 0], *model.actuator_biasprm[0, :3]) == (20, 0, -20, 0)
    assert (*model.jnt_stiffness[:2], *model.dof_damping[:2]) == (3, 14, 6, 1.5)


@pytest.mark.parametrize(
    ("friction", "grid"),
    [
        (rule(0.7, 1.3, num_buckets=3), [0.7, 0.9, 1.1]),
        (rule(1, 0.1, distribution="gaussian", num_buckets=4), [0.8, 0.9, 1, 1.1]),
        (rule(1, 4, distribution="loguniform", num_buckets=3), [1, 2, 3]),
        (rule(0.6, 1.4, num_buckets=8, **LINEAR), [0.8, 0.9, 1, 1.1]),
    ],
)
def test_buckets_round_each_draw_down_before_it_meets_the_nominal(run, friction, grid):
    found = run(2, rigid_shape_properties={"friction": friction})[0].expanded("geom_friction")[..., 0]
    np.testing.assert_allclose(np.unique(found[:, 1:4]), 0.3 * np.array(grid))
    assert (found[:, 0] == 0.1).all()
    assert (found[:, 1] != found[:, 2]).any()


def test_a_draw_below_the_grid_gets_the_first_bucket(run):
    batch, _ = run(rigid_shape_properties={"friction": rule(2, 3, num_buckets=4, **LINEAR)})
    np.testing.assert_allclose(batch.expanded("geom_friction")[:, 1:4, 0], 0.6)


@pytest.mark.parametrize(
    ("damping", "expected"),
    [
        (rule(0.2, 3, **LINEAR), stats.uniform(1.2, 2.8)),
        (rule(0.02, 9, distribution="loguniform", **LINEAR), stats.loguniform(1.02, 10)),
        (rule(2, 0.2, distribution="gaussian", **LINEAR), stats.norm(3, 0.2)),
        (rule(2, 4, "additive", **LINEAR), stats.uniform(3, 1)),
        (rule(0.2, 8, "additive", "loguniform", **LINEAR), stats.loguniform(0.1, 4, loc=2)),
        (rule(1, 0.2, "additive", "gaussian", **LINEAR), stats.norm(2.5, 0.1)),
        (rule(1, 2, schedule="constant", schedule_steps=2), stats.uniform(2, 2)),
    ],
)
def test_a_schedule_moves_the_bounds_and_is_read_only_at_the_draw(run, damping, expected):
    batch, randomizer = run(dof_properties={"damping": damping})
    randomizer.step()
    randomizer.step()
    assert batch.get_model(0).dof_damping[0] == 2
    randomizer.resample()
    assert follows(batch.expanded("dof_damping")[:, 0], expected)


def test_frequency_counts_each_worlds_steps_and_setup_only_holds_its_own_property(run):
    dofs = {"damping": rule(0.5, 1.5, setup_only=True), "stiffness": rule(0.5, 1.5)}
    batch, randomizer = run(2, {"frequency": 3}, dof_properties=dofs)
    damping, stiffness = batch.expanded("dof_damping").copy(), batch.expanded("jnt_stiffness").copy()
    randomizer.step([0, 1])
    randomizer.resample([1, 2])
    assert np.flatnonzero((batch.expanded("jnt_stiffness") != stiffness).any(axis=1)).tolist() == [1]
    np.testing.assert_array_equal(batch.expanded("dof_damping"), damping)


@pytest.mark.parametrize(
    ("dofs", "message"),
    [({"damping": rule(1, 2, setup_only=True, **LINEAR)}, "drawn only once"), ({"armature": rule(1, 2)}, "is 0")],
)
def test_rules_that_can_never_vary_are_reported(run, dofs, message):
    with pytest.warns(NoEffectWarning, match=message):
        run(dof_properties=dofs)


def test_values_stay_physical(run):
    wide = rule(-5, 5, "additive")
    with pytest.warns(ShiftWarning, match="nearest valid"):
        batch, _ = run(
            rigid_body_properties={"mass": rule(1, 2, distribution="gaussian")},
            rigid_shape_properties={"friction": wide},
            dof_properties={"lower": wide, "upper": wide},
        )
    assert batch.expanded("body_mass")[:, 1:].min() > 0 == batch.expanded("geom_friction").min()
    assert 0 < np.diff(batch.expanded("jnt_range")[:, :2]).min() < 1e-6


def test_sim_params_apply_their_operation(run):
    block = {"sim_params": {"gravity": rule(0, 0.4, "additive", "gaussian"), "rest_offset": rule(2, 2)}}
    batch, _ = run(block=block)
    assert follows(batch.expanded("opt.gravity") - [0, 0, -9.81], stats.norm(0, 0.4))
    assert len(np.unique(batch.expanded("opt.gravity")[:, :2])) == 1000
    assert batch.get_model(0).geom_margin.tolist() == [0, 0, 0, 0, 0.02]


def test_each_body_of_the_actor_gets_one_colour(run):
    colours = run(color=True)[0].expanded("geom_rgba")
    np.testing.assert_array_equal(colours[:, 1], colours[:, 2])
    assert follows(colours[:, 2:4, :3], stats.uniform())
    assert (colours[:, [0, 4], :3] == 0.5).all()


def test_a_range_for_each_group_of_bodies(load):
    model, mass = scene(), {**rule(0, 0), "range": {"tips": [2, 2], "arm": [3, 3]}}
    shifts = load({"hand.tips": "fing*"}, actor_params={"hand": {"rigid_body_properties": {"mass": mass}}})
    Randomizer(model, shifts).resample()
    assert model.body_mass.tolist() == [0, 18, 4, 0.1]


def noisy(shifts, steps):
    """What 1,000 features that are 1, 2, ... become."""
    env = build_pipeline(Echo(gymnasium.spaces.Box(-np.inf, np.inf, (1000,), np.float64)), shifts, seed=0)
    env.reset()
    return env, np.array([env.step(np.zeros(2))[0] for _ in range(steps)])


def test_correlated_noise_is_uniform_and_held_until_its_frequency(load):
    env, seen = noisy(load(frequency=3, observations=rule(0, 0, "additive", range_correlated=[2, 3])), 2)
    held = seen[0] - 1
    assert follows(held, stats.uniform(2, 1))
    np.testing.assert_allclose([seen[1] - 2, env.reset()[0]], [held, held])
    env.step(np.zeros(2))
    assert abs(np.corrcoef(env.reset()[0], held)[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("noise", "factors"),
    [
        (rule(3, 3, range_correlated=[2, 2]), [6, 6]),
        (rule(3, 3, range_correlated=[0, 0]), [3, 3]),
        (rule(3, 0, distribution="gaussian", range_correlated=[2, 0], **LINEAR), [1.5, 2]),
        (rule(3, 3, schedule="constant", schedule_steps=2), [1, 3]),
    ],
)
def test_factors_of_noise_multiply_and_start_from_one(load, noise, factors):
    np.testing.assert_allclose(noisy(load(observations=noise), 2)[1][:, 0] / [1, 2], factors)


def test_named_observations_get_white_noise_by_chance(load):
    box = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    white = rule(0, 1, "additive", "gaussian")
    shifts = load(observations={"Half": white, "all": {**white, "apply_white_noise": 1}})
    env = build_pipeline(Echo(gymnasium.spaces.Dict({"Half": box, "all": box, "none": box})), shifts, seed=0)
    seen = [env.reset()[0] for _ in range(200)]
    shares = [np.mean([observation[key].all() for observation in seen]) for key in ("Half", "all", "none")]
    assert shares == [pytest.approx(0.5, abs=0.1), 1, 0]


def compiled(name):
    spec = mujoco.MjSpec.from_file(str(shared_file(f"isaacgym/mjcf/{name}.xml")))
    # The humanoid names materials that it does not define.
    for material in {geom.material for geom in spec.geoms} - {"", *(material.name for material in spec.materials)}:
        spec.add_material(name=material)
    return spec.compile()


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(
    ("task", "robot", "changed"),
    [
        ("Ant", "nv_ant", ["body_mass", "dof_damping", "jnt_range", "geom_rgba"]),
        ("Humanoid", "nv_humanoid", ["geom_friction", "dof_damping", "jnt_stiffness", "jnt_range"]),
    ],
)
def test_the_real_files_move_their_own_robots(task, robot, changed):
    model, nominal = compiled(robot), compiled(robot)
    randomizer = Randomizer(model, load_shifts(shared_file(f"isaacgym/{task}.yaml"), unsupported="skip"), seed=0)
    randomizer.resample()
    for _ in range(600):
        randomizer.step()
    randomizer.resample()
    assert all((getattr(model, field) != getattr(nominal, field)).any() for field in changed)
    ends = []
    for one in (model, nominal):
        data = mujoco.MjData(one)
        data.ctrl[:] = 0.3
        mujoco.mj_step(one, data, 30)
        assert not data.warning.number.any()
        ends.append(data.qpos)
    assert np.abs(ends[0] - ends[1]).max() > 1e-3


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_the_humanoids_restitution_is_an_error_on_mujoco():
    with pytest.raises(ShiftError, match=r'Humanoid\.yaml: line 102: .*geom_restitution.*unsupported="skip"'):
        make_robust("Humanoid-v5", shared_file("isaacgym/Humanoid.yaml"))


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_a_file_gives_the_same_world_on_the_fast_path():
    path = shared_file("isaacgym/Ant.yaml")
    envs, env = make_robust_vec("Ant-v5", 2, path, seed=0), make_robust("Ant-v5", path, seed=0)
    envs.reset(seed=0)
    env.reset(seed=1)
    np.testing.assert_allclose(envs.step(np.ones((2, 8)))[0][1], env.step(np.ones(8))[0], atol=1e-9)


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_the_shadow_hands_file_runs_on_gymnasium_robotics():
    nominal = mujoco.MjModel.from_xml_path(str(shadow_hand()))
    shifts = load_shifts(shared_file("isaacgym/ShadowHand.yaml"), {"hand": "robot0:hand mount", "object": "object"})
    env = make_robust("HandManipulateBlock-v1", shifts, seed=0)
    draws, model = env.reset()[1]["shifts"], env.unwrapped.model
    assert len(draws) == 15
    assert np.isfinite(env.step(np.ones(20))[0]["observation"]).all()
    assert (model.actuator_gainprm[:, 0] != nominal.actuator_gainprm[:, 0]).all()
    np.testing.assert_allclose(model.dof_damping[:24], nominal.dof_damping[:24] * draws["hand.dof_properties.damping"])
    np.testing.assert_allclose(model.geom("object").size, nominal.geom("object").size * draws["object.scale"])
    assert model.body("object").mass == nominal.body("object").mass * draws["object.rigid_body_properties.mass"]
    assert model.body("target").mass == nominal.body("target").mass
