"""The locomotion tasks, which reward speed along the x axis."""

from functools import cached_property

import numpy as np

from simshift.core.arrays import Bools, Floats
from simshift.tasks.batched_task import Info
from simshift.tasks.gymnasium.base import GymnasiumTask, between, clipped, norms, per_body, squared_norms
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

    def velocities(self, sim: Worlds, place: Floats) -> Info:
        """Return the mean velocities of the last step, which has ended at `place`."""
        # Arrays of one axis take NumPy's fastest loops.
        before, dt = self._location_before, sim.dt
        velocities = {"x_velocity": (place[:, 0] - before[:, 0]) / dt}
        if self.ground_axes == 2:
            velocities["y_velocity"] = (place[:, 1] - before[:, 1]) / dt
        return velocities

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        info = self.reset_info(sim)
        info.update(self.velocities(sim, self.location(sim)))
        earned = info["reward_forward"] = self.args.forward_reward_weight * info["x_velocity"]
        self._healthy = self.healthy(sim)
        if self._healthy is not None:
            info["reward_survive"] = self._healthy * self.args.healthy_reward
            earned = earned + info["reward_survive"]
        total = None
        for key, cost in self.costs(sim, actions).items():
            info[key], total = -cost, cost if total is None else total + cost
        return earned - total, info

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
        return np.concatenate([self.positions(sim, 1), clipped(sim.qvel.copy(), -10.0, 10.0)], axis=1)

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

    @cached_property
    def _main_body(self) -> int:
        return self.model.body(self.args.main_body).id

    def location(self, sim: Worlds) -> Floats:
        return sim.xpos[:, self._main_body, :2]

    def observe(self, sim: Worlds) -> np.ndarray:
        parts = [self.positions(sim, 2), sim.qvel]
        if self.args.include_cfrc_ext_in_observation:
            parts.append(clipped(per_body(sim.cfrc_ext), *self.args.contact_force_range))
        return np.concatenate(parts, axis=1)

    def healthy(self, sim: Worlds) -> Bools:
        (lowest, highest), height = self.args.healthy_z_range, sim.qpos[:, 2]
        upright, finite = (lowest <= height) & (height <= highest), np.isfinite(np.concatenate([sim.qpos, sim.qvel], 1))
        return upright & finite.all(axis=1) if b"\0" in finite.tobytes() else upright

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        forces = clipped(sim.cfrc_ext, *self.args.contact_force_range)
        return super().costs(sim, actions) | {"reward_contact": self.args.contact_cost_weight * squared_norms(forces)}
