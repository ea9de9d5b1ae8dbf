"""Shift files and grid files, clean and as people save them."""

import json

import pytest
from support import ROOT, shared_file

from simshift import ShiftError, ShiftSpec, load_shifts, make_robust
from simshift.formats.grid import load_grid, standard_grid

ENTRY = {
    "target": "dynamics",
    "mode": "uniform",
    "params": {"param": "gravity", "low": 0.8, "high": 1.2},
    "name": "g",
}
YAML = """\
format: 1
shifts:
  - target: dynamics
    mode: uniform
    name: g
    params: {param: gravity, low: 0.8, high: 1.2}
"""


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        YAML.removeprefix("format: 1\n"),
        YAML.removeprefix("format: 1\nshifts:\n"),
        json.dumps({"format": 1, "shifts": [ENTRY]}, indent="\t"),
        json.dumps([ENTRY]),
        YAML.encode("utf-8-sig"),
        YAML.encode("utf-16"),
        YAML.replace("\n", "\r\n"),
        YAML.replace("0.8", "8e-1").replace("format: 1", "format: 1.0"),
        YAML.replace(": ", ":\N{NO-BREAK SPACE}"),
        YAML.replace("0.8", '"0.8"').replace("format: 1", 'format: "1"'),
        YAML.replace("uniform", '" Uniform "').replace("target", "Target").replace("low", "LOW"),
        YAML.replace("{param: gravity,", "{<<: &common {param: gravity},"),
    ],
)
def test_spellings_of_one_file_give_the_same_draws(saved, content):
    draws = [make_robust("Hopper-v5", shifts, 0).reset()[1]["shifts"] for shifts in (saved(content), [ENTRY])]
    assert draws[0] == draws[1]


def test_what_is_loaded_is_the_spec(saved):
    assert load_shifts(saved(YAML)) == [ShiftSpec(**ENTRY)]
    assert load_shifts(saved("shifts:\n")) == []
    assert len(load_shifts(ROOT / "examples" / "hopper_shifts.yaml")) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("just text", "must be a mapping"),
        (YAML.replace("format: 1", "format: 2"), "format 2 is not one that this simshift reads"),
        (YAML.replace("shifts", "shift"), "Did you mean 'shifts'"),
        (YAML.replace("  - target", "    target"), "must be a list"),
        (YAML.replace("low", "lo"), "shift 1 'g' .*Did you mean 'low'"),
        (YAML.replace("0.8", ".nan"), "finite"),
        (YAML.replace("0.8", "0,8"), "decimal comma"),
        (YAML + "    mode: gauss\n", 'line 7.*duplicate key "mode"'),
        ('{"shifts": [], "shifts": []}', 'line 1.*duplicate key "shifts"'),
        (YAML.replace("    mode", "\tmode"), "line 4.*spaces, not tabs"),
        (YAML.replace("g\n", "é\n").encode("cp1252"), "line 5.*save it as UTF-8"),
        ("shifts: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("shifts: &a [*a]", "alias contains itself"),
        ("[" * 5000, "nests deeper"),
        ("grid: []", "evaluation grid"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(saved, content, message):
    with pytest.raises(ShiftError, match=f"file.yaml: .*{message}"):
        load_shifts(saved(content))


def test_the_standard_grid_is_robustrllibs():
    ours, theirs = standard_grid(), load_grid(shared_file("robustrllib/part1_mujoco.yaml"))
    assert (ours.episodes, ours.seed, ours.conditions) == (theirs.episodes, theirs.seed, theirs.conditions)
    assert theirs.name == "part1_mujoco"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("grid: []", "grid.grid"),
        ("grid: [{name: a}, {name: a}]", "two conditions are named 'a'"),
        ("grid: [{axis: a}]", "condition 1: the key 'name' is required"),
        ("grid: [{name: a, severty: 1}]", "condition 'a'.*Did you mean 'severity'"),
        (
            "grid: [{name: a, shifts: [{target: dynamics, mode: scal}]}]",
            "condition 'a'.*Did you mean 'scale'",
        ),
        ("episodes: 0\ngrid: [{name: a}]", "episodes"),
        ("episode: 3\ngrid: [{name: a}]", "Did you mean 'episodes'"),
    ],
)
def test_a_bad_grid_is_named_with_its_cause(saved, content, message):
    with pytest.raises(ShiftError, match=f"file.yaml: .*{message}"):
        load_grid(saved(content))


def test_quoted_numbers_reach_a_task_as_numbers(saved):
    grid = load_grid(saved('grid: [{name: a, env_kwargs: {frame_skip: "2", range: ["-1e-1", 2], xml_file: "2.xml"}}]'))
    assert grid.conditions[0].env_kwargs == {"frame_skip": 2, "range": [-0.1, 2], "xml_file": "2.xml"}
