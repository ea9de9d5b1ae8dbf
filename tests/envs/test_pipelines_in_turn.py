"""Several pipelines on one task: each has only its own shifts."""

import copy
import gc
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from support import assert_same, hopper, shift, signal, trajectory

from simshift import ADR, Randomizer, build_pipeline, make_robust_vec
from simshift.adapters import get_adapter

HEAVY = shift("scale", "gravity", factor=1.5)
GEAR = shift("uniform", "actuator_gear")


@pytest.mark.parametrize("second", [[], [GEAR], [signal("observation", "gauss")]], ids=["none", "gear", "noise"])
@pytest.mark.parametrize("fate", ["kept", "closed", "dropped"])
@pytest.mark.parametrize("task", ["Hopper-v5", "CartPole-v1"])
def test_a_second_pipeline_has_only_its_own_shifts(task, fate, second):
    base = gymnasium.make(task)
    first = build_pipeline(base, [HEAVY, shift("uniform", "body_mass", index=1)])
    trajectory(first, 3)
    if fate == "closed":
        first.close()
    if fate == "dropped":
        del first
        gc.collect(0)
    ours, fresh = (trajectory(build_pipeline(env, second, 0), 20) for env in (base, gymnasium.make(task)))
    np.testing.assert_array_equal(ours, fresh)


def test_a_second_pipeline_on_box2d():
    pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    base = gymnasium.make("LunarLander-v3")
    trajectory(build_pipeline(base, [HEAVY, shift("scale", "body_mass", factor=2)]), 3)
    np.testing.assert_array_equal(trajectory(build_pipeline(base, [])), trajectory(gymnasium.make("LunarLander-v3")))


def test_a_copy_of_a_task_does_not_keep_an_earlier_pipelines_shifts():
    base = gymnasium.make("CartPole-v1")
    build_pipeline(base, [HEAVY]).reset()
    env = build_pipeline(copy.deepcopy(base), [])
    env.reset()
    assert env.unwrapped.gravity == 9.8


def test_a_direct_write_outlasts_the_change_of_pipelines():
    base = gymnasium.make("Hopper-v5")
    get_adapter(base).set_param("dof_damping", 7.0, "leg_joint")
    for shifts in ([HEAVY], [GEAR]):
        build_pipeline(base, shifts).reset()
    assert base.unwrapped.model.joint("leg_joint").damping[0] == 7


def test_two_pipelines_that_take_turns_draw_as_they_would_alone():
    lists = [shift("uniform", "gravity"), shift("push", interval=1)], [GEAR]
    base = gymnasium.make("Hopper-v5")
    shared = [build_pipeline(base, shifts, 0) for shifts in lists]
    alone = [build_pipeline(gymnasium.make("Hopper-v5", reset_noise_scale=0.0), shifts, 0) for shifts in lists]
    base.unwrapped._reset_noise_scale = 0.0
    # Runs of several resets make the draws come from the lookahead.
    for turn in [*[0] * 7, 1, *[0] * 7, 1, 1, 0]:
        assert_same(*((env.reset(), env.step(np.ones(3))) for env in (shared[turn], alone[turn])), 0)


def test_a_displaced_pipeline_refuses_to_step_until_it_is_reset():
    base = gymnasium.make("Hopper-v5")
    first, second = build_pipeline(base, [HEAVY]), build_pipeline(base, [GEAR])
    first.reset()
    state = first.state_dict()
    second.reset()
    for env in (pickle.loads(pickle.dumps(first)), first):
        with pytest.raises(ResetNeeded, match="another pipeline"):
            env.step(np.zeros(3))
        env.load_state_dict(state)
        env.step(np.zeros(3))
        assert (env.unwrapped.model.opt.gravity[2], env.unwrapped.model.actuator_gear[0, 0]) == (-9.81 * 1.5, 200)


def test_the_inner_of_two_nested_pipelines_has_only_its_own_shifts_when_it_is_used_alone():
    inner = build_pipeline(gymnasium.make("Hopper-v5"), [HEAVY])
    outer, model = build_pipeline(inner, [shift("scale", "actuator_gear", factor=2)]), inner.unwrapped.model
    for env, gear in [(outer, 400), (inner, 200), (outer, 400)]:
        env.reset()
        env.step(np.zeros(3))
        assert (model.opt.gravity[2], model.actuator_gear[0, 0]) == (-9.81 * 1.5, gear)


def test_a_restore_does_not_change_later_draws():
    restored, plain = (Randomizer(hopper(), [GEAR], seed=0) for _ in range(2))
    for episode in range(12):
        if episode == 5:
            restored.restore()
        restored.resample()
        plain.resample()
        assert_same(restored.values, plain.values, 0)


@pytest.mark.parametrize("task", ["InvertedPendulum-v5", "CartPole-v1"])
def test_an_environment_that_adr_has_wrapped_draws_again_when_it_is_used_alone(task):
    adr = ADR([GEAR], {"actuator_gear": {"init_range": [1, 1], "delta": 0}}, thresholds=(0, 1))
    envs = make_robust_vec(task, 2, adr.shifts, seed=0, num_threads=1)
    wrapped = adr.wrap(envs)
    for _ in range(2):
        assert wrapped.reset()[1]["shifts"]["actuator_gear"].tolist() == [1, 1]
        assert len(np.unique([envs.reset()[1]["shifts"]["actuator_gear"] for _ in range(3)])) == 6
