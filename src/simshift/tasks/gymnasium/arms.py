"""Reacher and Pusher."""

from collections.abc import Callable

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.tasks.batched_task import Info, WorldRandom
from simshift.tasks.gymnasium.base import GymnasiumTask, norms, squared_norms
from simshift.tasks.worlds import Worlds


class Arm(GymnasiumTask):
    """A task whose reward is the negative sum of the distance from the goal and the control cost."""

    def position(self, sim: Worlds, body: str) -> Floats:
        """Return the position of a body in each world, with shape (worlds, 3)."""
        return sim.xpos[:, self.model.body(body).id]

    def terms(self, offset: Floats, actions: np.ndarray) -> Info:
        """Return the reward's terms, given the offset from the goal."""
        return {
            "reward_dist": -norms(offset) * self.args.reward_dist_weight,
            "reward_ctrl": -squared_norms(actions) * self.args.reward_control_weight,
        }

    def start_velocities(self, random: WorldRandom, at_rest: int) -> Floats:
        """Draw the start velocities. The last `at_rest` entries belong to objects, and are set to 0."""
        velocities = self.template.init_qvel + random.uniform(-0.005, 0.005, self.model.nv)
        velocities[:, -at_rest:] = 0.0
        return velocities


def _draw_points(random: WorldRandom, low: list[float], high: list[float], accept: Callable[[float], bool]) -> Floats:
    """Draw a point in a rectangle for each world. Repeat until `accept` is true for its distance from the origin."""
    points = []
    for generator in random.generators:
        while not accept(float(np.linalg.norm(point := generator.uniform(low, high)))):
            pass
        points.append(point)
    return np.array(points)


class Reacher(Arm):
    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        sim.qpos[worlds] = random.uniform(-0.1, 0.1, self.model.nq) + self.template.init_qpos
        sim.qpos[worlds, -2:] = _draw_points(random, [-0.2, -0.2], [0.2, 0.2], lambda distance: distance < 0.2)
        sim.qvel[worlds] = self.start_velocities(random, at_rest=2)

    def _offset(self, sim: Worlds) -> Floats:
        return self.position(sim, "fingertip") - self.position(sim, "target")

    def observe(self, sim: Worlds) -> np.ndarray:
        angles = sim.qpos[:, :2]
        parts = [np.cos(angles), np.sin(angles), sim.qpos[:, 2:], sim.qvel[:, :2], self._offset(sim)[:, :2]]
        return np.concatenate(parts, axis=1)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        terms = self.terms(self._offset(sim), actions)
        return terms["reward_dist"] + terms["reward_ctrl"], terms


class Pusher(Arm):
    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        sim.qpos[worlds] = self.template.init_qpos
        sim.qpos[worlds, -4:-2] = _draw_points(random, [-0.3, -0.2], [0.0, 0.2], lambda distance: distance > 0.17)
        sim.qpos[worlds, -2:] = 0.0
        sim.qvel[worlds] = self.start_velocities(random, at_rest=4)

    def observe(self, sim: Worlds) -> np.ndarray:
        places = [self.position(sim, body) for body in ("tips_arm", "object", "goal")]
        return np.concatenate([sim.qpos[:, :7], sim.qvel[:, :7], *places], axis=1)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        puck = self.position(sim, "object")
        terms = self.terms(puck - self.position(sim, "goal"), actions)
        terms["reward_near"] = -norms(puck - self.position(sim, "tips_arm")) * self.args.reward_near_weight
        return terms["reward_dist"] + terms["reward_ctrl"] + terms["reward_near"], terms
