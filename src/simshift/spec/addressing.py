"""Turns `index` and `component` into positions."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from simshift.spec.errors import NoEntityError, ShiftError, UnsupportedError, listing, unknown
from simshift.spec.validation import plain
from simshift.spec.vocabulary import XYZ, Parameter

_WORLD = "world"


class Names(tuple[str, ...]):
    """The names of one kind of entity, with lookup by name in constant time."""

    @classmethod
    def of(cls, names: Iterable[str]) -> "Names":
        """Return `names` as this class. An instance is returned as it is, and so keeps its lookup tables."""
        return names if isinstance(names, cls) else cls(names)

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """The positions of the entities with each name."""
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self):
            found.setdefault(name, []).append(position)
        return found

    @cached_property
    def prefixes(self) -> frozenset[str]:
        """The text before the first colon, for each name that has a colon."""
        return frozenset(name.partition(":")[0] for name in self if ":" in name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.positions


@dataclass(frozen=True)
class Match:
    """The entities that an `index` addresses.

    Attributes:
        positions: The entities' positions, in the order of the index and without repeats.
        explicit: The positions of the entities that were given by position or name, not by a glob or `"all"`.
        single: Whether the index names exactly one entity. Values then have no entity axis.
    """

    positions: list[int]
    explicit: frozenset[int]
    single: bool


@dataclass(frozen=True)
class Owners:
    """Where the entities of one kind are in the model's tree of bodies.

    Attributes:
        bodies: The position of the body that each entity belongs to, or -1 if it has no body.
        body_names: Each body's name.
        parents: The position of each body's parent, or -1 if it has no parent.
        members: Returns the positions of the entities in a class, for "is:CLASS".
        meanings: A description of each class, for messages.
    """

    bodies: Sequence[int]
    body_names: Sequence[str]
    parents: Sequence[int]
    members: Callable[[str], Sequence[int]] | None = None
    meanings: Mapping[str, str] = field(default_factory=dict)
    # Filled on first use, and shared with copies that `dataclasses.replace` makes.
    _tables: dict[str, dict[int, list[int]]] = field(default_factory=dict, compare=False, repr=False)

    def entities_of(self, pattern: str, *, descend: bool) -> list[int]:
        """Return the entities of the matching bodies. With `descend`, include all descendants of these bodies."""
        names = Names.of(self.body_names)
        # In most simulators the world is not a body.
        is_outside = pattern == _WORLD and _WORLD not in names
        chosen = {-1} if is_outside else set(_match_item(pattern, names, "body")[0])
        pending = list(chosen) if descend else []
        while pending:
            children = set(self._positions("parents").get(pending.pop(), ())) - chosen
            chosen |= children
            pending += children
        return sorted(entity for body in chosen for entity in self._positions("bodies").get(body, ()))

    def _positions(self, attribute: str) -> dict[int, list[int]]:
        """Return where each body appears in `bodies` or `parents`."""
        if attribute not in self._tables:
            table = self._tables[attribute] = {}
            for position, body in enumerate(getattr(self, attribute)):
                table.setdefault(int(body), []).append(position)
        return self._tables[attribute]


def match_entities(index: Any, names: Sequence[str], kind: str, owners: Owners | None = None) -> Match:
    """Find the entities that `index` addresses. Names may repeat, and an unnamed entity has the name `""`."""
    if not names:
        raise NoEntityError(f"this model has no {kind}")
    names, index = Names.of(names), plain(0 if index is None else index)
    items = index if isinstance(index, list) else [index]
    if not items:
        raise ShiftError("index: the list is empty")
    positions: list[int] = []
    explicit: set[int] = set()
    excluded: set[int] = set()
    for item in items:
        try:
            if is_exclusion(item) and item not in names:
                excluded.update(_match_term(item.strip()[1:], names, kind, owners)[0])
                continue
            found, is_explicit = _match_term(item, names, kind, owners)
            if not found:
                raise NoEntityError(f"index: this model has no {kind} in {item!r}")
        except NoEntityError as error:
            error.item = item
            raise
        positions += found
        explicit.update(found if is_explicit else ())
    positions = [position for position in positions or range(len(names)) if position not in excluded]
    if not positions:
        meanings = owners.meanings.items() if owners else ()
        explanation = "".join(f" ({meaning})" for name, meaning in meanings if f"!is:{name}" in items)
        raise NoEntityError(f"index: no {kind} is left after {listing(filter(is_exclusion, items))}{explanation}")
    single = not isinstance(index, list) and len(positions) == len(explicit) == 1
    return Match(list(dict.fromkeys(positions)), frozenset(explicit - excluded), single)


def distinct(names: Sequence[str]) -> list[str]:
    """Return a distinct name for each entity. An empty or repeated name gets the entity's position as a suffix."""
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}#{position}" for position, name in enumerate(names)]


def is_exclusion(item: Any) -> bool:
    """Whether an item of an index starts with `!`. Such an item removes entities, unless it is an entity's name."""
    return isinstance(item, str) and item.strip().startswith("!")


def _match_term(item: Any, names: Names, kind: str, owners: Owners | None) -> tuple[list[int], bool]:
    prefix, colon, pattern = item.strip().partition(":") if isinstance(item, str) else ("", "", "")
    if not colon or prefix not in ("body", "tree", "is") or item in names:
        return _match_item(item, names, kind)
    # A name may contain a colon, and so may a glob that matches such a name.
    if prefix in names.prefixes and any(fnmatchcase(name, item.strip()) for name in names):
        return _match_item(item, names, kind)
    if owners is None:
        raise UnsupportedError(f"index: this simulator does not describe its tree of bodies; replace {item!r}")
    if prefix != "is":
        return owners.entities_of(pattern, descend=prefix == "tree"), False
    if owners.members is None:
        raise UnsupportedError(f"index: this simulator has no classes of entities; replace {item!r}")
    return list(map(int, owners.members(pattern.strip()))), False


def _match_item(item: Any, names: Names, kind: str) -> tuple[list[int], bool]:
    if isinstance(item, str):
        text = item if item in names else item.strip()
        if text and text != "all" and text in names:
            return list(names.positions[text]), True
        if text.lower() == "all":
            return list(range(len(names))), False
        # Messages and listings write "#3" for an unnamed entity, and "root#3" for an entity whose name is repeated.
        stem, mark, place = text.rpartition("#")
        if mark and place.isdecimal() and list(names[int(place) : int(place) + 1]) == [stem]:
            return [int(place)], True
        if not text.isdecimal():
            found = [position for position, name in enumerate(names) if text and fnmatchcase(name, text)]
            if not found:
                raise NoEntityError(f"index: {unknown(kind, item, [*filter(None, names), 'all'])}")
            return found, False
        item = int(text)
    if isinstance(item, bool) or not isinstance(item, int):
        raise ShiftError(f"index: expected a position, a name, a glob or 'all', got {item!r}")
    if not 0 <= item < len(names):
        raise NoEntityError(f"index: there is no {kind} {item}; positions run from 0 to {len(names) - 1}")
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
