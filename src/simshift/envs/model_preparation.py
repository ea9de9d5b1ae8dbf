"""Compiles a task's model again where the shifts need that. It must happen before a batch copies the model."""

import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from simshift.backends.mujoco.backend import MujocoBackend
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.simulation import find_simulation
from simshift.engine.plan import Plan
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, located
from simshift.spec.params import ParameterParams
from simshift.tasks.batched_task import BatchedTask
from simshift.tasks.model_task import Robot as ModelHolder
from simshift.tasks.robot.model import Robot


def prepare_model(task: BatchedTask, shifts: Sequence[Shift]) -> None:
    """Give a task the model that its shifts need, if its source is known."""
    template = getattr(task, "template", None)
    if isinstance(template, Robot):
        _add_play(template, shifts)
    if template is not None:
        Plan(MujocoBackend(find_simulation(template, None, None)), shifts)
    elif task.model_path is not None and shifts:
        holder = ModelHolder(task.model)
        holder.fullpath, before = os.fspath(task.model_path), holder.model
        Plan(MujocoBackend(find_simulation(holder, None, None)), shifts)
        if holder.model is not before:
            task.model = holder.model


def _add_play(robot: Robot, shifts: Sequence[Shift]) -> None:
    """Add the joints for `joint_backlash`. They change the ids of other joints, so this precedes all other work."""
    for shift in shifts:
        if isinstance(shift.params, ParameterParams) and shift.params.param == "joint_backlash":
            backend, joints = MujocoBackend(find_simulation(robot, None, None)), np.zeros(0, dtype=np.intp)
            # The plan reports a wrong index.
            with suppress(ShiftError):
                joints = backend.select("joint_start_pos", shift.params.index).entities
            with located(shift.title):
                robot.add_play(np.intersect1d(joints, actuator_targets(robot.model, "joint")))
