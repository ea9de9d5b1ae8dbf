"""Bindings for `geom_mass` and `geom_density`. The compiler turns them into body inertias and does not keep them.

A body's pseudo-inertia (see `inertia.py`) is the sum of its geoms' pseudo-inertias, and each term is linear in the
geom's mass. So the masses can be recovered from a compiled model. Changing one of them gives the same body as a new
compilation would.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Exclusion, VirtualBinding
from simshift.backends.mujoco.conventions import has_few_digits
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import geoms_of, moving_bodies
from simshift.backends.mujoco.inertia import (
    body_pseudo_inertia,
    bounded,
    pseudo_inertia,
    rotation_matrices,
    set_inertials,
)
from simshift.backends.mujoco.source import DeclaredMasses, Source
from simshift.core.arrays import Bools, Floats, Ints

# A relative tolerance. It allows for compiled meshes, which store their vertices in single precision.
_TOLERANCE = 1e-5
_MESH_INERTIAS = [
    getattr(mujoco.mjtMeshInertia, f"mjMESH_INERTIA_{way}") for way in ("LEGACY", "CONVEX", "EXACT", "SHELL")
]
_SOLIDS = [
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{shape}")) for shape in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
]
_MESH = int(mujoco.mjtGeom.mjGEOM_MESH)

_EXPLICIT = Exclusion(
    "inert",
    "does not affect its body's inertia, which comes from an <inertial> element; shift the body's "
    "'body_mass_inertia' instead",
)
_ADJUSTED = Exclusion(
    "unknown",
    "belongs to a body whose inertia is not the sum of its geoms' inertias, for example because of the compiler's "
    "'boundmass' or 'boundinertia'; shift the body's 'body_mass_inertia', or pass the MJCF as "
    "MujocoDynamicsAdapter(model, data, source=<its path>)",
)
_AMBIGUOUS = Exclusion(
    "refused",
    "shares its body's mass with other geoms in a way that the compiled model does not reveal; shift the "
    "body's 'body_mass_inertia', or pass the MJCF as MujocoDynamicsAdapter(model, data, source=<its path>)",
)
_STATIC = Exclusion("inert", "belongs to a body that no joint lets move; address a geom of a body that can move")


@dataclass
class _Geoms:
    """Each geom's (4, 4) pseudo-inertia at a density of 1, or the reason why it is unknown."""

    at_unit_density: Floats
    exclusions: dict[int, Exclusion]
    # The least mass and moment of inertia that the compiler gives a body.
    bounds: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def volumes(self) -> Floats:
        volumes = self.at_unit_density[:, 3, 3]
        return np.where(volumes > 0, volumes, 1.0)


def massive_geom(model: mujoco.MjModel, record: Record, geom: int) -> Exclusion | None:
    exclusion = record.derived["geoms"].exclusions.get(geom)
    return exclusion or (None if record.nominal["geom_mass"][0, geom, 0] else Exclusion("unusual", "has no mass"))


@dataclass(frozen=True)
class GeomMass(VirtualBinding):
    """A geom's mass, or with `as_density` its density."""

    as_density: bool = False

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: Source | None) -> None:
        if self.field in record.virtual:
            return
        geoms = _Geoms(np.zeros((model.ngeom, 4, 4)), {})
        densities = np.zeros(model.ngeom)
        declared = source.declared_masses(model) if source else None
        geoms.bounds = declared.bounds if declared else geoms.bounds
        for body in np.unique(model.geom_bodyid):
            body_geoms = geoms_of(model, body)
            found = _recover(model, record, body, body_geoms, declared) if moving_bodies(model)[body] else _STATIC
            if isinstance(found, Exclusion):
                geoms.exclusions.update(dict.fromkeys(body_geoms.tolist(), found))
            else:
                geoms.at_unit_density[body_geoms], densities[body_geoms] = found
        record.derived["geoms"] = geoms
        record.add_virtual(self.field, (densities * geoms.volumes)[:, None], num_worlds)
        record.add_virtual("geom_density", densities[:, None], num_worlds)

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("geom_density" if self.as_density else self.field)[:, entities]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        geoms, owners = edit.record.derived["geoms"], edit.model.geom_bodyid
        written_field, linked_field = ("geom_density", self.field) if self.as_density else (self.field, "geom_density")
        volumes = geoms.volumes[entities, None]
        linked_values = values * volumes if self.as_density else values / volumes
        unchanged = values == edit.nominal(written_field)[:, entities]
        edit.set(written_field, entities, values)
        edit.set(linked_field, entities, np.where(unchanged, edit.nominal(linked_field)[:, entities], linked_values))
        # The geoms of a body have consecutive ids.
        addressed = np.bincount(owners[entities], minlength=edit.model.nbody) > 0
        bodies, siblings = addressed.nonzero()[0], addressed[owners].nonzero()[0]
        firsts = np.searchsorted(owners[siblings], bodies)
        densities = edit.current("geom_density")[:, siblings]
        changed = (densities != edit.nominal("geom_density")[:, siblings])[..., 0]
        matrices = np.add.reduceat(densities[..., None] * geoms.at_unit_density[siblings], firsts, axis=1)
        set_inertials(edit, bodies, matrices, ~np.logical_or.reduceat(changed, firsts, axis=1), geoms.bounds)


def mass_from_geoms(model: mujoco.MjModel, record: Record, source: Source | None) -> Bools:
    """Return a mask of the bodies whose mass comes from their geoms, not from an <inertial> element.

    Without the MJCF, this tests whether the geoms' inertias add up to the body's inertia.
    """
    if source and (explicit := source.explicit_inertials(model)) is not None:
        return ~explicit
    inferred = record.nominal["body_mass"][0, :, 0] == 0
    for body in np.unique(model.geom_bodyid[~inferred[model.geom_bodyid]]):
        inferred[body] = _recover(model, record, body, geoms_of(model, body), None) is not _EXPLICIT
    return inferred


def _recover(
    model: mujoco.MjModel, record: Record, body: int, geoms: Ints, declared: DeclaredMasses | None
) -> tuple[Floats, Floats] | Exclusion:
    """Return the geoms' pseudo-inertias at unit density, and the densities at which they add up to the body."""
    if declared is not None and declared.explicit[body]:
        return _EXPLICIT
    target = body_pseudo_inertia(record.nominal.__getitem__, np.array([body]))[0, 0]
    # Measure lengths in units of the body's extent, so that one tolerance works for all entries of the matrix.
    extent = np.sqrt(np.trace(target[:3, :3]) / target[3, 3]) if target[3, 3] else 0.0
    units = np.array([1.0, 1.0, 1.0, extent or 1.0])
    weights = np.outer(units, units).ravel()
    goal = target.ravel() * weights

    def is_goal(matrix: Floats) -> bool:
        return bool(np.linalg.norm(matrix.ravel() * weights - goal) <= _TOLERANCE * np.linalg.norm(goal))

    known = None if declared is None else (declared.masses[geoms], declared.densities[geoms])
    # The mass in an <inertial> element has few digits because a person typed it, unless the compiler has scaled it.
    verdict = _EXPLICIT if declared is None and has_few_digits(target[3, 3]) else _ADJUSTED
    for shapes in _possible_inertias(model, record, geoms, declared):
        basis = shapes.reshape(-1, 16) * weights
        solved, _, rank, _ = np.linalg.lstsq(basis.T, goal, rcond=_TOLERANCE)
        for densities in _candidates(shapes, solved, rank, known):
            total = densities @ shapes[:, 3, 3]
            # The compiler's 'settotalmass' scales all densities by the same factor.
            scaled = densities * (target[3, 3] / total if total else 0.0)
            summed = np.tensordot(scaled, shapes, 1)
            is_bounded = declared is not None and total and any(declared.bounds)
            if declared and is_bounded and is_goal(bounded(np.tensordot(densities, shapes, 1), declared.bounds)):
                return shapes, densities
            if is_goal(summed):
                # Distribute the rounding error in proportion to mass, so that the geoms add up to the body exactly.
                return shapes + (target - summed) / (target[3, 3] or 1.0) * shapes[:, 3:, 3:], scaled
        if declared is None and rank < np.count_nonzero(shapes[:, 3, 3]) and is_goal(np.tensordot(solved, shapes, 1)):
            verdict = _AMBIGUOUS
    return verdict


def _possible_inertias(
    model: mujoco.MjModel, record: Record, geoms: Ints, declared: DeclaredMasses | None
) -> Iterator[Floats]:
    """Yield the geoms' pseudo-inertias at unit density, once for each method that the compiler may have used."""
    mesh_inertias = _MESH_INERTIAS if (model.geom_type[geoms] == _MESH).any() else _MESH_INERTIAS[:1]
    shells = [declared.shells[geoms]] if declared else [np.full(len(geoms), is_shell) for is_shell in (False, True)]
    for shell_flags, mesh_inertia in product(shells, mesh_inertias):
        yield np.array(
            [_at_unit_density(model, record, *pair, mesh_inertia) for pair in zip(geoms, shell_flags, strict=True)]
        )


def _candidates(shapes: Floats, solved: Floats, rank: int, declared: tuple[Floats, Floats] | None) -> Iterator[Floats]:
    volumes = shapes[:, 3, 3]
    solid = volumes > 0
    if declared is not None:
        masses, densities = declared
        yield np.where(np.isnan(masses), densities, masses / np.where(solid, volumes, 1.0)) * solid
        return
    # Try equal densities only if no two geoms coincide. A visual and a collision geom in the same place may divide
    # their mass in any ratio.
    if len(np.unique(shapes[solid].round(12), axis=0)) == solid.sum():
        yield solid.astype(np.float64)
    if rank == solid.sum():
        yield np.where(solved * volumes > _TOLERANCE * (solved @ volumes), solved, 0.0)


def _at_unit_density(
    model: mujoco.MjModel, record: Record, geom: int, is_shell: bool, mesh_inertia: mujoco.mjtMeshInertia
) -> Floats:
    """Compile one geom alone at a density of 1, and return its pseudo-inertia in its body's frame."""
    shape = int(model.geom_type[geom])
    if shape != _MESH and shape not in _SOLIDS:
        return np.zeros((4, 4))
    spec = mujoco.MjSpec()
    spec_geom = spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom(shape), density=1.0)
    if shape == _MESH:
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        spec.add_mesh(name="mesh", uservert=vertices.ravel(), userface=faces.ravel(), inertia=mesh_inertia)
        spec_geom.meshname, spec_geom.contype, spec_geom.conaffinity = "mesh", 0, 0
    else:
        spec_geom.size = record.nominal["geom_size"][0, geom]
        spec_geom.typeinertia = mujoco.mjtGeomInertia(int(is_shell))
    try:
        body = spec.compile().body(1)
    except ValueError:
        return np.zeros((4, 4))
    pose = np.eye(4)
    pose[:3, :3] = rotation_matrices(record.nominal["geom_quat"][0, geom])
    pose[:3, 3] = record.nominal["geom_pos"][0, geom]
    return pose @ pseudo_inertia(body.mass, body.ipos, body.iquat, body.inertia) @ pose.T
