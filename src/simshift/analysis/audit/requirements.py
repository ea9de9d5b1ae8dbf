"""The requirements that make an audit a gate."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from simshift.analysis.audit.axes import Axis
from simshift.spec.errors import ShiftError, located, unknown

ALL, COMBINATION = "all", "combination"


class Requirement(NamedTuple):
    """No episode may fail on an axis up to a value. For `COMBINATION`, the value is `None`."""

    name: str
    value: float | None


def read_requirements(texts: Sequence[Any], axes: Mapping[str, Axis], left_out: Mapping[str, str]) -> list[Requirement]:
    """Parse `all`, `combination`, `AXIS` and `AXIS=VALUE`."""
    found = []
    for text in texts:
        name, has_value, value = (part.strip() for part in str(text).partition("="))
        with located(f"--require {text}"):
            if name in left_out:
                raise ShiftError(f"this axis is left out, because {left_out[name]}; remove the requirement")
            if name not in (*axes, ALL, COMBINATION):
                raise ShiftError(unknown("axis", name, [*axes, ALL, COMBINATION]))
            if name in axes:
                found.append(Requirement(name, axes[name].read(value) if has_value else axes[name].expected))
            elif has_value:
                raise ShiftError(f"{name!r} takes no value; set the values with --expect")
            elif name == ALL:
                found += [Requirement(axis.name, axis.expected) for axis in axes.values()]
            else:
                found.append(Requirement(COMBINATION, None))
    return list(dict.fromkeys(found))


def judged(requirement: Requirement, axes: Mapping[str, Axis], policy: Mapping[str, Any]) -> dict[str, Any]:
    """Return a requirement's outcome. It names the mildest value at which an episode has failed, if there is one."""
    if requirement.value is None:
        points = [policy["combination"]["worst"]]
    else:
        axis = axes[requirement.name]
        reach = axis.distance(requirement.value) + 1e-9
        curve = [{"at": axis.nominal, **policy["nominal"]}, *policy["axes"][axis.name]["curve"]]
        points = [point for point in curve if axis.distance(point["at"]) <= reach]
    failure = next((point for point in points if point["failed"]), None)
    return {"name": requirement.name, "value": requirement.value, "passed": failure is None, "failure": failure}
