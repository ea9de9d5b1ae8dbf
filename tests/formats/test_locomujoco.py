"""LocoMuJoCo's files, through `load_shifts`."""

import json
import warnings

import mujoco
import numpy as np
import pytest
from locomujoco_support import EVERYTHING, STRIDER, assert_same_physics, drawn, is_valid, strider, write  # noqa: F401
from oracle import rollout, tensor
from ruamel.yaml import YAML
from scipy import stats
from support import arrays, differing, shared_file, world

from simshift import NoEffectWarning, Randomizer, ShiftError, ShiftWarning, load_shifts, make_robust, make_robust_vec
from simshift.backends.mujoco.versions import Batch

# ruff: noqa: F811
HIP, KNEE, ANKLE = 6, 7, 8
TRUNK, THIGH, SHIN = 1, 2, 3


def is_uniform(values, low, high):
    return low <= values.min() <= values.max() <= high and stats.kstest(values, "uniform", (low, high - low))[1] > 1e-3


def redrawn(path, model=None):
    model = model or strider()
    Randomizer(model, load_shifts(path), seed=0).resample()
    return model


def chain_for(config, without=()):
    """A chain of links with the names that a file uses, and one more joint."""
    joints = [name for name in [*config["Default"]["exclude"], *config["Joints"], "other"] if name not in without]
    bodies = [*config.get("Inertial", {}), *(f"link{number}" for number in range(len(joints)))]
    link = (
        '<body name="{}" pos="0.1 0 0"><joint name="{}" axis="0 1 0"/>'
        '<inertial pos="0.05 0 0" mass="1.6" diaginertia="0.011 0.0095 0.003"/>'
    )
    links = "".join(map(link.format, bodies, joints)) + "</body>" * len(joints)
    return world(links, '<default><joint damping="1.5" stiffness="2" frictionloss="0.1" armature="0.01"/></default>')


@pytest.mark.parametrize(
    ("robot", "changed"),
    [
        ("atlas", ["back_bkz", "back_bkx"]),
        ("humanoid", []),
        ("talos", ["back_bkz", "back_bkx"]),
        ("unitree_a1", ["FR_hip_joint"]),
    ],
)
def test_the_shipped_files_change_what_they_name_and_nothing_else(robot, changed):
    path = shared_file(f"locomujoco/examples_domain_randomization_{robot}.yaml")
    config = YAML(typ="safe").load(path)
    nominal, model = chain_for(config), redrawn(path, chain_for(config))
    assert [model.joint(joint).name for joint in np.flatnonzero(model.dof_damping != 1.5)] == changed
    for name in changed:
        low, high = config["Joints"][name]["damping"]["uniform_range"]
        assert low < model.joint(name).damping[0] < high
    assert not {"jnt_stiffness", "dof_frictionloss", "dof_armature"} & set(differing(model, arrays(nominal)))
    reshaped = np.flatnonzero((model.body_inertia != nominal.body_inertia).any(axis=1))
    assert [model.body(body).name for body in reshaped] == list(config.get("Inertial", {}))
    assert np.array_equal(rollout(model), rollout(nominal)) == (not changed)


def test_a_name_that_the_robot_lacks_is_a_warning_with_its_line():
    path = shared_file("locomujoco/examples_domain_randomization_talos.yaml")
    with pytest.warns(ShiftWarning, match=r"talos.yaml: line 26.*unknown \w+ 'back_bkx'|line 6.*back_bkx") as caught:
        model = redrawn(path, chain_for(YAML(typ="safe").load(path), without=["back_bkx"]))
    assert any("line 26" in str(warning.message) for warning in caught)
    assert 4 < model.joint("back_bkz").damping[0] < 6


def test_ten_thousand_resets_keep_to_the_declared_distributions(write):
    text = """
    Joints: {knee: {damping: {sigma: 0.3}}}
    Inertial: {trunk: {mass: {uniform_range_delta: 0.5}, diaginertia: {uniform_range_delta: 0.002}}}
    """
    model, rows = strider(), []
    randomizer = Randomizer(model, load_shifts(write(text)), seed=0)
    for _ in range(10_000):
        randomizer.resample()
        rows.append([model.dof_damping[KNEE], model.body_mass[TRUNK], *model.body_inertia[TRUNK]])
    for part in (np.array(rows), np.array(rows[-1000:])):
        assert stats.kstest(part[:, 0], "norm", (3, 0.3)).pvalue > 1e-3
        assert is_uniform(part[:, 1], 1.5, 2.5)
        assert np.abs(part[:, 2:] - [0.03, 0.02, 0.011]).max() <= 0.002
        assert np.abs(part[:, 2:].mean(axis=0) - [0.03, 0.02, 0.011]).max() < 0.0003
        assert is_valid(part[:, 2:])


@pytest.mark.parametrize(
    ("name", "field", "column", "nominal"),
    [
        ("damping", "dof_damping", HIP, 2),
        ("frictionloss", "dof_frictionloss", HIP, 0.1),
        ("armature", "dof_armature", HIP, 0.02),
        ("stiffness", "jnt_stiffness", 1, 1.5),
    ],
)
def test_each_joint_property_has_each_distribution_around_its_inherited_value(write, name, field, column, nominal):
    def values(rule):
        return drawn(write(f"Joints: {{hip: {{{name}: {{{rule}}}}}}}"), field, 500)[:, column]

    assert is_uniform(values("uniform_range: [4, 6]"), 4, 6)
    assert is_uniform(values("uniform_range_delta: 1e-2"), nominal - 0.01, nominal + 0.01)
    assert stats.kstest(values("sigma: 0.002"), "norm", (nominal, 0.002)).pvalue > 1e-3
    assert (values("sigma: 0.0") == nominal).all()


def test_a_gaussian_stops_at_zero_but_a_mass_stays_above(write):
    friction = drawn(write("Joints: {ankle: {frictionloss: {sigma: 1}}}"), "dof_frictionloss")[:, ANKLE]
    assert friction.min() == 0
    assert (friction == 0).mean() == pytest.approx(0.5, abs=0.04)
    assert friction.mean() == pytest.approx(0.399, abs=0.04)
    for text in ("Inertial: {trunk: {mass: {sigma: 5}}}", "Geoms: {shin: {mass: {sigma: 5}}}"):
        assert drawn(write(text), "body_mass")[:, 1:].min() > 0
    assert is_valid(drawn(write("Geoms: {shin: {density: {uniform_range: [0, 50]}}}"), "body_inertia")[:, 1:])


def test_defaults_need_no_exclude_and_skip_free_joints_and_the_floor(write):
    path = write("Default: {Joints: {damping: {uniform_range: [4, 6]}}, Geoms: {friction: {sigma: [0.1, 0, 0]}}}")
    model = redrawn(path)
    assert not model.dof_damping[:HIP].any()
    assert (model.dof_damping[HIP:] > 4).all()
    assert len(set(model.dof_damping[HIP:])) == 3
    assert model.geom_friction[0, 0] == 0.1
    assert len({0.8, *model.geom_friction[1:, 0]}) == model.ngeom


def test_a_named_entry_replaces_the_whole_default_and_beats_exclude(write):
    text = """
    Default: {exclude: [hip, ankle], Joints: {damping: {uniform_range: [9, 9]}}}
    Joints: {knee: {armature: {uniform_range: [1, 1]}}, ankle: {damping: {uniform_range: [7, 7]}}}
    """
    with pytest.warns(NoEffectWarning, match="Default.Joints.damping"):
        model = redrawn(write(text))
    assert model.dof_damping[HIP:].tolist() == [2, 3, 7, 7, 7]
    assert model.dof_armature[KNEE] == 1


def test_names_match_exactly(write):
    names = ["a*", "ab", "1", "all", "!ab"]
    links = "".join(f'<body><joint name="{name}"/><geom size="1"/></body>' for name in names)
    for name in ("a*", "1", "all", "!ab"):
        rule = {"damping": {"uniform_range": [1, 1]}}
        model = redrawn(write(json.dumps({"Joints": {name: rule}})), world(links))
        assert model.dof_damping.tolist() == [other == name for other in names]
        model = redrawn(write(json.dumps({"Default": {"exclude": [name], "Joints": rule}})), world(links))
        assert model.dof_damping.tolist() == [other != name for other in names]


def test_each_geom_and_part_of_friction_has_its_own_draw(write):
    path = write("Geoms: {shin: {friction: {uniform_range_delta: [0.8, 0.01, 0.005]}}}")
    friction = drawn(path, "geom_friction")
    assert (friction[:, [1, 2, 5]] == [0.8, 0.02, 0.01]).all()
    for part, (low, high) in enumerate([(0, 1.6), (0.01, 0.03), (0.005, 0.015)]):
        assert is_uniform(friction[:, 3, part], low, high)
    assert np.abs(np.corrcoef(friction[:, 3:5].reshape(-1, 6).T) - np.eye(6)).max() < 0.1


@pytest.mark.parametrize("key", ["diaginertia", "fullinertia"])
@pytest.mark.parametrize("body", ["trunk", "thigh"])
def test_either_key_moves_the_principal_moments_of_any_body_and_keeps_its_axes(write, key, body):
    path, nominal = write(f"Inertial: {{{body}: {{{key}: {{uniform_range_delta: 0.0003}}}}}}"), strider()
    position = nominal.body(body).id
    change = drawn(path, "body_inertia")[:, position] - nominal.body_inertia[position]
    assert all(is_uniform(moment, -0.0003, 0.0003) for moment in change.T)
    assert np.abs(np.corrcoef(change.T) - np.eye(3)).max() < 0.1
    before, after = tensor(nominal, position), tensor(redrawn(path), position)
    np.testing.assert_allclose(before @ after, after @ before, atol=1e-15)


def test_default_inertials_and_geoms_each_reach_their_own_bodies(write):
    inertials = redrawn(write("Default: {Inertial: {mass: {uniform_range: [5, 5]}}}"))
    geoms = redrawn(write("Default: {Geoms: {mass: {uniform_range: [5, 5]}}}"))
    assert inertials.body_mass[1:].tolist() == [5, 5, *strider().body_mass[3:]]
    np.testing.assert_allclose(geoms.body_mass[1:], [2, 1, 10, 5])


@pytest.mark.parametrize("name", ["mass", "density"])
def test_geoms_give_the_body_and_the_motion_of_a_recompile_in_each_world(write, name):
    path = write(f"Geoms: {{shin: {{{name}: {{uniform_range: {[0.2, 2] if name == 'mass' else [3000, 6000]}}}}}}}")
    batch = Batch(strider(), 3, 1)
    randomizer = Randomizer(batch, load_shifts(path), seed=0)
    randomizer.resample()
    motions = rollout(batch, 50)
    for position, values in enumerate(randomizer.values[f"Geoms.shin.{name}"]):
        spec = mujoco.MjSpec.from_file(str(STRIDER))
        for geom, value in zip(spec.body("shin").geoms, values, strict=True):
            geom.mass = np.nan
            setattr(geom, name, value)
        assert_same_physics(batch.get_model(position), spec.compile())
        np.testing.assert_allclose(motions[position], rollout(spec.compile(), 50), atol=1e-5)
    assert np.abs(motions - rollout(strider(), 50)).max(axis=(1, 2)).min() > 1e-3


@pytest.mark.parametrize("size", ["0.1 0.1 0.1", "0.3 0.1 0.2", "0.1 0.2 0.3"])
def test_a_lone_box_of_any_proportions_takes_a_new_mass(write, size):
    model = world(f'<body name="box"><freejoint/><geom type="box" size="{size}" mass="1"/></body>')
    expected = model.body_inertia[1] * 3
    redrawn(write("Geoms: {box: {mass: {uniform_range: [3, 3]}}}"), model)
    np.testing.assert_allclose(model.body_inertia[1], expected)


@pytest.mark.filterwarnings("ignore:.*floating base")
def test_a_file_runs_on_the_fast_path_as_in_one_environment(write):
    path = write("Default: {Joints: {damping: {sigma: 0.2}}}\nGeoms: {foot: {density: {uniform_range_delta: 300}}}")
    envs, env = make_robust_vec("Hopper-v5", 3, path, seed=0), make_robust("Hopper-v5", path, seed=0)
    envs.reset(seed=5)
    env.reset(seed=7)
    assert_same_physics(envs.get_model(2), env.unwrapped.model)
    assert envs.get_model(0).body("foot").mass != env.unwrapped.model.body("foot").mass


def test_the_shifts_survive_our_own_format(write):
    path = write(EVERYTHING)
    expected = arrays(redrawn(path))
    converted = write(json.dumps([shift.to_dict() for shift in load_shifts(path)]))
    assert not differing(redrawn(converted), expected)


def test_whole_deltas_equal_ends_and_a_delta_down_to_zero_are_valid(write):
    path = write("Joints: {hip: {damping: {uniform_range_delta: 2}}, knee: {damping: {uniform_range: [5, 5]}}}")
    damping = drawn(path, "dof_damping")
    assert is_uniform(damping[:, HIP], 0, 4)
    assert (damping[:, KNEE] == 5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Joints: {}\nJoint: {}", "line 2: joint: unknown section.*Did you mean 'Joints'"),
        ("Default:\n  exlude: [a]", "line 2: Default.exlude.*Did you mean 'exclude'"),
        ("Default:\n  exclude: hip", "line 2: Default.exclude: expected a list"),
        ("Joints:\n- hip", "line 1: Joints: expected a mapping of names"),
        ("Joints:\n  damping: {sigma: 1}", "line 2: Joints.damping: a level is missing"),
        ("Joints:\n  hip:\n    dampign: {sigma: 1}", "line 3: Joints.hip.dampign.*Did you mean 'damping'"),
        ("Geoms:\n  shin:\n    size: {sigma: 1}", "line 3: Geoms.shin.size: unknown property"),
        ("Inertial:\n  a:\n    pos: {uniform_range_delta: 1}", "line 3: Inertial.a.pos: unknown property"),
        ("Geoms:\n  a:\n    friction:\n      uniform_range: [0, 1]", "line 4.*does not take 'uniform_range'"),
        ("Geoms:\n  a:\n    friction: {sigma: 0.1}", "line 3.*friction.sigma: expected three numbers"),
        ("Inertial:\n  a:\n    diaginertia: {sigma: 1}", "line 3.*use 'uniform_range_delta'"),
        ("Joints:\n  a:\n    damping: {sigma: [1, 2, 3]}", "line 3.*one number.*only 'friction'"),
        ("Joints:\n  a:\n    damping: {sigma: 1, uniform_range: [0, 1]}", "line 3.*exactly one"),
        ("Joints:\n  a:\n    damping:", "line 3.*exactly one"),
        ("Joints:\n  a:\n    damping: 3", "line 3.*must be a mapping"),
        ("Joints:\n  a:\n    damping: {sigma: -1}", "line 3.*at least 0"),
        ("Joints:\n  a:\n    damping: {sigma: .nan}", "line 3.*finite"),
        ("Joints:\n  a:\n    damping: {sigma: 0,5}", "line 3.*decimal comma"),
        ("Joints:\n  a:\n    damping: {uniform_range: [2, 1]}", "line 3.*is empty"),
        ("Joints:\n  a:\n    damping: {uniform_range: [1, 2, 3]}", "line 3.*two numbers"),
        ("Geoms:\n  a:\n    mass: {uniform_range: [0, 0]}", "line 3.*above 0"),
        ("randomize_gravity: true", "line 1: randomize_gravity: this switch needs the key 'gravity_range'"),
        ("randomize_gravity: maybe", "line 1.*true or false"),
        ("randomize_gravity: no\nrandomise_link_mass: true", "line 2.*Did you mean 'randomize_link_mass'"),
        ("randomize_link_mass: true\nlink_mass_multiplier_range: {root_body: [1, 2]}", "line 2.*'other_bodies'"),
        ("add_p_gains_noise: true\np_gains_noise_scale: 2", "line 2.*at most 1"),
    ],
)
def test_errors_name_the_file_the_line_and_the_key(write, text, message):
    with pytest.raises(ShiftError, match=f"randomization.yaml: {message}"):
        load_shifts(write(text))


@pytest.mark.parametrize(
    "entry",
    [
        "Joints: {hip: {damping: {uniform_range_delta: 2.1}}}",
        "Inertial: {trunk: {mass: {uniform_range_delta: 2}}}",
        "Inertial: {trunk: {diaginertia: {uniform_range_delta: 0.012}}}",
    ],
)
def test_a_delta_beyond_the_nominal_is_refused_at_build(write, entry):
    with pytest.raises(ShiftError, match=r"randomization.yaml: line 2.*but it must be"):
        Randomizer(strider(), load_shifts(write(f"\n{entry}")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Joints: {elbow: {damping: {sigma: 0}}}", "'elbow'"),
        ("Geoms: {arm: {mass: {sigma: 1}}}", "'arm'"),
        ("Geoms: {world: {friction: {sigma: [1, 0, 0]}}}", "world"),
        ("Geoms: {trunk: {mass: {sigma: 1}}}", "<inertial>"),
        ("Inertial: {shin: {mass: {sigma: 1}}}", "without an <inertial>"),
        ("Default: {exclude: [elbow], Joints: {damping: {sigma: 0}}}", "'elbow'"),
        ("Default: {exclude: [hip]}", "no such block"),
        ("gravity_range: [9, 10]", "randomize_gravity: true"),
    ],
)
def test_what_changes_nothing_is_reported(write, text, message):
    with pytest.warns(ShiftWarning, match=f"randomization.yaml: line 1.*{message}"):
        model = redrawn(write(text))
    assert not differing(model, arrays(strider()))


def switched(write, **ranges):
    return write(
        json.dumps({f"randomize_{name}": True for name in ranges} | {f"{n}_range": r for n, r in ranges.items()})
    )


def test_version_one_sets_gravity_joints_and_the_centre_of_mass(write):
    ranges = {"joint_damping": [4, 6], "joint_friction_loss": [1, 2], "joint_armature": [0.1, 0.2]}
    path = switched(write, gravity=[9, 10], com_displacement=[-0.1, 0.1], **ranges)
    assert is_uniform(drawn(path, "opt.gravity", 300)[:, 2], -10, -9)
    for field, ends in zip(("dof_damping", "dof_frictionloss", "dof_armature"), ranges.values(), strict=True):
        values = drawn(path, field, 300)
        assert not values[:, :HIP].any()
        assert is_uniform(values[:, HIP:].ravel(), *ends)
    moved = drawn(path, "body_ipos", 300) - strider().body_ipos
    assert is_uniform(moved[:, TRUNK].ravel(), -0.1, 0.1)
    assert len(set(moved[0, TRUNK])) == 3
    assert not moved[:, THIGH:].any()


def test_version_one_frictions_share_a_quantile_in_each_geom(write):
    ranges = {"tangential": [0.5, 1.5], "torsional": [0.01, 0.02], "rolling": [0.001, 0.004]}
    path = switched(write, **{f"geom_friction_{name}": ends for name, ends in ranges.items()})
    low, high = np.array(list(ranges.values())).T
    quantiles = (drawn(path, "geom_friction", 200) - low) / (high - low)
    assert np.ptp(quantiles, axis=-1).max() < 1e-12
    assert is_uniform(quantiles[..., 0].ravel(), 0, 1)


def test_version_one_adds_the_base_mass_after_the_factor(write):
    text = """
    randomize_base_mass: true
    base_mass_to_add_range: [-1, 1]
    randomize_link_mass: true
    link_mass_multiplier_range: {root_body: [3, 3], other_bodies: [0.8, 1.2]}
    """
    masses, nominal = drawn(write(text), "body_mass", 300), strider()
    assert is_uniform(masses[:, TRUNK], 5, 7)
    assert is_uniform((masses[:, THIGH:] / nominal.body_mass[THIGH:]).ravel(), 0.8, 1.2)
    assert np.array_equal(redrawn(write(text)).body_inertia, nominal.body_inertia)


def test_version_one_contact_stiffness_alone_leaves_the_damping_as_it_acted(write):
    both = drawn(switched(write, geom_stiffness=[900, 1100], geom_damping=[70, 90]), "geom_solref", 100)
    assert is_uniform(both[..., 0].ravel(), -1100, -900)
    assert is_uniform(both[..., 1].ravel(), -90, -70)
    # The default, a time constant of 0.02 at a damping ratio of 1, is a stiffness of 2500 and a damping of 100.
    for ranges in ({"geom_stiffness": [2500.0001] * 2}, {"geom_damping": [100.00001] * 2}):
        model = redrawn(switched(write, **ranges))
        np.testing.assert_allclose(model.geom_solref, [[-2500, -100]] * model.ngeom, rtol=1e-6)
        np.testing.assert_allclose(rollout(model), rollout(strider()), atol=1e-4)
    assert np.abs(rollout(redrawn(switched(write, geom_stiffness=[500, 500]))) - rollout(strider())).max() > 1e-3


def test_version_one_scales_the_gains_of_servos(write):
    path = write("{add_p_gains_noise: yes, p_gains_noise_scale: 0.1, add_d_gains_noise: on, d_gains_noise_scale: 0.5}")
    factors = drawn(path, "actuator_biasprm", 300)[..., 1:3] / [[-30, -2], [-20, -1]]
    assert is_uniform(factors[..., 0].ravel(), 0.9, 1.1)
    assert is_uniform(factors[..., 1].ravel(), 0.5, 1.5)
    with pytest.warns(NoEffectWarning, match="not a servo"):
        make_robust("Hopper-v5", path)


def test_version_one_noise_reaches_its_own_part_of_the_observation(write):
    scales = {"joint_pos": 0.01, "joint_vel": 1.0, "lin_vel": 0.1, "ang_vel": 10.0}
    switches = ["joint_pos", "joint_vel", "free_joint_lin_vel", "free_joint_ang_vel"]
    config = {f"add_{name}_noise": True for name in switches} | {f"{n}_noise_scale": s for n, s in scales.items()}
    path = write(json.dumps(config))
    noisy, clean = (make_robust_vec("Ant-v5", 200, shifts, seed=0).reset()[0] for shifts in (path, None))
    expected = [0] * 5 + [0.01] * 8 + [0.1] * 3 + [10] * 3 + [1] * 8 + [0] * 78
    np.testing.assert_allclose((noisy - clean).std(axis=0), expected, rtol=0.25)
    np.testing.assert_allclose(make_robust("Ant-v5", path, seed=0).reset()[0], noisy[0], atol=1e-9)
    with pytest.warns(NoEffectWarning, match="projected_gravity"):
        make_robust("Ant-v5", write("{add_gravity_noise: true, gravity_noise_scale: 0.1}"))


def test_version_one_switches_that_are_off_give_no_shift(write):
    with warnings.catch_warnings(action="error"):
        assert load_shifts(write("{randomize_gravity: false, gravity_range: [9, 10]}")) == []
