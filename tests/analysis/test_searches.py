"""`limits`, `sensitivity` and `worst_case` on tasks whose answers are known."""

import csv

import numpy as np
import pytest
from landscape import card, idle
from support import ROOT, shift, signal

from simshift import ShiftError, ShiftWarning, limits, replay, sensitivity, worst_case


def limits_of(shape, noise=0.0, vary="a=0:2.5", **options):
    return limits(card(shape, noise), idle, vary, **options)["policies"]["idle"]["parameters"]


def test_limits_of_a_bowl():
    found = limits_of("bowl", vary=["a=0:2.5", "b=0:2"], episodes=2)
    for side, truth in (("lower", 0.6), ("upper", 1.4)):
        limit = found["a"][side]
        assert limit["value"] == pytest.approx(truth, abs=1e-3)
        assert limit["found"] and truth - 0.03 < limit["low"] <= truth <= limit["high"] < truth + 0.03
    assert (found["b"]["lower"]["found"], found["b"]["upper"]["value"], found["b"]["inert"]) == (False, 2, True)
    assert not found["a"]["inert"]


def test_a_return_that_falls_and_rises_again():
    found = limits_of("dip", episodes=2)["a"]
    assert found["upper"]["low"] <= 1.4 <= found["upper"]["high"] < 1.43
    assert (found["holds_again"], found["lower"]["found"]) == ([[1.9375, 2.5]], False)


def test_a_negative_return_may_get_worse_by_the_same_share():
    assert limits_of("cost", episodes=2)["a"]["upper"]["value"] == pytest.approx(1.2)


def test_the_interval_of_a_limit_grows_with_the_noise_and_holds_the_truth():
    calm, noisy = (limits_of("bowl", noise, episodes=8, points=4)["a"]["upper"] for noise in (0.1, 40))
    assert noisy["high"] - noisy["low"] > 2 * (calm["high"] - calm["low"])
    assert noisy["low"] < 1.4 < noisy["high"]


@pytest.mark.slow
def test_sobol_indices_of_ishigamis_function():
    vary = [f"{name}:={-np.pi}:{np.pi}" for name in "abc"]
    found = sensitivity(card("ishigami"), idle, vary, samples=512)["policies"]["idle"]
    for name, alone, total in (("a", 0.3139, 0.5576), ("b", 0.4424, 0.4424), ("c", 0.0, 0.2437)):
        for key, truth in (("alone", alone), ("total", total), ("interaction", total - alone)):
            own = found["parameters"][name][key]
            assert own["value"] == pytest.approx(truth, abs=0.06)
            assert own["low"] < truth < own["high"]
    assert found["chance"]["total"]["value"] == 0


@pytest.mark.slow
def test_luck_is_not_booked_as_an_interaction():
    # Over this range the bowl's variance is 86.8, and so is that of the noise.
    found = sensitivity(card("bowl", 9.317), idle, ["a=0.5:1.5", "b=0.5:1.5"], samples=256)["policies"]["idle"]
    assert found["chance"]["total"]["value"] == pytest.approx(0.5, abs=0.1)
    assert found["parameters"]["a"]["total"]["value"] == pytest.approx(0.5, abs=0.1)
    assert (found["parameters"]["b"]["total"]["value"], found["parameters"]["b"]["inert"]) == (0, True)


def test_the_worst_case_is_found_and_scored_on_fresh_seeds(tmp_path):
    vary = [f"{name}=0.5:1.5" for name in "abc"]
    results = worst_case(card("pit", 1.0), idle, vary, budget=180, episodes=1, rescore=10, out=tmp_path)
    found = results["policies"]["idle"]
    cmaes, random = found["searches"].values()
    np.testing.assert_allclose(list(cmaes["point"].values()), [0.6, 1.3, 1.1], atol=0.04)
    assert len(cmaes["scores"]) == len(random["scores"]) == 180
    assert found["cmaes_lower_by"]["low"] > 0
    rows = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    searched, fresh = ({row["seed"] for row in rows if row["condition"].startswith(own)} for own in ("cmaes", "worst"))
    assert (len(fresh), searched & fresh) == (10, set())
    again = replay(tmp_path, condition="cmaes_17", source=idle)
    assert again["return"] == again["stored_return"] == cmaes["scores"][17]


def test_a_shift_file_gives_the_ranges_and_its_other_shifts_stay_on():
    with pytest.warns(ShiftWarning, match="'masses'.*one number for all its entities"):
        results = sensitivity("Hopper-v5", "random", ROOT / "examples" / "hopper_shifts.yaml", samples=8)
    assert [(own["name"], own["low"], own["high"]) for own in results["parameters"]][-1] == ("friction", 0.7, 1.3)
    declared = [shift("gauss", "a", operation="add", sigma=0.4, name="a"), signal("reward", "shift", shift=900)]
    found = limits(card("bowl"), idle, declared, share=0.98, episodes=2)
    assert (found["parameters"][0]["low"], found["policies"]["idle"]["nominal"]["value"]) == (-0.8, 1000)
    assert found["policies"]["idle"]["parameters"]["a"]["upper"]["value"] == pytest.approx(0.4, abs=1e-3)


def test_a_delay_is_searched_in_whole_steps():
    task = {"env_id": "Hopper-v5", "max_episode_steps": 150}
    found = limits(task, "hopper-nominal", "latency.fixed.steps=0:8", episodes=2)["policies"]["hopper-nominal"]
    own = found["parameters"]["latency.fixed.steps"]
    assert own["upper"]["found"] and own["upper"]["value"] in range(1, 8)
    assert [point["at"] for point in own["curve"]] == list(range(9))


@pytest.mark.parametrize(
    ("search", "arguments", "message"),
    [
        (limits, {"share": 80}, "such as 0.8"),
        (limits, {"vary": "gravty=0.5:2"}, "Did you mean 'gravity'"),
        (limits, {"vary": "gravity=2:0.5"}, "range is empty"),
        (limits, {"vary": "body_mass=-1:2"}, "must be above 0"),
        (limits, {"vary": ["gravity=0.5:2"] * 2}, "name of its own"),
        (limits, {"vary": "missing.yaml"}, "cannot read"),
        (limits, {"task": "CartPole-v1", "policy": "random"}, "name others with --vary"),
        (sensitivity, {"samples": 100}, "power of two, such as 128"),
        (sensitivity, {"vary": [signal("reward", "gauss")]}, "needs a range"),
        (worst_case, {"budget": 3}, "at least 12"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, search, arguments, message):
    with pytest.raises(ShiftError, match=message):
        search(**arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
