"""Schedules on both clocks, and how shifts compose at every step."""

import gymnasium
import mujoco
import numpy as np
import pytest
from support import shift

from simshift import NoEffectWarning, ShiftWarning, build_pipeline, make_robust
from simshift.adapters import get_adapter

RAMP = {"type": "linear", "start": 1.0, "end": 0.5, "t1": 4}


def make(*shifts):
    return make_robust("Hopper-v5", shifts, seed=0, terminate_when_unhealthy=False)


def watch(env, read, steps):
    """What the model holds during each step of a new episode."""
    env.reset()
    values = []
    for _ in range(steps):
        env.step(np.zeros(3))
        values.append(np.copy(read(env.unwrapped.model)))
    return np.array(values)


def gravity(model):
    return model.opt.gravity[2] / -9.81


def gears(model):
    return model.actuator_gear[:, 0]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"type": "constant", "start": 0.7}, [0.7] * 9),
        ({}, [0] * 9),
        (
            {"type": "linear", "start": 1, "end": 0.8, "t0": 2, "t1": 6},
            [1, 1, 1, 0.95, 0.9, 0.85, 0.8, 0.8, 0.8],
        ),
        ({"type": "linear", "start": 1, "end": 1.2, "t1": 4}, [1, 1.05, 1.1, 1.15, 1.2, 1.2, 1.2, 1.2, 1.2]),
        ({"type": "step", "start": 1, "end": 0.8, "t1": 4}, [1, 1, 1, 1, 0.8, 0.8, 0.8, 0.8, 0.8]),
        (
            {"type": "sine", "start": 0.8, "end": 1.2, "period": 8},
            [1, 1.1414, 1.2, 1.1414, 1, 0.8586, 0.8, 0.8586, 1],
        ),
    ],
)
def test_each_type_starts_anew_in_every_episode(schedule, expected):
    env = make(shift("scale", "gravity", schedule=schedule))
    for _ in range(2):
        np.testing.assert_allclose(watch(env, gravity, 9), expected, atol=1e-4)


def test_the_training_clock_runs_on_through_resets_and_checkpoints():
    spec = shift("scale", "gravity", schedule={"type": "linear", "start": 1, "end": 2, "t1": 10, "clock": "training"})
    env, resumed = make(spec), make(spec)
    np.testing.assert_allclose(watch(env, gravity, 3), [1, 1.1, 1.2])
    np.testing.assert_allclose(watch(env, gravity, 2), [1.3, 1.4])
    resumed.load_state_dict(env.state_dict())
    np.testing.assert_allclose(watch(resumed, gravity, 2), [1.5, 1.6])


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"low": 2, "high": 3}, lambda draw, m: 200 + (200 * draw - 200) * m),
        ({"low": 2, "high": 3, "operation": "add"}, lambda draw, m: 200 + draw * m),
        ({"low": 50, "high": 60, "operation": "set"}, lambda draw, m: 200 + (draw - 200) * m),
        ({"low": 50, "high": 60, "operation": "set", "nominal": 100}, lambda draw, m: 100 + (draw - 100) * m),
    ],
)
def test_on_a_drawn_mode_the_multiplier_scales_the_distance_from_nominal(params, expected):
    env = make(shift("uniform", "actuator_gear", schedule={"type": "linear", "t1": 4}, name="gear", **params))
    values = watch(env, gears, 6)[:, 0]
    draw = env.reset(seed=0)[1]["shifts"]["gear"]
    np.testing.assert_allclose(values, expected(draw, np.array([0, 0.25, 0.5, 0.75, 1, 1])))


def test_translate_follows_its_schedule():
    env = make(shift("translate", "body_com", index="torso", offset=[0.1, 0, 0], schedule=RAMP))
    np.testing.assert_allclose(watch(env, lambda model: model.body_ipos[1, 0], 5), [0.1, 0.0875, 0.075, 0.0625, 0.05])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("scheduled_first", [False, True])
def test_the_later_shift_wins_per_entity_at_every_step(scheduled_first, nested):
    first = shift("scale", "actuator_gear", index="all", factor=0.8, schedule=RAMP if scheduled_first else None)
    second = shift("scale", "actuator_gear", index=1, factor=0.1, schedule=None if scheduled_first else RAMP)
    env = build_pipeline(make(first), [second]) if nested else make(first, second)
    ramp, level = np.array([1, 0.875, 0.75, 0.625, 0.5]), np.ones(5)
    outer, inner = (ramp, level) if scheduled_first else (level, ramp)
    np.testing.assert_allclose(watch(env, gears, 5), np.transpose([160 * outer, 20 * inner, 160 * outer]))


def test_the_later_shift_wins_across_names_and_per_component():
    nominal = gymnasium.make("Hopper-v5").unwrapped.model
    env = make(
        shift("scale", "body_mass_inertia", index="all", factor=2, schedule=RAMP),
        shift("set", "body_mass", index="foot", value=1),
        shift("translate", "body_pos_xyz", index="foot", offset=[0.1, 0.1, 0.1], schedule=RAMP),
        shift("set", "body_pos", index="foot", value=-0.3),
    )
    seen = watch(env, lambda model: [model.body_mass[4], model.body_inertia[4, 0], *model.body_pos[4]], 3)[-1]
    np.testing.assert_allclose(seen, [1, nominal.body_inertia[4, 0] * 1.5, 0.13 + 0.075, 0.075, -0.3])


def test_shifts_do_not_multiply_and_the_hidden_one_is_reported():
    with pytest.warns(NoEffectWarning, match="overrides all of it"):
        env = make(shift("scale", "gravity", factor=1.2), shift("scale", "gravity", factor=1.5))
    assert watch(env, gravity, 1)[0] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (shift("set", "gravity", value=-5, schedule=RAMP), "ignores its schedule"),
        (shift("scale", "gravity", schedule={"start": 1, "end": 2, "t1": 9}), "'constant' schedule ignores"),
        (shift("uniform", "gravity", schedule={}), "always 0"),
        (shift("push", schedule={}), "always 0"),
        (shift("uniform", "gravity", nominal=1), "'nominal' is ignored"),
    ],
)
def test_what_would_be_ignored_is_reported(spec, message):
    with pytest.warns(ShiftWarning, match=message):
        make(spec)


def test_constants_are_refreshed_once_and_only_when_due(monkeypatch):
    masses = [shift("uniform", "body_mass", index=body) for body in ("torso", "leg")]
    step = {"type": "step", "start": 1, "end": 2, "t1": 3}
    envs = {
        "several": make(
            *masses, shift("uniform", "actuator_gear", index="all"), shift("scale", "gravity", schedule=RAMP)
        ),
        "nested": build_pipeline(make(masses[0]), masses[1:]),
        "no constants": make(shift("uniform", "gravity"), shift("uniform", "geom_friction", index="all")),
        "fixed": make(shift("scale", "body_mass", index="all", factor=2)),
        "scheduled": make(shift("scale", "body_mass", index="all", schedule=step)),
    }
    # The first write also looks for constants that the task has set by hand.
    for env in envs.values():
        get_adapter(env).apply("dof_armature", factor=2, index="foot_joint")
    calls, set_const = [], mujoco.mj_setConst
    monkeypatch.setattr(mujoco, "mj_setConst", lambda *arguments: calls.append(set_const(*arguments)))
    counts = {}
    for name, env in envs.items():
        calls.clear()
        for _ in range(4):
            watch(env, gravity, 6)
        counts[name] = len(calls)
    assert counts == {"several": 4, "nested": 4, "no constants": 0, "fixed": 1, "scheduled": 7}
