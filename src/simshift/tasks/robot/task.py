"""`RobotTask`: the reset, action, observation, reward and measures that a robot card describes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from simshift.core.arrays import Bools, Floats, Ints
from simshift.formats.document import FilePath
from simshift.formats.robot_card import Term, load_robot_card
from simshift.spec.errors import ShiftError
from simshift.tasks.batched_task import BatchedTask, Info, WorldRandom
from simshift.tasks.robot.model import Robot, find, per_entry
from simshift.tasks.worlds import Worlds

# A robot has fallen when its base's z axis is more than 60 degrees from upright.
_LEAST_UPRIGHTNESS = 0.5
# The squared tracking error at which the reward falls to 1/e: in (m/s)^2 for a floating base, and in m^2 for a reach.
_SPEED_SCALE, _DISTANCE_SCALE = 0.25, 0.01
# A torque counts as saturated from this share of its limit.
_SATURATED = 0.99
# The controller knows these terms without measuring them, so noise and delay leave them alone by default.
_UNMEASURED = ("command", "clock", "last_action", "target")
_NEED_A_BASE = ("base_lin_vel", "base_ang_vel")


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
        self._controls = model.actuator_ctrladr[robot.actuators]
        # The field that holds the position of the part that reaches, and that part's row.
        self._reaching: tuple[str, int] | None = None
        if card.reach is not None:
            kind, field, size = ("site", "site_xpos", model.nsite) if card.reach.site else ("body", "xpos", model.nbody)
            with at("reach", kind):
                self._reaching = field, find(model, kind, size, getattr(card.reach, kind))
        if robot.base is None and any(card.command):
            with at("command"):
                raise ShiftError("the robot's base is fixed, so it cannot follow a velocity; give 'reach' instead")
        self._lay_out_observation(loaded.document.at)
        self._last_action = np.zeros((0, count))

    def _lay_out_observation(self, at: Any) -> None:
        """Check the terms, and give each its source in the model, its scales and its positions in the observation."""
        self._terms: list[tuple[Term, Any, Floats]] = []
        self.observation_parts: dict[str, list[int]] = {}
        size = 0
        for position, term in enumerate(self.card.observation):
            with at("observation", position, named=False):
                source, width = self._source_of(term)
                self._terms.append((term, source, per_entry(term.scale, width, f"numbers of {term.part!r}")))
            self.observation_parts.setdefault(term.part, []).extend(range(size, size + width * term.history))
            size += width * term.history
        self.unmeasured_parts = [term.part for term in self.card.observation if term.term in _UNMEASURED]
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)

    def _source_of(self, term: Term) -> tuple[Any, int]:
        """Return a sensor's columns or a site's id, if the term has either, and the number of the term's values."""
        model = self.model
        if term.sensor is not None:
            sensor = find(model, "sensor", model.nsensor, term.sensor)
            first, width = int(model.sensor_adr[sensor]), int(model.sensor_dim[sensor])
            return slice(first, first + width), width
        if self.template.base is None and (
            term.term in _NEED_A_BASE or (term.term == "projected_gravity" and not term.site)
        ):
            raise ShiftError(f"{term.term!r} needs a base with a free joint, but this robot's base is fixed; remove it")
        if term.term == "target" and self.card.reach is None:
            raise ShiftError("'target' is the point of the key 'reach'; add that key, or remove this term")
        if term.term in ("joint_pos", "joint_vel", "last_action"):
            return None, len(self._offset)
        if term.term == "clock":
            return None, len(term.waves) * len(term.phases)
        return None if term.site is None else find(model, "site", model.nsite, term.site), 3

    @property
    def model(self) -> Any:
        return self.template.model

    def _allocate(self, num_worlds: int) -> None:
        self._last_action, self._action_change = np.zeros((num_worlds, len(self._offset))), np.zeros(num_worlds)
        self._targets, self._is_first = np.zeros((num_worlds, 3)), np.ones(num_worlds, dtype=bool)
        # For each term with a history: its values at the last observation, oldest first, and those of the one before.
        self._shown = {
            at: np.zeros((num_worlds, term.history, len(scale)))
            for at, (term, _, scale) in enumerate(self._terms)
            if term.history > 1
        }
        self._past = {at: frames[:, 1:].copy() for at, frames in self._shown.items()}

    def reset(self, sim: Worlds, worlds: Ints, random: WorldRandom) -> None:
        robot, noise, reach = self.template, self.card.start.noise, self.card.reach
        if len(self._last_action) != len(sim.qpos):
            self._allocate(len(sim.qpos))
        if robot.keyframe is not None:
            sim.batch.reset(worlds, keyframe=robot.keyframe, stage=0)
            sim.time[worlds] = 0
        sim.qpos[worlds[:, None], robot.positions] += random.uniform(-noise, noise, len(robot.positions))
        sim.ctrl[worlds[:, None], self._controls] = self._offset
        if reach is not None:
            self._targets[worlds] = reach.low + np.subtract(reach.high, reach.low) * random.uniform(0, 1, 3)
        self._last_action[worlds], self._is_first[worlds] = 0.0, True

    def act(self, sim: Worlds, actions: np.ndarray) -> None:
        limit = self._action_limit
        sim.ctrl[:, self._controls] = self._offset + self._scale * np.clip(actions, -limit, limit)
        returned = np.clip(actions if sim.policy_actions is None else sim.policy_actions, -limit, limit)
        self._action_change = np.sqrt(np.square(returned - self._last_action).mean(axis=1))
        self._last_action[:], self._is_first[:] = returned, False
        for at, frames in self._shown.items():
            self._past[at][:] = frames[:, 1:]

    def observe(self, sim: Worlds) -> np.ndarray:
        parts = []
        for at, (term, source, scale) in enumerate(self._terms):
            values = self._values(sim, term, source)
            values = (values if term.clip is None else values.clip(-term.clip, term.clip)) * scale
            if at in self._shown:
                # An episode's first observation fills the whole history.
                past = np.where(self._is_first[:, None, None], values[:, None], self._past[at])
                self._shown[at] = np.concatenate([past, values[:, None]], axis=1)
                values = self._shown[at].reshape(len(values), -1)
            parts.append(values)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _values(self, sim: Worlds, term: Term, source: Any) -> Floats:
        robot = self.template
        match term.term:
            case None:
                return sim.sensordata[:, source]
            case "joint_pos":
                return sim.qpos[:, robot.positions] - self._offset
            case "joint_vel":
                return sim.qvel[:, robot.velocities]
            case "last_action":
                return self._last_action
            case "command":
                return np.broadcast_to(self.card.command, (len(sim.qpos), 3))
            case "target":
                return self._targets
            case "base_lin_vel":
                return self._linear_velocity(sim)
            case "base_ang_vel":
                return self._angular_velocity(sim)
            case "projected_gravity" if source is None:
                return self._in_base_frame(sim, _down(sim))
            case "projected_gravity":
                return np.einsum("wij,wi->wj", sim.site_xmat[:, source].reshape(-1, 3, 3), _down(sim))
        angles = 2 * np.pi * (np.reshape(sim.time, (-1, 1)) / term.period + term.phases)
        return np.concatenate([getattr(np, wave)(angles) for wave in term.waves], axis=1)

    def _in_base_frame(self, sim: Worlds, vectors: Floats) -> Floats:
        """Rotate (worlds, 3) vectors from the world's frame into the base's."""
        first = self.model.jnt_qposadr[self.template.base] + 3
        w, axis = sim.qpos[:, first : first + 1], sim.qpos[:, first + 1 : first + 4]
        turned = _cross(vectors, axis)
        return vectors + 2 * (w * turned + _cross(turned, axis))

    def _linear_velocity(self, sim: Worlds) -> Floats:
        """Return the base's linear velocity in its own frame."""
        first = self.model.jnt_dofadr[self.template.base]
        return self._in_base_frame(sim, sim.qvel[:, first : first + 3])

    def _angular_velocity(self, sim: Worlds) -> Floats:
        """Return the base's angular velocity, which MuJoCo keeps in the base's frame."""
        first = self.model.jnt_dofadr[self.template.base] + 3
        return sim.qvel[:, first : first + 3]

    def reward(self, sim: Worlds, actions: np.ndarray) -> tuple[Floats, Info]:
        measures = self._measures(sim)
        if self._reaching is not None:
            field, row = self._reaching
            error = np.linalg.norm(getattr(sim, field)[:, row] - self._targets, axis=1)
            return np.exp(-(error**2) / _DISTANCE_SCALE), {"tracking_error": error, **measures}
        if self.template.base is None:
            return np.ones(len(actions)), measures
        linear, angular = self._linear_velocity(sim), self._angular_velocity(sim)
        forward, sideways, turn = self.card.command
        error = np.hypot(linear[:, 0] - forward, linear[:, 1] - sideways)
        return np.exp(-(error**2 + (angular[:, 2] - turn) ** 2) / _SPEED_SCALE), {"tracking_error": error, **measures}

    def _measures(self, sim: Worlds) -> Info:
        robot, model = self.template, self.model
        torques, positions = sim.qfrc_actuator[:, robot.velocities], sim.qpos[:, robot.positions]
        is_saturated = _is_at_limit(torques, sim.parameter("jnt_actfrcrange"), model.jnt_actfrclimited, robot.joints)
        forces = sim.actuator_force[:, model.actuator_outadr[robot.actuators]]
        limited = sim.parameter("actuator_forcelimited")
        is_saturated |= _is_at_limit(forces, sim.parameter("actuator_forcerange"), limited, robot.actuators)
        ends = sim.parameter("jnt_range")[:, robot.joints]
        is_stopped = model.jnt_limited[robot.joints] & ((positions <= ends[..., 0]) | (positions >= ends[..., 1]))
        return {
            "power": np.abs(torques * sim.qvel[:, robot.velocities]).sum(axis=1),
            "torque_saturation": is_saturated.mean(axis=1),
            "joint_limit_hits": is_stopped.sum(axis=1, dtype=np.float64),
            "action_smoothness": self._action_change,
        }

    def terminated(self, sim: Worlds) -> Bools:
        if self.template.base is None:
            return super().terminated(sim)
        return -self._in_base_frame(sim, _down(sim))[:, 2] < _LEAST_UPRIGHTNESS


def _down(sim: Worlds) -> Floats:
    """Return gravity's unit vector in each world. Without gravity it is -z."""
    gravity = sim.parameter("opt.gravity")
    lengths = np.sqrt(np.square(gravity).sum(axis=1, keepdims=True))
    return np.where(lengths > 0, gravity / np.maximum(lengths, 1e-300), [0.0, 0.0, -1.0])


def _cross(first: Floats, second: Floats) -> Floats:
    # NumPy's own cross product takes several times as long on small arrays.
    return first[:, [1, 2, 0]] * second[:, [2, 0, 1]] - first[:, [2, 0, 1]] * second[:, [1, 2, 0]]


def _is_at_limit(forces: Floats, ranges: Floats, is_limited: np.ndarray, rows: Ints) -> Bools:
    ends = _SATURATED * ranges[:, rows]
    return is_limited[..., rows].astype(bool) & ((forces <= ends[..., 0]) | (forces >= ends[..., 1]))
