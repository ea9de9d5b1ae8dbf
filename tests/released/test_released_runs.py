"""Draws, rollouts, checkpoints and pickles of every mode, against those that a release recorded."""

import io
import json
import lzma
import pickle
from functools import cache

import numpy as np
import pytest
import scenarios
from support import ROOT, needs_latest

import simshift

pytestmark = pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
pytest.importorskip("numpy", minversion="1.26.1")  # Earlier versions cannot read the pickles of NumPy 2.
with lzma.open(ROOT / "tests" / "released" / "runs.pkl.xz") as file:
    RELEASED = pickle.load(file)


def having(key):
    return [name for name, record in RELEASED.items() if key in record]


@cache
def recorded_now(name):
    pytest.importorskip(scenarios.NEEDS.get(name.partition("-")[0], "numpy"), reason="needs the extra 'test-all'")
    return scenarios.record(scenarios.SCENARIOS[name])


def assert_same_run(found, released):
    # Maths libraries differ by platform in the last digit, and the physics makes that difference grow.
    np.testing.assert_allclose(found["draws"], released["draws"], rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(found["motion"], released["motion"], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", RELEASED)
@needs_latest
def test_a_run_repeats(name):
    for part in ("first", "second"):
        assert_same_run(recorded_now(name)[part], RELEASED[name][part])


@pytest.mark.parametrize("name", having("pickle"))
@needs_latest
def test_a_pickle_goes_on(name):
    assert_same_run(recorded_now(name)["after_pickle"], RELEASED[name]["after_pickle"])
    run = scenarios.SCENARIOS[name]()
    run.parts = pickle.loads(RELEASED[name]["pickle"])
    assert_same_run(run.play(scenarios.SECOND), RELEASED[name]["after_pickle"])


@pytest.mark.parametrize("name", having("checkpoint"))
def test_a_checkpoint_goes_on(name):
    released, written = (json.loads(record["checkpoint"]) for record in (RELEASED[name], recorded_now(name)))
    assert {key: list(part) for key, part in written["parts"].items()} == {
        key: list(part) for key, part in released["parts"].items()
    }
    run = scenarios.SCENARIOS[name]()
    run.parts["subject"].load_state_dict(released)
    np.testing.assert_allclose(scenarios.numbers(run.next_draws()), RELEASED[name]["next_draws"], rtol=1e-12)


class NamesClasses(pickle.Unpickler):
    named = set()

    def find_class(self, module, name):
        self.named.add((module, name))
        return super().find_class(module, name)


def test_a_pickle_names_no_class_of_the_engine():
    for name in having("pickle"):
        if name.partition("-")[0] not in scenarios.NEEDS:
            NamesClasses(io.BytesIO(recorded_now(name)["pickle"])).load()
    modules = {module for module, _ in NamesClasses.named}
    assert "simshift.envs.wrapper" in modules
    engine = ("simshift.core", "simshift.engine", "simshift.executors", "simshift.spec.params", "simshift.spec.signal")
    assert [module for module in modules if module.startswith(engine)] == []


def test_a_pickle_of_a_later_format_is_refused():
    env = simshift.make_robust("Hopper-v5")
    with pytest.raises(simshift.ShiftError, match="format 3.*upgrade simshift"):
        env.__setstate__(env.__getstate__() | {"_pickle_format": 3})
