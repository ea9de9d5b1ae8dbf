"""Parameters that reshape whole bodies: `body_pseudo_inertia` and `body_scale`."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import VirtualBinding
from simshift.backends.mujoco.edit import Edit, Record
from simshift.backends.mujoco.entities import in_subtrees, subtree_ends
from simshift.backends.mujoco.inertia import body_pseudo_inertia, set_inertials
from simshift.backends.mujoco.rules import ASSET_SHAPES
from simshift.core.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from simshift.backends.mujoco.source import Source

# The fields that depend on a body's size. For each: the array that gives each row's body, and the size's exponent.
SCALED_FIELDS = {
    "body_mass": (None, 3),
    "body_inertia": (None, 5),
    "body_ipos": (None, 1),
    "body_pos": ("body_parentid", 1),
    "jnt_pos": ("jnt_bodyid", 1),
    "geom_pos": ("geom_bodyid", 1),
    "geom_size": ("geom_bodyid", 1),
    "site_pos": ("site_bodyid", 1),
    "site_size": ("site_bodyid", 1),
    "cam_pos": ("cam_bodyid", 1),
    "light_pos": ("light_bodyid", 1),
}


class PseudoInertia(VirtualBinding):
    """Ten numbers that give an upper triangular `U`; the pseudo-inertia `J` becomes `U J U^T`."""

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: "Source | None") -> None:
        if self.field not in record.virtual:
            record.add_virtual(self.field, np.zeros((model.nbody, 10)), num_worlds)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values)
        theta = edit.current(self.field)[:, entities]
        factor = np.zeros((*theta.shape[:2], 4, 4))
        factor[..., [0, 1, 2], [0, 1, 2]] = np.exp(theta[..., 1:4])
        factor[..., [0, 0, 1], [1, 2, 2]] = theta[..., 4:7]
        factor[..., :3, 3] = theta[..., 7:]
        factor[..., 3, 3] = 1.0
        factor *= np.exp(theta[..., :1, None])
        matrices = factor @ body_pseudo_inertia(edit.nominal, entities) @ np.swapaxes(factor, -1, -2)
        set_inertials(edit, entities, matrices, np.count_nonzero(theta, axis=-1) == 0)


class BodyScale(VirtualBinding):
    """The size factor of a subtree. If addressed subtrees are nested, a body takes the factor of the nearest root."""

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: "Source | None") -> None:
        if self.field not in record.virtual:
            record.add_virtual(self.field, np.ones((model.nbody, 1)), num_worlds)

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        model, ends = edit.model, subtree_ends(edit.model)
        # Parents have lower ids than their children, so a nearer root is written later and overwrites its ancestors.
        columns = np.full(model.nbody, -1)
        for column in np.argsort(entities).tolist():
            columns[entities[column] : ends[entities[column]]] = column
        resized = in_subtrees(model, entities)
        edit.set(self.field, resized.nonzero()[0], values[:, columns[resized]])
        scales = edit.current(self.field)
        for field, (owner_array, power) in SCALED_FIELDS.items():
            owners = np.arange(model.nbody) if owner_array is None else getattr(model, owner_array)
            is_scaled = resized[owners]
            if field == "geom_size":
                is_scaled &= ~np.isin(model.geom_type, ASSET_SHAPES)
            rows = is_scaled.nonzero()[0]
            edit.set(field, rows, edit.nominal(field)[:, rows] * scales[:, owners[rows]] ** power)
        _scale_anchors(edit, scales, resized)


def _scale_anchors(edit: Edit, scales: Floats, resized: Bools) -> None:
    """Scale the anchors of constraints between bodies. `mj_setConst` derives their other ends."""
    model = edit.model
    between_bodies = model.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)
    connects, welds = (model.eq_type == int(kind) for kind in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD))
    given_pose = welds & ~versions.derived_welds(model)
    for which, owners, columns in (
        (connects, model.eq_obj1id, 0),
        (welds, model.eq_obj2id, 0),
        (given_pose, model.eq_obj1id, 3),
    ):
        rows = (which & between_bodies).nonzero()[0]
        rows = rows[resized[owners[rows]]]
        if len(rows):
            anchors = edit.nominal("eq_data")[:, rows, columns : columns + 3]
            edit.set("eq_data", rows, anchors * scales[:, owners[rows]], columns + np.arange(3))
