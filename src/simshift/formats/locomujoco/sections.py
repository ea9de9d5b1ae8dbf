"""The files of version 0: `Default`, `Joints`, `Geoms` and `Inertial`."""

import glob
import reprlib
from typing import Any, NamedTuple

from simshift.formats.document import Document, dotted
from simshift.formats.locomujoco.values import bounds, entries, number
from simshift.spec.errors import NoEffectWarning, ShiftError
from simshift.spec.shift import ShiftSpec
from simshift.spec.vocabulary import FRICTION

SIGMA, RANGE, DELTA = TAGS = ("sigma", "uniform_range", "uniform_range_delta")
# The lower end of a range of masses or densities, if the file gives 0.
_LEAST_MASS = 1e-9


class Property(NamedTuple):
    """A property in a file: its simshift parameter, its allowed distribution tags, and whether it must be above 0."""

    param: str
    tags: tuple[str, ...] = TAGS
    positive: bool = False


_MOMENTS = Property("body_inertia_xyz", (DELTA,), positive=True)
# Shifts are made in this order. So a geom's mass overrides its density, as in MJCF.
PROPERTIES = {
    "Joints": {
        "damping": Property("dof_damping"),
        "frictionloss": Property("dof_frictionloss"),
        "armature": Property("dof_armature"),
        "stiffness": Property("joint_stiffness"),
    },
    "Inertial": {"mass": Property("body_mass", positive=True), "diaginertia": _MOMENTS, "fullinertia": _MOMENTS},
    "Geoms": {
        "density": Property("geom_density", positive=True),
        "mass": Property("geom_mass", positive=True),
        "friction": Property("geom_friction", (SIGMA, DELTA)),
    },
}
SECTIONS = ("default", *map(str.lower, PROPERTIES))


def parse(document: Document) -> list[ShiftSpec]:
    """Return the shifts of a file. Each is named after its key, such as `Joints.knee.damping`."""
    sections = entries(document, document.data, "section", ["Default", *PROPERTIES])
    defaults = entries(document, sections.get("Default"), "key", ["exclude", *PROPERTIES], "Default")
    excluded = _excluded(document, defaults.get("exclude"))
    shifts = []
    for section in PROPERTIES:
        named = _named(document, sections.get(section), section)
        index = _default_index(section, [*excluded, *named] if section == "Joints" else list(named))
        shifts += element_shifts(document, section, defaults.get(section), index, "Default", section)
        for name, properties in named.items():
            shifts += element_shifts(document, section, properties, index_of(section, name), section, name)
    if excluded and not defaults.get("Joints"):
        message = "this only excludes joints from 'Default.Joints', and there is no such block."
        document.warn(message, "Default", "exclude", kind=NoEffectWarning)
    elif sections and not shifts:
        document.warn("no section lists a property, so this LocoMuJoCo file declares no shifts", kind=NoEffectWarning)
    return shifts


def index_of(section: str, name: str) -> Any:
    """Return the index of a section's named entry."""
    if section == "Geoms":
        return [f"body:{exactly(name)}", "!body:world"]
    return [exactly(name), "!is:inferred"] if section == "Inertial" else exactly(name)


def _default_index(section: str, excluded: list[str]) -> list[str]:
    never = {"Joints": "!is:free", "Inertial": "!is:inferred", "Geoms": "!body:world"}[section]
    prefix = "!body:" if section == "Geoms" else "!"
    return list(dict.fromkeys(["all", never, *(prefix + exactly(name) for name in excluded)]))


def exactly(name: str) -> str:
    """Escape a name, so that an index does not read it as a pattern, a position or a keyword."""
    escaped = glob.escape(name)
    is_special = name.isdecimal() or name.lower() == "all" or name.startswith(("body:", "tree:", "is:"))
    return f"[{escaped[0]}]{escaped[1:]}" if is_special else escaped


def element_shifts(document: Document, section: str, properties: Any, index: Any, *keys: object) -> list[ShiftSpec]:
    """Return the shifts of the block of properties at `keys`."""
    given = entries(document, properties, "property", PROPERTIES[section], *keys)
    # A single joint or body needs no axis for entities, and all dofs of a joint share its draw.
    is_many = section == "Geoms" or keys[0] == "Default"
    shifts = []
    for name, meaning in PROPERTIES[section].items():
        if name not in given:
            continue
        tag, amount = _tag(document, given[name], meaning, *keys, name)
        with document.at(*keys, name, tag):
            parts = _friction_parts(amount) if name == "friction" else {None: amount}
            draws = {part: _draw(tag, value, meaning) for part, value in parts.items()}
        for part, (mode, params) in draws.items():
            params = {"param": meaning.param, "index": index, **params, "optional": True}
            params |= {"per_entity": "joint" if meaning.param.startswith("dof_") else True} if is_many else {}
            params |= {"per_component": True} if meaning is _MOMENTS else {}
            params |= {"component": part} if part else {}
            label = dotted((*keys, name, part) if part else (*keys, name))
            fields = {"target": "dynamics", "mode": mode, "params": params, "name": label}
            shifts.append(document.shift(fields, *keys, name))
    # Files often have "sigma: 0". Such shifts are dropped, but one shift must remain so the block's names are checked.
    return [shift for shift in shifts if not _is_null(shift.params)] or shifts[:1]


def _is_null(params: dict[str, Any]) -> bool:
    return params["operation"] == "add" and not params.get("sigma", params.get("high"))


def _tag(document: Document, rule: Any, meaning: Property, *keys: object) -> tuple[str, Any]:
    given = entries(document, rule, "distribution", TAGS, *keys)
    with document.at(*keys):
        if len(given) != 1:
            raise ShiftError(
                f"give exactly one distribution ({' or '.join(map(repr, meaning.tags))}), got {len(given)}"
            )
    [(tag, amount)] = given.items()
    with document.at(*keys, tag):
        if tag not in meaning.tags:
            raise ShiftError(f"{keys[-1]!r} does not take {tag!r}; use {' or '.join(map(repr, meaning.tags))}")
    return tag, amount


def _friction_parts(amount: Any) -> dict[str | None, Any]:
    if not isinstance(amount, list) or len(amount) != len(FRICTION):
        raise ShiftError(f"expected three numbers, [{', '.join(FRICTION)}], got {reprlib.repr(amount)}")
    return dict(zip(FRICTION, amount, strict=True))


def _draw(tag: str, amount: Any, meaning: Property) -> tuple[str, dict[str, Any]]:
    """Return the mode, and the keys that give its distribution."""
    if tag == SIGMA:
        # LocoMuJoCo draws max(0, N(x0, sigma)). Here, a property that must be above 0, such as a mass, never becomes 0.
        floor = {} if meaning.positive else {"saturate": True}
        return "gauss", {"operation": "add", "sigma": number(amount), **floor}
    if tag == DELTA:
        delta = number(amount)
        return "uniform", {"operation": "add", "low": 0.0 - delta, "high": delta}
    low, high = bounds(amount)
    if meaning.positive and not high:
        raise ShiftError("the range must reach above 0")
    low = min(_LEAST_MASS, high) if meaning.positive and not low else low
    return "uniform", {"operation": "set", "low": low, "high": high}


def _named(document: Document, section: Any, key: str) -> dict[str, Any]:
    with document.at(key):
        if section is not None and not isinstance(section, dict):
            raise ShiftError(f"expected a mapping of names to properties, got {reprlib.repr(section)}")
    named = {}
    for name, properties in (section or {}).items():
        with document.at(key, name):
            named[_name(name)] = properties
            if isinstance(properties, dict) and properties.keys() & set(TAGS):
                owner = "joint" if key == "Joints" else "body"
                raise ShiftError(f"a level is missing: write {key}: {{<{owner}>: {{<property>: {{sigma: ...}}}}}}")
    return named


def _excluded(document: Document, names: Any) -> list[str]:
    with document.at("Default", "exclude"):
        if names is not None and not isinstance(names, list):
            raise ShiftError(f"expected a list of joints' names, got {reprlib.repr(names)}")
        return [_name(name) for name in names or []]


def _name(name: Any) -> str:
    if isinstance(name, bool) or not isinstance(name, str | int) or not str(name).strip():
        raise ShiftError(f"expected a name, got {reprlib.repr(name)}")
    return str(name)
