"""What a Newton solver fixes when it is built is caught before any write, and `prepare` sees to it."""

import numpy as np
import pytest
from newton_scene import FEATHERSTONE, MUJOCO, STEEL, XPBD, Sim, at, build, edited, newton, robot
from on_warp import wp
from support import shift

from simshift import NoEffectWarning, Randomizer, ShiftError, ShiftWarning
from simshift.adapters import get_adapter
from simshift.newton import prepare

pytestmark = pytest.mark.filterwarnings("ignore:.*(version mismatch|rolling friction).*")


def setting(param, index, value):
    return [shift("set", param, index=index, value=value)]


def refused(sim, shifts, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(sim.solver, shifts)


@pytest.mark.parametrize(
    ("solver", "option", "shifts"),
    [
        (STEEL, "enable_joint_limits", setting("joint_limit_upper", "elbow", 0.05)),
        (STEEL, "enable_joint_velocity_limits", setting("dof_velocity_limit", "elbow", 1)),
        (STEEL, "enable_restitution", setting("geom_restitution", "ball_shape", 0.9)),
        (XPBD, "enable_restitution", setting("geom_restitution", "ball_shape", 0.9)),
    ],
)
def test_a_switch_that_is_off(solver, option, shifts):
    sim = Sim(solver, **{option: False})
    refused(sim, shifts, f"ignores it unless it is built with {option}=True. simshift.newton.prepare")
    with pytest.raises(ShiftError, match=option):
        get_adapter(sim.solver).set_param(*(shifts[0].params[key] for key in ("param", "value", "index")))
    assert prepare(sim.model, shifts, type(sim.solver)) == {option: True}


@pytest.mark.parametrize(
    ("shifts", "message"),
    [
        (setting("dof_frictionloss", "elbow", 0.5), "only on CUDA.*enable_joint_friction=True"),
        (setting("dof_friction_load", "elbow", 0.1), "only on CUDA.*load coefficient was nowhere positive"),
        (setting("geom_friction_spin", "ball_shape", 0.1), "only on CUDA.*built without rows for torsion"),
        (setting("geom_friction_roll", "lower_shape", 0.1), "only on single free bodies and the ground"),
        ([shift("scale", "geom_friction", index="all", component="all", factor=2)], "only on CUDA"),
    ],
)
def test_what_steel_has_only_on_cuda(shifts, message):
    sim = Sim()
    refused(sim, shifts, message)
    with pytest.raises(ShiftError, match="only on CUDA; finalize the model on a GPU, or use SolverMuJoCo"):
        prepare(sim.model, shifts)


def test_restitution_on_a_solver_with_sparse_factors():
    """Steel chooses them only on CUDA, so here its record of that choice is set by hand."""
    sim = Sim()
    sim.solver._sparse_mass_matrix_size = 2
    refused(sim, setting("geom_restitution", "floor", 0.5), "sparse factors.*above 0 before you build the solver")


def with_adhesion():
    """The attribute under the name that later releases of Steel give it. 1.9's physics does not read it."""
    builder = robot()
    builder.add_custom_attribute(
        newton.ModelBuilder.CustomAttribute(
            name="adhesion",
            namespace="steel",
            frequency=newton.Model.AttributeFrequency.SHAPE,
            dtype=wp.float32,
            default=0.0,
            notify_flags=newton.ModelFlags.SHAPE_PROPERTIES,
        )
    )
    return [builder] * 2


def test_adhesion_is_told_from_the_model():
    shifts = setting("geom_adhesion", "box_shape", 5)
    refused(Sim(), shifts, r"no 'geom_adhesion'; the installed Steel has no adhesion \(1.9 has none\)")
    refused(Sim(builders=with_adhesion()), shifts, "adhesion was nowhere positive when the solver was built")
    sim = Sim(builders=with_adhesion(), shifts=shifts)
    assert sim.model.steel.adhesion.numpy().any()
    assert get_adapter(sim.solver).get_nominal("geom_adhesion", "box_shape") == 0
    Randomizer(sim.solver, shifts).resample([1])
    np.testing.assert_allclose(sim.model.steel.adhesion.numpy()[[1, 6]], [0, 5], atol=1e-12)


def test_a_kinematic_body_that_cannot_become_dynamic():
    builders, shifts = [edited("body_kinematic", "ball", 1)] * 2, setting("body_kinematic", "ball", 0)
    refused(Sim(builders=builders), shifts, "kinematic when the solver was built, and cannot become dynamic")
    sim = Sim(builders=builders, shifts=shifts)
    randomizer = Randomizer(sim.solver, shifts)
    randomizer.restore()
    randomizer.resample([1])
    np.testing.assert_allclose(sim.rollout(), Sim(builders=[builders[0], robot()]).rollout(), atol=1e-5)
    refused(sim, setting("body_kinematic", "lower", 1), "only a root can be kinematic")


def test_a_friction_that_no_contact_has():
    builders, shifts = [robot(mode="SLIDING")] * 2, setting("geom_friction_spin", "ball_shape", 0.05)
    plain = Sim(XPBD, builders)
    refused(plain, shifts, "no shape's contacts have this friction; give the shape friction_mode=SLIDING_TORSIONAL")
    sim = Sim(XPBD, builders, shifts=shifts)
    Randomizer(sim.solver, shifts).resample([1])
    assert np.abs(np.diff(sim.rollout(), axis=1)).max() > 0.01


def test_a_drive_that_solver_mujoco_made_no_actuator_for():
    shifts = setting("actuator_kp", "elbow", 30)
    refused(Sim(MUJOCO), shifts, "no actuator for a joint without a target mode")
    sim = Sim(MUJOCO, shifts=shifts)
    Randomizer(sim.solver, shifts).resample([1])
    assert np.abs(np.diff(sim.rollout(), axis=1)).max() > 0.01


def shared_floor():
    scene = newton.ModelBuilder()
    scene.replicate(robot(floor=False), 2)
    scene.add_ground_plane(label="floor")
    return Sim(builders=scene.finalize(device="cpu"))


def test_a_floor_that_all_worlds_share():
    sim = shared_floor()
    refused(sim, setting("geom_friction", "floor", 2), r"'floor' is shared by all worlds.*robot.add_ground_plane\(\)")
    with pytest.warns(ShiftWarning, match="against 'floor' 0.4 to 0.6 acts as 0.7 to 0.8"):
        Randomizer(sim.solver, [shift("uniform", "geom_friction", index="all")]).resample()
    assert sim.model.shape_material_mu.numpy()[-1] == 1


def test_averaging_dilutes_a_floors_friction():
    sim, spread = Sim(), {"operation": "set", "low": 0.2, "high": 2.0}
    with pytest.warns(ShiftWarning, match="mean friction of its two shapes.* 0.2 to 2 acts as 0.35 to 1.25"):
        Randomizer(sim.solver, [shift("uniform", "geom_friction", index="floor", name="mu", **spread)]).resample(
            pins={"mu": 0.2}
        )
    both = Sim()
    Randomizer(both.solver, setting("geom_friction", ["floor", "b*_shape"], 0.35)).resample()
    np.testing.assert_allclose(sim.rollout(), both.rollout(), atol=1e-6)


def tiled():
    builder = robot()
    for x in (-0.3, 0.3):
        builder.add_shape_box(0, xform=at(x, 0, 0), hx=0.05, hy=0.05, hz=0.05, label=f"tile{x}")
    return [builder] * 2


def test_materials_for_each_shape_multiply_rows_and_overflow_is_reported(capfd):
    shifts = [shift("uniform", "geom_friction", index="all", per_entity=True)]
    options = {"free_body_constraint_max": 20, "warn_constraint_overflow": False}
    sim = Sim(builders=tiled(), **options)
    with pytest.warns(ShiftWarning, match="friction rows of its own, so per_entity multiplies them"):
        randomizer = Randomizer(sim.solver, shifts, seed=0)
    randomizer.resample([1])
    sim.rollout(3)
    randomizer.resample()
    assert not sim.solver.constraint_overflow.numpy().any()
    assert get_adapter(sim.solver).overflowed()[1]
    with pytest.warns(
        ShiftWarning, match="dropped contacts or constraint rows in the worlds.*free_body_constraint_max"
    ):
        assert randomizer.values
    Randomizer(sim.solver, [shift("uniform", "geom_friction", index="all", per_entity="body")])


@pytest.mark.parametrize(
    ("solver", "declared", "message"),
    [
        (STEEL, shift("scale", "actuator_force_limit", index="elbow", factor=0.5), "not control.joint_f"),
        (STEEL, shift("set", "joint_spring_ref", index="shoulder", value=1), "has no stiffness"),
        (STEEL, shift("scale", "joint_stiffness", index="shoulder", factor=2), "is 0, and so is any multiple"),
        (STEEL, shift("scale", "geom_size", index="floor", factor=2), "is a plane"),
        (STEEL, shift("set", "geom_size", index="ball_shape", component="z", value=1), "no such size"),
        (STEEL, shift("kick", body="ball", schedule={"type": "constant"}), "always 0"),
        (MUJOCO, shift("set", "geom_friction", index="floor", value=0.1), "takes the larger friction"),
    ],
)
def test_what_cannot_matter_gets_a_warning(solver, declared, message):
    sim = Sim(solver)
    with pytest.warns(NoEffectWarning, match=message):
        randomizer = Randomizer(sim.solver, [declared])
    randomizer.resample()
    np.testing.assert_array_equal(sim.rollout(), Sim(solver).rollout())


def test_a_multiple_of_no_limit_gets_a_warning():
    sim = Sim(builders=[edited("dof_velocity_limit", "elbow", 1e6)] * 2)
    with pytest.warns(NoEffectWarning, match="has no such limit.*operation: set"):
        Randomizer(sim.solver, [shift("uniform", "dof_velocity_limit", index="elbow")])


@pytest.mark.parametrize(
    ("shifts", "message"),
    [
        (setting("actuator_gear", 0, 2), "you turn actions into control.joint_f yourself"),
        (setting("wind", None, 2), "this simulator has no 'wind'"),
        (setting("body_mass", "lowre", 2), "Did you mean 'lower'"),
        (setting("dof_damping", 0, 2), "floats freely"),
        (setting("joint_limit_lower", "elbow", 2), "must be below 'joint_limit_upper'"),
        (
            [
                *setting("body_inertia", "ball", 0.03),
                shift("scale", "body_inertia", index="ball", component="y", factor=0.5),
            ],
            "triangle",
        ),
        ([shift("kick", body="lower")], "neither floats nor slides"),
        ([shift("push", body="torso")], "params.body: unknown body 'torso'"),
        ([shift("substep", target="latency")], "choose the number of its steps yourself"),
    ],
)
def test_bad_shifts(shifts, message):
    refused(Sim(), shifts, message)


def test_bad_arguments():
    sim = Sim(FEATHERSTONE)
    for call, message in (
        (lambda: Randomizer(sim.model, []), "pass the solver, not its model"),
        (lambda: Randomizer(sim.solver, [], data=sim.state), r"use resample\(state=...\)"),
        (lambda: Randomizer(sim.solver, []).resample(state=sim.control), "state must be a newton.State of this model"),
        (lambda: Randomizer(newton.solvers.SolverSemiImplicit(sim.model), []), "does not know which parameters"),
        (lambda: prepare(robot(), []), "expected the newton.Model"),
        (lambda: prepare(build([robot()]), [], sim.solver), "Use one of the classes"),
    ):
        with pytest.raises(ShiftError, match=message):
            call()
