"""How one parameter is read from and written to a model's fields."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.exclusions import Exclusion as Exclusion
from simshift.backends.mujoco import versions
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
        named: For each selected entity, whether the index names it directly or by class, not by a glob or `all`.
        fixed_damping: For each actuator of the model, whether another shift or a manual edit sets its velocity gain.
        moves_keyframes: Whether each world has separate keyframes, which can be updated when a body is moved.
        is_single_precision: Whether the simulator computes in single precision.
    """

    named: Bools
    conventions: Conventions
    fixed_damping: Bools
    moves_keyframes: bool
    is_single_precision: bool = False


@dataclass(frozen=True)
class Binding:
    """A parameter that is stored in some columns of one field. Subclasses handle all other parameters.

    Attributes:
        column: The column that holds the parameter's first component.
        rule: Returns an `Exclusion` for an entity to which the parameter does not apply.
        rows: The model array that gives each entity's row in the field. By default, the row is the entity's id.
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
        """Compute the data that the binding keeps in the record. This is called before the binding is used."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        """Return (worlds, entities, columns) values. There may be more columns than the parameter has components."""
        return tables(self.field)[:, self._rows(model, entities), self.column :]

    def get_nominal(self, model: mujoco.MjModel, record: Record, entities: Ints) -> np.ndarray:
        """Return the nominal values, in the same shape as `get`."""
        return self.get(model, record.nominal.__getitem__, entities)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        """Add (worlds, entities, components) values to the edit."""
        edit.set(self.field, self._rows(edit.model, entities), values, components + self.column)

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        """After `put`, add to the edit the other numbers that the compiler would derive from the new values."""

    def stage(self, edit: Edit, selection: Selection, values: Floats) -> None:
        """Add a selection's (worlds, entities, components) values to the edit, and the numbers derived from them."""
        self.put(edit, selection.entities, selection.components, values)
        self.follow(edit, selection.entities, selection.handle)

    def _rows(self, model: mujoco.MjModel, entities: Ints) -> Ints:
        return entities if self.rows is None else versions.read(model, self.rows)[entities]


@dataclass(frozen=True)
class VirtualBinding(Binding):
    """A parameter for which MuJoCo has no field. The record stores its values under the name `field`."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.also


def in_proportion(follower: np.ndarray, new: Floats, old: np.ndarray, otherwise: np.ndarray) -> Floats:
    """Scale `follower` by `new / old`, or return `otherwise` where `old` is 0.

    Where `new` equals `old`, the scaling is exact.
    """
    scaled = follower * (new / np.where(old == 0, 1.0, old))
    # `old * (new / old)` may have a rounding error. A follower that equals `old` must become exactly `new`.
    return np.where(old == 0, otherwise, np.where(follower == old, new, np.where(follower == -old, -new, scaled)))
