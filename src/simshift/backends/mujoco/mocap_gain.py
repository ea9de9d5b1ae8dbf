"""`actuator_gear` for a robot without actuators whose actions move a mocap target, such as Fetch."""

from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import VirtualBinding
from simshift.backends.mujoco.edit import Record
from simshift.backends.private_code import privatize, stock_class
from simshift.spec.vocabulary import Parameter

if TYPE_CHECKING:
    from simshift.backends.mujoco.source import Source

NAME = "position_action_scale"
PARAMETER = Parameter(NAME, "world", "m", "How far a full action moves the gripper's target")
_FETCH = "gymnasium_robotics.envs.fetch.fetch_env"
# The scale (m) that is hard-coded in Fetch's `_set_action`.
_FETCH_SCALE = 0.05


class MocapGain(VirtualBinding):
    """The scale from an action to the target's motion. The record stores it, and `deliver_to` passes it to the task."""

    def install(self, model: mujoco.MjModel, record: Record, num_worlds: int, source: "Source | None") -> None:
        if NAME not in record.virtual:
            record.add_virtual(NAME, np.array([[record.derived[NAME]]]), num_worlds)


def nominal_gain(task: Any) -> float | None:
    """Return the task's action scale, or `None` if the task has no such scale."""
    return getattr(task, NAME, _FETCH_SCALE if stock_class(task, _FETCH) else None)


def deliver_to(task: Any, record: Record) -> None:
    """Give the task the scale that the record holds."""
    if NAME not in record.virtual:
        return
    scale = float(record.virtual[NAME][0, 0, 0])
    if hasattr(task, NAME):
        setattr(task, NAME, scale)
    else:
        # Of Fetch's classes that define the method, the last one in the MRO contains the hard-coded scale.
        stock = [kind for kind in type(task).__mro__ if kind.__module__ == _FETCH and "_set_action" in vars(kind)][-1]
        privatize(task, stock, ("_set_action",)).literals["_set_action"] = {_FETCH_SCALE: scale}
