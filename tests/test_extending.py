"""The recipes of docs/architecture.md: a new parameter, a new distribution, a new simulator and a new curriculum."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pytest
from scipy import stats
from support import hopper, shift

from simshift import (
    ADR,
    Randomizer,
    ShiftError,
    check,
    evaluate,
    limits,
    make_robust_vec,
    sample,
    sensitivity,
    worst_case,
)
from simshift.adapters import Row, TableAdapter, get_adapter, register_adapter
from simshift.backends.mujoco import simulation, table
from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.versions import Batch
from simshift.core.distributions import Distribution
from simshift.core.formulas import HALF, ONE, TWO
from simshift.core.namespace import formula, xp
from simshift.curricula.base import Curriculum
from simshift.spec import modes, params, vocabulary
from simshift.spec.checked import check_shifts
from simshift.spec.validation import Number, Positive


def test_a_new_parameter_is_a_row(monkeypatch):
    row = vocabulary.Parameter(
        "joint_margin", "joint", "rad", "Distance at which a limit acts", vocabulary.NON_NEGATIVE
    )
    monkeypatch.setitem(vocabulary.VOCABULARY, row.name, row)
    monkeypatch.setitem(table.BINDINGS, row.name, Binding("jnt_margin"))
    # A row that stands in the table's source is in this list by itself.
    monkeypatch.setattr(simulation, "FIELDS", [*table.FIELDS, "jnt_margin"])

    margin = shift("uniform", "joint_margin", index="leg_joint", operation="set", low=0.1, high=0.2, name="margin")
    envs = make_robust_vec("Hopper-v5", 3, margin, seed=0)
    assert envs.reset()[1]["shifts"]["margin"][2] == envs.get_model(2).joint("leg_joint").margin[0]
    assert check("Hopper-v5", margin, episodes=2, strict=True)
    with pytest.raises(ShiftError, match="at least 0"):
        Randomizer(hopper(), shift("set", "joint_margin", value=-1))


# The first place of the recipe, as it would stand in core/distributions.py.
@formula
def _laplace_quantile(u: Any, constants: Any) -> Any:
    side = xp.where(u < HALF, -ONE, ONE)
    return constants[0] - side * constants[1] * xp.log(TWO * xp.minimum(u, ONE - u))


@dataclass(frozen=True)
class Laplace(Distribution):
    loc: float
    width: float
    quantile_formula = _laplace_quantile

    @property
    def constants(self):
        return np.array([self.loc, self.width])

    @property
    def support(self):
        return -np.inf, np.inf

    def share_below(self, draws):
        tail = np.exp(-np.abs(draws - self.loc) / self.width) / 2
        return np.where(draws < self.loc, tail, 1 - tail)


# The second place, as it would stand in spec/params.py.
class LaplaceKeys(params.Drawn):
    loc: Number = 1.0
    width: Positive = 0.1

    def distribution(self):
        return Laplace(self.loc, self.width)


@pytest.fixture
def laplace(monkeypatch):
    # A mode that is in `params.DRAWN_MODES` when the package is imported is in this table by itself.
    monkeypatch.setitem(modes.PARAMS["dynamics"], "laplace", LaplaceKeys)
    return partial(shift, "laplace", name="drawn")


def truncated_cdf(law, low, high):
    return lambda x: (law.cdf(x) - law.cdf(low)) / (law.cdf(high) - law.cdf(low))


def test_a_new_distribution_is_truncated_to_valid_values(laplace):
    # Untruncated, 14% of these masses would be negative.
    (drawn,) = sample("Hopper-v5", laplace("body_mass", index="foot", width=0.8))
    factors = drawn.values[:, 0] / drawn.nominal[0]
    assert factors.min() > 0
    assert stats.kstest(factors, truncated_cdf(stats.laplace(1, 0.8), 0, np.inf)).pvalue > 1e-3
    with pytest.raises(ShiftError, match="params.loc = -1"):
        Randomizer(hopper(), laplace("body_mass", index="foot", loc=-1))


def test_a_new_distribution_follows_adr(laplace):
    ranges = {"drawn": {"init_range": [0.9, 1.2], "limits": [0.5, 1.5], "delta": 0.1}}
    adr = ADR(laplace("gravity"), ranges, thresholds=(0, 1), queue_length=1, boundary_fraction=0.1, seed=0)
    randomizer = adr.randomizer(Batch(hopper(), 1000, 1))
    randomizer.resample()
    free = randomizer.values["drawn"][[role is None for role in adr.roles]]
    assert stats.kstest(free, truncated_cdf(stats.laplace(1, 0.1), 0.9, 1.2)).pvalue > 1e-3
    adr.report(None, np.full(1000, 2.0))
    randomizer.resample()
    assert (randomizer.values["drawn"].min(), randomizer.values["drawn"].max()) == pytest.approx((0.8, 1.3))


def test_a_new_distribution_is_checked(laplace):
    assert check("Hopper-v5", laplace("gravity"), episodes=2, strict=True)
    # MuJoCo takes the larger of two frictions, and the foot's is 2.
    (finding,) = check("Hopper-v5", laplace("geom_friction", index="floor", width=0.01), episodes=2).findings
    assert finding.verdict == "inert"


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(
    ("search", "budget"), [(limits, {"episodes": 2}), (sensitivity, {"samples": 8}), (worst_case, {"budget": 12})]
)
def test_a_new_distribution_is_searched(laplace, search, budget):
    task = {"env_id": "Hopper-v5", "max_episode_steps": 5}
    found = search(task, "random", vary=[laplace("gravity")], **budget)
    searched = found["parameters"][0]
    # A search covers two spreads to each side of the centre.
    spread = stats.laplace(0, 0.1).ppf(stats.norm.cdf(1))
    assert (searched["low"], searched["high"]) == pytest.approx((1 - 2 * spread, 1 + 2 * spread))


def test_a_new_distribution_is_drawn_in_a_captured_kernel(laplace):
    pytest.importorskip("newton", reason="needs the extra 'newton'")
    from cuda_rules import enforced
    from newton_scene import Sim
    from on_warp import captured

    declared = laplace("gravity", width=0.8)
    on_host = Randomizer(Batch(hopper(), 2), declared, seed=0)
    with enforced():
        solver = Sim().solver
        on_warp = Randomizer(solver, declared, seed=0)
        # A draw on the host would be refused in the capture.
        launch = captured("cpu", on_warp.resample)
        for _ in range(5):
            launch(), on_host.resample()
            np.testing.assert_allclose(on_warp.values["drawn"], on_host.values["drawn"], rtol=1e-12)
        np.testing.assert_allclose(get_adapter(solver).read("gravity"), -9.81 * on_host.values["drawn"], rtol=1e-6)


class Doubling(Curriculum):
    """Runs all worlds at one factor, and doubles it whenever an episode ends. It is its own planner."""

    def _new_planner(self, num_worlds, shapes, seed):
        self.all_worlds, self.planned, self.version = np.arange(num_worlds), {"drawn": np.ones(num_worlds)}, 0
        return self

    def _score(self, worlds, objectives):
        self.planned["drawn"] *= 2
        return True

    def plan(self, worlds):
        self.version += 1

    def begin(self, worlds, pinned=()):
        pass

    def reseeded(self, worlds, seeds):
        return nullcontext()


def test_a_new_curriculum_is_one_class():
    driven = check_shifts(shift("uniform", "gravity", low=1, high=4, name="drawn"))
    curriculum = Doubling([driven[0].spec], driven, seed=0)
    envs = curriculum.wrap(make_robust_vec("Hopper-v5", 2, curriculum.shifts, max_episode_steps=1))
    envs.reset(seed=0)
    gravities = []
    for _ in range(4):
        envs.step(np.zeros((2, 3)))
        gravities.append(envs.get_model(1).opt.gravity[2] / -9.81)
    assert gravities == [1, 2, 2, 4]


class Tank(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    leak, colour = 0.1, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = np.ones(1)
        return self.level, {}

    def step(self, action):
        self.level = self.level * (1 - self.leak)
        return self.level, float(self.level[0]), False, False, {}


def test_a_new_simulator_is_an_adapter(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Tank-v0", Tank, max_episode_steps=2)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    register_adapter(Tank, lambda tank: TableAdapter(tank, {name: Row.attribute(name) for name in ("leak", "colour")}))

    findings = check(spec.id, [shift("uniform", "leak"), shift("uniform", "colour")]).findings
    assert [finding.verdict for finding in findings] == ["live", "inert"]
    conditions = evaluate(spec.id, "random", sweeps="leak=5", episodes=1)["policies"]["random"]["conditions"]
    assert conditions["leak_5"]["returns"] == [0.5 + 0.25]
