"""How one parameter is read from a Newton model's arrays, and which scatter maps write it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from simshift.backends.exclusions import Exclusion
from simshift.backends.newton.store import MOMENTS, SCALE, Store
from simshift.backends.warp.scatter import ScatterMap
from simshift.core.arrays import Bools, Floats, Ints

# Reads an array by name, as (rows, columns).
Tables = Callable[[str], np.ndarray]
# Yields the rows that a parameter does not apply to, with the reason. If a row has several reasons, the first is used.
Rule = Callable[[Store], Iterator[tuple[Bools, Exclusion]]]


def copy_map(store: Store, array: str, rows: Ints, columns: Ints, cells: Ints) -> ScatterMap:
    """Return a map that copies values to (worlds, entities) rows. `cells` broadcasts against (entities, columns)."""
    table = store.nominal[array]
    offsets = (rows[..., None] * table.shape[1] + columns).reshape(len(rows), -1)
    cells = np.broadcast_to(cells, (rows.shape[1], len(columns))).ravel()
    return ScatterMap(array, offsets, cells, table.ravel()[offsets].astype(np.float64))


def in_proportion(scatter: ScatterMap, nominal_values: Floats, power: int) -> ScatterMap:
    """Return a map that writes `scatter.nominal * (value / nominal value) ** power`.

    `nominal_values` is (worlds, cells). Where a nominal value is 0, the number stays nominal.
    """
    reference = nominal_values[:, scatter.cells]
    fixed = reference == 0
    slope = np.where(fixed, 0.0, scatter.nominal / np.where(fixed, 1.0, reference) ** power)
    return scatter._replace(intercept=np.where(fixed, scatter.nominal, 0.0), slope=slope, power=power)


def _scalar_cells(rows: Ints) -> Ints:
    """The cells of a parameter with one number for each entity."""
    return np.arange(rows.shape[1])[:, None]


@dataclass(frozen=True)
class Binding:
    """A parameter that is stored in some columns of one array. Subclasses handle the other cases.

    Attributes:
        also: The other arrays that the parameter writes.
    """

    array: str
    rule: Rule | None = None
    also: tuple[str, ...] = ()

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        """Return (worlds, entities, at least the parameter's width) values."""
        return tables(self.array)[rows]

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        """Return the scatter maps for (worlds, entities, components) values."""
        cells = np.arange(rows.shape[1] * len(components)).reshape(-1, len(components))
        return [copy_map(store, self.array, rows, components, cells)]


class Gravity(Binding):
    """A world's gravity or slope. In a model that was built without worlds, the bodies use the last row."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        last = np.full((1, 1), len(store.nominal[self.array]) - 1)
        return super().scatter_maps(store, rows, components) + super().scatter_maps(store, last, components) * (
            len(rows) == 1
        )


class AtCoordinate(Binding):
    """A parameter that is addressed by dof but stored by coordinate."""

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        return super().get(store, tables, store.layout.coordinate_of_dof[rows])

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        return super().scatter_maps(store, store.layout.coordinate_of_dof[rows], components)


@dataclass(frozen=True)
class Mass(Binding):
    """Mass or inverse mass, chosen by `array`. A write updates both, and the inertia if `MOMENTS` is in `also`."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        sign = 1 if self.array == "body_mass" else -1
        maps = [
            copy_map(store, array, rows, components, _scalar_cells(rows))._replace(power=power * sign)
            for array, power in (("body_mass", 1), ("body_inv_mass", -1))
        ]
        # A user can fix a body in place by setting its inverse mass to 0. A shift of the mass keeps that body fixed.
        if sign == 1:
            maps[1] = maps[1]._replace(slope=np.where((maps[1].nominal == 0) & (maps[0].nominal > 0), 0.0, 1.0))
        if MOMENTS in self.also:
            moments = copy_map(store, MOMENTS, rows, np.arange(3), _scalar_cells(rows))._replace(
                sized_by=rows.repeat(3, axis=1)
            )
            maps.append(in_proportion(moments, store.nominal[self.array][rows, 0].astype(np.float64), sign))
        return maps


class Friction(Binding):
    """Sliding, spinning and rolling friction, each in its own array."""

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        return np.concatenate([tables(array)[rows] for array in (self.array, *self.also)], axis=-1)

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        arrays, count = (self.array, *self.also), len(components)
        return [
            copy_map(store, arrays[component], rows, np.arange(1), _scalar_cells(rows) * count + place)
            for place, component in enumerate(components)
        ]


@dataclass(frozen=True)
class DriveOrPassive(Binding):
    """The drive's gain (`array`) where its nominal value is not 0, and the passive joint's gain (`also`) elsewhere."""

    def _driven(self, store: Store, rows: Ints) -> Bools:
        return (store.nominal[self.array][rows, 0] != 0).any(axis=0)

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        return np.where(self._driven(store, rows)[:, None], tables(self.array)[rows], tables(self.also[0])[rows])

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        driven = self._driven(store, rows)
        return [
            copy_map(store, array, rows[:, which], components, _scalar_cells(rows)[which])
            for array, which in ((self.array, driven), (self.also[0], ~driven))
        ]


class Strength(Binding):
    """A factor on the nominal values of the arrays in `also`: a drive's gains and its force limit."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        maps = [copy_map(store, array, rows, components, _scalar_cells(rows)) for array in (self.array, *self.also)]
        return [in_proportion(scatter, np.ones((1, rows.shape[1])), 1) for scatter in maps]


class BodyScale(Binding):
    """The size of a subtree, at constant density. If addressed subtrees are nested, a body uses the nearest root."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        layout = store.layout
        # For each body, the addressed entity that sets its size. The extra last entry is for the world body.
        roots = np.full(len(layout.parents) + 1, -1)
        roots[rows] = np.arange(rows.shape[1])
        while (inherits := (roots[:-1] < 0) & (roots[layout.parents] >= 0)).any():
            roots[:-1][inherits] = roots[layout.parents[inherits]]
        bodies, shapes = np.arange(len(layout.parents)), layout.ints("shape_body")
        maps = []
        for array, owners, width, power in (
            (SCALE, bodies, 1, 1),
            ("body_mass", bodies, 1, 3),
            ("body_inv_mass", bodies, 1, -3),
            (MOMENTS, bodies, 3, 5),
            ("body_com", bodies, 3, 1),
            ("shape_transform", shapes, 3, 1),
            ("shape_scale", shapes, 3, 1),
            ("joint_X_c", layout.ints("joint_child"), 3, 1),
            ("joint_X_p", layout.ints("joint_parent"), 3, 1),
        ):
            scaled: Ints = (roots[owners] >= 0).nonzero()[0]
            scaled = scaled[np.argsort(layout.worlds("body")[owners[scaled]], kind="stable")].reshape(len(rows), -1)
            scatter = copy_map(store, array, scaled, np.arange(width), roots[owners[scaled[0]]][:, None])
            maps.append(in_proportion(scatter, np.ones((1, rows.shape[1])), power))
        return maps
