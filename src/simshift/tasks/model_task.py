"""Makes a task from a MuJoCo model, for the commands that accept an MJCF file instead of a task."""

import copy
import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from simshift.backends.stepper import SUBSTEPS, controls, start_velocities
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError
from simshift.tasks.batched_task import BatchedTask, WorldRandom
from simshift.tasks.worlds import Worlds


def is_mjcf(task: Any) -> bool:
    """Whether a task is given as the path of a model."""
    return isinstance(task, str | os.PathLike) and Path(task).suffix.lower() in (".xml", ".mjcf", ".urdf")


class Robot:
    """A copy of a model with its data. It keeps the MJCF's path, if any, so that a shift can recompile the model."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, mujoco.MjModel):
            self.model = copy.copy(source)
        else:
            self.fullpath = str(Path(source).expanduser())
            try:
                self.model = mujoco.MjModel.from_xml_path(self.fullpath)
            except ValueError as error:
                raise ShiftError(f"{source}: {str(error).strip()}") from None
        self.data = mujoco.MjData(self.model)

    def close(self) -> None:
        """There is nothing to free."""


class ModelTask(BatchedTask):
    """A task that never terminates and whose reward is always 0.

    It starts from the first keyframe, or else from the model's default pose, with random velocities.
    """

    frame_skip = SUBSTEPS

    def __init__(self, source: Any) -> None:
        self.template = Robot(source)
        self.action_space = Box(-1.0, 1.0, (self.model.nu,), np.float64)

    @property
    def model(self) -> mujoco.MjModel:
        return self.template.model

    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        if self.model.nkey:
            sim.batch.reset(worlds, keyframe=0, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        for world, generator in zip(worlds, random.generators, strict=True):
            sim.qvel[world] += start_velocities(int(generator.integers(2**32)), 1, self.model.nv)[0]

    def act(self, sim: Worlds, actions: np.ndarray) -> None:
        sim.ctrl[:] = controls(self.model, actions)

    def observe(self, sim: Worlds) -> np.ndarray:
        return np.hstack([sim.qpos, sim.qvel, sim.sensordata])

    def reward(self, sim: Worlds, actions: np.ndarray) -> Floats:
        return np.zeros(len(actions))
