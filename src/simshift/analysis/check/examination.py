"""Takes a list of shifts through the measurements, each alone and then within the list, to its verdicts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simshift.adapters.review import Reviewer
from simshift.analysis.check import advice, effects, scans, soundness
from simshift.analysis.check import findings as verdicts
from simshift.analysis.check.bench import Bench, is_attack
from simshift.analysis.check.findings import Finding
from simshift.analysis.check.hastening import hastened
from simshift.analysis.check.lanes import Lanes
from simshift.analysis.check.rollouts import Script, Trace, can_read_back
from simshift.analysis.start_state import moves_geometry
from simshift.engine.parameters import ParameterShift
from simshift.engine.writing import WritingShift
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, listing
from simshift.spec.shift import ShiftSpec

_ENDS = (0.0, 1.0)
# The probes that a scan plays side by side.
_SCANNED = 5
_MISREAD = "the simulator does not have the drawn value after a reset"
_DRIFTS = "equal seeds give other rollouts each time, so the value compounds or drifts from reset to reset"


class _Measured(NamedTuple):
    """What rollouts within the list have shown of a shift, beyond what its finding holds."""

    active: Any
    is_identical: bool
    stretches: Sequence[scans.Stretch]


class Examination:
    """Args:
    nominal: The bench without shifts.
    advance: Called twice for each shift, with its label.
    """

    def __init__(self, nominal: Bench, shifts: Sequence[Shift], advance: Callable[[str], None]) -> None:
        self._nominal, self._plan, self._advance = nominal, nominal.plan, advance
        self._shifts = {shift.label: shift for shift in shifts}
        with self._plan.open([shift.spec for shift in shifts]) as lanes:
            self._declared, self._horizon = lanes.actives, lanes.horizon
            self._skipped = [str(warning) for layer in lanes.layers for warning in layer.warnings]
            self._cells = {
                label: lanes.driver.adapter.footprint(active.selection)
                for label, active in self._declared.items()
                if isinstance(active, WritingShift)
            }
            adapter = lanes.driver.adapter
            self._reviewer = adapter if isinstance(adapter, Reviewer) else None
            self._uncompiled = {
                label: soundness.fresh_compile_problem(lanes, active) for label, active in self._declared.items()
            }
        self._is_thorough = len(self._plan.seeds) >= advice.LEAST_EPISODES and self._plan.steps >= advice.LEAST_STEPS
        self._specs: dict[str, ShiftSpec] = {}

    def run(self) -> list[Finding]:
        """Return a finding for each shift."""
        findings = {label: self._alone(shift) for label, shift in self._shifts.items()}
        whole = self._stable_list(findings)
        listed = [findings[label] for label in self._specs]
        without = [self._without(whole, finding.label) for finding in listed]
        with self._plan.open(self._list(), _SCANNED) as lanes:
            measured = [self._within(whole, lanes, *pair) for pair in zip(listed, without, strict=True)]
        for finding, own in zip(listed, measured, strict=True):
            self._conclude(whole, finding, own)
            self._advance(finding.label)
        self._mark_spoiled_starts([finding for finding in listed if finding.verdict != verdicts.OVERRIDDEN])
        return list(findings.values())

    def _list(self, label: str = "", instead: Sequence[ShiftSpec] = ()) -> list[ShiftSpec]:
        return [spec for own, kept in self._specs.items() for spec in (instead if own == label else [kept])]

    def _alone(self, shift: Shift) -> Finding:
        """Measure a shift without the others. Unless that settles its verdict, it joins the list."""
        label = shift.label
        self._advance(label)
        if label not in self._declared:
            cause = next(text for text in self._skipped if text.startswith(shift.title))
            return Finding(label, verdicts.SKIPPED, cause=cause.removeprefix(f"{shift.title}: ").rstrip("."))
        if is_attack(shift.spec) and not hasattr(self._plan.policy, "actor"):
            return Finding(label, verdicts.NOT_EXERCISED, cause="an attack needs a --policy with an 'actor'")
        if advice.asks_for_nothing(self._declared[label]) and not self._earlier_overlaps(label):
            return Finding(label, verdicts.SKIPPED, cause="its spread is 0, so it leaves the nominal values alone")
        if problem := soundness.tiny_shift_problem(self._nominal, self._declared[label]):
            return Finding(label, verdicts.UNSTABLE, acts_alone=True, cause=problem)
        finding, variants = Finding(label, verdicts.LIVE, acts_alone=False), hastened(shift, self._horizon)
        chosen = variants[0]
        for spec in variants:
            try:
                with self._plan.open([spec], len(_ENDS)) as lanes:
                    acts = self._measure_alone(lanes, finding)
            except ShiftError:
                # Valid only beside another shift, as a lower limit that follows its upper one.
                finding.acts_alone = None
                break
            if finding.verdict == verdicts.UNSTABLE:
                return finding
            if acts and not finding.acts_alone:
                finding.acts_alone, chosen = True, spec
        self._specs[label] = chosen
        return finding

    def _measure_alone(self, lanes: Lanes, finding: Finding) -> bool:
        bench, active = self._nominal, lanes.actives[finding.label]
        traces = self._at_ends(bench, lanes, active, bench.script)
        # Where one number makes the draw, the ends tell all that the natural draws would.
        if active.draw_shape or not bench.effect(traces, bench.trace):
            traces += bench.play(lanes, [{}], read_back=True)
        if can_read_back(lanes, active):
            finding.reads_back = finding.reads_back is not False and not any(trace.misread for trace in traces)
        if fault := next(filter(None, (bench.fault(trace, bench.trace) for trace in traces)), None):
            self._unstable(finding, fault, lanes, active)
        elif not finding.reads_back and bench.drifts(lanes):
            finding.verdict, finding.cause = verdicts.UNSTABLE, _DRIFTS
        return bench.effect(traces, bench.trace) is not None

    @staticmethod
    def _at_ends(bench: Bench, lanes: Lanes, active: Any, script: Script) -> list[Trace]:
        probes = scans.pins_across(active, _ENDS)
        return bench.play(lanes, probes, script, read_back=True) if probes else []

    def _unstable(self, finding: Finding, fault: str, lanes: Lanes, active: Any) -> None:
        bench, label = self._nominal, finding.label
        finding.verdict, finding.cause, finding.acts_alone = verdicts.UNSTABLE, fault, True
        probes = scans.pins_across(active, np.linspace(0, 1, 9))
        if not probes:
            finding.cause += ". Make the shift smaller, or the time step shorter"
            return
        draws = np.array([np.mean(pins[label]) for pins in probes])
        bad = np.array([bench.fault(trace, bench.trace) is not None for trace in bench.play(lanes, probes)])
        if bad.any():
            finding.cause += f" with draws of {', '.join(f'{draw:.3g}' for draw in np.unique(draws[bad]))}"
        finding.cause += ". Narrow the range, or make the time step shorter"
        good = np.flatnonzero(~bad)
        if bad.any() and len(good) > 1 and np.ptp(good) == len(good) - 1:
            self._propose(bench, finding, [[advice.between(self._shifts[label].spec, *draws[good[[0, -1]]])]], [])

    def _stable_list(self, findings: dict[str, Finding]) -> Bench:
        """Return the bench of the list, less the shifts that make it unstable together."""
        whole, reference = Bench(self._plan, self._list()) if self._specs else self._nominal, self._nominal.trace
        fault = whole.fault(whole.trace, reference)
        if fault is None:
            return whole
        blamed = [label for label in self._specs if not whole.fault(whole.trace_of(self._list(label)), reference)]
        for label in blamed or list(self._specs):
            others = listing(other for other in blamed or findings if other != label) or "the other shifts"
            findings[label].verdict = verdicts.UNSTABLE
            findings[label].cause = f"together with {others}, {fault}. Narrow their ranges"
            del self._specs[label]
        return self._stable_list(findings)

    def _without(self, whole: Bench, label: str) -> Trace:
        if len(self._specs) > 1:
            # Another shift may be valid only beside this one.
            with suppress(ShiftError):
                return whole.trace_of(self._list(label))
        return self._nominal.trace if self._plan.policy is None else whole.trace_of([])

    def _within(self, whole: Bench, lanes: Lanes, finding: Finding, without: Trace) -> _Measured:
        active = lanes.actives[finding.label]
        # Alone, the ends have had all episodes. Here they need them only if the natural draws show nothing.
        script = whole.glances[-1] if whole.effect([whole.trace], without) else whole.script
        ends = self._at_ends(whole, lanes, active, script)
        traces, stretches = [whole.trace, *ends], []
        if fault := next(filter(None, (whole.fault(trace, without) for trace in ends)), None):
            finding.verdict = verdicts.UNSTABLE
            finding.cause = f"at an end of its range and beside the other shifts, {fault}. Narrow the range"
        elif effect := whole.effect(traces, without):
            finding.effect, finding.acts_on = effect
            # Draws for each entity may matter although equal ones for all do not.
            if ends and (whole.effect(ends[:1], ends[1]) or not whole.effect([whole.trace], ends[0])):
                stretches = scans.dead_stretches(whole, lanes, active)
        return _Measured(active, all(effects.identical(trace, without) for trace in traces), stretches)

    def _conclude(self, whole: Bench, finding: Finding, measured: _Measured) -> None:
        """Finish a finding. This builds the simulator anew, so it comes after the list's own lanes are closed."""
        active = measured.active
        if finding.verdict == verdicts.UNSTABLE:
            return
        if finding.effect is None:
            self._explain_silence(whole, finding, measured.is_identical)
            return
        if measured.stretches:
            self._explain_stretches(whole, active, measured.stretches, finding)
        if isinstance(active, ParameterShift) and len(active.selection.names) > 1:
            self._scan_entities(whole, active, finding)
        if finding.reads_back is False:
            self._add_caveat(finding, f"it acts, but {_MISREAD}")
        # A caution names the cause of a difference from a fresh compile better than a list of fields does.
        cautions = getattr(self._declared[finding.label], "cautions", ())
        for text in cautions or filter(None, [self._uncompiled[finding.label]]):
            if not (finding.inert_entities and text.startswith("it changes nothing on")):
                self._add_caveat(finding, text)

    def _mark_spoiled_starts(self, findings: Sequence[Finding]) -> None:
        """If the whole list spoils the start, blame the shifts that do so alone, or else all that move geometry."""
        declared = {label: replace(self._shifts[label].spec, name=label) for label in self._specs}
        if not (problem := soundness.start_problem(self._nominal, list(declared.values()))):
            return
        moving = [finding for finding in findings if moves_geometry([declared[finding.label]])]
        blamed: dict[str, str | None] = {}
        for finding in moving if len(moving) > 1 else ():
            with suppress(ShiftError):
                blamed[finding.label] = soundness.start_problem(self._nominal, [declared[finding.label]])
        together = f"together with the other shifts, {problem}" if len(moving) > 1 else problem
        for finding in moving:
            if text := blamed.get(finding.label) if any(blamed.values()) else together:
                finding.spoils_start = True
                if finding.verdict in (verdicts.LIVE, verdicts.PARTIAL):
                    self._add_caveat(finding, text)
                    finding.corrected = []

    @staticmethod
    def _add_caveat(finding: Finding, text: str) -> None:
        finding.verdict = verdicts.PARTIAL
        finding.cause = f"{finding.cause}. {text[0].upper()}{text[1:]}" if finding.cause else text

    def _explain_stretches(
        self, whole: Bench, active: Any, stretches: Sequence[scans.Stretch], finding: Finding
    ) -> None:
        finding.inert_ranges = [[stretch.low, stretch.high] for stretch in stretches]
        spans = " and ".join(f"from {low:.3g} to {high:.3g}" for low, high in finding.inert_ranges)
        self._add_caveat(finding, f"all draws {spans} give the same rollouts")
        shift = self._shifts[finding.label]
        low, high = (float(np.mean(pins[finding.label])) for pins in scans.pins_across(active, _ENDS))
        cause = reason = None
        if isinstance(active, ParameterShift):
            cause = self._cause_of(finding.label, advice.between(shift.spec, *finding.inert_ranges[0]))
            reason = advice.situation(active)
        if cause or reason:
            self._add_caveat(finding, f"There, {cause}" if cause else f"There, {reason} in these rollouts")
        # Without a cause in the model, what these rollouts do not exercise may matter in others.
        if cause:
            self._propose(whole, finding, [advice.without_dead_ends(shift, (low, high), stretches)], None)

    def _scan_entities(self, whole: Bench, active: ParameterShift, finding: Finding) -> None:
        label, names, shift = finding.label, active.selection.names, self._shifts[finding.label]
        later = self._later_overlaps(label)
        try:
            with self._plan.open(self._list(label, [self._specs[label], scans.probe_for(active)]), _SCANNED) as lanes:
                dead = scans.dead_entities(whole, lanes, active)
        except ShiftError as error:
            self._add_caveat(finding, f"its entities could not be tried one by one ({error})")
            return
        if not dead:
            return
        finding.inert_entities = [names[entity] for entity in dead]
        cause = self._cause_of(label, advice.narrowed_to(shift.spec, finding.inert_entities))
        written_over = {name for other in later for name in self._declared[other].selection.names}
        if written_over >= set(finding.inert_entities):
            cause = cause or f"the later shift {listing(later)} writes some of the same numbers"
        reason = advice.situation(active) or "nothing depends on it"
        guess = self._likely_cause(active, dead) or f"{reason} in these rollouts. {advice.TRY_HARDER}"
        self._add_caveat(finding, f"it changes nothing on {listing(finding.inert_entities)}: {cause or guess}")
        rest = [name for name in names if name not in finding.inert_entities]
        # Numbers that are given for each entity would no longer fit.
        fits = active.drawn or active.draw_shape == ()
        # Without a cause in the model, an entity that these rollouts do not exercise may matter in others.
        if rest and cause and fits and not finding.corrected:
            self._propose(whole, finding, [[advice.narrowed_to(shift.spec, rest)]], None)

    def _likely_cause(self, active: Any, rows: Sequence[int] | None = None) -> str | None:
        """Ask the adapter about a shift, or about some of its entities, that the rollouts have shown not to act."""
        if self._reviewer is None or not isinstance(active, WritingShift):
            return None
        own = active.selection
        if rows is not None:
            own = replace(own, entities=own.entities[rows], names=tuple(own.names[row] for row in rows))
        return self._reviewer.likely_cause(own)

    def _cause_of(self, label: str, part: ShiftSpec) -> str | None:
        """Ask the rules about a part of a shift."""
        with suppress(ShiftError):
            (spec, *_), others = hastened(check_shifts([part])[0], self._horizon), self._specs
            spec.name = label
            with self._plan.open([spec if own == label else kept for own, kept in others.items()]) as lanes:
                return next((str(w) for w in lanes.actives[label].warnings if isinstance(w, NoEffectWarning)), None)
        return None

    def _earlier_overlaps(self, label: str) -> bool:
        """Whether a shift so far in the list writes some of the same numbers."""
        return any(self._cells[label] & self._cells.get(other, set()) for other in self._specs)

    def _later_overlaps(self, label: str) -> list[str]:
        labels = list(self._specs)
        later = [
            other for other in labels[labels.index(label) + 1 :] if not getattr(self._declared[other], "beneath", 0)
        ]
        return [other for other in later if self._cells.get(label, set()) & self._cells.get(other, set())]

    def _explain_silence(self, whole: Bench, finding: Finding, is_exact: bool) -> None:
        active, later = self._declared[finding.label], self._later_overlaps(finding.label)
        finding.verdict, finding.cause = verdicts.INERT, advice.known_cause(active, self._horizon)
        if finding.acts_alone and (later or "overrides" in (finding.cause or "")):
            finding.verdict = verdicts.OVERRIDDEN
            by = f"the later shift {listing(later)} writes over it; remove one, or give the later 'stack: true'"
            finding.cause = by if later else finding.cause
            return
        if finding.acts_alone:
            finding.cause = finding.cause or "it acts alone, but not beside the other shifts"
        elif finding.reads_back is False:
            finding.cause = finding.cause or _MISREAD
        elif finding.cause is None and (cause := self._likely_cause(active)):
            finding.cause = cause
        elif finding.cause is None and (reason := advice.situation(active)):
            finding.verdict = verdicts.NOT_EXERCISED
            finding.cause = f"{reason} in these rollouts. {advice.TRY_HARDER}"
            return
        elif finding.cause is None and not is_exact:
            finding.cause = "it changes only rounding errors: the motion does not depend on this value"
        if finding.cause is None:
            finding.cause = "the rollouts are the same in every bit, with the shift and without"
            if not self._is_thorough:
                finding.cause += f". They are few or short, though. {advice.TRY_HARDER}"
                return
        self._propose(whole, finding, list(advice.candidates(active)), None)

    def _propose(
        self, bench: Bench, finding: Finding, options: Sequence[list[ShiftSpec]], rest: list[ShiftSpec] | None
    ) -> None:
        """Note the first option that acts and is sane, in place of the shift or else beside `rest`."""
        for option in filter(None, options):
            with suppress(ShiftError):
                specs = [hastened(shift, self._horizon)[0] for shift in check_shifts(option)]
                specs[-1].name = finding.label
                # What an option adds in front only makes the shift possible, and is no effect of it.
                lists = [self._list(finding.label, own) if rest is None else own for own in (specs, specs[:-1])]
                if self._is_sane(bench, finding.label, lists[0], bench.trace_of(lists[1])):
                    finding.corrected = [spec.to_dict() for spec in option]
                    return

    def _is_sane(self, bench: Bench, label: str, shifts: list[ShiftSpec], without: Trace) -> bool:
        """Whether a corrected shift acts, earns no warning, is stable at both ends and leaves the start plausible."""
        with self._plan.open(shifts, len(_ENDS)) as lanes:
            active = lanes.actives[label]
            if active.warnings:
                return False
            traces = [*bench.play(lanes, [{}]), *self._at_ends(bench, lanes, active, bench.script)]
        if not bench.effect(traces, without) or any(bench.fault(trace, without) for trace in traces):
            return False
        return not soundness.start_problem(self._nominal, [spec for spec in shifts if spec.name == label])
