"""Field types for declarations, and the translation of pydantic's errors into simshift's messages."""

import math
import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from simshift.spec.errors import ShiftError, located, unknown

_NUMERAL = re.compile(r"[+-]?(\d{1,30}\.?\d*|\.\d+)([eE][+-]?\d+)?")


def plain(value: Any) -> Any:
    """Copy `value` as built-in dicts, lists and scalars."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value


def _number(value: Any) -> float:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        comma = isinstance(value, str) and "," in value
        hint = "; write decimals with a point" if comma else ""
        raise ValueError(f"expected a number, got {reprlib.repr(value)}{hint}") from None
    if not math.isfinite(number):
        raise ValueError(f"expected a finite number, got {number}")
    return number


def _whole(value: Any) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    number = _number(value)
    if not number.is_integer():
        raise ValueError(f"expected a whole number, got {value!r}")
    return int(number)


def _numbers(value: Any) -> Any:
    if not isinstance(value, list):
        return _number(value)
    if not value:
        raise ValueError("expected a number or a list of numbers, got an empty list")
    items = [_numbers(item) for item in value]
    if len({np.shape(item) for item in items}) > 1:
        raise ValueError("the list's rows differ in length")
    return items


def _index(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, int | str) and not isinstance(item, bool) for item in items):
        raise ValueError(f"expected a position, a name, a glob, 'all' or a list of them, got {reprlib.repr(value)}")
    return value


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    if isinstance(value, str) and _NUMERAL.fullmatch(value.strip()):
        return int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _text(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value.strip() if isinstance(value, str) else value


Keyword = BeforeValidator(_word)
Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Number = Annotated[float, BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(gt=0, lt=2**53), BeforeValidator(_whole)]
Numbers = Annotated[Any, PlainValidator(_numbers)]
# Arguments for a task, whose types are unknown here. A quoted number counts as the number.
Arguments = Annotated[dict[str, Any] | None, BeforeValidator(_unquoted)]
Index = Annotated[Any, PlainValidator(_index)]


def check_whole(name: str, value: Any, least: int = 0) -> int:
    """Return an argument as an `int`, or raise `ShiftError`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ShiftError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def check_seed(seed: Any) -> int | None:
    """Return a seed as an `int` or `None`, or raise `ShiftError`."""
    return None if seed is None else check_whole("seed", seed)


def fold_keys(mapping: Any, what: str) -> dict[Any, Any]:
    """Return a mapping with its keys in lower case and without stray spaces."""
    if not isinstance(mapping, Mapping):
        raise ShiftError(f"{what} must be a mapping of keys to values, got {reprlib.repr(mapping)}")
    folded: dict[Any, Any] = {}
    for key, value in mapping.items():
        # In YAML's braces, "low: 0,8" reads as "low: 0" and a key 8 with no value.
        if value is None and isinstance(key, int | float):
            raise ShiftError(f"{what} has a stray {key}, as after a decimal comma; write decimals with a point")
        if _word(key) in folded:
            raise ShiftError(f"{what} has the key {_word(key)!r} twice; remove one")
        folded[_word(key)] = value
    return folded


class Declaration(BaseModel):
    """A frozen, validated mapping that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, mapping: Any, what: str) -> Self:
        """Validate `mapping`. `what` is the mapping's name in error messages."""
        fields = plain(fold_keys(mapping, what))
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            # Report an unknown key first, because a misspelt key is the usual cause of a missing key.
            problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            inner = getattr(problems[0].get("ctx", {}).get("error"), "keys", ())
            with located("", *problems[0]["loc"][:1], *inner):
                raise ShiftError(cls._explain(problems[0], what)) from None

    @classmethod
    def _explain(cls, problem: Any, what: str) -> str:
        key = problem["loc"][0] if problem["loc"] else None
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            return f"{what}: {unknown('key', key, cls.model_fields)}"
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"{what}: the key {key!r} is required"
        where = what if key is None else f"{what}.{key}"
        if problem["type"] == "value_error":
            return f"{where}: {problem['ctx']['error']}"
        annotation = cls.model_fields[key].annotation if key in cls.model_fields else None
        if get_origin(annotation) is Literal:
            return f"{where}: {unknown(str(key), problem['input'], get_args(annotation))}"
        rule = problem["msg"].replace("Input should", "must")
        return f"{where}: {rule[0].lower()}{rule[1:]}, got {reprlib.repr(problem['input'])}"
