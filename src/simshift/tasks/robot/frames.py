"""The motion of a floating base, in the base's own frame."""

import mujoco
import numpy as np

from simshift.backends.mujoco.inertia import rotation_matrices
from simshift.backends.mujoco.rotations import product
from simshift.backends.mujoco.rules import FREE, floating_joints
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError
from simshift.tasks.worlds import Worlds


def down(sim: Worlds) -> Floats:
    """Return gravity's unit vector in each world. Without gravity it is -z."""
    gravity = sim.parameter("opt.gravity")
    lengths = np.sqrt(np.einsum("wi,wi->w", gravity, gravity))[:, None]
    if lengths.all():
        return gravity / lengths
    return np.where(lengths > 0, gravity / np.maximum(lengths, 1e-300), [0.0, 0.0, -1.0])


# Entry (i, j) of a quaternion's rotation matrix, less the identity, is the sum of two products of its components.
# These tables have the first and second factors of both products, and the products' weights.
_FIRST = np.array([[2, 1, 1, 1, 1, 2, 1, 2, 1], [3, 0, 0, 0, 3, 0, 0, 0, 2]])
_SECOND = np.array([[2, 2, 3, 2, 1, 3, 3, 3, 1], [3, 3, 2, 3, 3, 1, 2, 1, 2]])
_WEIGHTS = 2.0 * np.array([[-1, 1, 1, 1, -1, 1, 1, 1, -1], [-1, -1, 1, 1, -1, -1, -1, 1, -1]])
_IDENTITY = np.eye(3).ravel()


class FloatingBase:
    """The body that a free joint carries."""

    def __init__(self, model: mujoco.MjModel, joint: int) -> None:
        self._position, self._velocity = int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])
        # The last orientations as bytes, and their matrices. One step needs these several times.
        self._known = b"", np.zeros((0, 3, 3))

    def _orientations(self, sim: Worlds) -> Floats:
        return sim.qpos[:, self._position + 3 : self._position + 7]

    def _in_own_frame(self, sim: Worlds, vectors: Floats) -> Floats:
        quaternions = self._orientations(sim)
        if (key := quaternions.tobytes()) != self._known[0]:
            products = quaternions.take(_FIRST, 1) * quaternions.take(_SECOND, 1) * _WEIGHTS
            self._known = key, (products[:, 0] + products[:, 1] + _IDENTITY).reshape(-1, 3, 3)
        return np.einsum("wij,wi->wj", self._known[1], vectors)

    def gravity(self, sim: Worlds) -> Floats:
        """Return gravity's unit vector."""
        return self._in_own_frame(sim, down(sim))

    def linear_velocity(self, sim: Worlds) -> Floats:
        """Return the linear velocity."""
        return self._in_own_frame(sim, sim.qvel[:, self._velocity : self._velocity + 3])

    def angular_velocity(self, sim: Worlds) -> Floats:
        """Return the angular velocity, which MuJoCo keeps in the base's frame."""
        return sim.qvel[:, self._velocity + 3 : self._velocity + 6]


class PlanarBase(FloatingBase):
    """The base of a robot that moves in a plane, on slide joints and one hinge after them."""

    def __init__(self, model: mujoco.MjModel, joints: np.ndarray) -> None:
        slides, hinge = joints[:-1], int(joints[-1])
        if (model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_SLIDE)).tolist() != [True] * len(slides) + [False]:
            raise ShiftError("a floating base needs a <freejoint/>, or slide joints followed by one hinge")
        super().__init__(model, hinge)
        self._mounting, self._axis = model.body_quat[model.jnt_bodyid[hinge]].copy(), model.jnt_axis[hinge].copy()
        self._slides, self._directions = (
            model.jnt_dofadr[slides],
            model.jnt_axis[slides] @ rotation_matrices(self._mounting).T,
        )

    def _orientations(self, sim: Worlds) -> Floats:
        halves = (sim.qpos - sim.parameter("qpos0"))[:, [self._position]] / 2
        return product(self._mounting, np.hstack([np.cos(halves), np.sin(halves) * self._axis]))

    def linear_velocity(self, sim: Worlds) -> Floats:
        return self._in_own_frame(sim, np.einsum("wj,ji->wi", sim.qvel[:, self._slides], self._directions))

    def angular_velocity(self, sim: Worlds) -> Floats:
        return sim.qvel[:, [self._velocity]] * self._axis


def base_of(model: mujoco.MjModel, joint: int) -> FloatingBase | None:
    """Return the floating base that carries a joint, or `None` if its base is fixed."""
    roots = model.body_rootid[model.jnt_bodyid]
    joints = np.flatnonzero(floating_joints(model) & (roots == roots[joint]))
    if not len(joints):
        return None
    return FloatingBase(model, joints[0]) if model.jnt_type[joints[0]] == FREE else PlanarBase(model, joints)
