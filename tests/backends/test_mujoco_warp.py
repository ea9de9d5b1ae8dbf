"""MuJoCo Warp against C MuJoCo: the same draws, the same constants and the same motion."""

import numpy as np
import pytest
from on_warp import DEVICES, captured, mask, wp
from support import WORKSHOP, hopper, noise, shift, workshop, world
from test_oracle import CASES, compiled_twice

from simshift import Randomizer, ShiftError, ShiftWarning
from simshift.adapters import MujocoWarpAdapter
from simshift.backends.mujoco.versions import Batch

mjw = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")

STEPS = 40
SEVERAL = [
    shift("uniform", "body_mass_inertia", index="all", per_entity=True, name="mass"),
    shift("loguniform", "geom_friction", index="all", name="friction"),
    shift("gauss", "actuator_gear", index="all", sigma=0.1, per_entity=True, name="gear"),
    shift("choice", "dof_damping", index="*_joint", values=[0.5, 2], name="damping"),
    shift("uniform", "gravity", name="gravity"),
]


class Sim:
    def __init__(self, original, worlds=2, device="cpu", **sizes):
        self.original, self.device = original, device
        with wp.ScopedDevice(device):
            self.model = mjw.put_model(original)
            self.data = mjw.make_data(original, nworld=worlds, **{"nconmax": 40, "njmax": 200} | sizes)

    def adapter(self):
        return MujocoWarpAdapter(self.model, self.data, mj_model=self.original)

    def step(self):
        with wp.ScopedDevice(self.device):
            mjw.step(self.model, self.data)

    def rollout(self, before_step=lambda: None, steps=STEPS, end=1):
        with wp.ScopedDevice(self.device):
            mjw.reset_data(self.model, self.data)
        for name, value in start(self.original, end).items():
            getattr(self.data, name).assign(np.tile(value.astype(np.float32), (self.data.nworld, 1)))
        step = captured(self.device, self.step)
        for _ in range(steps):
            before_step()
            step()
        return self.data.qpos.numpy().copy()

    def arrays(self):
        fields = vars(self.model) | {f"opt.{name}": value for name, value in vars(self.model.opt).items()}
        return {name: value.numpy().copy() for name, value in fields.items() if isinstance(value, wp.array)}

    def differing(self, before):
        """A field may have got a row for each world since."""
        return [name for name, value in self.arrays().items() if (value != before[name]).any()]


def start(model, end=1):
    return {"qvel": np.random.default_rng(0).normal(0, 0.5, model.nv), "ctrl": model.actuator_ctrlrange[:, end]}


def in_c(batch, before_step=lambda: None):
    for name, value in start(batch.model).items():
        batch.bind(name)[:] = value
    for _ in range(STEPS):
        before_step()
        batch.step()
    return batch.bind("qpos").copy()


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("param", "entity", "value"), CASES["workshop"], ids=lambda part: str(part)[:20])
@pytest.mark.exhaustive(every=3)
def test_a_redrawn_world_moves_as_a_fresh_model_does(param, entity, value, device):
    nominal, value, fresh = compiled_twice(WORKSHOP, param, entity, value)
    shifts, sim = [shift("set", param, index=entity, value=value)], Sim(nominal, device=device)
    if (param, entity) == ("actuator_force_limit", 0):
        with pytest.raises(ShiftError, match="limited in all worlds or in none; give 'shoulder' a forcerange"):
            Randomizer(sim.adapter(), shifts)
        return
    before, randomizer = sim.arrays(), Randomizer(sim.adapter(), shifts)
    randomizer.resample(mask([0, 1], device))
    np.testing.assert_allclose(sim.adapter().read(param, entity)[1], value, rtol=1e-5, atol=1e-7)
    ours, built_afresh = sim.arrays(), Sim(fresh, device=device)
    turns_axes = param in ("geom_mass", "geom_density", "body_pseudo_inertia")
    # MuJoCo Warp reads only the meshes' own part of the bounding boxes.
    unlike = {"bvh_aabb", *(("body_iquat", "body_inertia") if turns_axes else ())}
    for name, expected in built_afresh.arrays().items():
        if expected.dtype.kind == "f" and expected.size and name not in unlike:
            assert np.allclose(ours[name][-len(expected) :], expected, rtol=1e-3, atol=1e-5), name
    drive = {"steps": 120, "end": 0 if param.endswith("lower") else 1}
    positions, plain = sim.rollout(**drive), Sim(nominal, device=device).rollout(**drive)
    np.testing.assert_allclose(positions[1], built_afresh.rollout(**drive)[1], atol=1e-4)
    assert np.abs(positions[1] - plain[1]).max() > 1e-6
    # CUDA's sums come in no fixed order.
    np.testing.assert_allclose(positions[0], plain[0], rtol=0, atol=0 if device == "cpu" else 1e-5)
    randomizer.restore()
    assert not [name for name in sim.differing(before) if not np.allclose(sim.arrays()[name], before[name], 1e-4)]


@pytest.mark.parametrize("device", DEVICES)
def test_draws_and_motion_are_those_of_c_mujoco(device):
    original = hopper()
    sim, batch = Sim(original, 4, device), Batch(original, 4)
    ours, theirs = Randomizer(sim.model, SEVERAL, seed=7, data=sim.data), Randomizer(batch, SEVERAL, seed=7)
    for worlds in (None, [1, 3], [3]):
        ours.resample(worlds), theirs.resample(worlds)
    for label, values in theirs.values.items():
        np.testing.assert_allclose(ours.values[label], values, rtol=1e-12)
    for field in ("body_mass", "body_inertia", "geom_friction", "actuator_gear", "body_invweight0", "dof_invweight0"):
        expected = [getattr(batch.get_model(world), field) for world in range(4)]
        np.testing.assert_allclose(getattr(sim.model, field).numpy(), expected, rtol=1e-4 if "0" in field else 1e-7)
    positions = in_c(batch)
    np.testing.assert_allclose(sim.rollout(), positions, atol=1e-4)
    assert np.ptp(positions, axis=0).max() > 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "declared",
    [
        shift("push", body="torso", force=300, interval=10, duration=4),
        shift("kick", body="torso", velocity=1, interval=10),
        noise(sigma=0.002),
        shift("scale", "body_mass_inertia", index="foot", schedule={"type": "linear", "start": 1, "end": 3, "t1": 20}),
    ],
    ids=["push", "kick", "noise", "schedule"],
)
def test_what_acts_during_an_episode_does_as_on_c_mujoco(declared, device):
    original = hopper()
    sim, batch = Sim(original, 4, device), Batch(original, 4)
    ours, theirs = Randomizer(sim.adapter(), [declared], seed=1), Randomizer(batch, [declared], seed=1)
    ours.resample([0, 2, 3]), theirs.resample([0, 2, 3])
    positions, plain = sim.rollout(captured(device, ours.step)), Sim(original, 4, device).rollout()
    np.testing.assert_allclose(positions, in_c(batch, theirs.step), atol=1e-4)
    assert (np.abs(positions - plain).max(axis=1) > 1e-3).tolist() == [True, False, True, True]


def test_a_push_adds_to_a_force_of_the_users_own():
    sim = Sim(hopper(), 4)
    push = shift("push", body="torso", direction=[1, 0, 0], force=10, interval=100, duration=2, name="push")
    randomizer = Randomizer(sim.adapter(), [push])
    randomizer.resample(pins={"push": 0})
    sim.data.xfrc_applied.numpy()[:, 1, 0] = 3
    seen = []
    for _ in range(4):
        randomizer.step()
        seen.append(sim.data.xfrc_applied.numpy()[0, 1, 0])
    assert seen == [13, 13, 3, 3]


def test_null_shifts_change_no_bit_and_constants_are_refreshed_once(monkeypatch):
    sim, calls, set_const = Sim(hopper(), 4), [], mjw.set_const
    before = sim.arrays()
    monkeypatch.setattr(mjw, "set_const", lambda *given, **more: calls.append(set_const(*given, **more)))
    names = ("body_mass_inertia", "dof_armature", "actuator_gear", "geom_friction")
    Randomizer(sim.adapter(), [shift("scale", name, index="all") for name in names]).resample()
    assert len(calls) == 1
    assert not sim.differing(before)
    np.testing.assert_array_equal(sim.rollout(), Sim(hopper(), 4).rollout())
    Randomizer(sim.adapter(), [shift("uniform", "geom_friction", index="all")]).resample()
    assert len(calls) == 1


@pytest.mark.parametrize(("param", "value"), [("viscosity", 20.0), ("air_density", 5000.0)])
def test_a_force_that_put_model_left_out_is_switched_on(param, value):
    original, shifts = hopper(), [shift("set", param, value=value)]
    sim, batch = Sim(original, 4), Batch(original, 4)
    Randomizer(sim.adapter(), shifts).resample([1]), Randomizer(batch, shifts).resample([1])
    positions = sim.rollout()
    np.testing.assert_allclose(positions, in_c(batch), atol=1e-4)
    assert np.abs(positions[1] - positions[0]).max() > 1e-3


def test_a_failed_refresh_leaves_the_model_as_it_was(monkeypatch):
    sim, set_const = Sim(hopper(), 4), mjw.set_const
    before, randomizer = sim.arrays(), Randomizer(sim.adapter(), SEVERAL)

    def interrupted(*given, **more):
        set_const(*given, **more)
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(mjw, "set_const", interrupted)
    with pytest.raises(KeyboardInterrupt):
        randomizer.resample([1])
    assert not sim.differing(before)


def test_overflow_is_reported():
    sim = Sim(workshop(), njmax=8)
    randomizer = Randomizer(sim.adapter(), [shift("uniform", "gravity")])
    randomizer.resample()
    sim.rollout()
    with pytest.warns(ShiftWarning, match="dropped contacts or constraint rows.*larger nconmax and njmax"):
        assert randomizer.values


@pytest.mark.parametrize(
    ("shifts", "message"),
    [
        ([shift("translate", "geom_pos", index="floor", offset=[0, 0, 0.1])], "places 'floor' only once"),
        ([shift("substep", target="latency")], "all worlds of MuJoCo Warp step together"),
    ],
)
def test_what_mujoco_warp_would_not_see_is_refused(shifts, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(Sim(hopper()).adapter(), shifts)


@pytest.mark.parametrize("edited_first", [True, False])
def test_a_refresh_keeps_the_equality_that_the_task_has_set_and_renews_the_others(edited_first):
    def linked(height):
        bodies = f'<body name="a" pos="0 0 {height}"/><body name="b" pos="1 0 0"/><body name="c" pos="2 0 0"/>'
        bodies = bodies.replace("/>", '><freejoint/><geom size="0.1"/></body>')
        return world(
            bodies, '<equality><weld body1="a" body2="b"/><connect body1="a" body2="c" anchor="0 0 0"/></equality>'
        )

    def remove_the_welds_offset():
        rows = sim.model.eq_data.numpy().copy()
        rows[:, 0, 3:6] = 0
        sim.model.eq_data.assign(rows)

    sim = Sim(linked(1))
    if edited_first:
        remove_the_welds_offset()
    shifts = [shift("scale", "body_mass", index="c", factor=1.001)]
    randomizer = Randomizer(sim.adapter(), shifts)
    if not edited_first:
        remove_the_welds_offset()
    for height in (2, 3):
        # The connect's second anchor follows from where its bodies start.
        starts = sim.model.qpos0.numpy().copy()
        starts[:, 2] = height
        sim.model.qpos0.assign(starts)
        randomizer.restore()
        randomizer.resample()
        rows = sim.model.eq_data.numpy()
        assert not rows[:, 0, 3:6].any()
        np.testing.assert_allclose(rows[1, 1, :6], linked(height).eq_data[1, :6], atol=1e-6)


def test_bad_arguments():
    sim = Sim(hopper())
    with pytest.raises(ShiftError, match="needs its data"):
        Randomizer(sim.model, [])
    sim.adapter()
    with pytest.raises(ShiftError, match="those of another Data"):
        Randomizer(sim.model, [], data=Sim(hopper()).data)


@pytest.mark.parametrize("device", DEVICES)
def test_a_captured_position_gain_takes_its_damping_ratio_along(device):
    servo = '<actuator><position joint="j" kp="{}" dampratio="0.7"/></actuator>'
    nominal, fresh = (world('<body><joint name="j"/><geom size="0.1"/></body>', servo.format(kp)) for kp in (90, 270))
    sim = Sim(nominal, device=device)
    captured(device, Randomizer(sim.adapter(), [shift("scale", "actuator_kp", factor=3)]).resample)()
    np.testing.assert_allclose(sim.model.actuator_biasprm.numpy()[1], fresh.actuator_biasprm, rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_strength_and_slope_reach_the_arrays_and_a_delay_is_refused(device):
    sim = Sim(hopper(), device=device)
    shifts = [shift("uniform", "actuator_strength", index="all", low=0.4, high=0.6, name="strength")]
    shifts += [shift("uniform", "ground_slope", operation="add", low=0.1, high=0.3, name="slope")]
    randomizer = Randomizer(sim.adapter(), shifts, seed=0)
    for _ in range(2):
        randomizer.resample()
    positions = sim.rollout()
    for index, (strength, slope) in enumerate(
        zip(randomizer.values["strength"], randomizer.values["slope"], strict=True)
    ):
        fresh = hopper()
        fresh.actuator_gainprm[:, 0] *= strength
        fresh.opt.gravity = -9.81 * np.array([np.sin(slope), 0, np.cos(slope)])
        np.testing.assert_allclose(positions[index], Sim(fresh, device=device).rollout()[0], atol=1e-4)
    with pytest.raises(ShiftError, match="the attribute nsample"):
        Randomizer(sim.adapter(), [shift("set", "actuator_delay", index="all", value=0.01)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "declared",
    [
        shift("beta", "gravity", low=2, high=4, alpha=2, beta=5),
        shift("uniform", "body_mass", index=["thigh", "foot"], low=[0.5, 2], high=[0.6, 3]),
        shift("uniform", "joint_zero", index="all", operation="add", low=-0.2, high=0.2, per_entity=True),
        shift("uniform", "body_quat", index="leg", component="pitch", operation="add", low=0.1, high=0.2),
        shift("push", body="torso", torque=[20, 60], direction=[0, 1, 0], interval=9, duration=3, jitter=4),
        shift("kick", body="torso", velocity=[0.2, 1], direction="random_x", interval=9, jitter=4),
    ],
    ids=lambda declared: declared.params.get("param", declared.mode),
)
def test_what_differs_on_a_real_machine_moves_as_in_c(declared, device):
    sim, batch = Sim(hopper(), device=device), Batch(hopper(), 2)
    on_warp, on_host = (Randomizer(each, [declared], seed=0) for each in (sim.adapter(), batch))
    on_warp.resample()
    on_host.resample()
    batch.reset()
    expected = in_c(batch, on_host.step)
    np.testing.assert_allclose(sim.rollout(on_warp.step), expected, atol=2e-3)
    assert np.abs(expected - in_c(Batch(hopper(), 2))).max() > 4e-3


@pytest.mark.parametrize("device", DEVICES)
def test_the_start_state_and_the_sites_are_shifted_in_each_world(device):
    sim, batch = Sim(workshop(), device=device), Batch(workshop(), 2)
    drawn = {"operation": "add", "low": 0.01, "high": 0.02, "index": "all", "per_entity": True}
    shifts = [
        shift("uniform", name, **drawn) for name in ("joint_start_pos", "dof_start_vel", "freejoint_quat", "site_quat")
    ]
    for each in (sim.adapter(), batch):
        Randomizer(each, shifts, seed=0).resample()
    for field in ("qpos", "qvel"):
        np.testing.assert_allclose(getattr(sim.data, field).numpy(), batch.bind(field), atol=1e-6)
    np.testing.assert_allclose(sim.model.site_quat.numpy(), batch.expanded("site_quat"), atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("param", "values"),
    [("actuator_delay", [0.004, 0.03]), ("actuator_lag", [0.02, 0.1])],
)
def test_a_real_motor_moves_as_in_c(param, values, device):
    def servo():
        actuator = (
            '<position joint="a" kp="9" kv=".1" timeconst=".001" nsample="30" forcerange="-1 1" ctrlrange="-2 2"/>'
        )
        body = '<body><joint name="a" axis="0 1 0"/><geom size=".05" pos=".1 0 0"/></body>'
        return world(body, f'<option integrator="implicitfast"/><actuator>{actuator}</actuator>')

    sim, batch = Sim(servo(), device=device), Batch(servo(), 2)
    declared = shift("choice", param, index="all", operation="set", values=values, name="motor")
    for each in (sim.adapter(), batch):
        randomizer = Randomizer(each, [declared])
        randomizer.resample(pins={"motor": values})
        sim.data.ctrl.fill_(0.5)
        batch.bind("ctrl")[:] = 0.5
        randomizer.after_reset()
    for step in range(80):
        sim.data.ctrl.fill_(np.sin(step / 9))
        batch.bind("ctrl")[:] = np.sin(step / 9)
        sim.step()
        batch.step()
        np.testing.assert_allclose(sim.data.qpos.numpy(), batch.bind("qpos"), atol=1e-4)
    assert np.ptp(batch.bind("qpos")) > 0.01
