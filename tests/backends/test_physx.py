"""PhysX through SAPIEN: every parameter against a scene that is built with the value."""

import gc

import gymnasium
import numpy as np
import pytest
from support import noise, shift, trajectory

from simshift import NoEffectWarning, Randomizer, ShiftError, build_pipeline
from simshift.adapters import get_adapter
from simshift.backends.physx import materials
from simshift.backends.physx.table import TABLE
from simshift.testing import check_adapter

sapien = pytest.importorskip("sapien", reason="needs the extra 'physx'")
physx, Pose = sapien.physx, sapien.Pose

NOMINAL = {
    "timestep": 0.01,
    "mass": 2.0,
    "inertia": [0.02, 0.03, 0.04],
    "centre": [0.0, 0.1, 0.0],
    "friction": (0.5, 0.25),
    "restitution": 0.25,
    "offsets": (0.0, 0.015625),
    "armature": 0.125,
    "joint_friction": 0.0625,
    "max_velocity": 50.0,
    "limits": (-2.0, 2.0),
    "kp": 8.0,
    "kd": 0.25,
    "force_limit": 16.0,
}


def empty_scene():
    return sapien.Scene([physx.PhysxCpuSystem()])


def add_box(scene, name, place, material):
    builder = scene.create_actor_builder().set_initial_pose(Pose(place))
    return builder.add_box_collision(half_size=[0.125] * 3, material=material, density=128).build(name)


def build(material=None, **changes):
    """A box that lands and slides, a crate at rest, and a driven arm with a free wheel on a fixed base."""
    values, scene = NOMINAL | changes, empty_scene()
    scene.timestep = values["timestep"]
    material = material or physx.PhysxMaterial(*NOMINAL["friction"], NOMINAL["restitution"])
    scene.add_ground(0, render=False, material=material)
    special = changes.keys() & {"friction", "restitution"}
    add_box(
        scene,
        "box",
        [0, 0, 0.5],
        physx.PhysxMaterial(*values["friction"], values["restitution"]) if special else material,
    )
    add_box(scene, "crate", [0, 3, 0.125], material)
    shape(scene, "box").contact_offset = values["offsets"][1]
    shape(scene, "box").rest_offset = values["offsets"][0]
    body(scene, "box").linear_velocity = [2, 0, -1]

    builder = scene.create_articulation_builder()
    builder.set_initial_pose(Pose([0, -3, 2]))
    base = builder.create_link_builder().set_name("base")
    arm = builder.create_link_builder(base).set_name("arm")
    arm.set_mass_and_inertia(values["mass"], Pose(values["centre"]), values["inertia"])
    arm.set_joint_name("shoulder")
    arm.set_joint_properties("revolute", [values["limits"]], Pose(), Pose())
    wheel = builder.create_link_builder(arm).set_name("wheel")
    wheel.set_mass_and_inertia(0.5, Pose(), [0.01] * 3)
    wheel.set_joint_name("axle")
    wheel.set_joint_properties("revolute", [[-np.inf, np.inf]], Pose([0, 0.2, 0]), Pose())
    joint = builder.build(fix_root_link=True).active_joints[0]
    joint.set_drive_properties(values["kp"], values["kd"], values["force_limit"])
    joint.armature, joint.friction, joint.max_velocity = (
        [values["armature"]],
        values["joint_friction"],
        values["max_velocity"],
    )
    joint.set_drive_target(1.0)
    return scene


def body(scene, name):
    return next(entity for entity in scene.entities if entity.name == name).components[0]


def shape(scene, name):
    return body(scene, name).collision_shapes[0]


def surface(scene, name):
    return materials.values_of(shape(scene, name).physical_material)


def observe(scene):
    return np.concatenate([[*entity.pose.p, *entity.pose.q] for entity in scene.entities]).astype(np.float64)


def rollout(scene, steps=120):
    rows = []
    for step in range(steps):
        body(scene, "arm").joint.set_drive_target(1.0 if step < 60 else -1.0)
        scene.step()
        rows.append(observe(scene))
    return np.array(rows)


class Task(gymnasium.Env):
    """Builds a new scene at each reset, so that episodes repeat exactly."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (42,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.scene = build()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.scene = build()
        return observe(self.scene), {}

    def step(self, action):
        body(self.scene, "arm").joint.set_drive_target(float(action[0]))
        for _ in range(4):
            self.scene.step()
        return observe(self.scene), 0.0, False, False, {}


CASES = {
    "timestep": (None, 0.005, {"timestep": 0.005}),
    "body_mass": ("arm", 4.0, {"mass": 4.0}),
    "body_mass_inertia": ("arm", 4.0, {"mass": 4.0, "inertia": [0.04, 0.06, 0.08]}),
    "body_inertia": ("arm", 0.05, {"inertia": [0.05, 0.03, 0.04]}),
    "body_inertia_xyz": ("arm", [0.1, 0.2, 0.25], {"inertia": [0.1, 0.2, 0.25]}),
    "body_com": ("arm", [0.0, 0.2, 0.05], {"centre": [0.0, 0.2, 0.05]}),
    "geom_friction": ("box", 0.0625, {"friction": (0.125, 0.0625)}),
    "geom_restitution": ("box", 0.9, {"restitution": 0.9}),
    "geom_margin": ("box", 0.0625, {"offsets": (0.0625, 0.078125)}),
    "dof_armature": ("shoulder", 0.5, {"armature": 0.5}),
    "dof_damping": ("shoulder", 2.0, {"kd": 2.0}),
    "dof_friction_load": ("shoulder", 0.5, {"joint_friction": 0.5}),
    "dof_velocity_limit": ("shoulder", 0.5, {"max_velocity": 0.5}),
    "joint_limit_lower": ("shoulder", -0.2, {"limits": (-0.2, 2.0)}),
    "joint_limit_upper": ("shoulder", 0.2, {"limits": (-2.0, 0.2)}),
    "joint_kp": ("shoulder", 30.0, {"kp": 30.0}),
    "dof_kd": ("shoulder", 3.0, {"kd": 3.0}),
    "body_inverse_mass": ("arm", 0.25, {"mass": 4.0, "inertia": [0.04, 0.06, 0.08]}),
    "actuator_kp": ("shoulder", 20.0, {"kp": 20.0}),
    "actuator_kd": ("shoulder", 1.0, {"kd": 1.0}),
    "actuator_force_limit": ("shoulder", 2.0, {"force_limit": 2.0}),
}


@pytest.mark.parametrize("param", TABLE)
def test_an_edit_equals_a_scene_built_with_the_value(param):
    index, value, changes = CASES[param]
    scene, nominal = build(), rollout(build())
    Randomizer(scene, [shift("set", param, index=index, value=value)]).resample()
    np.testing.assert_allclose(get_adapter(scene).read(param, index), value, rtol=1e-6)
    moved = rollout(scene)
    # PhysX moves a body's frame with its centre of mass, and rounds.
    np.testing.assert_allclose(moved, rollout(build(**changes)), rtol=0, atol=1e-7 * (param == "body_com"))
    assert np.abs(moved - nominal).max() > 0.01


@pytest.mark.parametrize("param", TABLE)
def test_an_edit_acts_after_stepping_has_begun(param):
    index, value, _ = CASES[param]
    scene, bare = build(), build()
    rollout(scene, 2), rollout(bare, 2)
    get_adapter(scene).set_param(param, value, index)
    assert np.abs(rollout(scene) - rollout(bare)).max() > 0.01


def test_friction_changes_under_a_box_that_is_sliding_already():
    speeds = []
    for factor in (1, 4):
        scene = build()
        body(scene, "crate").linear_velocity = [3, 0, 0]
        rollout(scene, 10)
        get_adapter(scene).apply("geom_friction", factor=factor, index="ground")
        before = body(scene, "crate").linear_velocity[0]
        rollout(scene, 10)
        speeds.append(before - body(scene, "crate").linear_velocity[0])
    # PhysX averages the two surfaces' coefficients.
    np.testing.assert_allclose(speeds, [0.25 * 0.981, 0.625 * 0.981], rtol=0.02)


def test_it_conforms():
    report = check_adapter(Task, steps=15)
    assert set(report) == set(TABLE)
    assert {param for param, verdict in report.items() if verdict != "ok"} <= get_adapter(Task()).situational


def test_null_shifts_change_nothing():
    shifts = [shift("scale", param, index=None if param == "timestep" else "all") for param in TABLE]
    for null in shifts:
        np.testing.assert_array_equal(trajectory(build_pipeline(Task(), [null]), 10), trajectory(Task(), 10))


def test_draws_do_not_compound_and_restore_is_exact():
    scene = build()
    own = shape(scene, "box").physical_material
    shifts = [shift("uniform", param, index="all", per_entity=True) for param in ("body_mass_inertia", "geom_friction")]
    randomizer = Randomizer(scene, shifts, seed=0)
    for _ in range(100):
        randomizer.resample()
    factor = randomizer.values["body_mass_inertia[all]"][0, 2]
    np.testing.assert_allclose(
        [body(scene, "arm").mass, *body(scene, "arm").inertia], factor * np.array([2, 0.02, 0.03, 0.04]), rtol=1e-6
    )
    assert get_adapter(scene).get_nominal("body_mass", "arm") == 2
    randomizer.restore()
    assert shape(scene, "box").physical_material is own
    np.testing.assert_array_equal(rollout(scene), rollout(build()))


def test_joint_frames_do_not_drift_with_the_centre_of_mass():
    scene = build()
    offsets = shift("uniform", "body_com", index="all", operation="add", low=-0.3, high=0.3, per_component=True)
    randomizer = Randomizer(scene, [offsets], seed=0)
    for _ in range(200):
        randomizer.resample()
    randomizer.restore()
    assert (
        body(scene, "wheel").joint.pose_in_parent.p.tolist() == body(build(), "wheel").joint.pose_in_parent.p.tolist()
    )


def test_a_shared_material_does_not_leak():
    shared = physx.PhysxMaterial(0.5, 0.25, 0.25)
    scenes, outsider = [build(shared), build(shared)], build(shared)
    Randomizer(scenes, [shift("scale", "geom_friction", index="box", factor=2)]).resample([1])
    assert surface(scenes[1], "box") == (1.0, 0.5, 0.25)
    others = [
        surface(scenes[1], "crate"),
        surface(scenes[1], "ground"),
        surface(scenes[0], "box"),
        surface(outsider, "box"),
    ]
    assert set(others) == {(0.5, 0.25, 0.25)}


def test_each_world_has_its_own_draw_around_its_own_nominal():
    scenes = [build(mass=mass) for mass in (1.0, 2.0, 4.0)]
    randomizer = Randomizer(scenes, [shift("uniform", "body_mass_inertia", index="arm", name="m")], seed=1)
    randomizer.resample()
    masses = [body(scene, "arm").mass for scene in scenes]
    np.testing.assert_allclose(masses, randomizer.values["m"] * [1, 2, 4], rtol=1e-6)
    randomizer.resample([1])
    assert (get_adapter(scenes).read("body_mass", "arm") != masses).tolist() == [False, True, False]


def test_buckets_come_from_one_pool():
    scenes = [build() for _ in range(20)]
    randomizer = Randomizer(
        scenes, [shift("uniform", "geom_friction", index="all", per_entity=True, buckets=4)], seed=0
    )
    seen = set()
    for _ in range(10):
        randomizer.resample()
        seen |= {shape(scene, name).physical_material for scene in scenes for name in ("ground", "box", "crate")}
    assert len(seen) == 4


def test_unused_materials_are_freed():
    randomizer = Randomizer(build(), [shift("uniform", "geom_friction", index="all", per_entity=True)], seed=0)
    gc.collect()
    before = len(materials._POOL)
    for _ in range(200):
        randomizer.resample()
    assert len(materials._POOL) == before + 3


def test_a_declaration_that_could_pass_the_limit_on_materials_is_refused():
    material, scenes = physx.PhysxMaterial(0.5, 0.5, 0.25), [empty_scene() for _ in range(65)]
    for scene in scenes:
        wall = physx.PhysxRigidStaticComponent()
        for _ in range(1000):
            wall.attach(physx.PhysxCollisionShapeSphere(0.1, material))
        scene.add_entity(sapien.Entity().add_component(wall))

    def declare(*buckets, per_entity=True):
        drawn = zip(("geom_friction", "geom_restitution"), buckets, strict=False)
        Randomizer(
            scenes, [shift("uniform", param, index="all", per_entity=per_entity, buckets=n) for param, n in drawn]
        )

    with pytest.raises(ShiftError, match="can need 65,000 materials.*'buckets'"):
        declare(None)
    with pytest.raises(ShiftError, match="can need 64,100 materials"):
        declare(641, 100)
    declare(639, 100)
    declare(None, per_entity=False)


def test_the_pool_raises_where_physx_would_end_the_process(monkeypatch):
    adapter = get_adapter(build())
    monkeypatch.setattr(materials, "MOST_ALIVE", 1)
    with pytest.raises(ShiftError, match="64K materials"):
        adapter.set_param("geom_friction", 0.123, "box")


def test_a_sleeping_body_feels_a_change():
    scene = build()
    rollout(scene, 200)
    assert body(scene, "crate").is_sleeping
    get_adapter(scene).set_param("geom_margin", 0.05, "ground")
    rollout(scene, 50)
    assert body(scene, "crate").entity.pose.p[2] == pytest.approx(0.175, abs=0.005)


def test_an_entity_that_is_replaced_at_reset_is_shifted_and_the_others_keep_their_nominals():
    class Replacing(Task):
        def reset(self, *, seed=None, options=None):
            self.scene.remove_entity(body(self.scene, "box").entity)
            add_box(self.scene, "box", [0, 0, 1], physx.PhysxMaterial(1, 1, 0))
            return observe(self.scene), {}

    env = build_pipeline(Replacing(), [shift("scale", "body_mass", index=["box", "arm"], factor=1.5)])
    for _ in range(3):
        env.reset()
        assert [body(env.unwrapped.scene, name).mass for name in ("box", "arm")] == pytest.approx([3, 3])


def test_addressing_by_body_and_tree():
    adapter = get_adapter(build())
    assert adapter.select("body_mass", "all").names == ("box", "crate", "arm", "wheel")
    assert adapter.select("dof_armature", "tree:base").names == ("shoulder", "axle")
    assert adapter.select("dof_armature", "body:wheel").names == ("axle",)
    assert adapter.select("joint_limit_lower", "all").names == ("shoulder",)


def in_free_fall(name, shifts, step):
    scene = build()
    body(scene, "box").entity.pose = Pose([0, 0, 100])
    randomizer = Randomizer(scene, shifts, seed=0)
    randomizer.resample(pins={name: 0})
    for _ in range(5):
        randomizer.step()
        for _ in range(4):
            step(scene)
    return body(scene, "box").linear_velocity[1]


def test_a_push_lasts_through_all_physics_steps():
    push = shift("push", body="box", force=10, duration=2, direction=[0, 1, 0], name="push")
    assert in_free_fall("push", [push], lambda scene: scene.step()) == pytest.approx(10 / 2 * 0.08, rel=1e-4)
    with pytest.warns(NoEffectWarning, match=r"scene.step\(\)"):
        in_free_fall("push", [push], lambda scene: scene.physx_system.step())


def test_a_kick():
    kick = shift("kick", body="box", velocity=1.5, direction=[0, 1, 0], name="kick")
    assert in_free_fall("kick", [kick], lambda scene: scene.step()) == pytest.approx(1.5)


@pytest.mark.parametrize("floating", [True, False])
def test_a_kick_moves_a_whole_robot(floating):
    scene = empty_scene()
    builder = scene.create_articulation_builder()
    cart = builder.create_link_builder(builder.create_link_builder()).set_name("cart")
    cart.set_joint_properties("prismatic", [[-9, 9]], Pose(), Pose())
    builder.build(fix_root_link=not floating)
    randomizer = Randomizer(scene, [shift("kick", body="cart", velocity=2, interval=1, direction=[1, 0, 0])])
    randomizer.resample()
    randomizer.step()
    scene.step()
    assert body(scene, "cart").entity.pose.p[0] == pytest.approx(0.02, rel=0.01)


def test_state_noise_has_the_declared_spread():
    scenes = [build() for _ in range(100)]
    randomizer = Randomizer(scenes, [noise(q_sigma=0.01, v_sigma=0.1)], seed=0)
    randomizer.resample()
    randomizer.step(), randomizer.step()
    robots, crates = ([body(scene, name) for scene in scenes] for name in ("arm", "crate"))
    assert np.std([link.articulation.qpos for link in robots]) == pytest.approx(0.01, rel=0.2)
    assert np.std([link.articulation.qvel for link in robots]) == pytest.approx(0.1, rel=0.2)
    assert np.std([crate.entity.pose.p - [0, 3, 0.125] for crate in crates]) == pytest.approx(0.01, rel=0.2)
    assert np.std([crate.angular_velocity for crate in crates]) == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (shift("scale", "body_mass", index="base", factor=2), "'base' is static"),
        (shift("scale", "body_mass", factor=2), "'ground' is static"),
        (shift("push", body="ground"), "'ground' is static"),
        (shift("uniform", "dof_armature", index="axle"), "is 0, and so is any multiple"),
        (shift("set", "actuator_force_limit", index="axle", value=1), "neither stiffness nor damping"),
    ],
)
def test_shifts_without_effect(declared, words):
    with pytest.warns(NoEffectWarning, match=words):
        Randomizer(build(), [declared]).resample()


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (shift("scale", "gravity", factor=2), "this simulator has no 'gravity'"),
        (shift("scale", "geom_friction", index="box", component="roll"), "unknown component"),
        (shift("set", "joint_limit_lower", index="axle", value=0), "has no limits"),
        (shift("set", "joint_limit_lower", index="shoulder", value=3), "must be below"),
        (shift("scale", "body_inertia", index="arm", factor=9), "triangle"),
        (shift("kick", body="arm"), "neither floats nor slides"),
    ],
)
def test_bad_shifts(declared, words):
    with pytest.raises(ShiftError, match=words):
        Randomizer(build(), [declared])


def test_bad_scenes_and_values():
    scene = build()
    with pytest.raises(ShiftError, match="one scene twice"):
        get_adapter([scene, scene])
    with pytest.raises(ShiftError, match="scene 1 has 0 shapes"):
        get_adapter([scene, empty_scene()])
    with pytest.raises(ShiftError, match="PhysxCpuSystem"):
        get_adapter(sapien.Scene([]))
    with pytest.raises(ShiftError, match="lower must be below the upper"):
        get_adapter(scene).set_param("joint_limit_upper", -3, "shoulder")
    assert body(scene, "arm").joint.limit.tolist() == [[-2, 2]]


def test_a_force_by_hand_is_held_until_it_is_replaced():
    scene, plain = build(), build()
    adapter = get_adapter(scene)
    adapter.apply_force("box", [0.0, 1.0, 0.0])
    adapter.apply_force("box", [0.0, 50.0, 0.0])
    adapter.apply_force("crate", [30.0, 0.0, 0.0])
    for _ in range(5):
        body(plain, "box").add_force_torque([0, 50, 0], [0, 0, 0])
        body(plain, "crate").add_force_torque([30, 0, 0], [0, 0, 0])
        scene.step(), plain.step()
    np.testing.assert_array_equal(observe(scene), observe(plain))
    assert body(scene, "box").linear_velocity[1] > 1
    with pytest.raises(ShiftError, match="three finite numbers"):
        adapter.apply_force("box", [1.0, np.nan, 0.0])


def test_state_noise_by_hand_has_its_deviation():
    scenes = [build() for _ in range(40)]
    before = observe(scenes[0])
    get_adapter(scenes).inject_state_noise(np.random.default_rng(0), 0.0, 0.1, scale=2.0)
    assert np.std([body(scene, "crate").linear_velocity for scene in scenes]) == pytest.approx(0.2, rel=0.2)
    np.testing.assert_array_equal(observe(scenes[0]), before)


def test_what_the_task_sets_at_run_time_outlasts_writes_to_other_values():
    scene = build()
    adapter, shoulder, axle = get_adapter(scene), body(scene, "arm").joint, body(scene, "wheel").joint
    adapter.set_param("actuator_kp", 20.0, "shoulder")
    body(scene, "crate").mass, axle.pose_in_parent = 7.0, Pose([0, 0.5, 0])
    shoulder.set_drive_properties(20.0, 3.0, 16.0)
    adapter.set_param("body_com", [0.0, 0.11, 0.0], "arm")
    add_box(scene, "late", [0, 9, 1], physx.PhysxMaterial(0.5, 0.5, 0))
    adapter.reset_all()
    assert (shoulder.stiffness, shoulder.damping, body(scene, "crate").mass) == pytest.approx((NOMINAL["kp"], 3.0, 7.0))
    np.testing.assert_allclose(axle.pose_in_parent.p, [0, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(body(scene, "arm").cmass_local_pose.p, NOMINAL["centre"], atol=1e-6)
