"""Evaluation grids: RobustRLlib's explicit list of named conditions, and sweeps that add more."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simshift.formats import kinds
from simshift.formats.document import Document, FilePath, check_format
from simshift.formats.native import load_shifts, parse_shift_list
from simshift.formats.sweeps import expand
from simshift.spec.capacity import MOST_CONDITIONS, check_count
from simshift.spec.errors import ShiftError, located, silenced
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Arguments, Count, Declaration, Number, Text, Whole, fold_keys

FORMAT = 1
FIRST_SEED = 10000
LABELS = ("axis", "quartile", "severity", "channel")
_WANTED = ("an evaluation grid", kinds.GRID, kinds.SHIFTS)
GridLike = FilePath | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Condition(Declaration):
    """One entry of a grid."""

    name: Text
    shifts: Annotated[Any, BeforeValidator(parse_shift_list)] = Field(default_factory=list)
    env_id: Text | None = None
    env_kwargs: Arguments = None
    axis: Text | None = None
    quartile: Whole | None = None
    severity: Number | None = None
    channel: Text | None = None
    point: dict[str, Number] | None = None

    @property
    def is_nominal(self) -> bool:
        """Whether the condition leaves the task unchanged."""
        return not (self.shifts or self.env_kwargs or self.env_id)

    @property
    def labels(self) -> dict[str, Any]:
        """The descriptive keys that are copied to the result."""
        return self.model_dump(include={*LABELS, "point"}, exclude_none=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the condition as plain data that `load_grid` reads back."""
        shifts = [spec.to_dict() for spec in self.shifts]
        return {**self.model_dump(exclude={"shifts"}, exclude_none=True), "shifts": shifts}


class Header(Declaration):
    """The keys at the top of a grid."""

    format: Any = None
    name: Text | None = None
    episodes: Count = 20
    seed: Whole = FIRST_SEED
    grid: list[Any] | None = None
    sweeps: list[Any] | None = None


@dataclass(frozen=True)
class Grid:
    """Conditions, with the number of episodes for each and the first episode's seed."""

    name: str
    episodes: int
    seed: int
    conditions: list[Condition]


def load_grid(source: GridLike, sweeps: Sequence[Any] = ()) -> Grid:
    """Read a grid from a file, from a mapping with the file's keys, or from a list of conditions. Add `sweeps`."""
    added = expand(sweeps)
    if not isinstance(source, str | os.PathLike):
        with kinds.naming_other_kinds(Document(source), *_WANTED):
            return _parse_grid(source, "eval", added)
    name = Path(source).stem
    if is_shift_file(source):
        shifted = {"name": "shifted" if name == "nominal" else name, "shifts": load_shifts(source)}
        return _parse_grid([{"name": "nominal"}, shifted], name, added)
    document = kinds.read(source, *_WANTED)
    with kinds.naming_other_kinds(document, *_WANTED), document.at():
        return _parse_grid(document.data, name, added, Path(source).parent)


def is_shift_file(path: FilePath) -> bool:
    """Whether a file that was given as a grid holds shifts, in simshift's own format."""
    with silenced():
        return kinds.identify(kinds.read(path, *_WANTED).data) is kinds.SHIFTS


def is_grid(source: Any) -> bool:
    """Whether a file, a mapping or a list is a grid, and not a list of shifts."""
    if isinstance(source, str | os.PathLike):
        with silenced():
            source = kinds.read(source, "a file of shifts or a grid", kinds.SHIFTS, kinds.GRID).data
    kind = kinds.identify(source)
    return kind is kinds.GRID or (kind is kinds.RESULTS and "grid" in source)


def standard_grid() -> Grid:
    """RobustRLlib's 25 MuJoCo conditions: nominal, and three axes scaled by 10% to 40% each way."""
    axes = {
        "gravity": {"param": "gravity"},
        "morphology": {"param": "body_pos_xyz", "index": "all"},
        "gear": {"param": "actuator_gear", "index": "all"},
    }
    shifted = [
        {
            "name": f"{axis}_{factor}",
            "axis": axis,
            "quartile": quartile,
            "severity": factor,
            "shifts": [ShiftSpec("dynamics", "scale", {**params, "factor": factor})],
        }
        for axis, params in axes.items()
        for quartile in (1, 2, 3, 4)
        for factor in ((10 - quartile) / 10, (10 + quartile) / 10)
    ]
    return _parse_grid([{"name": "nominal"}, *shifted], "standard")


def _with_shift_file(entry: Any, folder: Path) -> Any:
    """Read the file that a condition gives as its `shifts`. Its path is relative to the grid's folder."""
    path = entry.get("shifts") if isinstance(entry, Mapping) else None
    if isinstance(path, os.PathLike) or (isinstance(path, str) and path.lower().endswith((".yaml", ".yml", ".json"))):
        return {**entry, "shifts": load_shifts(folder / os.path.expanduser(path))}
    return entry


def _parse_grid(document: Any, default_name: str, added: Sequence[Any] = (), folder: Path = Path()) -> Grid:
    if document is None:
        raise ShiftError("the file is empty; list conditions under the key 'grid'")
    is_bare = isinstance(document, list | tuple)
    fields = fold_keys({"grid": document} if is_bare else document, "a grid")
    with located("", "format"):
        check_format(fields.get("format"), FORMAT)
    if kinds.identify(document) is kinds.SHIFTS or ("shifts" in fields and "grid" not in fields):
        raise ShiftError("these are shifts; a grid lists named conditions, each with 'shifts', under 'grid'")
    if "fingerprint" in fields:
        # This is an evaluation's results.json, which contains the grid.
        fields = {key: value for key, value in fields.items() if key in Header.model_fields}
    header = Header.parse(fields, "grid")
    listed, swept = header.grid or [], [*expand(header.sweeps or ()), *added]
    if not (listed or swept):
        raise ShiftError("grid.grid: there is no condition; list some under 'grid', or give 'sweeps'")
    check_count("conditions", len(listed) + len(swept), MOST_CONDITIONS)
    conditions: dict[str, Condition] = {}
    for position, entry in enumerate([*listed, *swept]):
        name = entry.get("name") if isinstance(entry, Mapping) else None
        with located("", *(["grid", position][is_bare:] if position < len(listed) else ["sweeps"])):
            condition = Condition.parse(
                _with_shift_file(entry, folder), f"condition {position + 1 if name is None else repr(name)}"
            )
            if condition.name in conditions:
                raise ShiftError(f"two conditions are named {condition.name!r}; give each its own name")
        conditions[condition.name] = condition
    if swept and "nominal" not in conditions and not any(condition.is_nominal for condition in conditions.values()):
        conditions = {"nominal": Condition(name="nominal"), **conditions}
    return Grid(header.name or default_name, header.episodes, header.seed, list(conditions.values()))
