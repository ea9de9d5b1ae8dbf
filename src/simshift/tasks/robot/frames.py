"""The motion of a floating base, in the base's own frame."""

import mujoco
import numpy as np

from simshift.core.arrays import Floats
from simshift.tasks.worlds import Worlds


def down(sim: Worlds) -> Floats:
    """Return gravity's unit vector in each world. Without gravity it is -z."""
    gravity = sim.parameter("opt.gravity")
    lengths = np.sqrt(np.square(gravity).sum(axis=1, keepdims=True))
    return np.where(lengths > 0, gravity / np.maximum(lengths, 1e-300), [0.0, 0.0, -1.0])


def _cross(first: Floats, second: Floats) -> Floats:
    # NumPy's own cross product takes several times as long on small arrays.
    return first[:, [1, 2, 0]] * second[:, [2, 0, 1]] - first[:, [2, 0, 1]] * second[:, [1, 2, 0]]


class FloatingBase:
    """The body that a free joint carries."""

    def __init__(self, model: mujoco.MjModel, joint: int) -> None:
        self._position, self._velocity = int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])

    def _in_own_frame(self, sim: Worlds, vectors: Floats) -> Floats:
        first = self._position + 3
        w, axis = sim.qpos[:, first : first + 1], sim.qpos[:, first + 1 : first + 4]
        turned = _cross(vectors, axis)
        return vectors + 2 * (w * turned + _cross(turned, axis))

    def gravity(self, sim: Worlds) -> Floats:
        """Return gravity's unit vector."""
        return self._in_own_frame(sim, down(sim))

    def linear_velocity(self, sim: Worlds) -> Floats:
        """Return the linear velocity."""
        return self._in_own_frame(sim, sim.qvel[:, self._velocity : self._velocity + 3])

    def angular_velocity(self, sim: Worlds) -> Floats:
        """Return the angular velocity, which MuJoCo keeps in the base's frame."""
        return sim.qvel[:, self._velocity + 3 : self._velocity + 6]
