"""Records which pipeline's shifts are active on a task, so that the next pipeline on that task can undo them."""

from typing import Any, NamedTuple

import numpy as np

from simshift.backends.attachments import WeakLink, attachments
from simshift.executors.host.executor import HostExecutor
from simshift.spec.checked import Shift

# The attribute of the task that holds its `Owner`.
OWNER = "_simshift_owner"


class Owner(NamedTuple):
    """The wrapper that last wrote to a task, and its shifts.

    The shifts stay here after the wrapper is deleted, and they are copied with the task.
    """

    wrapper: WeakLink
    shifts: list[Shift]


def owner_of(task: Any) -> Any:
    """Return the wrapper whose shifts are active on a task, or `None` if there is none or it has been deleted."""
    owner = attachments(task).get(OWNER)
    return owner and owner.wrapper()


def mark_owner(task: Any, wrapper: Any, executor: HostExecutor) -> None:
    """Record that a wrapper's shifts are active on a task."""
    attachments(task)[OWNER] = Owner(WeakLink(wrapper), [bound.shift for bound in executor.shifts])


def take_over(task: Any, wrapper: Any, executor: HostExecutor) -> None:
    """Make a wrapper the owner. An earlier owner's episode ends, and its values are reset to nominal."""
    owner = attachments(task).get(OWNER)
    earlier = owner and owner.wrapper()
    if earlier is wrapper:
        return
    if earlier is not None:
        earlier._executor.state.running[:] = False
    if owner and owner.shifts:
        # The earlier executor may be gone, or may have been built for a model that the task has since replaced.
        undoing = HostExecutor(executor.backend, owner.shifts, None)
        undoing.restore()
        for push in undoing.plan.pushes:
            undoing.hold_forces(push, np.arange(1), np.zeros((1, 3)))
    mark_owner(task, wrapper, executor)
