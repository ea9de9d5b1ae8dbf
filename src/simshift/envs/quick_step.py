"""`QuickStep`: the checks of a single environment's usual step, in as few different operations as possible.

The physics evicts Python's code from the processor's caches, so each kind of operation costs about half a microsecond
in every step. All tests here look at the byte of a float that holds its sign and the top of its exponent.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from simshift.backends.capabilities import TaskHooks
from simshift.executors.host.executor import HostExecutor

# The top bytes of the doubles below 2^33, which is within MuJoCo's limit, and of the finite floats of any width.
MODEST = bytes(top for top in range(256) if top & 0x7F <= 0x41)
FINITE = bytes(top for top in range(256) if top & 0x7F < 0x7C)
DOUBLE, SINGLE = np.dtype(np.float64), np.dtype(np.float32)


class QuickStep(NamedTuple):
    """Views of the arrays that a step reads and writes. `task.data` must still be `data` for them to be valid."""

    running: memoryview
    steps: memoryview
    total_steps: memoryview
    task: Any
    data: Any
    speeds: np.ndarray
    warnings: np.ndarray
    no_warnings: bytes


def quick_step_for(executor: HostExecutor) -> QuickStep | None:
    """Return the views, or `None` if the shifts act in steps or the task does not keep an `MjData` as `data`."""
    task, state = executor.task, executor.state
    # A `DynamicsAdapter` serves as its own hooks. It is public, so it does not get this internal method.
    watched = task.watched_arrays() if isinstance(task, TaskHooks) else None
    if watched is None or executor.plan.acts_in_steps or sys.byteorder != "little":
        return None
    counters = (own.data for own in (state.running, state.clock.steps, state.clock.total_steps))
    return QuickStep(*counters, *watched, bytes(watched[-1].nbytes))  # type: ignore[call-arg]
