"""The names by which a model's entities are addressed."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.core.arrays import Bools, Ints
from simshift.spec.addressing import Names, Owners, distinct

_OBJECTS = {
    "actuator": (mujoco.mjtObj.mjOBJ_ACTUATOR, "nactuator"),
    "body": (mujoco.mjtObj.mjOBJ_BODY, "nbody"),
    "camera": (mujoco.mjtObj.mjOBJ_CAMERA, "ncam"),
    "geom": (mujoco.mjtObj.mjOBJ_GEOM, "ngeom"),
    "hfield": (mujoco.mjtObj.mjOBJ_HFIELD, "nhfield"),
    "joint": (mujoco.mjtObj.mjOBJ_JOINT, "njnt"),
    "light": (mujoco.mjtObj.mjOBJ_LIGHT, "nlight"),
    "material": (mujoco.mjtObj.mjOBJ_MATERIAL, "nmat"),
    "mesh": (mujoco.mjtObj.mjOBJ_MESH, "nmesh"),
    "pair": (mujoco.mjtObj.mjOBJ_PAIR, "npair"),
    "sensor": (mujoco.mjtObj.mjOBJ_SENSOR, "nsensor"),
    "site": (mujoco.mjtObj.mjOBJ_SITE, "nsite"),
    "tendon": (mujoco.mjtObj.mjOBJ_TENDON, "ntendon"),
    "texture": (mujoco.mjtObj.mjOBJ_TEXTURE, "ntex"),
}
_DRIVEN_KINDS = {
    int(mujoco.mjtTrn.mjTRN_JOINT): "joint",
    int(mujoco.mjtTrn.mjTRN_JOINTINPARENT): "joint",
    int(mujoco.mjtTrn.mjTRN_TENDON): "tendon",
}
_OWNER_ARRAYS = {
    "camera": "cam_bodyid",
    "dof": "dof_bodyid",
    "geom": "geom_bodyid",
    "joint": "jnt_bodyid",
    "light": "light_bodyid",
    "site": "site_bodyid",
}
_WRAPPED_KINDS = {
    int(mujoco.mjtWrap.mjWRAP_JOINT): "joint",
    int(mujoco.mjtWrap.mjWRAP_SITE): "site",
    int(mujoco.mjtWrap.mjWRAP_SPHERE): "geom",
    int(mujoco.mjtWrap.mjWRAP_CYLINDER): "geom",
}
_TRANSMISSION_KINDS = _DRIVEN_KINDS | {
    int(mujoco.mjtTrn.mjTRN_SITE): "site",
    int(mujoco.mjtTrn.mjTRN_SLIDERCRANK): "site",
    int(mujoco.mjtTrn.mjTRN_BODY): "body",
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def per_model(function: _Function) -> _Function:
    """Cache a function of a model's structure, which never changes.

    The results must not refer to the model. Otherwise the model is never garbage-collected.
    """
    results: WeakKeyDictionary[mujoco.MjModel, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()

    @wraps(function)
    def cached(model: mujoco.MjModel, *arguments: Any) -> Any:
        known = results.setdefault(model, {})
        if arguments not in known:
            known[arguments] = function(model, *arguments)
        return known[arguments]

    return cast(_Function, cached)


def _name(model: mujoco.MjModel, kind: str, position: int) -> str:
    return mujoco.mj_id2name(model, _OBJECTS[kind][0], position) or ""


@per_model
def entity_names(model: mujoco.MjModel, kind: str) -> Names:
    """Return the name that addresses each entity.

    A dof has the name of its joint. An unnamed actuator has the name of the joint or tendon that it drives.
    """
    if kind == "world":
        return Names(["world"])
    if kind == "dof":
        return Names(_name(model, "joint", joint) for joint in model.dof_jntid)
    names = [_name(model, kind, position) for position in range(versions.read(model, _OBJECTS[kind][1]))]
    if kind == "actuator":
        for position, transmission in enumerate(model.actuator_trntype.tolist()):
            if not names[position] and transmission in _DRIVEN_KINDS:
                names[position] = _name(model, _DRIVEN_KINDS[transmission], model.actuator_trnid[position, 0])
    return Names(names)


@per_model
def unique_names(model: mujoco.MjModel, kind: str) -> Names:
    """Return a distinct name for each entity. If a name is missing or repeated, the result includes the entity's id."""
    return Names(distinct(entity_names(model, kind)))


@per_model
def owners_of(model: mujoco.MjModel, kind: str) -> Owners:
    """Return the body that each entity of a kind belongs to, together with the tree of bodies."""
    parents = [-1, *model.body_parentid[1:].tolist()]
    return Owners(_owning_bodies(model, kind), entity_names(model, "body"), parents)


def groups_of(model: mujoco.MjModel, kind: str, entities: Ints) -> dict[str, tuple[str, ...]]:
    """Return the names of the entities' bodies and joints, if this kind of entity has them."""
    groups: dict[str, Any] = {"body": _owning_bodies(model, kind)}
    if kind in ("joint", "dof"):
        groups["joint"] = model.dof_jntid if kind == "dof" else range(model.njnt)
    names = {group: unique_names(model, group) for group, owners in groups.items() if len(owners)}
    return {group: tuple(names[group][groups[group][entity]] for entity in entities) for group in names}


@per_model
def _owning_bodies(model: mujoco.MjModel, kind: str) -> list[int]:
    """Return each entity's body.

    For an actuator, it is the body of the entity that it drives. For a tendon, it is the body of the first entity on
    its path.
    """
    if kind == "body":
        return list(range(model.nbody))
    if kind in _OWNER_ARRAYS:
        return list(getattr(model, _OWNER_ARRAYS[kind]).tolist())
    if kind == "tendon":
        ends = zip(model.tendon_adr, model.tendon_adr + model.tendon_num, strict=True)
        firsts = [next(at for at in range(*path) if int(model.wrap_type[at]) in _WRAPPED_KINDS) for path in ends]
        targets = [(_WRAPPED_KINDS[int(model.wrap_type[at])], model.wrap_objid[at]) for at in firsts]
    elif kind == "actuator":
        driven = zip(model.actuator_trntype.tolist(), model.actuator_trnid[:, 0], strict=True)
        targets = [(_TRANSMISSION_KINDS.get(transmission, ""), target) for transmission, target in driven]
    else:
        return []
    bodies = {other: _owning_bodies(model, other) for other in dict(targets) if other}
    return [bodies[other][target] if other else -1 for other, target in targets]


@per_model
def subtree_ends(model: mujoco.MjModel) -> Ints:
    """Return the id after each body's last descendant. MuJoCo gives the bodies of a subtree consecutive ids."""
    ends, parents = list(range(1, model.nbody + 1)), model.body_parentid.tolist()
    for body in range(model.nbody - 1, 0, -1):
        ends[parents[body]] = max(ends[parents[body]], ends[body])
    return np.array(ends)


def in_subtrees(model: mujoco.MjModel, roots: Ints) -> Bools:
    """Return which bodies are among `roots` or descend from one of them."""
    size = model.nbody + 1
    opened = np.bincount(roots, minlength=size) - np.bincount(subtree_ends(model)[roots], minlength=size)
    return opened.cumsum()[:-1] > 0


@per_model
def moving_bodies(model: mujoco.MjModel) -> Bools:
    """Return a mask of the bodies that forces can move."""
    return model.body_treeid >= 0


def colliding_geoms(model: mujoco.MjModel) -> Bools:
    """Return which geoms can take part in a contact at all."""
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    colliding[model.pair_geom1] = colliding[model.pair_geom2] = True
    return colliding


def geoms_of(model: mujoco.MjModel, body: int) -> Ints:
    """Return a body's own geoms."""
    return model.body_geomadr[body] + np.arange(model.body_geomnum[body])


def actuator_targets(model: mujoco.MjModel, kind: str) -> Ints:
    """Return the joint or the tendon (`kind`) that each actuator drives, or -1 where it drives something else."""
    transmissions = [transmission for transmission, driven in _DRIVEN_KINDS.items() if driven == kind]
    return np.where(np.isin(model.actuator_trntype, transmissions), model.actuator_trnid[:, 0], -1)


@per_model
def ids_by_name(model: mujoco.MjModel, kind: str) -> dict[str, int]:
    """Return the id of each named entity of a kind."""
    return {name: position for position, name in enumerate(entity_names(model, kind))}
