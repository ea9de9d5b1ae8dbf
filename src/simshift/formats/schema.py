"""The JSON Schema of a shift file, built from the classes that check the file.

The schema accepts only the standard spelling of keys and values.
"""

from typing import Any

from simshift.formats.native import FORMAT
from simshift.spec.modes import PARAMS
from simshift.spec.schedule import Schedule
from simshift.spec.validation import Declaration
from simshift.spec.vocabulary import VOCABULARY

# For a field with a validator before its bounds, pydantic writes its own names instead of those of JSON Schema.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_ONE_OR_MORE = {"type": ["string", "integer", "array"]}
# The keys that the classes check in code. `param` allows any string, because other simulators have their own names.
_KEYS: dict[str, Any] = {
    "param": {
        "anyOf": [
            *({"const": name, "description": row.meaning} for name, row in VOCABULARY.items()),
            {"type": "string"},
        ]
    },
    "index": _ONE_OR_MORE
    | {"description": "A position, a name, a glob, 'all', or a list of them", "examples": ["all"]},
    "component": _ONE_OR_MORE | {"examples": ["x", "y", "z", "all"]},
    "direction": {"anyOf": [{"enum": ["random_xy", "random_x"]}, {"type": "array", "minItems": 3, "maxItems": 3}]},
}


def shift_file_schema() -> dict[str, Any]:
    """Return the schema."""
    definitions: dict[str, Any] = {"schedule": _keys_of(Schedule, {}), **_KEYS}
    rules = [
        {"if": _is(target=target), "then": {"properties": {"mode": {"enum": list(modes)}}}}
        for target, modes in PARAMS.items()
    ]
    for target, modes in PARAMS.items():
        for mode, kind in modes.items():
            # The name includes the module, because `params` and `signal_params` have classes with the same names.
            name = f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"
            definitions[name] = keys = _keys_of(kind, definitions)
            needed = {"required": ["params"]} if "required" in keys else {}
            rules.append({"if": _is(target=target, mode=mode), "then": {"properties": {"params": _to(name)}, **needed}})
    definitions["shift"] = {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The shift's label in info['shifts']"},
            "target": {"enum": list(PARAMS)},
            "mode": {"type": "string"},
            "params": {"type": "object"},
            "schedule": _to("schedule"),
            "seed": {"type": "integer", "minimum": 0},
        },
        "required": ["target", "mode"],
        "additionalProperties": False,
        "allOf": rules,
    }
    shifts = {"type": ["array", "null"], "items": _to("shift")}
    whole = {
        "type": "object",
        "properties": {"format": {"const": FORMAT}, "shifts": shifts},
        "additionalProperties": False,
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"simshift shift file, format {FORMAT}",
        "anyOf": [whole | {"required": ["shifts"]}, shifts | {"type": "array"}],
        "definitions": definitions,
    }


def _to(name: str) -> dict[str, str]:
    return {"$ref": f"#/definitions/{name}"}


def _is(**values: str) -> dict[str, Any]:
    return {"properties": {key: {"const": value} for key, value in values.items()}, "required": list(values)}


def _keys_of(kind: type[Declaration], definitions: dict[str, Any]) -> dict[str, Any]:
    schema = _tidy(kind.model_json_schema(ref_template="#/definitions/{model}"))
    definitions |= schema.pop("$defs", {})
    schema["properties"] |= {key: _to(key) for key in _KEYS if key in schema["properties"]}
    return dict(schema)


def _tidy(part: Any) -> Any:
    if isinstance(part, dict):
        return {_BOUNDS.get(key, key): _tidy(value) for key, value in part.items() if key != "title"}
    return [_tidy(item) for item in part] if isinstance(part, list) else part
