"""Steps a Newton solver's worlds for `simshift.check`."""

from typing import Any

import newton
import numpy as np

from simshift.backends.newton.layout import Layout
from simshift.backends.newton.solvers import MUJOCO, Solver
from simshift.backends.stepper import SUBSTEPS, Stepper, start_velocities
from simshift.backends.warp.arrays import GraphReplay
from simshift.core.arrays import Floats, Ints

# An action of 1 moves a drive's target by this offset, or gives a joint without a drive about this acceleration.
_TARGET_OFFSET, _ACCELERATION = 0.7, 60.0


class NewtonStepper(Stepper):
    """Uses its own states, contacts and control, so that the user's objects do not change."""

    def __init__(self, solver: Any, kind: Solver, layout: Layout, timestep: float) -> None:
        self._solver, self._model, self._timestep = solver, solver.model, timestep
        model, self._num_worlds = solver.model, layout.num_worlds
        self.state, self._next, self._control = model.state(), model.state(), model.control()
        self._pipeline = None if kind is MUJOCO else newton.CollisionPipeline(model)
        self._contacts = self._pipeline and self._pipeline.contacts()
        self._bodies = _places(layout.worlds("body"))
        self._dofs = _places(layout.worlds("joint")[layout.joint_of_dof])
        self.num_actions = int(self._dofs[1].max(initial=-1)) + 1

        joints, driven = layout.joint_of_dof, (model.joint_target_ke.numpy() > 0) & layout.scalar_dofs
        bodies = layout.ints("joint_child")[joints]
        inertias = np.trace(model.body_inertia.numpy()[bodies], axis1=1, axis2=2) + model.joint_armature.numpy()
        self._forces = _ACCELERATION * inertias * (layout.scalar_dofs & ~driven)
        self._driven, self._targets = driven, self._control.joint_target_q.numpy().copy()
        coordinates = layout.ints("joint_q_start")[joints] + np.arange(len(joints))
        self._coordinates = (coordinates - layout.ints("joint_qd_start")[joints])[driven]

    def reset(self, seed: int) -> None:
        state, model = self.state, self._model
        noise = start_velocities(seed, self._num_worlds, self.num_actions)[self._dofs]
        state.joint_qd.assign((model.joint_qd.numpy() + noise).astype(np.float32))
        newton.eval_fk(model, state.joint_q, state.joint_qd, state)
        self._next.assign(state)
        self._solver.reset(state, flags=int(newton.StateFlags.NONE))
        self._physics = GraphReplay(model.device, self._substeps)

    def _substeps(self) -> None:
        for state, after in [(self.state, self._next), (self._next, self.state)] * (SUBSTEPS // 2):
            state.clear_forces()
            if self._pipeline:
                self._pipeline.collide(state, self._contacts)
            self._solver.step(state, after, self._control, self._contacts, self._timestep)

    def step(self, actions: Floats) -> None:
        by_dof, targets = actions[self._dofs], self._targets.copy()
        targets[self._coordinates] += _TARGET_OFFSET * by_dof[self._driven]
        self._control.joint_target_q.assign(targets)
        self._control.joint_f.assign((self._forces * by_dof).astype(np.float32))
        self._physics()

    def observe(self) -> Floats:
        numbers = np.hstack([self.state.body_q.numpy(), self.state.body_qd.numpy()])
        rows = np.zeros((self._num_worlds, self._bodies[1].max() + 1, numbers.shape[1]))
        rows[self._bodies] = numbers
        return rows.reshape(self._num_worlds, -1)


def _places(worlds: Ints) -> tuple[Ints, Ints]:
    """Return each entity's world, and its position in that world. An entity without a world counts as in world 0."""
    worlds, places = np.maximum(worlds, 0), np.zeros(len(worlds), dtype=np.intp)
    order = np.argsort(worlds, kind="stable")
    places[order] = np.arange(len(worlds)) - np.searchsorted(worlds[order], worlds[order])
    return worlds, places
