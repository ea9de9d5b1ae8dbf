"""A body's mass, centre and inertia as one 4x4 pseudo-inertia matrix, which is linear in mass.

The matrix is the integral of `[x, 1] [x, 1]^T dm` in the body's frame. It is positive definite exactly
when the body is physically possible (Rucker and Wensing, 2022).
"""

import numpy as np
from scipy.spatial.transform import Rotation

from simshift.adapters.mujoco.edit import Edit, Tables
from simshift.spec.arrays import Bools, Floats, Ints

INERTIAL_FIELDS = ("body_mass", "body_ipos", "body_iquat", "body_inertia")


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


def set_inertials(edit: Edit, bodies: Ints, matrices: Floats, is_nominal: Bools) -> None:
    """Stage the inertial fields for (worlds, bodies, 4, 4) matrices.

    Where `is_nominal` (worlds, bodies), the nominal values are written, free of rounding.
    """
    mass = matrices[..., 3, 3:]
    centre = matrices[..., :3, 3] / mass
    spread, axes = np.linalg.eigh(matrices[..., :3, :3] - mass[..., None] * centre[..., :, None] * centre[..., None, :])
    spread = np.maximum(spread, 0.0)
    axes[..., 2] = np.cross(axes[..., 0], axes[..., 1])
    quaternions = np.roll(Rotation.from_matrix(axes.reshape(-1, 3, 3)).as_quat(), 1, axis=-1)
    moments = spread.sum(axis=-1, keepdims=True) - spread
    values = (mass, centre, quaternions.reshape(*centre.shape[:-1], 4), moments)
    for field, value in zip(INERTIAL_FIELDS, values, strict=True):
        edit.set(field, bodies, np.where(is_nominal[..., None], edit.nominal(field)[:, bodies], value))
