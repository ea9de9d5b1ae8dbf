"""How one parameter is read from a Newton model's arrays, and which lanes write it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from simshift.backends.exclusions import Exclusion
from simshift.backends.newton.store import MOMENTS, SCALE, Store
from simshift.backends.warp.scatter import ScatterMap
from simshift.core.arrays import Bools, Floats, Ints

# Reads an array by name, as (rows, columns).
Tables = Callable[[str], np.ndarray]
# Gives the rows that a parameter does not suit, with the reason. The first reason that holds counts.
Rule = Callable[[Store], Iterator[tuple[Bools, Exclusion]]]


def lanes_for(store: Store, array: str, rows: Ints, columns: Ints, cells: Ints) -> ScatterMap:
    """Return lanes that copy values to (worlds, entities) rows. `cells` broadcasts against (entities, columns)."""
    table = store.nominal[array]
    offsets = (rows[..., None] * table.shape[1] + columns).reshape(len(rows), -1)
    cells = np.broadcast_to(cells, (rows.shape[1], len(columns))).ravel()
    return ScatterMap(array, offsets, cells, table.ravel()[offsets].astype(np.float64))


def in_proportion(scatter: ScatterMap, nominal_values: Floats, power: int) -> ScatterMap:
    """Have lanes scale their own nominal by a power of the ratio of their value to its (worlds, cells) nominal."""
    reference = nominal_values[:, scatter.cells]
    fixed = reference == 0
    slope = np.where(fixed, 0.0, scatter.nominal / np.where(fixed, 1.0, reference) ** power)
    return scatter._replace(intercept=np.where(fixed, scatter.nominal, 0.0), slope=slope, power=power)


def _each(rows: Ints) -> Ints:
    """The cells of a parameter with one number for each entity."""
    return np.arange(rows.shape[1])[:, None]


@dataclass(frozen=True)
class Binding:
    """A parameter that is some columns of one array. Subclasses handle the rest.

    Attributes:
        also: The other arrays that it writes.
    """

    array: str
    rule: Rule | None = None
    also: tuple[str, ...] = ()

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        """Return (worlds, entities, at least the parameter's width) values."""
        return tables(self.array)[rows]

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        """Return the lanes for (worlds, entities, components) values."""
        cells = np.arange(rows.shape[1] * len(components)).reshape(-1, len(components))
        return [lanes_for(store, self.array, rows, components, cells)]


class Gravity(Binding):
    """A world's gravity. The bodies of a model that was built without worlds feel the last row."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        last = np.full((1, 1), len(store.nominal[self.array]) - 1)
        return super().scatter_maps(store, rows, components) + super().scatter_maps(store, last, components) * (
            len(rows) == 1
        )


class AtCoordinate(Binding):
    """A parameter that is addressed by dof and kept by coordinate."""

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        return super().get(store, tables, store.layout.coordinate_of_dof[rows])

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        return super().scatter_maps(store, store.layout.coordinate_of_dof[rows], components)


@dataclass(frozen=True)
class Mass(Binding):
    """Mass or its inverse, as `array` says. The other follows, and with `MOMENTS` in `also`, so does the inertia."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        sign = 1 if self.array == "body_mass" else -1
        maps = [
            lanes_for(store, array, rows, components, _each(rows))._replace(power=power * sign)
            for array, power in (("body_mass", 1), ("body_inv_mass", -1))
        ]
        # A program pins a body that has a mass by setting its inverse to 0, and a shift of the mass keeps it pinned.
        if sign == 1:
            maps[1] = maps[1]._replace(slope=np.where((maps[1].nominal == 0) & (maps[0].nominal > 0), 0.0, 1.0))
        if MOMENTS in self.also:
            moments = lanes_for(store, MOMENTS, rows, np.arange(3), _each(rows))._replace(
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
            lanes_for(store, arrays[component], rows, np.arange(1), _each(rows) * count + place)
            for place, component in enumerate(components)
        ]


@dataclass(frozen=True)
class DriveOrPassive(Binding):
    """The drive's gain in `array` where that is not 0, and elsewhere the passive joint's, in `also`."""

    def _driven(self, store: Store, rows: Ints) -> Bools:
        return (store.nominal[self.array][rows, 0] != 0).any(axis=0)

    def get(self, store: Store, tables: Tables, rows: Ints) -> np.ndarray:
        return np.where(self._driven(store, rows)[:, None], tables(self.array)[rows], tables(self.also[0])[rows])

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        driven = self._driven(store, rows)
        return [
            lanes_for(store, array, rows[:, which], components, _each(rows)[which])
            for array, which in ((self.array, driven), (self.also[0], ~driven))
        ]


class BodyScale(Binding):
    """The size of a subtree, at equal density. Inside another addressed subtree, the nearer root's size holds."""

    def scatter_maps(self, store: Store, rows: Ints, components: Ints) -> list[ScatterMap]:
        layout = store.layout
        # The addressed entity whose size each body takes; a last entry stands for the world.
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
            due: Ints = (roots[owners] >= 0).nonzero()[0]
            due = due[np.argsort(layout.worlds("body")[owners[due]], kind="stable")].reshape(len(rows), -1)
            own = lanes_for(store, array, due, np.arange(width), roots[owners[due[0]]][:, None])
            maps.append(in_proportion(own, np.ones((1, rows.shape[1])), power))
        return maps
