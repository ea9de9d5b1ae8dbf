"""The command, and what importing the package loads."""

import json
import subprocess
import sys

import pytest
from support import ROOT, WORKSHOP, shared_file

from simshift.policies import load_policy


def test_the_main_job(run, tmp_path):
    code, table, progress = run("evaluate", "--episodes", 1)
    results = json.loads((tmp_path / "simshift-results" / "results.json").read_text())
    assert (code, results["fast_path"], list(results["policies"])) == (
        0,
        True,
        ["hopper-nominal", "hopper-randomized"],
    )
    conditions = results["policies"]["hopper-randomized"]["conditions"]
    assert (len(conditions), next(iter(conditions))) == (25, "nominal")
    row = next(line for line in table.splitlines() if line.startswith("gear_0.6"))
    assert f"{conditions['gear_0.6']['return_mean']:,.0f}" in row
    assert "50/50" in progress
    assert (tmp_path / "simshift-results" / "returns.png").read_bytes().startswith(b"\x89PNG")


def test_robustrllibs_grid_runs_unchanged_on_policy_files(run, tmp_path):
    load_policy("hopper-nominal").save(tmp_path / "mine.npz")
    grid = shared_file("robustrllib/part1_mujoco.yaml")
    assert run("evaluate", "Hopper-v5", "--policy", "mine.npz", "--grid", grid, "--episodes", 1, "--out", "o")[0] == 0
    assert len(json.loads((tmp_path / "o" / "results.json").read_text())["policies"]["mine"]["conditions"]) == 25


@pytest.mark.filterwarnings("default::simshift.ShiftWarning")
def test_warnings_are_plain_and_names_stay_text(run, tmp_path):
    wind = {"target": "dynamics", "mode": "set", "params": {"param": "wind", "value": 1}}
    (tmp_path / "g.json").write_text(
        json.dumps({"episodes": 1, "grid": [{"name": "[/b]:smile:\x1b[2J", "shifts": [wind]}]})
    )
    code, table, messages = run("evaluate", "--grid", "g.json")
    assert code == 0
    assert "[/b]:smile:\\x1b[2J" in table
    assert messages.startswith("warning: condition")
    assert "\x1b[2J" not in table + messages


def test_params(run):
    code, text, _ = run("params", "Hopper-v5")
    assert code == 0
    for expected in ("gravity [m/s^2] (z)", "-9.81", "body_mass [kg]", "torso  3.66519", "thigh_joint  200"):
        assert expected in text
    assert run("params", "CartPole-v1", "gravity")[1].split() == ["gravity", "[m/s^2]", "(z):", "Gravity", "-9.8"]
    assert run("params", WORKSHOP, "actuator_kp")[1].split()[-4:] == ["elbow_servo", "10", "lift", "300"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "Hoper-v5"], "Did you mean 'Hopper-v5'"),
        (["evaluate", "--policy", "missing.npz"], "missing.npz: cannot read"),
        (["evaluate", "--grid", "missing.yaml"], "missing.yaml: cannot read"),
        (["evaluate", "--episodes", "many"], "--episodes"),
        (["evaluate", "CartPole-v1", "--policy", "random"], "give another with --grid"),
        (["evaluate", "robot.xml", "--policy", "random"], "has no reward"),
        (["params", "Hopper-v5", "gravty"], "Did you mean 'gravity'"),
        (["params", "FrozenLake-v1"], "no adapter"),
        (["params", "missing.xml"], "missing.xml"),
    ],
)
def test_bad_input_exits_with_2(run, tmp_path, arguments, message):
    code, output, error = run(*arguments)
    assert (code, output) == (2, "")
    assert message in error
    assert "Traceback" not in error
    assert not (tmp_path / "simshift-results").exists()


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_importing_and_declaring_load_no_simulator_plotting_or_learning_library():
    loaded = python(
        "-c",
        "import sys, simshift, simshift.adapters, simshift.cli;"
        "from simshift import ShiftSpec, Randomizer, load_shifts;"
        "print(*sys.modules)",
    ).split()
    assert "simshift.randomizer" in loaded
    assert not {"mujoco", "gymnasium", "matplotlib", "torch", "stable_baselines3"} & set(loaded)


def test_it_runs_as_a_module():
    assert python("-m", "simshift", "--version").startswith("simshift 0.")


def test_the_training_script_writes_a_policy(tmp_path):
    pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    script, out = ROOT / "examples" / "train_hopper.py", tmp_path / "policy.npz"
    assert "8,192 steps" in python(script, "randomized", "--out", out, "--steps", "8192", "--checkpoints", "1")
    assert load_policy(out)([0.0] * 11).shape == (3,)


def test_a_name_that_the_terminal_cannot_show(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "g.yaml").write_text("{episodes: 1, grid: [{name: Zoë}]}", encoding="utf-8")
    arguments = ["--policy", "random", "--grid", tmp_path / "g.yaml", "--out", tmp_path / "out"]
    assert "Zo\\xeb" in python("-m", "simshift", "evaluate", *arguments)


def test_a_missing_extra_names_its_install_command():
    program = (
        "import sys; sys.modules['Box2D'] = None; from simshift.cli import main; main(['params', 'LunarLander-v3'])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[box2d]"' in result.stderr) == (2, True)
