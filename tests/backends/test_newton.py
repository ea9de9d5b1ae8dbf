"""Every parameter on each of Newton's solvers, against a solver built afresh; and the protocol around a write."""

from functools import cache

import numpy as np
import pytest
from newton_scene import CASES, FEATHERSTONE, MUJOCO, STEEL, XPBD, Sim, at, build, edited, newton, robot
from on_warp import DEVICES, captured, mask, wp
from support import GYMNASIUM_ASSETS, shift

from simshift import Randomizer, ShiftError, ShiftWarning
from simshift.adapters import get_adapter
from simshift.backends.newton import private
from simshift.backends.newton.table import BINDINGS

pytestmark = pytest.mark.filterwarnings("ignore:.*(mean friction|not capture it|version mismatch|rolling friction).*")

FLAGS = newton.ModelFlags
_LIMITS = {"geom_gap", "dof_velocity_limit", "dof_friction_load"}
_PASSIVE = {"dof_damping", "dof_armature", "joint_stiffness", "joint_spring_ref", "joint_kp[elbow]", "dof_kd[elbow]"}
_ANGULAR = {"geom_friction_spin", "geom_friction_roll"}
IGNORED = {
    STEEL: set(),
    FEATHERSTONE: _LIMITS | _ANGULAR | {"geom_restitution", "actuator_force_limit", "dof_frictionloss"},
    XPBD: _LIMITS - {"geom_gap"} | _PASSIVE | {"actuator_force_limit", "dof_frictionloss"},
    MUJOCO: _LIMITS | {"geom_restitution"},
}
NEEDS_CUDA = _ANGULAR | {"dof_frictionloss", "dof_friction_load"}


@cache
def nominal(solver, device="cpu"):
    return Sim(solver, device=device).rollout()


def spy(solver, *methods):
    """Note the calls of some methods, with masks as lists."""
    calls = []

    def watch(name, method):
        def call(first, **keywords):
            chosen = keywords["world_mask"].numpy().tolist() if "world_mask" in keywords else None
            calls.append((name, first if isinstance(first, int) else None, chosen))
            return method(first, **keywords)

        setattr(solver, name, call)

    for name in methods:
        watch(name, getattr(solver, name))
    return calls


def arrays(model):
    return {name: value.numpy().copy() for name, value in vars(model).items() if isinstance(value, wp.array)}


def differing(model, before):
    return [name for name, value in arrays(model).items() if value.tobytes() != before[name].tobytes()]


def test_every_parameter_has_a_case():
    assert {case[0] for case in CASES} == BINDINGS.keys() - {"geom_adhesion"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("param", "index", "value"), CASES, ids=lambda part: part if isinstance(part, str) else "")
@pytest.mark.parametrize("solver", IGNORED)
@pytest.mark.exhaustive(every=3)
def test_a_redrawn_world_moves_as_one_built_afresh(solver, param, index, value, device):
    shifts = [shift("set", param, index=index, value=value)]
    fresh, plain = Sim(solver, [robot(), edited(param, index, value)], device).rollout(), nominal(solver, device)
    on_cpu_alone = (solver, device) == (STEEL, "cpu") and param in NEEDS_CUDA
    if on_cpu_alone or {param, f"{param}[{index}]"} & IGNORED[solver]:
        np.testing.assert_array_equal(fresh, plain)
        with pytest.raises(ShiftError, match="only on CUDA" if on_cpu_alone else f"{solver} ignores"):
            Randomizer(Sim(solver, device=device).solver, shifts)
        return
    sim = Sim(solver, device=device, shifts=shifts)
    Randomizer(sim.solver, shifts).resample([1], state=sim.state)
    np.testing.assert_allclose(
        get_adapter(sim.solver).read(param, index, component="all" if np.ndim(value) else None)[1], value, rtol=1e-5
    )
    poses = sim.rollout()
    np.testing.assert_allclose(poses[:, 1], fresh[:, 1], atol=1e-5)
    assert np.abs(poses - plain)[:, 1].max() > 1e-4
    np.testing.assert_array_equal(poses[:, 0], plain[:, 0])


@pytest.mark.parametrize("solver", IGNORED)
def test_null_shifts_and_restore_change_no_bit(solver):
    sim = Sim(solver)
    adapter, before = get_adapter(sim.solver), arrays(sim.model)
    usable = [
        case
        for case in CASES
        if not {case[0], f"{case[0]}[{case[1]}]"} & (IGNORED[solver] | NEEDS_CUDA | {"body_kinematic"})
    ]
    for param, index, _ in usable:
        Randomizer(sim.solver, [shift("scale", param, index=index)]).resample()
    assert not differing(sim.model, before)
    for param, index, value in usable:
        randomizer = Randomizer(sim.solver, [shift("set", param, index=index, value=value)])
        randomizer.resample()
        assert differing(sim.model, before), param
        randomizer.restore()
        assert not differing(sim.model, before), param
        adapter.set_param(param, value, index)
        adapter.reset_all()
        assert not differing(sim.model, before), param
    np.testing.assert_array_equal(sim.rollout(), nominal(solver))


@pytest.mark.parametrize(
    ("param", "index", "value"), [case for case in CASES if case[0].startswith(("body", "geom_size"))]
)
def test_inverses_and_bounds_are_those_of_a_fresh_model(param, index, value):
    sim = Sim()
    Randomizer(sim.solver, [shift("set", param, index=index, value=value)]).resample([1])
    ours = arrays(sim.model)
    for name, fresh in arrays(build([robot(), edited(param, index, value)])).items():
        if name.startswith(("body_", "shape_", "joint_")) and name != "body_q":
            np.testing.assert_allclose(
                ours[name], fresh, rtol=1e-4, atol=1e-6 * np.abs(fresh).max(initial=0), err_msg=name
            )


@pytest.mark.parametrize(
    ("shifts", "message"),
    [
        ([shift("set", "ground_slope", value=0.1), shift("uniform", "gravity")], "would overwrite 'gravity'"),
        (
            [shift("uniform", param, index="all") for param in ("actuator_kp", "actuator_strength")],
            "would overwrite 'actuator_kp'",
        ),
        ([shift("uniform", "actuator_strength", index="elbow")], "has no drive"),
    ],
)
def test_a_slope_or_a_strength_that_would_be_wrong_is_refused(shifts, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(Sim().solver, shifts)


def test_mass_after_size_has_the_inertia_of_that_size():
    sim = Sim()
    inertia, mass = sim.model.body_inertia.numpy()[0].copy(), sim.model.body_mass.numpy()[0]
    shifts = [shift("set", "body_scale", index="box", value=2), shift("set", "body_mass_inertia", index="box", value=1)]
    Randomizer(sim.solver, shifts).resample()
    np.testing.assert_allclose(sim.model.body_inertia.numpy()[0], inertia * 4 / mass, rtol=1e-5)


SEVERAL = [
    shift("uniform", "body_mass_inertia", index="all"),
    shift("uniform", "geom_friction", index="all"),
    shift("uniform", "actuator_kp", index="shoulder"),
    shift("uniform", "gravity"),
]


@pytest.mark.parametrize("device", DEVICES)
def test_one_notification_and_then_a_partial_reset(device):
    sim, untouched = (Sim(builders=[robot()] * 3, device=device) for _ in range(2))
    randomizer, start = Randomizer(sim.solver, SEVERAL, seed=0), sim.poses()
    sim.rollout(10), untouched.rollout(10)
    calls = spy(sim.solver, "notify_model_changed", "reset")
    randomizer.resample(mask([0, 1, 0], device), state=sim.state)
    flags = (
        FLAGS.BODY_INERTIAL_PROPERTIES
        | FLAGS.SHAPE_PROPERTIES
        | FLAGS.JOINT_DOF_FORCE_PROPERTIES
        | FLAGS.MODEL_PROPERTIES
    )
    chosen = [False, True, False, False]
    assert calls == [("notify_model_changed", flags, chosen), ("reset", None, chosen)]
    np.testing.assert_array_equal(sim.poses()[1], start[1])
    poses = sim.rollout()
    np.testing.assert_array_equal(poses[:, ::2], untouched.rollout()[:, ::2])
    # No anchor or impulse of the first episode reaches into the second.
    fresh = Sim(builders=[robot()] * 3, device=device)
    Randomizer(fresh.solver, SEVERAL, seed=0).resample([1])
    np.testing.assert_array_equal(poses[:, 1], fresh.rollout()[:, 1])


def test_a_schedule_notifies_only_when_its_value_changes():
    sim = Sim()
    schedule = {"type": "step", "start": 1, "end": 2, "t1": 3}
    randomizer = Randomizer(sim.solver, [*SEVERAL, shift("scale", "dof_damping", index="elbow", schedule=schedule)])
    randomizer.resample()
    randomizer.step([0])
    calls, counts = spy(sim.solver, "notify_model_changed"), []
    for _ in range(6):
        randomizer.step()
        counts.append(len(calls))
    assert counts == [0, 0, 1, 2, 2, 2]
    assert [call[1:] for call in calls] == [
        (FLAGS.JOINT_DOF_FORCE_PROPERTIES, [world == 0, world == 1, False]) for world in (0, 1)
    ]
    np.testing.assert_allclose(get_adapter(sim.solver).read("dof_damping", "elbow"), 0.1, rtol=1e-6)


@pytest.mark.parametrize("solver", IGNORED)
def test_read_gives_what_the_solver_uses(solver):
    """This fails if Newton moves a private buffer, or stops keeping a copy of an array that we take it to keep."""
    sim = Sim(solver)
    adapter = get_adapter(sim.solver)
    for array, reader in private.READERS[adapter.backend._kind].items():
        assert reader(sim.solver, adapter.backend._store).shape[0] >= len(adapter.backend._store.nominal[array]) - 1, (
            array
        )
    cached = {"body_inv_mass" if solver == XPBD else "body_mass": ("body_mass", "lower")}
    if solver in (STEEL, MUJOCO):
        cached |= {"shape_material_mu": ("geom_friction", "floor"), "joint_damping": ("dof_damping", "elbow")}
    for name, address in cached.items():
        before, array = adapter.read(*address), getattr(sim.model, name)
        array.assign(array.numpy() * 2)
        np.testing.assert_array_equal(adapter.read(*address), before)
        sim.solver.notify_model_changed(sim.model.get_attribute_notify_flags(name))
        np.testing.assert_allclose(adapter.read(*address), before * (0.5 if solver == XPBD else 2), rtol=1e-6)


def test_steels_construction_is_still_told_by_the_same_attributes():
    sim = Sim()
    assert not any(
        has(sim.solver) for has in (private.has_angular_rows, private.has_load_pass, private.has_sparse_factors)
    )
    assert not private.prescribed_joints(sim.solver, get_adapter(sim.solver).backend._store).any()
    del sim.solver._shape_mu
    with pytest.raises(ShiftError, match="has no '_shape_mu' in this release of Newton"):
        get_adapter(sim.solver).read("geom_friction", "floor")


def test_a_failed_notification_leaves_model_and_solver_as_they_were():
    sim = Sim()
    randomizer, before, notify = Randomizer(sim.solver, SEVERAL), arrays(sim.model), sim.solver.notify_model_changed

    def interrupted(flags, **keywords):
        notify(flags, **keywords)
        sim.solver.notify_model_changed = notify
        raise KeyboardInterrupt

    sim.solver.notify_model_changed = interrupted
    with pytest.raises(KeyboardInterrupt):
        randomizer.resample()
    assert not differing(sim.model, before)
    np.testing.assert_array_equal(sim.rollout(), nominal(STEEL))


def test_a_write_follows_an_array_that_the_user_has_replaced():
    sim = Sim()
    randomizer = Randomizer(sim.solver, [shift("set", "dof_damping", index="elbow", value=0.25)])
    sim.model.joint_damping = wp.clone(sim.model.joint_damping)
    randomizer.resample()
    np.testing.assert_array_equal(get_adapter(sim.solver).read("dof_damping", "elbow"), 0.25)


def test_worlds_may_differ_in_nominals_and_in_layout():
    heavy = edited("body_mass_inertia", "lower", 2.0)
    longer = newton.ModelBuilder()
    longer.add_shape_sphere(longer.add_body(xform=at(0, 3, 1), label="pebble"), radius=0.1)
    longer.add_builder(heavy)
    sim = Sim(builders=[robot(), longer])
    masses = sim.model.body_mass.numpy().copy()
    Randomizer(sim.solver, [shift("scale", "body_mass", index="lower", factor=3)]).resample()
    np.testing.assert_allclose(sim.model.body_mass.numpy() / masses, [1, 1, 1, 3, 1, 1, 1, 1, 3], rtol=1e-6)
    with pytest.raises(ShiftError, match="addresses 4 in world 0 but 5 in world 1"):
        Randomizer(sim.solver, [shift("scale", "body_mass", index="all")])


def test_a_model_without_worlds_is_one_world():
    sim = Sim(builders=robot().finalize(device="cpu"))
    shifts = [shift("set", "gravity", value=-3.7), shift("set", "geom_friction", index="floor", value=1.2)]
    sim.rollout(3)
    Randomizer(sim.solver, shifts).resample(state=sim.state)
    builder = edited("gravity", None, -3.7)
    builder.shape_material_mu[0] = 1.2
    np.testing.assert_allclose(sim.rollout(), Sim(builders=builder.finalize(device="cpu")).rollout(), atol=1e-6)


@pytest.fixture(scope="module")
def humanoid():
    builder = newton.ModelBuilder()
    # Newton's importer does not know this solver.
    builder.add_mjcf((GYMNASIUM_ASSETS / "humanoid.xml").read_text().replace('solver="PGS"', ""))
    return get_adapter(newton.solvers.SolverFeatherstone(build([builder] * 2)))


@pytest.mark.parametrize(
    ("param", "index", "names"),
    [
        ("body_mass", 0, ["torso"]),
        ("body_mass", "*_shin", ["right_shin", "left_shin"]),
        ("geom_friction", ["floor", "body:left_foot"], ["floor", "left_foot"]),
        ("dof_damping", "right_hip_z", ["right_hip_z"]),
        ("dof_damping", "abdomen_z_abdomen_y", ["abdomen_z", "abdomen_y"]),
        ("joint_stiffness", ["tree:left_upper_arm", "!left_elbow"], ["left_shoulder1", "left_shoulder2"]),
        ("actuator_kp", "left_knee", ["left_knee"]),
    ],
)
def test_an_imported_robot_answers_to_its_mjcf_names(humanoid, param, index, names):
    assert list(humanoid.select(param, index).names) == names


def test_an_imported_robot_has_the_nominals_and_draws_of_mujoco(humanoid):
    import mujoco
    from mujoco.batch import Batch

    batch = Batch(mujoco.MjModel.from_xml_path(str(GYMNASIUM_ASSETS / "humanoid.xml")), 2)
    legs = ["right_hip_x", "right_hip_z", "left_hip_y", "left_knee"]
    for param, index in (("body_mass_inertia", "*_thigh"), ("dof_damping", legs), ("joint_limit_upper", legs)):
        for sim in (humanoid, batch):
            Randomizer(sim, [shift("uniform", param, index=index, per_entity=True)], seed=3).resample()
        np.testing.assert_allclose(humanoid.read(param, index), get_adapter(batch).read(param, index), rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("solver", IGNORED)
def test_a_push_acts_in_every_physics_step_that_it_lasts(solver, device):
    sim, plain = Sim(solver, device=device), nominal(solver, device)
    push = shift("push", body="ball", direction=[0, 0, 1], force=200, interval=100, duration=3, name="push")
    randomizer = Randomizer(sim.solver, [push])
    randomizer.resample([1], pins={"push": 1}, state=sim.state)
    for _ in range(6):
        randomizer.step()
        sim.step()
        assert not sim.next.body_f.numpy()[5].any() or solver == FEATHERSTONE
    mass = sim.model.body_mass.numpy()[5]
    assert sim.state.body_qd.numpy()[5, 2] == pytest.approx(-0.5 - 9.81 * 0.024 + 200 / mass * 0.012, abs=2e-3)
    np.testing.assert_array_equal(sim.poses()[0], plain[4, 0])


@pytest.mark.parametrize("device", DEVICES)
def test_a_torque_turns_its_body(device):
    sim = Sim(FEATHERSTONE, device=device)
    before = sim.state.body_qd.numpy()[5].copy()
    push = shift("push", body="ball", direction=[0, 0, 1], torque=0.5, interval=100, duration=3, name="push")
    randomizer = Randomizer(sim.solver, [push])
    randomizer.resample([1], pins={"push": 0}, state=sim.state)
    for _ in range(5):
        randomizer.step()
        sim.step()
    inertia = sim.model.body_inertia.numpy()[5][2, 2]
    assert sim.state.body_qd.numpy()[5, 5] - before[5] == pytest.approx(0.5 / inertia * 0.012, rel=0.02)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("solver", IGNORED)
def test_a_kick_and_state_noise_reach_only_their_world(solver, device):
    plain = nominal(solver, device)
    kick = shift("kick", body="ball", direction=[0, 1, 0], velocity=2, interval=100, name="kick")
    for shifts, pins in (([kick], {"kick": 1}), ([shift("gauss", target="transition", sigma=0.002)], None)):
        sim = Sim(solver, device=device)
        randomizer = Randomizer(sim.solver, shifts, seed=0)
        randomizer.resample([1], pins=pins, state=sim.state)
        for _ in range(3):
            randomizer.step()
            sim.step()
        np.testing.assert_array_equal(sim.poses()[0], plain[1, 0])
        change = (sim.poses() - plain[1])[1].reshape(4, 7)
        if pins:
            assert change[1, 1] == pytest.approx(2 * 0.008, abs=1e-5)
        else:
            assert 1e-4 < np.abs(change).max(axis=1).min() < np.abs(change).max() < 0.03
            np.testing.assert_allclose(np.linalg.norm(sim.poses().reshape(-1, 7)[:, 3:], axis=1), 1, atol=1e-5)


def test_a_kick_follows_the_frame_of_a_turned_robot():
    scene = newton.ModelBuilder()
    scene.add_world(robot())
    scene.add_world(robot(), xform=wp.transform((0, 0, 0), wp.quat_rpy(0.0, 0.0, 1.0)))
    model = scene.finalize(device="cpu")
    kicked, plain = Sim(builders=model), Sim(builders=model)
    randomizer = Randomizer(kicked.solver, [shift("kick", body="ball", direction=[1, 0, 0], interval=1)])
    randomizer.resample()
    randomizer.step()
    kicked.step(), plain.step()
    change = (kicked.state.body_qd.numpy() - plain.state.body_qd.numpy())[[1, 5], :3]
    np.testing.assert_allclose(change, [[1, 0, 0]] * 2, atol=1e-5)


def test_a_graph_from_before_the_build_is_reported():
    sim = Sim()
    sim.step()
    too_early = captured("cpu", sim.step)
    randomizer = Randomizer(sim.solver, [shift("push", body="ball")])
    randomizer.resample()
    with pytest.warns(ShiftWarning, match="captured before that, capture it again"):
        for _ in range(3):
            randomizer.step()
            too_early()
