"""One scene's bodies, shapes and joints, with their names and nominal values."""

from typing import Any

import numpy as np

from simshift.backends.attachments import attachments
from simshift.backends.physx import materials
from simshift.backends.physx.table import FIELDS
from simshift.core.arrays import Floats, Ints
from simshift.spec.addressing import distinct
from simshift.spec.errors import ShiftError, import_extra

physx = import_extra("sapien", "physx").physx

_KEPT = "_simshift_catalogue"
# More than single precision moves a joint's frame when the centre of mass changes.
_ROUNDING = 1e-5


def catalogue_of(scene: Any) -> "Catalogue":
    """Return the catalogue that all adapters on a scene share: a new one once entities have come or gone."""
    notes, entities = attachments(scene), scene.entities
    if _KEPT not in notes or notes[_KEPT].entities != entities:
        notes[_KEPT] = Catalogue(scene, entities, notes.get(_KEPT))
    return notes[_KEPT]


def is_link(body: Any) -> bool:
    """Whether a body belongs to an articulation."""
    return isinstance(body, physx.PhysxArticulationLinkComponent)


def is_dynamic(body: Any) -> bool:
    """Whether a body is neither static, nor kinematic, nor welded to the world."""
    if not is_link(body):
        return isinstance(body, physx.PhysxRigidDynamicComponent) and not body.kinematic
    while body is not None and body.joint.type == "fixed":
        body = body.parent
    return body is not None


def _is_same_pose(one: Any, other: Any) -> bool:
    return np.allclose(one.to_transformation_matrix(), other.to_transformation_matrix(), atol=_ROUNDING)


class Catalogue:
    """What shifts can reach in a scene. Parts that an `earlier` catalogue knew keep their nominal values.

    Attributes:
        parts: SAPIEN's objects, by the part names of the table.
        names: What each answers to. Shapes have no names, and take their body's.
        owners: The position of each one's body.
        parents: The position of each body's parent link, or -1.
        nominal: (parts, width) values by field.
    """

    def __init__(self, scene: Any, entities: list[Any], earlier: "Catalogue | None") -> None:
        try:
            system = scene.physx_system
        except RuntimeError:
            system = None
        if not isinstance(system, physx.PhysxCpuSystem):
            raise ShiftError("only PhysX on the CPU is supported; make the scene with sapien.physx.PhysxCpuSystem()")
        self.entities = entities
        bodies = [
            it for entity in entities for it in entity.components if isinstance(it, physx.PhysxRigidBaseComponent)
        ]
        shapes = [(shape, owner) for owner, body in enumerate(bodies) for shape in body.collision_shapes]
        joints = [(body.joint, owner) for owner, body in enumerate(bodies) if is_link(body) and body.joint.dof == 1]
        body_names = [body.entity.name or body.name for body in bodies]
        self.parts = {
            "system": [system],
            "body": bodies,
            "shape": [shape for shape, _ in shapes],
            "joint": [joint for joint, _ in joints],
        }
        self.names = {
            "system": ["world"],
            "body": body_names,
            "shape": [body_names[owner] for _, owner in shapes],
            "joint": [joint.name for joint, _ in joints],
        }
        self.distinct_names = {part: distinct(names) for part, names in self.names.items()}
        self.owners = {
            "body": list(range(len(bodies))),
            "shape": [owner for _, owner in shapes],
            "joint": [owner for _, owner in joints],
        }
        places = {body: position for position, body in enumerate(bodies)}
        self.parents = [places.get(body.parent, -1) if is_link(body) else -1 for body in bodies]
        self.nominal = {field: self._first_values(field, earlier) for field in FIELDS}
        # For each field, the columns that have been written, by part.
        self._written: dict[str, dict[Any, set[int]]] = {}
        for field, columns_of in earlier._written.items() if earlier else ():
            self._written[field] = {it: columns_of[it] for it in self.parts[FIELDS[field].part] if it in columns_of}
        own = earlier.own_materials if earlier else {}
        self.own_materials: dict[Any, Any] = {shape: own.get(shape) or shape.physical_material for shape, _ in shapes}
        materials.ORIGINALS.update(self.own_materials.values())
        frames = earlier.frames if earlier else {}
        self.frames: dict[Any, tuple[Any, Any]] = {
            link: frames.get(link) or (link.joint.pose_in_parent, link.joint.pose_in_child)
            for link in bodies
            if is_link(link) and not link.is_root
        }
        # A material stays in the pool for as long as Python refers to it.
        self._in_use = [shape.physical_material for shape, _ in shapes]
        self._sleepers = [body for body in bodies if (body.is_root if is_link(body) else is_dynamic(body))]

    def _first_values(self, field: str, earlier: "Catalogue | None") -> Floats:
        part, width, get, _ = FIELDS[field]
        known = dict(zip(earlier.parts[part], earlier.nominal[field], strict=True)) if earlier else {}
        rows = [known[it] if it in known else get(it) for it in self.parts[part]]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)

    def read(self, field: str, positions: Ints) -> Floats:
        """Return the (parts, width) values that PhysX uses now."""
        part, width, get, _ = FIELDS[field]
        rows = [get(self.parts[part][position]) for position in positions.tolist()]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)

    def nominal_where_written(self) -> dict[str, Floats]:
        """Return the nominal values of all that has been written, and NaN elsewhere."""
        found = {field: np.full_like(self.nominal[field], np.nan) for field in self._written}
        for field, columns_of in self._written.items():
            for position, it in enumerate(self.parts[FIELDS[field].part]):
                columns = list(columns_of.get(it, ()))
                found[field][position, columns] = self.nominal[field][position, columns]
        return found

    def write(self, field: str, position: int, row: list[float], changed: list[int]) -> None:
        """Give one part single-precision values, of which the columns `changed` are new."""
        part, _, _, setter = FIELDS[field]
        it = self.parts[part][position]
        self._written.setdefault(field, {}).setdefault(it, set()).update(changed)
        links = (
            [link for link in (it, *it.children) if link in self.frames] if field == "centre" and is_link(it) else []
        )
        for link in links:
            now = link.joint.pose_in_parent, link.joint.pose_in_child
            if not all(map(_is_same_pose, now, self.frames[link])):
                # The task has moved the joint since.
                self.frames[link] = now
        if setter is None:
            own = self.own_materials[it]
            material = own if materials.values_of(own) == tuple(row) else materials.pooled(tuple(row))
            it.physical_material = self._in_use[position] = material
        else:
            setter(it, row)
        # PhysX keeps joint frames relative to the centres of mass, and their rounding would add up over resets.
        for link in links:
            link.joint.pose_in_parent, link.joint.pose_in_child = self.frames[link]

    def wake(self) -> None:
        """Wake all bodies. One that sleeps would not notice a new value, its own or a neighbour's."""
        for body in self._sleepers:
            if is_link(body) or not body.kinematic:
                body.wake_up()
