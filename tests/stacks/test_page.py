"""The examples of the manual's page on training stacks. Each runs in the environments that have its stack."""

import re
from pathlib import Path

import pytest
from support import ROOT, needs_renderer, needs_stack

PAGE = (ROOT / "docs" / "stacks.md").read_text(encoding="utf-8")
INTRODUCTION, *PARTS = re.split(r"^## (.*)\n", PAGE, flags=re.MULTILINE)
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
MODULES = {"MuJoCo Playground": "mujoco_playground", "Your own MJX loop": "mujoco.mjx"}


def example(text, language):
    (found,) = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return found


@pytest.mark.parametrize("title", SECTIONS)
def test_example(title, run):
    needs_stack(MODULES.get(title, title.lower().replace("-", "_")))
    if title == "gym-aloha":
        needs_renderer()
    Path("shifts.yaml").write_text(example(INTRODUCTION, "yaml"))
    exec(compile(example(SECTIONS[title], "python"), title, "exec"), {"__name__": "example"})
