"""How one parameter is read from and written to a model's fields."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.exclusions import Exclusion as Exclusion
from simshift.backends.mujoco.conventions import Conventions
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.source import Source
from simshift.backends.selection import Selection
from simshift.core.arrays import Bools, Floats, Ints

Rule = Callable[[mujoco.MjModel, Record, int], Exclusion | None]


@dataclass(frozen=True)
class Details:
    """The `handle` of a selection on a MuJoCo model.

    Attributes:
        named: Which of its entities the index gives one by one or asks for by class, and not by a glob or `all`.
        fixed_damping: For each actuator of the model, whether another shift or an edit by hand gives its velocity gain.
        moves_keyframes: Whether each world has keyframes of its own, which can follow a moved body.
    """

    named: Bools
    conventions: Conventions
    fixed_damping: Bools
    moves_keyframes: bool


@dataclass(frozen=True)
class Binding:
    """A parameter that is some columns of one field. Subclasses handle the rest.

    Attributes:
        column: The column that holds the parameter's first component.
        rule: Finds the entities that the parameter does not suit.
        rows: The model array that gives each entity's row, where that is not its position.
        also: The other fields whose nominal values the binding reads.
    """

    field: str
    column: int = 0
    rule: Rule | None = None
    rows: str | None = None
    also: tuple[str, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The model's fields whose nominal values must be kept."""
        return (self.field, *self.also)

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: Source | None) -> None:
        """Work out, before first use, whatever the binding keeps in the record."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        """Return (worlds, entities, at least the parameter's width) values."""
        return tables(self.field)[:, self._rows(model, entities), self.column :]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        """As `get`, for the nominal values."""
        return self.get(model, record.nominal.__getitem__, entities)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        """Stage (worlds, entities, components) values."""
        edit.set(self.field, self._rows(edit.model, entities), values, components + self.column)

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        """After `put`, stage the other numbers that the compiler derives from the new values."""

    def stage(self, edit: Edit, selection: Selection, values: Floats) -> None:
        """Stage a selection's (worlds, entities, components) values, and whatever follows from them."""
        self.put(edit, selection.entities, selection.components, values)
        self.follow(edit, selection.entities, selection.handle)

    def _rows(self, model: mujoco.MjModel, entities: Ints) -> Ints:
        return entities if self.rows is None else getattr(model, self.rows)[entities]


@dataclass(frozen=True)
class VirtualBinding(Binding):
    """A parameter that MuJoCo keeps no field for. Its values live in the record, under `field`."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.also


def in_proportion(follower: np.ndarray, new: Floats, old: np.ndarray, otherwise: np.ndarray) -> Floats:
    """Scale `follower` by `new / old`; where `old` is 0, take `otherwise`. Equal values change no bit."""
    scaled = follower * (new / np.where(old == 0, 1.0, old))
    # x * (new / x) may round, and the follower that equals its leader must go on equalling it.
    return np.where(old == 0, otherwise, np.where(follower == old, new, np.where(follower == -old, -new, scaled)))
