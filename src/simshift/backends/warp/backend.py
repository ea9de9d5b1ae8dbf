"""The interface between the engine's kernels and a simulator on Warp."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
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
    """A backend whose writes can be kernels. Masks are Warp arrays with an entry for each world, or one more.

    The handle of pushed bodies is their (worlds, n) positions, and that of kicked ones a `Kicked`.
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

    @abstractmethod
    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why forces along `directions` (n, 3) cannot move the bodies, or return `None` if they can."""

    @abstractmethod
    def select_kicked(self, index: Any) -> Selection:
        """Resolve the bodies of a kick."""

    @property
    @abstractmethod
    def disturbances(self) -> Disturbances:
        """What is due to the state. All adapters on one simulator share it."""

    @abstractmethod
    def writer(self, selection: Selection) -> Writer | None:
        """Return a selection's write as kernels, or `None` if only the host can work it out."""

    @abstractmethod
    def refresh(self, writers: Sequence[Writer], mask: wp.array) -> None:
        """Do all that must follow these writers' launches in the masked worlds, once."""

    def refresh_allocates(self) -> bool:
        """Whether the simulator's own part of `refresh` takes memory from Warp's pool."""
        return False

    def check_capture(self, writers: Sequence[Writer]) -> None:
        """Raise `ShiftError` if a graph is being captured and `refresh` cannot take part."""
        return

    def restart(self, mask: wp.array, state: Any) -> None:
        """Note that new episodes begin in the masked worlds, after their parameters have been written."""
        # A reset clears the solver's own flags.
        self.overflows.note()

    @abstractmethod
    def deliver_pushes(self) -> None:
        """Have the simulator apply `disturbances.forces`."""

    @abstractmethod
    def deliver_changes(self) -> None:
        """Have the state get the pending changes of position and velocity."""

    def check_delivery(self) -> None:
        """Warn if the disturbances of earlier steps have not reached the simulator."""
        return

    def overflowed(self) -> Bools:
        """Return the worlds in which the solver has ever dropped contacts or constraint rows for want of room."""
        refuse_in_capture(self.device, "overflowed() needs the host")
        return self.overflows.worlds()

    def take_overflows(self) -> Bools:
        """As `overflowed`, since the last call of this."""
        refuse_in_capture(self.device, "take_overflows() needs the host")
        return self.overflows.take()

    def launch(self, writers: Sequence[Writer], mask: wp.array, *, only_if_changed: bool = False) -> None:
        """Carry out the writes in order, then refresh. A failure undoes them."""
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
            # In a capture nothing has run.
            if not self.device.is_capturing:
                for part in reversed(launched):
                    part.undo(mask)
                self.changes.clear()
                with suppress(Exception):
                    self.refresh(writers, mask)
            raise

    def _if_changed(self, work: Callable[[], None]) -> None:
        # CUDA's conditional nodes are recent, and may not allocate. Refreshing what has not changed is only slower.
        in_cuda_graph = self.device.is_cuda and self.device.is_capturing
        if in_cuda_graph and (self.refresh_allocates() or not wp.is_conditional_graph_supported()):
            work()
        else:
            with wp.ScopedDevice(self.device):
                wp.capture_if(self.changes.any, work)

    def mask_of(self, worlds: Ints, into: wp.array | None = None) -> wp.array:
        """Upload positions as a mask, to a new array or `into` one."""
        refuse_in_capture(self.device, "worlds that are given as positions are uploaded")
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
        held = vectors.numpy().copy()
        held[worlds] = forces
        vectors.assign(held)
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
        self.disturbances.add_noise(*(uploaded(self.spread(worlds, own), wp.float64, self.device) for own in changes))
        self.deliver_changes()
