"""The types that the engine and a backend exchange: selections of numbers, and values for them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError, ShiftWarning
from simshift.spec.vocabulary import Parameter


@dataclass(frozen=True, eq=False)
class Selection:
    """Some components of some entities of one parameter.

    Values for it have the shape (worlds, entities, components). An axis of length 1 broadcasts.

    Attributes:
        entities: The positions of the entities in the simulator.
        names: One name for each entity, unique within its kind.
        nominal_rows: (worlds or 1, entities, width) nominal values of all components, selected or not.
        single: Whether the index addressed a single entity. The user's values then have no entity axis.
        kept: For each addressed entity, whether it can be shifted and is therefore in `entities`.
        warnings: Warnings about the addressed entities that were left out.
        handle: Any other data that the backend needs to find these numbers again.
        groups: The name of each entity's body (key "body") and joint (key "joint"), if they are known.
    """

    parameter: Parameter
    entities: Ints
    names: tuple[str, ...]
    components: Ints
    nominal_rows: Floats
    single: bool
    kept: Bools
    warnings: tuple[ShiftWarning, ...] = ()
    handle: Any = None
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of entities and of components."""
        return len(self.entities), len(self.components)

    @cached_property
    def nominal(self) -> Floats:
        """The nominal values. The world axis has length 1 where all worlds agree."""
        return self.nominal_rows[..., self.components]

    def nominal_in(self, worlds: Ints) -> Floats:
        """Return the nominal values in a shape that broadcasts against values for `worlds`."""
        return self.nominal if len(self.nominal) == 1 else self.nominal[worlds]

    def fit(self, value: Any, field: str) -> Floats:
        """Reshape a user's number or list to (1, entities or 1, components or 1)."""
        try:
            array = np.array(value, dtype=np.float64)
        except (TypeError, ValueError):
            raise ShiftError(f"{field}: expected a number or a list of numbers, got {value!r}") from None
        entities, components = self.shape
        if array.size == 1:
            return array.reshape(1, 1, 1)
        if array.shape == (components,):
            return array.reshape(1, 1, components)
        if array.shape == (entities, 1):
            return array[None]
        if array.shape in ((len(self.kept),), (len(self.kept), components)):
            array = array[self.kept]
        if array.shape in ((entities,), (entities, components)):
            return array.reshape(1, entities, components if array.ndim == 2 else 1)
        accepted = ["one number"]
        accepted += [f"{components} (one per component)"] if components > 1 else []
        accepted += [f"{len(self.kept)} (one per {self.parameter.kind})"] if len(self.kept) > 1 else []
        raise ShiftError(f"{field}: got values of shape {array.shape}; give {' or '.join(accepted)}")

    def present(self, values: Floats) -> Floats:
        """Drop the entity and component axes that the user did not ask for."""
        if len(self.components) == 1:
            values = values[..., 0]
        return values[:, 0] if self.single else values


class Write(NamedTuple):
    """Values for a selection."""

    selection: Selection
    values: Floats


class Prepared(Protocol):
    """Writes that a backend has computed in advance, one for each row."""

    def write(self, worlds: Ints, rows: Ints) -> bool:
        """Write each world's row. If the rows are out of date, change nothing and return `False`."""

    def is_intact(self, worlds: Ints) -> bool:
        """Whether the simulator still has what was last written."""

    def last_written(self, worlds: Ints, selection: Selection) -> Floats:
        """Return the values that a selection had directly after the last write."""


class ValueRange(NamedTuple):
    """The least and greatest values that a shift gives a selection, each (entities, components)."""

    selection: Selection
    low: Floats
    high: Floats

    @property
    def changed(self) -> Bools:
        """Where the values can differ from the nominal ones."""
        return (self.low != self.selection.nominal) | (self.high != self.selection.nominal)

    @property
    def changed_rows(self) -> Bools:
        """For each entity, whether any of its values can differ from the nominal ones."""
        return np.asarray(self.changed.any(axis=(0, 2)))
