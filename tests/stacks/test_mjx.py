"""Shifts on MJX: the same draws as on MuJoCo, and the same physics as a model that MuJoCo has compiled afresh."""

import copy
from functools import cache

import mujoco
import numpy as np
import pytest
from oracle import EDITS, open_spec
from support import ROOT, hopper, noise, shift, signal, world

from simshift import Randomizer, ShiftError
from simshift.backends.mujoco.versions import Batch

jax = pytest.importorskip("jax", reason="needs the extra 'mjx'")
mjx = pytest.importorskip("mujoco.mjx", reason="needs the extra 'mjx'")
from simshift.integrations.mjx import MjxRandomizer, randomization_fn  # noqa: E402

BENCH = ROOT / "tests" / "models" / "bench.xml"
WORLDS = 5
KEYS = jax.random.split(jax.random.PRNGKey(0), WORLDS)
RAMP = {"type": "linear", "start": 0.2, "end": 1.0, "t1": 7, "clock": "training"}
ON_THE_DEVICE = [
    shift("gauss", "body_mass_inertia", index="all", per_entity=True, sigma=0.6),
    shift("uniform", "body_com", index="upper", operation="add", low=[-0.1, 0, 0], high=[0, 0.1, 0.2]),
    shift("loguniform", "dof_armature", index=["shoulder", "elbow"], low=0.2, high=5, resample=4),
    shift("choice", "actuator_gear", index="drive", values=[0.5, 1, 2], weights=[1, 2, 3]),
    shift("beta", "geom_size", index="puck", low=0.5, high=1.0, alpha=2, beta=5),
    shift("uniform", "geom_friction", index="puck", buckets=4, resample="once"),
    shift("uniform", "actuator_kp", index="elbow_servo", scheduled="range", schedule=RAMP),
    shift("uniform", "gravity", schedule={"type": "sine", "start": 0.0, "end": 1.0, "period": 5}, seed=3),
    shift("scale", "tendon_stiffness", index="cord", factor=1.5),
]
WITH_THE_HOST = [
    shift("uniform", "actuator_strength", index="all", per_entity=True),
    shift("uniform", "body_pos_xyz", index="lower", operation="add", low=-0.05, high=0.05),
    shift("uniform", "body_inertia_xyz", index="upper", per_component=True, low=0.5, high=2),
    shift("uniform", "body_mass", index="rail", schedule=RAMP),
]
FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "body_pos", "dof_armature", "actuator_gear", "actuator_gainprm"),
    *("actuator_biasprm", "actuator_forcerange", "geom_size", "geom_friction", "tendon_stiffness", "opt.gravity"),
    *("body_invweight0", "dof_invweight0", "tendon_invweight0", "body_subtreemass", "actuator_acc0", "geom_rbound"),
    *("geom_aabb", "dof_M0", "cam_poscom0", "light_poscom0", "tendon_length0"),
)


@cache
def bench():
    original = mujoco.MjModel.from_xml_path(str(BENCH))
    return original, mjx.put_model(original)


def field(model, name):
    for part in name.split("."):
        model = getattr(model, part)
    return model


def assert_same_models(model, batch):
    """Compare an MJX model, in which some fields have a world axis, with the worlds of a batch."""
    models = [batch.get_model(world) for world in range(batch.nsim)]
    for name in FIELDS:
        expected = np.array([field(own, name) for own in models])
        found = np.broadcast_to(field(model, name), expected.shape)
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6, err_msg=name)


def many(model, count=WORLDS):
    return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count, 0), mjx.make_data(model))


@pytest.mark.parametrize(("shifts", "needs_host"), [(ON_THE_DEVICE, False), (WITH_THE_HOST, True)])
def test_draws_and_models_inside_jit_and_scan_equal_those_of_mujoco(shifts, needs_host):
    original, model = bench()
    ours, data = MjxRandomizer(original, model, shifts, seed=7), many(model)
    assert ours.needs_host == needs_host
    ends = np.random.default_rng(0).random((12, WORLDS)) < 0.3

    def step(state, ended):
        state = ours.resample(ours.step(state, data)[0], ended)
        return state, state

    history = jax.jit(lambda: jax.lax.scan(step, ours.init(WORLDS), ends)[1])()
    theirs = Randomizer(batch := Batch(original, WORLDS), shifts, seed=7)
    theirs.resample()
    for at, ended in enumerate(ends):
        theirs.step()
        theirs.resample(ended)
        state = jax.tree.map(lambda leaf, at=at: leaf[at], history)
        for label, values in theirs.values.items():
            np.testing.assert_allclose(ours.values(state)[label], values, rtol=2e-7, err_msg=label)
        assert_same_models(ours.model(state), batch)


def test_keys_are_seeds_and_the_functions_can_be_mapped():
    original, model = bench()
    shifts = [ON_THE_DEVICE[0], ON_THE_DEVICE[3]]
    ours, seeds = MjxRandomizer(original, model, shifts, seed=1), 40 + np.arange(6).reshape(2, 3)

    def second_episode(keys):
        return ours.values(ours.resample(ours.init(keys)))

    found = jax.jit(jax.vmap(jax.jit(second_episode)))(jax.vmap(jax.vmap(jax.random.key))(seeds))
    theirs = Randomizer(Batch(original, 6), shifts, seed=1)
    theirs.resample(seed=40)
    theirs.resample()
    for label, values in theirs.values.items():
        np.testing.assert_allclose(found[label].reshape(values.shape), values, rtol=2e-7)


def test_pushes_kicks_and_noise_equal_those_of_mujoco():
    original, model = bench()
    shifts = [
        shift("push", body="puck", force=[1, 5], interval=4, duration=2, jitter=1, schedule=RAMP),
        shift("push", body=["puck", "lower"], force=2, direction="random_x", interval=3, duration=1, name="second"),
        shift("push", body="lower", torque=2, direction=[0, 1, 0], interval=5, duration=2, name="turn"),
        shift("kick", body="puck", velocity=[0.1, 1], interval=3),
        noise(q_sigma=0.01, v_sigma=0.1),
    ]
    ours = MjxRandomizer(original, model, shifts, seed=2)
    theirs = Randomizer(batch := Batch(original, WORLDS), shifts, seed=2)
    state, data, step = ours.init(WORLDS), many(model), jax.jit(ours.step)
    # The task's own force stays.
    data.xfrc_applied[:, -1, 2] = batch.bind("xfrc_applied")[:, -1, 2] = 7.0
    theirs.resample()
    for at in range(12):
        state, data = step(state, data)
        theirs.step()
        for name in ("xfrc_applied", "qpos", "qvel"):
            np.testing.assert_allclose(getattr(data, name), batch.bind(name), atol=2e-6, err_msg=name)
        if at == 5:
            state = ours.resample(state, np.arange(WORLDS) < 2)
            theirs.resample([0, 1])
    assert (ours.values(state)["second"] == theirs.values["second"]).all()


CASES = [
    ("gravity", None, -5.0),
    ("wind", None, 9.0),
    ("air_density", None, 300.0),
    ("viscosity", None, 2.0),
    ("timestep", None, 0.0015),
    ("body_mass", "upper", 9.0),
    ("body_mass_inertia", "rail", 8.0),
    ("body_inertia_xyz", "lower", [0.02, 0.02, 0.01]),
    ("body_com", "lower", [0.05, 0, -0.2]),
    ("body_pos", "lower", -0.45),
    ("body_scale", "lower", 1.3),
    ("body_pseudo_inertia", "upper", [0.3, 0.1, 0, 0.2, 0, 0.1, 0, 0.02, 0, 0]),
    ("dof_damping", "elbow", 1.0),
    ("dof_frictionloss", "shoulder", 5.0),
    ("dof_armature", "shoulder", 0.5),
    ("joint_stiffness", "elbow", 9.0),
    ("joint_spring_ref", "shoulder", -2.0),
    ("joint_limit_upper", "shoulder", 0.05),
    ("geom_friction", "puck", 0.31),
    ("geom_size", "puck", 0.055),
    ("geom_pos", "puck", [0.01, 0, 0.01]),
    ("geom_margin", "puck", 0.01),
    ("geom_solref", "puck", [0.05, 0.5]),
    ("geom_solimp", "puck", [0.2, 0.5, 0.001, 0.5, 2]),
    ("site_pos", "tip", [0.2, 0, -0.3]),
    ("actuator_gear", "drive", 5.0),
    ("actuator_kp", "elbow_servo", 2.0),
    ("actuator_kd", "elbow_servo", 2.0),
    ("actuator_force_limit", "elbow_servo", 0.5),
    ("tendon_stiffness", "cord", 200.0),
    ("tendon_damping", "cord", 20.0),
    ("tendon_rest_length", "cord", 0.4),
    ("tendon_limit_upper", "belt", 0.01),
]
STEPS = 100


def start_of(model):
    return np.random.default_rng(0).normal(0, 0.5, model.nv), np.array([1.0, -1.0, 1.0])


def rollout(model):
    data = mujoco.MjData(model)
    data.qvel[:], data.ctrl[:] = start_of(model)
    mujoco.mj_step(model, data, STEPS)
    return data.qpos


@cache
def mjx_rollout():
    """One compiled function for all cases, since the model is its argument."""
    data = mjx.make_data(bench()[1])
    data = data.replace(**dict(zip(("qvel", "ctrl"), map(np.float32, start_of(bench()[0])), strict=True)))

    @jax.jit
    def run(model):
        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(0, STEPS, lambda _, own: mjx.step(model, own), data).qpos

    # JAX would compile again for each mix of arrays that are and are not placed on a device.
    return lambda model: run(jax.device_put(model, jax.devices()[0]))


def first_world(model, in_axes):
    leaves, structure = jax.tree.flatten(model)
    axes = structure.flatten_up_to(in_axes)
    return structure.unflatten([leaf if axis is None else leaf[0] for leaf, axis in zip(leaves, axes, strict=True)])


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(("param", "entity", "value"), CASES, ids=[case[0] for case in CASES])
def test_a_world_steps_like_a_fresh_compile(param, entity, value):
    (original, model), spec = bench(), open_spec(BENCH)
    EDITS[param](spec, entity, value)
    expected, shifts = rollout(spec.compile()), [shift("set", param, index=entity, value=value)]
    effect = np.abs(expected - rollout(original)).max()
    assert effect > 2e-4, "the case itself is inert"
    once = first_world(*randomization_fn(original, shifts)(model, rng=KEYS[:1]))
    np.testing.assert_allclose(mjx_rollout()(once), expected, rtol=0, atol=2e-5)


def test_a_redrawn_world_steps_like_a_fresh_compile_and_not_like_one_with_stale_constants():
    (original, model), spec = bench(), open_spec(BENCH)
    ours = MjxRandomizer(
        original, model, [shift("uniform", "body_mass", index=["upper", "rail"], low=2, high=6, name="heavy")]
    )
    state = jax.jit(lambda: ours.resample(ours.init(1)))()
    redrawn = first_world(ours.model(state), ours.in_axes)
    for body in ("upper", "rail"):
        spec.body(body).mass *= float(ours.values(state)["heavy"][0])
    expected = rollout(spec.compile())
    np.testing.assert_allclose(mjx_rollout()(redrawn), expected, rtol=0, atol=2e-5)
    assert np.abs(mjx_rollout()(model.replace(body_mass=redrawn.body_mass)) - expected).max() > 1e-3


def test_a_randomization_fn_gives_each_set_of_keys_its_own_episode():
    original, model = bench()
    shifts = [*ON_THE_DEVICE[:2], *WITH_THE_HOST[:2]]
    function, theirs = (
        randomization_fn(original, shifts, seed=4),
        Randomizer(batch := Batch(original, WORLDS), shifts, 4),
    )
    for keys in (KEYS, KEYS + 1):
        theirs.resample()
        for _ in range(2):
            assert_same_models(function(model, rng=keys)[0], batch)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (shift("set", "dof_frictionloss", index="foot_joint", value=1), "leaves out the dry friction of 'foot_joint'"),
        (shift("set", "viscosity", value=1), "leaves fluid forces out"),
        (shift("set", "actuator_force_limit", index=0, value=0.5), "limited in all worlds or in none"),
        (shift("set", "geom_adhesion", index="foot_geom", value=5), "MJX has no geom_adhesion"),
        (shift("set", "geom_gap", index="foot_geom", value=0.001), "ignores geom_gap"),
        (shift("set", "actuator_delay", index=0, value=0.01), "on MJX, simshift has no 'actuator_delay'"),
        (shift("translate", "joint_start_pos", index="foot_joint", offset=0.1), "the task's own reset sets"),
        (signal("observation", "gauss", sigma=0.1), "acts on an environment's signals"),
    ],
)
@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_what_mjx_would_ignore_is_refused(declared, message):
    original = hopper()
    model = mjx.put_model(original)
    with pytest.raises(ShiftError, match=message):
        MjxRandomizer(original, model, [declared])
    with pytest.raises(ShiftError, match=message):
        randomization_fn(original, [declared])(model, rng=KEYS)


def test_wrong_arguments_are_refused():
    (original, model), heavier = bench(), [shift("uniform", "actuator_kp", index="elbow_servo")]
    for during_episodes in (shift("push", body="puck", force=1), ON_THE_DEVICE[7]):
        with pytest.raises(ShiftError, match="wrap_env_fn instead"):
            randomization_fn(original, [during_episodes])
    retuned = copy.copy(original)
    retuned.actuator_gainprm[1, 0], retuned.actuator_biasprm[1, 1] = 20, -20
    for other, message in ((retuned, "actuator_.*prm differs.*env.mj_model"), (world("<body/>"), "different robots")):
        with pytest.raises(ShiftError, match=message):
            MjxRandomizer(other, model, heavier)
    with pytest.raises(ShiftError, match="MjxRandomizer"):
        Randomizer(model, heavier)
    with pytest.raises(ShiftError, match="one key for each world"):
        randomization_fn(original, heavier)(model, rng=KEYS[0])
    ours = MjxRandomizer(original, model, heavier)
    with pytest.raises(ShiftError, match="mask of 2 booleans"):
        ours.resample(ours.init(2), np.array([0, 1]))
    with pytest.raises(ShiftError, match="leading axis of 2 worlds"):
        ours.step(ours.init(2), mjx.make_data(model))
