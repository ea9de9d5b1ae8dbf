"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import doctest
import importlib
import re
import runpy

import pytest
from support import ROOT

from simshift import load_shifts, make_robust
from simshift.formats.grid import load_grid

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:12])
def test_file_examples(text, tmp_path):
    path = tmp_path / "example.yaml"
    path.write_text(text)
    shifts = load_grid(path).conditions[-1].shifts if "grid:" in text else load_shifts(path)
    assert make_robust("Hopper-v5", shifts).reset()[1]["shifts"]


@pytest.mark.parametrize("module", ["simshift.spec.shift", "simshift.envs.make"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > 0 == failed


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_parameter_table_is_current():
    for module in ("Box2D", "newton", "sapien"):
        pytest.importorskip(module, reason="needs the extra 'test-all'")
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run python docs/generate.py"


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md", "sh")[1] in (ROOT / ".ci" / "run").read_text()
