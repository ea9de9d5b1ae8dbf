"""Evaluation grids in RobustRLlib's format: an explicit list of named conditions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simshift.formats.document import FilePath, check_format, read_document
from simshift.formats.native import parse_shift_list
from simshift.spec.errors import ShiftError, located
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Arguments, Count, Declaration, Number, Whole, fold_keys

FORMAT = 1
LABELS = ("axis", "quartile", "severity", "channel")
GridLike = FilePath | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def _text(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value.strip() if isinstance(value, str) else value


_Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]


class Condition(Declaration):
    """One entry of a grid."""

    name: _Text
    shifts: Annotated[Any, BeforeValidator(parse_shift_list)] = Field(default_factory=list)
    env_id: _Text | None = None
    env_kwargs: Arguments = None
    axis: _Text | None = None
    quartile: Whole | None = None
    severity: Number | None = None
    channel: _Text | None = None

    @property
    def is_nominal(self) -> bool:
        """Whether it leaves the task as it is."""
        return not (self.shifts or self.env_kwargs or self.env_id)

    @property
    def labels(self) -> dict[str, Any]:
        """The descriptive keys that are copied to the result."""
        return self.model_dump(include=set(LABELS), exclude_none=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the condition as plain data that `load_grid` reads back."""
        shifts = [spec.to_dict() for spec in self.shifts]
        return {**self.model_dump(exclude={"shifts"}, exclude_none=True), "shifts": shifts}


class _Header(Declaration):
    format: Any = None
    name: _Text | None = None
    episodes: Count = 20
    seed: Whole = 10000
    grid: Annotated[list[Any], Field(min_length=1)]


@dataclass(frozen=True)
class Grid:
    """Conditions, with the number of episodes for each and the first episode's seed."""

    name: str
    episodes: int
    seed: int
    conditions: list[Condition]


def load_grid(source: GridLike) -> Grid:
    """Read a grid from a file, from a mapping with the file's keys, or from a list of conditions."""
    if isinstance(source, str | os.PathLike):
        with located(str(source)):
            return _parse_grid(read_document(source), Path(source).stem)
    return _parse_grid(source, "eval")


def is_grid(source: Any) -> bool:
    """Whether a file, a mapping or a list is a grid, and not a list of shifts."""
    if isinstance(source, str | os.PathLike):
        with located(str(source)):
            source = read_document(source)
    if isinstance(source, list | tuple) and source:
        return isinstance(source[0], Mapping) and not {"target", "mode"} & fold_keys(source[0], "a shift").keys()
    return isinstance(source, Mapping) and any(str(key).strip().lower() in ("grid", "sweeps") for key in source)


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


def _parse_grid(document: Any, default_name: str) -> Grid:
    if document is None:
        raise ShiftError("the file is empty; list conditions under the key 'grid'")
    fields = fold_keys({"grid": document} if isinstance(document, list | tuple) else document, "a grid")
    check_format(fields.get("format"), FORMAT)
    if "shifts" in fields and "grid" not in fields:
        raise ShiftError("this is a shift file; a grid lists named conditions, each with 'shifts', under 'grid'")
    header = _Header.parse(fields, "grid")
    conditions: dict[str, Condition] = {}
    for position, entry in enumerate(header.grid, 1):
        name = entry.get("name") if isinstance(entry, Mapping) else None
        condition = Condition.parse(entry, f"condition {position if name is None else repr(name)}")
        if condition.name in conditions:
            raise ShiftError(f"two conditions are named {condition.name!r}; give each its own name")
        conditions[condition.name] = condition
    return Grid(header.name or default_name, header.episodes, header.seed, list(conditions.values()))
