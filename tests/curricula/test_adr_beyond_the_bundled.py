"""ADR with a mode that the user has added, and inside a captured graph."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from support import hopper, shift

from simshift import ADR, ShiftError
from simshift.backends.mujoco.versions import Batch
from simshift.core.distributions import Distribution
from simshift.spec import modes, params

RANGES = {"gravity": {"init_range": [1.2, 1.3], "limits": [0.5, 1.5], "delta": 0.05}}


@dataclass(frozen=True)
class Rising(Distribution):
    """Its density rises in a straight line from `low` to `high`."""

    low: float
    high: float
    constants = property(lambda self: np.array([self.low, self.high]))
    support = property(lambda self: (self.low, self.high))

    def quantile_formula(u, constants):
        return constants[0] + (constants[1] - constants[0]) * np.sqrt(u)


class Triangular(params.Drawn):
    low: float = 0.8
    high: float = 1.2

    def distribution(self):
        return Rising(self.low, self.high)


class WithoutEnds(params.Drawn):
    width: float = 0.2

    def distribution(self):
        return Rising(1 - self.width, 1 + self.width)


def test_a_new_mode_keeps_its_shape_within_the_live_range(monkeypatch):
    monkeypatch.setitem(modes.PARAMS["dynamics"], "triangular", Triangular)
    adr = ADR([shift("triangular", "gravity")], RANGES, thresholds=(0, 1), update_ranges=False, seed=0)
    randomizer = adr.randomizer(Batch(hopper(), 500, 1))
    randomizer.resample()
    draws = randomizer.values["gravity"]
    assert 1.2 <= draws.min() <= draws.max() <= 1.3
    assert stats.kstest(draws, stats.triang(1, 1.2, 0.1).cdf).pvalue > 1e-3


def test_a_new_mode_without_a_range_is_refused(monkeypatch):
    monkeypatch.setitem(modes.PARAMS["dynamics"], "rising", WithoutEnds)
    with pytest.raises(ShiftError, match="ADR .*rising.*cannot follow a range"):
        ADR([shift("rising", "gravity")], RANGES, thresholds=(0, 1))


def test_a_capture_is_refused_before_the_mask_is_read():
    wp = pytest.importorskip("warp", reason="needs the extra 'warp'")
    mujoco_warp = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")
    from simshift.adapters import MujocoWarpAdapter

    original = hopper()
    original.opt.integrator = 0
    with wp.ScopedDevice("cpu"):
        model, data = mujoco_warp.put_model(original), mujoco_warp.make_data(original, nworld=2)
    adr = ADR([shift("uniform", "gravity")], RANGES, thresholds=(0, 1))
    randomizer = adr.randomizer(MujocoWarpAdapter(model, data, mj_model=original))
    nobody = wp.zeros(2, dtype=wp.bool, device="cpu")
    for call in (randomizer.resample, lambda mask: adr.report(mask, [0.0, 0.0])):
        with wp.ScopedCapture(device="cpu"), pytest.raises(ShiftError, match="ADR.* captured graph"):
            call(nobody)
