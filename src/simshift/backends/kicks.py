"""Converts a kick to joint velocities, on any simulator with joint coordinates."""

import numpy as np

from simshift.backends.selection import Selection
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError, listing

_NEGLIGIBLE_GAIN = 1e-6


def kick_gains(axes: Floats, body: str) -> Floats:
    """Return the (..., dofs, 3) gains that map a velocity to a body's sliding dofs. `axes` are in the world frame."""
    if not axes.size:
        raise ShiftError(
            f"params.body: {body!r} neither floats nor slides in the world, so it cannot be given a velocity. "
            "Kick the robot's root body, or use the mode 'push'"
        )
    return np.linalg.pinv(axes.swapaxes(-1, -2)).astype(np.float64)


def why_kick_is_inert(bodies: Selection, gains: Floats, directions: Floats) -> str | None:
    """Say why kicks along `directions` (n, 3) change no joint velocity, or return `None`."""
    if np.abs(gains @ directions.T).max() > _NEGLIGIBLE_GAIN:
        return None
    return f"no joint lets {listing(bodies.names)} slide in this direction. Choose another 'direction'"
