"""The comparison of training methods scores a policy as plain MuJoCo does, and its command runs and resumes."""

import json
import subprocess
import sys
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from comparison import cart_pole, summary, tasks, training
from support import ROOT, shared_file

import simshift


def balance(error, angle, speed, turning):
    return np.clip(-0.5 * error + 3 * angle + 0.7 * speed + 0.5 * turning, -1, 1)


def plain_return(model, start, target):
    data, total, last = mujoco.MjData(model), 0.0, 0.0
    data.qpos = start
    for _ in range(100):
        data.ctrl = action = balance(target - data.qpos[0], data.qpos[1], *data.qvel)
        mujoco.mj_step(model, data, 4)
        distance = abs(target - data.qpos[0])
        total += (0.7 * np.exp(-distance / 0.1) + 0.3 * np.exp(-distance / 0.25)) / (1 + 0.5 * (action - last) ** 2)
        last = action
        if abs(data.qpos[0]) > 1 or abs(data.qpos[1]) > 0.6:
            break
    return total


def test_the_score_is_that_of_a_plain_loop_on_the_hidden_machine(tmp_path):
    def predict(seen, deterministic):
        return [balance(0.25 * seen[:, 0], seen[:, 3] / 5, seen[:, 4], seen[:, 5])[:, None]]

    scores = []
    for xml in (cart_pole.NOMINAL, cart_pole.hidden_machine(3)):
        (path := tmp_path / "machine.xml").write_text(xml)
        envs = simshift.make_robust_vec(tasks.CartPole(path), training.TEST_EPISODES, None, training.TEST_SEED)
        first, model = envs.reset()[0], mujoco.MjModel.from_xml_string(xml)
        returns = [plain_return(model, [own[2] / 4, own[3] / 5], (own[0] + own[2]) / 4) for own in first]
        scores.append(training.score(SimpleNamespace(predict=predict), tasks.CartPole(path)))
        assert scores[-1] == pytest.approx(np.mean(returns), abs=0.01)
    assert abs(scores[0] - scores[1]) > 0.5


def test_the_interval():
    assert summary.interval(np.arange(10.0)) == pytest.approx((4.5, 2.334, 6.666), abs=1e-3)


@pytest.mark.exhaustive
def test_the_command_gives_the_same_on_ray_and_resumes(tmp_path):
    pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    pytest.importorskip("ray", reason="needs the extra 'ray'")
    script, folder = ROOT / "benchmarks" / "compare_methods.py", shared_file("logs/xl330/model.xml").parent

    def run(*options):
        command = [sys.executable, script, folder, "--out", tmp_path, "--seeds", "2", "--steps", "12800", *options]
        messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        runs = json.loads((tmp_path / "results.json").read_text())["runs"]
        return messages, [own["machine"] for own in runs]

    scores = run()[1]
    for path in (tmp_path / "runs").iterdir():
        if json.loads(path.read_text())["seed"] == 1:
            path.unlink()
    messages, again = run("--ray", "local")
    assert "10 of 10" in messages and "of 60" not in messages
    assert again == scores and len(set(scores)) > 10
