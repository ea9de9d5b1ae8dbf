"""Steps SAPIEN's scenes for `simshift.check`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.backends.physx import state
from simshift.backends.physx.catalogue import Catalogue, is_dynamic
from simshift.backends.stepper import SUBSTEPS, Stepper, start_velocities
from simshift.core.arrays import Floats

# An action of 1 moves a drive's target by this offset.
_TARGET_OFFSET = 0.7


class PhysxStepper(Stepper):
    """Starts every episode from the state that the scenes had at construction. `close` restores that state."""

    def __init__(self, scenes: Sequence[Any], catalogues: Sequence[Catalogue]) -> None:
        self._scenes, self._catalogues = scenes, catalogues
        self._found = [scene.physx_system.pack() for scene in scenes]
        self._targets = [[joint.drive_target.copy() for joint in catalogue.parts["joint"]] for catalogue in catalogues]
        self.num_actions = len(self._targets[0])

    def reset(self, seed: int) -> None:
        self.close()
        velocities = start_velocities(seed, len(self._scenes), state.count_dofs(self._catalogues[0]))
        for catalogue, scene_velocities in zip(self._catalogues, velocities, strict=True):
            state.perturb(catalogue, np.zeros_like(scene_velocities), scene_velocities)

    def _drive(self, actions: Floats) -> None:
        for catalogue, targets, scene_actions in zip(self._catalogues, self._targets, actions, strict=True):
            for joint, target, action in zip(catalogue.parts["joint"], targets, scene_actions, strict=True):
                joint.set_drive_target(float(target[0] + _TARGET_OFFSET * action))

    def step(self, actions: Floats) -> None:
        self._drive(actions)
        for scene in self._scenes:
            for _ in range(SUBSTEPS):
                scene.step()

    def observe(self) -> Floats:
        rows = [
            [
                [*body.entity_pose.p, *body.entity_pose.q, *body.linear_velocity, *body.angular_velocity]
                for body in filter(is_dynamic, catalogue.parts["body"])
            ]
            for catalogue in self._catalogues
        ]
        return np.array(rows, dtype=np.float64).reshape(len(rows), -1)

    def close(self) -> None:
        for scene, saved in zip(self._scenes, self._found, strict=True):
            scene.physx_system.unpack(saved)
        self._drive(np.zeros((len(self._scenes), self.num_actions)))
