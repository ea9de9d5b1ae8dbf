"""IsaacGymEnvs' files, external samples and ADR on Newton and MuJoCo Warp."""

import re
import warnings

import mujoco
import numpy as np
import pytest
from newton_scene import Sim, build, newton, robot
from support import hopper, shared_file, shift

from simshift import ADR, ExternalSamples, Randomizer, ShiftError, ShiftWarning, load_shifts
from simshift.adapters import MujocoWarpAdapter, get_adapter
from simshift.backends.mujoco.versions import Batch

mjw = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")

WORLDS = 4


def on_warp(original, worlds=WORLDS):
    return MujocoWarpAdapter(mjw.put_model(original), mjw.make_data(original, nworld=worlds), mj_model=original)


def isaac(name):
    with pytest.warns(ShiftWarning):
        shifts = load_shifts(shared_file(f"isaacgym/{name}.yaml"), unsupported="skip")
    return shifts, shared_file(f"isaacgym/mjcf/nv_{name.lower()}.xml")


def resampled(sim, shifts):
    """The second episode: by then the files' schedules have begun."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShiftWarning)
        randomizer = Randomizer(sim, shifts, seed=0)
    randomizer.resample()
    for _ in range(601):
        randomizer.step()
    randomizer.resample()
    return randomizer


@pytest.mark.parametrize("name", ["Ant", "Humanoid"])
def test_a_file_gives_mujoco_warp_the_model_of_c_mujoco(name):
    shifts, mjcf = isaac(name)
    # The humanoid names a material that it does not define.
    original = mujoco.MjModel.from_xml_string(re.sub(r'material="(grid|self)"', "", mjcf.read_text()))
    adapter, batch = on_warp(original), Batch(original, WORLDS)
    resampled(adapter, shifts), resampled(batch, shifts)
    for param in ("body_mass", "dof_damping", "joint_stiffness", "geom_friction"):
        np.testing.assert_allclose(adapter.read(param, "all"), get_adapter(batch).read(param, "all"), rtol=1e-6)
    assert np.ptp(adapter.read("dof_damping", "all"), axis=0).any()


@pytest.mark.parametrize("name", ["Ant", "Humanoid"])
def test_a_file_runs_on_steel(name):
    shifts, mjcf = isaac(name)
    builder = newton.ModelBuilder()
    builder.add_mjcf(str(mjcf))
    model = build([builder] * 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShiftWarning)
        sim, plain = Sim(builders=model, shifts=shifts), Sim(builders=build([builder] * 2))
    resampled(sim.solver, shifts)
    assert np.ptp(get_adapter(sim.solver).read("dof_damping", "all"), axis=0).any()
    poses = sim.rollout()
    assert np.isfinite(poses).all()
    assert np.abs(poses - plain.rollout()).max(axis=(0, 2)).min() > 1e-5


def test_all_that_a_solver_lacks_is_listed_at_once():
    with pytest.warns(ShiftWarning):
        shifts = load_shifts(shared_file("isaacgym/Ant.yaml"))
    builder = newton.ModelBuilder()
    builder.add_mjcf(str(shared_file("isaacgym/mjcf/nv_ant.xml")))
    with pytest.raises(ShiftError, match=r"(?s)cannot express 3 shifts.*observations.*actions.*color.*skip"):
        Randomizer(newton.solvers.SolverSteel(build([builder])), shifts)


@pytest.fixture(params=["newton", "mujoco_warp"])
def subject(request):
    """An adapter with 16 worlds, and one of its bodies."""
    if request.param == "newton":
        return get_adapter(Sim(builders=[robot()] * 16).solver), "lower"
    return on_warp(hopper(), 16), "foot"


def test_external_samples(subject):
    adapter, body = subject
    nominal = adapter.read("body_mass", body)
    randomizer = Randomizer(adapter, [shift("uniform", "body_mass_inertia", index=body), shift("uniform", "gravity")])
    factors = iter(np.linspace(0.8, 1.2, 16))
    ExternalSamples(randomizer).use(lambda: [next(factors)] * 2)
    randomizer.resample()
    np.testing.assert_allclose(adapter.read("body_mass", body) / nominal, np.linspace(0.8, 1.2, 16), rtol=1e-6)
    np.testing.assert_allclose(adapter.read("gravity") / -9.81, np.linspace(0.8, 1.2, 16), rtol=1e-6)


def test_adr_finds_the_solvable_range(subject):
    adapter, body = subject
    nominal = adapter.read("body_mass", body)
    adr = ADR(
        [shift("uniform", "body_mass_inertia", index=body, name="mass")],
        {"mass": {"init_range": [1, 1], "limits": [0.5, 3], "delta": 0.1}},
        thresholds=(0.3, 0.7),
        queue_length=2,
        seed=0,
    )
    randomizer = adr.randomizer(adapter)
    for _ in range(40):
        randomizer.resample()
        adr.report(np.arange(16), adapter.read("body_mass", body) / nominal < 1.55)
    low, high = adr.ranges["mass"]
    assert low == pytest.approx(0.5)
    assert 1.45 < high < 1.65
