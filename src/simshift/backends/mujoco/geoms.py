"""Bindings for a geom's pose and colour. The compiled fields can differ from the values that a user means."""

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.edit import Edit, Tables
from simshift.backends.mujoco.entities import per_model
from simshift.backends.mujoco.inertia import rotation_matrices
from simshift.backends.mujoco.linked import Orientation
from simshift.backends.mujoco.rotations import CONJUGATE, product
from simshift.core.arrays import Bools, Floats, Ints

# MuJoCo's default colour. A geom with exactly this value shows its material's colour.
NO_COLOUR = (0.5, 0.5, 0.5, 1.0)
_MESHES = (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_SDF))
MESH_FIELDS = ("geom_dataid", "geom_pos", "geom_quat", "geom_size", "geom_aabb", "geom_rbound")
# Smaller numbers are treated as the rounding error of a declared 0.
_ROUNDING = 1e-14


def _is_mesh(model: mujoco.MjModel, geoms: Ints) -> Bools:
    shapes = model.geom_type[geoms]
    return (shapes == _MESHES[0]) | (shapes == _MESHES[1])


def _mesh_ids(tables: Tables, meshes: Ints) -> Ints:
    return tables("geom_dataid")[:, meshes, 0]


def with_meshes(model: mujoco.MjModel, fields: dict[str, np.ndarray], ids: Ints) -> dict[str, np.ndarray]:
    """Return the fields that give the geoms (worlds, geoms, 1) other meshes, in the poses that the MJCF declares."""
    is_changed = ids != fields["geom_dataid"]
    geoms, old = np.flatnonzero(is_changed.any(axis=(0, 2))), fields.__getitem__
    new = {name: ids if name == "geom_dataid" else fields[name].copy() for name in MESH_FIELDS}
    if len(geoms):
        quaternions = product(_declared_orientations(model, old, geoms), model.mesh_quat[ids[:, geoms, 0]])
        new["geom_quat"][:, geoms] = np.where(is_changed[:, geoms], quaternions, old("geom_quat")[:, geoms])
        positions = _declared_positions(model, old, geoms) + _mesh_centres(model, new.__getitem__, geoms)
        new["geom_pos"][:, geoms] = np.where(is_changed[:, geoms], positions, old("geom_pos")[:, geoms])
    # `mj_setConst` takes a mesh's bounds as they are.
    for mesh in np.unique(ids[is_changed]).tolist():
        users, (low, high) = (is_changed & (ids == mesh))[..., 0], _corners(model, mesh)
        new["geom_size"][users], new["geom_aabb"][users] = np.maximum(-low, high), np.append(high + low, high - low) / 2
        new["geom_rbound"][users] = np.linalg.norm(np.maximum(-low, high))
    return new


@per_model
def _corners(model: mujoco.MjModel, mesh: int) -> tuple[Floats, Floats]:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(np.float64)
    return vertices.min(axis=0), vertices.max(axis=0)


def _cleaned(values: Floats) -> Floats:
    return np.where(np.abs(values) < _ROUNDING, 0.0, values)


def _declared_orientations(model: mujoco.MjModel, tables: Tables, meshes: Ints) -> Floats:
    return _cleaned(product(tables("geom_quat")[:, meshes], model.mesh_quat[_mesh_ids(tables, meshes)] * CONJUGATE))


def _mesh_centres(model: mujoco.MjModel, tables: Tables, meshes: Ints) -> Floats:
    """Return the offset of each mesh's centre from its geom's declared position, in the body's frame."""
    axes = rotation_matrices(_declared_orientations(model, tables, meshes))
    return (axes @ model.mesh_pos[_mesh_ids(tables, meshes), :, None])[..., 0]


def _declared_positions(model: mujoco.MjModel, tables: Tables, meshes: Ints) -> Floats:
    return _cleaned(tables("geom_pos")[:, meshes] - _mesh_centres(model, tables, meshes))


def _positions_so_far(edit: Edit, meshes: Ints) -> Floats:
    """Return the meshes' declared positions, without the rounding that earlier writes have left in the model."""
    nominal, live = (_declared_positions(edit.model, tables, meshes) for tables in (edit.nominal, edit.current))
    positions = np.where(np.abs(live - nominal) < _ROUNDING, nominal, live)
    written = edit.notes.get("mesh positions")
    return positions if written is None else np.where(np.isnan(written[:, meshes]), positions, written[:, meshes])


def _compiled_positions(edit: Edit, meshes: Ints, declared: Floats) -> Floats:
    """Return `geom_pos` for the declared positions.

    It is computed as a change from the nominal value, so nominal positions give exactly the nominal `geom_pos`.
    """
    model = edit.model
    turned = _mesh_centres(model, edit.current, meshes) - _mesh_centres(model, edit.nominal, meshes)
    return edit.nominal("geom_pos")[:, meshes] + (declared - _declared_positions(model, edit.nominal, meshes)) + turned


class GeomPosition(Binding):
    """A geom's `pos` as the MJCF gives it. For a mesh, the compiled field also holds the offset of its centre."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        positions, is_mesh = super().get(model, tables, entities), _is_mesh(model, entities)
        if is_mesh.any():
            declared = _declared_positions(model, tables, entities[is_mesh])
            positions = np.broadcast_to(positions, (len(declared), *positions.shape[1:])).copy()
            positions[:, is_mesh] = declared
        return positions

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        is_mesh = _is_mesh(edit.model, entities)
        super().put(edit, entities[~is_mesh], components, values[:, ~is_mesh])
        if is_mesh.any():
            meshes = entities[is_mesh]
            declared = _positions_so_far(edit, meshes)
            declared[..., components] = values[:, is_mesh]
            written = edit.notes.setdefault("mesh positions", np.full_like(edit.current(self.field), np.nan))
            written[:, meshes[:, None], components] = values[:, is_mesh]
            super().put(edit, meshes, components, _compiled_positions(edit, meshes, declared)[..., components])


class GeomOrientation(Orientation):
    """A geom's `quat` as the MJCF gives it. For a mesh, the compiled field also holds its principal axes."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        quaternions, is_mesh = super().get(model, tables, entities), _is_mesh(model, entities)
        if is_mesh.any():
            quaternions[:, is_mesh] = _declared_orientations(model, tables, entities[is_mesh])
        return quaternions

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        model, is_mesh = edit.model, _is_mesh(edit.model, entities)
        super().put(edit, entities[~is_mesh], components, values[:, ~is_mesh])
        if is_mesh.any():
            meshes = entities[is_mesh]
            positions, nominal = _positions_so_far(edit, meshes), _declared_orientations(model, edit.nominal, meshes)
            declared = self.completed(nominal, components, values[:, is_mesh])
            compiled = product(declared, model.mesh_quat[_mesh_ids(edit.nominal, meshes)])
            is_nominal = (declared == nominal).all(axis=-1, keepdims=True)
            edit.set(self.field, meshes, np.where(is_nominal, edit.nominal(self.field)[:, meshes], compiled))
            # The mesh turns about the geom's declared origin, so its centre moves.
            edit.follow("geom_pos", meshes, _compiled_positions(edit, meshes, positions))


class GeomColour(Binding):
    """The colour in which a geom is drawn. It is the material's colour if the geom has no colour itself."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        geom_rgba, materials = tables(self.field)[:, entities], model.geom_matid[entities]
        inherits = ((materials >= 0) & (geom_rgba == NO_COLOUR).all(axis=-1))[..., None]
        return np.where(inherits, tables("mat_rgba")[:, materials], geom_rgba) if inherits.any() else geom_rgba

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        has_material = edit.model.geom_matid[entities] >= 0
        super().put(edit, entities[~has_material], components, values[:, ~has_material])
        if has_material.any():
            geoms = entities[has_material]
            geom_rgba, nominal = edit.current(self.field)[:, geoms], self.get(edit.model, edit.nominal, geoms)
            colours = np.where((geom_rgba == NO_COLOUR).all(axis=-1, keepdims=True), nominal, geom_rgba)
            colours[..., components] = values[:, has_material]
            is_nominal = (colours == nominal).all(axis=-1, keepdims=True)
            # Change the default grey very slightly. With exactly that grey, the geom would show its material's colour.
            colours[(colours == NO_COLOUR).all(axis=-1), 0] += np.finfo(np.float32).eps
            colours = np.where(is_nominal, edit.nominal(self.field)[:, geoms], colours)
            edit.follow(self.field, geoms, colours)
            edit.set(self.field, geoms, colours[..., components], components)
