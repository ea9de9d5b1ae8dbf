"""Adapters used directly, and `Randomizer` in a user's own loop."""

import pickle

import gymnasium
import mujoco
import numpy as np
import pytest
from support import IS_LATEST, arrays, differing, hopper, noise, shadow_hand, shift, workshop, world

from simshift import (
    NoEffectWarning,
    Randomizer,
    ShiftError,
    ShiftWarning,
    build_pipeline,
    make_robust,
    make_robust_vec,
)
from simshift.adapters import DynamicsAdapter, MujocoDynamicsAdapter, get_adapter
from simshift.backends.mujoco.table import TOO_NEW
from simshift.backends.mujoco.versions import Batch
from simshift.spec.vocabulary import VOCABULARY

CUBE = '<body name="cube" {}><freejoint/><geom type="box" size=".1 .1 .1"/></body>'
TWINS = (
    '<mujoco><worldbody><body name="b"><freejoint/><geom name="seen" size=".1" density="0"/>'
    '<geom name="touched" size=".1" mass="2"/></body></worldbody></mujoco>'
)


def test_factors_do_not_compound_across_adapters():
    env = gymnasium.make("Hopper-v5")
    gear = env.unwrapped.model.actuator_gear[:, 0]
    get_adapter(env).apply("actuator_gear", factor=0.8, index="all")
    assert gear.tolist() == get_adapter(env).read("actuator_gear", "all").tolist() == [160] * 3
    get_adapter(env).apply("actuator_gear", factor=0.5, index="all")
    assert gear.tolist() == [100] * 3
    get_adapter(env).reset_all()
    assert gear.tolist() == [200] * 3


def test_wrappers_and_adapters_share_one_nominal():
    env = gymnasium.make("Hopper-v5")
    get_adapter(env).apply("gravity", value=-1, factor=7)
    assert env.unwrapped.model.opt.gravity[2] == -1
    shifted = build_pipeline(env, [shift("scale", "gravity", factor=2)])
    shifted.reset()
    assert (
        get_adapter(shifted).get_nominal("gravity"),
        get_adapter(env.unwrapped.model).read("gravity"),
    ) == (-9.81, -19.62)


def test_reset_all_is_exact_and_spares_the_users_own_edits():
    model = workshop()
    adapter = get_adapter(model)
    model.dof_damping[1] = 5
    before = arrays(model)
    adapter.apply("dof_damping", factor=3, index="shoulder")
    adapter.apply("body_scale", factor=1.2, index="upper")
    adapter.apply("geom_mass", factor=3, index="upper_*")
    adapter.apply("actuator_force_limit", value=2, index="all")
    adapter.apply("timestep", factor=2)
    adapter.reset_all()
    assert differing(model, before) == []
    assert adapter.read("body_scale", "upper") == 1


def test_the_list_starts_with_robustrllibs_names_and_covers_the_vocabulary():
    names = get_adapter(hopper()).list_params()
    assert names[:21] == [
        "gravity",
        "wind",
        "body_mass",
        "dof_damping",
        "dof_frictionloss",
        "geom_friction",
        "actuator_gear",
        "geom_size",
        "geom_size_xyz",
        "body_pos",
        "body_inertia",
        "body_pos_xyz",
        "geom_rgba",
        "mat_rgba",
        "light_diffuse",
        "light_ambient",
        "light_pos",
        "cam_pos",
        "cam_quat",
        "cam_fovy",
        "freejoint_pos",
    ]
    of_other_simulators = {"friction", "enable_wind", "body_length"} | {n for n in VOCABULARY if n.endswith("_power")}
    assert set(VOCABULARY) - set(names) - TOO_NEW - of_other_simulators == {
        "geom_compliance",
        "body_kinematic",
        "geom_restitution",
        "dof_velocity_limit",
        "dof_friction_load",
    }
    with pytest.raises(KeyError, match="Did you mean 'gravity'"):
        get_adapter(hopper()).get_nominal("gravty")


@pytest.mark.parametrize(
    ("param", "index", "shape"),
    [
        ("gravity", None, ()),
        ("gravity", "all", (3,)),
        ("body_mass", "foot", ()),
        ("body_mass", "all", (5,)),
        ("body_mass", ["foot"], (1,)),
        ("body_pos_xyz", 2, (3,)),
        ("body_pos_xyz", "t*", (2, 3)),
    ],
)
def test_shapes_and_that_results_are_copies(param, index, shape):
    model = hopper()
    adapter, before = get_adapter(model), arrays(model)
    assert np.shape(get_adapter(Batch(model, 7)).read(param, index)) == (7, *shape)
    for read in (adapter.get_nominal, adapter.read):
        value = read(param, index)
        assert np.shape(value) == shape
        adapter.set_param(param, value, index)
        value *= 2
    assert differing(model, before) == []
    np.testing.assert_array_equal(adapter.get_nominal(param, index), adapter.read(param, index))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"param": "body_mass", "factor": -1, "index": "foot"}, "must be above 0"),
        ({"param": "gravity", "value": np.nan}, "finite"),
        ({"param": "gravity"}, "'factor' or 'value'"),
        ({"param": "joint_limit_lower", "value": 2, "index": "foot_joint"}, "lower limit below the upper"),
        ({"param": "geom_solref", "value": [1, -1], "index": 0}, "one sign"),
        ({"param": "body_mass", "value": [1, 2], "index": "all"}, r"5 \(one per body\)"),
    ],
)
def test_a_bad_write_changes_nothing(arguments, message):
    model = hopper()
    before = arrays(model)
    with pytest.raises(ShiftError, match=message):
        get_adapter(model).apply(**arguments)
    assert differing(model, before) == []


def test_a_vector_environment_has_an_adapter():
    envs = make_robust_vec("Hopper-v5", 2)
    get_adapter(envs).apply("body_mass", factor=2, index="all")
    assert envs.get_model(1).body_subtreemass[0] == pytest.approx(2 * hopper().body_mass.sum())


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_simple_body_in_a_users_model_is_refused_at_build_with_a_remedy_that_works(as_batch):
    shifts = [shift("uniform", "body_com", index="cube", operation="add", low=0.01, high=0.01)]
    model, mended = world(CUBE.format("")), world(CUBE.format('simple="false"'))
    with pytest.raises(ShiftError, match="'cube' as 'simple'.*simple=\"false\""):
        Randomizer(Batch(model, 2) if as_batch else model, shifts)
    Randomizer(mended, shifts).resample()
    assert mended.body_ipos[1].tolist() == [0.01] * 3


def test_the_mass_of_a_simple_body_with_one_geom_can_change():
    model = world(CUBE.format(""))
    Randomizer(model, [shift("scale", "geom_density", index=0, factor=3)]).resample()
    assert model.body_mass[1] == pytest.approx(24)
    np.testing.assert_allclose(model.body_inertia[1], 24 * 0.04 / 6)


def test_geoms_in_one_place_need_the_source_to_tell_their_masses_apart():
    with pytest.raises(ShiftError, match="does not reveal"):
        get_adapter(mujoco.MjModel.from_xml_string(TWINS)).apply("geom_mass", factor=2, index="touched")
    spec = mujoco.MjSpec.from_string(TWINS)
    model = spec.compile()
    MujocoDynamicsAdapter(model, source=spec).apply("geom_mass", factor=2, index="touched")
    assert model.body_mass[1] == pytest.approx(4)


def test_two_shifts_of_geom_masses_in_one_body_both_count():
    model = workshop()
    shifts = [
        shift("set", "geom_mass", index=geom, value=mass) for geom, mass in (("upper_bar", 1), ("upper_weight", 2))
    ]
    Randomizer(model, shifts).resample()
    assert model.body("upper").mass[0] == pytest.approx(3)


def test_geom_mass_under_an_explicit_inertial_is_reported():
    model = mujoco.MjModel.from_xml_path(str(shadow_hand()))
    with pytest.warns(NoEffectWarning, match="<inertial>"):
        Randomizer(model, [shift("scale", "geom_mass", index="robot0:C_ffproximal", factor=2)])


def test_scaling_a_body_with_drawn_meshes_is_reported():
    model = mujoco.MjModel.from_xml_path(str(shadow_hand()))
    with pytest.warns(ShiftWarning, match="keep their size"):
        Randomizer(model, [shift("scale", "body_scale", index="robot0:ffproximal", factor=2)])


def test_nested_subtrees_take_their_own_scale():
    model, nominal = hopper(), hopper()
    get_adapter(model).set_param("body_scale", [3, 2], ["leg", "torso"])
    np.testing.assert_allclose(model.geom_size[1:, 0], nominal.geom_size[1:, 0] * [2, 2, 3, 3])


def test_a_batchs_own_per_world_values_are_its_nominals():
    batch = Batch(hopper(), 3)
    batch.expand("body_mass")[:, 1] = [1, 2, 3]
    randomizer = Randomizer(batch, [shift("scale", "body_mass", index="torso", factor=2, name="m")])
    randomizer.resample([0, 2], pins={"m": [2, 2, 3]})
    assert batch.expand("body_mass")[:, 1].tolist() == [2, 2, 9]
    randomizer.restore()
    assert batch.expand("body_mass")[:, 1].tolist() == [1, 2, 3]


def test_a_users_own_loop_equals_the_environment():
    shifts = [
        shift("uniform", "body_mass_inertia", index="all", schedule={"type": "sine", "period": 9}),
        shift("push", interval=5, duration=2),
        noise(sigma=0.001),
    ]
    env, model = make_robust("Hopper-v5", shifts, 4, max_episode_steps=12), hopper()
    data, batch = mujoco.MjData(model), Batch(hopper(), 2)
    single, batched = Randomizer(model, shifts, 4, data=data), Randomizer(batch, shifts, 4)
    for _ in range(2):
        env.reset(), single.resample(), batched.resample()
        mujoco.mj_resetData(model, data), batch.reset()
        data.qpos[:] = batch.qpos[:] = env.unwrapped.data.qpos
        data.qvel[:] = batch.qvel[:] = env.unwrapped.data.qvel
        for _ in range(12):
            env.step(np.zeros(3)), single.step(), batched.step()
            mujoco.mj_step(model, data, 4), batch.step(nstep=4)
        # In an earlier MuJoCo, the task's reset leaves the solver a warm start.
        np.testing.assert_allclose(data.qpos, env.unwrapped.data.qpos, rtol=0, atol=0 if IS_LATEST else 1e-14)
        np.testing.assert_array_equal(batch.qpos[0], data.qpos)


def test_a_placement_survives_the_users_reset():
    model = workshop()
    data = mujoco.MjData(model)
    randomizer = Randomizer(model, [shift("translate", "freejoint_pos", index="cube", offset=[0, 0, 1])], data=data)
    for reset in (False, True, False):
        randomizer.resample()
        if reset:
            mujoco.mj_resetData(model, data)
        randomizer.step()
        assert data.joint("cube_joint").qpos[2] == pytest.approx(1.105)


def test_restore_holds_until_the_next_resample():
    model = hopper()
    data, before = mujoco.MjData(model), arrays(model)
    shifts = [
        shift("scale", "body_mass", index="all", schedule={"type": "sine", "start": 2, "end": 3}),
        shift("push", interval=1),
    ]
    randomizer = Randomizer(model, shifts, data=data)
    with pytest.raises(ShiftError, match="call resample"):
        randomizer.step()
    assert np.isnan(randomizer.values["body_mass[all]"]).all()
    randomizer.resample(), randomizer.step(), randomizer.restore(), randomizer.step()
    assert differing(model, before) == []
    assert not data.xfrc_applied.any()


@pytest.mark.parametrize("worlds", [[3], [-1], [0.5], [True, False], "all"])
def test_bad_worlds_are_refused(worlds):
    with pytest.raises(ShiftError, match="positions from 0 to 2"):
        Randomizer(Batch(hopper(), 3), []).resample(worlds)


class Springs(DynamicsAdapter):
    """A simulator with only the three required methods."""

    def __init__(self):
        self.nominal, self.live = np.array([1.0, 2.0]), np.array([1.0, 2.0])

    def list_params(self):
        return ["stiffness"]

    def get_nominal(self, param, index=None):
        return self.nominal[slice(None) if index == "all" else index or 0]

    def set_param(self, param, value, index=None):
        self.live[slice(None) if index == "all" else index or 0] = value


def test_three_methods_are_enough_for_a_randomizer():
    springs = Springs()
    randomizer = Randomizer(springs, [shift("uniform", "stiffness", index="all", per_entity=True, name="k")], 0)
    for _ in range(2):
        randomizer.resample()
        np.testing.assert_array_equal(springs.live, [1, 2] * randomizer.values["k"][0])
    springs.apply("stiffness", factor=3, index=1)
    assert springs.live[1] == 6
    with pytest.raises(ShiftError, match="needs the method 'inject_state_noise'"):
        Randomizer(springs, [noise(sigma=1)])


def test_a_copied_randomizer_keeps_the_nominal_with_its_model():
    model = hopper()
    randomizer = Randomizer(model, [shift("scale", "gravity", factor=2)])
    randomizer.resample()
    model, randomizer = pickle.loads(pickle.dumps((model, randomizer)))
    assert (model.opt.gravity[2], get_adapter(model).get_nominal("gravity")) == (-19.62, -9.81)


def test_after_reset_places_a_body_before_the_first_observation():
    model = workshop()
    data = mujoco.MjData(model)
    randomizer = Randomizer(model, [shift("translate", "freejoint_pos", index="cube", offset=[0, 0, 1])], data=data)
    height = data.joint("cube_joint").qpos[2:3]
    for start in (0.3, 0.105 + 1):
        randomizer.resample()
        height[:] = start
        randomizer.after_reset()
        assert height == start + 1
        randomizer.step()
        assert height == start + 1


@pytest.mark.parametrize("param", ["body_com", "body_pseudo_inertia", "geom_mass"])
def test_all_leaves_out_fixed_scenery(param):
    scenery = '<body pos="5 0 0"><geom size=".1"/></body><body mocap="true"><geom size=".1"/></body>'
    model = world(scenery + CUBE.format('simple="false"'))
    before = model.body_inertia[:3].copy(), model.body_ipos[:3].copy()
    Randomizer(model, [shift("uniform", param, index="all", operation="add", low=0.01, high=0.02)]).resample()
    np.testing.assert_array_equal((model.body_inertia[:3], model.body_ipos[:3]), before)
    assert model.body_ipos[3].any() or model.body_mass[3] > 8


def test_a_gear_along_other_axes_is_reported():
    model = world(
        '<body><joint name="j"/><geom size=".1"/><site name="s" pos=".1 0 0"/></body>',
        '<actuator><motor joint="j"/><motor name="thruster" site="s" gear="0 1 0 0 0 .1"/></actuator>',
    )
    with pytest.warns(ShiftWarning, match="'thruster'.*component: all"):
        Randomizer(model, [shift("scale", "actuator_gear", index="all", factor=2)])
    Randomizer(model, [shift("scale", "actuator_gear", index="all", component="all", factor=2)]).resample()
    assert model.actuator_gear[1].tolist() == [0, 2, 0, 0, 0, 0.2]
