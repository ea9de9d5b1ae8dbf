"""The names by which a model's entities are addressed."""

import mujoco
import numpy as np

from simshift.spec.addressing import Owners, distinct
from simshift.spec.arrays import Bools, Ints

_OBJECTS = {
    "actuator": (mujoco.mjtObj.mjOBJ_ACTUATOR, "nactuator"),
    "body": (mujoco.mjtObj.mjOBJ_BODY, "nbody"),
    "camera": (mujoco.mjtObj.mjOBJ_CAMERA, "ncam"),
    "geom": (mujoco.mjtObj.mjOBJ_GEOM, "ngeom"),
    "joint": (mujoco.mjtObj.mjOBJ_JOINT, "njnt"),
    "light": (mujoco.mjtObj.mjOBJ_LIGHT, "nlight"),
    "material": (mujoco.mjtObj.mjOBJ_MATERIAL, "nmat"),
    "pair": (mujoco.mjtObj.mjOBJ_PAIR, "npair"),
    "site": (mujoco.mjtObj.mjOBJ_SITE, "nsite"),
    "tendon": (mujoco.mjtObj.mjOBJ_TENDON, "ntendon"),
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


def _name(model: mujoco.MjModel, kind: str, position: int) -> str:
    return mujoco.mj_id2name(model, _OBJECTS[kind][0], position) or ""


def entity_names(model: mujoco.MjModel, kind: str) -> list[str]:
    """Return what each entity answers to: dofs and unnamed actuators take their joint's name."""
    if kind == "world":
        return ["world"]
    if kind == "dof":
        return [_name(model, "joint", joint) for joint in model.dof_jntid]
    names = [_name(model, kind, position) for position in range(getattr(model, _OBJECTS[kind][1]))]
    if kind == "actuator":
        for position, transmission in enumerate(model.actuator_trntype.tolist()):
            if not names[position] and transmission in _DRIVEN_KINDS:
                names[position] = _name(model, _DRIVEN_KINDS[transmission], model.actuator_trnid[position, 0])
    return names


def unique_names(model: mujoco.MjModel, kind: str) -> list[str]:
    """Return a distinct name for each entity; the unnamed and the namesakes carry their position."""
    return distinct(entity_names(model, kind))


def owners_of(model: mujoco.MjModel, kind: str) -> Owners:
    """Return how the entities of a kind hang in the tree of bodies."""
    parents = [-1, *model.body_parentid[1:].tolist()]
    return Owners(_owning_bodies(model, kind), entity_names(model, "body"), parents)


def groups_of(model: mujoco.MjModel, kind: str, entities: Ints) -> dict[str, tuple[str, ...]]:
    """Return the names of the entities' bodies and joints, as far as they have any."""
    groups = {"body": _owning_bodies(model, kind)}
    if kind in ("joint", "dof"):
        groups["joint"] = model.dof_jntid.tolist() if kind == "dof" else list(range(model.njnt))
    names = {group: unique_names(model, group) for group, owners in groups.items() if owners}
    return {group: tuple(names[group][groups[group][entity]] for entity in entities) for group in names}


def _owning_bodies(model: mujoco.MjModel, kind: str) -> list[int]:
    """An actuator belongs to the body of what it drives, and a tendon to that of the first thing on its path."""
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


def subtree(model: mujoco.MjModel, root: int) -> Bools:
    """Return which bodies are `root` or descend from it."""
    inside = np.arange(model.nbody) == root
    for body in range(root + 1, model.nbody):
        inside[body] = inside[model.body_parentid[body]]
    return inside


def moving_bodies(model: mujoco.MjModel) -> Bools:
    """Return which bodies forces can move."""
    return model.body_treeid >= 0


def colliding_geoms(model: mujoco.MjModel) -> Bools:
    """Return which geoms can take part in a contact at all."""
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    colliding[model.pair_geom1] = colliding[model.pair_geom2] = True
    return colliding
