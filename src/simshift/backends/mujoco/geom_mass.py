"""`geom_mass` and `geom_density`, which the compiler turns into body inertias and then forgets.

A body's pseudo-inertia is the sum of its geoms', each linear in that geom's mass. So the masses can be
recovered from a compiled model, and a change to one gives the body that a recompile would.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Exclusion, VirtualBinding
from simshift.backends.mujoco.conventions import looks_typed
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

# Relative. Compiled meshes keep their vertices in single precision.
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
    "does not give its body's inertia, which comes from an <inertial> element; "
    "shift the body's 'body_mass_inertia' instead",
)
_ADJUSTED = Exclusion(
    "unknown",
    "belongs to a body whose inertia is not the sum of its geoms', as under the compiler's 'boundmass' or "
    "'boundinertia'; shift the body's 'body_mass_inertia', or pass the MJCF as "
    "MujocoDynamicsAdapter(model, data, source=<its path>)",
)
_AMBIGUOUS = Exclusion(
    "refused",
    "shares its body's mass with other geoms in a way that the compiled model does not reveal; shift the "
    "body's 'body_mass_inertia', or pass the MJCF as MujocoDynamicsAdapter(model, data, source=<its path>)",
)
_STATIC = Exclusion("inert", "belongs to a body that no joint lets move; address a geom of one that can")


@dataclass
class _Geoms:
    """What is known of each geom: its pseudo-inertia at a density of 1, or why it is unknown."""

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
            own = geoms_of(model, body)
            found = _recover(model, record, body, own, declared) if moving_bodies(model)[body] else _STATIC
            if isinstance(found, Exclusion):
                geoms.exclusions.update(dict.fromkeys(own.tolist(), found))
            else:
                geoms.at_unit_density[own], densities[own] = found
        record.derived["geoms"] = geoms
        record.add_virtual(self.field, (densities * geoms.volumes)[:, None], num_worlds)
        record.add_virtual("geom_density", densities[:, None], num_worlds)

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return tables("geom_density" if self.as_density else self.field)[:, entities]

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        geoms, owners = edit.record.derived["geoms"], edit.model.geom_bodyid
        own, other = ("geom_density", self.field) if self.as_density else (self.field, "geom_density")
        volumes = geoms.volumes[entities, None]
        follower = values * volumes if self.as_density else values / volumes
        unchanged = values == edit.nominal(own)[:, entities]
        edit.set(own, entities, values)
        edit.set(other, entities, np.where(unchanged, edit.nominal(other)[:, entities], follower))
        # A body's geoms lie side by side.
        addressed = np.bincount(owners[entities], minlength=edit.model.nbody) > 0
        bodies, siblings = addressed.nonzero()[0], addressed[owners].nonzero()[0]
        firsts = np.searchsorted(owners[siblings], bodies)
        densities = edit.current("geom_density")[:, siblings]
        changed = (densities != edit.nominal("geom_density")[:, siblings])[..., 0]
        matrices = np.add.reduceat(densities[..., None] * geoms.at_unit_density[siblings], firsts, axis=1)
        set_inertials(edit, bodies, matrices, ~np.logical_or.reduceat(changed, firsts, axis=1), geoms.bounds)


def weighed_by_geoms(model: mujoco.MjModel, record: Record, source: Source | None) -> Bools:
    """Return which bodies have no <inertial> that counts. Without the MJCF: those that their geoms add up to."""
    if source and (explicit := source.explicit_inertials(model)) is not None:
        return ~explicit
    inferred = record.nominal["body_mass"][0, :, 0] == 0
    for body in np.unique(model.geom_bodyid[~inferred[model.geom_bodyid]]):
        inferred[body] = _recover(model, record, body, geoms_of(model, body), None) is not _EXPLICIT
    return inferred


def _recover(
    model: mujoco.MjModel, record: Record, body: int, geoms: Ints, declared: DeclaredMasses | None
) -> tuple[Floats, Floats] | Exclusion:
    """Return the geoms' pseudo-inertias at unit density, and the densities that add up to the body's."""
    if declared is not None and declared.explicit[body]:
        return _EXPLICIT
    target = body_pseudo_inertia(record.nominal.__getitem__, np.array([body]))[0, 0]
    # Lengths in units of the body's own extent, so that one tolerance suits all entries.
    extent = np.sqrt(np.trace(target[:3, :3]) / target[3, 3]) if target[3, 3] else 0.0
    units = np.array([1.0, 1.0, 1.0, extent or 1.0])
    weights = np.outer(units, units).ravel()
    goal = target.ravel() * weights

    def is_goal(matrix: Floats) -> bool:
        return bool(np.linalg.norm(matrix.ravel() * weights - goal) <= _TOLERANCE * np.linalg.norm(goal))

    known = None if declared is None else (declared.masses[geoms], declared.densities[geoms])
    # The mass of an <inertial> element is a typed number, unless the compiler has scaled it.
    verdict = _EXPLICIT if declared is None and looks_typed(target[3, 3]) else _ADJUSTED
    for shapes in _ways_to_weigh(model, record, geoms, declared):
        basis = shapes.reshape(-1, 16) * weights
        solved, _, rank, _ = np.linalg.lstsq(basis.T, goal, rcond=_TOLERANCE)
        for densities in _candidates(shapes, solved, rank, known):
            total = densities @ shapes[:, 3, 3]
            # The compiler's 'settotalmass' scales all densities alike.
            scaled = densities * (target[3, 3] / total if total else 0.0)
            summed = np.tensordot(scaled, shapes, 1)
            is_bounded = declared is not None and total and any(declared.bounds)
            if declared and is_bounded and is_goal(bounded(np.tensordot(densities, shapes, 1), declared.bounds)):
                return shapes, densities
            if is_goal(summed):
                # What rounding leaves over is shared out by mass, so that the geoms add up to the body exactly.
                return shapes + (target - summed) / (target[3, 3] or 1.0) * shapes[:, 3:, 3:], scaled
        if declared is None and rank < np.count_nonzero(shapes[:, 3, 3]) and is_goal(np.tensordot(solved, shapes, 1)):
            verdict = _AMBIGUOUS
    return verdict


def _ways_to_weigh(
    model: mujoco.MjModel, record: Record, geoms: Ints, declared: DeclaredMasses | None
) -> Iterator[Floats]:
    """Yield the geoms' pseudo-inertias at unit density, for each way in which the compiler may have weighed them."""
    ways = _MESH_INERTIAS if (model.geom_type[geoms] == _MESH).any() else _MESH_INERTIAS[:1]
    shells = [declared.shells[geoms]] if declared else [np.full(len(geoms), is_shell) for is_shell in (False, True)]
    for own, way in product(shells, ways):
        yield np.array([_at_unit_density(model, record, *pair, way) for pair in zip(geoms, own, strict=True)])


def _candidates(shapes: Floats, solved: Floats, rank: int, declared: tuple[Floats, Floats] | None) -> Iterator[Floats]:
    volumes = shapes[:, 3, 3]
    solid = volumes > 0
    if declared is not None:
        masses, densities = declared
        yield np.where(np.isnan(masses), densities, masses / np.where(solid, volumes, 1.0)) * solid
        return
    # Two geoms in one place (one to see, one to touch) may split their mass in any way.
    if len(np.unique(shapes[solid].round(12), axis=0)) == solid.sum():
        yield solid.astype(np.float64)
    if rank == solid.sum():
        yield np.where(solved * volumes > _TOLERANCE * (solved @ volumes), solved, 0.0)


def _at_unit_density(
    model: mujoco.MjModel, record: Record, geom: int, is_shell: bool, way: mujoco.mjtMeshInertia
) -> Floats:
    """Let the compiler weigh one geom, and return its pseudo-inertia in its body's frame."""
    shape = int(model.geom_type[geom])
    if shape != _MESH and shape not in _SOLIDS:
        return np.zeros((4, 4))
    spec = mujoco.MjSpec()
    alone = spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom(shape), density=1.0)
    if shape == _MESH:
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        spec.add_mesh(name="mesh", uservert=vertices.ravel(), userface=faces.ravel(), inertia=way)
        alone.meshname, alone.contype, alone.conaffinity = "mesh", 0, 0
    else:
        alone.size = record.nominal["geom_size"][0, geom]
        alone.typeinertia = mujoco.mjtGeomInertia(int(is_shell))
    try:
        body = spec.compile().body(1)
    except ValueError:
        return np.zeros((4, 4))
    pose = np.eye(4)
    pose[:3, :3] = rotation_matrices(record.nominal["geom_quat"][0, geom])
    pose[:3, 3] = record.nominal["geom_pos"][0, geom]
    return pose @ pseudo_inertia(body.mass, body.ipos, body.iquat, body.inertia) @ pose.T
