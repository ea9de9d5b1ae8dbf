"""A body's mass, centre and inertia as one 4x4 pseudo-inertia matrix, which is linear in mass.

The matrix is the integral of `[x, 1] [x, 1]^T dm` in the body's frame. It is positive definite exactly
when the body is physically possible (Rucker and Wensing, 2022).
"""

from itertools import permutations

import numpy as np
from scipy.spatial.transform import Rotation

from simshift.backends.mujoco.edit import Edit, Tables
from simshift.core.arrays import Bools, Floats, Ints

INERTIAL_FIELDS = ("body_mass", "body_ipos", "body_iquat", "body_inertia")
_ROUNDING = 1e-10
_AXIS_ORDERS = np.array(list(permutations(range(3))))


def rotation_matrices(quaternions: Floats) -> Floats:
    """Turn (..., 4) quaternions, scalar first, into (..., 3, 3) matrices."""
    matrices = Rotation.from_quat(np.roll(quaternions.reshape(-1, 4), -1, axis=-1)).as_matrix()
    return matrices.reshape(*quaternions.shape[:-1], 3, 3)


def pseudo_inertia(mass: Floats, centre: Floats, quaternion: Floats, moments: Floats) -> Floats:
    """Build (..., 4, 4) matrices from (..., 1) masses and the inertial frames."""
    axes = rotation_matrices(quaternion)
    spread = moments.sum(axis=-1, keepdims=True) / 2 - moments
    point = np.concatenate([centre, np.ones_like(centre[..., :1])], axis=-1)
    central = (axes * spread[..., None, :]) @ np.swapaxes(axes, -1, -2)
    padded = np.pad(central, [(0, 0)] * (central.ndim - 2) + [(0, 1), (0, 1)])
    return padded + mass[..., None] * point[..., :, None] * point[..., None, :]


def body_pseudo_inertia(tables: Tables, bodies: Ints) -> Floats:
    """Return the (worlds, bodies, 4, 4) matrices of a model's bodies."""
    return pseudo_inertia(*(tables(field)[:, bodies] for field in INERTIAL_FIELDS))


def _principal_frames(matrices: Floats, nominal_quaternions: Floats | None = None) -> list[Floats]:
    """Return the values of `INERTIAL_FIELDS` for (worlds, bodies, 4, 4) matrices.

    The principal axes keep their nominal order, because a later shift of the moments of inertia relies on that order.
    """
    mass = matrices[..., 3, 3:]
    centre = matrices[..., :3, 3] / mass
    spread, axes = np.linalg.eigh(matrices[..., :3, :3] - matrices[..., :3, 3:] * centre[..., None, :])
    spread = np.maximum(spread, 0.0)
    if nominal_quaternions is not None:
        alignment = np.abs(np.swapaxes(rotation_matrices(nominal_quaternions), -1, -2) @ axes)
        order = _AXIS_ORDERS[alignment[..., np.arange(3), _AXIS_ORDERS].sum(axis=-1).argmax(axis=-1)]
        spread, axes = np.take_along_axis(spread, order, -1), np.take_along_axis(axes, order[..., None, :], -1)
    axes *= np.linalg.det(axes)[..., None, None]
    return [mass, centre, _quaternions(axes), spread.sum(axis=-1, keepdims=True) - spread]


def bounded(matrix: Floats, bounds: tuple[float, float]) -> Floats:
    """Increase one body's mass and moments of inertia to the least values that the compiler allows."""
    mass, centre, quaternion, moments = _principal_frames(matrix[None, None])
    return pseudo_inertia(np.maximum(mass, bounds[0]), centre, quaternion, np.maximum(moments, bounds[1]))[0, 0]


def set_inertials(
    edit: Edit, bodies: Ints, matrices: Floats, is_nominal: Bools, bounds: tuple[float, float] = (0.0, 0.0)
) -> None:
    """Add the inertial fields for (worlds, bodies, 4, 4) matrices to the edit.

    Where `is_nominal` (worlds, bodies) is true, the exact nominal values are written. `bounds` are the least mass and
    the least moment of inertia.
    """
    values = _principal_frames(matrices, edit.nominal("body_iquat")[:, bodies])
    if edit.model.body_simple[bodies].any():
        values = _in_nominal_frames(edit, bodies, matrices, values)
    if any(bounds):
        values[0], values[3] = np.maximum(values[0], bounds[0]), np.maximum(values[3], bounds[1])
    if is_nominal.any():
        nominal = (edit.nominal(field)[:, bodies] for field in INERTIAL_FIELDS)
        values = [np.where(is_nominal[..., None], old, new) for old, new in zip(nominal, values, strict=True)]
    for field, value in zip(INERTIAL_FIELDS, values, strict=True):
        edit.set(field, bodies, value)


def _in_nominal_frames(edit: Edit, bodies: Ints, matrices: Floats, values: list[Floats]) -> list[Floats]:
    """Keep the nominal centre and axes where they still match the matrices.

    A rounding error must not move the inertial frame of a body that was compiled as 'simple'.
    """
    mass, centre, quaternion = values[0], *(edit.nominal(field)[:, bodies] for field in ("body_ipos", "body_iquat"))
    axes = rotation_matrices(quaternion)
    central = matrices[..., :3, :3] - matrices[..., :3, 3:] * values[1][..., None, :]
    spread = np.einsum("...ji,...jk,...ki->...i", axes, central, axes)
    kept = [mass, centre, quaternion, spread.sum(axis=-1, keepdims=True) - spread]
    error = np.abs(pseudo_inertia(mass, centre, quaternion, kept[3]) - matrices)
    sizes = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    matches = (error <= _ROUNDING * sizes[..., :, None] * sizes[..., None, :]).all(axis=(-2, -1))
    return [np.where(np.expand_dims(matches, -1), old, new) for old, new in zip(kept, values, strict=True)]


def _quaternions(axes: Floats) -> Floats:
    """Turn (worlds, bodies, 3, 3) rotations into quaternions, without SciPy's costly checks."""
    products = (axes.reshape(len(axes), -1, 9) @ _TO_PRODUCTS).reshape(-1, 4, 4) + _IDENTITY
    # Each row of 4 q q^T is a multiple of q. The row with the largest diagonal entry is the most accurate.
    rows = products[np.arange(len(products)), products.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    return (rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True))).reshape(*axes.shape[:-2], 4)


def _to_products() -> Floats:
    """Return the linear map from a rotation matrix to `4 q q^T - 1`."""
    units = np.eye(9).reshape(9, 3, 3)
    traces, skew = np.trace(units, axis1=1, axis2=2), units - units.swapaxes(1, 2)
    products = np.zeros((9, 4, 4))
    products[:, 0, 0] = traces
    products[:, 0, 1:] = products[:, 1:, 0] = skew[:, [2, 0, 1], [1, 2, 0]]
    products[:, 1:, 1:] = units + units.swapaxes(1, 2) - traces[:, None, None] * np.eye(3)
    return products.reshape(9, 16)


_TO_PRODUCTS, _IDENTITY = _to_products(), np.eye(4)
