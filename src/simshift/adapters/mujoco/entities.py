"""The names by which a model's entities are addressed."""

import mujoco
import numpy as np

from simshift.spec.arrays import Bools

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
    names = entity_names(model, kind)
    _, group, counts = np.unique(names, return_inverse=True, return_counts=True)
    return [
        name if name and counts[group[position]] == 1 else f"{name}#{position}" for position, name in enumerate(names)
    ]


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
