"""The check against shifts whose truth a simulator settles that was built with the value, and without simshift."""

from functools import cache

import gymnasium
import mujoco
import numpy as np
import pytest
from support import GYMNASIUM_ASSETS, WORKSHOP, shift, trajectory
from test_oracle import compiled_twice

from simshift import check

LIVE, INERT = True, False

MUJOCO = [
    (INERT, "hopper", "geom_friction_spin", "foot_geom", 0.5),
    (INERT, "hopper", "geom_friction_roll", "foot_geom", 0.5),
    (INERT, "hopper", "geom_gap", "foot_geom", 0.02),
    (INERT, "hopper", "wind", None, 8.0),
    (INERT, "hopper", "body_inertia", "torso", lambda x: x * 1.05),
    (INERT, "hopper", "joint_spring_ref", "leg_joint", 0.4),
    (INERT, "hopper", "actuator_force_limit", 0, 5.0),
    (INERT, "hopper", "geom_rgba", "foot_geom", [0.1, 0.2, 0.3, 1.0]),
    (INERT, "hopper", "cam_pos", "track", [0.0, -4.0, 0.0]),
    (INERT, "hopper", "body_com", "thigh", lambda x: x + np.array([0, 0.02, 0])),
    (INERT, "hopper", "body_pos_xyz", "torso", lambda x: x + np.array([0, 0.3, 0])),
    (INERT, "walker2d_v5", "geom_friction", "floor", 0.2),
    (INERT, "half_cheetah", "geom_friction", "bfoot", 0.1),
    (INERT, "half_cheetah", "geom_friction_spin", "floor", 0.9),
    (INERT, "ant", "geom_friction", "left_ankle_geom", 0.3),
    (INERT, "ant", "geom_friction", "floor", 0.5),
    (INERT, "swimmer", "gravity", None, -3.0),
    (INERT, "swimmer", "geom_friction", "floor", 3.0),
    (INERT, "reacher", "gravity", None, -3.0),
    (INERT, "reacher", "geom_margin", "link1", 0.01),
    (INERT, "reacher", "body_mass", "target", lambda x: x * 3),
    (INERT, "inverted_pendulum", "geom_solref", "cpole", [0.05, 0.5]),
    (INERT, "inverted_pendulum", "body_inertia_xyz", "cart", lambda x: x * 5),
    (INERT, "inverted_pendulum", "geom_size", "cart", 0.2),
    (INERT, "inverted_double_pendulum", "site_pos", "tip", [0.0, 0.0, 0.9]),
    (INERT, "humanoid", "tendon_rest_length", "left_hipknee", 0.3),
    (INERT, "workshop", "geom_friction", "puck", 2.0),
    (INERT, "workshop", "geom_friction", "wheel_disc", 2.0),
    (INERT, "workshop", "geom_friction", "floor", 0.1),
    (LIVE, "hopper", "geom_friction", "floor", 2.5),
    (LIVE, "hopper", "geom_friction", "foot_geom", 1.5),
    (LIVE, "hopper", "gravity", None, -9.81001),
    (LIVE, "hopper", "body_mass", "foot", lambda x: x * 1.0001),
    (LIVE, "hopper", "body_inertia_xyz", "torso", lambda x: x * 1.05),
    (LIVE, "hopper", "body_com", "thigh", lambda x: x + np.array([0.02, 0, 0])),
    (LIVE, "hopper", "joint_limit_lower", "leg_joint", -2.5),
    (LIVE, "hopper", "actuator_force_limit", 0, 0.99),
    (LIVE, "hopper", "geom_margin", "foot_geom", 0.005),
    (LIVE, "hopper", "geom_size", "torso_geom", 0.06),
    (LIVE, "hopper", "viscosity", None, 0.001),
    (LIVE, "walker2d_v5", "dof_frictionloss", "leg_joint", 0.01),
    (LIVE, "walker2d_v5", "geom_friction", "floor", 1.0),
    (LIVE, "half_cheetah", "joint_spring_ref", "bthigh", 0.01),
    (LIVE, "half_cheetah", "geom_friction", "bfoot", 0.5),
    (LIVE, "ant", "dof_armature", "hip_1", 1.01),
    (LIVE, "ant", "geom_friction", "floor", 1.1),
    (LIVE, "swimmer", "wind", None, 0.01),
    (LIVE, "swimmer", "air_density", None, 3990.0),
    (LIVE, "reacher", "actuator_gear", 1, 199.0),
    (LIVE, "reacher", "joint_limit_upper", "joint1", 2.9),
    (LIVE, "inverted_pendulum", "body_mass", "cart", lambda x: x * 1.01),
    (LIVE, "inverted_double_pendulum", "timestep", None, 0.0099),
    (LIVE, "humanoid", "tendon_damping", "left_hipknee", 0.1),
    (LIVE, "humanoid", "geom_solref", "head", [0.05, 0.5]),
    (LIVE, "workshop", "pair_friction", "puck_floor", 0.1),
    (LIVE, "workshop", "site_pos", "tip", [0.05, 0.0, -0.24]),
    (LIVE, "workshop", "geom_friction_roll", "cube", 0.05),
    (LIVE, "workshop", "tendon_limit_upper", "belt", 0.029),
    (LIVE, "workshop", "actuator_kd", "spin", 0.29),
]


def name_of(case):
    return f"{'live' if case[0] else 'inert'}-" + "-".join(str(part) for part in case[1:4])


def agrees(result, truth):
    """No inert case may pass, and no live one may be called anything else."""
    return result.findings[0].verdict in (("live", "partial") if truth else ("inert", "not exercised"))


def steps_differ(nominal, fresh):
    """Whether one step of the two models ever differs from the same state. That leaves chaos no time."""
    ours, theirs, random = mujoco.MjData(nominal), mujoco.MjData(fresh), np.random.default_rng(1)
    kind = mujoco.mjtState.mjSTATE_INTEGRATION
    for _ in range(6):
        mujoco.mj_resetData(nominal, ours)
        ours.qvel[:] = random.normal(0, 0.5, nominal.nv)
        for step in range(1000):
            if step % 50 == 0:
                ours.ctrl[:] = np.where(random.uniform(size=nominal.nu) < 0.5, *nominal.actuator_ctrlrange.T)
            mujoco.mj_copyState(nominal, ours, theirs, kind)
            mujoco.mj_step(nominal, ours), mujoco.mj_step(fresh, theirs)
            if np.abs(ours.qvel - theirs.qvel).max() > 1e-9:
                return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("case", MUJOCO, ids=name_of)
@pytest.mark.exhaustive(every=3)
def test_mujoco(case):
    truth, robot, param, entity, value = case
    path = WORKSHOP if robot == "workshop" else GYMNASIUM_ASSETS / f"{robot}.xml"
    nominal, value, fresh = compiled_twice(path, param, entity, value)
    assert steps_differ(nominal, fresh) == truth
    result = check(path, [shift("set", param, index=entity, value=value)], num_threads=1)
    assert agrees(result, truth), result


LANDER, WALKER = "LunarLanderContinuous-v3", "BipedalWalker-v3"
WINDY = {"enable_wind": True}
# Each with the task's own arguments, and where a stock task takes the value: an argument, or a module's constant.
BOX2D = [
    (INERT, LANDER, "wind_power", None, 2.0, {}, "wind_power"),
    (INERT, LANDER, "turbulence_power", None, 0.2, {}, "turbulence_power"),
    (INERT, LANDER, "enable_wind", None, 2, WINDY, "enable_wind"),
    (INERT, LANDER, "gravity", None, -10.0, {}, "gravity"),
    (INERT, "LunarLander-v3", "wind_power", None, 19.0, {"gravity": -5.0}, "wind_power"),
    (INERT, WALKER, "friction", "shin_*", 0.2, {}, "LOWER_FD.friction"),
    (LIVE, LANDER, "wind_power", None, 14.9, WINDY, "wind_power"),
    (LIVE, LANDER, "turbulence_power", None, 1.4, WINDY, "turbulence_power"),
    (LIVE, LANDER, "enable_wind", None, 1, {}, "enable_wind"),
    (LIVE, LANDER, "gravity", None, -10.01, {}, "gravity"),
    (LIVE, LANDER, "main_engine_power", None, 12.9, {}, "MAIN_ENGINE_POWER"),
    (LIVE, "LunarLander-v3", "side_engine_power", None, 0.59, {}, "SIDE_ENGINE_POWER"),
    (LIVE, WALKER, "friction", "ground", 2.4, {}, "FRICTION"),
    (LIVE, WALKER, "friction", "shin_*", 0.3, {}, "LOWER_FD.friction"),
    (LIVE, WALKER, "geom_density", "hull", 5.1, {}, "HULL_FD.density"),
]


@pytest.mark.parametrize("case", BOX2D, ids=name_of)
def test_box2d(case, monkeypatch):
    pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    truth, task, param, entity, value, arguments, home = case
    result = check({"env_id": task, "env_kwargs": arguments}, [shift("set", param, index=entity, value=value)])
    plain = trajectory(gymnasium.make(task, **arguments), 600)
    if home.islower():
        arguments = arguments | {home: value}
    else:
        monkeypatch.setattr(f"{type(gymnasium.make(task).unwrapped).__module__}.{home}", value)
    assert np.array_equal(trajectory(gymnasium.make(task, **arguments), 600), plain) != truth
    assert agrees(result, truth), result


STEEL = [
    (INERT, "steel", "geom_friction", "upper_shape", 1.2),
    (INERT, "steel", "geom_restitution", "lower_shape", 0.9),
    (INERT, "steel", "geom_margin", "lower_shape", 0.005),
    (INERT, "steel", "geom_gap", "upper_shape", 0.01),
    (INERT, "steel", "geom_pos", "upper_shape", [0.2, 0.02, 0.0]),
    (INERT, "steel", "geom_size_xyz", "upper_shape", [0.1, 0.02, 0.02]),
    (INERT, "steel", "joint_spring_ref", "shoulder", 0.4),
    (INERT, "steel", "dof_velocity_limit", "shoulder", 45.0),
    (INERT, "steel", "actuator_force_limit", "shoulder", 90.0),
    (INERT, "steel", "body_com", "upper", [0.2, 0.02, 0.0]),
    (LIVE, "steel", "gravity", None, -9.7),
    (LIVE, "steel", "body_mass_inertia", "lower", 0.8),
    (LIVE, "steel", "body_com", "upper", [0.21, 0.0, 0.0]),
    (LIVE, "steel", "geom_friction", "box_shape", 0.55),
    (LIVE, "steel", "geom_friction", "floor", 0.45),
    (LIVE, "steel", "geom_restitution", "ball_shape", 0.9),
    (LIVE, "steel", "geom_size", "ball_shape", 0.101),
    (LIVE, "steel", "actuator_kp", "shoulder", 21.0),
    (LIVE, "steel", "actuator_force_limit", "shoulder", 5.0),
    (LIVE, "steel", "dof_damping", "elbow", 0.055),
    (LIVE, "steel", "dof_velocity_limit", "elbow", 3.0),
    (LIVE, "steel", "joint_spring_ref", "elbow", 0.05),
]


@cache
def steel_nominal():
    from newton_scene import Sim

    return Sim().rollout(100)


@pytest.mark.slow
@pytest.mark.parametrize("case", STEEL, ids=name_of)
@pytest.mark.exhaustive(every=13)
def test_steel(case):
    from newton_scene import Sim, edited

    truth, _, param, entity, value = case
    gap = np.abs(Sim(builders=[edited(param, entity, value)] * 2).rollout(100) - steel_nominal()).max()
    assert gap > 1e-4 if truth else gap < 1e-5
    shifts = [shift("set", param, index=entity, value=value)]
    result = check(Sim(shifts=shifts).solver, shifts, episodes=2, steps=50)
    assert agrees(result, truth), result


def test_the_corpus_has_forty_of_each():
    truths = [case[0] for case in (*MUJOCO, *BOX2D, *STEEL)]
    assert min(truths.count(LIVE), truths.count(INERT)) >= 40
