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

_ATTRIBUTE = "_simshift_catalogue"
# Larger than the rounding error that single precision causes in a joint's frame when the centre of mass changes.
_ROUNDING = 1e-5


def catalogue_of(scene: Any) -> "Catalogue":
    """Return the catalogue that all backends on a scene share. It is rebuilt if entities were added or removed."""
    attached, entities = attachments(scene), scene.entities
    if _ATTRIBUTE not in attached or attached[_ATTRIBUTE].entities != entities:
        attached[_ATTRIBUTE] = Catalogue(scene, entities, attached.get(_ATTRIBUTE))
    return attached[_ATTRIBUTE]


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
    """The parts of a scene that shifts can change. Parts that are in the `earlier` catalogue keep their nominals.

    Attributes:
        parts: SAPIEN's objects, by kind of part: "system", "body", "shape" or "joint".
        names: The name of each part. A shape has no name, so it uses the name of its body.
        owners: The position of each part's body.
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
            component
            for entity in entities
            for component in entity.components
            if isinstance(component, physx.PhysxRigidBaseComponent)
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
            self._written[field] = {
                part: columns_of[part] for part in self.parts[FIELDS[field].part] if part in columns_of
            }
        earlier_materials = earlier.own_materials if earlier else {}
        self.own_materials: dict[Any, Any] = {
            shape: earlier_materials.get(shape) or shape.physical_material for shape, _ in shapes
        }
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
        kind, width, get, _ = FIELDS[field]
        known = dict(zip(earlier.parts[kind], earlier.nominal[field], strict=True)) if earlier else {}
        rows = [known[part] if part in known else get(part) for part in self.parts[kind]]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)

    def read(self, field: str, positions: Ints) -> Floats:
        """Return the (parts, width) values that PhysX uses now."""
        part, width, get, _ = FIELDS[field]
        rows = [get(self.parts[part][position]) for position in positions.tolist()]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)

    def nominal_where_written(self) -> dict[str, Floats]:
        """Return the nominal values of the numbers that have been written, and NaN elsewhere."""
        found = {field: np.full_like(self.nominal[field], np.nan) for field in self._written}
        for field, columns_of in self._written.items():
            for position, part in enumerate(self.parts[FIELDS[field].part]):
                columns = list(columns_of.get(part, ()))
                found[field][position, columns] = self.nominal[field][position, columns]
        return found

    def write(self, field: str, position: int, row: list[float], changed: list[int]) -> None:
        """Write a row of single-precision values to one part. `changed` lists the columns that are new."""
        kind, _, _, setter = FIELDS[field]
        part = self.parts[kind][position]
        self._written.setdefault(field, {}).setdefault(part, set()).update(changed)
        links = (
            [link for link in (part, *part.children) if link in self.frames]
            if field == "centre" and is_link(part)
            else []
        )
        for link in links:
            now = link.joint.pose_in_parent, link.joint.pose_in_child
            if not all(map(_is_same_pose, now, self.frames[link])):
                # The task has moved the joint since its frames were saved.
                self.frames[link] = now
        if setter is None:
            original = self.own_materials[part]
            material = original if materials.values_of(original) == tuple(row) else materials.pooled(tuple(row))
            part.physical_material = self._in_use[position] = material
        else:
            setter(part, row)
        # PhysX stores joint frames relative to the centres of mass. Set them again, so rounding errors do not add up.
        for link in links:
            link.joint.pose_in_parent, link.joint.pose_in_child = self.frames[link]

    def wake(self) -> None:
        """Wake all bodies. A sleeping body would not react to a change in its own values or in those of a neighbour."""
        for body in self._sleepers:
            if is_link(body) or not body.kinematic:
                body.wake_up()
