"""Users' own policies, from the real libraries, against those libraries' own loops."""

from importlib.resources import files

import gymnasium
import numpy as np
import pytest

from simshift import ShiftError, ShiftWarning, evaluate, make_robust_vec, replay
from simshift.policies import load_policy

TASK, SHORT = "Hopper-v5", {"env_id": "Hopper-v5", "max_episode_steps": 25}
NOMINAL = [{"name": "nominal"}]


def returns(policy, task=SHORT, **options):
    (own,) = evaluate(task, policy, NOMINAL, 4, **options)["policies"].values()
    return own["conditions"]["nominal"]["returns"]


def loop(predict, task=TASK):
    """`predict` maps an observation and a state to an action and the next state."""
    env, totals = gymnasium.make(task, max_episode_steps=25), []
    for seed in range(10000, 10004):
        observation, state, total, done = env.reset(seed=seed)[0], None, 0.0, False
        while not done:
            action, state = predict(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        totals.append(total)
    return pytest.approx(totals, rel=1e-4)


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")


@pytest.fixture
def trained(sb3, tmp_path):
    from stable_baselines3.common.vec_env import VecNormalize

    from simshift.sb3 import Bridge

    envs = VecNormalize(Bridge(make_robust_vec(TASK, 4, autoreset_mode="SameStep")))
    model = sb3.PPO("MlpPolicy", envs, n_steps=32, batch_size=64, n_epochs=2, seed=0).learn(256)
    model.save(tmp_path / "model.zip"), envs.save(tmp_path / "vecnormalize.pkl")
    return model, envs


def test_an_archive_with_its_statistics(trained, tmp_path):
    from simshift.sb3 import export_policy

    model, envs = trained
    expected = loop(lambda observation, _: model.predict(envs.normalize_obs(observation), deterministic=True))
    assert returns(tmp_path / "model.zip", out=tmp_path / "out") == expected
    assert returns(model) == expected
    assert returns(export_policy(model)) == expected
    again = replay(tmp_path / "out", episode=2)
    assert again["return"] == again["stored_return"]
    (tmp_path / "vecnormalize.pkl").rename(tmp_path / "elsewhere.pkl")
    with pytest.raises(ShiftError, match=r"trained under VecNormalize.*model.zip\+stats.pkl"):
        load_policy(tmp_path / "model.zip")
    assert returns(f"{tmp_path}/model.zip+{tmp_path}/elsewhere.pkl") == expected
    assert returns(f"{tmp_path}/model.zip+none") != expected


def test_an_archive_for_another_task_is_refused(trained, tmp_path):
    with pytest.raises(ShiftError, match="does not fit this task: it acts in Box"):
        returns(tmp_path / "model.zip", "Walker2d-v5")
    wider = SHORT | {"env_kwargs": {"exclude_current_positions_from_observation": False}}
    with pytest.raises(ShiftError, match=r"shape \(11,\), but the task's have \(12,\)"):
        returns(tmp_path / "model.zip", wider)
    (tmp_path / "model.zip").write_bytes(b"PK")
    with pytest.raises(ShiftError, match="model.zip: not an archive"):
        load_policy(tmp_path / "model.zip")


@pytest.mark.parametrize(("algorithm", "task"), [("SAC", TASK), ("TD3", TASK), ("DQN", "CartPole-v1")])
def test_other_algorithms(sb3, tmp_path, algorithm, task):
    model = getattr(sb3, algorithm)("MlpPolicy", task, buffer_size=10, seed=0)
    model.save(tmp_path / "model.zip")
    expected = loop(lambda observation, _: model.predict(observation, deterministic=True), task)
    assert returns(tmp_path / "model.zip", SHORT | {"env_id": task}) == expected


def test_a_recurrent_archive_keeps_a_state_for_each_world(tmp_path):
    contrib = pytest.importorskip("sb3_contrib", reason="needs the extra 'test-all'")
    model = contrib.RecurrentPPO("MlpLstmPolicy", TASK, seed=0, policy_kwargs={"lstm_hidden_size": 8})
    model.policy.action_net.weight.data *= 600
    model.save(tmp_path / "model.zip")
    found = returns(tmp_path / "model.zip")
    assert found == loop(lambda observation, state: model.predict(observation, state, deterministic=True))
    assert found != loop(lambda observation, _: model.predict(observation, deterministic=True))


def test_the_bridge_ends_episodes_as_stable_baselines3_does(sb3):
    from stable_baselines3.common.env_util import make_vec_env

    from simshift.sb3 import Bridge

    ours = Bridge(make_robust_vec(TASK, 3, autoreset_mode="SameStep", max_episode_steps=20))
    theirs = make_vec_env(TASK, 3, env_kwargs={"max_episode_steps": 20})
    ours.seed(5), theirs.seed(5)
    np.testing.assert_allclose(ours.reset(), theirs.reset())
    endings = set()
    for actions in np.random.default_rng(0).uniform(-1, 1, (80, 3, 3)).astype(np.float32):
        mine, other = ours.step(actions), theirs.step(actions)
        for part in range(3):
            np.testing.assert_allclose(mine[part], other[part], atol=1e-6)
        for world in mine[2].nonzero()[0]:
            for key in ("terminal_observation", "TimeLimit.truncated"):
                np.testing.assert_allclose(mine[3][world][key], other[3][world][key], atol=1e-9)
            endings.add(mine[3][world]["TimeLimit.truncated"])
    assert endings == {True, False}
    with pytest.raises(ShiftError, match="autoreset_mode='SameStep'"):
        Bridge(make_robust_vec(TASK, 2))


def test_the_bridge_says_how_to_bound_a_cards_actions():
    pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    from simshift.sb3 import Bridge

    model = str(files("simshift") / "formats/robots/puppy.xml")
    card = {"model": model, "control_dt": 0.02, "observation": ["joint_pos"]}
    with pytest.warns(ShiftWarning, match="give 'action' a 'clip'"):
        Bridge(make_robust_vec(card, 2, autoreset_mode="SameStep"))
    assert Bridge(
        make_robust_vec(card | {"action": {"clip": 2}}, 2, autoreset_mode="SameStep")
    ).action_space.is_bounded()


WEIGHTS = np.random.default_rng(0).normal(0, 0.6, (11, 3)).astype(np.float32)


def onnx_file(path, batch, recurrent, width=11):
    """The action is the observation times the weights, plus the last action if it is recurrent."""
    onnx = pytest.importorskip("onnx", reason="needs the extra 'test-all'")
    make = onnx.helper

    def tensor(name, size):
        return make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*batch, size])

    nodes = [make.make_node("MatMul", ["obs", "w"], ["plain"]), make.make_node("Neg", ["plain"], ["value"])]
    nodes += [make.make_node(*("Add", ["plain", "h_in"]) if recurrent else ("Identity", ["plain"]), ["action"])]
    nodes += [make.make_node("Identity", ["action"], ["h_out"])]
    inputs = [tensor("obs", width), *[tensor("h_in", 3)] * recurrent]
    outputs = [tensor(name, 3) for name in ("action", "h_out", "value")]
    weights = onnx.numpy_helper.from_array(WEIGHTS[:width], "w")
    graph = make.make_graph(nodes, "policy", inputs, outputs, [weights])
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9), path)
    return path


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("batch", [["n"], [1], []], ids=["any batch", "batch of one", "no batch"])
def test_onnx(tmp_path, batch, recurrent):
    def predict(observation, state):
        action = observation.astype(np.float32) @ WEIGHTS + (state if recurrent and state is not None else 0)
        return action.clip(-1, 1), action

    path = onnx_file(tmp_path / "policy.onnx", batch, recurrent)
    assert returns(path) == loop(predict)
    assert load_policy(path).batched == (batch == ["n"] or (batch == [1] and not recurrent))


def test_an_onnx_file_that_does_not_fit(tmp_path):
    with pytest.raises(ShiftError, match=r"'obs' has shape \['n', 7\], but the observation has \(11,\)"):
        returns(onnx_file(tmp_path / "policy.onnx", ["n"], False, width=7))
    (tmp_path / "policy.onnx").write_text("text")
    with pytest.raises(ShiftError, match="not an ONNX model"):
        returns(tmp_path / "policy.onnx")


def test_a_module_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_policies.py").write_text(
        "class Counter:\n"
        "    def predict(self, observation, state, deterministic):\n"
        "        return [(state or 0) / 25] * 3, (state or 0) + 1\n"
    )
    expected = loop(lambda _, state: (np.full(3, (state or 0) / 25), (state or 0) + 1))
    assert returns("my_policies:Counter") == expected
    assert returns("my_policies.py:Counter") == expected
    for source, message in (("my_policies:Countr", "Did you mean 'Counter'"), ("absent:x", "No module named 'absent'")):
        with pytest.raises(ShiftError, match=message):
            returns(source)


def test_a_pattern_under_one_name_is_a_method(tmp_path):
    for name in ("a", "b"):
        load_policy("hopper-nominal").save(tmp_path / f"{name}.npz")
    results = evaluate(SHORT, [f"mine={tmp_path}/*.npz", "random"], NOMINAL, 2)
    assert {name: own["runs"] for name, own in results["methods"].items()} == {
        "random": ["random"],
        "mine": ["mine/a", "mine/b"],
    }
    with pytest.raises(ShiftError, match="no file matches"):
        evaluate(SHORT, f"{tmp_path}/*.zip")
