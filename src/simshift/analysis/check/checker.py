"""`ShiftChecker`: measures each shift alone and then within the whole list, and decides its verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simshift.analysis.check import advice, effects, scans, side_effects
from simshift.analysis.check import findings as verdicts
from simshift.analysis.check.early_onset import with_early_onset
from simshift.analysis.check.findings import Finding
from simshift.analysis.check.rollout_set import RolloutSet, is_attack
from simshift.analysis.check.rollouts import ActionSequence, Trace, can_read_back
from simshift.analysis.runners import EpisodeRunner
from simshift.analysis.start_state import moves_geometry
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.writing import WritingShift
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, listing
from simshift.spec.shift import ShiftSpec

_ENDS = (0.0, 1.0)
# The number of probes that a scan plays in parallel. A probe is one set of pinned draws.
_PARALLEL_PROBES = 5
_MISREAD = "the simulator does not have the drawn value after a reset"
_DRIFTS = "equal seeds give different rollouts each time, so the value compounds or drifts from reset to reset"


class _Measured(NamedTuple):
    """The measurements of a shift within the list that its `Finding` does not store."""

    bound: Any
    is_identical: bool
    stretches: Sequence[scans.Stretch]


class ShiftChecker:
    """Decides the verdict on each shift of a list.

    Args:
        nominal: The rollout set without shifts.
        advance: Reports progress. It is called twice for each shift, with the shift's label.
    """

    def __init__(self, nominal: RolloutSet, shifts: Sequence[Shift], advance: Callable[[str], None]) -> None:
        self._nominal, self._settings, self._advance = nominal, nominal.settings, advance
        self._shifts = {shift.label: shift for shift in shifts}
        with self._settings.open([shift.spec for shift in shifts]) as runner:
            self._declared, self._horizon = runner.bound_shifts, runner.horizon
            self._skipped = [str(warning) for executor in runner.executors for warning in executor.warnings]
            self._cells = {
                label: runner.executor.backend.footprint(bound.selection)
                for label, bound in self._declared.items()
                if isinstance(bound, WritingShift)
            }
            self._review = runner.executor.backend.review
            self._uncompiled = {
                label: side_effects.fresh_compile_problem(runner, bound) for label, bound in self._declared.items()
            }
        self._is_thorough = (
            len(self._settings.seeds) >= advice.LEAST_EPISODES and self._settings.steps >= advice.LEAST_STEPS
        )
        self._specs: dict[str, ShiftSpec] = {}

    def run(self) -> list[Finding]:
        """Return a finding for each shift."""
        findings = {label: self._check_alone(shift) for label, shift in self._shifts.items()}
        whole = self._stable_list(findings)
        listed = [findings[label] for label in self._specs]
        without = [self._trace_without(whole, finding.label) for finding in listed]
        with self._settings.open(self._list(), _PARALLEL_PROBES) as runner:
            measured = [self._measure_in_list(whole, runner, *pair) for pair in zip(listed, without, strict=True)]
        for finding, measurement in zip(listed, measured, strict=True):
            self._conclude(whole, finding, measurement)
            self._advance(finding.label)
        self._mark_implausible_starts([finding for finding in listed if finding.verdict != verdicts.OVERRIDDEN])
        return list(findings.values())

    def _list(self, label: str = "", instead: Sequence[ShiftSpec] = ()) -> list[ShiftSpec]:
        return [
            spec
            for other_label, current in self._specs.items()
            for spec in (instead if other_label == label else [current])
        ]

    def _check_alone(self, shift: Shift) -> Finding:
        """Measure a shift without the others. If that does not decide the verdict, add the shift to the list."""
        label = shift.label
        self._advance(label)
        if label not in self._declared:
            cause = next(text for text in self._skipped if text.startswith(shift.title))
            return Finding(label, verdicts.SKIPPED, cause=cause.removeprefix(f"{shift.title}: ").rstrip("."))
        if is_attack(shift.spec) and not hasattr(self._settings.policy, "actor"):
            return Finding(label, verdicts.NOT_EXERCISED, cause="an attack needs a --policy with an 'actor'")
        if advice.has_zero_spread(self._declared[label]) and not self._earlier_overlaps(label):
            return Finding(label, verdicts.SKIPPED, cause="its spread is 0, so it does not change the nominal values")
        if problem := side_effects.tiny_shift_problem(self._nominal, self._declared[label]):
            return Finding(label, verdicts.UNSTABLE, acts_alone=True, cause=problem)
        finding, variants = Finding(label, verdicts.LIVE, acts_alone=False), with_early_onset(shift, self._horizon)
        chosen = variants[0]
        for spec in variants:
            try:
                with self._settings.open([spec], len(_ENDS)) as runner:
                    acts = self._measure_alone(runner, finding)
            except ShiftError:
                # The shift is valid only with another shift, such as a lower limit that moves with the upper limit.
                finding.acts_alone = None
                break
            if finding.verdict == verdicts.UNSTABLE:
                return finding
            if acts and not finding.acts_alone:
                finding.acts_alone, chosen = True, spec
        self._specs[label] = chosen
        return finding

    def _measure_alone(self, runner: EpisodeRunner, finding: Finding) -> bool:
        rollouts, bound = self._nominal, runner.bound_shifts[finding.label]
        traces = self._at_ends(rollouts, runner, bound, rollouts.sequence)
        # If the draw is a single number and the ends of its range show an effect, unpinned draws add no information.
        if bound.draw_shape or not rollouts.effect(traces, rollouts.trace):
            traces += rollouts.play(runner, [{}], read_back=True)
        if can_read_back(runner, bound):
            finding.reads_back = finding.reads_back is not False and not any(trace.misread for trace in traces)
        if fault := next(filter(None, (rollouts.fault(trace, rollouts.trace) for trace in traces)), None):
            self._mark_unstable(finding, fault, runner, bound)
        elif not finding.reads_back and rollouts.drifts(runner):
            finding.verdict, finding.cause = verdicts.UNSTABLE, _DRIFTS
        return rollouts.effect(traces, rollouts.trace) is not None

    @staticmethod
    def _at_ends(rollouts: RolloutSet, runner: EpisodeRunner, bound: Any, sequence: ActionSequence) -> list[Trace]:
        probes = scans.pins_across(bound, _ENDS)
        return rollouts.play(runner, probes, sequence, read_back=True) if probes else []

    def _mark_unstable(self, finding: Finding, fault: str, runner: EpisodeRunner, bound: Any) -> None:
        rollouts, label = self._nominal, finding.label
        finding.verdict, finding.cause, finding.acts_alone = verdicts.UNSTABLE, fault, True
        probes = scans.pins_across(bound, np.linspace(0, 1, 9))
        if not probes:
            finding.cause += ". Make the shift smaller, or the time step shorter"
            return
        draws = np.array([np.mean(pins[label]) for pins in probes])
        bad = np.array([rollouts.fault(trace, rollouts.trace) is not None for trace in rollouts.play(runner, probes)])
        if bad.any():
            finding.cause += f" with draws of {', '.join(f'{draw:.3g}' for draw in np.unique(draws[bad]))}"
        finding.cause += ". Narrow the range, or make the time step shorter"
        good = np.flatnonzero(~bad)
        if bad.any() and len(good) > 1 and np.ptp(good) == len(good) - 1:
            self._propose(rollouts, finding, [[advice.between(self._shifts[label], *draws[good[[0, -1]]])]], [])

    def _stable_list(self, findings: dict[str, Finding]) -> RolloutSet:
        """Remove the shifts that are unstable together from the list, and return the rollout set of the rest."""
        whole, reference = (
            RolloutSet(self._settings, self._list()) if self._specs else self._nominal,
            self._nominal.trace,
        )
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

    def _trace_without(self, whole: RolloutSet, label: str) -> Trace:
        if len(self._specs) > 1:
            # Another shift may be invalid without this shift.
            with suppress(ShiftError):
                return whole.trace_of(self._list(label))
        return self._nominal.trace if self._settings.policy is None else whole.trace_of([])

    def _measure_in_list(self, whole: RolloutSet, runner: EpisodeRunner, finding: Finding, without: Trace) -> _Measured:
        bound = runner.bound_shifts[finding.label]
        # `_measure_alone` played all episodes at the ends of the range. Repeat all only if unpinned draws do nothing.
        sequence = whole.short_sequences[-1] if whole.effect([whole.trace], without) else whole.sequence
        ends = self._at_ends(whole, runner, bound, sequence)
        traces, stretches = [whole.trace, *ends], []
        if fault := next(filter(None, (whole.fault(trace, without) for trace in ends)), None):
            finding.verdict = verdicts.UNSTABLE
            finding.cause = f"at an end of its range and together with the other shifts, {fault}. Narrow the range"
        elif effect := whole.effect(traces, without):
            finding.effect, finding.acts_on = effect
            # Different draws for each entity may have an effect even if the same draw for all entities has none.
            if ends and (whole.effect(ends[:1], ends[1]) or not whole.effect([whole.trace], ends[0])):
                stretches = scans.dead_stretches(whole, runner, bound)
        return _Measured(bound, all(effects.identical(trace, without) for trace in traces), stretches)

    def _conclude(self, whole: RolloutSet, finding: Finding, measured: _Measured) -> None:
        """Finish a finding. This builds the simulator again, so close the runner of the list first."""
        bound = measured.bound
        if finding.verdict == verdicts.UNSTABLE:
            return
        if finding.effect is None:
            self._explain_no_effect(whole, finding, measured.is_identical)
            return
        if measured.stretches:
            self._explain_stretches(whole, bound, measured.stretches, finding)
        if isinstance(bound, ParameterShift) and len(bound.selection.names) > 1:
            self._scan_entities(whole, bound, finding)
        if finding.reads_back is False:
            self._add_caveat(finding, f"it acts, but {_MISREAD}")
        # Prefer the shift's cautions. They explain a difference from a fresh compile better than a list of fields.
        cautions = getattr(self._declared[finding.label], "cautions", ())
        for text in cautions or filter(None, [self._uncompiled[finding.label]]):
            if not (finding.inert_entities and text.startswith("it changes nothing on")):
                self._add_caveat(finding, text)

    def _mark_implausible_starts(self, findings: Sequence[Finding]) -> None:
        """Mark the responsible shifts if the whole list makes the start state implausible.

        These are the shifts that cause the problem alone. If no shift does, they are all shifts that move geometry.
        """
        declared = {label: replace(self._shifts[label].spec, name=label) for label in self._specs}
        if not (problem := side_effects.start_problem(self._nominal, list(declared.values()))):
            return
        moving = [finding for finding in findings if moves_geometry([declared[finding.label]])]
        blamed: dict[str, str | None] = {}
        for finding in moving if len(moving) > 1 else ():
            with suppress(ShiftError):
                blamed[finding.label] = side_effects.start_problem(self._nominal, [declared[finding.label]])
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
        self, whole: RolloutSet, bound: Any, stretches: Sequence[scans.Stretch], finding: Finding
    ) -> None:
        finding.inert_ranges = [[stretch.low, stretch.high] for stretch in stretches]
        spans = " and ".join(f"from {low:.3g} to {high:.3g}" for low, high in finding.inert_ranges)
        self._add_caveat(finding, f"all draws {spans} give the same rollouts")
        shift = self._shifts[finding.label]
        low, high = (float(np.mean(pins[finding.label])) for pins in scans.pins_across(bound, _ENDS))
        cause = reason = None
        if isinstance(bound, ParameterShift):
            cause = self._cause_of(finding.label, advice.between(shift, *finding.inert_ranges[0]))
            reason = advice.situation(bound)
        if cause or reason:
            self._add_caveat(
                finding, f"For those draws, {cause}" if cause else f"For those draws, {reason} in these rollouts"
            )
        # Propose a narrower range only if the cause is in the model. Otherwise other rollouts may need these draws.
        if cause:
            self._propose(whole, finding, [advice.without_dead_ends(shift, (low, high), stretches)], None)

    def _scan_entities(self, whole: RolloutSet, bound: ParameterShift, finding: Finding) -> None:
        label, names, shift = finding.label, bound.selection.names, self._shifts[finding.label]
        later = self._later_overlaps(label)
        try:
            with self._settings.open(
                self._list(label, [self._specs[label], scans.probe_for(bound)]), _PARALLEL_PROBES
            ) as runner:
                dead = scans.dead_entities(whole, runner, bound)
        except ShiftError as error:
            self._add_caveat(finding, f"its entities could not be tried one by one ({error})")
            return
        if not dead:
            return
        finding.inert_entities = [names[entity] for entity in dead]
        cause = self._cause_of(label, advice.narrowed_to(shift.spec, finding.inert_entities))
        written_over = {name for other in later for name in self._declared[other].selection.names}
        if written_over >= set(finding.inert_entities):
            cause = cause or f"the later shift {listing(later)} writes some of the same values"
        reason = advice.situation(bound) or "nothing depends on this parameter"
        guess = self._likely_cause(bound, dead) or f"{reason} in these rollouts. {advice.MORE_ROLLOUTS}"
        self._add_caveat(finding, f"it changes nothing on {listing(finding.inert_entities)}: {cause or guess}")
        rest = [name for name in names if name not in finding.inert_entities]
        # A list with one number for each entity would have the wrong length for fewer entities.
        fits = bound.drawn or bound.draw_shape == ()
        # Propose fewer entities only if the cause is in the model. Otherwise they may matter in other rollouts.
        if rest and cause and fits and not finding.corrected:
            self._propose(whole, finding, [[advice.narrowed_to(shift.spec, rest)]], None)

    def _likely_cause(self, bound: Any, rows: Sequence[int] | None = None) -> str | None:
        """Ask the backend why a shift had no effect in the rollouts. `rows` selects some of its entities."""
        if self._review is None or not isinstance(bound, WritingShift):
            return None
        selection = bound.selection
        if rows is not None:
            selection = replace(
                selection, entities=selection.entities[rows], names=tuple(selection.names[row] for row in rows)
            )
        return self._review.likely_cause(selection)

    def _cause_of(self, label: str, part: ShiftSpec) -> str | None:
        """Build the list with `part` in place of a shift, and return the text of its `NoEffectWarning`, if any."""
        with suppress(ShiftError):
            (spec, *_), others = with_early_onset(check_shifts([part])[0], self._horizon), self._specs
            spec.name = label
            with self._settings.open(
                [spec if other_label == label else current for other_label, current in others.items()]
            ) as runner:
                return next(
                    (str(w) for w in runner.bound_shifts[label].warnings if isinstance(w, NoEffectWarning)), None
                )
        return None

    def _earlier_overlaps(self, label: str) -> bool:
        """Whether an earlier shift in the list writes some of the same values."""
        return any(self._cells[label] & self._cells.get(other, set()) for other in self._specs)

    def _later_overlaps(self, label: str) -> list[str]:
        labels = list(self._specs)
        later = [
            other for other in labels[labels.index(label) + 1 :] if not getattr(self._declared[other], "stacked_on", 0)
        ]
        return [other for other in later if self._cells.get(label, set()) & self._cells.get(other, set())]

    def _explain_no_effect(self, whole: RolloutSet, finding: Finding, is_exact: bool) -> None:
        bound, later = self._declared[finding.label], self._later_overlaps(finding.label)
        finding.verdict, finding.cause = verdicts.INERT, advice.known_cause(bound, self._horizon)
        if finding.acts_alone and (later or "overrides" in (finding.cause or "")):
            finding.verdict = verdicts.OVERRIDDEN
            by = f"the later shift {listing(later)} overwrites it; remove one, or give the later shift 'stack: true'"
            finding.cause = by if later else finding.cause
            return
        if finding.acts_alone:
            finding.cause = finding.cause or "it acts alone, but not together with the other shifts"
        elif finding.reads_back is False:
            finding.cause = finding.cause or _MISREAD
        elif finding.cause is None and (cause := self._likely_cause(bound)):
            finding.cause = cause
        elif finding.cause is None and (reason := advice.situation(bound)):
            finding.verdict = verdicts.NOT_EXERCISED
            finding.cause = f"{reason} in these rollouts. {advice.MORE_ROLLOUTS}"
            return
        elif finding.cause is None and not is_exact:
            finding.cause = "it changes only rounding errors: the motion does not depend on this value"
        if finding.cause is None:
            finding.cause = "the rollouts with and without the shift are exactly the same"
            if not self._is_thorough:
                finding.cause += f". However, the rollouts are few or short. {advice.MORE_ROLLOUTS}"
                return
        self._propose(whole, finding, list(advice.candidates(bound)), None)

    def _propose(
        self, rollouts: RolloutSet, finding: Finding, options: Sequence[list[ShiftSpec]], rest: list[ShiftSpec] | None
    ) -> None:
        """Store the first option that passes `_passes_checks` as the correction of the finding.

        If `rest` is `None`, each option replaces the shift in the list. Otherwise the option is tested alone.
        """
        for option in filter(None, options):
            with suppress(ShiftError):
                specs = [with_early_onset(shift, self._horizon)[0] for shift in check_shifts(option)]
                specs[-1].name = finding.label
                # Earlier shifts of an option only enable its last shift, so the reference includes them too.
                lists = [
                    self._list(finding.label, variant) if rest is None else variant for variant in (specs, specs[:-1])
                ]
                if self._passes_checks(rollouts, finding.label, lists[0], rollouts.trace_of(lists[1])):
                    finding.corrected = [spec.to_dict() for spec in option]
                    return

    def _passes_checks(self, rollouts: RolloutSet, label: str, shifts: list[ShiftSpec], without: Trace) -> bool:
        """Whether a corrected shift acts, causes no warning, is stable at both ends and keeps the start plausible."""
        with self._settings.open(shifts, len(_ENDS)) as runner:
            bound = runner.bound_shifts[label]
            if bound.warnings:
                return False
            traces = [*rollouts.play(runner, [{}]), *self._at_ends(rollouts, runner, bound, rollouts.sequence)]
        if not rollouts.effect(traces, without) or any(rollouts.fault(trace, without) for trace in traces):
            return False
        return not side_effects.start_problem(self._nominal, [spec for spec in shifts if spec.name == label])
