"""Any declaration either builds and stays valid, or raises `ShiftError` and changes nothing."""

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import arrays, differing, workshop

from simshift import Randomizer, ShiftError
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
