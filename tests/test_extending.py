"""The design's three claims: a new parameter is a row, a new mode is a function, a new simulator is an adapter."""

import gymnasium
import numpy as np
import pytest
from mujoco.batch import Batch
from scipy import stats
from support import hopper, shift

from simshift import Randomizer, ShiftError, check, evaluate, make_robust_vec, sample
from simshift.adapters import Row, TableAdapter, get_adapter, register_adapter
from simshift.backends.mujoco import table
from simshift.backends.mujoco.binding import Binding
from simshift.engine import distributions
from simshift.spec import modes, params, vocabulary


def test_a_new_parameter_is_a_row(monkeypatch):
    row = vocabulary.Parameter(
        "joint_margin", "joint", "rad", "Distance at which a limit acts", vocabulary.NON_NEGATIVE
    )
    monkeypatch.setitem(vocabulary.VOCABULARY, row.name, row)
    monkeypatch.setitem(table.BINDINGS, row.name, Binding("jnt_margin"))
    # A row that stands in the table's source is in this list by itself.
    monkeypatch.setattr(adapter, "FIELDS", [*table.FIELDS, "jnt_margin"])

    margin = shift("uniform", "joint_margin", index="leg_joint", operation="set", low=0.1, high=0.2, name="margin")
    envs = make_robust_vec("Hopper-v5", 3, margin, seed=0)
    assert envs.reset()[1]["shifts"]["margin"][2] == envs.get_model(2).joint("leg_joint").margin[0]
    assert check("Hopper-v5", margin, episodes=2, strict=True)
    with pytest.raises(ShiftError, match="at least 0"):
        Randomizer(hopper(), shift("set", "joint_margin", value=-1))


@pytest.fixture
def triangular(monkeypatch):
    def quantile(params, u, valid):
        return stats.triang.ppf(u, 0.5, params.low, params.high - params.low)

    monkeypatch.setitem(distributions._QUANTILES, "triangular", quantile)
    monkeypatch.setitem(modes.PARAMS["dynamics"], "triangular", params.Uniform)
    return shift("triangular", "gravity", low=0.5, high=1.5)


def test_a_new_mode_is_a_function(triangular):
    (drawn,) = sample("Hopper-v5", triangular)
    assert stats.kstest(drawn.values[:, 0] / -9.81, stats.triang(0.5, 0.5, 1).cdf).pvalue > 1e-3
    assert check("Hopper-v5", triangular, episodes=2, strict=True)


def test_a_new_mode_runs_on_warp_too(triangular):
    from newton_scene import Sim

    sims = Sim().solver, Batch(hopper(), 2)
    for sim in sims:
        Randomizer(sim, triangular, seed=0).resample()
    np.testing.assert_allclose(*(get_adapter(sim).read("gravity") for sim in sims), rtol=1e-6)
    assert np.ptp(get_adapter(sims[0]).read("gravity")) > 0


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
