"""Gymnasium's Box2D tasks, against stock tasks that were built with the changed value."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from support import shift, trajectory

import simshift
from simshift import (
    NoEffectWarning,
    ShiftError,
    ShiftWarning,
    build_pipeline,
    make_env,
    make_robust,
    make_robust_vec,
)
from simshift.adapters import get_adapter

Box2D = pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
from gymnasium.envs.box2d import bipedal_walker, car_dynamics, lunar_lander  # noqa: E402

LANDER, WALKER, CAR = "LunarLanderContinuous-v3", "BipedalWalker-v3", "CarRacing-v3"


def assert_as_built(task, shifts, build, steps=250):
    """The shifted task moves as the one that `build` makes, from the step inside its reset on, and not as the bare."""
    shifted, bare = trajectory(make_robust(task, shifts, 0), steps), trajectory(gymnasium.make(task), steps)
    np.testing.assert_array_equal(shifted, trajectory(build(), steps))
    assert not np.array_equal(shifted, bare)


@pytest.mark.parametrize(
    ("shifts", "arguments"),
    [
        ([shift("scale", "gravity", factor=0.5)], {"gravity": -5}),
        ([shift("set", "enable_wind", value=1)], {"enable_wind": True}),
        (
            [shift("set", "wind_power", value=5), shift("set", "enable_wind", value=1)],
            {"enable_wind": True, "wind_power": 5},
        ),
        (
            [shift("set", "enable_wind", value=1), shift("scale", "turbulence_power", factor=0.5)],
            {"enable_wind": True, "turbulence_power": 0.75},
        ),
    ],
)
def test_lander_against_its_constructor(shifts, arguments):
    assert_as_built(LANDER, shifts, lambda: gymnasium.make(LANDER, **arguments))


@pytest.mark.parametrize(
    ("spec", "main", "side"),
    [
        (shift("scale", "main_engine_power", factor=0.5), 6.5, 0.6),
        (shift("set", "side_engine_power", value=2), 13, 2),
        (shift("scale", "engine_power", factor=2), 26, 1.2),
        (shift("set", "engine_power", value=[20, 0.1]), 20, 0.1),
    ],
)
def test_lander_against_its_module_constants(spec, main, side, monkeypatch):
    def build():
        assert (lunar_lander.MAIN_ENGINE_POWER, lunar_lander.SIDE_ENGINE_POWER) == (13, 0.6)
        monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", main)
        monkeypatch.setattr(lunar_lander, "SIDE_ENGINE_POWER", side)
        return gymnasium.make(LANDER)

    assert_as_built(LANDER, [spec], build)


def with_fixture(monkeypatch, definition, **values):
    """Return a builder of a stock walker after one of its fixture definitions is changed."""

    def build():
        for name, value in values.items():
            monkeypatch.setattr(definition, name, value)
        return gymnasium.make(WALKER)

    return build


@pytest.mark.parametrize("param", ["body_mass_inertia", "geom_density"])
def test_walker_masses(param, monkeypatch):
    build = with_fixture(monkeypatch, bipedal_walker.HULL_FD, density=10.0)
    assert_as_built(WALKER, [shift("scale", param, index="hull", factor=2)], build)


def test_walker_friction_and_gravity(monkeypatch):
    feet = with_fixture(monkeypatch, bipedal_walker.LOWER_FD, friction=0.01)

    def build():
        monkeypatch.setattr(bipedal_walker, "FRICTION", 1.25)
        env = feet()
        env.unwrapped.world.gravity = (0, -7)
        return env

    shifts = [
        shift("scale", "friction", index="ground", factor=0.5),
        shift("set", "friction", index="shin_*", value=0.01),
    ]
    assert_as_built(WALKER, [*shifts, shift("set", "gravity", value=-7)], build)


def test_mass_alone_keeps_the_inertia_about_the_centre():
    def hull(shifts):
        env = make_robust(WALKER, shifts, 0)
        for _ in range(3):
            env.reset()
        body = env.unwrapped.hull
        return body.mass, body.inertia - body.mass * body.localCenter.lengthSquared

    (mass, inertia), heavy = hull([]), hull([shift("scale", "body_mass", index="hull", factor=3)])
    assert heavy == pytest.approx((3 * mass, inertia), rel=1e-5)


def test_friction_without_an_index_is_every_surfaces():
    env = make_robust(LANDER, [shift("set", "friction", value=0.75)], 0)
    for _ in range(2):
        env.reset()
        assert {fixture.friction for body in env.unwrapped.world.bodies for fixture in body.fixtures} == {0.75}


def test_a_scheduled_friction_reaches_contacts_that_have_begun():
    env = make_robust(
        WALKER, [shift("scale", "friction", schedule={"type": "step", "start": 1, "end": 0.1, "t1": 30})], 0
    )
    env.reset()
    for _ in range(31):
        env.step(np.zeros(4))
    frictions = [contact.friction for contact in env.unwrapped.world.contacts if contact.touching]
    assert frictions == pytest.approx([0.1 * (2.5 * 0.2) ** 0.5] * len(frictions))
    assert frictions


@pytest.mark.parametrize("task", [LANDER, WALKER, CAR])
@pytest.mark.filterwarnings("ignore:.*overrides all of it")
def test_null_shifts_change_no_bit(task):
    adapter, steps = get_adapter(gymnasium.make(task)), 30 if task == CAR else 200
    shifts = [shift("scale", param, index="all") for param in adapter.list_params()]
    np.testing.assert_array_equal(trajectory(make_robust(task, shifts), steps), trajectory(gymnasium.make(task), steps))


def test_an_offset_does_not_compound_over_rebuilt_worlds():
    env = make_robust(
        LANDER,
        [
            shift("translate", "body_mass", index="lander", offset=0.1),
            shift("translate", "gravity", offset=0.1),
        ],
        0,
    )
    nominal = get_adapter(env).get_nominal("body_mass", "lander")
    for _ in range(4):
        env.reset()
        assert (env.unwrapped.lander.mass, env.unwrapped.world.gravity[1]) == pytest.approx((nominal + 0.1, -9.9))


def test_no_shift_reaches_another_environment_in_a_thread_pool():
    def run(factor):
        return trajectory(
            make_robust(LANDER, [shift("scale", "engine_power", factor=factor)]) if factor else gymnasium.make(LANDER),
            150,
        )

    factors, interval = [0.5, None, 2, None], sys.getswitchinterval()
    alone = [run(factor) for factor in factors]
    sys.setswitchinterval(1e-5)
    try:
        together = list(ThreadPoolExecutor(4).map(run, factors))
    finally:
        sys.setswitchinterval(interval)
    for ours, expected in zip(together, alone, strict=True):
        np.testing.assert_array_equal(ours, expected)
    np.testing.assert_array_equal(alone[1], alone[3])


class Shaped(lunar_lander.LunarLander):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


def test_a_users_subclass_is_shifted_and_stays_itself():
    shifts = [shift("scale", "main_engine_power", factor=2)]
    env = build_pipeline(Shaped(continuous=True), shifts)
    ours, stock = trajectory(env, 40), trajectory(make_robust(LANDER, shifts), 40)
    np.testing.assert_allclose(ours[1:] - stock[1:], [[0] * 8 + [1]] * 40, atol=1e-12)
    assert isinstance(env.unwrapped, Shaped)
    assert type(env.unwrapped).__name__ == "Shaped"


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_has_the_shifts_and_their_streams(copier):
    env = make_robust(LANDER, [shift("uniform", "engine_power"), shift("uniform", "body_mass", index="all")], 0)
    trajectory(env, 20)
    twin = copier(env)
    np.testing.assert_array_equal(trajectory(twin, 50, None), trajectory(env, 50, None))


def test_each_member_of_a_vector_environment_has_its_own_values():
    envs = make_robust_vec(LANDER, 3, [shift("uniform", "gravity")], 0)
    draws = envs.reset()[1]["shifts"]["gravity"]
    assert [world.gravity[1] for world in envs.get_attr("world")] == pytest.approx(-10 * draws)
    assert len(set(draws)) == 3


def test_wind_that_is_off_is_reported_and_can_start_in_mid_episode():
    with pytest.warns(NoEffectWarning, match="sets 'enable_wind'"):
        env = make_robust(LANDER, [shift("set", "wind_power", value=20)])
    env.reset(seed=0)
    adapter = get_adapter(env)
    assert isinstance(adapter, simshift.adapters.Box2DDynamicsAdapter)
    adapter.apply("enable_wind", value=1)
    calm = gymnasium.make(LANDER)
    calm.reset(seed=0)
    assert env.step(np.zeros(2))[0][2] != calm.step(np.zeros(2))[0][2]


@pytest.mark.parametrize(("task", "param"), [(WALKER, "wind_power"), (CAR, "gravity"), (LANDER, "dof_damping")])
def test_a_parameter_that_the_task_lacks(task, param):
    with pytest.raises(ShiftError, match=f"this simulator has no '{param}'"):
        make_robust(task, [shift("scale", param)])


def drive(env, steps=40):
    """Where the car is after full throttle on the road."""
    env.reset(seed=0)
    for _ in range(steps):
        env.step(np.array([0.0, 1.0, 0.0]))
    assert all(wheel.tiles for wheel in env.unwrapped.car.wheels)
    return tuple(env.unwrapped.car.hull.position)


@pytest.mark.parametrize(
    ("scale", "constant", "factor"),
    [
        ("engine_power_scale", "ENGINE_POWER", 0.25),
        ("friction_scale", "FRICTION_LIMIT", 0.25),
        ("friction_scale", "FRICTION_LIMIT", 2),
    ],
)
def test_car_against_its_module_constants(scale, constant, factor, monkeypatch):
    named = make_robust(CAR, [shift("scale", scale.removesuffix("_scale"), factor=factor)])
    ours, bare = drive(make_robust(CAR, **{scale: factor})), drive(gymnasium.make(CAR))
    assert drive(named) == ours != bare
    monkeypatch.setattr(car_dynamics, constant, getattr(car_dynamics, constant) * factor)
    assert ours == drive(gymnasium.make(CAR))


def test_the_cars_size_and_mass_scales():
    with pytest.warns(ShiftWarning, match="using v3"):
        env = make_robust("CarRacing-v2", morphology_scale=1.5, mass_scale=2, friction_scale=0.5)
    bare = gymnasium.make(CAR)
    for _ in range(2):
        assert env.reset(seed=0)[1]["shifts"] == {
            "friction_scale": 0.5,
            "morphology_scale": 1.5,
            "mass_scale": 2,
        }
    bare.reset(seed=0)
    car, stock = env.unwrapped.car, bare.unwrapped.car
    assert {tile.road_friction for tile in env.unwrapped.road} == {0.5}
    assert (car.hull.mass, car.wheels[0].mass) == pytest.approx((4.5 * stock.hull.mass, 4.5 * stock.wheels[0].mass))
    assert car.wheels[0].wheel_rad == pytest.approx(1.5 * stock.wheels[0].wheel_rad)
    assert car.wheels[0].joint.GetMaxMotorTorque() == pytest.approx(2.25 * stock.wheels[0].joint.GetMaxMotorTorque())


@pytest.mark.parametrize(("gray", "channels"), [(True, 3), (False, 9)])
def test_a_card_stacks_frames(gray, channels):
    env, bare = make_env({"env_id": CAR, "observation": {"frames": 3, "gray": gray}}), gymnasium.make(CAR)
    frames = [bare.reset(seed=0)[0], bare.step(np.zeros(3))[0]]
    env.reset(seed=0)
    observation = env.step(np.zeros(3))[0]
    assert observation in env.observation_space
    assert observation.shape == (channels, 96, 96)
    for position, frame in ((0, frames[0]), (1, frames[0]), (2, frames[1])):
        if gray:
            np.testing.assert_array_equal(observation[position], np.floor(frame @ [0.299, 0.587, 0.114]))
        else:
            np.testing.assert_array_equal(observation[3 * position : 3 * position + 3], frame.transpose(2, 0, 1))


def test_a_mass_that_is_set_holds_whatever_the_cars_size():
    env = make_robust(CAR, [shift("set", "body_mass", index="hull", value=10)], morphology_scale=1.5)
    env.reset(seed=0)
    assert env.unwrapped.car.hull.mass == pytest.approx(10)


def test_a_shift_of_gravity_keeps_the_sideways_part_that_the_task_has_set():
    env = make_robust(WALKER, [shift("scale", "gravity", factor=0.5)])
    env.unwrapped.world.gravity = (2.0, -10.0)
    env.reset(seed=0)
    assert tuple(env.unwrapped.world.gravity) == (2.0, -5.0)


def test_a_shift_of_the_engine_leaves_the_tyres_rule_alone():
    """The stock tyre grips a slick tile as well as grass."""
    places = []
    for env in (make_robust(CAR, [shift("scale", "engine_power", factor=1.001)]), gymnasium.make(CAR)):
        env.reset(seed=0)
        for tile in env.unwrapped.road:
            tile.road_friction = 0.05
        for _ in range(15):
            env.step(np.array([0.0, 1.0, 0.0]))
        places.append(tuple(env.unwrapped.car.hull.position))
    assert places[0] == pytest.approx(places[1], abs=0.01)
