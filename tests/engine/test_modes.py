"""What each mode writes, read back from the model."""

import mujoco
import numpy as np
import pytest
from scipy import stats
from support import hopper, shift, workshop

from simshift import Randomizer
from simshift.backends.mujoco.versions import Batch

WORLDS = 2000
MASSES = hopper().body_mass.copy()


def written(*shifts, model=None):
    model = model or hopper()
    Randomizer(model, shifts, seed=0).resample()
    return model


def drawn(spec, field, model=None):
    """Return the draws and the field in many worlds."""
    batch = Batch(model or hopper(), WORLDS)
    randomizer = Randomizer(batch, spec if isinstance(spec, list) else [spec], seed=0)
    randomizer.resample()
    return next(iter(randomizer.values.values())), batch.expanded(field)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (shift("scale", "gravity", factor=1.2), [0, 0, -11.772]),
        (shift("scale", "gravity"), [0, 0, -9.81]),
        (shift("set", "gravity", value=-3.7), [0, 0, -3.7]),
        (shift("set", "gravity", value=[1, 2, 3]), [1, 2, 3]),
        (shift("set", "gravity", index=0, value=2), [2, 0, -9.81]),
        (shift("set", "gravity", component="x", value=3), [3, 0, -9.81]),
        (shift("set", "gravity", index="all", value=np.array([1.0, 2, 3])), [1, 2, 3]),
        (shift("translate", "gravity", offset=[1, 0, 0.81]), [1, 0, -9]),
        (shift("uniform", "gravity", low=2, high=2), [0, 0, -19.62]),
        (shift("uniform", "gravity", low=2, high=2, operation="add"), [0, 0, -7.81]),
        (shift("choice", "gravity", values=[-5], operation="set"), [0, 0, -5]),
        (shift("gauss", "gravity", sigma=0, operation="add"), [0, 0, -9.81]),
    ],
)
def test_formulas(spec, expected):
    np.testing.assert_allclose(written(spec).opt.gravity, expected)


@pytest.mark.parametrize(
    ("index", "bodies"),
    [
        (2, [2]),
        ("leg", [3]),
        ("t*", [1, 2]),
        ("all", [1, 2, 3, 4]),
        (["foot", 1, "th?gh"], [1, 2, 4]),
        ("4", [4]),
    ],
)
def test_addressing(index, bodies):
    model = written(shift("scale", "body_mass", index=index, factor=2))
    np.testing.assert_array_equal(model.body_mass, MASSES * np.where(np.isin(range(5), bodies), 2, 1))


def test_an_unnamed_actuator_answers_to_its_joint_and_no_index_means_the_first():
    named = written(shift("scale", "actuator_gear", index="leg_joint", factor=0.5))
    assert named.actuator_gear[:, 0].tolist() == [200, 100, 200]
    assert written(shift("scale", "actuator_gear", factor=0.5)).actuator_gear[:, 0].tolist() == [
        100,
        200,
        200,
    ]


def test_a_joint_means_all_its_dofs_and_a_listed_name_means_one():
    dofs = workshop().joint("socket").dofadr[0] + np.arange(3)
    model = written(shift("set", "dof_damping", index="socket", value=3), model=workshop())
    assert (model.dof_damping == 3).nonzero()[0].tolist() == dofs.tolist()
    model = written(shift("set", "dof_damping", index=f"socket#{dofs[1]}", value=3), model=workshop())
    assert (model.dof_damping == 3).nonzero()[0].tolist() == [dofs[1]]


def test_a_list_gives_each_entity_its_value_in_the_order_of_the_index():
    model = written(shift("set", "body_mass", index=["foot", "torso"], value=[1, 2]))
    assert model.body_mass[[4, 1]].tolist() == [1, 2]
    assert written(shift("set", "body_mass", index="all", value=[0, 1, 2, 3, 4])).body_mass.tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("spec", "distribution"),
    [
        (shift("uniform", "gravity"), stats.uniform(0.8, 0.4)),
        (shift("loguniform", "gravity", low=0.1, high=10), stats.loguniform(0.1, 10)),
        (shift("gauss", "gravity"), stats.norm(1, 0.1)),
        (shift("gauss", "gravity", mu=0.5, sigma=2), stats.norm(0.5, 2)),
    ],
)
def test_draws_follow_their_distribution(spec, distribution):
    draws, gravity = drawn(spec, "opt.gravity")
    np.testing.assert_array_equal(gravity[:, 2], -9.81 * draws)
    assert stats.kstest(draws, distribution.cdf).pvalue > 0.001


def test_choice_follows_its_weights():
    draws, _ = drawn(shift("choice", "gravity", values=[0.5, 1, 2], weights=[3, 0, 1]), "opt.gravity")
    assert set(draws) == {0.5, 2}
    assert np.mean(draws == 0.5) == pytest.approx(0.75, abs=0.03)


def test_clip_gathers_the_tails_on_its_ends():
    draws, _ = drawn(shift("gauss", "gravity", clip=[0.9, 1.2]), "opt.gravity")
    assert (draws.min(), draws.max()) == (0.9, 1.2)
    assert np.mean(draws == 0.9) == pytest.approx(stats.norm.cdf(-1), abs=0.03)


def test_buckets_snap_to_the_nearest_of_evenly_spaced_values():
    free, _ = drawn(shift("uniform", "gravity", low=1, high=2), "opt.gravity")
    snapped, _ = drawn(shift("uniform", "gravity", low=1, high=2, buckets=5), "opt.gravity")
    np.testing.assert_array_equal(snapped, np.round(free * 4) / 4)
    assert set(drawn(shift("uniform", "gravity", low=1, high=2, buckets=1), "opt.gravity")[0]) == {1.5}
    gauss, _ = drawn(shift("gauss", "gravity", buckets=3), "opt.gravity")
    np.testing.assert_allclose(np.unique(gauss), [0.8, 1.0, 1.2])


def test_per_entity_and_per_component_draws_are_independent():
    spec = shift(
        "uniform",
        "body_com",
        index="all",
        operation="add",
        low=-1,
        high=1,
        per_entity=True,
        per_component=True,
    )
    draws, centres = drawn(spec, "body_ipos")
    np.testing.assert_array_equal(centres[:, 1:], hopper().body_ipos[1:] + draws)
    assert np.abs(np.corrcoef(draws.reshape(WORLDS, 12).T) - np.eye(12)).max() < 0.1


def test_a_gaussian_is_truncated_not_clipped():
    draws, masses = drawn(shift("gauss", "body_mass_inertia", index="all", sigma=1), "body_mass")
    assert masses[:, 1:].min() > 0
    assert stats.kstest(draws, stats.truncnorm(-1, np.inf, 1, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize("per_entity", [False, True])
def test_offsets_are_truncated_for_the_entities_that_share_them(per_entity):
    spec = shift("gauss", "body_mass", index="all", operation="add", sigma=4, per_entity=per_entity)
    _, masses = drawn(spec, "body_mass")
    assert masses[:, 1:].min() > 0
    # The leg is lightest: with a shared draw it keeps the heavy foot from getting light.
    assert (masses[:, 4].min() < 0.5) == per_entity


def test_truncation_allows_for_a_schedule_that_overshoots():
    spec = shift("gauss", "body_mass", index="foot", sigma=1, schedule={"type": "constant", "start": 3})
    masses = drawn(spec, "body_mass")[1][:, 4]
    assert 0 < masses.min() < 0.5


def test_moments_of_inertia_stay_within_the_triangle_inequality():
    _, inertia = drawn(shift("gauss", "body_inertia", index="all", sigma=1, per_entity=True), "body_inertia")
    assert (2 * inertia.max(axis=-1) <= inertia.sum(axis=-1) * (1 + 1e-8)).all()
    assert len(np.unique(inertia[:, 1, 0])) == WORLDS


def test_pseudo_inertia_is_valid_however_wide_the_draw():
    spec = shift("uniform", "body_pseudo_inertia", index="all", operation="add", low=-2, high=2)
    draws, inertia = drawn(spec, "body_inertia")
    assert draws.shape == (WORLDS, 10)
    assert inertia[:, 1:].min() > 0
    assert (2 * inertia.max(axis=-1) <= inertia.sum(axis=-1) * (1 + 1e-12)).all()


@pytest.mark.parametrize("upper", ["gauss", "uniform", None])
@pytest.mark.filterwarnings("ignore::simshift.StartStateWarning")
def test_a_lower_limit_stays_below_the_upper(upper):
    common = {"index": "all", "operation": "add", "per_entity": True}
    shifts = [shift("gauss", "joint_limit_lower", sigma=2, **common)]
    if upper:
        spread = {"sigma": 2} if upper == "gauss" else {"low": -1, "high": 1}
        shifts.append(shift(upper, "joint_limit_upper", **spread, **common))
    _, ranges = drawn(shifts, "jnt_range")
    room = ranges[:, 3:, 1] - ranges[:, 3:, 0]
    assert 0 < room.min() < 0.3


@pytest.mark.filterwarnings("ignore::simshift.StartStateWarning")
def test_both_limits_may_move_past_the_nominal_range_together():
    model = written(
        shift("set", "joint_limit_lower", index="foot_joint", value=1),
        shift("set", "joint_limit_upper", index="foot_joint", value=2),
    )
    assert model.joint("foot_joint").range.tolist() == [1, 2]


def test_solref_may_be_set_to_its_direct_form():
    model = written(shift("set", "geom_solref", index="all", value=[-1000, -50]))
    assert model.geom_solref.tolist() == [[-1000, -50]] * 5


@pytest.mark.parametrize(
    ("resample", "expected"), [("episode", [0, 1, 2, 3, 4]), ("once", [0] * 5), (7, [0, 0, 0, 1, 1])]
)
def test_resample(resample, expected):
    model = hopper()
    randomizer = Randomizer(model, [shift("uniform", "gravity", resample=resample)], seed=0, data=mujoco.MjData(model))
    seen = []
    for _ in range(5):
        randomizer.resample()
        seen.append(model.opt.gravity[2])
        for _ in range(3):
            randomizer.step()
            assert model.opt.gravity[2] == seen[-1]
    assert [list(dict.fromkeys(seen)).index(value) for value in seen] == expected
