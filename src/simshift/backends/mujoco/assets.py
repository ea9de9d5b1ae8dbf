"""Parameters that choose one of the model's assets: a mesh, a size of a mesh, a material or a texture."""

from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.mujoco.additions import Additions, scaled_mesh_name
from simshift.backends.mujoco.binding import Binding, Exclusion
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import colliding_geoms, entity_names, ids_by_name
from simshift.backends.mujoco.geoms import with_meshes
from simshift.backends.mujoco.modifiers import Fields, Modifier
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError

PERCENT = 0.01


def _check_ids(model: mujoco.MjModel, kind: str, values: Floats) -> None:
    count = len(entity_names(model, kind))
    if (invalid := values[(values != np.rint(values)) | (values >= count)]).size:
        raise ShiftError(
            f"{invalid[0]:g} is not the id of one of the model's {count} {kind} assets. Use the mode 'pick' with names"
        )


@dataclass(frozen=True)
class Surface(Binding):
    """The id of a material or a texture (`kind`)."""

    kind: str = "material"

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return super().get(model, tables, entities)[..., :1]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        _check_ids(edit.model, self.kind, values)
        super().put(edit, entities, components, values)


def mesh_geom(model: mujoco.MjModel, record: Record, geom: int) -> Exclusion | None:
    if model.geom_type[geom] == int(mujoco.mjtGeom.mjGEOM_MESH):
        return None
    return Exclusion("absent", "is not a mesh; 'geom_size_xyz' resizes a primitive shape")


class MeshChoice(Modifier):
    """The id of a geom's mesh."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return model.geom_dataid[:, None].astype(np.float64)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        _check_ids(edit.model, "mesh", values)
        colliding = np.unique(values[:, colliding_geoms(edit.model)[entities]]).astype(np.intp)
        edit.needs.hulls.update(colliding[edit.model.mesh_graphadr[colliding] < 0].tolist())
        super().put(edit, entities, components, values)

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        is_mesh = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))[:, None]
        return with_meshes(model, fields, np.where(is_mesh, values.astype(np.intp), fields["geom_dataid"]))


class MeshScale(Modifier):
    """The size of a geom's mesh. A compiled mesh is fixed, so the model gets a copy for each size."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.ones((model.ngeom, 1))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, np.rint(values / PERCENT) / 100)

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        ids, names = fields["geom_dataid"].copy(), entity_names(model, "mesh")
        known = ids_by_name(model, "mesh")
        for world, geom, _ in np.argwhere(values != 1).tolist():
            name = scaled_mesh_name(names[ids[world, geom, 0]], round(values[world, geom, 0] / PERCENT))
            if name in known:
                ids[world, geom] = known[name]
            else:
                needs.assets[name] = None
        return with_meshes(model, fields, ids)
