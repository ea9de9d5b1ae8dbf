"""Humanoid and HumanoidStandup."""

import numpy as np

from simshift.core.arrays import Bools, Floats
from simshift.tasks.batched_task import Info
from simshift.tasks.gymnasium.base import GymnasiumTask, between, per_body, squared_norms
from simshift.tasks.gymnasium.runners import LocomotionTask
from simshift.tasks.worlds import Worlds


def _observe(task: GymnasiumTask, sim: Worlds) -> np.ndarray:
    optional = {
        "cinert": per_body(sim.cinert),
        "cvel": per_body(sim.cvel),
        "qfrc_actuator": sim.qfrc_actuator[:, 6:],
        "cfrc_ext": per_body(sim.cfrc_ext),
    }
    included = [values for name, values in optional.items() if getattr(task.args, f"include_{name}_in_observation")]
    return np.concatenate([task.positions(sim, 2), sim.qvel, *included], axis=1)


def _tendons(sim: Worlds) -> Info:
    return {"tendon_length": sim.ten_length, "tendon_velocity": sim.ten_velocity}


class Humanoid(LocomotionTask):
    ground_axes = 2
    needs_contact_forces = True

    def location(self, sim: Worlds) -> Floats:
        masses = sim.parameter("body_mass")
        return np.einsum("wb,wbj->wj", masses, sim.xipos)[:, :2] / masses.sum(axis=1, keepdims=True)

    def observe(self, sim: Worlds) -> np.ndarray:
        return _observe(self, sim)

    def healthy(self, sim: Worlds) -> Bools:
        return between(sim.qpos[:, 2], self.args.healthy_z_range)

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        contact = self.args.contact_cost_weight * squared_norms(sim.cfrc_ext)
        return super().costs(sim, sim.ctrl) | {"reward_contact": contact.clip(*self.args.contact_cost_range)}

    def reset_info(self, sim: Worlds) -> Info:
        return super().reset_info(sim) | _tendons(sim)


class HumanoidStandup(GymnasiumTask):
    needs_contact_forces = True

    def observe(self, sim: Worlds) -> np.ndarray:
        return _observe(self, sim)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        # The original task accepts 'uph_cost_weight' but does not use it.
        lift = sim.qpos[:, 2] / sim.parameter("opt.timestep")
        control = self.args.ctrl_cost_weight * squared_norms(sim.ctrl)
        impact = (self.args.impact_cost_weight * squared_norms(sim.cfrc_ext)).clip(*self.args.impact_cost_range)
        terms = {"reward_linup": lift, "reward_quadctrl": -control, "reward_impact": -impact}
        return lift - control - impact + 1, self.reset_info(sim) | terms

    def reset_info(self, sim: Worlds) -> Info:
        x, y, z = sim.qpos[:, :3].T
        return {
            "x_position": x,
            "y_position": y,
            "z_distance_from_origin": z - self.template.init_qpos[2],
        } | _tendons(sim)
