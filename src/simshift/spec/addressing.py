"""Turns `index` and `component` into positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from simshift.spec.errors import ShiftError, unknown
from simshift.spec.validation import plain
from simshift.spec.vocabulary import XYZ, Parameter


@dataclass(frozen=True)
class Match:
    """The entities that an `index` addresses.

    Attributes:
        positions: In the order of the index, without repeats.
        explicit: Those given by position or name, not found by a glob or `"all"`.
        single: Whether the index stands for exactly one entity, so that values have no entity axis.
    """

    positions: list[int]
    explicit: frozenset[int]
    single: bool


def match_entities(index: Any, names: Sequence[str], kind: str) -> Match:
    """Find the entities that `index` addresses. `names` may repeat, and is `""` for the unnamed."""
    if not names:
        raise ShiftError(f"this model has no {kind}")
    index = plain(0 if index is None else index)
    positions: list[int] = []
    explicit: set[int] = set()
    for item in index if isinstance(index, list) else [index]:
        found, is_explicit = _match_item(item, names, kind)
        positions += found
        explicit.update(found if is_explicit else ())
    if not positions:
        raise ShiftError("index: the list is empty")
    single = not isinstance(index, list) and len(positions) == len(explicit) == 1
    return Match(list(dict.fromkeys(positions)), frozenset(explicit), single)


def _match_item(item: Any, names: Sequence[str], kind: str) -> tuple[list[int], bool]:
    if isinstance(item, str):
        text = item if item in names else item.strip()
        if text and text != "all" and text in names:
            return [position for position, name in enumerate(names) if name == text], True
        if text.lower() == "all":
            return list(range(len(names))), False
        # Messages and listings call an unnamed entity "#3", and one of several namesakes "root#3".
        stem, mark, place = text.rpartition("#")
        if mark and place.isdecimal() and list(names[int(place) : int(place) + 1]) == [stem]:
            return [int(place)], True
        if not text.isdecimal():
            found = [position for position, name in enumerate(names) if text and fnmatchcase(name, text)]
            if not found:
                raise ShiftError(f"index: {unknown(kind, item, [*filter(None, names), 'all'])}")
            return found, False
        item = int(text)
    if isinstance(item, bool) or not isinstance(item, int):
        raise ShiftError(f"index: expected a position, a name, a glob or 'all', got {item!r}")
    if not 0 <= item < len(names):
        raise ShiftError(f"index: there is no {kind} {item}; positions run from 0 to {len(names) - 1}")
    return [item], True


def match_components(component: Any, parameter: Parameter) -> list[int]:
    """Find the parts of an entity's value that `component` addresses."""
    everything = list(range(parameter.width))
    component = plain(component)
    if component is None:
        return everything if parameter.default_component is None else [parameter.default_component]
    if component == "all":
        return everything
    if isinstance(component, list) and component and None not in component:
        return list(dict.fromkeys(part for item in component for part in match_components(item, parameter)))
    if component in parameter.components:
        return [parameter.components.index(component)]
    if component in XYZ and parameter.width == len(XYZ):
        return [XYZ.index(component)]
    if str(component).isdecimal() and int(component) in everything:
        return [int(component)]
    if not parameter.components:
        raise ShiftError(f"component: {parameter.name!r} is a single number; leave 'component' out")
    choices = [*parameter.components, "all"]
    raise ShiftError(f"{unknown('component', component, choices)} A position from 0 to {everything[-1]} is valid too.")
