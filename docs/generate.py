"""Writes `parameters.md` from the vocabulary and the adapters' tables."""

from pathlib import Path

from simshift.adapters.mujoco.table import BINDINGS
from simshift.spec.vocabulary import VOCABULARY, Parameter

PAGE = Path(__file__).with_name("parameters.md")
SIMULATORS = {"MuJoCo": set(BINDINGS)}
INTRODUCTION = """\
# Parameters

<!-- Written by docs/generate.py. -->

`index` picks entities of the given kind. Without `component`, a shift addresses the component in bold, or all
if none is. [MuJoCo](mujoco.md) has notes on single parameters.
"""


def components(parameter: Parameter) -> str:
    names = enumerate(parameter.components)
    return ", ".join(
        f"**{name}**" if position == parameter.default_component else name for position, name in names
    )


def page() -> str:
    columns = ["Name", "Kind", "Unit", "Meaning", "Components", *SIMULATORS]
    rows = [
        [f"`{name}`", parameter.kind, parameter.unit, parameter.meaning, components(parameter)]
        + ["yes" if name in names else "" for names in SIMULATORS.values()]
        for name, parameter in VOCABULARY.items()
    ]
    return "\n".join(
        [INTRODUCTION, *(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows]), ""]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
