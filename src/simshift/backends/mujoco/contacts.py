"""Finds which geoms of a model can touch, and which parameters a contact between two geoms uses."""

from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.entities import moving_bodies
from simshift.core.arrays import Bools, Floats

# A geom counts as standing on the ground if it is at most this much (m) farther away than the robot's nearest geom.
_GROUND_TOLERANCE = 0.005
_MAX_DISTANCE = 10.0


class Contacts:
    """The contacts that MuJoCo generates automatically. Explicit pairs are not included."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model

    def partners(self, geom: int) -> Bools:
        """Return a mask of the geoms that can touch `geom`, except those in an explicit pair with it."""
        model = self._model
        bodies, body = model.geom_bodyid, model.geom_bodyid[geom]
        welds, weld = model.body_weldid[bodies], model.body_weldid[body]
        matches = (model.geom_contype & model.geom_conaffinity[geom]) | (
            model.geom_conaffinity & model.geom_contype[geom]
        )
        moving = moving_bodies(model)
        allowed = (matches != 0) & (welds != weld) & (moving[bodies] | moving[body])
        if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
            parents = model.body_weldid[model.body_parentid]
            allowed &= ~((welds != 0) & (weld != 0) & ((parents[welds] == weld) | (parents[weld] == welds)))
        if model.nexclude:
            allowed &= ~np.isin((np.minimum(bodies, body) << 16) + np.maximum(bodies, body), model.exclude_signature)
        allowed[model.pair_geom2[model.pair_geom1 == geom]] = allowed[model.pair_geom1[model.pair_geom2 == geom]] = (
            False
        )
        return allowed

    def resting_on(self, geom: int) -> Bools:
        """Return a mask of the partners that rest on a fixed geom, such as the feet on a floor.

        These are each robot's nearest geoms in the reference pose. If `geom` can move, all partners are returned.
        """
        model, partners = self._model, self.partners(geom)
        if moving_bodies(model)[model.geom_bodyid[geom]]:
            return partners
        distances = np.full(model.ngeom, np.inf)
        for other in partners.nonzero()[0]:
            distances[other] = max(
                0.0, mujoco.mj_geomDistance(model, self._reference_pose, geom, other, _MAX_DISTANCE, None)
            )
        trees, nearest = model.body_treeid[model.geom_bodyid], np.full(model.ntree + 1, np.inf)
        np.minimum.at(nearest, trees, distances)
        return partners & (distances <= nearest[trees] + _GROUND_TOLERANCE)

    def dimensions(self, geom: int) -> Floats:
        """Return the `condim` of a contact between `geom` and each geom."""
        condim = self._model.geom_condim
        return self._by_priority(geom, condim[geom], condim, np.maximum(condim[geom], condim))

    def friction(self, geom: int, own: float, others: Floats) -> Floats:
        """Return the friction of a contact between `geom` and each geom.

        `own` is the friction of `geom`, and `others` is the (geoms,) friction of all geoms.
        """
        mix = versions.option(self._model, "fricmix")
        if mix == versions.code("mjFRICMIX_GEOMETRIC"):
            mixed = np.sqrt(own * others)
        else:
            mixed = np.minimum(own, others) if mix == versions.code("mjFRICMIX_MIN") else np.maximum(own, others)
        return self._by_priority(geom, own, others, mixed)

    def solref(self, geom: int, own: Floats, others: Floats) -> Floats:
        """Return the (geoms, 2) `solref` of a contact between `geom` and each geom.

        `own` is the `solref` of `geom`, and `others` is the `solref` of all geoms.
        """
        model = self._model
        if versions.option(model, "solmix") == versions.code("mjSOLMIX_SERIES"):
            # This is not MuJoCo's exact formula. Callers only need a result that depends on both geoms.
            mixed = np.sqrt((own**2 + others**2) / 2) * np.sign(own)
        else:
            mixed = np.where((own[0] > 0) & (others[:, :1] > 0), (own + others) / 2, np.minimum(own, others))
        used = np.column_stack([self._by_priority(geom, own[at], others[:, at], mixed[:, at]) for at in (0, 1)])
        if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE:
            used[:, 0] = np.where(used[:, 0] > 0, np.maximum(used[:, 0], 2 * model.opt.timestep), used[:, 0])
        return used

    def outranked(self, geom: int) -> Bools:
        """Return the geoms whose higher priority makes a contact ignore the parameters of `geom`."""
        return self._model.geom_priority > self._model.geom_priority[geom]

    def _by_priority(self, geom: int, geom_value: float, others: Floats, mixed: Floats) -> Floats:
        priority = self._model.geom_priority
        return np.where(priority == priority[geom], mixed, np.where(self.outranked(geom), others, geom_value))

    @cached_property
    def _reference_pose(self) -> mujoco.MjData:
        data = mujoco.MjData(self._model)
        mujoco.mj_kinematics(self._model, data)
        return data
