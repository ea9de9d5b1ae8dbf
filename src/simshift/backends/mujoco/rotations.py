"""Quaternions, with the scalar first, and the angles roll, pitch and yaw."""

import numpy as np

from simshift.core.arrays import Floats

CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


def product(first: Floats, second: Floats) -> Floats:
    """Multiply (..., 4) quaternions."""
    (a, u), (b, v) = ((quaternion[..., :1], quaternion[..., 1:]) for quaternion in np.broadcast_arrays(first, second))
    return np.concatenate([a * b - (u * v).sum(axis=-1, keepdims=True), a * v + b * u + np.cross(u, v)], axis=-1)


def from_angles(angles: Floats) -> Floats:
    """Turn (..., 3) angles into quaternions: yaw about z, then pitch about the new y, then roll about the new x."""
    halves = angles[..., None] / 2
    turns = np.concatenate([np.cos(halves), np.sin(halves) * np.eye(3)], axis=-1)
    return product(product(turns[..., 2, :], turns[..., 1, :]), turns[..., 0, :])


def to_angles(quaternions: Floats) -> Floats:
    """Return the angles for which `from_angles` gives these rotations."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    # In this form, the angles give the right rotation even at a pitch of 90 degrees.
    total, difference = np.arctan2(z + x, w - y), np.arctan2(z - x, w + y)
    pitch = 2 * np.arctan2(np.hypot(w + y, z - x), np.hypot(w - y, z + x)) - np.pi / 2
    angles = np.stack([total - difference, pitch, total + difference], axis=-1)
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))
