"""Sweeps and products, and that conditions which share a batch give what each gives alone."""

import csv
import json

import pytest
from support import shift, signal

from simshift import ShiftError, evaluate
from simshift.analysis.study import condition_runner
from simshift.analysis.study.batches import families_of
from simshift.formats.grid import load_grid, standard_grid


@pytest.mark.parametrize(
    ("text", "last", "count"),
    [
        ("gravity=0.6:1.4", shift("scale", "gravity", factor=1.4), 9),
        ("body_mass_inertia = 0.5, 2", shift("scale", "body_mass_inertia", index="all", factor=2), 2),
        ("body_com[torso].x+=-0.1:0.1:3", shift("translate", "body_com", index="torso", component="x", offset=0.1), 3),
        ("dof_damping[leg*,foot_joint]:=1,2", shift("set", "dof_damping", index=["leg*", "foot_joint"], value=2), 2),
        ("gravity.x+=1", shift("translate", "gravity", component="x", offset=1), 1),
        ("latency.fixed.steps=0:2", signal("latency", "fixed", steps=2), 3),
        ("dynamics.push[foot].force=10,50", shift("push", body="foot", force=50), 2),
    ],
)
def test_the_short_form(text, last, count):
    nominal, *conditions = load_grid({"sweeps": [text]}).conditions
    assert (nominal.is_nominal, len(conditions), conditions[-1].shifts) == (True, count, [last])


def test_a_file_with_all_three_forms_and_the_command_agree(run, tmp_path):
    (tmp_path / "grid.yaml").write_text(
        "grid: [{name: nominal}]\nsweeps:\n  - {param: gravity, low: 0.8, high: 1.2, count: 3}\n"
        "  - product: [{param: gravity, values: [0.9, 1.1]}, {param: actuator_gear, values: [0.5, 2]}]\n"
    )
    options = ["evaluate", "--policy", "random", "--episodes", 2, "--out"]
    assert run(*options, "a", "--grid", "grid.yaml")[0] == 0
    typed = ["--sweep", "gravity=0.8:1.2:3", "--product", "gravity=0.9,1.1", "--product", "actuator_gear=0.5,2"]
    assert run(*options, "b", *typed)[0] == run(*options, "c", "--grid", "b/results.json")[0] == 0
    a, b, c = (json.loads((tmp_path / name / "results.json").read_text()) for name in "abc")
    assert a["policies"]["random"]["conditions"] == b["policies"]["random"]["conditions"]
    assert (b["policies"], b["methods"]) == (c["policies"], c["methods"])
    assert a["grid"][-1]["point"] == {"gravity": 1.1, "actuator_gear": 2}
    assert " ".join(typed) in b["command"]


@pytest.mark.parametrize("task", ["Hopper-v5", "OwnInvertedPendulum-v0"])
def test_a_shared_batch_changes_no_number(task):
    grid = load_grid({"sweeps": [{"product": ["gravity=1,1.3", "body_com.z+=0,0.02"]}]})
    assert [len(family.members) for family in families_of(grid.conditions)] == [1, 4]
    entries = [condition.to_dict() for condition in grid.conditions]
    together = evaluate(task, "random", entries, 3)["policies"]["random"]["conditions"]
    for entry in entries:
        alone = evaluate(task, "random", [entry], 3)["policies"]["random"]["conditions"][entry["name"]]
        assert together[entry["name"]]["returns"] == alone["returns"]
    assert len(families_of(standard_grid().conditions)) == 1


def test_factors_on_different_parameters_share_a_batch_unless_one_could_undo_another(monkeypatch, tmp_path):
    monkeypatch.setattr(condition_runner, "_MOST_WORLDS", 7)
    sweeps = ["gravity=0.5,2", "body_mass_inertia[foot]=3", "body_mass_inertia=2", "body_mass=2", "actuator_gear=0.3"]
    conditions = load_grid({"sweeps": sweeps}).conditions
    assert [len(family.members) for family in families_of(conditions)] == [5, 1, 1]
    together = evaluate("Hopper-v5", "random", sweeps=sweeps, episodes=3, out=tmp_path)["policies"]["random"]
    for condition in conditions:
        alone = evaluate("Hopper-v5", "random", [condition.to_dict()], 3)["policies"]["random"]
        assert together["conditions"][condition.name] == alone["conditions"][condition.name]
    rows = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    assert [row["draw:gravity"] for row in rows[::3]] == ["", "0.5", "2.0", "", "", "", ""]


def test_each_number_of_a_long_sweep_is_checked_before_the_first_episode():
    with pytest.raises(ShiftError, match="condition 'geom_friction_-0.1'.*at least 0"):
        evaluate("Hopper-v5", "random", sweeps=[f"geom_friction={','.join(map(str, range(2, 60)))},-0.1"])


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("gravity", "write what to vary"),
        ("gravity=0,5:1,5", "write decimals with a point"),
        ("gravity=1:2:3:4", "LOW:HIGH:COUNT"),
        ("observation.gauss=0.1", "TARGET.MODE.KEY"),
        ("observation.gauss.sigm=0.1", "Did you mean 'sigma'"),
        ("latency.fixed.steps=0.5", "whole number"),
        ({"param": "gravity"}, "either 'values'"),
        ({"param": "gravity", "value": [1]}, "Did you mean 'values'"),
        ({"product": ["gravity=1,2"]}, "at least two"),
        ({"product": ["gravity=1,2", "gravity=3,4"]}, "same number twice"),
    ],
)
def test_bad_sweeps(sweep, message):
    with pytest.raises(ShiftError, match=message):
        load_grid({"sweeps": [sweep]})
