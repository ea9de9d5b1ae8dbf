"""What users rely on. The files in `released/` were written by releases, and are never edited."""

import gzip
import inspect
import json
import pickle
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import typer
from support import ROOT, needs_latest

import simshift
from simshift.cli.app import app
from simshift.policies import load_policy

RELEASED = ROOT / "tests" / "released"
SURFACE = json.loads((RELEASED / "surface.json").read_text())
EXTRAS = {"simshift.sb3": "stable_baselines3", "simshift.compat.locomujoco": "dm_control"}
STUDIES = ["results-without-statistics", "evaluate", "limits", "sensitivity", "worst-case"]


def stored(name):
    return json.loads((RELEASED / name).read_text())


def test_the_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(RELEASED / "program.py"))["result"]


@pytest.mark.parametrize("module", SURFACE["modules"])
def test_names_and_arguments_stay(module):
    pytest.importorskip(EXTRAS.get(module, "simshift"), reason="needs the extra 'test-all'")
    for name, arguments in SURFACE["modules"][module].items():
        if name.startswith("Box2D") and not find_spec("Box2D"):
            continue
        assert name in import_module(module).__all__
        if arguments:
            assert (
                list(inspect.signature(getattr(import_module(module), name)).parameters)[: len(arguments)] == arguments
            )


def test_a_star_import_needs_no_extra():
    absent = dict.fromkeys(["Box2D", "pygame", "warp", "newton", "sapien", "ray", "onnxruntime"])
    imports = "".join(f"from {module} import *\n" for module in SURFACE["modules"] if module not in EXTRAS)
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules.update({absent})\n{imports}"], check=True)


def test_commands_and_flags_stay():
    commands = typer.main.get_command(app).commands
    for name, flags in SURFACE["commands"].items():
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}


def test_a_checkpoint_goes_on_with_the_same_draws():
    envs = simshift.make_robust_vec("Hopper-v5", 2, RELEASED / "shifts.yaml", seed=3)
    envs.load_state_dict(stored("checkpoint.json")["state"])
    draws = envs.reset()[1]["shifts"]
    for label, values in stored("checkpoint.json")["next"].items():
        np.testing.assert_allclose(draws[label], values, rtol=1e-12)


def test_a_checkpoint_of_adr():
    gravity = simshift.ShiftSpec("dynamics", "uniform", {"param": "gravity"}, name="g")
    adr = simshift.ADR([gravity], {"g": {"init_range": [1, 1], "delta": 0.05}}, thresholds=(0, 1), queue_length=2)
    adr.load_state_dict(stored("adr.json")["state"])
    assert list(adr.ranges["g"]) == stored("adr.json")["range"] != [1, 1]


def test_a_policy_file_and_a_pickled_policy():
    pytest.importorskip("numpy", minversion="1.26.1")  # Earlier versions cannot read the pickles of NumPy 2.
    for policy in (load_policy(RELEASED / "policy.npz"), pickle.loads((RELEASED / "policy.pkl").read_bytes())):
        np.testing.assert_allclose(policy([1.0, -2.0]), [np.tanh(0.5) - np.tanh(1.0) + 0.25])


@needs_latest
def test_pickled_environments_go_on_in_mid_episode():
    for env, action, observation in pickle.loads(
        gzip.decompress((RELEASED / "environments.pkl.gz").read_bytes())
    ).values():
        np.testing.assert_allclose(pickle.loads(env).step(np.array(action))[0], observation, atol=1e-6)


def test_an_onnx_policy():
    pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    results = simshift.evaluate("Hopper-v5", RELEASED / "policy.onnx", [{"name": "nominal"}], 2)
    assert results["policies"]["policy"]["conditions"]["nominal"]["episode_length_mean"] > 1


def test_a_converted_file():
    (damping,) = simshift.load_shifts(RELEASED / "converted.yaml")
    env = simshift.make_robust("Hopper-v5", damping)
    env.reset()
    assert 2 <= env.unwrapped.model.joint("leg_joint").damping[0] <= 3


def test_findings_keep_their_keys():
    floor = simshift.ShiftSpec("dynamics", "uniform", {"param": "geom_friction", "index": "floor"})
    found, before = simshift.check("Hopper-v5", floor, episodes=2).to_dict(), stored("findings.json")
    assert found.keys() >= before.keys() and found["findings"][0].keys() >= before["findings"][0].keys()
    assert found["findings"][0]["verdict"] == before["findings"][0]["verdict"]


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.filterwarnings("ignore:the return is")
@needs_latest
def test_a_study_is_reported_and_replayed(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    assert "hopper-" in simshift.report(folder).read_text(encoding="utf-8")
    again = simshift.replay(folder)
    assert again["return"] == pytest.approx(again["stored_return"], rel=1e-3)


@pytest.mark.parametrize("name", STUDIES[:2])
def test_an_evaluation_runs_again_into_its_folder(name, tmp_path):
    folder, before = shutil.copytree(RELEASED / name, tmp_path / name), stored(f"{name}/results.json")
    results = simshift.evaluate(before["card"], list(before["policies"]), folder / "results.json", out=folder)
    assert results["fingerprint"] == before["fingerprint"]
    header = (RELEASED / name / "episodes.csv").read_text().splitlines()[0]
    assert (folder / "episodes.csv").read_text().startswith(header)
