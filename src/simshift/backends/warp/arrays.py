"""Helpers for Warp arrays and graphs: flat views, copies to and from the host, and checks for graph capture."""

from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp

from simshift.spec.errors import ShiftError


def flat(array: wp.array) -> wp.array:
    """Return a one-dimensional view of a float32 array, whose elements may be vectors or matrices."""
    # Make the view from the pointer, because Warp refuses to view an array that has a gradient. The view has none.
    count = array.size * wp.types.type_size(array.dtype)
    view = wp.array(ptr=array.ptr, dtype=wp.float32, shape=count, device=array.device)
    view.owner_array = array
    return view


def uploaded(values: Any, dtype: Any, device: Any) -> wp.array:
    """Copy host values to a new array on the device."""
    refuse_in_capture(device, "this call takes values from the host")
    return wp.array(np.ascontiguousarray(values), dtype=dtype, device=device)


def downloaded(array: wp.array) -> np.ndarray:
    """Return an array's values on the host, for reading only. The result is a view on the CPU and a copy on CUDA."""
    refuse_in_capture(array.device, "this call reads the simulator on the host")
    return array.numpy()


def refuse_in_capture(device: Any, what: str, remedy: str = "Call it before or after the capture") -> None:
    """Raise `ShiftError` if a graph is being captured. `what` describes the operation that cannot be captured."""
    if device.is_capturing:
        raise ShiftError(f"{what}, which a captured graph cannot do. {remedy}.")


class GraphReplay:
    """Runs `work` as a graph. The first call runs `work` directly to load its kernels, and then captures the graph."""

    def __init__(self, device: Any, work: Callable[[], None]) -> None:
        self._device, self._work, self._graph = device, work, None

    def __call__(self) -> None:
        if self._graph is not None:
            wp.capture_launch(self._graph)
            return
        with wp.ScopedDevice(self._device):
            self._work()
            with wp.ScopedCapture(device=self._device) as capture:
                self._work()
        self._graph = capture.graph
