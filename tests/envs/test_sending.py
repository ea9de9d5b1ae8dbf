"""`send` and `recv`, `AsyncPool`, and the wrappers for float32 and Torch, against plain calls of `step`."""

import pickle

import numpy as np
import pytest
from support import actions_for, assert_same, shift, signal

from simshift import AsFloat32, AsTorch, AsyncPool, ShiftError, make_robust_vec

SHIFTS = [shift("uniform", "gravity", name="gravity"), signal("observation", "relative", name="noise")]


def build(task="Hopper-v5", count=4, shifts=SHIFTS, **arguments):
    return make_robust_vec(task, count, shifts, 5, max_episode_steps=6, **arguments)


@pytest.mark.parametrize(("task", "count"), [("Hopper-v5", 1), ("Hopper-v5", 2), ("SlowPendulum-v0", 2)])
def test_send_and_recv_equal_step(task, count):
    ours, theirs = (build(task, shifts=SHIFTS[:count]) for _ in range(2))
    ours.async_reset()
    observations, rewards, terminated, _, info = ours.recv()
    assert_same(observations, theirs.reset()[0], 0)
    assert not rewards.any() and not terminated.any()
    for actions in actions_for(ours, 15):
        expected = theirs.step(actions)
        ours.send(actions, info["env_id"])
        actions[...] = 0
        *arrays, info = ours.recv()
        assert_same((*arrays, {key: info[key] for key in expected[4]}), expected, 0)
    with pytest.raises(ShiftError, match="nothing to receive"):
        ours.recv()
    with pytest.raises(ShiftError, match="use AsyncPool"):
        ours.send(actions[:2], [0, 1])
    ours.send(actions[:1])
    with pytest.raises(ValueError, match="must have shape"):
        ours.recv()
    ours.send(actions)
    for call in (
        lambda: ours.step(actions),
        lambda: ours.send(actions),
        ours.reset,
        ours.state_dict,
        lambda: pickle.dumps(ours),
    ):
        with pytest.raises(ShiftError, match=r"call recv\(\) first"):
            call()
    assert_same(ours.recv()[:4], theirs.step(actions)[:4], 0)
    ours.send(actions)
    ours.close()


def test_the_worlds_of_a_pool_are_those_of_one_environment():
    pool, whole = AsyncPool([build(count=3), build(count=1)]), build()
    pool.async_reset()
    expected = (whole.reset()[0], np.zeros(4))
    for actions in actions_for(whole, 15):
        for worlds in ([0, 1, 2], [3]):
            observations, rewards, _, _, info = pool.recv()
            assert info["env_id"].tolist() == worlds
            assert_same((observations, rewards), (expected[0][worlds], expected[1][worlds]), 0)
            pool.send(actions[worlds], info["env_id"])
        expected = whole.step(actions)
    with pytest.raises(ShiftError, match="a group that recv"):
        pool.send(actions[:3], [0, 1, 2])
    pool.close()
    with pytest.raises(ShiftError, match="its own worlds"):
        AsyncPool([whole, AsFloat32(whole)])
    with pytest.raises(ShiftError, match="same single_observation_space"):
        AsyncPool([whole, build("Ant-v5")])


@pytest.mark.parametrize("wrapper", [AsFloat32, AsTorch])
def test_converted_results_keep_their_values(wrapper):
    given = np.asarray
    if wrapper is AsTorch:
        given = pytest.importorskip("torch", reason="needs the extra 'torch'").as_tensor
    ours, theirs = wrapper(build(autoreset_mode="SameStep")), build(autoreset_mode="SameStep")
    ours.async_reset()
    kept = [(ours.recv()[0], theirs.reset()[0])]
    for actions in actions_for(ours, 6):
        ours.send(given(actions))
        result, expected = ours.recv(), theirs.step(actions)
        assert {type(own) for own in result[:4]} == {type(given(actions))}
        kept += zip(result[:2], expected[:2], strict=True)
    for own, other in [*kept, (result[4]["final_obs"][0], expected[4]["final_obs"][0])]:
        assert_same(np.asarray(own), other.astype(np.float32), 0)
    assert np.asarray(result[0]) in ours.observation_space and ours.observation_space.dtype == np.float32
