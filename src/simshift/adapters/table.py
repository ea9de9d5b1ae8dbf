"""An adapter that is one table of getters and setters."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.single_world import all_or_nothing, not_built
from simshift.backends.attachments import attachments
from simshift.backends.limits import Limits
from simshift.spec.addressing import Match, match_entities
from simshift.spec.errors import ShiftError, located

_MEMORY = "_simshift_nominal"
_NO_CACHE = nullcontext()
_CACHE_THRESHOLD = 16


class Row(NamedTuple):
    """How to read and write one parameter.

    Attributes:
        get: Reads an entity's value: a number, or a sequence of them.
        set: Writes that value, and updates whatever the simulator derives from it.
        entities: Finds the entities, by name, in the simulator as it is now. If it is `None`, the parameter is
            global, and the simulator itself is the entity.
        default_index: The index to use if none is given.
    """

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], None]
    entities: Callable[[Any], Mapping[str, Any]] | None = None
    default_index: int | str = 0

    @staticmethod
    def attribute(name: str, entities: Callable[[Any], Mapping[str, Any]] | None = None) -> "Row":
        """Return the row of a parameter that is a plain attribute. `name` may be dotted, as in `"physics.dt"`."""
        *path, last = name.split(".")

        def owner(entity: Any) -> Any:
            for step in path:
                entity = getattr(entity, step)
            return entity

        return Row(
            lambda entity: getattr(owner(entity), last),
            lambda entity, value: setattr(owner(entity), last, value),
            entities,
        )


class _Memory(NamedTuple):
    """The nominal and the written values. They are stored on the simulator, so its adapters and copies have them."""

    nominal: dict[str, np.ndarray]
    written: dict[tuple[str, int], Any]


@dataclass
class _Entities:
    """A parameter's entities. `lasting` is true once a write has shown that the setter does not replace them."""

    names: list[str]
    objects: list[Any]
    lasting: bool = False


class TableAdapter(DynamicsAdapter):
    """An adapter built from a table of `Row`s. It provides nominal values, names and globs, `read` and `reset_all`.

    Entities are looked up at every call, so the simulator may rebuild them at reset.
    """

    # The entities by parameter, cached during one call so that the call's cost is linear in their number.
    _found: dict[str, _Entities] | None = None

    def __init__(self, sim: Any, table: Mapping[str, Row]) -> None:
        self.sim, self.table = sim, table
        self._memory = attachments(sim).setdefault(_MEMORY, _Memory({}, {}))
        for param, row in table.items():
            if param not in self._memory.nominal:
                try:
                    values = [row.get(entity) for entity in self._entities(param).objects]
                except AttributeError as error:
                    raise not_built(param, error) from error
                self._memory.nominal[param] = np.array(values, dtype=np.float64)

    def list_params(self) -> list[str]:
        return list(self.table)

    def entity_names(self, param: str) -> list[str]:
        self.parameter(param)
        return self._entities(param).names if self.table[param].entities else []

    def default_index(self, param: str) -> Any:
        return self.table[param].default_index

    def get_nominal(self, param: str, index: Any = None) -> Any:
        match = self._match(param, index)
        return _presented(self._memory.nominal[param][match.positions], match)

    def read(self, param: str, index: Any = None) -> Any:
        match = self._match(param, index)
        entities = self._entities(param).objects
        return _presented(
            np.array([self.table[param].get(entities[position]) for position in match.positions], dtype=np.float64),
            match,
        )

    def set_param(self, param: str, value: Any, index: Any = None) -> None:
        match = self._match(param, index)
        with located(param):
            selection = self.select(param, match.positions if self.table[param].entities else None, "all")
            values = np.broadcast_to(selection.fit(value, "value"), (1, *selection.shape))
            Limits.of(selection).check(values, "this value")
        with self._in_one_call(), all_or_nothing(self, [selection]):
            for position, row in zip(match.positions, values[0].tolist(), strict=True):
                self._set(param, position, row if self._memory.nominal[param].ndim > 1 else row[0])

    def _undoing(self) -> list[Callable[[], object]]:
        # Two names may refer to the same number. So restoring the state needs the same writes in the same order.
        earlier = dict(self._memory.written)
        return [partial(self._replay, earlier)]

    def _replay(self, earlier: dict[tuple[str, int], Any]) -> None:
        written = self._memory.written
        if list(written.items()) == list(earlier.items()):
            return
        for param, position in [key for key in written if key not in earlier]:
            self._set(param, position, self._memory.nominal[param][position].tolist())
            del written[param, position]
        for (param, position), value in earlier.items():
            self._set(param, position, value)

    def reset_all(self) -> None:
        for param, position in list(self._memory.written):
            self._set(param, position, self._memory.nominal[param][position].tolist())
        self._memory.written.clear()

    def snapshot(self) -> Any:
        return dict(self._memory.written)

    def load_snapshot(self, snapshot: Any) -> None:
        for (param, position), value in snapshot.items():
            self._set(param, position, value)

    def _set(self, param: str, position: int, value: Any) -> None:
        row, entities = self.table[param], self._entities(param)
        # A setter may replace the entities. One write that changes a value shows whether this setter does.
        tests_setter = not entities.lasting and len(entities.objects) > 1 and self._found is not None
        tests_setter = tests_setter and not np.array_equal(row.get(entities.objects[position]), value)
        if self._found is not None:
            self._found = {}
        row.set(entities.objects[position], value)
        if tests_setter:
            now = self._entities(param)
            now.lasting = now.names == entities.names and all(map(is_, now.objects, entities.objects))
        elif entities.lasting:
            self._found = {param: entities}
        # Record the writes in order. The order matters if two names refer to the same number.
        self._memory.written.pop((param, position), None)
        self._memory.written[param, position] = value

    def _in_one_call(self) -> AbstractContextManager[object]:
        return self._caching_entities() if self._has_many and self._found is None else _NO_CACHE

    @cached_property
    def _has_many(self) -> bool:
        """Whether caching the entities saves more time than it takes."""
        return any(len(nominal) > _CACHE_THRESHOLD for nominal in self._memory.nominal.values())

    @contextmanager
    def _caching_entities(self) -> Iterator[None]:
        self._found = {}
        try:
            yield
        finally:
            self._found = None

    def _entities(self, param: str) -> _Entities:
        find = self.table[param].entities
        if find is None:
            return _Entities([""], [self.sim])
        found = {} if self._found is None else self._found
        if param not in found:
            by_name = find(self.sim)
            found[param] = _Entities(list(by_name), list(by_name.values()))
        return found[param]

    def _match(self, param: str, index: Any) -> Match:
        names = self.entity_names(param)
        if self.table[param].entities is None:
            if index not in (None, 0, "all"):
                raise ShiftError(f"index: there is only one {param!r}; leave 'index' out")
            return Match([0], frozenset(), single=True)
        with located(param):
            return match_entities(self.default_index(param) if index is None else index, names, "entity")


def _presented(values: np.ndarray, match: Match) -> Any:
    if not match.single:
        return values
    return values[0] if values.ndim > 1 else float(values[0])
