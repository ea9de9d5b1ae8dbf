"""A simulator under a list of shifts, behind the few calls that rollouts need. A lane plays one episode at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.adapters.motion import Motion
from simshift.adapters.mujoco.hosts import find_host
from simshift.adapters.mujoco.start_pose import violations_of
from simshift.analysis.observations import numbers_of
from simshift.analysis.start_state import Start
from simshift.engine.driver import Driver
from simshift.engine.episodes import Episodes
from simshift.engine.randomizer import Randomizer
from simshift.envs.divergence import DIVERGED, in_any
from simshift.envs.layer import layers_of
from simshift.spec.arrays import Bools, Floats

Pins = dict[str, Floats]
# The parts of a frame, the most physical first.
PARTS = ("motion", "observations", "rewards")
_DIVERGES = "the simulation diverges"
# Wider observations are images. Sums over their pixels differ whenever the pixels do, in practice.
_WIDEST = 1024


class Frame(NamedTuple):
    """What the lanes in use show after a step. `parts` has a (lanes, n) array for each of `PARTS`."""

    parts: Sequence[Floats]
    observations: Any
    ended: Bools
    faults: Sequence[str | None]


class Lanes(ABC):
    """Attributes:
    count: How many episodes can run side by side.
    interchangeable: Whether an episode may run in any lane, or only in that of its number.
    horizon: The most steps in an episode, if there is a limit.
    layers: What runs the shifts, the simulator's first.
    """

    count = 1
    interchangeable = True
    horizon: int | None = None
    action_space: Space[Any]
    layers: list[Episodes]
    # The keys of `info` that are watched beside the reward.
    costs: Sequence[str] = ()
    env: Any = None

    @property
    def driver(self) -> Driver:
        """What runs the shifts of the simulator."""
        return next(layer for layer in reversed(self.layers) if isinstance(layer, Driver))

    @property
    def actives(self) -> dict[str, Any]:
        """The bound shifts, by label."""
        return {active.shift.label: active for layer in self.layers for active in layer.shifts}

    def on_host(self) -> AbstractContextManager[Any]:
        """Let the layers' arrays be read and changed."""
        return nullcontext()

    @abstractmethod
    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        """Begin an episode in the first `used` lanes, and return their observations. Pins have a row for each lane."""

    @abstractmethod
    def step(self, actions: Sequence[Any], playing: Bools) -> Frame:
        """Take a step in the lanes that are still playing."""

    def start(self) -> Start | None:
        """Return the first lane's MuJoCo model, and what its present pose violates. Other simulators give `None`."""
        return None

    def close(self) -> None:
        """Free the simulator, or leave it at its nominal values."""
        self.env.close()


class VectorLanes(Lanes):
    """A task on the fast path."""

    def __init__(self, envs: Any) -> None:
        self.env, self._base = envs, envs.unwrapped
        self.count, self.horizon, self.action_space = envs.num_envs, envs.max_episode_steps, envs.single_action_space
        self._holders: list[Any] = layers_of(envs)
        self.layers = [layer._episodes for layer in self._holders]
        self._has_begun = False

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        mask = np.arange(self.count) < (used if self._has_begun else self.count)
        padded = seeds and [*seeds, *[0] * (self.count - used)]
        self._has_begun = True
        return self.env.reset(seed=padded, options={"reset_mask": mask, "shifts": pins})[0][:used]

    def step(self, actions: Sequence[Any], playing: Bools) -> Frame:
        used, batch = len(playing), self._base.batch
        for layer in self._holders:
            layer._ended[:used], layer._ended[used:] = ~playing, True
        padded = np.zeros(self.env.action_space.shape, self.action_space.dtype)
        padded[:used] = actions
        observations, rewards, terminated, truncated, info = self.env.step_running(padded)
        nothing = np.zeros(self.count)
        paid = np.column_stack([rewards, terminated, *(info.get(key, nothing) for key in self.costs)])
        motion = np.hstack([batch.bind("qpos")[:used], batch.bind("qvel")[:used]])
        diverged, counts = info.get(DIVERGED, nothing), batch.warning[:used, :, 1]
        faults = [_DIVERGES if lost else None for lost in diverged[:used]]
        for lane in counts.any(axis=1).nonzero()[0]:
            faults[lane] = faults[lane] or _mujoco_warning(counts[lane])
        parts = motion, _narrowed(observations[:used].reshape(used, -1)), paid[:used]
        return Frame(parts, observations[:used], (terminated | truncated)[:used], faults)

    def start(self) -> Start:
        model = self._base.get_model(0)
        return model, violations_of(model, self._base.batch.get_data(0))


class EnvLanes(Lanes):
    """Any Gymnasium environment. Where it has no `MjData`, its observations stand for its motion."""

    def __init__(self, env: Any) -> None:
        self.env, self.action_space = env, env.action_space
        self.horizon = env.spec and env.spec.max_episode_steps
        self.layers = [layer._episodes for layer in layers_of(env)]

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        options = {"shifts": {label: rows[0] for label, rows in pins.items()}} if pins else None
        return [self.env.reset(seed=seeds[0] if seeds else None, options=options)[0]]

    def step(self, actions: Sequence[Any], playing: Bools) -> Frame:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        paid = np.array([[reward, terminated, *(info.get(key, 0.0) for key in self.costs)]], dtype=np.float64)
        fault = _DIVERGES if info.get(DIVERGED) else None
        host = getattr(getattr(self.driver.adapter, "_backend", None), "owner", None)
        motion = np.zeros((1, 0))
        if (data := getattr(host, "data", None)) is not None:
            motion = np.concatenate([data.qpos, data.qvel])[None]
            fault = fault or (_mujoco_warning(data.warning.number) if data.warning.number.any() else None)
        parts = motion, _narrowed(numbers_of(observation)[None]), paid
        return Frame(parts, [observation], np.array([terminated or truncated]), [fault])

    def start(self) -> Start | None:
        host = find_host(self.env.unwrapped)
        return None if host is None else (host.model, violations_of(host.model, host.data))


class LoopLanes(Lanes):
    """A simulator that no task steps, under a `Randomizer`. Its worlds may differ, so each keeps to its episodes."""

    interchangeable = False

    def __init__(self, randomizer: Randomizer, motion: Motion) -> None:
        self._randomizer, self._motion = randomizer, motion
        self.layers, self.count = [randomizer._driver], randomizer._driver.adapter.num_worlds
        self.action_space = Box(-1.0, 1.0, (motion.num_actions,), np.float64)
        self._overflowed: Callable[[], Bools] = getattr(self.driver.adapter, "take_overflows", self._never)
        self._seed = 0

    def _never(self) -> Bools:
        return np.zeros(self.count, dtype=bool)

    def on_host(self) -> AbstractContextManager[Any]:
        return self._randomizer._loop.on_host("the check")

    def reset(self, used: int, seeds: Sequence[int] | None, pins: Pins) -> Any:
        self._seed = seeds[0] if seeds else self._seed
        self._overflowed()
        self._randomizer.resample(seed=self._seed if seeds else None, pins=pins or None, state=self._motion.state)
        self._motion.reset(self._seed)
        self._randomizer.after_reset()
        return self._motion.observe()[:used]

    def step(self, actions: Sequence[Any], playing: Bools) -> Frame:
        used, padded = len(playing), np.zeros((self.count, self._motion.num_actions))
        padded[:used] = actions
        self._randomizer.step()
        self._motion.step(padded)
        motion = self._motion.observe()[:used]
        lost = in_any(~np.isfinite(motion))
        faults = [
            _DIVERGES if diverged else "the solver drops contacts or constraint rows for want of room" * full or None
            for diverged, full in zip(lost.tolist(), self._overflowed()[:used].tolist(), strict=True)
        ]
        return Frame((motion, np.zeros((used, 0)), np.zeros((used, 0))), motion, lost, faults)

    def close(self) -> None:
        self._overflowed()
        self._randomizer.restore()
        self._motion.close()


def _narrowed(numbers: np.ndarray) -> Floats:
    numbers = numbers.astype(np.float64)
    if numbers.shape[1] <= _WIDEST:
        return numbers
    return np.add.reduceat(numbers, np.linspace(0, numbers.shape[1], _WIDEST, endpoint=False, dtype=int), axis=1)


def _mujoco_warning(counts: np.ndarray) -> str:
    import mujoco

    return f"MuJoCo warns ({mujoco.mjtWarning(int(counts.nonzero()[0][0])).name})"
