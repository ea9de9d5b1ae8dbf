"""Finds from a model's structure which joints, tendons and actuators a shift can affect."""

from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.entities import actuator_targets, in_subtrees, owners_of, subtree_ends
from simshift.backends.selection import ValueRange
from simshift.core.arrays import Bools, Ints

_MASSES = (
    *("body_mass", "body_mass_inertia", "body_inverse_mass", "body_inertia", "body_inertia_xyz", "body_com"),
    *("body_pseudo_inertia", "body_scale", "geom_mass", "geom_density", "dof_armature"),
)
_POSITIONS = ("body_pos", "body_pos_xyz")
_WRAPS = {
    "joint": ("JOINT",),
    "site": ("SITE",),
    "geom": ("SPHERE", "CYLINDER", "SPOOL"),
}


def changed_entities(value_range: ValueRange) -> Ints:
    """Return the entities whose values can differ from the nominal ones."""
    return value_range.selection.entities[value_range.changed_rows]


class Dependence:
    """Finds the entities that a shift affects. Each result is a mask over all tendons, joints or actuators."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model

    @cached_property
    def _paths(self) -> dict[str, tuple[Ints, Ints]]:
        """For each kind of entity on the tendons' paths: the tendon of each such entity, and the entity's id."""
        model, paths = self._model, {}
        tendons = np.repeat(np.arange(model.ntendon), model.tendon_num)
        for kind, wraps in _WRAPS.items():
            is_kind = np.isin(model.wrap_type, [versions.code(f"mjWRAP_{wrap}") for wrap in wraps])
            paths[kind] = tendons[is_kind], model.wrap_objid[is_kind]
        return paths

    @cached_property
    def _path_bodies(self) -> tuple[Ints, Ints]:
        """The tendon and the body of each site and geom on a path."""
        (of_sites, sites), (of_geoms, geoms) = self._paths["site"], self._paths["geom"]
        model = self._model
        return np.append(of_sites, of_geoms), np.append(model.site_bodyid[sites], model.geom_bodyid[geoms])

    def _tendons(self, tendons: Ints) -> Bools:
        return np.isin(np.arange(self._model.ntendon), tendons)

    def _through(self, kind: str, entities: Ints) -> Bools:
        tendons, path_entities = self._paths[kind]
        return self._tendons(tendons[np.isin(path_entities, entities)])

    def _leaving(self, roots: Ints) -> Bools:
        """Return the tendons that run partly inside and partly outside one of these subtrees."""
        (tendons, bodies), count = self._path_bodies, self._model.ntendon
        found, total = np.zeros(count, dtype=bool), np.bincount(tendons, minlength=count)
        for root, end in zip(roots.tolist(), subtree_ends(self._model)[roots].tolist(), strict=True):
            inside = np.bincount(tendons[(bodies >= root) & (bodies < end)], minlength=count)
            found |= (inside > 0) & (inside < total)
        return found

    def _across(self, joints: Ints) -> Bools:
        return self._through("joint", joints) | self._leaving(self._model.jnt_bodyid[joints])

    def tendon_lengths(self, value_range: ValueRange, *, at_spring_pose: bool = False) -> Bools:
        """Return the tendons whose length changes in a fixed pose, or in `qpos_spring` if `at_spring_pose` is set."""
        param, entities = value_range.selection.parameter.name, changed_entities(value_range)
        if param == "site_pos":
            return self._through("site", entities)
        if param in ("geom_pos", "geom_quat", "geom_size", "geom_size_xyz"):
            return self._through("geom", entities)
        if param in _POSITIONS:
            return self._leaving(entities)
        if param == "body_scale":
            tendons, bodies = self._path_bodies
            return self._tendons(tendons[in_subtrees(self._model, entities)[bodies]])
        return self._across(entities if at_spring_pose and param == "joint_spring_ref" else entities[:0])

    def _driving(self, joints: Bools, tendons: Bools) -> Bools:
        on_joints, on_tendons = (actuator_targets(self._model, kind) for kind in ("joint", "tendon"))
        return np.append(joints, False)[on_joints] | np.append(tendons, False)[on_tendons]

    def actuator_ranges(self, value_range: ValueRange) -> Bools:
        """Return the actuators whose least or greatest length changes."""
        param, entities = value_range.selection.parameter.name, changed_entities(value_range)
        joints, tendons = np.zeros(self._model.njnt, dtype=bool), self.tendon_lengths(value_range)
        if param.startswith("joint_limit"):
            joints[entities], tendons = True, self._across(entities)
        elif param.startswith("tendon_limit"):
            tendons[entities] = True
        return self._driving(joints, tendons)

    def _loaded_trees(self, value_range: ValueRange) -> Bools:
        """Return the bodies of each kinematic tree in which an inertia changes."""
        model, parameter = self._model, value_range.selection.parameter
        entities = changed_entities(value_range)
        if parameter.name == "actuator_gear":
            # An actuator's armature adds inertia in proportion to the square of its gear.
            entities = entities[versions.read(model, "actuator_armature")[entities] != 0]
        elif parameter.name not in (*_MASSES, *_POSITIONS):
            return np.zeros(model.nbody, dtype=bool)
        bodies = np.array(owners_of(model, parameter.kind).bodies)[entities]
        if parameter.name in _POSITIONS:
            # Moving a whole tree changes nothing within it.
            bodies = model.body_parentid[bodies]
        elif parameter.name == "body_scale":
            bodies = in_subtrees(model, bodies).nonzero()[0]
        return np.isin(model.body_treeid, model.body_treeid[bodies]) & (model.body_treeid >= 0)

    def joint_loads(self, value_range: ValueRange) -> Bools:
        """Return the joints whose effective inertia changes."""
        return self._loaded_trees(value_range)[self._model.jnt_bodyid]

    def actuator_loads(self, value_range: ValueRange) -> Bools:
        """Return the actuators whose effective inertia changes."""
        loaded, (tendons, bodies) = self._loaded_trees(value_range), self._path_bodies
        joints = loaded[self._model.jnt_bodyid]
        return self._driving(
            joints, self._tendons(tendons[loaded[bodies]]) | self._through("joint", joints.nonzero()[0])
        )
