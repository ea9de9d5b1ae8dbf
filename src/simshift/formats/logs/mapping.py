"""The mapping: which columns of a log hold what, and in which units."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from simshift.formats import kinds
from simshift.formats.document import check_format
from simshift.formats.parsing import parse
from simshift.spec.errors import located, unknown
from simshift.spec.validation import Count, Declaration, Keyword, Number, Positive, Text, fold_keys

FORMAT = 1
# In `qpos`, `qvel` and `ctrl`, the key of the pattern for all that have no entry of their own.
OTHERS = "*"
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_UNITS_IN_A_TURN = {"rad": 2 * math.pi, "deg": 360.0, "turns": 1.0}
_TABLES = ("qpos", "qvel", "ctrl", "signs", "offsets")


class Column(Declaration):
    """One column. With `scale`, the value in SI units is `scale * number + offset`, whatever the general units are.

    `bits` is the size of a signed whole number that was saved as an unsigned one.
    """

    column: Text
    scale: Number | None = None
    offset: Number = 0.0
    bits: Annotated[Count, Field(le=32)] | None = None


def _columns(value: Any) -> dict[str, Column]:
    columns = {}
    for name, entry in (value if isinstance(value, Mapping) else {OTHERS: value}).items():
        with located("", name):
            columns[str(name)] = Column.parse(entry if isinstance(entry, Mapping) else {"column": entry}, str(name))
    return columns


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _angle_unit(value: Any) -> float:
    word = {"degrees": "deg", "radians": "rad"}.get(word := str(value).strip().lower(), word)
    try:
        return _UNITS_IN_A_TURN.get(word) or float(word)
    except ValueError:
        raise ValueError(f"{unknown('unit', value, _UNITS_IN_A_TURN)} For ticks, give their number in a turn") from None


Columns = Annotated[dict[str, Column], BeforeValidator(_columns)]
Names = Annotated[list[Text], BeforeValidator(_names)]


class LogMapping(Declaration):
    """The keys of a mapping. `angle_unit` is stored as the number of units in a turn."""

    format: Any = None
    time: Text | None = None
    ctrl_time: Text | None = None
    time_unit: Annotated[Literal["s", "ms", "us", "ns"], Keyword] = "s"
    rate: Positive | None = None
    angle_unit: Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_angle_unit)] = 2 * math.pi
    length_unit: Annotated[Literal["m", "cm", "mm"], Keyword] = "m"
    joints: Names = Field([])
    qpos: Columns = Field({})
    qvel: Columns = Field({})
    ctrl: Columns = Field({})
    signs: dict[str, Number] = Field({})
    offsets: dict[str, Number] = Field({})
    state_from: Names = Field([])
    ctrl_from: Text | None = None
    episode: Text | None = None
    valid: Text | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.rate and self.time:
            raise ValueError("give either 'time' or 'rate'")
        if wrong := [name for name, sign in self.signs.items() if abs(sign) != 1]:
            raise ValueError(f"the sign of {wrong[0]!r} must be 1 or -1; for another factor, give its column a 'scale'")
        check_format(self.format, FORMAT)
        return self

    def declares(self, key: str) -> bool:
        """Return whether the user has given a key."""
        return key in self.model_fields_set

    def in_si_units(self, is_angle: bool) -> float:
        """Return the size of the log's unit of angles or of lengths."""
        return 2 * math.pi / self.angle_unit if is_angle else _METRES[self.length_unit]


def load_mapping(given: Any) -> LogMapping:
    """Combine files, mappings and texts such as `time_unit=ms` or `signs.elbow=-1`. A later one wins."""
    fields: dict[str, Any] = {}
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        for key, value in _fields_of(item).items():
            if key in _TABLES:
                value = fields.get(key, {}) | (dict(value) if isinstance(value, Mapping) else {OTHERS: value})
            fields[key] = value
    return LogMapping.parse(fields, "mapping")


def _fields_of(item: Any) -> dict[str, Any]:
    if isinstance(item, str) and "=" in item and not os.path.isfile(item):
        keys, _, text = item.partition("=")
        key, _, name = keys.strip().partition(".")
        with located(f"--map {item}"):
            value = parse(text, lambda doubt: None) if "column:" in text else text.strip()
        return {key.lower(): {name: value} if name else value}
    if not isinstance(item, str | os.PathLike):
        return fold_keys(item, "the mapping")
    document = kinds.read(item, "a mapping for logs")
    with kinds.naming_other_kinds(document, "a mapping for logs", kinds.LOCOMUJOCO), document.at():
        LogMapping.parse(document.data, "mapping")
    return fold_keys(document.data, "the mapping")
