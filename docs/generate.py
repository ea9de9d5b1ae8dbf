"""Writes the manual's reference pages from the code. Needs the extra `test-all`."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from simshift.adapters import box2d, classic_control
from simshift.analysis.check.findings import Finding
from simshift.backends.mujoco.table import BINDINGS
from simshift.backends.newton import table as newton
from simshift.backends.newton.solvers import SOLVERS
from simshift.backends.physx.table import TABLE as PHYSX
from simshift.curricula.base import Curriculum
from simshift.formats.card import Card
from simshift.formats.grid import Condition, Header
from simshift.formats.sweeps import Sweep
from simshift.spec.modes import PARAMS
from simshift.spec.params import Drawn, ParameterParams
from simshift.spec.schedule import Schedule
from simshift.spec.vocabulary import VOCABULARY, Parameter

FOLDER = Path(__file__).parent
SIMULATORS = {
    "MuJoCo": BINDINGS,
    "Newton": newton.BINDINGS,
    "PhysX": PHYSX,
    **box2d.TABLES,
    **{name.removesuffix("Env").replace("_", ""): rows for name, rows in classic_control.TABLES.items()},
}
MODULES = ["", ".adapters", ".testing", ".newton", ".policies", ".metrics", ".sb3"]
MODULES += [".integrations.mjx", ".integrations.rsl_rl"]
MODULES += [".compat", ".compat.locomujoco", ".compat.isaacgym", ".shifts", ".schedule", ".spec"]
# The methods that users call. The others of these classes are what the engine calls.
METHODS = {
    "DynamicsAdapter": (
        "list_params get_nominal set_param apply read reset_all inject_state_noise apply_force entity_names"
    )
}


def table(columns: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [columns, ["---"] * len(columns), *rows])


def components(parameter: Parameter) -> str:
    names = enumerate(parameter.components)
    return ", ".join(f"**{name}**" if position == parameter.default_component else name for position, name in names)


def parameters() -> dict[str, str]:
    def holders(name: str) -> str:
        return ", ".join(simulator for simulator, names in SIMULATORS.items() if name in names) or "none bundled"

    vocabulary = [
        [f"`{name}`", row.kind, row.unit, row.meaning, components(row), holders(name)]
        for name, row in VOCABULARY.items()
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
    return {
        "vocabulary": table(["Name", "Kind", "Unit", "Meaning", "Components", "Simulators"], vocabulary),
        "attributes": table(["Task", "Names"], attributes),
        "solvers": table(["Name", *(solver.name for solver in SOLVERS)], honoured),
    }


def keys_of(kind: Any, without: Any = None) -> str:
    """List a class's keys: the required in bold, and the others with their default and their choices."""
    words = []
    for key, field in kind.model_fields.items():
        if without is None or key not in without.model_fields:
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            default = "" if field.default is None or field.default_factory else f"={str(field.default).lower()}"
            others = " or ".join(f"`{choice}`" for choice in choices if choice != field.default)
            words.append(
                f"**`{key}`**" if field.is_required() else f"`{key}{default}`" + f" (or {others})" * bool(others)
            )
    return ", ".join(words)


def modes() -> dict[str, str]:
    rows = []
    for target, own in PARAMS.items():
        for mode, kind in own.items():
            base = next((base for base in (Drawn, ParameterParams) if issubclass(kind, base)), None)
            shared = {Drawn: ", and the drawn modes' keys", ParameterParams: ", and the address", None: ""}[base]
            rows.append([f"`{target}`", f"`{mode}`", keys_of(kind, base) + shared])
    return {
        "address": keys_of(ParameterParams),
        "drawn": keys_of(Drawn, ParameterParams),
        "modes": table(["Target", "Mode", "Keys"], rows),
    }


def formats() -> dict[str, str]:
    kinds = {"schedule": Schedule, "grid": Header, "condition": Condition, "sweep": Sweep, "card": Card}
    attributes = inspect.getdoc(Finding).partition("Attributes:\n")[2]
    return {name: f"> {keys_of(kind)}\n" for name, kind in kinds.items()} | {"finding": as_markdown(attributes) + "\n"}


def as_markdown(docstring: str) -> str:
    """Turn the entries of a docstring's sections into list items."""
    text = re.sub(r"\n {8,}(?! )", " ", docstring.partition("\nExample:")[0])
    text = re.sub(r"^(Args|Returns|Raises|Attributes):$", r"*\1*\n", text, flags=re.MULTILINE)
    return re.sub(
        r"^ {4}(?:([*\w]+): )?", lambda found: f"- `{found[1]}`: " if found[1] else "", text, flags=re.MULTILINE
    ).strip()


def call(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [own.replace(annotation=inspect.Parameter.empty) for own in given if own.name not in ("self", "cls")]
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"`{name}{inspect.Signature(bare)}`")


def members_of(kind: type) -> dict[str, Any]:
    """A curriculum's calls are defined in its base classes, which have no entries of their own."""
    bases = [base for base in reversed(kind.__mro__[1:]) if issubclass(base, Curriculum)]
    return {name: member for own in (*bases, kind) for name, member in vars(own).items()}


def entry(name: str, value: Any, in_full: bool) -> str:
    if not callable(value):
        return f"- `{name}`\n"
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    head, text = f"`{name}`" if is_error else call(name, value), inspect.getdoc(value) or ""
    if not in_full:
        return f"- {head}: {text.partition(chr(10))[0]}\n"
    members = [
        f"- {call(own, getattr(value, own)) if inspect.isroutine(member) else f'`{own}`'}: "
        + member.__doc__.splitlines()[0]
        for own, member in (members_of(value).items() if inspect.isclass(value) else ())
        if (inspect.isroutine(member) or isinstance(member, property))
        and member.__doc__
        and not own.startswith("_")
        and own in METHODS.get(name, own).split()
    ]
    parts = [f"### {name}", head, as_markdown(text), "*Members*" * bool(members), "\n".join(members)]
    return "\n\n".join(filter(None, parts)) + "\n\n"


def api() -> dict[str, str]:
    parts = []
    for module in (import_module(f"simshift{name}") for name in MODULES):
        in_full = not module.__name__.startswith(
            ("simshift.compat", "simshift.shifts", "simshift.spec", "simshift.schedule")
        )
        entries = "".join(entry(name, getattr(module, name), in_full) for name in module.__all__)
        parts.append(f"## {module.__name__}\n\n{entries}".rstrip())
    return {"modules": "\n\n".join(parts) + "\n"}


def pages() -> dict[Path, str]:
    found = {}
    for fill in (parameters, modes, formats, api):
        title, _, text = (FOLDER / "reference" / f"{fill.__name__}.md").read_text(encoding="utf-8").partition("\n")
        for name, part in fill().items():
            text = text.replace(f"{{{name}}}", part)
        note = f"<!-- Written by docs/generate.py from docs/reference/{fill.__name__}.md and the code. -->"
        found[FOLDER / f"{fill.__name__}.md"] = f"{title}\n\n{note}\n{text.rstrip()}\n"
    return found


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
