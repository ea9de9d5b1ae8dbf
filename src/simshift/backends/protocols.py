"""`Backend`: what the engine needs from a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from simshift.backends.capabilities import (
    Diagnostics,
    Kicks,
    Prefetch,
    Pushes,
    Review,
    Snapshots,
    StateNoise,
    Substeps,
    TaskHooks,
)
from simshift.backends.limits import Limits
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.backends.stepper import Stepper
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, ShiftWarning, UnsupportedError


class Backend(ABC):
    """Reads and writes the parameters of all worlds of one simulator.

    The first eight methods are enough for every mode that shifts a parameter. The properties after them are the
    capabilities, which `capabilities.py` describes. They are optional, and the engine looks them up once, at build.

    Attributes:
        can_read: Whether `read_selection` returns what the simulator uses, and not only what was last written.
        knows_overlaps: Whether `footprint` detects when two parameter names write the same number.
        may_lack_model: Whether the simulator may build its model only in its first reset.
    """

    num_worlds: int
    can_read = True
    knows_overlaps = True
    may_lack_model = False

    @abstractmethod
    def list_params(self) -> list[str]:
        """Return the names of the parameters that this simulator has."""

    @abstractmethod
    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        """Resolve an address to the numbers that a shift may write."""

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        """Return the valid values of a selection. `outright` means that values are set, not derived from nominal."""
        return Limits.of(selection)

    @abstractmethod
    def footprint(self, selection: Selection) -> set[Hashable]:
        """Return keys for the numbers that a write changes, so that the engine can detect overlapping shifts."""

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        """Make the simulator ready for these values, or raise `ShiftError`. This is the last call of a build."""
        return

    @abstractmethod
    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Apply the writes in order, then refresh the derived values once. If one write fails, undo all of them."""

    @abstractmethod
    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        """Return the values in use, as (worlds, entities, components)."""

    def refresh_state(self) -> None:
        """Recompute the quantities that are derived from the state, after a write to the model."""
        return

    @property
    def pushes(self) -> Pushes | None:
        return None

    @property
    def kicks(self) -> Kicks | None:
        return None

    @property
    def state_noise(self) -> StateNoise | None:
        return None

    @property
    def substeps(self) -> Substeps | None:
        return None

    @property
    def prefetch(self) -> Prefetch | None:
        return None

    @property
    def review(self) -> Review | None:
        return None

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots()

    @property
    def scatter(self) -> Any:
        """The `WarpBackend` through which kernels write the parameters, or `None` if the simulator is not on Warp."""
        return None

    @property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics()

    @property
    def task(self) -> TaskHooks:
        return TaskHooks()

    def require(self, capability: str) -> Any:
        """Return the capability of this name, or raise the error of `why_missing`. `"can_read"` is valid too."""
        found = getattr(self, capability)
        if not found:
            raise self.why_missing(capability)
        return found

    def why_missing(self, capability: str) -> ShiftError:
        """Return the error for a shift that needs a capability which is `None`."""
        return UnsupportedError(f"this simulator has no support for {capability.replace('_', ' ')}; remove the shift")

    def start_memories(self, worlds: Ints, selections: Sequence[Selection]) -> bool:
        """After a reset, fill what delays and lags remember with the present values.

        Return whether that has changed the sensors' readings. Only a simulator with such parameters needs this.
        """
        return False

    def move_ground(self, worlds: Ints, places: Floats | None) -> None:
        """Put uneven ground under the robots. Only a simulator with such parameters needs this.

        After a reset, `places` has (worlds, 2) uniform numbers that say where in the pattern each robot starts. Before
        a step it is `None`.
        """
        return

    def asset_ids(self, kind: str, names: Sequence[str]) -> Ints:
        """Return the ids of named meshes, materials or textures."""
        raise UnsupportedError(f"this simulator cannot find a {kind} by its name; use the mode 'choice' with ids")

    def warnings_for(self, used: Collection[str]) -> list[ShiftWarning]:
        """Return warnings about the features that the shifts use. `used` has `"parameters"` or capability names."""
        return []

    def stepper(self, timestep: float) -> Stepper:
        """Return a stepper for `check`. `timestep`, in s, is used only if the simulator does not store a timestep."""
        raise UnsupportedError("simshift cannot step this simulator; pass a Gymnasium environment that uses it instead")

    def select_for(self, value: Any, param: str, index: Any = None, component: Any = None) -> Selection:
        """Like `select`, but select all components if `value` is a whole vector for a single entity."""
        return select_for_value(self.select, value, param, index, component)

    def nominal_of(self, param: str, index: Any = None) -> Floats:
        """Return a parameter's nominal values for all entities that `index` addresses."""
        return self.select(param, index).nominal


def select_for_value(select: Any, value: Any, param: str, index: Any, component: Any) -> Selection:
    """Implement `Backend.select_for` with a given `select` function."""
    selection: Selection = select(param, index, component)
    parameter = selection.parameter
    # On a global vector, RobustRLlib's index has already picked the components.
    is_picked = component is not None or (parameter.kind == "world" and index is not None)
    is_whole = isinstance(value, list | tuple | np.ndarray) and np.size(value) == parameter.width > 1
    return select(param, index, "all") if is_whole and selection.single and not is_picked else selection
