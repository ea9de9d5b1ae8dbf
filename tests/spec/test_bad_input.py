"""Invalid declarations raise `ShiftError` at build, before any write, and say what to do."""

import gymnasium
import numpy as np
import pytest
from support import arrays, differing, noise, shift, workshop

from simshift import Randomizer, ShiftError, ShiftSpec, build_pipeline, make_robust, make_robust_vec

NAN, INF = float("nan"), float("inf")
CASES = [
    ({"target": "dynamic", "mode": "scale"}, "unknown target 'dynamic'. Did you mean 'dynamics'"),
    ({"target": "dynamics", "mode": "unifrom"}, "Did you mean 'uniform'"),
    (
        {"target": "dynamics", "mode": "scale", "param": "gravity"},
        "unknown key 'param'. Did you mean 'params'",
    ),
    ({"mode": "scale"}, "'target' is required"),
    ("gravity", "must be a mapping"),
    (ShiftSpec("transition", "uniform"), "unknown transition mode 'uniform'. Valid: 'gauss'"),
    (ShiftSpec("dynamics", "scale", ["gravity"]), "params must be a mapping"),
    (shift("scale"), "'param' is required"),
    (shift("set", "gravity"), "'value' is required"),
    (shift("scale", "gravity", factr=2), "unknown key 'factr'. Did you mean 'factor'"),
    (shift("scale", "gravity", low=2), "unknown key 'low'"),
    (shift("scale", "gravty"), "unknown param 'gravty'. Did you mean 'gravity'"),
    (shift("scale", "mass"), "Did you mean .*'body_mass'"),
    (shift("scale", "geom_restitution"), "MuJoCo has no 'geom_restitution'.*geom_solref"),
    (shift("scale", "body_mass", index="fot"), "unknown body 'fot'. Did you mean 'foot'"),
    (shift("scale", "body_mass", index="arm*"), "unknown body 'arm\\*'"),
    (shift("scale", "body_mass", index=5), "no body 5; positions run from 0 to 4"),
    (shift("scale", "body_mass", index=-1), "no body -1"),
    (shift("scale", "body_mass", index=[]), "params.index"),
    (shift("scale", "body_mass", index=1.5), "params.index"),
    (shift("scale", "body_mass", index=True), "params.index"),
    (shift("scale", "body_mass", index=1, component="x"), "single number"),
    (shift("scale", "body_com", index=1, component="w"), "unknown component 'w'"),
    (shift("scale", "gravity", index="torso"), "picks a component"),
    (shift("scale", "tendon_damping", index="all"), "this model has no tendon"),
    (shift("scale", "actuator_kp", index="all"), "not a servo; 'actuator_gear'"),
    (shift("set", "joint_limit_lower", index="rootx", value=0), "'rootx' has no limits"),
    (shift("set", "freejoint_pos", index="torso", value=0), "no free joint"),
    (shift("scale", "gravity", factor="much"), "params.factor: expected a number"),
    (shift("scale", "gravity", factor="1,2"), "with a point"),
    (shift("scale", "gravity", factor=True), "params.factor: expected a number"),
    (shift("scale", "gravity", factor=None), "params.factor"),
    (shift("scale", "gravity", factor=NAN), "params.factor: expected a finite number"),
    (shift("scale", "gravity", factor=1e308), "must be finite"),
    (shift("set", "gravity", value=[0, NAN, 1]), "params.value: expected a finite"),
    (shift("translate", "body_com", index=1, offset=[1, 2]), "params.offset.*3 \\(one per component\\)"),
    (shift("uniform", "gravity", high=INF), "params.high: expected a finite"),
    (shift("uniform", "gravity", low=2, high=1), "range is empty"),
    (shift("uniform", "gravity", operation="add"), "needs both 'low' and 'high'"),
    (shift("uniform", "gravity", operation="mul"), "unknown operation 'mul'. Valid: 'scale', 'set', 'add'"),
    (shift("uniform", "gravity", clip=[2, 1]), "params.clip: the range"),
    (shift("uniform", "gravity", clip=1), "params.clip"),
    (shift("uniform", "gravity", buckets=0), "params.buckets"),
    (shift("uniform", "gravity", buckets=2.5), "whole number"),
    (shift("uniform", "gravity", per_entity="maybe"), "params.per_entity"),
    (shift("uniform", "gravity", resample="episodes"), "Did you mean 'episode'"),
    (shift("uniform", "gravity", resample=-1), "params.resample"),
    (shift("loguniform", "gravity", low=0), "params.low: must be greater than 0"),
    (shift("gauss", "gravity", sigma=-1), "params.sigma"),
    (shift("choice", "gravity", values=[]), "params.values"),
    (shift("choice", "gravity", values=[1, 2], weights=[1]), "as many weights"),
    (shift("choice", "gravity", values=[1], weights=[0]), "sum above 0"),
    (shift("scale", "body_mass", index="foot", factor=0), "params.factor = 0.* 'foot' .* must be above 0"),
    (shift("uniform", "body_mass", index="all", low=-0.1), "params.low = -0.1"),
    (shift("uniform", "body_mass", index="all", operation="add", low=-3, high=3), "of 'leg' from 2.78"),
    (shift("gauss", "body_mass", index="all", mu=-1), "params.mu"),
    (shift("gauss", "body_mass", index="all", clip=[-1, 2]), "params.clip"),
    (shift("choice", "geom_friction", index="all", values=[1, -1]), "params.values.*at least 0"),
    (shift("scale", "body_inertia", index="torso", factor=3), "triangle inequality"),
    (shift("uniform", "body_inertia_xyz", index=1, per_component=True, low=-1), "above 0"),
    (shift("set", "joint_limit_lower", index="foot_joint", value=1), "below 'joint_limit_upper'"),
    (shift("set", "geom_solref", index=0, value=[1, -1]), "one sign"),
    (shift("set", "cam_quat", value=0), "no orientation"),
    (shift("set", "timestep", value=0), "above 0"),
    (shift("scale", "body_mass", index=1, schedule={"type": "linear", "t1": 9}), "with the schedule at 0"),
    (shift("scale", "gravity", schedule={"type": "lineer"}), "schedule.type.*Did you mean 'linear'"),
    (shift("scale", "gravity", schedule={"clock": "wall"}), "Valid: 'episode', 'training'"),
    (shift("scale", "gravity", schedule={"type": "sine", "period": 0}), "schedule.period"),
    (shift("scale", "gravity", schedule={"type": "linear", "t0": 5}), "t1 .* lies before t0"),
    (shift("scale", "gravity", schedule={"stat": 1}), "Did you mean 'start'"),
    (shift("scale", "gravity", schedule="linear"), "schedule must be a mapping"),
    (shift("scale", "gravity", seed=-1), "seed must be"),
    (shift("scale", "gravity", name="_hidden"), "name must be text"),
    (shift("scale", "gravity", name="valid"), "2 shifts are named 'valid'"),
    (shift("push", body="torzo"), "params.body: unknown body 'torzo'. Did you mean 'torso'"),
    (shift("push", interval=0), "params.interval"),
    (shift("push", direction=[0, 0, 0]), "length above 0"),
    (shift("push", direction="random_yx"), "Did you mean 'random_x"),
    (noise(sigma=-1), "params.sigma"),
]


@pytest.fixture(scope="module")
def env():
    return gymnasium.make("Hopper-v5")


@pytest.mark.parametrize(("bad", "message"), CASES)
def test_refused_at_build_before_any_write(env, bad, message):
    before = arrays(env.unwrapped.model)
    with pytest.raises(ShiftError, match=message) as caught:
        build_pipeline(env, [shift("scale", "dof_damping", index="all", factor=2, name="valid"), bad])
    assert "shift" in str(caught.value)
    assert differing(env.unwrapped.model, before) == []


def test_the_message_names_the_shift_by_its_name():
    for params in ({"low": "x"}, {"index": "x"}, {"low": -1, "index": 1}):
        with pytest.raises(ShiftError, match="'legs' \\(dynamics uniform\\)"):
            make_robust_vec("Hopper-v5", 2, [shift("uniform", "body_mass", name="legs", **params)])


def test_a_spec_changed_after_construction_is_checked_too():
    spec = shift("scale", "gravity")
    spec.mode = "wobble"
    with pytest.raises(ValueError, match="unknown dynamics mode 'wobble'"):
        make_robust("Hopper-v5", [spec])


def test_shifts_that_are_invalid_only_together():
    shifts = [shift("uniform", "body_inertia_xyz", index="torso", component=c, low=0.95, high=1.05) for c in "xy"]
    with pytest.raises(ShiftError, match="shifts .*triangle inequality. Narrow"):
        make_robust("Hopper-v5", shifts)
    ends = [
        shift("set", f"joint_limit_{end}", index="foot_joint", value=v) for end, v in (("lower", 0.2), ("upper", 0.1))
    ]
    with pytest.raises(ShiftError, match="below 'joint_limit_upper'"):
        make_robust("Hopper-v5", ends)


def test_a_position_gain_on_a_velocity_servo():
    with pytest.raises(ShiftError, match="'actuator_kd'"):
        Randomizer(workshop(), [shift("set", "actuator_kp", index="spin", value=1)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_robust("Hoper-v5"), "Did you mean 'Hopper-v5'"),
        (lambda: make_robust("Hopper-v5", colour=1), "colour"),
        (lambda: make_robust("Hopper-v5", seed=1.5), "seed must be"),
        (lambda: make_robust("Hopper-v5", "missing.yaml"), "missing.yaml: cannot read"),
        (lambda: make_robust_vec("Hopper-v5", 0), "num_envs must be"),
        (lambda: make_robust_vec("Hopper-v5", 2, num_threads=-1), "num_threads must be"),
        (lambda: make_robust_vec("Hopper-v5", 2, autoreset_mode="same"), "Did you mean 'SameStep'"),
        (lambda: build_pipeline("Hopper-v5", []), "use make_robust"),
        (lambda: Randomizer(np.zeros(3), []), "no adapter knows ndarray"),
        (lambda: Randomizer(workshop(), 3), "must be a list"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ShiftError, match=message):
        build()
