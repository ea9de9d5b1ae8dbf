"""The observation of a robot card: its terms, their delays and their histories."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simshift.backends.mujoco import versions
from simshift.core.arrays import Bools, Floats, Ints
from simshift.formats.robot_card import LoadedCard, RobotCard, Term
from simshift.spec.errors import ShiftError
from simshift.tasks.robot.frames import down
from simshift.tasks.robot.model import Robot, find, per_entry
from simshift.tasks.worlds import Worlds

_NEED_A_BASE = ("base_lin_vel", "base_ang_vel")


class _Part(NamedTuple):
    """A term, with the sensor's columns or the site that it reads, and a scale for each of its numbers."""

    term: Term
    source: slice | int | None
    scale: Floats


class _History:
    """The last few values of a part, or of the whole observation. Reading it twice in a step gives the same result."""

    def __init__(self, card: RobotCard, num_worlds: int, length: int, width: int) -> None:
        self._shown, self._past = np.zeros((num_worlds, length, width)), np.zeros((num_worlds, length - 1, width))
        self._order = -1 if card.history_order == "newest_first" else 1
        self._repeats = card.history_start == "repeat"

    def advance(self) -> None:
        self._past[:] = self._shown[:, 1:]

    def with_newest(self, values: np.ndarray, is_first: Bools) -> Floats:
        past = np.where(is_first[:, None, None], values[:, None] if self._repeats else 0.0, self._past)
        self._shown = np.concatenate([past, values[:, None]], axis=1)
        return self._shown[:, :: self._order].reshape(len(values), -1)


class Observation:
    """Computes the observation of all worlds. Call `allocate` first.

    Attributes:
        positions: The positions of each named part.
    """

    def __init__(self, loaded: LoadedCard, robot: Robot, offset: Floats) -> None:
        self._card, self._robot, self._offset = loaded.card, robot, offset
        self._parts: list[_Part] = []
        in_frame: dict[str, list[int]] = {}
        width = 0
        for position, term in enumerate(loaded.card.observation):
            with loaded.document.at("observation", position, named=False):
                source, count = self._source_of(term)
                self._parts.append(_Part(term, source, per_entry(term.scale, count, f"numbers of {term.part!r}")))
            in_frame.setdefault(term.part, []).extend(range(width, width + count * term.history))
            width += count * term.history
        self._width, self.size = width, width * loaded.card.frames
        starts = range(0, self.size, width)
        self.positions = {name: [start + at for start in starts for at in own] for name, own in in_frame.items()}
        # For each delayed part: the sensor that holds its delay, and its values at the last physics steps.
        self._recent: dict[int, tuple[int, Floats]] = {}

    def _source_of(self, term: Term) -> tuple[slice | int | None, int]:
        """Return a sensor's columns or a site's id, if the term has either, and the number of the term's values."""
        model = self._robot.model
        if term.sensor is not None:
            sensor = find(model, "sensor", self._robot.num_own_sensors, term.sensor)
            first, width = int(model.sensor_adr[sensor]), int(model.sensor_dim[sensor])
            return slice(first, first + width), width
        if self._robot.base is None and (
            term.term in _NEED_A_BASE or (term.term == "projected_gravity" and not term.site)
        ):
            raise ShiftError(f"{term.term!r} needs a base with a free joint, but this robot's base is fixed; remove it")
        if term.term == "target" and self._card.reach is None:
            raise ShiftError("'target' is the point of the key 'reach'; add that key, or remove this term")
        if term.term in ("joint_pos", "joint_vel", "last_action"):
            return None, len(self._offset)
        if term.term == "clock":
            return None, len(term.waves) * len(term.phases)
        return None if term.site is None else find(model, "site", model.nsite, term.site), 3

    def allocate(self, num_worlds: int) -> None:
        """Make room for the histories and the delays."""
        card, model = self._card, self._robot.model
        shapes = {at: (part.term.history, len(part.scale)) for at, part in enumerate(self._parts)}
        shapes[-1] = (card.frames, self._width)
        self._histories = {at: _History(card, num_worlds, *shape) for at, shape in shapes.items() if shape[0] > 1}
        self._recent = {}
        for at, (term, _, scale) in enumerate(self._parts):
            if term.sensor is None and term.is_measured:
                sensor = model.sensor(term.part).id
                if length := versions.read(model, "sensor_history")[sensor, 0]:
                    self._recent[at] = sensor, np.zeros((num_worlds, length + 1, len(scale)))

    @property
    def has_delays(self) -> bool:
        """Whether `record` must be called before each physics step."""
        return bool(self._recent)

    def record(self, sim: Worlds) -> None:
        """Keep the present values of the delayed parts."""
        steps = _physics_steps(sim)
        for at, (_, recent) in self._recent.items():
            recent[np.arange(len(steps)), steps % recent.shape[1]] = self._present(sim, self._parts[at])

    def advance(self) -> None:
        """Move the histories on by one control step."""
        for history in self._histories.values():
            history.advance()

    def of(self, sim: Worlds, known: Mapping[str, Floats], is_first: Bools) -> np.ndarray:
        """Return the observations. `known` has the terms that the task keeps, such as the command."""
        columns = []
        for at, part in enumerate(self._parts):
            term = part.term
            values = known[str(term.term)] if term.term in known else self._present(sim, part)
            if at in self._recent:
                values = _delayed(sim, values, *self._recent[at])
            values = (values if term.clip is None else values.clip(-term.clip, term.clip)) * part.scale
            columns.append(self._histories[at].with_newest(values, is_first) if at in self._histories else values)
        frame = np.concatenate(columns, axis=1, dtype=np.float32)
        return self._histories[-1].with_newest(frame, is_first).astype(np.float32) if -1 in self._histories else frame

    def _present(self, sim: Worlds, part: _Part) -> Floats:
        robot, (term, source, _) = self._robot, part
        match term.term:
            case None:
                return sim.sensordata[:, source]
            case "joint_pos":
                return sim.qpos[:, robot.positions] - self._offset
            case "joint_vel":
                return sim.qvel[:, robot.velocities]
            case "projected_gravity" if source is not None:
                return np.einsum("wij,wi->wj", sim.site_xmat[:, source].reshape(-1, 3, 3), down(sim))
            case "clock":
                angles = 2 * np.pi * (np.reshape(sim.time, (-1, 1)) / term.period + term.phases)
                return np.concatenate([getattr(np, wave)(angles) for wave in term.waves], axis=1)
        assert robot.base
        if term.term == "projected_gravity":
            return robot.base.gravity(sim)
        return robot.base.linear_velocity(sim) if term.term == "base_lin_vel" else robot.base.angular_velocity(sim)


def _physics_steps(sim: Worlds) -> Ints:
    return np.rint(np.ravel(sim.time) / sim.parameter("opt.timestep")).astype(np.intp)


def _delayed(sim: Worlds, values: Floats, sensor: int, recent: Floats) -> Floats:
    """Return the values of some physics steps ago. Until those exist, return the episode's first values."""
    steps = _physics_steps(sim)
    age = np.minimum(np.ceil(sim.parameter("sensor_delay")[:, sensor] / sim.parameter("opt.timestep")), steps)
    earlier = recent[np.arange(len(steps)), (steps - age.astype(np.intp)) % recent.shape[1]]
    return np.where(age[:, None] > 0, earlier, values)
