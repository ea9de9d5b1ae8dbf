"""Sweeps and products of sweeps, which generate the conditions of a grid.

A swept value is the one number of a shift that a sweep varies.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from simshift.spec.capacity import MOST_CONDITIONS, check_count
from simshift.spec.checked import check_shift
from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.modes import PARAMS
from simshift.spec.params import FIXED_KEYS, joined
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Count, Declaration, Index, Keyword, Number, Text, fold_keys
from simshift.spec.vocabulary import VOCABULARY

_TEXT = re.compile(r"(?P<head>[\w.]+)(?:\[(?P<index>.+)\])?(?:\.(?P<tail>\w+))?\s*(?P<sign>[+:]?=)(?P<values>.+)")
_MODES = {"=": "scale", "+=": "translate", ":=": "set"}
_FORMS = "gravity=0.6:1.4:9, 'body_mass_inertia[torso]=0.5,1,2' or observation.gauss.sigma=0:0.1:5"


@dataclass(frozen=True)
class SweptValue:
    """A shift in which the number under `key` varies between `low` and `high`."""

    name: str
    target: str
    mode: str
    key: str
    low: float
    high: float
    params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        """Whether the value must be an integer, such as a number of steps."""
        return PARAMS[self.target][self.mode].model_fields[self.key].annotation is int

    @property
    def unit(self) -> str:
        """The key and, if the value has one, its physical unit."""
        parameter = VOCABULARY.get(self.params.get("param", ""))
        if self.key == "factor" or parameter is None or parameter.unit == "1":
            return self.key
        return f"{self.key}, {parameter.unit}"

    def rounded(self, value: float) -> float:
        """Round to an integer if `is_whole`, and otherwise to six significant digits, so the value prints in full."""
        return round(value) if self.is_whole else float(f"{value:.6g}")

    def at(self, value: float) -> ShiftSpec:
        """Return the shift with `key` set to `value`."""
        return ShiftSpec(self.target, self.mode, {**self.params, self.key: value})


class Sweep(Declaration):
    """One entry under `sweeps`."""

    name: Text | None = None
    target: Annotated[str, Keyword] = "dynamics"
    mode: Annotated[str, Keyword] = "scale"
    key: Annotated[str | None, Keyword] = None
    param: Annotated[str | None, Keyword] = None
    index: Index | None = None
    component: Any = None
    params: dict[str, Any] | None = None
    values: Annotated[list[Number], Field(min_length=1)] | None = None
    low: Number | None = None
    high: Number | None = None
    count: Annotated[Count, Field(ge=2, le=MOST_CONDITIONS)] = 9

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        has_range = {"low", "high", "count"} & self.model_fields_set
        if (self.values is not None and has_range) or (self.values is None and None in (self.low, self.high)):
            raise ValueError("give either 'values', or 'low' and 'high' with an optional 'count'")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"the range is empty: low ({self.low:g}) is not below high ({self.high:g})")
        return self

    @classmethod
    def read(cls, entry: Any) -> Self:
        """Validate a mapping, or the short form that the command line takes."""
        if not isinstance(entry, str):
            return cls.parse(entry, "sweep")
        with located(repr(entry)):
            return cls.parse(_fields_of(entry), "sweep")

    @property
    def swept(self) -> SweptValue:
        """The swept value, checked as far as possible without a simulator."""
        spec = ShiftSpec(self.target, self.mode)
        keys = PARAMS[spec.target].get(spec.mode)
        if keys is None:
            raise ShiftError(unknown(f"{spec.target} mode", spec.mode, PARAMS[spec.target]))
        key = self.key or FIXED_KEYS.get(spec.mode)
        if key not in keys.model_fields:
            raise ShiftError(f"say which number of {spec.mode!r} to vary: {unknown('key', key, keys.model_fields)}")
        params = self.model_dump(include={"param", "index", "component"}, exclude_none=True)
        params |= fold_keys(self.params or {}, "params")
        name = f"{spec.target}.{spec.mode}.{key}"
        if "param" in params:
            index, component = params.get("index"), params.get("component")
            name = f"{params['param']}{'' if index is None else f'[{joined(index)}]'}"
            name += "" if component is None else f".{component}"
            if index is None and getattr(VOCABULARY.get(str(params["param"])), "kind", "world") != "world":
                params["index"] = "all"
        ends = self.values or [self.low or 0.0, self.high or 0.0]
        swept = SweptValue(self.name or name, spec.target, spec.mode, str(key), min(ends), max(ends), params)
        for end in (swept.low, swept.high):
            check_shift(swept.at(end), 1)
        return swept

    @property
    def points(self) -> list[float]:
        """The values at which the sweep makes conditions."""
        swept = self.swept
        if self.values is not None:
            return list(dict.fromkeys(self.values))
        return list(
            dict.fromkeys(map(swept.rounded, np.linspace(swept.low, swept.high, self.count).round(12).tolist()))
        )


def _fields_of(text: str) -> dict[str, Any]:
    match = _TEXT.fullmatch(text.strip())
    if match is None:
        raise ShiftError(f"write what to vary and its values, as in {_FORMS}")
    words = [*match["head"].split("."), *filter(None, [match["tail"]])]
    items = [item.strip() for item in (match["index"] or "").split(",") if item.strip()]
    index = items[0] if len(items) == 1 else items or None
    fields: dict[str, Any]
    if len(words) == 3:
        where = {"body" if words[0].lower() == "dynamics" else "keys": index} if index else {}
        fields = dict(zip(("target", "mode", "key"), words, strict=True)) | {"params": where}
    elif len(words) < 3 and words[0].lower() not in PARAMS:
        fields = {"mode": _MODES[match["sign"]], "param": words[0], "index": index, "component": [*words, None][1]}
    else:
        raise ShiftError(f"write PARAM[INDEX].COMPONENT or TARGET.MODE.KEY before the '=', as in {_FORMS}")
    if ":" not in match["values"]:
        return fields | {"values": match["values"].split(",")}
    ends = match["values"].split(":")
    if len(ends) > 3:
        raise ShiftError("write a range as LOW:HIGH or LOW:HIGH:COUNT")
    return fields | dict(zip(("low", "high", "count"), ends, strict=False))


def expand(entries: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the conditions for the entries under `sweeps`, in the form of a grid's entries."""
    conditions: list[dict[str, Any]] = []
    for position, entry in enumerate(entries):
        with located(f"sweep {position + 1}", "sweeps", position):
            sweeps = [Sweep.read(part) for part in _factors(entry)]
            swept_values, axes = [sweep.swept for sweep in sweeps], [sweep.points for sweep in sweeps]
            if len({swept.name for swept in swept_values}) < len(swept_values):
                raise ShiftError("a product varies the same number twice; remove one")
            check_count("conditions", len(conditions) + math.prod(map(len, axes)), MOST_CONDITIONS)
            conditions += [condition_at(swept_values, values) for values in product(*axes)]
    return conditions


def _factors(entry: Any) -> list[Any]:
    fields = fold_keys(entry, "a sweep") if isinstance(entry, Mapping) else {}
    if "product" not in fields:
        return [entry]
    if len(fields) > 1 or not isinstance(fields["product"], list | tuple) or len(fields["product"]) < 2:
        raise ShiftError("'product' must be the only key of its entry, and must list at least two sweeps")
    return list(fields["product"])


def condition_at(swept_values: Sequence[SweptValue], values: Sequence[float]) -> dict[str, Any]:
    """Return the condition that sets each swept value to the matching item of `values`."""
    point = {swept.name: value for swept, value in zip(swept_values, values, strict=True)}
    condition = {
        "name": ",".join(f"{name}_{value:.10g}" for name, value in point.items()),
        "axis": " x ".join(point),
        "shifts": [swept.at(value) for swept, value in zip(swept_values, values, strict=True)],
    }
    return condition | ({"severity": values[0]} if len(swept_values) == 1 else {"point": point})
