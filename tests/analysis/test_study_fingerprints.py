"""A study's folder never returns stored episodes once something that they depend on has changed."""

import json
import shutil
import sys

import gymnasium
import numpy as np
import pytest
from support import GYMNASIUM_ASSETS, ROOT, needs_latest

from simshift import ShiftError, evaluate, replay, report
from simshift.analysis.study import inputs
from simshift.analysis.study.condition_runner import ConditionRunner

NOMINAL = [{"name": "nominal"}]
TETRAHEDRON = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
TASK = """
import gymnasium, numpy as np
from pathlib import Path
from pay_settings import PAY

class Paid(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, table=None, weights=(0,)):
        self.extra = float(Path(table).read_text()) + sum(weights)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}
    def step(self, action):
        reward = PAY + self.extra + float(Path("bonus.txt").read_text()) + action[0]
        return np.zeros(1, np.float32), reward, True, False, {}

gymnasium.register("Paid-v0", Paid, kwargs={"table": "table.txt"})
"""


def mean(results):
    (policy,) = results["policies"].values()
    return policy["conditions"]["nominal"]["return_mean"]


@pytest.fixture
def batches(monkeypatch):
    """The batches that have been played. Setting the last entry to `None` stops the study at the next one."""
    played, play = [], ConditionRunner.play

    def counted(self, policy, jobs, *more, **named):
        if played[-1:] == [None]:
            played.clear()
            raise KeyboardInterrupt
        played.append(jobs)
        return play(self, policy, jobs, *more, **named)

    monkeypatch.setattr(ConditionRunner, "play", counted)
    return played


@pytest.fixture
def robot(tmp_path):
    """A Hopper whose file includes another, which has a mesh. Returns the arguments of a study of it."""
    text = (GYMNASIUM_ASSETS / "hopper.xml").read_text()
    load = '<geom type="mesh" mesh="load" contype="0" conaffinity="0"/><camera'
    (tmp_path / "parts.xml").write_text(
        text.replace("<camera", load).replace("<asset>", '<asset><mesh file="load.obj"/>')
    )
    (tmp_path / "load.obj").write_text(TETRAHEDRON.format(0.1))
    (tmp_path / "robot.xml").write_text('<mujoco><include file="parts.xml"/></mujoco>')
    task = {"env_id": "Hopper-v5", "max_episode_steps": 20, "env_kwargs": {"xml_file": str(tmp_path / "robot.xml")}}
    return {"task": task, "policy": "hopper-nominal", "grid": NOMINAL, "episodes": 1, "out": tmp_path / "study"}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


# Within one process, an earlier MuJoCo keeps a mesh whose file has changed.
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("parts.xml", '"200.0"', '"40.0"'), pytest.param("load.obj", "0.1", "0.4", marks=needs_latest)],
)
def test_an_edit_of_an_included_file_or_a_mesh_makes_another_study(robot, batches, tmp_path, name, old, new):
    before = evaluate(**robot)
    assert (evaluate(**robot), len(batches)) == (before, 1)
    edit(tmp_path / name, old, new)
    with pytest.raises(ShiftError, match="the task's model has changed.*--overwrite"):
        evaluate(**robot)
    after = evaluate(**robot, overwrite=True)
    assert mean(after) == mean(evaluate(**robot | {"out": None})) != mean(before)
    assert after["fingerprint"] != before["fingerprint"]


def test_studies_of_an_edited_model_are_not_paired_in_a_report(robot, tmp_path):
    evaluate(**robot | {"out": tmp_path / "before"})
    edit(tmp_path / "parts.xml", '"200.0"', '"40.0"')
    evaluate(**robot)
    assert "minus" not in report([tmp_path / "before", tmp_path / "study"], tmp_path / "both.html").read_text()


def test_overwrite_plays_again_and_goes_on_after_a_stop(robot, batches):
    evaluate(**robot), evaluate(**robot, overwrite=True)
    assert len(batches) == 2
    batches.append(None)
    with pytest.raises(KeyboardInterrupt):
        evaluate(**robot | {"episodes": 2}, overwrite=True)
    assert evaluate(**robot | {"episodes": 2})["episodes"] == 2
    with pytest.raises(ShiftError, match="different run"):
        evaluate(**robot)


def test_episodes_of_another_version_of_a_library_are_played_again(robot, batches, monkeypatch):
    evaluate(**robot)
    monkeypatch.setattr(inputs, "version_of", lambda package: "99")
    assert (evaluate(**robot)["versions"]["mujoco"], len(batches)) == ("99", 2)


def test_the_versions_name_the_simulator_of_the_task():
    pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    task = {"env_id": "LunarLander-v3", "max_episode_steps": 2}
    assert "Box2D" in evaluate(task, "random", NOMINAL, 1)["versions"]


@needs_latest
def test_a_released_folder_of_a_function_is_compared_and_then_kept(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "released" / "evaluate", tmp_path / "study")
    stored = json.loads((folder / "results.json").read_text())
    run = {"task": stored["card"], "policy": list(stored["policies"]), "grid": folder / "results.json", "out": folder}
    with pytest.MonkeyPatch.context() as patch:
        # An input of which the release kept no digest.
        patch.setattr(inputs.Inputs, "digests", {"the task's model": "0"})
        assert evaluate(**run)["fingerprint"] != stored["fingerprint"]
    again = replay(folder)
    assert again["return"] == again["stored_return"]


@pytest.fixture
def project(run, tmp_path, monkeypatch):
    """A user's folder with a task and a policy. Returns a function that runs the command as a new process would."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    files = {"paid_task.py": TASK, "pay_settings.py": "PAY = 1", "table.txt": "10", "bonus.txt": "100"}
    files |= {"paid_policy.py": "from gains import GAIN\nact = lambda observation: [GAIN]", "gains.py": "GAIN = 0.5"}
    for name, text in (files | {"grid.json": json.dumps(NOMINAL)}).items():
        (tmp_path / name).write_text(text)

    def forget():
        gymnasium.registry.pop("Paid-v0", None)
        for name in files:
            sys.modules.pop(name.removesuffix(".py"), None)

    def study(*more):
        forget()
        options = ["--policy", "paid_policy:act", "--grid", "grid.json", "--episodes", 1, "--out", "study", *more]
        code, _, messages = run("evaluate", "paid_task:Paid-v0", *options)
        return messages if code else mean(json.loads((tmp_path / "study" / "results.json").read_text()))

    yield study
    forget()


@pytest.mark.parametrize(
    ("name", "old", "new", "cause", "total"),
    [
        ("paid_task.py", "PAY +", "2 * PAY +", "the task's code", 112.5),
        ("pay_settings.py", "1", "3", "the task's code", 113.5),
        ("table.txt", "10", "20", "the files that they name", 121.5),
        ("bonus.txt", "100", "200", "other returns", 211.5),
        ("gains.py", "0.5", "0.25", "a policy's code", 111.25),
    ],
)
def test_an_edit_in_the_users_project_makes_another_study(project, tmp_path, name, old, new, cause, total):
    assert project() == project() == 111.5
    edit(tmp_path / name, old, new)
    assert cause in project()
    assert project("--overwrite") == total


def test_the_commands_find_a_task_in_the_working_directory(project, run, tmp_path):
    (tmp_path / "paid_task.py").write_text(
        "import gymnasium\ngymnasium.register('Paid-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    )
    assert run("params", "paid_task:Paid-v0")[0] == 0


def test_large_arrays_that_print_alike_are_different_arguments(project, tmp_path):
    project()
    arrays = np.zeros((2, 2000))
    arrays[1, 1000] = 5
    grid = [{"name": f"at{at}", "env_kwargs": {"weights": weights}} for at, weights in enumerate(arrays)]
    found = evaluate("Paid-v0", lambda observation: [0.0], grid, 1)["policies"]["policy"]["conditions"]
    assert [result["return_mean"] for result in found.values()] == [111, 116]
