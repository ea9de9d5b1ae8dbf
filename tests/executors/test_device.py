"""The engine as kernels: equal to the host's, fit to be captured, and clear about what is not."""

import json

import numpy as np
import pytest
from newton_scene import Sim, robot
from on_warp import DEVICES, captured, mask, wp
from support import noise, shift

from simshift import Randomizer, ShiftError
from simshift.adapters import get_adapter
from simshift.executors.warp import loop

pytestmark = pytest.mark.parametrize("device", DEVICES)

RAMP = {"type": "linear", "start": 0, "end": 1, "t0": 1, "t1": 6}
TRAINING = RAMP | {"clock": "training", "t1": 9}
MASS = {"param": "body_mass_inertia", "index": "all"}
DECLARED = {
    "uniform": shift("uniform", per_entity=True, **MASS),
    "loguniform": shift("loguniform", low=0.1, high=10, **MASS),
    "truncated": shift("gauss", sigma=2, per_entity=True, **MASS),
    "clipped": shift("gauss", sigma=0.3, clip=[0.9, 1.2], **MASS),
    "saturated": shift("gauss", "dof_damping", index="elbow", operation="add", sigma=1, saturate=True),
    "choice": shift("choice", values=[0.5, 1, 3], weights=[1, 0, 2], per_entity=True, **MASS),
    "buckets": shift("uniform", buckets=4, per_entity=True, **MASS),
    "rounded down": shift("uniform", buckets=4, rounding="down", per_entity=True, **MASS),
    "components": shift("uniform", "body_com", index="lower", operation="add", low=0, high=0.1, per_component=True),
    "set": shift("uniform", "gravity", operation="set", low=-12, high=-3),
    "own seed": shift("uniform", seed=5, **MASS),
    "once": shift("uniform", resample="once", **MASS),
    "held": shift("uniform", resample=5, **MASS),
    "ramp": shift("uniform", schedule=RAMP, **MASS),
    "training": shift("uniform", "gravity", operation="set", nominal=-5, low=-12, high=-3, schedule=TRAINING),
    "range": shift("loguniform", scheduled="range", schedule=TRAINING, **MASS),
    "sine": shift("scale", factor=2, schedule={"type": "sine", "start": 1, "end": 2, "period": 7}, **MASS),
    "step": shift(
        "translate", "body_com", index="box", offset=[0.01, 0, 0], schedule={"type": "step", "end": 2, "t1": 2}
    ),
    "push": shift("push", body="b*", force=50, interval=3, duration=2, schedule=RAMP),
    "kick": shift("kick", body="ball", velocity=0.5, interval=2),
    "noise": noise(sigma=0.001),
}
SEVERAL = [DECLARED[name] for name in ("ramp", "set", "push", "kick", "noise")]
EPISODES = ([1, 1, 1], [0, 1, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1])


def three(device):
    return Sim(builders=[robot()] * 3, device=device)


def history(sim, randomizer, begin, step):
    """The draws, the model and the poses at each step of several episodes."""
    rows, physics = [], captured(sim.device, sim.step)
    for worlds in EPISODES:
        begin(worlds)
        for _ in range(3):
            step()
            physics()
            fields = (
                getattr(sim.model, name).numpy() for name in ("body_mass", "body_com", "gravity", "joint_damping")
            )
            rows.append(np.concatenate([*randomizer.values.values(), *fields, sim.poses()], axis=None))
    return np.array(rows)


def eagerly(sim, randomizer):
    return history(
        sim, randomizer, lambda worlds: randomizer.resample(np.array(worlds, bool), state=sim.state), randomizer.step
    )


@pytest.mark.filterwarnings("ignore:.*become the nearest valid one")
@pytest.mark.parametrize("name", DECLARED)
def test_kernels_do_what_the_host_does(name, device, monkeypatch):
    on_device, on_host = three(device), three(device)
    ours = Randomizer(on_device.solver, [DECLARED[name]], seed=3)
    captured(device, ours.resample)
    monkeypatch.setattr(loop, "find_host_work", lambda *_: "the test wants the host")
    theirs = Randomizer(on_host.solver, [DECLARED[name]], seed=3)
    np.testing.assert_allclose(eagerly(on_device, ours), eagerly(on_host, theirs), rtol=1e-6, atol=1e-6)


def test_a_graph_draws_anew_at_each_launch(device):
    sim, eager, chosen = three(device), three(device), mask([0, 0, 0], device)
    randomizer = Randomizer(sim.solver, SEVERAL, seed=3)
    begin = captured(device, lambda: randomizer.resample(chosen, state=sim.state))
    step = captured(device, randomizer.step)
    assert np.isnan(randomizer.values["gravity"]).all()
    rows = history(sim, randomizer, lambda worlds: (chosen.assign(np.array(worlds, bool)), begin()), step)
    np.testing.assert_allclose(rows, eagerly(eager, Randomizer(eager.solver, SEVERAL, seed=3)), atol=1e-6)
    assert len(np.unique(rows[:, 1])) == 4


def test_a_reset_and_a_step_neither_allocate_nor_copy_to_the_host(device, monkeypatch):
    sim, chosen = three(device), mask([0, 1, 1], device)
    randomizer = Randomizer(sim.solver, SEVERAL, seed=3)

    def work():
        randomizer.resample(chosen, state=sim.state)
        randomizer.step()

    seen = []
    for method in ("_init_new", "numpy"):
        original = getattr(wp.array, method)
        spy = lambda *given, original=original, **more: (seen.append(original), original(*given, **more))[1]  # noqa: E731
        monkeypatch.setattr(wp.array, method, spy)
    captured(device, work)()
    assert not seen
    wp.zeros(1, device=device).numpy()
    assert len(seen) == 2


def test_a_torch_mask_and_newtons_longer_one(device):
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
    for worlds in (torch.tensor([False, True, False], device=device), mask([0, 1, 0, 1], device)):
        randomizer = Randomizer(three(device).solver, [DECLARED["set"]])
        randomizer.resample(worlds)
        assert np.isnan(randomizer.values["gravity"]).tolist() == [True, False, True]
    with pytest.raises(ShiftError, match=r"a mask must be a Warp array of 3 wp.bool.*got int32 of shape \(3,\)"):
        randomizer.resample(wp.zeros(3, dtype=wp.int32, device=device))


def in_capture(device, call):
    """The error is caught inside, for the capture to end in order."""
    with wp.ScopedDevice(device), wp.ScopedCapture(device=device), pytest.raises(ShiftError) as caught:
        call()
    assert "which a captured graph cannot do" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (shift("choice", "body_kinematic", index="box", operation="set", values=[0, 1]), "reads 'body_flags' on the"),
        (shift("uniform", "body_inertia_xyz", index="box", per_component=True), "are made valid on the host"),
        (shift("uniform", stack=True, name="more", **MASS), "'stack' is computed on the host"),
    ],
)
def test_a_shift_that_needs_the_host_is_refused_in_a_capture_and_works_outside(declared, message, device):
    sim = three(device)
    randomizer = Randomizer(sim.solver, [DECLARED["uniform"], declared], seed=0)
    text = in_capture(device, randomizer.resample)
    assert message in text
    assert "second Randomizer" in text
    assert all(np.isnan(values).all() for values in randomizer.values.values())
    randomizer.resample()
    assert np.ptp(get_adapter(sim.solver).read(declared.params["param"], "box"), axis=0).all()


def test_calls_that_need_the_host_are_refused_in_a_capture(device):
    sim = three(device)
    randomizer, adapter = Randomizer(sim.solver, [DECLARED["set"]]), get_adapter(sim.solver)
    for call, message in (
        (lambda: randomizer.resample([0]), "Pass a Warp array of booleans"),
        (lambda: randomizer.resample(seed=1), "a seed, pins or external samples"),
        (lambda: randomizer.resample(pins={"gravity": -3}), "a seed, pins or external samples"),
        (lambda: randomizer.values, "reading the draws"),
        (randomizer.restore, "restore"),
        (randomizer.state_dict, "state_dict"),
        (lambda: adapter.read("gravity"), "reads the simulator on the host"),
        (lambda: adapter.set_param("gravity", -3), "from the host"),
        (lambda: Randomizer(sim.solver, []), "building an adapter"),
    ):
        assert message in in_capture(device, call)


def test_a_graph_goes_on_from_a_seed_pins_and_a_loaded_state(device):
    sim, other = three(device), three(device)
    first, second = (Randomizer(own.solver, SEVERAL[:2], seed=3) for own in (sim, other))
    again, again_there = captured(device, first.resample), captured(device, second.resample)
    first.resample(seed=11, pins={"gravity": -4})
    np.testing.assert_array_equal(sim.model.gravity.numpy()[:3, 2], -4)
    first.step(), first.step(), first.step()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    np.testing.assert_array_equal(other.model.body_mass.numpy(), sim.model.body_mass.numpy())
    again(), again_there()
    np.testing.assert_array_equal(other.model.gravity.numpy(), sim.model.gravity.numpy())
    assert len({*first.values["gravity"], -4}) == 4
