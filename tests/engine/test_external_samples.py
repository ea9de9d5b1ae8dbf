"""A user's generator in place of independent draws."""

import pickle

import numpy as np
import pytest
from support import hopper, shift

from simshift import (
    ADR,
    NoEffectWarning,
    Randomizer,
    ShiftError,
    ShiftWarning,
    build_pipeline,
    make_robust,
    make_robust_vec,
)
from simshift.backends.mujoco.versions import Batch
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


class Sampling:
    def sample(self, generator):
        return generator.uniform(-1, 1, 1)


@pytest.mark.parametrize(
    "generator",
    [
        Sampling(),
        lambda stream, /: stream.uniform(-1, 1, 1),
        lambda size=1, random=np.random.default_rng(): random.uniform(-1, 1, size),  # noqa: B008
        lambda *, rng=None: rng.uniform(-1, 1, 1),
    ],
)
def test_a_seed_decides_the_samples_of_a_generator_that_takes_the_stream(generator):
    single, batch = (Randomizer(sim, [GRAVITY], seed=0) for sim in (hopper(), Batch(hopper(), 3, 1)))
    seen = []
    for randomizer, seed in [(batch, 5), (single, 7), (batch, 5)]:
        ExternalSamples(randomizer).use(generator)
        for episode in range(2):
            randomizer.resample(seed=None if episode else seed)
            seen.append(randomizer.values["gravity"].tolist())
    assert seen[:2] == seen[4:] and [draws[2:] for draws in seen[:2]] == seen[2:4]
    assert len(np.unique(seen[:2])) == 6


def test_another_optional_argument_keeps_its_default():
    randomizer = Randomizer(hopper(), [GRAVITY])
    ExternalSamples(randomizer).use(lambda rng=np.random.default_rng(3): rng.random(1))  # noqa: B008
    randomizer.resample()
    assert randomizer.values["gravity"][0] == np.random.default_rng(3).random()


def adaptive():
    shifts = [shift("uniform", "gravity"), shift("uniform", "actuator_gear", name="gear")]
    return ADR(shifts, {"gravity": {"init_range": [1, 1], "delta": 0.05}}, thresholds=(0, 1), update_ranges=False)


def test_samples_beside_adr_in_your_own_loop():
    randomizer = adaptive().randomizer(hopper())
    ExternalSamples(randomizer, ["gear"]).use(lambda: [1.1])
    randomizer.resample()
    assert (randomizer.values["gravity"][0], randomizer.values["gear"][0]) == (1, 1.1)
    with pytest.warns(NoEffectWarning, match="samples for 'gravity' have no effect, because ADR"):
        ExternalSamples(randomizer).use(Counter(2))


@pytest.mark.parametrize("samples_first", [False, True])
@pytest.mark.parametrize("task", ["InvertedPendulum-v5", "CartPole-v1"])
def test_samples_for_a_shift_that_adr_drives_are_reported(task, samples_first):
    adr = adaptive()
    envs = make_robust_vec(task, 2, adr.shifts, num_threads=1)
    first, second = (lambda: adr.wrap(envs), lambda: ExternalSamples(envs).use(Counter(2)))[:: 1 - 2 * samples_first]
    # Gymnasium 1.1 closes the environment of a wrapper that is deleted.
    _kept = first()
    with pytest.warns(NoEffectWarning, match="samples for 'gravity' have no effect, because ADR"):
        second()


def test_a_generator_that_displaces_another_is_reported():
    randomizer = Randomizer(hopper(), [MASS, GRAVITY])
    ExternalSamples(randomizer, ["mass"]).use(Counter(2))
    with pytest.warns(ShiftWarning, match="replaces the one that served 'mass'"):
        ExternalSamples(randomizer, ["gravity"]).use(Counter(1))


def test_samples_reach_a_pipeline_that_another_one_wraps():
    inner = make_robust("Hopper-v5", [GRAVITY], seed=0)
    outer, samples = build_pipeline(inner, [MASS]), ExternalSamples(inner)
    own = outer.reset(seed=1)[1]["shifts"]["gravity"]
    for generator, expected in [(Counter(1), 1.1), (None, own)]:
        samples.use(generator)
        assert outer.reset(seed=1)[1]["shifts"]["gravity"] == expected


def test_a_checkpoint_with_held_samples_needs_the_generator_first():
    once = shift("uniform", "gravity", resample="once")
    original, restored = (Randomizer(hopper(), [once], seed=0) for _ in range(2))
    without_samples = original.state_dict()
    ExternalSamples(original).use(Counter(1))
    original.resample()
    with pytest.raises(ShiftError, match="before load_state_dict"):
        restored.load_state_dict(original.state_dict())
    ExternalSamples(restored).use(lambda: [3.0])
    for state, expected in [(original.state_dict(), 1.1), (without_samples, 3.0)]:
        restored.load_state_dict(state)
        restored.resample()
        assert restored.values["gravity"][0] == expected


def test_bad_arguments():
    randomizer = Randomizer(hopper(), [MASS])
    for call, message in [
        (lambda: ExternalSamples(randomizer, ["mas"]), "Did you mean 'mass'"),
        (lambda: ExternalSamples(hopper()), "need a Randomizer"),
        (lambda: ExternalSamples(randomizer).use(3), "method 'sample'"),
        (lambda: ExternalSamples(randomizer).use(lambda low, high: low), "no argument, or one"),
    ]:
        with pytest.raises(ShiftError, match=message):
            call()
