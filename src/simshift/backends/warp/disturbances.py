"""Collects pushes, kicks and state noise on the device, and adds them to a simulator's state."""

from typing import Any, NamedTuple

import numpy as np
import warp as wp

from simshift.backends.warp.arrays import uploaded
from simshift.core.arrays import Floats, Ints


class StateLayout(NamedTuple):
    """Where each world's values are in the flat state arrays.

    Attributes:
        coordinates: (worlds + 1,) the index at which each world's positions start.
        dofs: (worlds + 1,) the index at which each world's velocities start.
        quaternions: (n, 2): the world and the first coordinate of each quaternion among the positions.
    """

    coordinates: Ints
    dofs: Ints
    quaternions: Ints
    num_bodies: int


class Kicked(NamedTuple):
    """The (worlds, n) dofs that a kick changes, and the (worlds or 1, n, 3) gains from the kick to dof velocities."""

    dofs: Ints
    gains: Floats


@wp.kernel(enable_backward=False)
def _add_forces(vectors: wp.array[wp.vec3d], bodies: wp.array2d[wp.int32], forces: wp.array[wp.vec3]) -> None:
    world, column = wp.tid()
    forces[bodies[world, column]] = forces[bodies[world, column]] + wp.vec3(vectors[world])


@wp.kernel(enable_backward=False)
def _add_kicks(
    vectors: wp.array[wp.vec3d],
    dofs: wp.array2d[wp.int32],
    gains: wp.array2d[wp.vec3d],
    velocities: wp.array[wp.float32],
    pending: wp.array[wp.bool],
) -> None:
    world, column = wp.tid()
    change = wp.float32(wp.dot(gains[world % gains.shape[0], column], vectors[world]))
    if change != 0.0:
        velocities[dofs[world, column]] = velocities[dofs[world, column]] + change
        pending[world] = True


@wp.kernel(enable_backward=False)
def _add_noise(
    noise: wp.array2d[wp.float64], starts: wp.array[wp.int32], changes: wp.array[wp.float32], pending: wp.array[wp.bool]
) -> None:
    world, column = wp.tid()
    index = starts[world] + column
    if index < starts[world + 1] and noise[world, column] != wp.float64(0.0):
        changes[index] = changes[index] + wp.float32(noise[world, column])
        pending[world] = True


@wp.kernel(enable_backward=False)
def _add_pending(
    pending: wp.array[wp.bool], starts: wp.array[wp.int32], changes: wp.array[wp.float32], live: wp.array[wp.float32]
) -> None:
    world = wp.tid()
    if pending[world]:
        for index in range(starts[world], starts[world + 1]):
            live[index] = live[index] + changes[index]


@wp.kernel(enable_backward=False)
def _normalize(quaternions: wp.array[wp.vec2i], changes: wp.array[wp.float32], live: wp.array[wp.float32]) -> None:
    first = quaternions[wp.tid()][1]
    if changes[first] != 0.0:
        length = wp.length(wp.vec4(live[first], live[first + 1], live[first + 2], live[first + 3]))
        for index in range(first, first + 4):
            live[index] = live[index] / length


@wp.kernel(enable_backward=False)
def _forget(
    mask: wp.array[wp.bool],
    coordinates: wp.array[wp.int32],
    dofs: wp.array[wp.int32],
    positions: wp.array[wp.float32],
    velocities: wp.array[wp.float32],
    pending: wp.array[wp.bool],
) -> None:
    world = wp.tid()
    if mask[world] and pending[world]:
        for index in range(coordinates[world], coordinates[world + 1]):
            positions[index] = 0.0
        for index in range(dofs[world], dofs[world + 1]):
            velocities[index] = 0.0
        pending[world] = False


class Disturbances:
    """The pushes, kicks and noise that all shifts on one simulator apply to its state.

    Attributes:
        forces: The sum of the pushes on each body in N, and then the sum of the torques on each body in N m.
        pending: (worlds + 1,) marks the worlds whose changes of position or velocity are not yet in the state.
    """

    def __init__(self, layout: StateLayout, device: Any) -> None:
        self._device, self._num_worlds = device, len(layout.dofs) - 1
        self.sizes = int(np.diff(layout.coordinates).max()), int(np.diff(layout.dofs).max())
        self._starts = [uploaded(starts, wp.int32, device) for starts in (layout.coordinates, layout.dofs)]
        self._changes = [wp.zeros(int(starts[-1]), device=device) for starts in (layout.coordinates, layout.dofs)]
        self._quaternions = uploaded(layout.quaternions.reshape(-1, 2), wp.vec2i, device)
        self._pushes: dict[str, tuple[wp.array, wp.array]] = {}
        self.forces = wp.zeros(2 * layout.num_bodies, dtype=wp.vec3, device=device)
        self.pending = wp.zeros(self._num_worlds + 1, dtype=wp.bool, device=device)

    def push_vectors(self, source: str, bodies: Ints) -> wp.array:
        """Return the array with one force for each world, which `source` applies to the (worlds, n) bodies."""
        key = f"{source}|{bodies[0].tolist()}"
        if key not in self._pushes:
            vectors = wp.zeros(self._num_worlds, dtype=wp.vec3d, device=self._device)
            self._pushes[key] = (vectors, uploaded(bodies, wp.int32, self._device))
        return self._pushes[key][0]

    def sum_pushes(self) -> None:
        """Recompute `forces` as the sum of all pushes."""
        self.forces.zero_()
        for key in sorted(self._pushes):
            vectors, bodies = self._pushes[key]
            wp.launch(_add_forces, bodies.shape, [vectors, bodies, self.forces], device=self._device)

    def upload_kicked(self, kicked: Kicked) -> tuple[wp.array, wp.array]:
        """Upload the dofs and the gains, for `add_kicks`."""
        return uploaded(kicked.dofs, wp.int32, self._device), uploaded(kicked.gains, wp.vec3d, self._device)

    def add_kicks(self, kicked: tuple[wp.array, wp.array], vectors: wp.array) -> None:
        """Add one kick velocity for each world to the pending changes."""
        wp.launch(_add_kicks, kicked[0].shape, [vectors, *kicked, self._changes[1], self.pending], device=self._device)

    def add_noise(self, positions: wp.array, velocities: wp.array) -> None:
        """Add noise to the pending changes. Each array is (worlds, size), with its size from `sizes`."""
        for noise, starts, changes in zip((positions, velocities), self._starts, self._changes, strict=True):
            wp.launch(_add_noise, noise.shape, [noise, starts, changes, self.pending], device=self._device)

    def deliver_to(self, positions: wp.array, velocities: wp.array) -> None:
        """Add the pending changes to a flat state, and normalize its quaternions. Call `forget(pending)` next."""
        for live, starts, changes in zip((positions, velocities), self._starts, self._changes, strict=True):
            wp.launch(_add_pending, self._num_worlds, [self.pending, starts, changes, live], device=self._device)
        quaternions = self._quaternions
        wp.launch(_normalize, len(quaternions), [quaternions, self._changes[0], positions], device=self._device)

    def forget(self, mask: wp.array) -> None:
        """Drop the pending changes of the masked worlds."""
        wp.launch(_forget, self._num_worlds, [mask, *self._starts, *self._changes, self.pending], device=self._device)
