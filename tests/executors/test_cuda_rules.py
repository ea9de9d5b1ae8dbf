"""The rules of `cuda_rules` catch what they should, and simshift keeps them. Every test here runs under them."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest
from newton_scene import FEATHERSTONE, MUJOCO, STEEL, XPBD, Sim, at, edited, newton, robot
from on_warp import captured, mask, wp
from support import GYMNASIUM_ASSETS, hopper, noise, shift

from simshift import ExternalSamples, Randomizer, ShiftError, ShiftWarning
from simshift.adapters import get_adapter
from simshift.backends.newton import private
from simshift.executors.warp import loop
from simshift.newton import prepare

mjw = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")

from cuda_rules import CudaRuleError  # noqa: E402
from test_mujoco_warp import Sim as WarpSim  # noqa: E402

RAMP = {"type": "linear", "start": 1, "end": 2, "t1": 4}
FRICTION = [shift("uniform", "geom_friction", index="all")]


def as_simshift(source, **names):
    """Run a statement as if it stood in one of simshift's modules."""
    exec(source, {"__name__": "simshift.faulty", "wp": wp, "np": np, **names})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("array.numpy()", "reads an array on the host"),
        ("array.list()", "reads an array on the host"),
        ("array.assign(np.ones(2, np.int32))", "uploads host data"),
        ("wp.zeros(2, device='cpu')", "allocates"),
        ("wp.clone(array)", "allocates"),
        ("wp.synchronize_device('cpu')", "synchronises"),
        ("np.asarray(array)", "would lie on the GPU"),
        ("wp.launch(None, 1, [array])", "on the default device"),
        ("wp.capture_if(array, allocate)", "allocates in a conditional node"),
    ],
)
def test_the_rules_catch_what_a_capture_cannot_do(source, message):
    array = wp.ones(2, dtype=wp.int32, device="cpu")
    with pytest.raises(CudaRuleError, match=message):
        captured("cpu", lambda: as_simshift(source, array=array, allocate=lambda: wp.zeros(1, device="cpu")))


def test_the_rules_keep_writes_to_a_host_copy_from_the_array():
    array = wp.zeros(1, device="cpu")
    as_simshift("array.numpy()[0] = 1", array=array)
    assert array.numpy()[0] == 0


def with_kinematic_and_floating_parts(builder):
    """Add the two things for which Featherstone keeps arrays that it replaces at a notification."""
    builder.add_body(xform=at(0, 3, 1), is_kinematic=True, mass=1.0, inertia=wp.mat33(np.eye(3)), label="table")
    first, second = (builder.add_link(mass=1.0, inertia=wp.mat33(np.eye(3))) for _ in range(2))
    joints = [builder.add_joint_revolute(-1, first), builder.add_joint_free(parent=first, child=second)]
    builder.add_articulation(joints)
    return builder


def test_a_captured_featherstone_step_follows_the_armature(monkeypatch):
    def poses(builder, shifts):
        sim = Sim(FEATHERSTONE, [with_kinematic_and_floating_parts(builder)])
        randomizer = Randomizer(sim.solver, shifts)
        sim.step()
        step = captured("cpu", sim.step)
        randomizer.resample(state=sim.state)
        for _ in range(10):
            step()
        return sim.poses()

    shifts = [shift("set", "dof_armature", index="elbow", value=0.1)]
    afresh = poses(edited("dof_armature", "elbow", 0.1), [])
    np.testing.assert_allclose(poses(robot(), shifts), afresh, atol=1e-6)
    assert np.abs(poses(robot(), []) - afresh).max() > 1e-3
    monkeypatch.setattr(private, "arrays_kept_in_place", lambda *_: nullcontext())
    with pytest.raises(CudaRuleError, match="holds SolverFeatherstone.*replaced"):
        poses(robot(), shifts)


def ants():
    """Two branched robots without restitution, for which Steel chooses sparse factors on CUDA."""
    ant = newton.ModelBuilder()
    ant.add_mjcf(str(GYMNASIUM_ASSETS / "ant.xml"))
    ant.joint_q[2] = 0.3
    scene = newton.ModelBuilder()
    scene.replicate(ant, 2)
    return scene.finalize(device="cpu")


def test_friction_can_be_captured_on_steels_sparse_factors():
    plain = {"enable_joint_velocity_limits": False}
    prepared, by_hand = Sim(STEEL, ants(), shifts=FRICTION, **plain), Sim(STEEL, ants(), **plain)
    assert private.has_sparse_factors(prepared.solver)
    captured("cpu", Randomizer(prepared.solver, FRICTION, seed=0).resample)()
    assert np.ptp(get_adapter(prepared.solver).read("geom_friction", "floor")) > 0
    randomizer = Randomizer(by_hand.solver, FRICTION, seed=0)
    with pytest.raises(ShiftError, match="reads 'shape_material_mu' on the host.*enable_restitution=False"):
        captured("cpu", randomizer.resample)
    randomizer.resample()
    np.testing.assert_array_equal(prepared.rollout(), by_hand.rollout())


def test_restitution_stays_on_where_a_shape_or_a_shift_has_any():
    bouncy = [*FRICTION, shift("uniform", "geom_restitution", index="all", operation="set", low=0.1, high=0.5)]
    assert prepare(Sim().model, FRICTION) == prepare(ants(), [shift("uniform", "gravity")]) == {}
    sim = Sim(STEEL, ants(), shifts=bouncy, enable_joint_velocity_limits=False)
    captured("cpu", Randomizer(sim.solver, bouncy).resample)()
    assert sim.solver.enable_restitution
    assert get_adapter(sim.solver).read("geom_restitution", "floor").min() >= 0.1


def opened(name):
    """Return a simulator, its adapter, and the name of a body that floats or slides."""
    if name == "MuJoCo Warp":
        sim = WarpSim(hopper(), 4)
        return sim, sim.adapter(), "torso"
    sim = Sim(name)
    return sim, get_adapter(sim.solver), "box"


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning", "ignore:.*version mismatch")
@pytest.mark.parametrize("name", [STEEL, FEATHERSTONE, XPBD, MUJOCO, "MuJoCo Warp"])
def test_a_whole_loop_in_one_graph_equals_the_eager_loop(name):
    def run(as_graph):
        sim, adapter, body = opened(name)
        shifts = [
            shift("scale", "body_mass_inertia", index=body, schedule=RAMP),
            shift("scale", "geom_friction", index="all", schedule=RAMP),
            shift("uniform", "gravity"),
            shift("push", body=body, interval=2, duration=1),
            shift("kick", body=body, velocity=0.1, interval=2),
            noise(sigma=1e-4),
        ]
        randomizer, done = Randomizer(adapter, shifts, seed=0), mask([1] + [0] * (adapter.num_worlds - 1))
        state = getattr(sim, "state", None)

        def work():
            randomizer.step()
            sim.step()
            randomizer.resample(done, state=state)

        randomizer.resample(state=state)
        work()
        launch = captured("cpu", work) if as_graph else work
        for _ in range(3):
            launch()
        return sim.poses() if state else sim.data.qpos.numpy()

    np.testing.assert_allclose(run(as_graph=True), run(as_graph=False), atol=1e-5)


@pytest.mark.parametrize("name", [STEEL, "MuJoCo Warp"])
def test_every_call_in_a_capture_is_refused_or_keeps_the_rules(name):
    _, adapter, body = opened(name)
    randomizer = Randomizer(adapter, [shift("uniform", "gravity")])
    external = Randomizer(adapter, [shift("uniform", "body_mass", index=body)])
    ExternalSamples(external).use(lambda: [1.1])
    randomizer.resample()
    refused = [
        adapter.overflowed,
        adapter.take_overflows,
        adapter.reset_all,
        external.resample,
        lambda: adapter.read("body_mass", body),
        lambda: adapter.set_param("body_mass", 2.0, body),
        lambda: adapter.apply("body_mass", factor=2.0, index=body),
        lambda: adapter.apply_force(body, np.ones(3)),
        lambda: adapter.inject_state_noise(np.random.default_rng(0), 0.1, 0.1),
        lambda: randomizer.load_state_dict({}),
        lambda: randomizer.step([0]),
        lambda: Randomizer(adapter, []),
        lambda: Randomizer(adapter, [shift("push", body=body)]),
    ]
    for call in refused:
        with pytest.raises(ShiftError, match="which a captured graph cannot do"):
            captured("cpu", call)
    for call in (adapter.list_params, lambda: adapter.get_nominal("body_mass", body), randomizer.after_reset):
        with suppress(ShiftError):
            captured("cpu", call)


@pytest.mark.parametrize("needs_host", [False, True])
def test_worlds_and_pins_may_be_tensors_that_are_not_on_the_host(needs_host, monkeypatch):
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")

    def off_the_host(values):
        """A tensor on the device `meta` refuses NumPy as one on CUDA does. Only `cpu()` gives its values."""
        tensor = torch.tensor(values, device="meta")
        tensor.detach, tensor.cpu = lambda: tensor, lambda: torch.tensor(values)
        return tensor

    if needs_host:
        monkeypatch.setattr(loop, "find_host_work", lambda *_: "the test wants the host")
    for worlds in ([1], [False, True], [False, True, False]):
        randomizer = Randomizer(Sim().solver, [shift("uniform", "gravity")])
        randomizer.resample(off_the_host(worlds))
        randomizer.step(off_the_host(worlds))
        assert np.isnan(randomizer.values["gravity"]).tolist() == [True, False]
        with pytest.raises(ShiftError, match="such a tensor on this device"):
            captured("cpu", lambda: randomizer.resample(off_the_host(worlds)))  # noqa: B023
    randomizer.resample(pins={"gravity": off_the_host([0.5, 2.0])})
    assert randomizer.values["gravity"].tolist() == [0.5, 2.0]


@pytest.mark.parametrize(("param", "index"), [("dof_damping", "leg_joint"), ("body_mass", "foot"), ("viscosity", None)])
def test_a_write_that_outdates_a_graph_of_mujoco_warp_says_so(param, index):
    sim = WarpSim(hopper(), 4)
    randomizer = Randomizer(sim.adapter(), [shift("uniform", "gravity")])
    graph = captured("cpu", lambda: (randomizer.resample(), sim.step()))
    sim.adapter().set_param("gravity", -3)
    graph()
    with pytest.warns(ShiftWarning, match="graphs captured so far do not see. Capture them again"):
        sim.adapter().set_param(param, 2.0, index)
