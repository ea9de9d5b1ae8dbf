"""`RolloutSet`: builds a simulator with one list of shifts, plays rollouts on it, and compares them."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simshift.analysis.check import effects
from simshift.analysis.check.effects import Effect, EffectDetector
from simshift.analysis.check.rollouts import ActionSequence, Trace, exploration, play, recording
from simshift.analysis.check.subjects import Opener
from simshift.analysis.runners import EpisodeRunner, Pins
from simshift.engine.shifts.disturbances import Disturbance
from simshift.envs.make import bind_actor
from simshift.spec.errors import ShiftError, ShiftWarning, UnsupportedError, silenced, warn
from simshift.spec.shift import ShiftSpec

# If a model is unstable under full random actions, these shares of the action range are tried in order.
_SMALLER_ACTION_SHARES = (0.3, 0.05)
NOISE_PROBE, PROBE = "simshift.twin", "simshift.probe"


@dataclass(frozen=True)
class CheckSettings:
    """How the rollouts of a check are made."""

    opener: Opener
    policy: Any
    seeds: Sequence[int]
    steps: int
    costs: Sequence[str] = ()
    # The share of the action range that random actions use.
    action_share: float = 1.0

    @contextmanager
    def open(self, shifts: Sequence[ShiftSpec], probes: int = 1) -> Iterator[EpisodeRunner]:
        """Build the simulator with enough worlds to play `probes` sets of pins at once.

        Warnings are not shown. The bound shifts still store them, and the verdicts use them as explanations.
        """
        with silenced(), np.errstate(all="ignore"), closing(self.opener(shifts, probes * len(self.seeds))) as runner:
            if any(map(is_attack, shifts)) and hasattr(self.policy, "actor"):
                bind_actor(runner.env, self.policy.actor)
            yield runner


def is_attack(spec: ShiftSpec) -> bool:
    """Whether a shift needs a policy's differentiable actor, and has none of its own."""
    return (spec.target, spec.mode) == ("observation", "adversarial") and "actor" not in spec.params


class RolloutSet:
    """The rollouts of one list of shifts: an action sequence, its trace, and a detector of effects on that trace."""

    def __init__(self, settings: CheckSettings, shifts: Sequence[ShiftSpec]) -> None:
        self.settings = settings
        with settings.open(shifts) as runner:
            self.sequence = exploration(runner.action_space, settings.seeds, settings.steps + 1, settings.action_share)
            if settings.policy is not None:
                self.sequence = recording(runner, settings.policy, self.sequence)
            # Most effects appear in the first steps, or else in every episode. So scans try these sequences first.
            self.short_sequences = [self.sequence.shortened(2, 4), self.sequence.shortened(2, settings.steps + 1)]
            self.trace, repeat = self.play(runner, [{}], read_back=True)[0], self.play(runner, [{}])[0]
        self.detector = EffectDetector(effects.precision_of(self.trace), self.trace, repeat)
        # Test for determinism. With `repeat=self.trace`, the detector tolerates no random difference between runs.
        self.repeats = replace(self.detector, repeat=self.trace).effect(repeat, self.trace) is None
        noise = ShiftSpec("transition", "gauss", {"sigma": self.detector.precision.noise}, name=NOISE_PROBE)
        try:
            self.detector = replace(self.detector, perturbed=self.trace_of([*shifts, noise]))
        except UnsupportedError:
            return

    def play(
        self,
        runner: EpisodeRunner,
        probes: Sequence[Pins],
        sequence: ActionSequence | None = None,
        *,
        read_back: bool = False,
    ) -> list[Trace]:
        """Play the actions under each set of pins. Pushes and kicks begin at once, whatever their interval."""
        early = {
            label: np.array(min(1.0, bound.interval - 1))
            for label, bound in runner.bound_shifts.items()
            if isinstance(bound, Disturbance)
        }
        return play(
            runner,
            sequence or self.sequence,
            [early | pins for pins in probes],
            self.settings.costs,
            read_back=read_back,
        )

    def trace_of(self, shifts: Sequence[ShiftSpec]) -> Trace:
        """Play the action sequence under other shifts."""
        with self.settings.open(shifts) as runner:
            return self.play(runner, [{}])[0]

    def effect(self, traces: Sequence[Trace], reference: Trace) -> Effect | None:
        """Return the largest effect among some traces."""
        return max(filter(None, (self.detector.effect(trace, reference) for trace in traces)), default=None)

    def fault(self, trace: Trace, reference: Trace) -> str | None:
        """Describe how a trace is unstable. Return `None` if it is stable, or if the reference is unstable too."""
        if reference.fault:
            return None
        return trace.fault or ("the motion blows up" if effects.blows_up(trace, reference) else None)

    def drifts(self, runner: EpisodeRunner) -> bool:
        """Whether the same episodes give different results when they are played again."""
        first, second = (self.play(runner, [{}], self.short_sequences[0])[0] for _ in range(2))
        return self.detector.effect(second, first) is not None

    def differing(
        self,
        runner: EpisodeRunner,
        probes: Sequence[Pins],
        pairs: Sequence[tuple[int, int]],
        sequences: Sequence[ActionSequence],
    ) -> list[bool]:
        """Return which pairs of probes give different rollouts. Only pairs that still agree play the next sequence."""
        found = dict.fromkeys(pairs, False)
        for sequence in sequences:
            open_pairs = [pair for pair, differs in found.items() if not differs]
            needed = sorted({probe for pair in open_pairs for probe in pair})
            if needed:
                traces = dict(
                    zip(needed, self.play(runner, [probes[probe] for probe in needed], sequence), strict=True)
                )
                found |= {(a, b): self.detector.effect(traces[a], traces[b]) is not None for a, b in open_pairs}
        return [found[pair] for pair in pairs]


def nominal_rollouts(settings: CheckSettings) -> RolloutSet:
    """Return the rollout set without shifts. Raise `ShiftError` if the simulation is unstable or not repeatable."""
    rollouts = RolloutSet(settings, [])
    fault, shares = rollouts.trace.fault, iter(_SMALLER_ACTION_SHARES if settings.policy is None else ())
    while rollouts.trace.fault:
        if (action_share := next(shares, None)) is None:
            raise ShiftError(f"without any shift, {fault}. Fix the model or its time step first")
        rollouts = RolloutSet(replace(settings, action_share=action_share), [])
    if fault:
        share = f"{rollouts.settings.action_share:.0%}"
        warn(
            ShiftWarning(
                f"without any shift, {fault} under full random actions, so the check uses {share} of the action range."
            )
        )
    if not rollouts.repeats and rollouts.detector.precision is effects.DOUBLE:
        raise ShiftError(
            "equal seeds and actions give different episodes, so an effect cannot be separated from chance. "
            "Draw all of the task's random numbers from its np_random"
        )
    return rollouts
