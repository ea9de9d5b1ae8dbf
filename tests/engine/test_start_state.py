"""Shifts that make episodes start in an implausible pose are reported at build and by `check`."""

import warnings

import pytest
from support import shift

from simshift import StartStateWarning, check, make_robust, make_robust_vec

LONGER_LEG = shift("scale", "body_scale", index="thigh", factor=1.2)


def depth(env):
    env.reset(seed=0)
    return -min(env.unwrapped.data.contact.dist, default=0.0)


@pytest.mark.parametrize("make", [make_robust, lambda task, shifts: make_robust_vec(task, 2, shifts)])
def test_the_warning_gives_the_depth_that_a_reset_shows(make):
    with pytest.warns(StartStateWarning, match="inside 'floor'") as caught:
        make("Hopper-v5", [LONGER_LEG])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        truth = depth(make_robust("Hopper-v5", [LONGER_LEG]))
    assert float(str(caught[0].message).split(" starts ")[1].split()[0]) == pytest.approx(truth, abs=0.02)


def test_the_remedy_that_the_warning_gives_ends_it():
    raised = shift("translate", "body_pos", index="torso", offset=0.22)
    assert depth(make_robust("Hopper-v5", [LONGER_LEG, raised])) < 0.01


def test_a_range_is_judged_at_its_ends():
    make_robust("Hopper-v5", [shift("uniform", "body_scale", index="thigh", low=0.98, high=1.02)])
    with pytest.warns(StartStateWarning, match="at an end of its range"):
        make_robust("Hopper-v5", [shift("uniform", "body_scale", index="thigh", low=0.98, high=1.3)])


def test_check_marks_the_shift_that_is_to_blame():
    shifts = [LONGER_LEG, shift("uniform", "body_mass", index="torso")]
    leg, mass = check("Hopper-v5", shifts, episodes=2, steps=20).findings
    assert (leg.verdict, leg.spoils_start, mass.verdict, mass.spoils_start) == ("partial", True, "live", False)
    assert "inside 'floor'" in leg.cause
