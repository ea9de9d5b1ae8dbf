"""Workers that inherit one environment draw differently, or are told that they do not."""

import copy
import multiprocessing
import os
import warnings
from functools import partial

import numpy as np
import pytest
from support import hopper, shift, signal

from simshift import Randomizer, make_robust, make_robust_vec

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
GRAVITY = shift("uniform", "gravity", name="drawn")
MAKERS = {
    "single": partial(make_robust, "CartPole-v1", [GRAVITY]),
    "signal": partial(make_robust, "CartPole-v1", [signal("observation", "gauss", name="drawn")]),
    "fast": partial(make_robust_vec, "InvertedPendulum-v5", 2, [GRAVITY], num_threads=2),
    "fallback": partial(make_robust_vec, "CartPole-v1", 2, [GRAVITY]),
    "randomizer": lambda seed: Randomizer(hopper(), [GRAVITY], seed),
}


def draw(env, seed=None):
    if isinstance(env, Randomizer):
        env.resample(seed=seed)
        return env.values["drawn"][0]
    return np.ravel(env.reset(seed=seed)[1]["shifts"]["drawn"])[0]


def in_child(env, seed=None):
    """Return a forked worker's next draw, and whether it was told that it repeats another's."""

    def work():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sender.send((draw(env, seed), any("another worker" in str(it.message) for it in caught)))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    assert receiver.poll(60)
    worker.join()
    return receiver.recv()


@pytest.mark.parametrize("earlier", [0, 6], ids=["new", "used"])
@pytest.mark.parametrize("path", MAKERS)
def test_workers_without_a_seed_differ_and_those_with_the_same_are_told(path, earlier):
    unseeded, seeded = (MAKERS[path](seed=seed) for seed in (None, 0))
    for env in [unseeded, seeded] * earlier:
        draw(env)
    draws, told = zip(in_child(unseeded), in_child(unseeded), strict=True)
    assert len({*draws, draw(unseeded)}) == 3 and not any(told)
    draws, told = zip(in_child(seeded), in_child(seeded), strict=True)
    assert draws == (draw(seeded),) * 2 and told == (False, True)


def test_workers_that_do_not_repeat_each_other_get_no_warning():
    env, other = (MAKERS["single"](seed=seed) for seed in (0, 1))
    results = [in_child(env, seed=5), in_child(env, seed=6), in_child(env), in_child(other)]
    draw(env)
    draws, told = zip(*results, in_child(env), strict=True)
    assert len(set(draws)) == 5 and not any(told)


@pytest.mark.parametrize("path", MAKERS)
def test_copies_of_a_new_environment_differ_unless_it_has_a_seed(path):
    for seed, distinct in [(None, 2), (0, 1)]:
        env = MAKERS[path](seed=seed)
        assert len({draw(copy.deepcopy(env)) for _ in range(2)}) == distinct
