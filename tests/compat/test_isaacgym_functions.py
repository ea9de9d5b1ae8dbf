"""IsaacGymEnvs' functions: the recorded results of the originals, with their defects mended."""

# ruff: noqa: NPY002
import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from support import shared_file

from simshift import ShiftError
from simshift.compat import isaacgym
from simshift.compat.isaacgym import apply_random_samples, generate_random_samples, get_bucketed_val

# For the cases in which the original is wrong, by their number.
MENDED = {
    20: [0.05, 0.75],
    21: [0.0],
    22: ShiftError,
    23: ShiftError,
    24: ShiftError,
    30: 0.5,
    32: 1.125,
    33: 2.73,
    34: -0.5,
    43: 0.3,
    44: [1.0, 1.2],
    47: 0.02,
}


@pytest.fixture(autouse=True)
def seeded():
    state = np.random.get_state()
    np.random.seed(0)
    yield
    np.random.set_state(state)


def rule(low, high, operation="scaling", distribution="uniform", **keys):
    return {"range": [low, high], "operation": operation, "distribution": distribution, **keys}


def vector(x, y, z):
    return SimpleNamespace(x=x, y=y, z=z)


def sim_params():
    return SimpleNamespace(gravity=vector(0, 0, -10), physx=SimpleNamespace(rest_offset=0.01))


def dofs(**fields):
    return np.array(list(zip(*fields.values(), strict=True)), dtype=[(name, np.float64) for name in fields])


def gym_with(shapes):
    return SimpleNamespace(
        get_actor_count=lambda env: len(shapes),
        get_actor_handle=lambda env, position: list(shapes)[position],
        get_actor_name=lambda env, handle: handle,
        get_actor_rigid_shape_count=lambda env, handle: shapes[handle],
    )


def applied(attr, nominal, params, step=0, *others):
    prop = SimpleNamespace(**{attr: 999})
    assert apply_random_samples(prop, {attr: nominal}, attr, params, step, *others) is None
    return getattr(prop, attr)


def run(function, given, extern):
    if function == "generate_random_samples":
        return generate_random_samples(given["params"], given["shape"], given["step"], extern)
    if function == "get_bucketed_val":
        return get_bucketed_val(given["value"], given["params"])
    if function == "check_buckets":
        return isaacgym.check_buckets(
            gym_with({"a": given["shapes_per_env"]}), range(given["num_envs"]), given["dr_params"]
        )
    attr, nominal = given["attr"], given["original"]
    arguments = (given["params"], given["step"], extern, given.get("bucketing_params"))
    if given["prop_kind"] == "object":
        return applied(attr, nominal, *arguments)
    if given["prop_kind"] == "structured_array":
        apply_random_samples(prop := dofs(**{attr: [999] * len(nominal)}), dofs(**{attr: nominal}), attr, *arguments)
        return prop[attr]
    apply_random_samples(
        prop := sim_params(), {attr: vector(*nominal) if attr == "gravity" else nominal}, attr, *arguments
    )
    return list(vars(prop.gravity).values()) if attr == "gravity" else prop.physx.rest_offset


def test_the_recorded_cases():
    cases = json.loads(shared_file("isaacgym/dr_utils_vectors.json").read_text())["vectors"]
    assert {case["id"] for case in cases if "quirk" in case} == set(MENDED)
    for case in cases:
        given = case["input"]
        expected = MENDED.get(case["id"], AssertionError if "raises" in case else case.get("output"))
        extern = np.array(given["extern_sample"]) if "extern_sample" in given else None
        if isinstance(expected, type):
            with pytest.raises(expected):
                run(case["function"], given, extern)
        elif expected is None:
            assert run(case["function"], given, extern) is None
        else:
            result = run(case["function"], given, extern)
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-9, err_msg=str(case))
            assert case["function"] != "generate_random_samples" or result.shape == np.shape(expected)
        assert extern is None or extern.tolist() == given["extern_sample"]


@pytest.mark.parametrize(
    ("params", "quartiles"),
    [
        (rule(0.2, 3), [0.95, 1.3, 1.65]),
        (rule(0.2, 3, "additive"), [0.45, 0.8, 1.15]),
        (rule(0.2, 3, distribution="loguniform"), 0.6 * (2 / 0.6) ** np.array([0.25, 0.5, 0.75])),
        (rule(0.2, 3, "additive", "loguniform"), 0.1 * 15 ** np.array([0.25, 0.5, 0.75])),
        (rule(2, 0.4, distribution="gaussian"), [1.3651, 1.5, 1.6349]),
        (rule(2, 0.4, "additive", "gaussian"), [0.8651, 1, 1.1349]),
    ],
)
def test_the_distributions_halfway_through_a_schedule(params, quartiles):
    draws = generate_random_samples(params | {"schedule": "linear", "schedule_steps": 100}, (200, 200), 50)
    np.testing.assert_allclose(np.quantile(draws, [0.25, 0.5, 0.75]), quartiles, rtol=0.02)


def test_the_global_seed_decides():
    first, second = (generate_random_samples(rule(0, 1), 3, 0) for _ in range(2))
    np.random.seed(0)
    assert generate_random_samples(rule(0, 1), 3, 0).tolist() == first.tolist() != second.tolist()


def test_buckets_clamp_at_both_ends_and_span_the_distribution():
    assert get_bucketed_val([-9, 0.8, 9], rule(0.5, 1.5, num_buckets=4)).tolist() == [0.5, 0.75, 1.25]
    assert get_bucketed_val([-9, 9], rule(1, 0.25, distribution="gaussian", num_buckets=4)).tolist() == [0.5, 1.25]
    assert get_bucketed_val([-9, 9], rule(1, 5, distribution="loguniform", num_buckets=4)).tolist() == [1, 4]


def test_the_draw_is_bucketed_and_not_the_value():
    bucketed = rule(0.5, 1.5, num_buckets=4)
    values = [applied("friction", 0.25, bucketed) for _ in range(100)]
    assert set(values) == {0.125, 0.1875, 0.25, 0.3125} and type(values[0]) is float
    apply_random_samples(prop := dofs(damping=[0] * 100), dofs(damping=[0.25] * 100), "damping", bucketed, 0)
    assert set(prop["damping"]) == set(values)


def test_an_additive_loguniform_rule_starts_at_zero():
    scheduled = rule(0.1, 1, "additive", "loguniform", schedule="linear", schedule_steps=9)
    assert applied("mass", 2.0, scheduled) == 2


def test_external_samples_are_split_in_order_and_left_as_they_are():
    sample, prop, offset = np.array([1.0, 2.0, 3.0]), dofs(damping=[1, 1]), 0
    scheduled = rule(0, 1, "additive", schedule="linear", schedule_steps=2)
    part, offset = isaacgym.get_attr_val_from_sample(sample, offset, prop, "damping")
    apply_random_samples(prop, prop.copy(), "damping", scheduled, 1, part)
    assert isaacgym.get_attr_val_from_sample(sample, offset, object(), "mass") == (3, 3)
    assert (prop["damping"].tolist(), part.tolist(), sample.tolist()) == ([1.5, 2], [1, 2], [1, 2, 3])
    with pytest.raises(ShiftError, match="has 3 values"):
        isaacgym.get_attr_val_from_sample(sample, 3, object(), "mass")
    with pytest.raises(ShiftError, match="has 2 values, but the external sample has 3"):
        apply_random_samples(prop, prop.copy(), "damping", scheduled, 1, sample)


def test_sim_params_do_not_drift_when_the_nominal_is_the_same_object():
    prop = sim_params()
    nominal = dict(vars(prop))
    for attr in ["gravity", "rest_offset"] * 3:
        apply_random_samples(prop, nominal, attr, rule(2, 2), 0)
    assert (prop.gravity.z, prop.physx.rest_offset) == (-20, 0.02)
    with pytest.raises(ShiftError, match="unknown sim param 'dt'"):
        apply_random_samples(prop, nominal, "dt", rule(2, 2), 0)


def test_values_stay_physical():
    masses = [applied("mass", 1.0, rule(1, 1, distribution="gaussian")) for _ in range(300)]
    assert min(masses) > 0 and len(set(masses)) == 300
    assert applied("mass", 0.0, rule(1, 1, distribution="gaussian")) == 0
    assert applied("friction", 0.5, rule(-2, -1, "additive")) == 0
    assert applied("restitution", 0.5, rule(3, 4)) == 1
    with pytest.raises(ShiftError, match="must be above 0"):
        applied("mass", 1.0, rule(-3, -2, "additive"))
    nominal = dofs(lower=[-0.1] * 200, upper=[0.1] * 200)
    prop = nominal.copy()
    apply_random_samples(prop, nominal, "lower", rule(5, 0.01, "additive", "gaussian"), 0)
    assert prop["lower"] == pytest.approx(0.1)
    for params in [rule(0, 1, "additive", "gaussian"), rule(-1, 1, "additive"), rule(-9, 9)] * 3:
        for attr in ("lower", "upper"):
            apply_random_samples(prop, nominal, attr, params, 0)
            assert (prop["lower"] <= prop["upper"]).all() and np.isfinite(prop[attr]).all() and prop[attr].std() > 0.1


@pytest.mark.parametrize(
    ("params", "kind", "words"),
    [
        ({"range": [0, 1], "operation": "additive"}, KeyError, "needs the key 'distribution'"),
        (rule(0, 1, schedule="linear"), KeyError, "needs the key 'schedule_steps'"),
        (rule(0, 1, schedule="cosine", schedule_steps=9), ShiftError, "schedule"),
        (rule(0, 1, schedule="linear", schedule_steps=0), ShiftError, "above 0"),
        (rule(0, 1, "times"), ShiftError, "operation"),
        (rule(0, 1, distribution="normal"), ShiftError, "gaussian"),
        (rule(0, 1, distribution="loguniform"), ShiftError, "above 0"),
        (rule([0], 1), ShiftError, "expected a number"),
    ],
)
def test_bad_rules(params, kind, words):
    with pytest.raises(kind, match=words):
        generate_random_samples(params, 1, 0)


def test_check_buckets_sums_over_actors_and_counts_only_their_shapes():
    def check(shapes, **actors):
        params = {name: {"rigid_shape_properties": rules} for name, rules in actors.items()}
        isaacgym.check_buckets(gym_with(shapes), range(1000), {"actor_params": params} if params else {})

    half = {"friction": {"num_buckets": 320}, "restitution": {"num_buckets": 100}}
    check({"a": 99}), check({}, a=half, b=half), check({"a": 64, "b": 99}, a={"friction": {}})
    with pytest.raises(AssertionError, match="64,001 materials"):
        check({}, a=half, b=half, c={"restitution": {"num_buckets": 1}})
    with pytest.raises(AssertionError, match="65,000 materials.*Add 'num_buckets'"):
        check({"a": 65}, a={"friction": {}})


def test_the_maps():
    gym = Mock()
    getters, setters = isaacgym.get_property_getter_map(gym), isaacgym.get_property_setter_map(gym)
    assert (getters["dof_properties"], getters["sim_params"]) == (gym.get_actor_dof_properties, gym.get_sim_params)
    assert (setters["tendon_properties"], setters["sim_params"]) == (
        gym.set_actor_tendon_properties,
        gym.set_sim_params,
    )
    arguments = isaacgym.get_default_setter_args(gym)
    assert len(arguments) == 5 and arguments.keys() == getters.keys() == setters.keys()
    assert {group: own for group, own in arguments.items() if own} == {"rigid_body_properties": [True]}
