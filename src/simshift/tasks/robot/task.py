"""`RobotTask`: the reset, action, reward and fall that a robot card describes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from simshift.backends.mujoco import versions
from simshift.core.arrays import Bools, Floats, Ints
from simshift.formats.document import FilePath
from simshift.formats.robot_card import load_robot_card
from simshift.spec.errors import ShiftError
from simshift.tasks.batched_task import BatchedTask, Info, WorldRandom
from simshift.tasks.robot.measures import effort
from simshift.tasks.robot.model import Robot, find, per_entry
from simshift.tasks.robot.observation import Observation
from simshift.tasks.worlds import Worlds

# A robot has fallen when its base's z axis is more than 60 degrees from upright.
_LEAST_UPRIGHTNESS = 0.5
# The squared tracking error at which the reward falls to 1/e: in (m/s)^2 for a floating base, and in m^2 for a reach.
_SPEED_SCALE, _DISTANCE_SCALE = 0.25, 0.01
_MOST_DRAWN_COMMANDS = 1000


class RobotTask(BatchedTask):
    """A robot that follows a velocity command, or reaches for a point."""

    def __init__(self, source: FilePath | Mapping[str, Any]) -> None:
        loaded = load_robot_card(source)
        self.card, self.template, at = loaded.card, Robot(loaded), loaded.document.at
        card, robot, model = self.card, self.template, self.template.model
        count = len(robot.joints)
        with at("control_dt"):
            self.frame_skip = round(card.control_dt / model.opt.timestep)
            if not self.frame_skip or abs(self.frame_skip * model.opt.timestep / card.control_dt - 1) > 1e-6:
                raise ShiftError(
                    f"{card.control_dt:g} s is no multiple of the model's time step, {model.opt.timestep:g} s. "
                    "Change it, or give a 'timestep' that divides it"
                )
        self.max_episode_steps = max(1, round(card.duration / card.control_dt))
        with at("action", "scale"):
            self._scale = per_entry(card.action.scale, count, "joints")
        with at("action", "offset"):
            offset = card.action.offset
            self._offset = robot.init_qpos[robot.positions] if offset is None else per_entry(offset, count, "joints")
        limit = card.action.clip or np.inf
        self.action_space, self._action_limit = Box(-limit, limit, (count,), np.float32), limit
        self._controls = versions.read(model, "actuator_ctrladr")[robot.actuators]
        # The field that holds the position of the part that reaches, and that part's row.
        self._reaching: tuple[str, int] | None = None
        if card.reach is not None:
            kind, field, size = ("site", "site_xpos", model.nsite) if card.reach.site else ("body", "xpos", model.nbody)
            with at("reach", kind):
                self._reaching = field, find(model, kind, size, getattr(card.reach, kind))
        with at("command"):
            self._read_command()
        with at("reward"):
            self._read_reward()
        self._observation = Observation(loaded, robot, self._offset)
        self.observation_parts = self._observation.positions
        self.unmeasured_parts = [term.part for term in card.observation if not term.is_measured]
        self.observation_space = Box(-np.inf, np.inf, (self._observation.size,), np.float32)
        # The number of worlds and the sensors' histories for which the arrays were made.
        self._allocated: tuple[int, bytes] | None = None

    def _read_command(self) -> None:
        command, duration = self.card.command, self.card.duration
        if self.template.base is None and np.any(command.extremes):
            raise ShiftError("the robot's base is fixed, so it cannot follow a velocity; give 'reach' instead")
        self._command_seconds = command.every or duration / len(command.sequence or [None])
        drawn = min(math.ceil(duration / self._command_seconds), _MOST_DRAWN_COMMANDS)
        self._num_commands = len(command.sequence) if command.sequence else drawn

    def _read_reward(self) -> None:
        weights = self.card.reward.model_dump(exclude={"tracking", "alive"})
        self._weights = {name: weight for name, weight in weights.items() if weight}
        needs = {"tilt": "a floating base", "tracking_error": "a floating base or the key 'reach'"}
        for name in self._weights.keys() & needs.keys() if self.template.base is None else ():
            if name == "tilt" or self._reaching is None:
                raise ShiftError(f"the measure {name!r} needs {needs[name]}; remove its weight")

    @property
    def model(self) -> Any:
        return self.template.model

    def _allocate(self, num_worlds: int) -> None:
        self._last_action, self._smoothed = np.zeros((2, num_worlds, len(self._offset)))
        self._action_change, self._is_first = np.zeros(num_worlds), np.ones(num_worlds, dtype=bool)
        self._targets, self._commands = np.zeros((num_worlds, 3)), np.zeros((num_worlds, self._num_commands, 3))
        self._observation.allocate(num_worlds)

    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        robot, noise, reach, command = self.template, self.card.start.noise, self.card.reach, self.card.command
        if self._allocated != (layout := (len(sim.qpos), versions.read(self.model, "sensor_history").tobytes())):
            self._allocate(len(sim.qpos))
            self._allocated = layout
        joints = worlds[:, None], robot.positions
        if robot.keyframe is not None:
            sim.batch.reset(worlds, keyframe=robot.keyframe, stage=0)
            sim.time[worlds] = 0
            # `joint_zero` adds an encoder's offset to `qpos0`. The robot's true start pose must not change with it.
            sim.qpos[joints] += sim.parameter("qpos0")[joints] - self.model.qpos0[robot.positions]
        sim.qpos[joints] += random.uniform(-noise, noise, len(robot.positions))
        sim.ctrl[worlds[:, None], self._controls] = self._offset
        if reach is not None:
            self._targets[worlds] = reach.low + np.subtract(reach.high, reach.low) * random.uniform(0, 1, 3)
        if command.low is None or command.high is None:
            self._commands[worlds] = command.sequence
        else:
            shares = random.uniform(0, 1, 3 * self._num_commands).reshape(len(worlds), -1, 3)
            self._commands[worlds] = command.low + np.subtract(command.high, command.low) * shares
        self._last_action[worlds], self._smoothed[worlds], self._is_first[worlds] = 0.0, 0.0, True

    def _command(self, sim: Worlds) -> Floats:
        if self._num_commands == 1:
            return self._commands[:, 0]
        # The simulation's time has rounding errors, which must not postpone a change by a step.
        turns = (np.ravel(sim.time) / self._command_seconds + 1e-9).astype(np.intp)
        return self._commands[np.arange(len(turns)), turns % self._num_commands]

    def act(self, sim: Worlds, actions: np.ndarray) -> None:
        limit, kept = self._action_limit, self.card.action.smoothing
        returned = applied = actions.clip(-limit, limit)
        if sim.policy_actions is not None:
            returned = np.clip(sim.policy_actions, -limit, limit)
        if kept:
            applied = self._smoothed = kept * self._smoothed + (1 - kept) * applied
        sim.ctrl[:, self._controls] = self._offset + self._scale * applied
        self._action_change = np.sqrt(np.square(returned - self._last_action).sum(axis=1) / len(self._offset))
        self._last_action[:], self._is_first[:] = returned, False
        # The reward judges a step by the command that the policy saw.
        self._followed = self._command(sim)
        self._observation.advance()

    @property
    def acts_in_physics_steps(self) -> bool:
        return self._observation.has_delays

    def before_physics_step(self, sim: Worlds, step: int) -> None:
        self._observation.record(sim)

    def observe(self, sim: Worlds) -> np.ndarray:
        known = {"last_action": self._last_action, "command": self._command(sim), "target": self._targets}
        return self._observation.of(sim, known, self._is_first)

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        base, weights = self.template.base, self.card.reward
        measures, tracking = Info(), np.ones(len(actions))
        if self._reaching is not None:
            field, row = self._reaching
            error = measures["tracking_error"] = np.linalg.norm(getattr(sim, field)[:, row] - self._targets, axis=1)
            tracking = np.exp(-(error**2) / _DISTANCE_SCALE)
        elif base is not None:
            error = measures["tracking_error"] = np.hypot(*(base.linear_velocity(sim) - self._followed).T[:2])
            turn_error = base.angular_velocity(sim)[:, 2] - self._followed[:, 2]
            tracking = np.exp(-(error**2 + turn_error**2) / _SPEED_SCALE)
        measures |= {**effort(self.template, sim), "action_smoothness": self._action_change}
        if base is not None:
            measures["tilt"] = np.arccos((-base.gravity(sim)[:, 2]).clip(-1.0, 1.0))
        extra = sum(weight * measures[name] for name, weight in self._weights.items())
        return weights.tracking * tracking + weights.alive + extra, measures

    def terminated(self, sim: Worlds) -> Bools:
        base = self.template.base
        return super().terminated(sim) if base is None else -base.gravity(sim)[:, 2] < _LEAST_UPRIGHTNESS
