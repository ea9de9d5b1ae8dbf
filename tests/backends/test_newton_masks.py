"""On Newton, a shift that something else masks is reported, and a shift disturbs nothing that it did not address."""

import numpy as np
import pytest
from newton_scene import FEATHERSTONE, MUJOCO, XPBD, Sim, build, newton, robot, row
from support import shift

from simshift import NoEffectWarning, Randomizer, ShiftWarning


def assert_reported_and_inert(solver, builder, declared, message):
    plain, sim = Sim(solver, [builder]), Sim(solver, [builder])
    with pytest.warns(NoEffectWarning, match=message):
        Randomizer(sim.solver, [declared]).resample()
    np.testing.assert_array_equal(sim.rollout(10), plain.rollout(10))


@pytest.mark.parametrize(("param", "index"), [("body_mass_inertia", "upper"), ("actuator_kp", "shoulder")])
def test_a_kinematic_body_feels_neither_its_mass_nor_its_drive(param, index):
    builder = robot()
    builder.body_flags[row(builder, "body", "upper")] = int(newton.BodyFlags.KINEMATIC)
    assert_reported_and_inert(FEATHERSTONE, builder, shift("scale", param, index=index, factor=2), "is kinematic")


def test_the_mass_of_a_body_that_a_shift_can_free_is_not_reported():
    builder = robot()
    builder.body_flags[row(builder, "body", "box")] = int(newton.BodyFlags.KINEMATIC)
    sim = Sim(FEATHERSTONE, [builder])
    shifts = [shift("scale", "body_mass", index="box", factor=2), shift("set", "body_kinematic", index="box", value=0)]
    with pytest.warns(ShiftWarning, match="do not capture it") as caught:
        Randomizer(sim.solver, shifts)
    assert NoEffectWarning not in [warning.category for warning in caught]


@pytest.mark.parametrize("param", ["actuator_kp", "joint_kp"])
def test_a_velocity_drive_of_solver_mujoco_has_no_stiffness(param):
    builder = robot()
    builder.joint_target_mode[row(builder, "dof", "shoulder")] = int(newton.JointTargetMode.VELOCITY)
    assert_reported_and_inert(MUJOCO, builder, shift("scale", param, index="shoulder", factor=2), "mode VELOCITY")


@pytest.mark.parametrize("array", ["body_inv_mass", "body_inv_inertia"])
def test_a_tiny_shift_of_mass_does_not_free_a_body_that_the_program_has_locked(array):
    def poses(shifts):
        model = build([robot()])
        inverses = getattr(model, array).numpy().copy()
        inverses[row(robot(), "body", "ball")] = 0
        getattr(model, array).assign(inverses)
        sim = Sim(XPBD, model)
        Randomizer(sim.solver, shifts).resample()
        return sim.rollout()

    np.testing.assert_allclose(
        poses([shift("scale", "body_mass_inertia", index="ball", factor=1.001)]), poses([]), atol=1e-3
    )
