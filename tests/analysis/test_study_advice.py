"""What a study concludes rests on the conditions that were asked for, and on enough evidence."""

import re

import numpy as np
import pytest
from landscape import Landscape, card, idle

from simshift import evaluate, limits, sensitivity, worst_case
from simshift.analysis.report.command import describe


def conclusions(results):
    return " ".join(describe(results).conclusions)


def keen(observation):
    return np.ones(1)


@pytest.mark.parametrize(
    ("grid", "mean"), [(None, 80), ([{"name": "nominal"}], 260 / 3), ({"sweeps": ["a=0.8"]}, 255 / 3)]
)
def test_the_nominal_condition_enters_the_summaries_only_if_it_was_asked_for(grid, mean):
    results = evaluate(card("bowl"), idle, grid, 2, sweeps=["a=0.6,1.4"])
    assert results["policies"]["idle"]["conditions"]["nominal"]["return_mean"] == 100
    assert results["policies"]["idle"]["summary"]["return_mean_avg"] == pytest.approx(mean)
    assert results["methods"]["idle"]["summary"]["mean"]["value"] == pytest.approx(mean)


@pytest.mark.parametrize(("episodes", "is_told"), [(1, False), (3, False), (5, False), (10, True)])
def test_a_policy_is_called_better_only_on_enough_episodes(episodes, is_told):
    text = conclusions(evaluate(card("bowl", 1.0), [idle, keen], [{"name": "nominal"}], episodes))
    assert ("keen is the better policy" in text, "cannot be told apart" in text) == (is_told, not is_told)


def test_a_parameter_that_matters_no_more_than_the_seed_is_not_recommended(monkeypatch):
    """As in a chaotic task, the least change of `b` draws the noise anew, and has no other effect."""

    def step(self, action):
        noise = np.random.default_rng([self.np_random.integers(2**32), round(self.b * 1e6)]).normal()
        return np.zeros(1, np.float32), 100 * self.a + 15 * noise, True, False, {}

    monkeypatch.setattr(Landscape, "step", step)
    results = sensitivity(card("bowl"), idle, ["a=0.5:1.5", "b=0.999:1.001"], samples=64)
    assert results["policies"]["idle"]["parameters"]["b"]["total"]["low"] > 0.05
    assert re.search(r"randomize a \(\d+%\)\. Whether b matters is open", conclusions(results))


def test_too_few_samples_give_no_advice():
    text = conclusions(sensitivity(card("bowl"), idle, ["a=0:2", "b=0:2"], samples=8))
    assert "too few for any advice" in text and "randomize" not in text and "hardly" not in text


def test_a_worst_case_that_is_no_worse_is_not_called_a_fall():
    text = conclusions(worst_case(card("bowl", 5.0), idle, "b=0.5:2", budget=12, episodes=1, rescore=10))
    assert "nothing under which idle clearly does worse" in text and "falls" not in text


def test_a_limit_says_how_far_it_is_sure():
    options = {"vary": "a=0.5:1.5", "points": 2}
    assert "too few to rely on" in conclusions(limits(card("bowl"), idle, episodes=2, **options))
    assert "(clearly to 1." in conclusions(limits(card("bowl", 20.0), idle, episodes=10, **options))
    assert "cannot be told from 0" in conclusions(limits(card("bowl", 9000.0), idle, episodes=10, **options))
