"""Writes `parameters.md` from the vocabulary and the adapters' tables. Needs the extra `test-all`."""

from pathlib import Path

from simshift.adapters import box2d, classic_control
from simshift.adapters.mujoco.table import BINDINGS
from simshift.adapters.newton import table as newton
from simshift.adapters.newton.solvers import SOLVERS
from simshift.adapters.physx.table import TABLE as PHYSX
from simshift.spec.vocabulary import VOCABULARY, Parameter

PAGE = Path(__file__).with_name("parameters.md")
SIMULATORS = {
    "MuJoCo": BINDINGS,
    "Newton": newton.BINDINGS,
    "PhysX": PHYSX,
    **box2d.TABLES,
    **{name.removesuffix("Env").replace("_", ""): rows for name, rows in classic_control.TABLES.items()},
}
INTRODUCTION = """\
# Parameters

<!-- Written by docs/generate.py. -->

`index` picks entities of the given kind. Without `component`, a shift addresses the component in bold, or all
if none is. MuJoCo stands for MuJoCo Warp too. [MuJoCo](mujoco.md), [Newton](newton.md), [PhysX](physx.md) and
[other simulators](simulators.md) have notes on single parameters.
"""


def components(parameter: Parameter) -> str:
    names = enumerate(parameter.components)
    return ", ".join(f"**{name}**" if position == parameter.default_component else name for position, name in names)


def holders(name: str) -> str:
    return ", ".join(simulator for simulator, names in SIMULATORS.items() if name in names) or "none bundled"


def table(columns: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [columns, ["---"] * len(columns), *rows])


def page() -> str:
    vocabulary = [
        [f"`{name}`", parameter.kind, parameter.unit, parameter.meaning, components(parameter), holders(name)]
        for name, parameter in VOCABULARY.items()
    ]
    attributes = [
        [simulator, ", ".join(f"`{name}`" for name in own)]
        for simulator, names in SIMULATORS.items()
        if (own := [name for name in names if name not in VOCABULARY])
    ]
    honoured = [
        [f"`{name}`", *("yes" if binding.array in solver.honours else "no" for solver in SOLVERS)]
        for name, binding in newton.BINDINGS.items()
        if not all(binding.array in solver.honours for solver in SOLVERS)
    ]
    return "\n".join(
        [
            INTRODUCTION,
            table(["Name", "Kind", "Unit", "Meaning", "Components", "Simulators"], vocabulary),
            "The classic control tasks also take the names of their own attributes:\n",
            table(["Task", "Names"], attributes),
            "## Newton's solvers\n\nAll four honour the parameters that are not listed here.\n",
            table(["Name", *(solver.name for solver in SOLVERS)], honoured),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
