"""Trained models of each Stable-Baselines3 algorithm, against that library's own loop, and its `VecEnv` contract."""

import gymnasium
import numpy as np
import pytest
from support import shift, signal

from simshift import ShiftError, ShiftWarning, evaluate, make_robust_vec
from simshift.policies import load_policy

sb3 = pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
contrib = pytest.importorskip("sb3_contrib", reason="needs the extra 'test-all'")

from stable_baselines3.common.callbacks import CheckpointCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

from simshift.sb3 import Bridge  # noqa: E402

STEPS = 15
ON_POLICY = {"n_steps": 16, "batch_size": 16}
OFF_POLICY = {"learning_starts": 20, "buffer_size": 100, "batch_size": 8}
ALGORITHMS = {
    "A2C": ("Pendulum-v1", {"use_sde": True}),
    "PPO": ("Goal-v0", ON_POLICY),
    "DDPG": ("Pendulum-v1", OFF_POLICY),
    "TD3": ("Hopper-v5", OFF_POLICY),
    "SAC": ("Goal-v0", OFF_POLICY | {"replay_buffer_class": sb3.HerReplayBuffer, "use_sde": True}),
    "DQN": ("CartPole-v1", OFF_POLICY),
    "ARS": ("Pendulum-v1", {"n_delta": 2, "n_top": 1, "zero_policy": False}),
    "CrossQ": ("Pendulum-v1", OFF_POLICY),
    "MaskablePPO": ("Masked-v0", ON_POLICY),
    "QRDQN": ("CartPole-v1", OFF_POLICY),
    "RecurrentPPO": ("Goal-v0", ON_POLICY),
    "TQC": ("Pendulum-v1", OFF_POLICY),
    "TRPO": ("Hopper-v5", ON_POLICY),
}


class Goal(gymnasium.Env):
    """A point on a line that is paid for being near its goal."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(
        {key: gymnasium.spaces.Box(-99, 99, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    speed = 0.3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(3, 6, (2, 1)).astype(np.float32)
        return self.observe(), {"goal": self.goal[0]}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=-1)

    def step(self, action):
        self.place = self.place + self.speed * action
        return (
            self.observe(),
            float(self.compute_reward(self.place, self.goal, {})),
            False,
            False,
            {"at": self.place[0]},
        )


class Masked(gymnasium.Env):
    """Allows two of its four actions at a time, and punishes the others."""

    action_space, observation_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.advance(), {}

    def advance(self):
        self.allowed = self.np_random.permutation([True, True, False, False])
        return self.np_random.uniform(0, 9, 1).astype(np.float32)

    def action_masks(self):
        return self.allowed

    def step(self, action):
        reward = float(action) if self.allowed[action] else -100.0
        return self.advance(), reward, False, False, {}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for task in (Goal, Masked):
        spec = gymnasium.envs.registration.EnvSpec(f"{task.__name__}-v0", task, max_episode_steps=STEPS)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def train(name, normalized, task=None, **learning):
    task, options = task or ALGORITHMS[name][0], ALGORITHMS[name][1]
    envs = make_vec_env(lambda: gymnasium.make(task, max_episode_steps=STEPS), 1, seed=0)
    envs = VecNormalize(envs) if normalized else envs
    kind = ("MultiInput" if task == "Goal-v0" else "Mlp") + "Lstm" * (name == "RecurrentPPO") + "Policy"
    network = {"net_arch": [8]} | ({"lstm_hidden_size": 8} if name == "RecurrentPPO" else {})
    algorithm = getattr(sb3, name, None) or getattr(contrib, name)
    return algorithm(kind, envs, seed=0, device="cpu", policy_kwargs=network, **options).learn(32, **learning)


def plain_loop(model, task):
    env, normalize, totals = gymnasium.make(task, max_episode_steps=STEPS), model.get_vec_normalize_env(), []
    for seed in range(3):
        observation, state, total, done = env.reset(seed=seed)[0], None, 0.0, False
        while not done:
            masks = {"action_masks": env.unwrapped.action_masks()} if task == "Masked-v0" else {}
            seen = normalize.normalize_obs(observation) if normalize else observation
            action, state = model.predict(seen, state, deterministic=True, **masks)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        totals.append(total)
    return pytest.approx(totals, rel=1e-4)


def returns(policy, task, others=()):
    card, grid = {"env_id": task, "max_episode_steps": STEPS}, [{"name": "nominal"}, *others]
    return evaluate(card, {"p": policy}, grid, 3, seed=0)["policies"]["p"]["conditions"]["nominal"]["returns"]


@pytest.mark.parametrize("normalized", [False, True], ids=["plain", "normalized"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_trained_model_gives_the_returns_of_a_plain_loop(tmp_path, name, normalized):
    model, task = train(name, normalized), ALGORITHMS[name][0]
    model.save(tmp_path / "model.zip")
    if normalized:
        model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    expected = plain_loop(model, task)
    assert returns(tmp_path / "model.zip", task) == expected
    assert returns(model, task) == expected


def test_the_rounding_of_a_network_does_not_depend_on_the_other_conditions():
    model = train("TRPO", False)
    others = [{"name": f"g{at}", "shifts": [shift("scale", "gravity", factor=1 + at / 9)]} for at in range(1, 12)]
    assert returns(model, "Hopper-v5", others) == returns(model, "Hopper-v5")


@pytest.mark.parametrize("task", ["Pendulum-v1", "Hopper-v5"])
def test_an_off_policy_model_does_not_take_another_runs_statistics(tmp_path, task):
    model = train("TD3", False, task)
    model.save(tmp_path / "model.zip")
    model.save_replay_buffer(tmp_path / "model.pkl")
    train("TRPO", True, task).get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    source = str(tmp_path / "model.zip")
    # With 32-bit observations, the archive does not show that the model had no VecNormalize.
    if task == "Pendulum-v1":
        with pytest.raises(ShiftError, match=r"vecnormalize.pkl.*another run's.*model.zip\+none"):
            load_policy(source)
        source += "+none"
    assert returns(source, task) == plain_loop(model, task)


def test_missing_and_doubtful_statistics_are_reported(tmp_path):
    train("TD3", True).save(tmp_path / "td3.zip")
    with pytest.raises(ShiftError, match="trained under VecNormalize"):
        load_policy(tmp_path / "td3.zip")
    with pytest.warns(ShiftWarning, match="loaded without it"):
        returns(sb3.TD3.load(tmp_path / "td3.zip"), "Hopper-v5")
    other = train("TRPO", True)
    other.save(tmp_path / "trpo.zip"), other.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    load_policy(tmp_path / "trpo.zip")
    with pytest.warns(ShiftWarning, match="may be another run's"):
        load_policy(tmp_path / "td3.zip")


def test_a_checkpoint_finds_its_own_statistics(tmp_path):
    train("DDPG", True, callback=CheckpointCallback(16, tmp_path, save_vecnormalize=True, save_replay_buffer=True))
    archive = f"{tmp_path}/rl_model_16_steps.zip"
    named = returns(f"{archive}+{tmp_path}/rl_model_vecnormalize_16_steps.pkl", "Pendulum-v1")
    assert returns(archive, "Pendulum-v1") == named != returns(f"{archive}+none", "Pendulum-v1")


@pytest.mark.parametrize("worlds", [1, 2])
def test_hindsight_replay_trains_through_the_bridge(worlds):
    shifts = [signal("action", "gauss", sigma=0.1)]
    bridge = Bridge(make_robust_vec("Goal-v0", worlds, shifts, seed=0, autoreset_mode="SameStep"))
    options = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}
    options |= {"learning_starts": 40, "buffer_size": 200, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
    model = sb3.SAC("MultiInputPolicy", bridge, seed=0, **options).learn(60)
    batch = model.replay_buffer.sample(64)
    distances = (batch.next_observations["achieved_goal"] - batch.next_observations["desired_goal"]).abs()
    np.testing.assert_allclose(batch.rewards, -distances, atol=1e-6)
    assert model._n_updates > 0 and (distances == 0).any(), "some goals have been relabelled"


def test_off_the_fast_path_the_bridge_behaves_as_a_dummy_vec_env():
    ours, theirs = Bridge(make_robust_vec("Goal-v0", 2, autoreset_mode="SameStep")), make_vec_env(Goal, 2)
    ours.seed(3), theirs.seed(3)
    np.testing.assert_equal(dict(ours.reset()), dict(theirs.reset()))
    ours.set_attr("speed", 2.0, indices=1), theirs.env_method("set_wrapper_attr", "speed", 2.0, indices=1)
    assert ours.get_attr("speed") == theirs.get_attr("speed") == [0.3, 2.0]
    actions = np.ones((2, 1), np.float32)
    assert ours.step(actions)[3] == theirs.step(actions)[3]
    np.testing.assert_equal(ours.env_method("observe", indices=[1]), theirs.env_method("observe", indices=[1]))
    assert (ours.has_attr("compute_reward"), ours.has_attr("action_masks")) == (True, False)
    assert ours.env_is_wrapped(gymnasium.wrappers.TimeLimit) == [True, True]
    for _ in range(STEPS - 1):
        observations, _, done, _ = ours.step(actions)
    assert done.all() and [info["goal"] for info in ours.reset_infos] == observations["desired_goal"][:, 0].tolist()


def test_maskable_ppo_trains_through_the_bridge():
    bridge = Bridge(make_robust_vec("Masked-v0", 2, autoreset_mode="SameStep"))
    model = contrib.MaskablePPO("MlpPolicy", bridge, seed=0, **ON_POLICY).learn(32)
    assert model.rollout_buffer.rewards.min() > -50


def test_on_the_fast_path_the_bridge_refuses_what_would_not_reach_the_worlds():
    bridge = Bridge(make_robust_vec("Hopper-v5", 2, [signal("action", "gauss")], autoreset_mode="SameStep"))
    assert bridge.get_attr("dt") == [0.008, 0.008]
    with pytest.raises(ShiftError, match="would not reach the worlds"):
        bridge.set_attr("_forward_reward_weight", 2.0)
    with pytest.raises(AttributeError, match="compute_reward"):
        bridge.env_method("compute_reward", indices=[0])
