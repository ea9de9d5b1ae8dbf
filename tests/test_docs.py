"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import doctest
import importlib
import json
import re
import runpy
import shlex
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from support import ROOT, shared_file

from simshift import load_shifts, make_robust
from simshift.formats.convert import convert
from simshift.formats.grid import load_grid
from simshift.formats.schema import shift_file_schema

SLOW_PAGES = ("tutorial", "studies", "audit")
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"newton": "newton", "physx": "sapien", "locomujoco": "dm_control", "training": "stable_baselines3"}


def blocks(page):
    return re.findall(
        r"^```(python|yaml|sh|xml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.filterwarnings("ignore:.*version mismatch")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES))
        for page in filter(blocks, PAGES)
        if page.stem != "stacks"
    ],
    ids=lambda page: page.name,
)
def test_examples(page, run):
    """In their order, as a reader would: a file example is saved as `shifts.yaml`, and commands are run.

    `stacks/test_page.py` runs the page on training stacks, whose examples need different environments.
    """
    if page.stem in NEEDS:
        pytest.importorskip(NEEDS[page.stem], reason="needs the extra 'test-all'")
    names = {"__name__": "example"}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
        elif language == "xml":
            Path("robot.xml").write_text(text)
        elif language == "yaml" and "control_dt:" in text and "model:" in text:
            Path("robot.yaml").write_text(text)
            assert make_robust("robot.yaml").reset()
        elif language == "yaml":
            (path := Path("shifts.yaml")).write_text(text)
            shifts = load_grid(path).conditions[-1].shifts if "grid:" in text else load_shifts(path)
            assert make_robust("Hopper-v5", shifts).reset()[1]["shifts"]
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("simshift "):
                code, _, messages = run(*shlex.split(line.partition(" > ")[0])[1:])
                assert code == 0, messages


@pytest.mark.parametrize("module", ["simshift.spec.shift", "simshift.envs.make"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > 0 == failed


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_generated_pages_are_current():
    for module in ("Box2D", *NEEDS.values()):
        pytest.importorskip(module, reason="needs the extra 'test-all'")
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md")[1][1] in (ROOT / ".ci" / "run").read_text()


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft7Validator.check_schema(schema := json.loads(json.dumps(shift_file_schema())))
    return jsonschema.Draft7Validator(schema)


def test_the_schema_takes_the_manuals_files(validator):
    texts = [
        text
        for page in PAGES
        for language, text in blocks(page)
        if language == "yaml" and text.startswith(("shifts", "format")) and "\nmodel:" not in text
    ]
    assert len(texts) >= 3
    for text in [*texts, (ROOT / "examples" / "hopper_shifts.yaml").read_text()]:
        validator.validate(YAML(typ="safe", pure=True).load(text))


@pytest.mark.parametrize("name", ["isaacgym/ShadowHand.yaml", "locomujoco/examples_domain_randomization_talos.yaml"])
def test_the_schema_takes_what_convert_writes(validator, name):
    validator.validate(YAML(typ="safe", pure=True).load(convert(shared_file(name), {}, "skip")[0]))


@pytest.mark.parametrize(
    "change",
    [
        {"mode": "bias"},
        {"target": "dinamics"},
        {"params": {"param": "gravity", "lo": 1}},
        {"params": {"low": 1}},
        {"params": {"param": "gravity", "buckets": 0}},
        {"params": {"param": "gravity", "operation": "times"}},
        {"schedule": {"type": "ramp"}},
    ],
)
def test_the_schema_refuses_mistakes(validator, change):
    good = {"target": "dynamics", "mode": "uniform", "params": {"param": "gravity"}}
    assert (validator.is_valid([good]), validator.is_valid([good | change])) == (True, False)
