"""Plays the same episodes with the same actions, under different shifts and pinned draws."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from simshift.analysis.check.lanes import Lanes, Pins
from simshift.analysis.policies.actor import Actor
from simshift.engine.writing import WritingShift
from simshift.spec.arrays import Floats

# For how many steps the episodes hold each random action, in turn. Long holds drive joints to their limits.
_HOLDS = (1, 4, 12, 40)


@dataclass(frozen=True)
class Script:
    """The seed and the actions of each episode."""

    seeds: Sequence[int]
    actions: Sequence[Sequence[Any]]

    def shortened(self, episodes: int, steps: int) -> "Script":
        """Return its beginning."""
        return Script(self.seeds[:episodes], [actions[:steps] for actions in self.actions[:episodes]])


@dataclass
class Trace:
    """What a script gave under one set of pins.

    Attributes:
        episodes: For each, (steps, n) numbers.
        widths: How many of those belong to each of `PARTS`.
        fault: The first sign of instability.
        misread: The labels of the shifts whose values did not read back from the simulator.
    """

    episodes: list[Floats] = field(default_factory=list)
    widths: Sequence[int] = ()
    fault: str | None = None
    misread: set[str] = field(default_factory=set)


def exploration(space: Space[Any], seeds: Sequence[int], steps: int, vigour: float) -> Script:
    """Return random actions. Every other episode keeps to the corners of a box."""
    sampler, actions = copy.deepcopy(space), []
    for episode, seed in enumerate(seeds):
        sampler.seed(seed + 1)
        hold = _HOLDS[episode // 2 % len(_HOLDS)]
        samples = [sampler.sample() for _ in range(-(-steps // hold))]
        if episode % 2 and isinstance(space, Box) and space.is_bounded():
            samples = [np.where(sample > (space.low + space.high) / 2, space.high, space.low) for sample in samples]
        if vigour < 1 and isinstance(space, Box):
            rest = np.clip(0, space.low, space.high)
            samples = [(rest + vigour * (sample - rest)).astype(space.dtype) for sample in samples]
        actions.append([samples[step // hold] for step in range(steps)])
    return Script(seeds, actions)


def recording(lanes: Lanes, policy: Any, explored: Script) -> Script:
    """Return what a policy does. Others replay it, since a policy's own rounding must not pass for an effect."""
    actions = []
    for seed, random in zip(explored.seeds, explored.actions, strict=True):
        observations = _begin(lanes, [seed], [random[0]], {})
        actor = Actor(policy, observations[0], lanes.action_space)
        actor.begin([seed])
        taken = [random[0]]
        for _ in random[1:]:
            taken.append(actor.act(observations, [0])[0])
            _, observations, ended, _ = lanes.step(taken[-1:], np.ones(1, dtype=bool))
            if ended[0]:
                break
        actions.append(taken)
    return Script(explored.seeds, actions)


def play(lanes: Lanes, script: Script, probes: Sequence[Pins], *, read_back: bool = False) -> list[Trace]:
    """Play the script under each set of pins. All sets pin the same shifts."""
    traces, numbers = [Trace() for _ in probes], range(len(script.seeds))
    groups = [[(probe, episode) for episode in numbers] for probe in range(len(probes))]
    if lanes.interchangeable:
        groups = [[job for group in groups for job in group]]
    for jobs in (group[at : at + lanes.count] for group in groups for at in range(0, len(group), lanes.count)):
        spare = [jobs[0]] * (lanes.count - len(jobs))
        pins = {label: np.array([probes[probe][label] for probe, _ in jobs + spare]) for label in probes[0]}
        actions = [script.actions[episode] for _, episode in jobs]
        _begin(lanes, [script.seeds[episode] for _, episode in jobs], [own[0] for own in actions], pins)
        _run(lanes, actions, [traces[probe] for probe, _ in jobs], read_back)
    return traces


def _begin(lanes: Lanes, seeds: Sequence[int], actions: Sequence[Any], pins: Pins) -> Any:
    """Begin a second episode, after a first of one step: what a reset loses or compounds then shows."""
    with lanes.on_host():
        for layer in lanes.layers:
            layer.clock.total_steps[:] = 0
    lanes.reset(len(seeds), seeds, pins)
    lanes.step(actions, np.ones(len(seeds), dtype=bool))
    return lanes.reset(len(seeds), None, pins)


def _run(lanes: Lanes, actions: Sequence[Sequence[Any]], traces: Sequence[Trace], read_back: bool) -> None:
    ends, lengths = np.array([len(own) - 1 for own in actions]), np.zeros(len(actions), dtype=int)
    playing = ends > 0
    rows: list[Floats] = []
    while playing.any():
        frame = lanes.step([own[min(len(rows) + 1, len(own) - 1)] for own in actions], playing)
        rows.append(np.hstack(frame.parts))
        if read_back and len(rows) == 1:
            _read_back(lanes, traces)
        for lane in playing.nonzero()[0].tolist():
            traces[lane].fault = traces[lane].fault or frame.faults[lane]
        lengths += playing
        playing = playing & ~frame.ended & (lengths < ends)
    table = np.stack(rows, axis=1)
    for trace, episode, length in zip(traces, table, lengths, strict=True):
        trace.episodes.append(episode[:length].copy())
        trace.widths = [part.shape[1] for part in frame.parts]


def _read_back(lanes: Lanes, traces: Sequence[Trace]) -> None:
    adapter, worlds = lanes.driver.adapter, np.arange(len(traces))
    with lanes.on_host():
        for label, active in lanes.actives.items():
            if can_read_back(lanes, active):
                used, due = adapter.read_selection(worlds, active.selection), active.write_for(worlds).values
                if active.selection.parameter.name.endswith("_quat"):
                    # Orientations are kept unit, and only a whole one can be made so here.
                    used, due = (
                        part / np.linalg.norm(part, axis=-1, keepdims=True).clip(1e-12) for part in (used, due)
                    )
                for lane in np.flatnonzero(~np.isclose(used, due, rtol=1e-4, atol=1e-7).all(axis=(1, 2))).tolist():
                    traces[lane].misread.add(label)


def can_read_back(lanes: Lanes, active: Any) -> bool:
    """Whether a shift has a value that stays put, and the adapter can tell it."""
    writes_model = isinstance(active, WritingShift) and not active.selection.parameter.is_state
    return writes_model and lanes.driver.adapter.implements("read")
