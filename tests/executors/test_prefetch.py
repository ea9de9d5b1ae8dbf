"""Episodes that are worked out ahead give what resets made one by one give."""

import copy

import gymnasium
import mujoco
import numpy as np
import pytest
from locomujoco_support import strider
from support import arrays, differing, shift

from simshift import Randomizer, build_pipeline, make_robust
from simshift.adapters import MujocoDynamicsAdapter
from simshift.backends.mujoco.versions import Batch

SHIFTS = [
    shift("uniform", "geom_density", index="tibia"),
    shift("gauss", "dof_damping", index=["hip", "knee"], per_entity=True),
    shift("choice", "body_mass", index="trunk", values=[1, 2]),
    shift("uniform", "body_mass", index="trunk", operation="add", low=0, high=1, stack=True, name="load"),
    shift("scale", "gravity", factor=1.1),
]


class OneByOne(MujocoDynamicsAdapter):
    def write_ahead(self, worlds, writes):
        return None


class Counting(MujocoDynamicsAdapter):
    ahead = 0

    def write_ahead(self, worlds, writes):
        prepared = super().write_ahead(worlds, writes)
        self.ahead += len(worlds) * bool(prepared)
        return prepared


def edit_by_hand(model, adapter, randomizer):
    model.dof_damping[0] += 1


def rewind(model, adapter, randomizer):
    state = randomizer.state_dict()
    for _ in range(6):
        randomizer.resample()
    randomizer.load_state_dict(state)


@pytest.mark.parametrize(
    "interrupt",
    [
        edit_by_hand,
        rewind,
        lambda model, adapter, randomizer: adapter.apply("geom_mass", factor=2, index="heel"),
        lambda model, adapter, randomizer: adapter.reset_all(),
        lambda model, adapter, randomizer: randomizer.restore(),
        lambda model, adapter, randomizer: randomizer.resample(seed=9),
        lambda model, adapter, randomizer: randomizer.resample(pins={"load": 0.5}),
    ],
    ids=["by hand", "checkpoint", "sibling geom", "reset_all", "restore", "seed", "pin"],
)
def test_whatever_comes_between_resets_the_models_are_the_same_bit_for_bit(interrupt):
    models = strider(), strider()
    adapters = Counting(models[0]), OneByOne(models[1])
    randomizers = [Randomizer(adapter, SHIFTS, seed=0) for adapter in adapters]
    for episode in range(22):
        for model, adapter, randomizer in zip(models, adapters, randomizers, strict=True):
            randomizer.resample()
            if episode == 9:
                interrupt(model, adapter, randomizer)
        assert not differing(models[0], arrays(models[1]))
        np.testing.assert_equal(randomizers[0].state_dict(), randomizers[1].state_dict())
    assert adapters[0].ahead >= 16
    adapters[0].reset_all()
    assert np.array_equal(models[0].body_mass, strider().body_mass)


@pytest.mark.parametrize("interrupt", ["by hand", "seed", "second randomizer", "reset_all"])
@pytest.mark.slow
def test_a_batch_whose_worlds_reset_at_their_own_pace(interrupt):
    batches = Batch(strider(), 5, 1), Batch(strider(), 5, 1)
    adapters = Counting(batches[0]), OneByOne(batches[1])
    randomizers = [Randomizer(adapter, SHIFTS, seed=0) for adapter in adapters]
    masks = np.random.default_rng(0).random((60, 5)) < [0.9, 0.5, 0.3, 0.1, 0.6]
    for step, worlds in enumerate([None, *masks]):
        for batch, adapter, randomizer in zip(batches, adapters, randomizers, strict=True):
            randomizer.resample(worlds, seed=4 if (step, interrupt) == (20, "seed") else None)
            if (step, interrupt) == (20, "by hand"):
                batch.expand("dof_damping")[3, 0] += 1
                batch.expand("opt.gravity")[1, 2] = -1
            if (step, interrupt) == (20, "second randomizer"):
                Randomizer(adapter, [shift("uniform", "body_mass", index="all")], seed=1).resample([0, 3])
            if step == 60 or (step, interrupt) == (20, "reset_all"):
                adapter.reset_all()
        for world in range(5):
            assert not differing(batches[0].get_model(world), arrays(batches[1].get_model(world)))
        np.testing.assert_equal(randomizers[0].state_dict(), randomizers[1].state_dict())
    assert adapters[0].ahead >= 100


def test_a_task_that_overwrites_the_model_at_each_reset_is_still_noticed():
    env = gymnasium.make("Hopper-v5")
    task, reset_model = env.unwrapped, env.unwrapped.reset_model
    task.reset_model = lambda: (task.model.dof_damping.fill(1.0), reset_model())[1]
    env = build_pipeline(env, shift("uniform", "dof_damping", index="leg_joint", name="damping"), seed=0)
    for _ in range(12):
        assert env.reset()[1]["shifts"]["damping"] == task.model.dof_damping[4]


def test_a_copy_goes_on_with_its_own_model():
    model = strider()
    randomizer = Randomizer(model, SHIFTS, seed=0)
    for _ in range(5):
        randomizer.resample()
    before, (twin_model, twin) = arrays(model), copy.deepcopy((model, randomizer))
    twin.resample()
    assert not differing(model, before)
    randomizer.resample()
    assert not differing(twin_model, arrays(model))


def test_a_model_that_is_replaced_between_episodes_gets_the_same_draws():
    shifts = [shift("uniform", "body_mass", index="foot", low=0.5, high=2)]
    env, untouched = (make_robust("Hopper-v5", shifts, seed=0) for _ in range(2))
    for episode in range(40):
        if episode % 10 == 9:
            env.unwrapped.model = mujoco.MjModel.from_xml_path(env.unwrapped.fullpath)
            env.unwrapped.data = mujoco.MjData(env.unwrapped.model)
        assert env.reset()[1]["shifts"] == untouched.reset()[1]["shifts"]
        np.testing.assert_array_equal(env.unwrapped.model.body_mass, untouched.unwrapped.model.body_mass)
