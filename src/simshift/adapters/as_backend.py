"""Gives the engine a `Backend` for any `DynamicsAdapter`."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, cast

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.bundled import CAPABILITY_OF, BundledAdapter
from simshift.adapters.overrides import bypassed_overrides, is_overridden
from simshift.backends.capabilities import Diagnostics, Prefetch, Review, Snapshots, TaskHooks
from simshift.backends.limits import Limits
from simshift.backends.protocols import Backend
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.backends.stepper import Stepper
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftWarning

_METHODS = [name for name, member in vars(DynamicsAdapter).items() if callable(member) and not name.startswith("_")]
_METHOD_OF = {capability: method for method, capability in CAPABILITY_OF.items()} | {"can_read": "read"}


def as_backend(adapter: DynamicsAdapter) -> Backend:
    """Return a bundled adapter's own backend. Any other adapter is wrapped, so that its methods are called."""
    if isinstance(adapter, BundledAdapter) and not any(is_overridden(adapter, method) for method in _METHODS):
        return adapter.backend
    return _AdapterBackend(adapter)


class _AdapterBackend(Backend):
    """A backend that calls an adapter. The adapter itself serves as each capability, since the method names match."""

    def __init__(self, adapter: DynamicsAdapter) -> None:
        self._adapter, self.num_worlds = adapter, adapter.num_worlds
        self._bundled: Backend | None = adapter.backend if isinstance(adapter, BundledAdapter) else None
        self.can_read, self.knows_overlaps = adapter.implements("read"), adapter.implements("footprint")
        self.may_lack_model = not adapter.implements("write")

    def list_params(self) -> list[str]:
        return self._adapter.list_params()

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        return self._adapter.select(param, index, component)

    def select_for(self, value: Any, param: str, index: Any = None, component: Any = None) -> Selection:
        return self._adapter.select_for(value, param, index, component)

    def nominal_of(self, param: str, index: Any = None) -> Floats:
        return self._adapter.get_nominal(param, index)

    def limits(self, selection: Selection, *, outright: bool = False) -> Limits:
        return self._adapter.limits(selection, outright=outright)

    def footprint(self, selection: Selection) -> set[Hashable]:
        return self._adapter.footprint(selection)

    def prepare(self, value_ranges: Sequence[ValueRange]) -> None:
        self._adapter.prepare(value_ranges)

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        self._adapter.write(worlds, writes)

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        return self._adapter.read_selection(worlds, selection)

    def refresh_state(self) -> None:
        self._adapter.refresh_state()

    def require(self, capability: str) -> Any:
        if capability not in _METHOD_OF:
            return super().require(capability)
        self._adapter.require(_METHOD_OF[capability])
        return self._adapter

    @property
    def prefetch(self) -> Prefetch | None:
        return self._adapter if self._adapter.implements("write_ahead") else None

    @property
    def snapshots(self) -> Snapshots:
        return cast(Snapshots, self._adapter)

    @property
    def diagnostics(self) -> Diagnostics:
        return cast(Diagnostics, self._adapter)

    @property
    def task(self) -> TaskHooks:
        return cast(TaskHooks, self._adapter)

    @property
    def review(self) -> Review | None:
        return self._bundled.review if self._bundled else None

    @property
    def scatter(self) -> Any:
        return self._bundled and self._bundled.scatter

    def start_memories(self, worlds: Ints, selections: Sequence[Selection]) -> bool:
        return self._bundled is not None and self._bundled.start_memories(worlds, selections)

    def asset_ids(self, kind: str, names: Sequence[str]) -> Ints:
        return self._bundled.asset_ids(kind, names) if self._bundled else super().asset_ids(kind, names)

    def move_ground(self, worlds: Ints, places: Floats | None) -> None:
        if self._bundled is not None:
            self._bundled.move_ground(worlds, places)

    def warnings_for(self, used: Collection[str]) -> list[ShiftWarning]:
        return bypassed_overrides(self._adapter, used) if self._bundled else []

    def stepper(self, timestep: float) -> Stepper:
        return self._adapter.motion(timestep)
