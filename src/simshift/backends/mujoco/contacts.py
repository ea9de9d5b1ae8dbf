"""Which geoms of a model can touch, and what a contact between two of them uses."""

from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco.entities import moving_bodies
from simshift.core.arrays import Bools, Floats

# Geoms within this distance (m) of the lowest count as standing on the ground together.
_LEVEL = 0.005
_FAR = 10.0


class Contacts:
    """The contacts that MuJoCo generates on its own, without explicit pairs."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model

    def partners(self, geom: int) -> Bools:
        """Return the geoms whose contacts with `geom` use both geoms' parameters."""
        model = self._model
        bodies, body = model.geom_bodyid, model.geom_bodyid[geom]
        welds, weld = model.body_weldid[bodies], model.body_weldid[body]
        matches = (model.geom_contype & model.geom_conaffinity[geom]) | (
            model.geom_conaffinity & model.geom_contype[geom]
        )
        moving = moving_bodies(model)
        able = (matches != 0) & (welds != weld) & (moving[bodies] | moving[body])
        if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
            parents = model.body_weldid[model.body_parentid]
            able &= ~((welds != 0) & (weld != 0) & ((parents[welds] == weld) | (parents[weld] == welds)))
        if model.nexclude:
            able &= ~np.isin((np.minimum(bodies, body) << 16) + np.maximum(bodies, body), model.exclude_signature)
        able[model.pair_geom2[model.pair_geom1 == geom]] = able[model.pair_geom1[model.pair_geom2 == geom]] = False
        return able

    def resting_on(self, geom: int) -> Bools:
        """Return, for a geom that never moves, each robot's nearest geoms in the reference pose: its feet."""
        model, partners = self._model, self.partners(geom)
        if moving_bodies(model)[model.geom_bodyid[geom]]:
            return partners
        distances = np.full(model.ngeom, np.inf)
        for other in partners.nonzero()[0]:
            distances[other] = max(0.0, mujoco.mj_geomDistance(model, self._reference_pose, geom, other, _FAR, None))
        trees, nearest = model.body_treeid[model.geom_bodyid], np.full(model.ntree + 1, np.inf)
        np.minimum.at(nearest, trees, distances)
        return partners & (distances <= nearest[trees] + _LEVEL)

    def dimensions(self, geom: int) -> Floats:
        """Return the `condim` of a contact between `geom` and each geom."""
        condim = self._model.geom_condim
        return self._by_priority(geom, condim[geom], condim, np.maximum(condim[geom], condim))

    def friction(self, geom: int, own: float, others: Floats) -> Floats:
        """Return the friction of a contact between `geom` and each geom, given theirs."""
        mix = self._model.opt.fricmix
        if mix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC:
            mixed = np.sqrt(own * others)
        else:
            mixed = np.minimum(own, others) if mix == mujoco.mjtFricMix.mjFRICMIX_MIN else np.maximum(own, others)
        return self._by_priority(geom, own, others, mixed)

    def solref(self, geom: int, own: Floats, others: Floats) -> Floats:
        """Return the `solref` that acts in a contact between `geom` and each geom, given theirs."""
        model = self._model
        if model.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_SERIES:
            # Both geoms always count, which is all that matters here.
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

    def _by_priority(self, geom: int, own: float, others: Floats, mixed: Floats) -> Floats:
        priority = self._model.geom_priority
        return np.where(priority == priority[geom], mixed, np.where(self.outranked(geom), others, own))

    @cached_property
    def _reference_pose(self) -> mujoco.MjData:
        data = mujoco.MjData(self._model)
        mujoco.mj_kinematics(self._model, data)
        return data
