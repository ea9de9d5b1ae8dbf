"""The two inverted pendulums."""

import numpy as np

from simshift.core.arrays import Bools, Floats
from simshift.tasks.batched_task import Info
from simshift.tasks.gymnasium.base import GymnasiumTask
from simshift.tasks.worlds import Worlds


class InvertedPendulum(GymnasiumTask):
    def observe(self, sim: Worlds) -> np.ndarray:
        return np.concatenate([sim.qpos, sim.qvel], axis=1)

    def terminated(self, sim: Worlds) -> Bools:
        return ~np.isfinite(self.observe(sim)).all(axis=1) | (np.abs(sim.qpos[:, 1]) > 0.2)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        upright = ~self.terminated(sim)
        return upright.astype(np.float64), {"reward_survive": upright.astype(np.int64)}


class InvertedDoublePendulum(GymnasiumTask):
    gaussian_velocities = True

    def observe(self, sim: Worlds) -> np.ndarray:
        cart, angles = sim.qpos[:, :1], sim.qpos[:, 1:]
        clipped = np.concatenate([sim.qvel, sim.qfrc_constraint[:, :1]], axis=1).clip(-10, 10)
        return np.concatenate([cart, np.sin(angles), np.cos(angles), clipped], axis=1)

    def terminated(self, sim: Worlds) -> Bools:
        return sim.site_xpos[:, 0, 2] <= 1

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        tip = sim.site_xpos[:, 0]
        distance = 0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2
        velocity = 0.001 * sim.qvel[:, 1] ** 2 + 0.005 * sim.qvel[:, 2] ** 2
        bonus = self.args.healthy_reward * ~self.terminated(sim)
        terms = {"reward_survive": bonus, "distance_penalty": -distance, "velocity_penalty": -velocity}
        return bonus - distance - velocity, terms
