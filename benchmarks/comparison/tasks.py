"""The two tasks of the comparison. An episode has 100 steps of 20 ms, each with a reward from 0 to 1."""

from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

from simshift import BatchedTask

STEPS, CONTROL_STEP, MEMORY = 100, 0.02, 3


class Tracking(BatchedTask):
    """Move the first joint to a target. The policy sees its last actions and their effects, so it can adapt."""

    max_episode_steps = STEPS
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    # The largest start position and target, the distance at which the reward falls to 1/e, and a usual speed.
    reach: float
    tolerance: float
    speed: float

    def __init__(self, path: Path) -> None:
        self.model_path, self.model = str(path), mujoco.MjModel.from_xml_path(str(path))
        self.frame_skip = round(CONTROL_STEP / self.model.opt.timestep)
        self.targets, self.past = np.zeros(0), np.zeros(0)

    def reset(self, sim: Any, worlds: np.ndarray, random: Any) -> None:
        if len(self.targets) != len(sim.qpos):
            self.targets, self.past = np.zeros(len(sim.qpos)), np.zeros((len(sim.qpos), MEMORY, 1 + self.model.nv))
        draws = random.uniform(-1, 1, size=1 + self.model.nq)
        self.targets[worlds], sim.qpos[worlds, 0] = self.reach * draws[:, :2].T
        sim.qpos[worlds, 1:], self.past[worlds] = 0.05 * draws[:, 2:], 0.0

    def act(self, sim: Any, actions: np.ndarray) -> None:
        self.past[:, 1:] = self.past[:, :-1].copy()
        self.past[:, 0] = np.hstack([actions, sim.qvel / self.speed])
        sim.ctrl[:] = actions * self.model.actuator_ctrlrange[:, 1]

    def observe(self, sim: Any) -> np.ndarray:
        error = (self.targets - sim.qpos[:, 0])[:, None]
        state = [sim.qpos[:, :1] / self.reach, 5 * sim.qpos[:, 1:], sim.qvel / self.speed]
        return np.hstack(
            [error / self.reach, np.tanh(error / self.tolerance), *state, self.past.reshape(len(error), -1)]
        )

    def reward(self, sim: Any, actions: np.ndarray) -> np.ndarray:
        distance, jerk = np.abs(self.targets - sim.qpos[:, 0]), self.past[:, 0, 0] - self.past[:, 1, 0]
        nearness = 0.7 * np.exp(-distance / self.tolerance) + 0.3 * np.exp(-distance / self.reach)
        return nearness / (1 + 0.5 * jerk**2)


class Servo(Tracking):
    """Hold a weight at an angle, by setting the voltage of a Dynamixel XL330."""

    reach, tolerance, speed = 0.6, 0.05, 3.0


class CartPole(Tracking):
    """Drive a cart to a place while it balances a pole."""

    reach, tolerance, speed = 0.25, 0.1, 1.0

    def terminated(self, sim: Any) -> np.ndarray:
        return (np.abs(sim.qpos) > [1.0, 0.6]).any(axis=1)
