"""A user's generator in place of independent draws."""

import pickle

import numpy as np
import pytest
from mujoco.batch import Batch
from support import hopper, shift

from simshift import Randomizer, ShiftError, make_robust, make_robust_vec
from simshift.envs.external import ExternalSamples

MASS = shift("gauss", "body_mass_inertia", index=["thigh", "leg"], per_entity=True, name="mass")
GRAVITY = shift("uniform", "gravity", operation="add", low=-1, high=1, name="gravity")


class Counter:
    """Gives 1.1, 1.2, ... in every place."""

    def __init__(self, size):
        self.size, self.calls = size, 0

    def sample(self):
        self.calls += 1
        return np.full(self.size, 1 + self.calls / 10)


def test_a_full_covariance_reaches_the_simulator():
    batch, nominal = Batch(hopper(), 2000, 1), hopper().body_mass[2:4]
    randomizer = Randomizer(batch, [MASS, GRAVITY], seed=0)
    samples, random = ExternalSamples(randomizer), np.random.default_rng(0)
    assert samples.names == ["mass[thigh]", "mass[leg]", "gravity"]
    np.testing.assert_array_equal([samples.nominal, samples.low], [[*nominal, -9.81], [-np.inf, -np.inf, -1]])
    covariance = 0.01 * np.array([[1, 0.8, -0.5], [0.8, 1, -0.2], [-0.5, -0.2, 1]])
    samples.use(lambda: random.multivariate_normal([1, 1, 0], covariance))
    randomizer.resample()
    found = np.column_stack([batch.expanded("body_mass")[:, 2:4] / nominal, batch.expanded("opt.gravity")[:, 2]])
    np.testing.assert_allclose(np.cov(found.T), covariance, atol=1e-3)


def test_samples_meet_the_schedule_and_the_frequency_and_stay_the_callers():
    model, vector = hopper(), np.array([2.0])
    ramp = {"type": "linear", "t1": 4, "clock": "training"}
    randomizer = Randomizer(
        model, [shift("gauss", "gravity", operation="add", scheduled="range", resample=2, schedule=ramp)]
    )
    ExternalSamples(randomizer).use(lambda: vector)
    added = []
    for _ in range(5):
        randomizer.resample()
        added.append(model.opt.gravity[2] + 9.81)
        randomizer.step()
    np.testing.assert_allclose(added, [0, 0, 1, 1, 2], atol=1e-12)
    assert vector[0] == 2


@pytest.mark.parametrize(
    ("task", "spec"), [("InvertedPendulum-v5", GRAVITY), ("CartPole-v1", shift("uniform", "gravity", name="gravity"))]
)
def test_autoresets_take_one_vector_for_each_world(task, spec):
    envs, generator = make_robust_vec(task, 2, [spec], seed=0, max_episode_steps=1), Counter(1)
    ExternalSamples(envs).use(generator)
    np.testing.assert_allclose(envs.reset()[1]["shifts"]["gravity"], [1.1, 1.2])
    envs.step(envs.action_space.sample())
    np.testing.assert_allclose(envs.step(envs.action_space.sample())[4]["shifts"]["gravity"], [1.3, 1.4])


def test_a_copy_keeps_the_generator_and_none_ends_it():
    env = make_robust("Hopper-v5", [MASS, GRAVITY], seed=0)
    own = env.reset(seed=1)[1]["shifts"]
    samples = ExternalSamples(env, ["gravity"])
    samples.use(Counter(1))
    served = env.reset(seed=1)[1]["shifts"]
    assert (served["gravity"], served["mass"].tolist()) == (1.1, own["mass"].tolist())
    assert pickle.loads(pickle.dumps(env)).reset()[1]["shifts"]["gravity"] == 1.2
    samples.use(None)
    assert env.reset(seed=1)[1]["shifts"]["gravity"] == own["gravity"]


def test_an_unphysical_vector_is_replaced_whole():
    randomizer, vectors = Randomizer(hopper(), [MASS, GRAVITY]), iter([[-1, 1, 0.1], [2, 1, 0.2]])
    ExternalSamples(randomizer).use(lambda: next(vectors))
    randomizer.resample()
    assert (randomizer.values["mass"].tolist(), randomizer.values["gravity"].tolist()) == ([[2, 1]], [0.2])


@pytest.mark.parametrize(
    ("vector", "message"),
    [([1, 1], "3 numbers"), ([1, np.nan, 0], "finite"), ("abc", "3 numbers"), ([0, 0, 0], "'mass'.*not physical")],
)
def test_a_bad_generator_changes_nothing(vector, message):
    randomizer = Randomizer(hopper(), [MASS, GRAVITY], seed=0)
    ExternalSamples(randomizer).use(lambda: vector)
    before = randomizer.state_dict()
    with pytest.raises(ShiftError, match=message):
        randomizer.resample()
    assert randomizer.state_dict() == before


def test_bad_arguments():
    randomizer = Randomizer(hopper(), [MASS])
    for call, message in [
        (lambda: ExternalSamples(randomizer, ["mas"]), "Did you mean 'mass'"),
        (lambda: ExternalSamples(hopper()), "need a Randomizer"),
        (lambda: ExternalSamples(randomizer).use(3), "method 'sample'"),
    ]:
        with pytest.raises(ShiftError, match=message):
            call()
