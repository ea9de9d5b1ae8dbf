"""The locomotion tasks, which reward speed along the x axis."""

import numpy as np

from simshift.core.arrays import Bools, Floats
from simshift.tasks.batched_task import Info
from simshift.tasks.gymnasium.base import GymnasiumTask, between, norms, per_body, squared_norms
from simshift.tasks.worlds import Worlds


class LocomotionTask(GymnasiumTask):
    """A task whose reward is the forward speed, plus a bonus for staying healthy, minus control and contact costs."""

    # The number of leading entries of qpos that give the robot's position on the ground.
    ground_axes = 1

    def location(self, sim: Worlds) -> Floats:
        """Return the position whose velocity is rewarded, with shape (worlds, ground_axes)."""
        return sim.qpos[:, : self.ground_axes]

    def healthy(self, sim: Worlds) -> Bools | None:
        """Return a mask of the robots that are upright, or `None` for a task that cannot fail."""
        return None

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        """Return each cost under its key in `info`."""
        return {"reward_ctrl": self.args.ctrl_cost_weight * squared_norms(actions)}

    def observe(self, sim: Worlds) -> np.ndarray:
        return np.concatenate([self.positions(sim, self.ground_axes), sim.qvel], axis=1)

    def act(self, sim: Worlds, actions: np.ndarray) -> None:
        self._location_before = self.location(sim).copy()
        super().act(sim, actions)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        velocity = (self.location(sim) - self._location_before) / sim.dt[:, None]
        info = self.reset_info(sim) | dict(zip(("x_velocity", "y_velocity"), velocity.T, strict=False))
        earned = info["reward_forward"] = self.args.forward_reward_weight * velocity[:, 0]
        self._healthy = self.healthy(sim)
        if self._healthy is not None:
            info["reward_survive"] = self._healthy * self.args.healthy_reward
            earned = earned + info["reward_survive"]
        costs = self.costs(sim, actions)
        return earned - sum(costs.values()), info | {key: -cost for key, cost in costs.items()}

    def terminated(self, sim: Worlds) -> Bools:
        if self._healthy is None or not self.args.terminate_when_unhealthy:
            return super().terminated(sim)
        return ~self._healthy

    def reset_info(self, sim: Worlds) -> Info:
        info = {"x_position": sim.qpos[:, 0]}
        if self.ground_axes == 2:
            info |= {"y_position": sim.qpos[:, 1], "distance_from_origin": norms(sim.qpos[:, :2])}
        return info


class HalfCheetah(LocomotionTask):
    gaussian_velocities = True


class Swimmer(LocomotionTask):
    ground_axes = 2


class Walker2d(LocomotionTask):
    def observe(self, sim: Worlds) -> np.ndarray:
        return np.concatenate([self.positions(sim, 1), sim.qvel.clip(-10, 10)], axis=1)

    def healthy(self, sim: Worlds) -> Bools:
        height, angle = sim.qpos[:, 1], sim.qpos[:, 2]
        return between(height, self.args.healthy_z_range) & between(angle, self.args.healthy_angle_range)

    def reset_info(self, sim: Worlds) -> Info:
        return super().reset_info(sim) | {"z_distance_from_origin": sim.qpos[:, 1] - self.template.init_qpos[1]}


class Hopper(Walker2d):
    def healthy(self, sim: Worlds) -> Bools:
        inside = between(np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1), self.args.healthy_state_range)
        return super().healthy(sim) & inside.all(axis=1) if b"\0" in inside.tobytes() else super().healthy(sim)


class Ant(LocomotionTask):
    ground_axes = 2
    gaussian_velocities = True
    needs_contact_forces = True

    def location(self, sim: Worlds) -> Floats:
        return sim.xpos[:, self.model.body(self.args.main_body).id, :2]

    def observe(self, sim: Worlds) -> np.ndarray:
        parts = [self.positions(sim, 2), sim.qvel]
        if self.args.include_cfrc_ext_in_observation:
            parts.append(per_body(sim.cfrc_ext).clip(*self.args.contact_force_range))
        return np.concatenate(parts, axis=1)

    def healthy(self, sim: Worlds) -> Bools:
        (lowest, highest), height = self.args.healthy_z_range, sim.qpos[:, 2]
        finite = np.isfinite(sim.qpos).all(axis=1) & np.isfinite(sim.qvel).all(axis=1)
        return finite & (lowest <= height) & (height <= highest)

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        forces = sim.cfrc_ext.clip(*self.args.contact_force_range)
        return super().costs(sim, actions) | {"reward_contact": self.args.contact_cost_weight * squared_norms(forces)}
