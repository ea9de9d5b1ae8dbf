"""Confidence intervals cover what they claim to. `benchmarks/intervals.py` measures that more closely."""

import numpy as np
import pytest
from landscape import card

from simshift import ShiftError, evaluate
from simshift.analysis.statistics import estimate, tail_estimate, tail_mean
from simshift.metrics import confidence_interval, iqm, paired_difference

TRIALS = 200


def coverage(estimate, truth):
    random = np.random.default_rng(0)
    return np.mean([low <= truth <= high for _, low, high in (estimate(random) for _ in range(TRIALS))])


def runs(random, shared):
    return shared + random.normal(0, 2, (3, 1)) + random.normal(0, 1, (3, 20))


@pytest.mark.parametrize(
    "estimate",
    [
        lambda random: confidence_interval(random.normal(0, 1, 20)),
        lambda random: confidence_interval(random.normal(0, 1, 20), iqm),
        lambda random: confidence_interval(runs(random, random.normal(0, 1, 20))),
        lambda random: paired_difference(runs(random, shared := random.normal(0, 9, 20)), runs(random, shared)),
    ],
    ids=["mean", "iqm", "three runs", "difference of methods"],
)
def test_intervals_cover_about_95_percent(estimate):
    assert 0.91 <= coverage(estimate, 0.0) <= 0.99


def test_a_cvars_interval_allows_for_its_few_returns():
    def interval(random):
        return tail_estimate(estimate(tail_mean, random.normal(0, 1, (1, 1, 100)))[0], 100)

    # The mean of a standard normal's lowest tenth.
    assert 0.91 <= coverage(interval, -1.755) <= 0.99


def test_pairing_takes_the_seeds_luck_out():
    luck = np.random.default_rng(0).normal(0, 100, 20)
    assert paired_difference(luck + 1, luck) == pytest.approx((1, 1, 1))
    assert iqm([0, 1, 2, 1000]) == 1.5
    assert confidence_interval([3.0]) == (3, None, None)
    with pytest.raises(ShiftError, match="same episodes"):
        paired_difference([1, 2], [1, 2, 3])


def constant(value):
    return lambda observation: np.array([value])


def test_training_runs_are_grouped_and_resampled_as_such():
    policies = {"spread": [constant(value) for value in (-1, 0, 1)], "single": constant(0.5)}
    results = evaluate(card("bowl", 0.01), policies, sweeps=["a=0.5,1.2,1.5"], episodes=10)
    spread, single = results["methods"].values()
    assert (len(spread["runs"]), len(results["policies"])) == (3, 4)
    # Student's t for three runs with a deviation of 1.
    nominal = spread["conditions"]["nominal"]["mean"]
    assert nominal["high"] - nominal["value"] == pytest.approx(4.303 / 3**0.5, rel=0.05)
    assert single["summary"]["worst_case"]["value"] == pytest.approx(69.25, abs=0.02)
    assert single["axes"]["a"]["auc"]["value"] == pytest.approx(results["policies"]["single"]["axes"]["a"]["auc"])
    assert single["conditions"]["nominal"]["success_rate"] == pytest.approx(
        {"value": 1, "low": 0.722, "high": 1}, abs=1e-3
    )
    assert single["conditions"]["nominal"]["cvar"]["low"] is None
    (difference,) = results["differences"]
    assert difference["mean"]["low"] < 0 < difference["mean"]["value"] == pytest.approx(0.5)
