"""Building and drawing cost no more than in proportion to the shifts and the entities. Calls are counted, not time."""

import cProfile
import pstats

import pytest
from support import shift, world

from simshift import Randomizer


def sliders(count):
    body = '<body name="b{0}" pos="{0} 0 0"><joint name="j{0}" range="-9 9"/><geom name="g{0}" size="0.1"/></body>'
    return world("".join(map(body.format, range(count))))


def calls(model, shifts):
    profile = cProfile.Profile()
    profile.runcall(lambda: Randomizer(model, shifts, seed=0).resample())
    return pstats.Stats(profile).total_calls


def growth(work, few):
    """Return by how much the calls grow for four times the job."""
    work(1)
    return work(4 * few) / work(few)


def test_stacked_shifts():
    def work(count):
        return calls(sliders(1), [shift("uniform", "body_mass", index="b0", stack=True) for _ in range(count)])

    assert growth(work, 6) < 4.6


@pytest.mark.parametrize(
    ("param", "prefix"), [("body_mass", "b"), ("geom_density", "g"), ("body_scale", "b"), ("joint_limit_upper", "j")]
)
def test_a_shift_for_each_entity_and_one_for_all(param, prefix):
    def one_each(count):
        return calls(sliders(count), [shift("uniform", param, index=f"{prefix}{at}") for at in range(count)])

    def one_for_all(count):
        return calls(sliders(count), [shift("uniform", param, index="all", per_entity=True)])

    assert growth(one_each, 30) < 4.8 and growth(one_for_all, 60) < 4.8
