"""One list of shifts on the bench: built, played and compared."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simshift.analysis.check import effects
from simshift.analysis.check.effects import Effect, Judge
from simshift.analysis.check.lanes import Lanes, Pins
from simshift.analysis.check.rollouts import Script, Trace, exploration, play, recording
from simshift.analysis.check.subjects import Opener
from simshift.engine.disturbances import Disturbance
from simshift.envs.make import bind_actor
from simshift.spec.errors import ShiftError, ShiftWarning, UnsupportedError, silenced, warn
from simshift.spec.shift import ShiftSpec

# Tried in turn on a model that cannot stand full actions.
_GENTLER = (0.3, 0.05)
TWIN, PROBE = "simshift.twin", "simshift.probe"


@dataclass(frozen=True)
class Plan:
    """How the rollouts of a check are made."""

    opener: Opener
    policy: Any
    seeds: Sequence[int]
    steps: int
    costs: Sequence[str] = ()
    # The share of their range that random actions use.
    vigour: float = 1.0

    @contextmanager
    def open(self, shifts: Sequence[ShiftSpec], probes: int = 1) -> Iterator[Lanes]:
        """Build the simulator for so many probes at once. The shifts keep their warnings, to explain the verdicts."""
        with silenced(), np.errstate(all="ignore"), closing(self.opener(shifts, probes * len(self.seeds))) as lanes:
            lanes.costs = self.costs
            if any(map(is_attack, shifts)) and hasattr(self.policy, "actor"):
                bind_actor(lanes.env, self.policy.actor)
            yield lanes


def is_attack(spec: ShiftSpec) -> bool:
    """Whether a shift needs a policy's differentiable actor, and has none of its own."""
    return (spec.target, spec.mode) == ("observation", "adversarial") and "actor" not in spec.params


class Bench:
    """Rollouts around one list of shifts: its script, its own trace, and the judge of differences from it."""

    def __init__(self, plan: Plan, shifts: Sequence[ShiftSpec]) -> None:
        self.plan = plan
        with plan.open(shifts) as lanes:
            self.script = exploration(lanes.action_space, plan.seeds, plan.steps + 1, plan.vigour)
            if plan.policy is not None:
                self.script = recording(lanes, plan.policy, self.script)
            # Most effects show at once, and most others in any episode, so scans look at these first.
            self.glances = [self.script.shortened(2, 4), self.script.shortened(2, plan.steps + 1)]
            self.trace, repeat = self.play(lanes, [{}], read_back=True)[0], self.play(lanes, [{}])[0]
        self.judge = Judge(effects.precision_of(self.trace), self.trace, repeat)
        # Against itself, a judge that allows for no chance.
        self.repeats = replace(self.judge, repeat=self.trace).effect(repeat, self.trace) is None
        noise = ShiftSpec("transition", "gauss", {"sigma": self.judge.precision.noise}, name=TWIN)
        try:
            self.judge = replace(self.judge, twin=self.trace_of([*shifts, noise]))
        except UnsupportedError:
            return

    def play(
        self, lanes: Lanes, probes: Sequence[Pins], script: Script | None = None, *, read_back: bool = False
    ) -> list[Trace]:
        """Play the script under each set of pins. Pushes and kicks begin at once, whatever their interval."""
        early = {
            label: np.array(min(1.0, active.rhythm.interval - 1))
            for label, active in lanes.actives.items()
            if isinstance(active, Disturbance)
        }
        return play(lanes, script or self.script, [early | pins for pins in probes], read_back=read_back)

    def trace_of(self, shifts: Sequence[ShiftSpec]) -> Trace:
        """Play the script under other shifts."""
        with self.plan.open(shifts) as lanes:
            return self.play(lanes, [{}])[0]

    def effect(self, traces: Sequence[Trace], reference: Trace) -> Effect | None:
        """Return the largest effect among some traces."""
        return max(filter(None, (self.judge.effect(trace, reference) for trace in traces)), default=None)

    def fault(self, trace: Trace, reference: Trace) -> str | None:
        """Say how a trace is unstable, unless the reference is as well."""
        if reference.fault:
            return None
        return trace.fault or ("the motion blows up" if effects.blows_up(trace, reference) else None)

    def drifts(self, lanes: Lanes) -> bool:
        """Whether the same episodes turn out otherwise when they are played again."""
        first, second = (self.play(lanes, [{}], self.glances[0])[0] for _ in range(2))
        return self.judge.effect(second, first) is not None

    def differing(
        self, lanes: Lanes, probes: Sequence[Pins], pairs: Sequence[tuple[int, int]], scripts: Sequence[Script]
    ) -> list[bool]:
        """Return which pairs of probes give different rollouts. Only those that still agree get the next script."""
        found = dict.fromkeys(pairs, False)
        for script in scripts:
            open_pairs = [pair for pair, differs in found.items() if not differs]
            needed = sorted({probe for pair in open_pairs for probe in pair})
            if needed:
                traces = dict(zip(needed, self.play(lanes, [probes[probe] for probe in needed], script), strict=True))
                found |= {(a, b): self.judge.effect(traces[a], traces[b]) is not None for a, b in open_pairs}
        return [found[pair] for pair in pairs]


def nominal_bench(plan: Plan) -> Bench:
    """Return the bench without shifts, or refuse a simulation on which nothing can be measured."""
    bench = Bench(plan, [])
    fault, gentler = bench.trace.fault, iter(_GENTLER if plan.policy is None else ())
    while bench.trace.fault:
        if (vigour := next(gentler, None)) is None:
            raise ShiftError(f"without any shift, {fault}. Mend the model or its time step first")
        bench = Bench(replace(plan, vigour=vigour), [])
    if fault:
        share = f"{bench.plan.vigour:.0%}"
        warn(ShiftWarning(f"without any shift, {fault} under full random actions, so the check uses {share} of them."))
    if not bench.repeats and bench.judge.precision is effects.DOUBLE:
        raise ShiftError(
            "equal seeds and actions give different episodes, so no effect can be told from chance. "
            "Draw all of the task's random numbers from its np_random"
        )
    return bench
