"""Gymnasium's v4 MuJoCo tasks, as changes to their v5 forms. Pusher-v4 does not load on MuJoCo 3 or later."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from simshift.core.arrays import Floats
from simshift.tasks.batched_task import Info
from simshift.tasks.gymnasium import arms, humanoids, pendulums, runners
from simshift.tasks.gymnasium.base import GymnasiumTask, norms
from simshift.tasks.worlds import Worlds


class V4Task(GymnasiumTask):
    """A v4 task. Its reset has no `info`."""

    # The arguments of the v5 form that are constants in v4.
    constants: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        vars(self.args).update(self.constants)

    def reset_info(self, sim: Worlds) -> Info:
        return {}

    def complete(self, original: Any) -> None:
        """Give an original task, which has just taken over a world's state, the attributes that its reset sets."""


class _Locomotion(V4Task, runners.LocomotionTask):
    """Unlike in v5, the step in which the robot falls still earns the bonus for staying healthy."""

    def report(self, forward: Floats, bonus: Any, costs: Info) -> Info:
        """Return the terms of the reward that `info` holds."""
        return {}

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        place, args = self.location(sim), self.args
        info = {"x_position": place[:, 0], **self.velocities(sim, place)}
        forward, costs = args.forward_reward_weight * info["x_velocity"], self.costs(sim, actions)
        self._healthy = healthy = self.healthy(sim)
        bonus = 0.0 if healthy is None else (healthy | bool(args.terminate_when_unhealthy)) * float(args.healthy_reward)
        if self.ground_axes == 2:
            info |= {"y_position": place[:, 1], "distance_from_origin": norms(place), "forward_reward": forward}
        return forward + bonus - sum(costs.values()), self.report(forward, bonus, costs) | info


class Hopper(_Locomotion, runners.Hopper):
    pass


class Walker2d(_Locomotion, runners.Walker2d):
    pass


class HalfCheetah(_Locomotion, runners.HalfCheetah):
    def report(self, forward: Floats, bonus: Any, costs: Info) -> Info:
        return {"reward_run": forward, "reward_ctrl": -costs["reward_ctrl"]}


class Swimmer(_Locomotion, runners.Swimmer):
    def report(self, forward: Floats, bonus: Any, costs: Info) -> Info:
        return {"reward_fwd": forward, "reward_ctrl": -costs["reward_ctrl"]}


class Ant(_Locomotion, runners.Ant):
    constants: ClassVar = {"forward_reward_weight": 1.0, "main_body": "torso"}

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.needs_contact_forces = bool(self.args.use_contact_forces)

    def observe(self, sim: Worlds) -> np.ndarray:
        parts = [self.positions(sim, 2), sim.qvel]
        if self.needs_contact_forces:
            parts.append(_rows(sim.cfrc_ext).clip(*self.args.contact_force_range))
        return np.concatenate(parts, axis=1)

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        return (runners.Ant if self.needs_contact_forces else runners.LocomotionTask).costs(self, sim, actions)

    def report(self, forward: Floats, bonus: Any, costs: Info) -> Info:
        # The original task reports the contact cost, if there is one, in place of the control cost.
        cost = costs.get("reward_contact", costs["reward_ctrl"])
        return {"reward_forward": forward, "reward_ctrl": -cost, "reward_survive": bonus}


def _rows(values: Floats) -> Floats:
    return values.reshape(len(values), -1)


def _observe_humanoid(task: GymnasiumTask, sim: Worlds) -> np.ndarray:
    fields = (sim.qvel, sim.cinert, sim.cvel, sim.qfrc_actuator, sim.cfrc_ext)
    return np.concatenate([task.positions(sim, 2), *map(_rows, fields)], axis=1)


class Humanoid(_Locomotion, humanoids.Humanoid):
    def observe(self, sim: Worlds) -> np.ndarray:
        return _observe_humanoid(self, sim)

    def costs(self, sim: Worlds, actions: np.ndarray) -> Info:
        return runners.LocomotionTask.costs(self, sim, sim.ctrl)

    def report(self, forward: Floats, bonus: Any, costs: Info) -> Info:
        return {"reward_linvel": forward, "reward_quadctrl": -costs["reward_ctrl"], "reward_alive": bonus}


class HumanoidStandup(V4Task, humanoids.HumanoidStandup):
    constants: ClassVar = {
        "exclude_current_positions_from_observation": True,
        "reset_noise_scale": 0.01,
        "ctrl_cost_weight": 0.1,
        "impact_cost_weight": 5e-7,
        "impact_cost_range": (-np.inf, 10.0),
    }

    def observe(self, sim: Worlds) -> np.ndarray:
        return _observe_humanoid(self, sim)


class InvertedPendulum(V4Task, pendulums.InvertedPendulum):
    constants: ClassVar = {"reset_noise_scale": 0.01}

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        return np.ones(len(actions)), {}


class InvertedDoublePendulum(V4Task, pendulums.InvertedDoublePendulum):
    constants: ClassVar = {"reset_noise_scale": 0.1, "healthy_reward": 10}

    def observe(self, sim: Worlds) -> np.ndarray:
        return np.concatenate([super().observe(sim), sim.qfrc_constraint[:, 1:].clip(-10, 10)], axis=1)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        terms = super().reward(sim, actions)[1]
        return self.args.healthy_reward + terms["distance_penalty"] + terms["velocity_penalty"], {}


class Reacher(V4Task, arms.Reacher):
    """Unlike in v5, the reward measures the distance before the step."""

    constants: ClassVar = {"reward_dist_weight": 1, "reward_control_weight": 1}

    def observe(self, sim: Worlds) -> np.ndarray:
        return np.concatenate([super().observe(sim), self._offset(sim)[:, 2:]], axis=1)

    def act(self, sim: Worlds, actions: np.ndarray) -> None:
        self._offset_before = self._offset(sim)
        super().act(sim, actions)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        terms = self.terms(self._offset_before, actions)
        return terms["reward_dist"] + terms["reward_ctrl"], terms

    def complete(self, original: Any) -> None:
        original.goal = original.data.qpos[-2:].copy()
