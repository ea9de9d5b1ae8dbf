"""Any declaration builds and stays valid, or raises `ShiftError`. Draws follow their law, and survive saving."""

import json

import mujoco
import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from scipy import stats
from support import arrays, differing, hopper, shift, workshop

from simshift import Randomizer, ShiftError, load_shifts, make_robust
from simshift.backends.mujoco.versions import Batch
from simshift.formats.convert import convert
from simshift.spec.modes import PARAMS as MODES
from simshift.spec.vocabulary import VOCABULARY

NUMBERS = st.sampled_from([0, 1, 0.5, 2, 0.01, 1.1, -0.1])
ADDRESS = {
    "index": st.sampled_from(["all", "all", "all", 0, 1, [1, 2], "*r*"]),
    "param": st.sampled_from(list(VOCABULARY)),
}
PART = {"component": st.sampled_from([0, 1, "all"])}
DRAWN = PART | {
    "operation": st.sampled_from(["scale", "set", "add"]),
    "per_entity": st.booleans(),
    "per_component": st.booleans(),
    "buckets": st.integers(1, 4),
}
PARAMS = {
    "scale": st.fixed_dictionaries(ADDRESS | {"factor": NUMBERS}, optional=PART),
    "set": st.fixed_dictionaries(ADDRESS | {"value": NUMBERS | st.lists(NUMBERS, max_size=3)}, optional=PART),
    "translate": st.fixed_dictionaries(ADDRESS | {"offset": NUMBERS | st.lists(NUMBERS, max_size=3)}, optional=PART),
    "gauss": st.fixed_dictionaries(ADDRESS, optional=DRAWN | {"sigma": NUMBERS}),
    "uniform": st.fixed_dictionaries(ADDRESS, optional=DRAWN | {"low": NUMBERS}),
    "choice": st.fixed_dictionaries(ADDRESS | {"values": st.lists(NUMBERS, max_size=3)}, optional=DRAWN),
}
SCHEDULES = st.none() | st.just({"type": "sine", "start": 0.5, "end": 1.5, "period": 4})
SHIFTS = st.one_of(
    st.fixed_dictionaries(
        {"target": st.just("dynamics"), "mode": st.just(mode), "params": params, "schedule": SCHEDULES}
    )
    for mode, params in PARAMS.items()
)


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(SHIFTS, min_size=1, max_size=2))
def test_declarations(shifts):
    model = workshop()
    before = arrays(model)
    try:
        randomizer = Randomizer(model, shifts, 0, data=mujoco.MjData(model))
    except ShiftError:
        assert differing(model, before) == []
        return
    for _ in range(3):
        randomizer.resample()
        randomizer.step(), randomizer.step()
        assert all(np.isfinite(array).all() for array in arrays(model).values())
        assert (model.body_mass[before["body_mass"] > 0] > 0).all()
        assert (2 * model.body_inertia.max(axis=1) <= model.body_inertia.sum(axis=1) * (1 + 1e-8)).all()
        assert (np.diff(model.jnt_range[model.jnt_limited]) > 0).all()
        assert min(model.geom_friction.min(), model.dof_damping.min(), model.dof_armature.min()) >= 0
    randomizer.restore()
    assert differing(model, before) == []


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | NUMBERS
    | st.sampled_from([3, -7, 1e308, float("nan"), 10**30, "", "all", "torso", "0,5"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["low", "sigma", "type"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def any_declaration(draw):
    target = draw(st.sampled_from(list(MODES)))
    mode = draw(st.sampled_from(list(MODES[target])))
    fields = MODES[target][mode].model_fields
    params = {"param": "body_mass", "index": "foot"} if "param" in fields else {}
    params |= {key: draw(NUMBERS) for key, field in fields.items() if field.is_required() and key not in params}
    params |= draw(st.dictionaries(st.sampled_from(list(fields)), NUMBERS | JUNK, max_size=2))
    return {"target": target, "mode": mode, "params": params, "schedule": draw(SCHEDULES | SCHEDULES | JUNK)}


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning", "ignore::RuntimeWarning")
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(any_declaration())
def test_any_mode_with_any_values_builds_and_runs_or_is_refused(declaration):
    try:
        env = make_robust("Hopper-v5", [declaration], 0)
        observation, info = env.reset()
    except ShiftError as error:
        assert "shift" in str(error)
        return
    assert len(info["shifts"]) == 1 or declaration["params"].get("optional")
    assert env.step(np.zeros(3, np.float32))[0].shape == observation.shape


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(SHIFTS, min_size=1, max_size=2))
def test_saving_and_loading_changes_no_draw(tmp_path_factory, shifts):
    path = tmp_path_factory.getbasetemp() / "saved.json"
    path.write_text(json.dumps(shifts))
    try:
        first = Randomizer(Batch(workshop(), 2, 1), shifts, 0)
    except ShiftError:
        reject()
    path.write_text(convert(path, {}, "error")[0])
    second = Randomizer(Batch(workshop(), 2, 1), load_shifts(path), 0)
    first.resample(), first.step()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    first.resample([1]), second.resample([1])
    assert first.state_dict() == second.state_dict()


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["uniform", "loguniform", "gauss"]), st.floats(0.1, 2), st.floats(0.01, 3), st.integers(0, 2**40)
)
def test_draws_follow_their_distributions(mode, low, width, seed):
    params = {"mu": low, "sigma": width} if mode == "gauss" else {"low": low, "high": low + width}
    batch = Batch(hopper(), 500, 1)
    Randomizer(batch, [shift(mode, "body_mass", index="foot", **params)], seed).resample()
    expected = {
        "uniform": stats.uniform(low, width),
        "loguniform": stats.loguniform(low, low + width),
        "gauss": stats.truncnorm(-low / width, np.inf, low, width),
    }
    factors = batch.expanded("body_mass")[:, -1] / hopper().body_mass[-1]
    # Of thirty honest samples, one falls below this bound once in 30,000 runs.
    assert stats.kstest(factors, expected[mode].cdf).pvalue > 1e-6


POSITIVE = st.floats(0.01, 0.2)


@st.composite
def valid_declaration(draw):
    """A shift of Hopper that keeps to every rule, with a random choice of the optional keys."""
    low, width = draw(st.floats(0.5, 1)), draw(POSITIVE)
    mode, params = draw(
        st.sampled_from(
            [
                ("uniform", {"low": low, "high": low + width}),
                ("loguniform", {"low": low, "high": low + width}),
                ("gauss", {"mu": low, "sigma": width}),
                ("choice", {"values": [low, low + width], "weights": [width, 1]}),
            ]
        )
    )
    optional = {
        "per_entity": st.booleans(),
        "buckets": st.integers(1, 9),
        "clip": st.just([low, low + width]),
        "saturate": st.booleans(),
        "resample": st.sampled_from(["episode", "once", 3]),
        "scheduled": st.sampled_from(["value", "range"]),
    }
    params = params | draw(st.fixed_dictionaries({}, optional=optional))
    param = draw(
        st.sampled_from(["body_mass_inertia", "dof_damping", "dof_armature", "actuator_gear", "geom_friction"])
    )
    ramp = {"type": "linear", "start": 0.5, "end": 1, "t1": 4, "clock": "training"}
    params |= {"param": param, "index": "all"}
    return {"target": "dynamics", "mode": mode, "params": params, "schedule": draw(st.sampled_from([None, ramp]))}


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(valid_declaration())
def test_a_valid_declaration_builds_without_a_warning_and_changes_the_model(declaration):
    shifted, plain = make_robust("Hopper-v5", [declaration], 0), make_robust("Hopper-v5", [], 0)
    for env in (shifted, plain):
        (draws,) = env.reset()[1]["shifts"].values() or [1.0]
        assert np.all(np.greater(draws, 0))
    before, after = arrays(plain.unwrapped.model), arrays(shifted.unwrapped.model)
    is_neutral = np.all(shifted.reset(seed=0)[1]["shifts"].popitem()[1] == 1)
    assert is_neutral == all(np.array_equal(before[name], after[name]) for name in before)
    assert np.isfinite(shifted.step(np.ones(3, np.float32))[0]).all()
