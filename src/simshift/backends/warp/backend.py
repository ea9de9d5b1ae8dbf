"""The interface between the engine's kernels and a simulator on Warp."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import warp as wp

from simshift.backends.bundled import BundledBackend, state_changes
from simshift.backends.capabilities import Kicks, Noise, Pushes, StateNoise
from simshift.backends.kicks import why_kick_is_inert
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.backends.warp.arrays import refuse_in_capture, uploaded
from simshift.backends.warp.disturbances import Disturbances
from simshift.backends.warp.overflow import Overflows
from simshift.backends.warp.scatter import Changes, Writer
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import located


class WarpBackend(BundledBackend):
    """A backend whose writes can run as kernels.

    A mask is a Warp array with one entry for each world, and it may have one extra entry. In a selection of pushed
    bodies, the handle is their (worlds, n) positions. In a selection of kicked bodies, it is a `Kicked`.
    """

    device: Any
    changes: Changes
    overflows: Overflows

    @property
    def scatter(self) -> "WarpBackend":
        return self

    @property
    def pushes(self) -> Pushes:
        return self

    @property
    def kicks(self) -> Kicks:
        return self

    @property
    def state_noise(self) -> StateNoise:
        return self

    @abstractmethod
    def select_bodies(self, index: Any) -> Selection:
        """Resolve the bodies of a push."""

    def select_turned(self, index: Any) -> Selection:
        """Resolve the bodies of a push that is a torque."""
        bodies = self.select_bodies(index)
        return replace(bodies, handle=bodies.handle + len(self.disturbances.forces) // 2)

    @abstractmethod
    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why forces along `directions` (n, 3) cannot move the bodies, or return `None` if they can."""

    @abstractmethod
    def select_kicked(self, index: Any) -> Selection:
        """Resolve the bodies of a kick."""

    @property
    @abstractmethod
    def disturbances(self) -> Disturbances:
        """The pushes, kicks and noise to apply to the state. All backends on one simulator share this object."""

    @abstractmethod
    def writer(self, selection: Selection) -> Writer | None:
        """Return a `Writer` that writes a selection with kernels, or `None` if only the host can compute the write."""

    @abstractmethod
    def refresh(self, writers: Sequence[Writer], mask: wp.array) -> None:
        """Update everything that depends on these writers' arrays in the masked worlds. Call it once after they ran."""

    def refresh_allocates(self) -> bool:
        """Whether the simulator's code in `refresh` allocates memory from Warp's pool."""
        return False

    def check_capture(self, writers: Sequence[Writer]) -> None:
        """Raise `ShiftError` if a graph is being captured and `refresh` cannot be captured."""
        return

    def restart(self, mask: wp.array, state: Any) -> None:
        """Start new episodes in the masked worlds. This is called after their parameters have been written."""
        # Save the solver's overflow flags, because a reset clears them.
        self.overflows.note()

    @abstractmethod
    def deliver_pushes(self) -> None:
        """Make the simulator apply `disturbances.forces`."""

    @abstractmethod
    def deliver_changes(self) -> None:
        """Add the pending changes of position and velocity to the state."""

    def check_delivery(self) -> None:
        """Warn if the disturbances of earlier steps have not reached the simulator."""
        return

    def overflowed(self) -> Bools:
        """Return the worlds in which the solver has ever dropped contacts or constraint rows from full buffers."""
        refuse_in_capture(self.device, "overflowed() reads the simulator on the host")
        return self.overflows.worlds()

    def take_overflows(self) -> Bools:
        """Like `overflowed`, but only for the time since the last call of this method."""
        refuse_in_capture(self.device, "take_overflows() reads the simulator on the host")
        return self.overflows.take()

    def launch(self, writers: Sequence[Writer], mask: wp.array, *, only_if_changed: bool = False) -> None:
        """Apply the writes in order, then refresh. If anything fails, undo the writes."""
        self.changes.clear()
        launched = []
        try:
            for part in (part for writer in writers for part in writer.parts):
                part.launch(mask, self.changes)
                launched.append(part)
            if only_if_changed:
                self._if_changed(lambda: self.refresh(writers, self.changes.worlds))
            elif writers:
                self.refresh(writers, mask)
        except BaseException:
            # During a capture no kernel has run, so there is nothing to undo.
            if not self.device.is_capturing:
                for part in reversed(launched):
                    part.undo(mask)
                self.changes.clear()
                with suppress(Exception):
                    self.refresh(writers, mask)
            raise

    def _if_changed(self, work: Callable[[], None]) -> None:
        # Only recent CUDA versions have conditional graph nodes, and such nodes must not allocate. Without one, always
        # refresh: that is slower, but gives the same result.
        in_cuda_graph = self.device.is_cuda and self.device.is_capturing
        if in_cuda_graph and (self.refresh_allocates() or not wp.is_conditional_graph_supported()):
            work()
        else:
            with wp.ScopedDevice(self.device):
                wp.capture_if(self.changes.any, work)

    def mask_of(self, worlds: Ints, into: wp.array | None = None) -> wp.array:
        """Upload the positions of some worlds as a mask. The mask is written to `into`, or else to a new array."""
        refuse_in_capture(self.device, "this call uploads the positions of worlds from the host")
        mask = wp.empty(self.num_worlds, dtype=wp.bool, device=self.device) if into is None else into
        mask.assign(np.isin(self.all_worlds, worlds))
        return mask

    def spread(self, worlds: Ints, rows: Floats) -> Floats:
        """Return an array over all worlds, with `rows` in `worlds` and zeros elsewhere."""
        whole = np.zeros((self.num_worlds, *rows.shape[1:]))
        whole[worlds] = rows
        return whole

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        refuse_in_capture(self.device, "this force comes from the host")
        vectors = self.disturbances.push_vectors(source, bodies.handle)
        all_forces = vectors.numpy().copy()
        all_forces[worlds] = forces
        vectors.assign(all_forces)
        self.disturbances.sum_pushes()
        self.deliver_pushes()

    def prepare_unplanned(self, selection: Selection, values: Floats) -> None:
        refuse_in_capture(self.device, "this write takes values from the host")
        whole = np.broadcast_to(values, (len(values), *selection.shape))
        with located(selection.parameter.name):
            self.prepare([ValueRange(selection, whole.min(axis=0), whole.max(axis=0))])
            self.diagnostics.rehearse(np.arange(len(whole)), [Write(selection, whole)])

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        return why_kick_is_inert(bodies, bodies.handle.gains, directions)

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        vectors = uploaded(self.spread(worlds, velocities), wp.vec3d, self.device)
        self.disturbances.add_kicks(self.disturbances.upload_kicked(bodies.handle), vectors)
        self.deliver_changes()

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        drawn = state_changes(noise, (q_sigma, v_sigma), self.disturbances.sizes)
        changes = [np.zeros((len(worlds), 0)) if change is None else change for change in drawn]
        self.disturbances.add_noise(*(uploaded(self.spread(worlds, rows), wp.float64, self.device) for rows in changes))
        self.deliver_changes()
