"""rsl_rl and TorchRL on simshift's vector environments."""

import runpy

import mujoco
import numpy as np
import pytest
from support import GYMNASIUM_ASSETS, ROOT, noise, shift, signal

import simshift
from simshift import ADR, BatchedTask, ShiftError, make_robust_vec

torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
MASS = shift("uniform", "body_mass", index="all", per_entity=True, name="mass")
SHIFTS = [
    MASS,
    shift("push", force=1, body="pole"),
    noise(sigma=1e-4),
    signal("latency", "buffer", low=0, high=2, name="lag"),
]


def bridge(envs):
    pytest.importorskip("rsl_rl", reason="needs the extra 'rsl-rl'")
    from simshift.integrations.rsl_rl import VecEnv

    return VecEnv(envs)


def pendulums(task="InvertedPendulum-v5", shifts=SHIFTS, mode="SameStep"):
    return make_robust_vec(task, 3, shifts, seed=0, autoreset_mode=mode, max_episode_steps=6)


@pytest.mark.parametrize("task", ["InvertedPendulum-v5", "OwnInvertedPendulum-v0"])
def test_rsl_rl_gets_what_the_vector_environment_gives(task):
    env, twin = bridge(pendulums(task)), pendulums(task)
    observations, info = twin.reset()
    assert (env.shift_labels, env.max_episode_length) == (["mass", "lag"], 6)

    def draws(info):
        return np.column_stack([info["shifts"]["mass"], info["shifts"]["lag"]])

    current, kinds, groups = draws(info), set(), env.get_observations()
    for _ in range(14):
        np.testing.assert_array_equal(groups["actor"], observations.astype(np.float32))
        np.testing.assert_array_equal(groups["critic"], np.hstack([observations, current]).astype(np.float32))
        np.testing.assert_array_equal(groups["shifts"], current.astype(np.float32))
        groups, rewards, dones, extras = env.step(torch.tensor([[0.0], [9.0], [0.0]]))
        observations, expected, terminated, truncated, info = twin.step(np.float32([[0], [3], [0]]))
        assert (rewards.tolist(), dones.tolist()) == (expected.tolist(), (terminated | truncated).tolist())
        assert extras["time_outs"].tolist() == (truncated & ~terminated).tolist()
        for world in np.flatnonzero(dones):
            kinds.add(bool(terminated[world]))
            last = np.append(info["final_obs"][world], current[world]).astype(np.float32)
            np.testing.assert_array_equal(extras["final_obs"]["critic"][world], last)
            current[world] = draws(info)[world]
    assert kinds == {False, True}


def test_the_runners_random_episode_lengths_take_effect():
    env = bridge(pendulums(shifts=[MASS]))
    env.episode_length_buf, before = torch.tensor([0, 5, 3]), env.get_observations()["shifts"]
    groups, _, dones, extras = env.step(torch.zeros(3, 1))
    assert dones.tolist() == extras["time_outs"].tolist() == (groups["shifts"] != before).all(1).tolist() == [0, 1, 0]
    assert [env.step(torch.zeros(3, 1))[2].tolist() for _ in range(2)] == [[0, 0, 0], [0, 0, 1]]


class Watched(BatchedTask):
    """A pendulum whose actor sees only the positions."""

    model = mujoco.MjModel.from_xml_path(str(GYMNASIUM_ASSETS / "inverted_pendulum.xml"))

    def reset(self, sim, worlds, random):
        sim.qvel[worlds] = 1.0

    def observe(self, sim):
        return {"actor": sim.qpos.copy(), "critic": np.hstack([sim.qpos, sim.qvel])}

    def reward(self, sim, actions):
        return np.ones(len(actions))


def test_a_dict_gives_the_actor_and_the_critic_their_entries_and_adr_is_logged():
    adr = ADR([MASS], {"mass": {"init_range": [1, 1], "delta": 0.1}}, thresholds=(1, 2))
    env = bridge(adr.wrap(pendulums(Watched(), adr.shifts)))
    groups = env.get_observations()
    assert (groups["actor"][0].tolist(), groups["critic"][0].tolist()) == ([0, 0], [0, 0, 1, 1, 1, 1])
    extras = [env.step(torch.zeros(3, 1))[3] for _ in range(6)][-1]
    assert extras["log"] == adr.logs() and extras["final_obs"]["critic"].shape == (3, 6)


def test_what_rsl_rl_cannot_run_is_refused():
    with pytest.raises(ShiftError, match="autoreset_mode='SameStep'"):
        bridge(pendulums(mode="NextStep"))
    with pytest.raises(ShiftError, match="continuous actions"):
        bridge(pendulums("CartPole-v1", []))


@pytest.mark.slow
def test_the_example_trains_a_card_whose_policy_is_audited(tmp_path):
    bridge(pendulums())
    train = runpy.run_path(str(ROOT / "examples" / "train_rsl_rl.py"))["train"]
    policy = train("puppy", None, iterations=2, worlds=8, seed=0, out=tmp_path)
    results = simshift.audit("puppy", str(policy), episodes=6, out=tmp_path / "audit")
    assert list(results["policies"]) == ["policy"]
    assert (tmp_path / "audit" / "report.html").is_file()


@pytest.mark.parametrize("task", ["InvertedPendulum-v5", "OwnInvertedPendulum-v0"])
def test_torchrl_redraws_only_the_worlds_that_end_and_refuses_same_step(task):
    envs = pytest.importorskip("torchrl.envs", reason="needs the extra 'test-all'")
    worlds = pendulums(task, mode="Disabled")
    env = envs.GymWrapper(worlds)
    envs.check_env_specs(env)
    current, partial = env.reset(), 0
    for _ in range(12):
        before = [worlds.get_model(world).body_mass for world in range(3)]
        current["action"] = torch.tensor([[0.0], [3.0], [0.0]])
        step, current = env.step_and_maybe_reset(current)
        is_redrawn = [bool((worlds.get_model(world).body_mass != own).any()) for world, own in enumerate(before)]
        assert is_redrawn == step["next", "done"].ravel().tolist()
        partial += len(set(is_redrawn)) > 1
    assert partial and env.rollout(8, break_when_any_done=False).shape == (3, 8)
    with pytest.raises(ShiftError, match="autoreset_mode='Disabled'"):
        envs.GymWrapper(pendulums(task)).reset()
