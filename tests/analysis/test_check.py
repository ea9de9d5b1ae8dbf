"""`check`: each verdict with its cause and correction, every kind of simulator, and the command. Also `sample`."""

import json

import gymnasium
import matplotlib.image
import mujoco
import numpy as np
import pytest
from landscape import Landscape
from support import WORKSHOP, arrays, differing, hopper, noise, shift, signal, world

from simshift import ShiftError, ShiftSpec, ShiftWarning, check, make_robust, sample
from simshift.adapters import DynamicsAdapter, get_adapter, register_adapter
from simshift.backends.mujoco.versions import Batch

HOPPER = "Hopper-v5"
FLOOR = shift("uniform", "geom_friction", index="floor", low=0.1, high=2.0, name="floor")
GRAVITY = shift("uniform", "gravity", name="gravity")
LATE = {"type": "linear", "t0": 1e6, "t1": 2e6, "clock": "training"}


def finding(spec, task=HOPPER, **options):
    return check(task, spec, **{"episodes": 4} | options).findings[-1]


def test_hoppers_floor_is_inert_and_the_correction_is_not():
    found = finding(FLOOR)
    assert (found.verdict, found.reads_back, found.acts_alone) == ("inert", True, False)
    assert "'foot_geom' (friction 2) hides" in found.cause
    assert check(HOPPER, found.corrected)


def test_the_part_of_a_range_that_is_inert():
    found = finding(shift("uniform", "geom_friction", index="floor", low=0.1, high=3.0))
    ((low, high),) = found.inert_ranges
    assert (found.verdict, low, high) == ("partial", 0.1, pytest.approx(2, abs=0.012))
    assert found.corrected[0]["params"]["low"] == pytest.approx(2, abs=0.012)
    # Below the floor's, the foot's friction differs from its nominal, and yet no draw from another.
    found = finding(shift("uniform", "geom_friction", index="foot_geom", low=0.1, high=0.9))
    assert found.inert_ranges == [[0.1, pytest.approx(0.5, abs=0.004)]]


def test_the_entities_that_are_inert():
    found = finding(shift("uniform", "dof_damping", index="all"))
    assert (found.verdict, found.inert_entities) == ("partial", ["rootx", "rootz", "rooty"])
    assert finding(found.corrected).verdict == "live"
    # Neither can lower the contact's friction alone.
    both = shift("uniform", "geom_friction", index=["floor", "bfoot", "ffoot"], low=0.3, high=0.9)
    assert finding(both, "HalfCheetah-v5", steps=40).verdict == "live"


def test_within_the_list():
    heavy = shift("scale", "body_mass", index=["torso", "foot"], factor=1.5, name="heavy")
    wind = shift("set", "wind", value=5, name="wind")
    later = [shift("set", "air_density", value=1.2), shift("set", "body_mass", index="foot", value=2)]
    result = check(HOPPER, [GRAVITY, heavy, wind, *later, shift("set", "gravity", value=-5, name="last")], episodes=4)
    assert (result["gravity"].verdict, result["gravity"].acts_alone) == ("overridden", True)
    assert "'last'" in result["gravity"].cause
    assert (result["heavy"].verdict, result["heavy"].inert_entities) == ("partial", ["foot"])
    assert (result["wind"].verdict, result["wind"].acts_alone) == ("live", False)
    assert not result


@pytest.mark.parametrize(
    "spec",
    [
        shift("push", interval=100_000),
        shift("kick", schedule=LATE),
        shift("uniform", "gravity", schedule=LATE, scheduled="range", resample=10**6),
        shift("scale", "gravity", schedule={"type": "step", "start": 1, "end": 0.5, "t1": 900}),
        shift("choice", "gravity", values=[1, 0.5], weights=[1, 1e-9]),
        signal("latency", "fixed", steps=500),
        signal("latency", "interp", low=0, high=0.01),
        signal("latency", "substep"),
        signal("action", "gauss", probability=1e-6),
        signal("observation", "bias", schedule=LATE),
        signal("reward", "delay", steps=400),
        signal("cost", "gauss"),
        noise(sigma=1e-6),
    ],
    ids=lambda spec: f"{spec.target}-{spec.mode}",
)
def test_what_comes_late_or_seldom_is_live(spec):
    assert finding(spec, steps=30).verdict == "live"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (shift("push", schedule={"type": "step", "t1": 1000}), "stands still for all 1,000 steps"),
        (shift("uniform", "gravity", schedule=LATE, scheduled="range", resample="once"), "drawn only once"),
        (shift("push", direction=[0, 1, 0]), "no joint lets"),
        (shift("scale", "gravity"), "the nominal ones"),
        (shift("uniform", "geom_rgba", index="all", target="appearance"), "images alone"),
        (shift("uniform", "body_inertia", index="foot", low=1, high=1.02), None),
    ],
)
def test_inert_with_its_cause(spec, cause):
    found = finding(spec)
    assert found.verdict == "inert"
    assert cause is None or cause in found.cause


def test_a_limit_that_only_a_policy_reaches():
    limit = shift("set", "joint_limit_upper", index="foot_joint", value=0.7)
    assert finding(limit, steps=4).verdict == "not exercised"
    assert finding(limit, policy="hopper-nominal").verdict == "live"


@pytest.mark.slow
def test_rounding_error_is_no_effect_however_chaos_grows_it():
    links = '<body><joint axis="0 1 0"/><geom type="capsule" size=".01" fromto="0 0 0 0 0 .2" contype="0"/>'
    model = world(links + links.replace("<body>", '<body pos="0 0 .2">') + "</body></body>")
    heavy = mujoco.MjModel.__copy__(model)
    heavy.body_mass, heavy.body_inertia = model.body_mass * 1.7, model.body_inertia * 1.7
    ends = []
    for own in (model, heavy):
        data = mujoco.MjData(own)
        data.qvel[:] = 0.5
        mujoco.mj_step(own, data, 8000)
        ends.append(data.qpos)
    assert np.abs(ends[0] - ends[1]).max() > 1e-3
    found = finding(shift("scale", "body_mass_inertia", index="all", factor=1.7), model, steps=2000, episodes=2)
    assert (found.verdict, "rounding" in found.cause) == ("inert", True)
    assert finding(shift("scale", "body_mass_inertia", index=2, factor=1.0001), model).verdict == "live"


def test_unstable_alone_and_only_together(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    found = finding(shift("loguniform", "joint_stiffness", index="leg_joint", operation="set", low=1, high=1e9))
    assert (found.verdict, "diverges with draws of" in found.cause) == ("unstable", True)
    assert check(HOPPER, found.corrected, episodes=4)
    spring = world('<body><joint type="slide" stiffness="1000"/><geom size=".1" mass="1"/></body>')
    pair = [shift("scale", "joint_stiffness", factor=100), shift("scale", "body_mass", index=1, factor=0.02)]
    assert [own.verdict for own in check(spring, [*pair, GRAVITY]).findings] == ["unstable", "unstable", "live"]
    assert all(check(spring, spec) for spec in pair)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_a_model_that_cannot_stand_full_actions_gets_gentler_ones():
    rocket = world(
        '<body><joint name="z" type="slide"/><geom size=".1" mass="1"/></body>',
        '<actuator><motor joint="z" gear="2e10"/></actuator>',
    )
    with pytest.warns(ShiftWarning, match="diverges under full random actions, so the check uses 30%"):
        assert check(rocket, shift("scale", "actuator_gear", factor=0.9), steps=10)


class Faulty(Landscape):
    pass


@pytest.mark.parametrize(
    ("fault", "verdict", "cause"),
    [("compounds", "unstable", "compounds"), ("lost", "inert", "does not have the drawn value"), ("", "live", "")],
)
def test_your_own_simulator(fault, verdict, cause):
    class Adapter(DynamicsAdapter):
        def __init__(self, env):
            self.env = env

        def list_params(self):
            return ["a"]

        def get_nominal(self, param, index=None):
            return 1.0

        def read(self, param, index=None):
            return self.env.a

        def set_param(self, param, value, index=None):
            self.env.a = {"compounds": self.env.a * value, "lost": 1.0, "": value}[fault]

    register_adapter(Faulty, Adapter)
    found = finding(shift("scale", "a", factor=1.01), Faulty)
    assert (found.verdict, cause in (found.cause or ""), found.reads_back) == (verdict, True, not fault)


def test_every_way_to_give_a_mujoco_model():
    model, env = hopper(), gymnasium.make(HOPPER)
    before = arrays(model)
    for subject in (model, Batch(model, 2), env, lambda: gymnasium.make(HOPPER), WORKSHOP, "CartPole-v1"):
        assert check(subject, GRAVITY, episodes=2, steps=10)
    assert differing(model, before) == differing(env.unwrapped.model, before) == []
    assert check(WORKSHOP, shift("translate", "body_com", index="puck", offset=[0.01, 0, 0]), steps=10)


@pytest.mark.exhaustive
def test_mujoco_warp_is_left_as_it_was():
    from test_mujoco_warp import Sim

    sim = Sim(hopper(), 4)
    moved, shifts = sim.rollout(), [GRAVITY, shift("set", "geom_friction_spin", index="floor", value=1), shift("push")]
    result = check(sim.adapter(), shifts, episodes=4, steps=8)
    assert [own.verdict for own in result.findings] == ["live", "inert", "live"]
    np.testing.assert_array_equal(sim.data.qpos.numpy(), moved)
    np.testing.assert_array_equal(sim.rollout(), moved)


@pytest.mark.exhaustive
def test_steel_with_a_late_push_and_too_few_rows():
    from newton_scene import Sim

    shifts = [
        shift("uniform", "geom_friction", index=["box_shape", "upper_shape"]),
        shift("push", body="ball", schedule=LATE),
    ]
    sim = Sim()
    friction, push = check(sim.solver, shifts, episodes=2, steps=8).findings
    assert (friction.verdict, friction.inert_entities, push.verdict) == ("partial", ["upper_shape"], "live")
    np.testing.assert_array_equal(get_adapter(sim.solver).read("geom_friction", "box_shape"), 0.5)
    with pytest.raises(ShiftError, match="without any shift, the solver drops"):
        check(Sim(free_body_constraint_max=3).solver, shifts, episodes=2, steps=8)


def test_physx():
    sapien = pytest.importorskip("sapien", reason="needs the extra 'physx'")
    scene = sapien.Scene([sapien.physx.PhysxCpuSystem()])
    scene.add_ground(-0.1, render=False)
    scene.create_actor_builder().add_box_collision(half_size=[0.1] * 3).build(name="box")
    scene.create_actor_builder().add_sphere_collision(radius=0.1).build(name="high").set_pose(sapien.Pose([0, 0, 900]))
    shifts = [shift("uniform", "geom_friction", index=name, low=0.2, buckets=5) for name in ("box", "high")]
    result = check(scene, [*shifts, shift("push", body="box", force=200)], episodes=4, steps=10)
    assert [own.verdict for own in result.findings] == ["live", "not exercised", "live"]


def test_an_attack_needs_a_policy():
    pytest.importorskip("torch", reason="needs the extra 'torch'")
    attack = signal("observation", "adversarial", steps=1)
    assert finding(attack, steps=3).verdict == "not exercised"
    assert finding(attack, policy="hopper-nominal", steps=3, episodes=2).verdict == "live"


def test_a_grid_with_shifts_and_arguments():
    grid = [
        {"name": "nominal"},
        {"name": "heavy", "shifts": [GRAVITY, shift("set", "geom_restitution", value=1, optional=True)]},
        {"name": "costly", "env_kwargs": {"ctrl_cost_weight": 1}},
        {"name": "same", "env_kwargs": {"healthy_state_range": [-200, 200]}},
    ]
    found = [(own.condition, own.verdict, own.acts_on) for own in check(HOPPER, grid, episodes=2).findings]
    assert found == [
        ("heavy", "live", "motion"),
        ("heavy", "skipped", None),
        ("costly", "live", "rewards"),
        ("same", "inert", None),
    ]


class Unseeded(Landscape):
    def step(self, action):
        return np.random.default_rng().normal(size=1), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("task", "shifts", "message"),
    [
        (HOPPER, [], "no shift to check"),
        (HOPPER, shift("uniform", "gravty"), "Did you mean 'gravity'"),
        ("missing.xml", GRAVITY, "missing.xml"),
        (3, GRAVITY, "no adapter"),
        (lambda: make_robust(HOPPER, GRAVITY), GRAVITY, "has shifts already"),
        (Unseeded, shift("uniform", "a"), "equal seeds and actions give different episodes"),
    ],
)
def test_bad_input(task, shifts, message):
    with pytest.raises(ShiftError, match=message):
        check(task, shifts)


def saved(tmp_path, *shifts):
    (tmp_path / "shifts.json").write_text(json.dumps([spec.to_dict() for spec in shifts]))
    return "shifts.json"


def test_the_commands_exit_codes(run, tmp_path):
    partial = shift("uniform", "dof_damping", index="all", name="[b]\x1b[2J")
    code, table, _ = run("check", HOPPER, saved(tmp_path, GRAVITY, partial))
    assert (code, "[b]\\x1b[2J" in table, "\x1b" in table, "1 with a warning" in table) == (0, True, False, True)
    assert run("check", HOPPER, "shifts.json", "--strict")[0] == 1
    code, text, _ = run("check", HOPPER, saved(tmp_path, FLOOR), "--json")
    printed = json.loads(text)
    assert (code, printed["format"], printed["passed"], printed["findings"][0]["verdict"]) == (1, 1, False, "inert")
    assert run("check", HOPPER, "missing.yaml")[:2] == (2, "")


def test_samples_are_what_the_simulator_gets():
    mass = shift("gauss", "body_mass", index=["torso", "foot"], per_entity=True, sigma=0.2)
    others = [signal("observation", "gauss", sigma=0.3), signal("latency", "buffer", high=3), shift("push", force=7)]
    masses, sensor, delay, push = sample(HOPPER, [mass, *others], draws=500)
    env = make_robust(HOPPER, mass, seed=0)
    assert (masses.quantity, masses.names) == ("body_mass [kg]", ["torso", "foot"])
    np.testing.assert_array_equal(masses.nominal, hopper().body_mass[[1, 4]])
    np.testing.assert_allclose(masses.values.std(axis=0) / masses.nominal, 0.2, rtol=0.1)
    np.testing.assert_allclose(masses.values.mean(axis=0), env.unwrapped.model.body_mass[[1, 4]], rtol=0.03)
    assert sensor.values.std() == pytest.approx(0.3, rel=0.1)
    assert (set(delay.values.ravel()), set(push.values.ravel())) == ({0, 1, 2, 3}, {7})


def test_the_sample_command_shows_every_mode(run, tmp_path):
    ramp = ShiftSpec("dynamics", "uniform", {"param": "gravity", "low": 0.5}, LATE, name="$\\ramp")
    modes = [("observation", "relative"), ("observation", "bias"), ("action", "oppose"), ("action", "adversarial")]
    modes += [("reward", "uniform"), ("cost", "gauss"), ("latency", "substep")]
    others = [
        signal("reward", "delay", steps=3),
        signal("latency", "interp", high=0.1),
        noise(sigma=0.1),
        shift("kick"),
    ]
    tint = signal("appearance", "tint", geom="foot_geom", degrees=100)
    code, table, _ = run("sample", HOPPER, saved(tmp_path, ramp, tint, *others, *(signal(*own) for own in modes)))
    assert code == 0
    row = next(line for line in table.splitlines() if line.startswith("$\\ramp")).split()
    assert [float(cell) for cell in row[-6::5]] == pytest.approx([-9.81, -4.905], abs=0.02)
    assert "from 0 to 1 by step 2e+06 of training" in table
    assert matplotlib.image.imread(tmp_path / "simshift-sample.png").std() > 0.05
    assert run("sample", HOPPER, "shifts.json", "--out", "picture.txt")[0] == 2
