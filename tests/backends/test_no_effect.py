"""A warning of no effect is given when, and only when, the trajectory shows none."""

import gymnasium
import numpy as np
import pytest
from oracle import rollout
from support import needs_latest, shift, trajectory, world

from simshift import NoEffectWarning, Randomizer, make_robust, make_robust_vec

FIVE = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]


def robot_friction(task, factor):
    geoms = list(range(1, gymnasium.make(task).unwrapped.model.ngeom))
    return shift("scale", "geom_friction", index=geoms, factor=factor)


FLOOR = shift("scale", "geom_friction", index="floor", factor=0.5)
WIND = shift("set", "wind", value=10)
INERT = [
    *[(task, FLOOR, "larger friction.*hides this change to 'floor'.*index: all") for task in FIVE],
    (
        "Hopper-v5",
        shift("uniform", "geom_friction", index="floor", operation="set", low=0.1, high=2.0),
        "'foot_geom' \\(friction 2\\)",
    ),
    *[(task, robot_friction(task, 0.5), "'floor' \\(friction") for task in FIVE[2:]],
    *[(task, WIND, "air_density") for task in FIVE],
    *[(task, shift("scale", "wind", factor=2), "is 0") for task in FIVE],
    *[(task, shift("scale", "dof_frictionloss", index="all", factor=2), "operation: set") for task in FIVE],
    *[(task, shift("uniform", "body_mass"), "'world' is body 0") for task in FIVE],
    ("Hopper-v5", shift("scale", "geom_friction_spin", index="all", factor=9), 'condim="4"'),
    ("Hopper-v5", shift("set", "joint_spring_ref", index="leg_joint", value=1), "sets 'joint_stiffness'"),
    pytest.param("Hopper-v5", shift("set", "geom_gap", index="all", value=0.1), "geom_margin", marks=needs_latest),
    ("Hopper-v5", shift("scale", "geom_size", index="floor", factor=0.001), "plane"),
    ("Hopper-v5", shift("push", direction=[0, 1, 0], interval=2), "no joint lets 'torso' move"),
    ("Hopper-v5", shift("push", body="world", interval=2), "no joint lets 'world' move"),
    ("Hopper-v5", shift("gauss", target="transition"), "0 by default"),
    ("Ant-v5", shift("scale", "body_pos", index="torso", factor=1.2), "freejoint_pos"),
    ("Swimmer-v5", shift("scale", "geom_friction", index="all", factor=2), "can touch nothing"),
    ("Swimmer-v5", shift("scale", "gravity", factor=2), "no joint lets anything move"),
    ("Reacher-v5", shift("scale", "gravity", factor=2), "no joint lets anything move"),
    ("Ant-v5", shift("set", "geom_size_xyz", index="torso_geom", component="z", value=1), "no such size"),
    ("Pusher-v5", shift("scale", "gravity", factor=2), "nominal gravity is 0"),
]
LIVE = [
    *[(task, [shift("scale", "geom_friction", index="all", factor=0.1)]) for task in FIVE],
    *[(task, [shift("scale", "geom_friction", index="floor", factor=4)]) for task in FIVE],
    *[(task, [WIND, shift("set", "air_density", value=1.2)]) for task in FIVE],
    ("Swimmer-v5", [WIND]),
    ("Hopper-v5", [shift("scale", "geom_friction", index="foot_geom", factor=0.4)]),
    ("Hopper-v5", [shift("gauss", "geom_friction", index="floor", mu=3, sigma=0.2)]),
    ("HalfCheetah-v5", [FLOOR, robot_friction("HalfCheetah-v5", 0.5)]),
    ("Hopper-v5", [shift("set", "dof_frictionloss", index="*_joint", value=2)]),
    ("Hopper-v5", [shift("scale", "dof_damping", index="all", factor=2)]),
    ("Hopper-v5", [shift("scale", "body_mass", index="all", factor=2)]),
    (
        "Hopper-v5",
        [
            shift("set", "joint_spring_ref", index=4, value=-1),
            shift("set", "joint_stiffness", index=4, value=9),
        ],
    ),
    ("Reacher-v5", [shift("push", body="fingertip", direction=[1, 0, 0], interval=2)]),
]


@pytest.mark.parametrize(("task", "spec", "message"), INERT)
def test_inert(task, spec, message):
    with pytest.warns(NoEffectWarning, match=message) as caught:
        env = make_robust(task, [spec], seed=0)
    assert [warning.filename for warning in caught if warning.category is NoEffectWarning] == [__file__]
    np.testing.assert_array_equal(trajectory(env, 60), trajectory(gymnasium.make(task), 60))


@pytest.mark.parametrize(("task", "shifts"), LIVE)
def test_live(task, shifts):
    ours, bare = trajectory(make_robust(task, shifts, seed=0), 40), trajectory(gymnasium.make(task), 40)
    assert np.abs(ours[:40] - bare[:40]).max() > 1e-4


def test_a_vector_environment_warns_once():
    with pytest.warns(NoEffectWarning) as caught:
        make_robust_vec("Hopper-v5", 4, [FLOOR])
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("floor", "rest", "param", "value", "message"),
    [
        ("", "", "geom_friction", 0.01, "'floor'"),
        ('priority="1"', "", "geom_friction", 3, "'floor'"),
        ('priority="1"', "", "geom_solref", 0.5, "higher priority"),
        ('priority="-1"', "", "geom_friction", 0.01, None),
        ("", '<option fricmix="min"/>', "geom_friction", 3, "smaller friction"),
        ("", '<option fricmix="min"/>', "geom_friction", 0.01, None),
        ("", '<option fricmix="geometric"/>', "geom_friction", 0.01, None),
        ("", '<contact><pair geom1="floor" geom2="box"/></contact>', "geom_friction", 3, "pair_friction"),
        ("", '<contact><exclude body1="world" body2="box"/></contact>', "geom_margin", 0.1, "touch nothing"),
    ],
)
def test_contact_rules(floor, rest, param, value, message):
    model = world(
        f'<geom name="floor" type="plane" size="1 1 1" {floor}/>'
        '<body name="box" pos="0 0 .1"><freejoint/><geom name="box" type="box" size=".1 .1 .1"/></body>',
        rest,
    )
    shifts, nominal = [shift("set", param, index="box", value=value)], rollout(model)
    if message is None:
        Randomizer(model, shifts).resample()
    else:
        with pytest.warns(NoEffectWarning, match=message):
            Randomizer(model, shifts).resample()
    assert np.array_equal(rollout(model), nominal) == (message is not None)


@pytest.mark.parametrize(
    ("rest", "spec", "message"),
    [
        (
            '<option><flag gravity="disable"/></option>',
            shift("scale", "gravity", factor=2),
            "gravity disabled",
        ),
        (
            '<contact><pair geom1="floor" geom2="ball" condim="1"/></contact>',
            shift("scale", "pair_friction", factor=2),
            'condim="3"',
        ),
    ],
)
def test_settings_of_the_model(rest, spec, message):
    ball = '<body pos="0 0 .1"><freejoint/><geom name="ball" size=".1"/></body>'
    model = world(f'<geom name="floor" type="plane" size="1 1 1"/>{ball}', rest)
    nominal = rollout(model)
    with pytest.warns(NoEffectWarning, match=message):
        Randomizer(model, [spec]).resample()
    np.testing.assert_array_equal(rollout(model), nominal)
