"""The constants that `mj_setConst` derives from inertias, gears and sizes, written for NumPy and for JAX.

The bodies are assumed to stay where `qpos0` puts them, so their Jacobians are computed only once. `fields.py` compares
the results with MuJoCo's before it relies on them.
"""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mjx.backend import Fields
from simshift.backends.mujoco.bounds import fitted_bounds
from simshift.backends.mujoco.field_store import model_field
from simshift.core.arrays import Floats

_INERTIAL = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "dof_armature", "actuator_gear")
_JOINTS_IN_THREES = (int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL))


def _dense(values: Floats, counts: Any, firsts: Any, columns: Any, width: int) -> Floats:
    dense = np.zeros((len(counts), width))
    for row, (first, count) in enumerate(zip(firsts, counts, strict=True)):
        dense[row, columns[first : first + count]] = values[first : first + count]
    return dense


def _rotated(xp: Any, quaternions: Any, vectors: Any) -> Any:
    twice = 2 * xp.cross(quaternions[..., 1:], vectors)
    return vectors + quaternions[..., :1] * twice + xp.cross(quaternions[..., 1:], twice)


class Constants:
    """Derives a model's constants from fields of the shape (worlds, rows, columns)."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, data = model, mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        moving, turning = np.zeros((2, model.nbody, 3, model.nv))
        for body in range(model.nbody):
            mujoco.mj_jacBody(model, data, moving[body], turning[body], body)
        axes = data.xmat.reshape(-1, 3, 3)
        # The velocity that each dof gives each body's origin, as (bodies, dofs, 3) in the body's own frame.
        self._moving, self._turning = (np.einsum("bij,bid->bdj", axes, part) for part in (moving, turning))
        self._origins, self._axes = data.xpos.copy(), axes.copy()
        self._subtrees = np.eye(model.nbody)
        for body in range(model.nbody - 1, 0, -1):
            self._subtrees[model.body_parentid[body]] += self._subtrees[body]
        moments = (data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind)
        self._moments = _dense(*moments, model.nv)
        self._tendons = self._tendon_jacobian(data)
        # The three dofs of a ball joint, and of each half of a free joint, share their mean inverse weight.
        places = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
        groups = np.arange(model.nv) - np.isin(model.jnt_type[model.dof_jntid], _JOINTS_IN_THREES) * (places % 3)
        self._sharing = (groups[:, None] == groups).astype(np.float64)
        # What else adds to the mass matrix, such as a tendon's armature.
        self._rest = np.zeros((model.nv, model.nv))
        whole = np.empty_like(self._rest)
        for row, unit in zip(whole, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, row, unit)
        self._rest = whole - self._mass_matrices(np, lambda name: model_field(model, name))[0][0]
        self._nominal = self._unscaled(np, lambda name: model_field(model, name))

    def _tendon_jacobian(self, data: mujoco.MjData) -> Floats:
        model, rows = self._model, []
        for unit in np.eye(model.nv) if model.ntendon else ():
            data.qvel[:] = unit
            mujoco.mj_fwdVelocity(model, data)
            rows.append(data.ten_velocity.copy())
        return np.reshape(rows, (model.nv, model.ntendon)).T

    def of(self, xp: Any, fields: Fields) -> Fields:
        """Return the constants that may depend on `fields`. Every other field has its nominal values."""
        model, derived = self._model, {}
        if "geom_size" in fields:
            derived["geom_aabb"], radii = fitted_bounds(xp, model, fields["geom_size"])
            derived["geom_rbound"] = radii[..., None]
        if not (given := [fields[name] for name in _INERTIAL if name in fields]):
            return derived
        count, dtype = len(given[0]), given[0].dtype

        def field(name: str) -> Any:
            nominal = model_field(model, name).astype(dtype)
            return fields[name] if name in fields else xp.broadcast_to(nominal, (count, *nominal.shape[1:]))

        for name, values in self._unscaled(xp, field).items():
            before = self._nominal[name].astype(dtype)
            nominal = model_field(model, name)
            # Scaling the model's own constants carries MuJoCo's special cases over, such as bodies that only slide.
            if name.endswith("poscom0"):
                derived[name] = nominal.astype(dtype) + (values - before)
            else:
                derived[name] = nominal.astype(dtype) * (values / np.where(before == 0, dtype.type(1), before))
        return derived

    def _mass_matrices(self, xp: Any, field: Callable[[str], Any]) -> tuple[Any, Any]:
        """Return the mass matrices at `qpos0`, and the velocities that the dofs give the centres of mass."""
        masses = field("body_mass")
        moving, turning, rest = (part.astype(masses.dtype) for part in (self._moving, self._turning, self._rest))
        at_centres = moving + xp.cross(turning, field("body_ipos")[:, :, None])
        inverse_turns = field("body_iquat") * np.array([1, -1, -1, -1], dtype=masses.dtype)
        about_axes = _rotated(xp, inverse_turns[:, :, None], turning)
        matrices = xp.einsum("wbdi,wbei->wde", at_centres * masses[..., None], at_centres)
        matrices += xp.einsum("wbdi,wbei->wde", about_axes * field("body_inertia")[:, :, None], about_axes)
        return matrices + rest + field("dof_armature") * np.eye(len(rest), dtype=masses.dtype), at_centres

    def _unscaled(self, xp: Any, field: Callable[[str], Any]) -> Fields:
        """Return numbers to which the constants are proportional."""
        model, masses = self._model, field("body_mass")
        turning, sharing, tendons, moments, subtrees, origins, axes = (
            part.astype(masses.dtype)
            for part in (
                self._turning,
                self._sharing,
                self._tendons,
                self._moments,
                self._subtrees,
                self._origins,
                self._axes,
            )
        )
        matrices, at_centres = self._mass_matrices(xp, field)
        inverses = xp.linalg.inv(matrices)
        moves = xp.einsum("wbdi,wde,wbei->wb", at_centres, inverses, at_centres)
        turns = xp.einsum("wde,bde->wb", inverses, np.einsum("bdi,bei->bde", turning, turning))
        totals = subtrees @ masses
        centres = origins + xp.einsum("bij,wbj->wbi", axes, field("body_ipos"))
        centres = subtrees @ (masses * centres) / xp.where(totals > 0, totals, 1)
        nominal_gears = model.actuator_gear[:, :1].astype(masses.dtype)
        gears = field("actuator_gear")[..., :1] / np.where(nominal_gears == 0, masses.dtype.type(1), nominal_gears)
        constants = {
            # MuJoCo gives a body that cannot turn, or cannot move, the other inverse weight twice.
            "body_invweight0": xp.stack([xp.where(moves > 0, moves, turns), xp.where(turns > 0, turns, moves)], -1),
            "body_subtreemass": totals,
            "dof_invweight0": sharing @ xp.einsum("wdd->wd", inverses)[..., None],
            "dof_M0": xp.einsum("wdd->wd", matrices)[..., None],
            "tendon_invweight0": xp.einsum("td,wde,te->wt", tendons, inverses, tendons)[..., None],
            "actuator_acc0": xp.linalg.norm(gears * (moments @ inverses), axis=-1, keepdims=True),
        }
        for kind in ("cam", "light"):
            targets, bodies = getattr(model, f"{kind}_targetbodyid"), getattr(model, f"{kind}_bodyid")
            constants[f"{kind}_poscom0"] = -centres[:, np.where(targets >= 0, targets, bodies)]
        return constants
