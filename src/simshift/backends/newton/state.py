"""Writes to a Newton state: resets of some worlds, and the disturbances that are applied in `solver.step`."""

from typing import Any

import newton
import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

from simshift.backends.kicks import kick_gains
from simshift.backends.newton.layout import Layout
from simshift.backends.newton.solvers import Solver
from simshift.backends.warp.arrays import uploaded
from simshift.backends.warp.disturbances import Disturbances, Kicked
from simshift.core.arrays import Ints
from simshift.spec.errors import UnsupportedError


@wp.kernel(enable_backward=False)
def _select(mask: wp.array[wp.bool], worlds: wp.array[wp.int32], chosen: wp.array[wp.bool]) -> None:
    row = wp.tid()
    chosen[row] = False
    if worlds[row] >= 0:
        chosen[row] = mask[worlds[row]]


@wp.kernel(enable_backward=False)
def _copy_rows(
    mask: wp.array[wp.bool], worlds: wp.array[wp.int32], source: wp.array[wp.float32], target: wp.array[wp.float32]
) -> None:
    row = wp.tid()
    if worlds[row] >= 0 and mask[wp.max(worlds[row], 0)]:
        target[row] = source[row]


@wp.kernel(enable_backward=False)
def _add_forces(
    forces: wp.array[wp.vec3], body_f: wp.array[wp.spatial_vector], before: wp.array[wp.spatial_vector]
) -> None:
    body = wp.tid()
    before[body] = body_f[body]
    body_f[body] = body_f[body] + wp.spatial_vector(forces[body], forces[body + forces.shape[0] // 2])


class States:
    """Writes to the states of one solver.

    Users swap their two states and clear the forces before every physics step. So only the solver's `step` knows
    which state to disturb. That method is wrapped on the solver instance as soon as a shift needs it.

    Attributes:
        steps_seen: How often the wrapped `step` has been called or captured.
    """

    def __init__(self, solver: Any, kind: Solver, layout: Layout) -> None:
        self._solver, self._kind, self._model = solver, kind, solver.model
        self._device = device = solver.model.device
        self.disturbances = Disturbances(layout.state(), device)
        self.pushes = self.perturbs = False
        self.steps_seen = 0
        joints = layout.worlds("joint")
        self._worlds_of = {
            f"joint_{part}": uploaded(np.repeat(joints, np.diff(layout.ints(f"joint_{part}_start"))), wp.int32, device)
            for part in ("q", "qd")
        }
        self._articulation_worlds = uploaded(layout.worlds("articulation"), wp.int32, device)
        self._articulations = wp.zeros(len(self._articulation_worlds), dtype=wp.bool, device=device)
        # In a model with a single world, the last entry selects what was built outside any world.
        last = 0 if layout.num_worlds == 1 else -1
        self._mask_worlds = uploaded([*range(self._model.world_count), last], wp.int32, device)
        self._mask = wp.zeros(len(self._mask_worlds), dtype=wp.bool, device=device)
        self._forces_before = wp.zeros(self._model.body_count, dtype=wp.spatial_vector, device=device)
        self._spare_state = self._model.state()
        self._step: Any = None

    def world_mask(self, mask: wp.array) -> wp.array:
        """Return a mask in the form that Newton takes. The result is valid until the next call."""
        wp.launch(_select, len(self._mask), [mask, self._mask_worlds, self._mask], device=self._device)
        return self._mask

    def restart(self, mask: wp.array, state: Any) -> None:
        """Clear the solver's history in the masked worlds. If `state` is given, also reset those worlds in it."""
        self.disturbances.forget(mask)
        if state is not None:
            for name, worlds in self._worlds_of.items():
                arguments = [mask, worlds, getattr(self._model, name), getattr(state, name)]
                wp.launch(_copy_rows, len(worlds), arguments, device=self._device)
            newton.eval_fk(self._model, state.joint_q, state.joint_qd, state, mask=self._articulations_in(mask))
        # `solver.reset` reads the state only if sleeping is enabled. It then needs the real state, not the spare one.
        elif getattr(self._solver, "enable_sleeping", False):
            return
        given = self._spare_state if state is None else state
        self._solver.reset(given, world_mask=self.world_mask(mask), flags=int(newton.StateFlags.NONE))

    def _articulations_in(self, mask: wp.array) -> wp.array:
        arguments = [mask, self._articulation_worlds, self._articulations]
        wp.launch(_select, len(self._articulations), arguments, device=self._device)
        return self._articulations

    def wrap_step(self) -> None:
        """Make the solver's `step` apply the disturbances from now on."""
        if self._step is None:
            self._step, self._solver.step = self._solver.step, self._disturbed_step

    def _disturbed_step(self, state_in: Any, *arguments: Any, **keywords: Any) -> Any:
        self.steps_seen += 1
        if self.perturbs:
            self._perturb(state_in)
        if not self.pushes:
            return self._step(state_in, *arguments, **keywords)
        forces = [self.disturbances.forces, state_in.body_f, self._forces_before]
        wp.launch(_add_forces, self._model.body_count, forces, device=self._device)
        try:
            return self._step(state_in, *arguments, **keywords)
        finally:
            wp.copy(state_in.body_f, self._forces_before)

    def _perturb(self, state: Any) -> None:
        pending = self.disturbances.pending
        articulations = self._articulations_in(pending)
        if self._kind.keeps_bodies:
            newton.eval_ik(self._model, state, state.joint_q, state.joint_qd, mask=articulations)
        self.disturbances.deliver_to(state.joint_q, state.joint_qd)
        newton.eval_fk(self._model, state.joint_q, state.joint_qd, state, mask=articulations)
        if hasattr(self._solver, "notify_state_changed"):
            self._solver.notify_state_changed(state, world_mask=self.world_mask(pending))
        self.disturbances.forget(pending)


def kicked_dofs(layout: Layout, bodies: Ints, names: tuple[str, ...]) -> Kicked:
    """Return the dofs by which (worlds, n) bodies move through the world, with the gains of a kick on them."""
    slides_of, hinges_of = layout.ints("joint_dof_dim").reshape(-1, 2).T
    frames = [getattr(layout.model, f"joint_X_{side}").numpy()[:, 3:] for side in "pc"]
    starts, joint_axes = layout.ints("joint_qd_start"), layout.model.joint_axis.numpy()
    dofs, gains = [], []
    for column, name in zip(bodies.T, names, strict=True):
        body_dofs, axes, rotation = [], [], Rotation.identity(len(column))
        for joints in _chain(layout, column):
            rotation = rotation * Rotation.from_quat(frames[0][joints])
            for slide in range(slides_of[joints].min()):
                body_dofs.append(starts[joints] + slide)
                axes.append(rotation.apply(joint_axes[body_dofs[-1]]))
            # An axis after a rotating dof has no fixed direction in the world.
            if hinges_of[joints].any():
                break
            rotation = rotation * Rotation.from_quat(frames[1][joints]).inv()
        gains.append(kick_gains(np.reshape(axes, (-1, len(column), 3)).swapaxes(0, 1), name))
        dofs += body_dofs
    # The bodies of one robot share dofs. Remove the duplicates, so that the robot is kicked only once.
    table = np.stack(dofs, axis=1)
    _, first = np.unique(table[0], return_index=True)
    return Kicked(table[:, first], np.concatenate(gains, axis=1)[:, first])


def _chain(layout: Layout, bodies: Ints) -> list[Ints]:
    """The joints from the world down to one body of each world."""
    chain = []
    while (bodies >= 0).any() and (layout.joint_of_body[bodies] >= 0).all():
        if (bodies < 0).any():
            raise UnsupportedError("params.body: the body's depth in the tree differs by world; kick the root body")
        chain.append(layout.joint_of_body[bodies])
        bodies = layout.parents[bodies]
    return chain[::-1]
