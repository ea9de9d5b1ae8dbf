"""Conditions whose shifts spoil the start state stay in a study, and are marked wherever it is shown."""

import json

import gymnasium
import pytest
from support import shift

from simshift import evaluate, limits, sensitivity, worst_case
from simshift.analysis.report.command import describe, files_of

TASK = {"env_id": "Humanoid-v5", "max_episode_steps": 2}


def test_an_evaluation_marks_them_in_the_results_the_table_and_the_report(run, tmp_path):
    (tmp_path / "task.json").write_text(json.dumps(TASK))
    options = ["--policy", "random", "--sweep", "body_pos_xyz=1,1.4", "--sweep", "gravity=2", "--episodes", 2]
    code, table, messages = run("evaluate", "task.json", *options, "--out", "study")
    results = json.loads((tmp_path / "study" / "results.json").read_text())
    assert (code, "warning" in messages, list(results["start_problems"])) == (0, False, ["body_pos_xyz_1.4"])
    marked = results["policies"]["random"]["conditions"]["body_pos_xyz_1.4"]
    assert "inside 'floor'" in marked["start_problem"] and len(marked["returns"]) == 2
    assert [line.split()[0] for line in table.splitlines() if line.rstrip().endswith("implausible")] == [
        "body_pos_xyz_1.4"
    ]
    page = (tmp_path / "study" / "report.html").read_text()
    assert "Implausible start: body_pos_xyz_1.4" in page and "A red ring marks" in page


def test_the_marked_depth_is_that_of_a_plain_reset():
    env = gymnasium.make("Humanoid-v5")
    env.unwrapped.model.body_pos[2:] *= 1.4
    env.reset(seed=0)
    longer = shift("scale", "body_pos_xyz", index="all", factor=1.4)
    grid = [{"name": "longer", "shifts": [longer]}]
    (problem,) = evaluate(TASK, "random", grid, 1, seed=0)["start_problems"].values()
    assert float(problem.split(" starts ")[1].split()[0]) == pytest.approx(
        -env.unwrapped.data.contact.dist.min(), abs=0.01
    )


def test_a_product_of_sweeps_is_marked_on_its_map():
    results = evaluate(TASK, "random", sweeps=[{"product": ["body_pos_xyz=1,1.4", "gravity=1,2"]}], episodes=1)
    assert len(results["start_problems"]) == 2 and b"A red ring marks" in files_of(results, {})["report.html"]


def test_the_searches_mark_what_they_report():
    found = limits(TASK, "random", "body_pos_xyz=1:1.4", points=2, episodes=2)
    curve = found["policies"]["random"]["parameters"]["body_pos_xyz"]["curve"]
    assert ("start_problem" in curve[0], "start_problem" in curve[-1]) == (False, True)
    assert "the start is implausible at" in describe(found).conclusions[0]
    assert b"A red ring marks" in files_of(found, {})["report.html"]

    found = worst_case(TASK, "random", "body_pos_xyz=1.3:1.4", budget=12, episodes=1, rescore=2)
    assert (
        found["policies"]["random"]["searches"]["cmaes"]["start_problem"]
        and "inside 'floor'" in (describe(found).conclusions[0])
    )
    found = sensitivity(TASK, "random", "body_pos_xyz=1:1.4", samples=8)
    assert "Implausible start: body_pos_xyz_1.4" in describe(found).cautions[0]
