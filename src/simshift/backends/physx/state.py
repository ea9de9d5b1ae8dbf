"""Writes to a scene's state: held forces, kicks and noise."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from simshift.backends.kicks import kick_gains
from simshift.backends.physx.catalogue import Catalogue, is_dynamic, is_link
from simshift.core.arrays import Floats
from simshift.spec.errors import NoEffectWarning, ShiftError, warn

_ATTRIBUTE = "_simshift_forces"


class HeldForces:
    """Replaces a scene's `step`, and applies the forces before each step. PhysX clears forces after every step."""

    def __init__(self, scene: Any) -> None:
        self._scene, self._shadowed = weakref.ref(scene), vars(scene).get("step")
        self._forces: dict[str, tuple[list[Any], Floats]] = {}
        self._unfelt: set[str] = set()

    @classmethod
    def of(cls, scene: Any) -> "HeldForces":
        """Return the `HeldForces` of a scene. The first call installs it as the scene's `step`."""
        if not hasattr(scene, "__dict__"):
            raise ShiftError("a push needs a scene that was made as sapien.Scene(...)")
        if _ATTRIBUTE not in vars(scene):
            vars(scene)[_ATTRIBUTE] = vars(scene)["step"] = cls(scene)
        return vars(scene)[_ATTRIBUTE]

    def hold(self, source: str, bodies: list[Any], force: Floats, *, resumed: bool) -> None:
        """Replace the force of `source`. Unless `resumed`, warn if no step has applied its previous force."""
        if source in self._unfelt and not resumed:
            warn(NoEffectWarning("a push had no effect. Step with scene.step(), not with scene.physx_system.step()."))
        self._forces.pop(source, None)
        self._unfelt.discard(source)
        if force.any():
            self._forces[source] = ([body for body in bodies if is_dynamic(body)], force.copy())
            self._unfelt.update(() if resumed else [source])

    def __call__(self) -> None:
        for source in sorted(self._forces):
            bodies, force = self._forces[source]
            for body in bodies:
                if body.entity.scene is not None:
                    body.add_force_torque(force, np.zeros(3))
        self._unfelt.clear()
        scene: Any = self._scene()
        return self._shadowed() if self._shadowed else type(scene).step(scene)


def _is_floating(body: Any) -> bool:
    return is_dynamic(body.articulation.root if is_link(body) else body)


def _sliders(link: Any) -> list[Any]:
    """Return the joints by which a link slides in the world. These are the joints before the first rotating one."""
    chain: list[Any] = []
    while link is not None:
        chain = ([link.joint] if link.joint.dof else []) + chain
        link = link.parent
    turning = [position for position, joint in enumerate(chain) if joint.type != "prismatic"]
    return chain[: min(turning, default=len(chain))]


def gains_of(body: Any, name: str) -> Floats:
    """Return the (dofs, 3) matrix from a kick to the velocities by which a body floats or slides."""
    if _is_floating(body):
        return np.eye(3)
    axes = [joint.global_pose.to_transformation_matrix()[:3, 0] for joint in (_sliders(body) if is_link(body) else ())]
    return kick_gains(np.array(axes, dtype=np.float64), name)


def kick(bodies: list[Any], velocity: Floats) -> None:
    """Add a velocity to the bodies. The links of one robot share dofs, so the robot is kicked only once."""
    for body in {body.articulation if is_link(body) else body: body for body in bodies}.values():
        if not is_link(body):
            body.linear_velocity += velocity
        elif _is_floating(body):
            body.articulation.root_linear_velocity += velocity
        else:
            robot, speeds = body.articulation, body.articulation.qvel
            speeds[[robot.active_joints.index(joint) for joint in _sliders(body)]] += gains_of(body, "") @ velocity
            robot.qvel = speeds


def _moving_roots(catalogue: Catalogue) -> Iterator[tuple[Any, Any]]:
    """Yield each free body or articulation's root, with its articulation or `None`."""
    for body in catalogue.parts["body"]:
        if body.is_root if is_link(body) else is_dynamic(body):
            yield body, body.articulation if is_link(body) else None


def count_dofs(catalogue: Catalogue) -> int:
    """Return how many numbers `perturb` takes for positions, and for velocities."""
    return sum(6 * _is_floating(body) + (robot.dof if robot else 0) for body, robot in _moving_roots(catalogue))


def perturb(catalogue: Catalogue, positions: Floats, velocities: Floats) -> None:
    """Add noise to the state. A floating body takes three numbers for translation and three for rotation."""
    start = 0
    for body, robot in _moving_roots(catalogue):
        free = 6 * _is_floating(body)
        end = start + free + (robot.dof if robot else 0)
        moves, speeds, start = positions[start:end], velocities[start:end], end
        if free and moves.any():
            holder, name = (robot, "root_pose") if robot else (body.entity, "pose")
            pose = getattr(holder, name)
            turned = Rotation.from_rotvec(moves[3:6]) * Rotation.from_quat(np.roll(pose.q, -1))
            setattr(holder, name, type(pose)(pose.p + moves[:3], np.roll(turned.as_quat(), 1)))
        if free and speeds.any():
            holder, prefix = (robot, "root_") if robot else (body, "")
            for name, change in (("linear_velocity", speeds[:3]), ("angular_velocity", speeds[3:6])):
                setattr(holder, prefix + name, getattr(holder, prefix + name) + change)
        if moves[free:].any():
            robot.qpos += moves[free:]
        if speeds[free:].any():
            robot.qvel += speeds[free:]
