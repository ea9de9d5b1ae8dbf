"""`set_const`, which derives the same constants on every version.

Before MuJoCo 3.16, `mj_setConst` leaves the collision bounds as they were compiled, so a geom that has grown misses
contacts. Before 3.11 it also leaves the flags that say which frames coincide, so a new offset is ignored.
"""

import copy
from functools import cache, lru_cache, partial
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.backends.mujoco.bounds import fitted_bounds
from simshift.backends.mujoco.versions.names import code, has
from simshift.core.arrays import Bools, Floats, Ints

_GEOMETRY = (
    *("body_ipos", "body_iquat", "geom_type", "geom_dataid", "geom_size", "geom_pos", "geom_quat", "geom_margin"),
    *("geom_gap", "site_pos", "site_quat"),
)
_FLAGS = ("body_sameframe", "geom_sameframe", "site_sameframe")
_BOUNDS = ("geom_rbound", "geom_aabb", "bvh_aabb", "body_margin", "geom_fluid")
_INPUTS = (
    *_GEOMETRY,
    *("qpos0", "qpos_spring", "body_pos", "body_quat", "body_mass", "body_inertia", "body_gravcomp", "jnt_pos"),
    *("jnt_axis", "dof_armature", "geom_adhesion", "cam_pos", "cam_quat", "light_pos", "light_dir", "eq_data"),
    *("tendon_stiffness", "tendon_damping", "tendon_armature", "actuator_cranklength", "actuator_damping"),
    *("actuator_armature", "actuator_gear"),
)
_OUTPUTS = (
    *_FLAGS,
    *_BOUNDS,
    *("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "dof_length", "cam_poscom0", "cam_pos0"),
    *("cam_mat0", "light_poscom0", "light_pos0", "light_dir0", "flexedge_length0", "flexedge_invweight0", "eq_data"),
    *("tendon_length0", "tendon_invweight0", "actuator_acc0", "actuator_length0"),
)
# MuJoCo has these lists from 3.17 on, and the documentation of `mujoco.batch` points to them.
SET_CONST_INPUTS: tuple[str, ...] = getattr(mujoco.MjModel, "_setconst_inputs", tuple(filter(has, _INPUTS)))
SET_CONST_OUTPUTS: tuple[str, ...] = getattr(mujoco.MjModel, "_setconst_outputs", tuple(filter(has, _OUTPUTS)))

# The compiler takes two frames as the same within this distance, and gives a flat bounding box this thickness.
_SAME_FRAME, _FLAT = 1e-6, 1e-14
# Columns of `eq_data`.
_WELD_QUATERNION, _IS_DERIVED = slice(6, 10), 11
_IDENTITY = np.array([1.0, 0.0, 0.0, 0.0])
_PROBE = '<mujoco><worldbody><body><freejoint/><geom size="1" margin="1" gap="0.5"/></body></worldbody></mujoco>'

# For each model: the results for its first and its latest geometry. Most refreshes change only masses.
_REFITTED: WeakKeyDictionary[mujoco.MjModel, dict[bytes, list[np.ndarray]]] = WeakKeyDictionary()
_DERIVED_WELDS: WeakKeyDictionary[mujoco.MjModel, Bools] = WeakKeyDictionary()


@cache
def _probe() -> tuple[bool, bool]:
    """Return whether `mj_setConst` refits the bounds, and whether a body's margin includes its geoms' gaps."""
    model = mujoco.MjModel.from_xml_string(_PROBE)
    adds_gap = model.body_margin[1] > 1
    model.geom_size[0, 0] = 2
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return bool(model.geom_rbound[0] == 2), bool(adds_gap)


def refits_bounds() -> bool:
    """Whether `mj_setConst` updates the collision bounds. MuJoCo Warp's `set_const` of that version does the same."""
    return _probe()[0]


def gap_widens_margin() -> bool:
    """Whether a geom's gap lies outside its margin. In earlier versions it lies inside, and weakens contacts."""
    return _probe()[1]


def set_const(model: mujoco.MjModel, scratch: mujoco.MjData | None = None) -> None:
    """Derive all constants from the model's current values. `scratch` is overwritten."""
    if not refits_bounds():
        # This comes first, because the inverse weights depend on the flags.
        _refit(model)
    if model.neq and mujoco.mjNEQDATA <= _IS_DERIVED:
        # A weld's pose is derived only while its quaternion is zero.
        model.eq_data[derived_welds(model), _WELD_QUATERNION] = 0.0
    mujoco.mj_setConst(model, scratch or mujoco.MjData(model))


def derived_welds(model: mujoco.MjModel) -> Bools:
    """Return the welds that hold their bodies as they lie in `qpos0`, because the MJCF gives no `relpose`.

    Earlier versions do not record this. There the first call finds it out, and must come before the model is edited.
    """
    welds = (model.eq_type == code("mjEQ_WELD")) & (model.eq_objtype == code("mjOBJ_BODY"))
    if mujoco.mjNEQDATA > _IS_DERIVED or not welds.any():
        return np.asarray(welds & model.eq_data[:, _IS_DERIVED:].any(axis=1))
    if model not in _DERIVED_WELDS:
        trial = copy.copy(model)
        trial.eq_data[welds, _WELD_QUATERNION] = 0.0
        mujoco.mj_setConst(trial, mujoco.MjData(trial))
        _DERIVED_WELDS[model] = welds & (np.abs(trial.eq_data - model.eq_data) < 1e-12).all(axis=1)
    return _DERIVED_WELDS[model]


def _refit(model: mujoco.MjModel) -> None:
    geometry = b"".join(getattr(model, field) for field in _GEOMETRY)
    results = [getattr(model, field) for field in (*_FLAGS, *_BOUNDS) if field != "bvh_aabb"]
    results.append(model.bvh_aabb[: model.body_bvhnum.sum()])
    known = _REFITTED.setdefault(model, {})
    if geometry not in known:
        before = [result.copy() for result in results]
        _mark_same_frames(model)
        _refit_geoms(model)
        _refit_bodies(model)
        # The compiler rounds differently. Its numbers stay, so that nominal values give the compiled model again.
        is_compiled = not known and all(map(partial(np.allclose, rtol=1e-12, atol=1e-12), results, before))
        if len(known) > 1:
            known.popitem()
        known[geometry] = before if is_compiled else [result.copy() for result in results]
    for result, values in zip(results, known[geometry], strict=True):
        result[...] = values


def _are_close(first: Floats, second: Floats | float) -> Bools:
    return np.asarray((np.abs(first - second) < _SAME_FRAME).all(axis=1))


def _turn_alike(first: Floats, second: Floats) -> Bools:
    return _are_close(first, second) | _are_close(first, -second)


def _mark_same_frames(model: mujoco.MjModel) -> None:
    codes = [code(f"mjSAMEFRAME_{name}") for name in ("BODY", "BODYROT", "INERTIA", "INERTIAROT")]
    is_upright = _turn_alike(model.body_iquat, _IDENTITY)
    model.body_sameframe[:] = np.select([is_upright & _are_close(model.body_ipos, 0.0), is_upright], codes[:2])
    for kind in ("geom", "site"):
        positions, turns, bodies = (getattr(model, f"{kind}_{name}") for name in ("pos", "quat", "bodyid"))
        as_body, as_inertia = _turn_alike(turns, _IDENTITY), _turn_alike(turns, model.body_iquat[bodies])
        at_body, at_inertia = _are_close(positions, 0.0), _are_close(positions, model.body_ipos[bodies])
        cases = [as_body & at_body, as_body, as_inertia & at_inertia, as_inertia]
        getattr(model, f"{kind}_sameframe")[:] = np.select(cases, codes)


def _refit_geoms(model: mujoco.MjModel) -> None:
    model.geom_aabb[:], model.geom_rbound[:] = fitted_bounds(np, model, model.geom_size)
    # Uneven ground turns a plane into a height field, and back.
    is_plane = model.geom_type == code("mjGEOM_PLANE")
    model.geom_aabb[is_plane], model.geom_rbound[is_plane] = _plane_box(), 0.0
    for geom in np.flatnonzero(model.geom_type == code("mjGEOM_HFIELD")):
        x, y, top, base = model.hfield_size[model.geom_dataid[geom]]
        model.geom_aabb[geom] = 0.0, 0.0, (top - base) / 2, x, y, (top + base) / 2
        model.geom_rbound[geom] = np.sqrt(x * x + y * y + max(top, base) ** 2)
    for geom in np.flatnonzero(model.geom_fluid[:, 0] > 0):
        own = int(model.geom_type[geom]), tuple(model.geom_size[geom]), tuple(model.geom_fluid[geom, 1:6])
        model.geom_fluid[geom] = _fluid_coefficients(*own)


@cache
def _plane_box() -> Floats:
    floor = mujoco.MjModel.from_xml_string('<mujoco><worldbody><geom type="plane" size="1 1 1"/></worldbody></mujoco>')
    return floor.geom_aabb[0].copy()


@lru_cache(maxsize=256)
def _fluid_coefficients(shape: int, size: tuple[float, ...], declared: tuple[float, ...]) -> Floats:
    """Return a geom's row of `geom_fluid`. Only the compiler computes the added mass in it."""
    spec = mujoco.MjSpec()
    spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom(shape), size=size, fluid_ellipsoid=1, fluid_coefs=declared)
    return spec.compile().geom_fluid[0].copy()


def _matrices(quaternions: Floats) -> Floats:
    matrices = np.empty((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    return matrices.reshape(-1, 3, 3)


_MEMBERS: WeakKeyDictionary[mujoco.MjModel, Ints] = WeakKeyDictionary()


def _members(model: mujoco.MjModel) -> Ints:
    """Return (2, n) pairs of a node in a body's tree of bounding boxes and a geom under that node."""
    if model not in _MEMBERS:
        pairs = []
        for first in model.body_bvhadr[model.body_bvhnum > 0].tolist():
            paths = [[first]]
            while paths:
                path = paths.pop()
                if (geom := model.bvh_nodeid[path[-1]]) >= 0:
                    pairs += [(node, geom) for node in path]
                paths += [[*path, first + child] for child in model.bvh_child[path[-1]] if child >= 0]
        _MEMBERS[model] = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return _MEMBERS[model]


def _refit_bodies(model: mujoco.MjModel) -> None:
    bodies, (nodes, geoms) = model.geom_bodyid, _members(model)
    model.body_margin[:] = 0.0
    np.maximum.at(model.body_margin, bodies, model.geom_margin + model.geom_gap * gap_widens_margin())
    # A body's boxes lie in its inertial frame.
    to_inertial, to_body = _matrices(model.body_iquat)[bodies].transpose(0, 2, 1), _matrices(model.geom_quat)
    offsets = model.geom_pos + np.einsum("gij,gj->gi", to_body, model.geom_aabb[:, :3]) - model.body_ipos[bodies]
    centres = np.einsum("gij,gj->gi", to_inertial, offsets)
    halves = np.einsum("gij,gj->gi", np.abs(to_inertial @ to_body), model.geom_aabb[:, 3:])
    used = np.unique(nodes)
    low, high = (np.full((used.max(initial=0) + 1, 3), end) for end in (np.inf, -np.inf))
    np.minimum.at(low, nodes, (centres - halves)[geoms])
    np.maximum.at(high, nodes, (centres + halves)[geoms])
    low, high = low[used], high[used]
    model.bvh_aabb[used] = np.hstack([(high + low) / 2, np.maximum((high - low) / 2, _FLAT)])
