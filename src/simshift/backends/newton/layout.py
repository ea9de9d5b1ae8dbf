"""Which rows of a Newton model's flat arrays belong to which world, and the names of those rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import newton
import numpy as np

from simshift.backends.warp.arrays import downloaded
from simshift.backends.warp.disturbances import StateLayout
from simshift.core.arrays import Bools, Ints
from simshift.spec.addressing import Match, Owners, distinct, match_entities
from simshift.spec.errors import ShiftError, UnsupportedError, unknown

_TYPES = newton.JointType
_FLOATING = (int(_TYPES.FREE), int(_TYPES.DISTANCE))
_SCALAR = (int(_TYPES.PRISMATIC), int(_TYPES.REVOLUTE), int(_TYPES.D6))


@dataclass(frozen=True)
class Found:
    """The entities that an index addresses.

    Attributes:
        match: Their positions in world 0.
        names: A distinct name for every position of that world.
        rows: (worlds, entities) rows in the model's arrays.
    """

    match: Match
    names: list[str]
    rows: Ints


@dataclass(frozen=True)
class _WorldGroup:
    """Worlds whose entities of one kind have the same names.

    Attributes:
        members: The (worlds, entities) rows of the entities in the model's arrays.
        distinct_names: Like `names`, but with a position added where a name is empty or occurs more than once.
        dofs_of_joint: The positions of each joint's dofs by the joint's name, for the kinds that are dofs.
    """

    worlds: Ints
    members: Ints
    names: list[str]
    distinct_names: list[str]
    owners: Owners
    dofs_of_joint: dict[str, list[int]]

    @cached_property
    def name_of_row(self) -> dict[int, str]:
        """The distinct name of each row of the first world."""
        return dict(zip(self.members[0].tolist(), self.distinct_names, strict=True))

    def spelled_out(self, index: Any) -> Any:
        """Replace a joint's name in `index` by the positions of its dofs, if the dofs have different names."""
        items = index if isinstance(index, list) else [index]
        is_joint = [isinstance(item, str) and item in self.dofs_of_joint and item not in self.names for item in items]
        if not any(is_joint):
            return index
        spelled = [self.dofs_of_joint[item] if joint else [item] for item, joint in zip(items, is_joint, strict=True)]
        flat = [position for positions in spelled for position in positions]
        return flat if isinstance(index, list) or len(flat) > 1 else flat[0]


class Layout:
    """A model's structure, on the host.

    An entity that belongs to no world counts as part of every world. It comes after that world's own entities.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.num_worlds = max(1, model.world_count)
        self.joint_of_dof = np.repeat(np.arange(model.joint_count), np.diff(self.ints("joint_qd_start")))
        self.axis_of_dof = np.arange(model.joint_dof_count) - self.ints("joint_qd_start")[self.joint_of_dof]
        in_tree = (self.ints("joint_articulation") >= 0).nonzero()[0]
        self.joint_of_body = np.full(model.body_count, -1)
        self.joint_of_body[self.ints("joint_child")[in_tree]] = in_tree
        self.parents = np.append(self.ints("joint_parent"), -1)[self.joint_of_body]
        self._kinds: dict[str, list[_WorldGroup]] = {}

    def ints(self, name: str) -> Ints:
        """Return one of the model's integer arrays."""
        array = getattr(self.model, name)
        return np.zeros(0, dtype=np.intp) if array is None else downloaded(array).astype(np.intp)

    def worlds(self, name: str) -> Ints:
        """Return the world of each body, shape, joint or articulation.

        An entity that all worlds share has -1. In a model with only one world, it has 0.
        """
        return np.maximum(self.ints(f"{name}_world"), 0 if self.num_worlds == 1 else -1)

    def world_of(self, kind: str) -> Ints:
        """Like `worlds`, but `kind` is a kind of entity in the vocabulary, such as "geom" or "dof"."""
        if kind == "world":
            return np.arange(self.num_worlds)
        if kind in ("body", "geom"):
            return self.worlds("body" if kind == "body" else "shape")
        return self.worlds("joint")[self.joint_of_dof]

    def body_of(self, kind: str) -> Ints:
        """Return the body of each row of a kind, or -1."""
        if kind == "world":
            return np.full(self.num_worlds, -1)
        if kind in ("body", "geom"):
            return np.arange(self.model.body_count) if kind == "body" else self.ints("shape_body")
        return self.ints("joint_child")[self.joint_of_dof]

    @cached_property
    def floating_dofs(self) -> Bools:
        """Which dofs belong to a floating base."""
        return np.isin(self.ints("joint_type"), _FLOATING)[self.joint_of_dof]

    @cached_property
    def scalar_dofs(self) -> Bools:
        """Which dofs are a hinge or a slide, with a coordinate of their own."""
        return np.isin(self.ints("joint_type"), _SCALAR)[self.joint_of_dof]

    @cached_property
    def coordinate_of_dof(self) -> Ints:
        """The coordinate of each scalar dof."""
        return self.ints("joint_q_start")[self.joint_of_dof] + self.axis_of_dof

    @cached_property
    def colliding_shapes(self) -> Bools:
        """Which shapes take part in contacts."""
        return self.ints("shape_flags") & int(newton.ShapeFlags.COLLIDE_SHAPES) != 0

    @cached_property
    def moving_bodies(self) -> Bools:
        """Which bodies a joint can move. The extra last entry is for the world body, so -1 is a valid position."""
        moving = np.append(np.append(np.diff(self.ints("joint_qd_start")), 1)[self.joint_of_body] > 0, False)
        while (spread := ~moving[:-1] & moving[self.parents]).any():
            moving[:-1] |= spread
        return moving

    def find(self, kind: str, index: Any) -> Found:
        """Resolve an index in every world. It must match the same number of entities in each world."""
        found = None
        for group in self._world_groups(kind):
            match = match_entities(group.spelled_out(index), group.names, kind, group.owners)
            if found is None:
                shape = (self.num_worlds, len(match.positions))
                found = Found(match, group.distinct_names, np.zeros(shape, dtype=np.intp))
            rows = found.rows
            if len(match.positions) != rows.shape[1]:
                raise UnsupportedError(
                    f"index: {index!r} addresses {rows.shape[1]} in world 0 but {len(match.positions)} in world "
                    f"{group.worlds[0]}; address the same number of entities in each world"
                )
            rows[group.worlds] = group.members[:, match.positions]
        assert found is not None
        return found

    def _world_groups(self, kind: str) -> list[_WorldGroup]:
        """Group the worlds by their entities' names. The result is cached for each kind."""
        if kind not in self._kinds:
            names, owner = np.array(self._names(kind), dtype=object), self.world_of(kind)
            listed = self._listed(kind).nonzero()[0]
            listed = listed[np.argsort(owner[listed], kind="stable")]
            shared, *rows_per_world = np.split(listed, np.searchsorted(owner[listed], np.arange(self.num_worlds)))
            groups: dict[tuple[str, ...], dict[int, Ints]] = {}
            for world, rows in enumerate(rows_per_world):
                rows = np.concatenate([rows, shared])
                groups.setdefault(tuple(names[rows]), {})[world] = rows
            self._kinds[kind] = [self._world_group(kind, list(key), group) for key, group in groups.items()]
        return self._kinds[kind]

    def _world_group(self, kind: str, names: list[str], rows_by_world: dict[int, Ints]) -> _WorldGroup:
        worlds, members = np.array(list(rows_by_world)), np.array(list(rows_by_world.values()))
        dofs_of_joint: dict[str, list[int]] = {}
        for position, joint in enumerate(self.joint_of_dof[members[0]] if kind in ("dof", "joint", "actuator") else ()):
            dofs_of_joint.setdefault(_short_name(self.model.joint_label[joint]), []).append(position)
        return _WorldGroup(worlds, members, names, distinct(names), self._owners(kind, members[0]), dofs_of_joint)

    def _listed(self, kind: str) -> Bools:
        if kind == "geom":
            return self.ints("shape_flags") & int(newton.ShapeFlags.SITE) == 0
        if kind == "joint":
            return self.scalar_dofs | (self.axis_of_dof == 0)
        return self.scalar_dofs if kind == "actuator" else np.ones(len(self.world_of(kind)), dtype=bool)

    def _names(self, kind: str) -> list[str]:
        if kind == "world":
            return ["world"] * self.num_worlds
        if kind in ("body", "geom"):
            return [
                _short_name(label) for label in (self.model.body_label if kind == "body" else self.model.shape_label)
            ]
        counts = self.ints("joint_dof_dim").reshape(-1, 2).tolist()
        joints = zip(self.model.joint_label, self.ints("joint_type").tolist(), counts, strict=True)
        names = [name for label, joint_type, count in joints for name in _dof_names(label, joint_type, *count)]
        if kind == "actuator":
            for dof, label in self._actuator_labels():
                names[dof] = label
        return names

    def _actuator_labels(self) -> list[tuple[int, str]]:
        """The dofs that an MJCF's named actuators drive."""
        imported = getattr(self.model, "mujoco", None)
        labels = getattr(imported, "actuator_label", None)
        if not labels:
            return []
        dofs = imported.actuator_trnid.numpy()[:, 0]  # type: ignore[union-attr]
        on_joint = imported.actuator_trntype.numpy() == 0  # type: ignore[union-attr]
        worlds = imported.actuator_world.numpy()  # type: ignore[union-attr]
        # The importer may number dofs within a world or across all worlds. This gives the dof's row in both cases.
        starts = self.ints("joint_dof_world_start")[np.maximum(worlds, 0)]
        rows = np.where(dofs < starts, dofs + starts, dofs)
        return [(row, _short_name(label)) for row, label, is_joint in zip(rows, labels, on_joint) if label and is_joint]  # noqa: B905

    def _owners(self, kind: str, rows: Ints) -> Owners:
        world = self.world_of(kind)[rows[0]] if len(rows) else 0
        bodies = np.isin(self.worlds("body"), (world, -1)).nonzero()[0]
        position = np.full(self.model.body_count + 1, -1)
        position[bodies] = np.arange(len(bodies))

        def members(name: str) -> list[int]:
            if name == "free":
                return [] if kind in ("body", "geom") else self.floating_dofs[rows].nonzero()[0].tolist()
            if name == "root":
                return (self.body_of(kind)[rows] == bodies[self.moving_bodies[bodies]][:1]).nonzero()[0].tolist()
            if name == "inferred":
                raise UnsupportedError("index: a Newton model does not tell which inertias were inferred from shapes")
            raise ShiftError(f"index: {unknown('class', name, ['free', 'root'])}")

        names = [_short_name(self.model.body_label[body]) for body in bodies]
        return Owners(
            position[self.body_of(kind)[rows]].tolist(), names, position[self.parents[bodies]].tolist(), members
        )

    def groups(self, kind: str, rows: Ints) -> dict[str, tuple[str, ...]]:
        """Return the names of the bodies and joints that some rows of world 0 belong to."""
        if kind == "world":
            return {}
        name_of = self._world_groups("body")[0].name_of_row
        groups = {"body": tuple(name_of.get(body, "world") for body in self.body_of(kind)[rows].tolist())}
        if kind in ("dof", "joint"):
            name_of = self._world_groups("joint")[0].name_of_row
            firsts = np.where(self.scalar_dofs[rows], rows, rows - self.axis_of_dof[rows])
            groups["joint"] = tuple(name_of[dof] for dof in firsts.tolist())
        return groups

    def state(self) -> StateLayout:
        """Return where each world's coordinates and dofs are in the state arrays."""
        owner, types = self.worlds("joint"), self.ints("joint_type")
        firsts = self.ints("joint_q_start")[:-1] + 3 * np.isin(types, _FLOATING)
        turning = np.isin(types, (*_FLOATING, int(_TYPES.BALL))) & (owner >= 0)
        if self.num_worlds == 1:
            coordinates, dofs = np.array([0, self.model.joint_coord_count]), np.array([0, self.model.joint_dof_count])
        else:
            coordinates, dofs = (self.ints(f"joint_{part}_world_start")[:-1] for part in ("coord", "dof"))
        return StateLayout(coordinates, dofs, np.stack([owner, firsts], axis=-1)[turning], self.model.body_count)


def _short_name(label: str | None) -> str:
    return (label or "").rpartition("/")[2]


def _dof_names(label: str, joint_type: int, slides: int, hinges: int) -> list[str]:
    """Return a name for each dof of a joint.

    Newton's MJCF importer merges all joints of a body into one, and joins their names with underscores.
    """
    name, count = _short_name(label), slides + hinges
    words = name.split("_")
    # The importer puts slides before hinges but does not reorder the names. So a joint with both cannot be split.
    if joint_type != _TYPES.D6 or "/worldbody/" not in label or (slides and hinges) or not count or len(words) % count:
        return [name] * count
    words_per_name = len(words) // count
    return ["_".join(words[start : start + words_per_name]) for start in range(0, len(words), words_per_name)]
