"""Plays the same episodes with the same actions, under different shifts and pinned draws."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.analysis.observations import numbers_of
from simshift.analysis.policies.actor import Actor
from simshift.analysis.runners import EpisodeRunner, Pins, StepResult, VectorRunner
from simshift.core.arrays import Bools, Floats
from simshift.engine.shifts.writing import WritingShift

# The number of steps for which a random action is held. Episodes cycle through these. Long holds reach joint limits.
_HOLDS = (1, 4, 12, 40)
# The parts of a trace's row, with the most physical first.
PARTS = ("motion", "observations", "rewards")
# A larger observation is treated as an image and reduced to this many sums. In practice, they change with the pixels.
_WIDEST = 1024


@dataclass(frozen=True)
class ActionSequence:
    """The seed and the actions of each episode."""

    seeds: Sequence[int]
    actions: Sequence[Sequence[Any]]

    def shortened(self, episodes: int, steps: int) -> "ActionSequence":
        """Return the first `steps` actions of the first `episodes` episodes."""
        return ActionSequence(self.seeds[:episodes], [actions[:steps] for actions in self.actions[:episodes]])


@dataclass
class Trace:
    """The recorded result of an action sequence under one set of pins.

    Attributes:
        episodes: A (steps, n) array for each episode.
        widths: How many of the `n` columns belong to each of `PARTS`.
        fault: The first sign of instability.
        misread: The labels of the shifts whose values did not read back from the simulator.
    """

    episodes: list[Floats] = field(default_factory=list)
    widths: Sequence[int] = ()
    fault: str | None = None
    misread: set[str] = field(default_factory=set)


def exploration(space: Space[Any], seeds: Sequence[int], steps: int, action_share: float) -> ActionSequence:
    """Return random actions. In a bounded `Box` space, every second episode uses only the corners."""
    sampler, actions = copy.deepcopy(space), []
    for episode, seed in enumerate(seeds):
        sampler.seed(seed + 1)
        hold = _HOLDS[episode // 2 % len(_HOLDS)]
        samples = [sampler.sample() for _ in range(-(-steps // hold))]
        if episode % 2 and isinstance(space, Box) and space.is_bounded():
            samples = [np.where(sample > (space.low + space.high) / 2, space.high, space.low) for sample in samples]
        if action_share < 1 and isinstance(space, Box):
            neutral = np.clip(0, space.low, space.high)
            samples = [(neutral + action_share * (sample - neutral)).astype(space.dtype) for sample in samples]
        actions.append([samples[step // hold] for step in range(steps)])
    return ActionSequence(seeds, actions)


def recording(runner: EpisodeRunner, policy: Any, explored: ActionSequence) -> ActionSequence:
    """Record a policy's actions. Other rollouts replay them, so rounding in the policy cannot look like an effect."""
    actions = []
    for seed, random in zip(explored.seeds, explored.actions, strict=True):
        observations = _begin(runner, [seed], [random[0]], {})
        actor = Actor(policy, observations[0], runner.action_space)
        actor.begin([seed])
        taken = [random[0]]
        for _ in random[1:]:
            taken.append(actor.act(observations, [0])[0])
            result = _step(runner, taken[-1:], np.ones(1, dtype=bool))
            observations = result.observations
            if result.ended[0]:
                break
        actions.append(taken)
    return ActionSequence(explored.seeds, actions)


def play(
    runner: EpisodeRunner,
    sequence: ActionSequence,
    probes: Sequence[Pins],
    costs: Sequence[str],
    *,
    read_back: bool = False,
) -> list[Trace]:
    """Play the actions under each set of pins. All sets pin the same shifts. `costs` are keys of `info` to record."""
    traces, numbers = [Trace() for _ in probes], range(len(sequence.seeds))
    groups = [[(probe, episode) for episode in numbers] for probe in range(len(probes))]
    if runner.interchangeable:
        groups = [[job for group in groups for job in group]]
    for jobs in (
        group[start : start + runner.num_worlds]
        for group in groups
        for start in range(0, len(group), runner.num_worlds)
    ):
        spare = [jobs[0]] * (runner.num_worlds - len(jobs))
        pins = {label: np.array([probes[probe][label] for probe, _ in jobs + spare]) for label in probes[0]}
        actions = [sequence.actions[episode] for _, episode in jobs]
        _begin(
            runner,
            [sequence.seeds[episode] for _, episode in jobs],
            [episode_actions[0] for episode_actions in actions],
            pins,
        )
        _run(runner, actions, [traces[probe] for probe, _ in jobs], costs, read_back)
    return traces


def _begin(runner: EpisodeRunner, seeds: Sequence[int], actions: Sequence[Any], pins: Pins) -> Any:
    """Play an episode of one step, and then begin a second episode. This reveals what a reset loses or compounds."""
    with runner.on_host():
        for executor in runner.executors:
            executor.state.clock.total_steps[:] = 0
    runner.reset(len(seeds), seeds, pins)
    _step(runner, actions, np.ones(len(seeds), dtype=bool))
    return runner.reset(len(seeds), None, pins)


def _run(
    runner: EpisodeRunner,
    actions: Sequence[Sequence[Any]],
    traces: Sequence[Trace],
    costs: Sequence[str],
    read_back: bool,
) -> None:
    ends, lengths = np.array([len(sequence) - 1 for sequence in actions]), np.zeros(len(actions), dtype=int)
    playing = ends > 0
    rows: list[Floats] = []
    while playing.any():
        result = _step(runner, [sequence[min(len(rows) + 1, len(sequence) - 1)] for sequence in actions], playing)
        parts, faults = _parts(runner, result, costs), runner.solver_faults(len(playing))
        rows.append(np.hstack(parts))
        if read_back and len(rows) == 1:
            _read_back(runner, traces)
        for world in playing.nonzero()[0].tolist():
            traces[world].fault = traces[world].fault or (
                "the simulation diverges" if result.diverged[world] else faults[world]
            )
        lengths += playing
        playing = playing & ~result.ended & (lengths < ends)
    table = np.stack(rows, axis=1)
    for trace, episode, length in zip(traces, table, lengths, strict=True):
        trace.episodes.append(episode[:length].copy())
        trace.widths = [part.shape[1] for part in parts]


def _step(runner: EpisodeRunner, actions: Sequence[Any], playing: Bools) -> StepResult:
    # Worlds that step together share one array of actions. Its precision must not depend on which episodes they play.
    return runner.step(
        np.array(actions, runner.action_space.dtype) if isinstance(runner, VectorRunner) else actions, playing
    )


def _parts(runner: EpisodeRunner, result: StepResult, costs: Sequence[str]) -> Sequence[Floats]:
    """Return a (worlds, n) array for each of `PARTS`."""
    used, observations = len(result.rewards), result.observations
    if runner.env is None:
        return observations, np.zeros((used, 0)), np.zeros((used, 0))
    is_array = isinstance(observations, np.ndarray) and observations.dtype != object
    numbers = (observations.reshape(used, -1) if is_array else np.array(list(map(numbers_of, observations)))).astype(
        np.float64
    )
    if numbers.shape[1] > _WIDEST:
        edges = np.linspace(0, numbers.shape[1], _WIDEST, endpoint=False, dtype=int)
        numbers = np.add.reduceat(numbers, edges, axis=1)
    reward_columns = np.column_stack([result.rewards, result.terminated, *map(result.entry, costs)]).astype(np.float64)
    return runner.motion(used), numbers, reward_columns


def _read_back(runner: EpisodeRunner, traces: Sequence[Trace]) -> None:
    executor, worlds = runner.executor, np.arange(len(traces))
    with runner.on_host():
        for label, bound in runner.bound_shifts.items():
            if can_read_back(runner, bound):
                actual, expected = (
                    executor.backend.read_selection(worlds, bound.selection),
                    executor.due_write(bound, worlds).values,
                )
                if bound.selection.parameter.name.endswith("_quat"):
                    # Quaternions are stored with unit length, so normalise both. Only a whole quaternion can be
                    # normalised correctly here.
                    actual, expected = (
                        part / np.linalg.norm(part, axis=-1, keepdims=True).clip(1e-12) for part in (actual, expected)
                    )
                for world in np.flatnonzero(
                    ~np.isclose(actual, expected, rtol=1e-4, atol=1e-7).all(axis=(1, 2))
                ).tolist():
                    traces[world].misread.add(label)


def can_read_back(runner: EpisodeRunner, bound: Any) -> bool:
    """Whether a shift writes a model value that the backend can read. State values change as the simulation runs."""
    writes_model = isinstance(bound, WritingShift) and not bound.selection.parameter.is_state
    return writes_model and runner.executor.backend.can_read
