"""The plan: checked shifts, bound to one simulator and checked as a list. Building a plan writes no value."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

import numpy as np

from simshift.backends.capabilities import Review
from simshift.backends.protocols import Backend
from simshift.backends.selection import ValueRange, Write
from simshift.core.arrays import Floats
from simshift.engine.binding import bind_all
from simshift.engine.bound_shift import BoundShift
from simshift.engine.overlaps import overlapping_groups, overriders
from simshift.engine.shifts.colours import ColourShift
from simshift.engine.shifts.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.substep import SubstepShift
from simshift.engine.shifts.writing import WritingShift
from simshift.engine.start_state import warn_of_start_state
from simshift.spec import params as modes
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, UnsupportedError, listing, located

_KINDS: dict[type, Callable[[Shift, Backend], BoundShift]] = {
    modes.ParameterParams: ParameterShift,
    modes.Recolour: ColourShift,
    modes.Swap: ColourShift,
    modes.Push: PushShift,
    modes.Kick: KickShift,
    modes.StateNoise: StateNoiseShift,
    modes.Substep: SubstepShift,
}
# The least distance that draws leave between a lower and an upper limit.
_LIMIT_GAP = 1e-9
# Overlapping shifts are tried at every combination of their extremes, up to this many shifts.
_MAX_COMBINED = 8
# Maps (parameter name, entity name) to a shift and to the entity's row in that shift's selection.
_Rows = dict[tuple[str, str], tuple[ParameterShift, int]]


class Plan:
    """The shifts of one pipeline on one simulator, sorted by what an executor does with them. It never changes.

    Attributes:
        shifts: The shifts that the simulator supports, in the order of the declaration.
        skipped: A warning for each optional shift that the simulator does not support.
        parameters: The shifts that write parameters. `model_parameters` and `state_parameters` divide them.
        memories: The selections of the delays and lags, which need the values from before an episode.
        terrain: A shift that makes the ground uneven, if there is one.
        acts_in_steps: Whether any shift has something to do between resets.
        scheduled: The shifts whose values follow a schedule during an episode.
        rewritten: The shifts to write again when a schedule changes. These are the scheduled shifts and all
            shifts that overlap them, so that the later shift overrides the earlier one at every step.
    """

    def __init__(self, backend: Backend, shifts: Sequence[Shift]) -> None:
        self._backend, self._diagnostics, review = backend, backend.diagnostics, backend.review
        self.shifts, self.skipped = bind_all(shifts, lambda shift: _bind(shift, backend))
        self.parameters = [bound for bound in self.shifts if isinstance(bound, WritingShift)]
        self.model_parameters = [bound for bound in self.parameters if not bound.selection.parameter.is_state]
        self.state_parameters = [bound for bound in self.parameters if bound.selection.parameter.is_state]
        self.memories = [bound.selection for bound in self.parameters if bound.selection.parameter.has_memory]
        self.terrain = next((bound for bound in self.parameters if bound.selection.parameter.is_terrain), None)
        self.pushes = [bound for bound in self.shifts if isinstance(bound, PushShift)]
        self.kicks = [bound for bound in self.shifts if isinstance(bound, KickShift)]
        self.noises = [bound for bound in self.shifts if isinstance(bound, StateNoiseShift)]
        substeps = [bound for bound in self.shifts if isinstance(bound, SubstepShift)]
        self.substep = substeps[-1] if substeps else None
        for earlier in substeps[:-1]:
            earlier.warnings.append(NoEffectWarning(_overridden(substeps[-1:])))

        if review:
            review.coordinate([bound.selection for bound in self.parameters])
        self._footprints: dict[WritingShift, set[Hashable]] = {}
        latest: _Rows = {}
        limits = _limit_shifts(self.parameters)
        for bound in self.parameters:
            with located(bound.shift.title):
                if isinstance(bound, ParameterShift):
                    bound.stack_on(latest)
                    self._keep_limits_apart(bound, limits)
                    bound.check_limits()
                    latest |= _rows_of(bound)
                self._footprints[bound] = backend.footprint(bound.selection)
        groups = self._overlapping_groups()
        for group in groups:
            self._check_extremes(group)
        during_episodes = [
            bound
            for bound in self.parameters
            if not (bound.selection.parameter.is_state or bound.selection.parameter.needs_reset)
        ]
        self.scheduled = [bound for bound in during_episodes if bound.schedule]
        scheduled = set(self.scheduled)
        in_scheduled_group = {bound for group in groups if not scheduled.isdisjoint(group) for bound in group}
        # If the backend does not know which parameters overlap, all of them are written again.
        self.rewritten = [
            bound for bound in during_episodes if bound in in_scheduled_group or not backend.knows_overlaps
        ]

        self.acts_in_steps = bool(
            self.scheduled or self.pushes or self.kicks or self.noises or self.substep or self.terrain
        )

        value_ranges = [bound.value_range() for bound in self.parameters]
        inert = self._find_inert(value_ranges)
        self._diagnostics.reserve(
            [(bound.selection, bound.num_values, bool(bound.per_entity)) for bound in self.parameters]
        )
        for bound, value_range in zip(self.parameters, value_ranges, strict=True):
            with located(bound.shift.title):
                backend.prepare([value_range])
        cautions = self._diagnostics.caution(value_ranges, [bound.per_entity is True for bound in self.parameters])
        for bound, texts in zip(self.parameters, cautions, strict=True):
            if review:
                texts = [] if bound in inert else [*texts, *_schedule_cautions(review, bound)]
            bound.cautions = texts
            bound.warnings += map(ShiftWarning, texts)
        if review:
            warn_of_start_state(review, self.parameters)

    @property
    def warnings(self) -> list[ShiftWarning]:
        """All warnings about these shifts."""
        kinds = {"parameters": self.parameters, "pushes": self.pushes, "state_noise": self.noises}
        of_backend = self._backend.warnings_for([kind for kind, shifts in kinds.items() if shifts])
        return [*self.skipped, *of_backend, *(warning for bound in self.shifts for warning in bound.titled_warnings())]

    def _keep_limits_apart(self, bound: ParameterShift, limits: _Rows) -> None:
        """Keep a lower limit below every upper limit that a shift can give. Treat an upper limit likewise."""
        selection, domain = bound.selection, bound.selection.parameter.domain
        partner, sign = (domain.below, 1.0) if domain.below else (domain.above, -1.0)
        if partner is None or partner not in self._backend.list_params():
            return
        nominal = np.reshape(self._backend.nominal_of(partner, bound.params.index), (-1, len(selection.kept)))
        # The sign turns an upper limit into a lower one, so that one piece of code serves both.
        opposite_limit = (sign * nominal[:, selection.kept]).min(axis=0)
        farthest = np.max(sign * np.array(bound.value_range(declared=True)[1:]), axis=0)[:, 0]
        nearest: dict[ParameterShift, Floats] = {}
        for row, name in enumerate(selection.names):
            if (partner, name) in limits:
                other, other_row = limits[partner, name]
                if other not in nearest:
                    nearest[other] = np.min(sign * np.array(other.value_range(declared=True)[1:]), axis=0)[:, 0]
                value = nearest[other][other_row]
                # If both shifts clamp to their limits, the boundary is halfway between their centres.
                opposite_limit[row] = (
                    (value + farthest[row]) / 2 if bound.clamps_to_limits and other.clamps_to_limits else value
                )
        limit = sign * (opposite_limit[:, None] - _LIMIT_GAP)
        bound.keep_within(**{"high" if domain.below else "low": limit})

    def _overlapping_groups(self) -> list[list[WritingShift]]:
        """Split the shifts into groups that write the same numbers, or numbers that constrain each other."""
        footprints = []
        for bound in self.parameters:
            cells, parameter = set(self._footprints[bound]), bound.selection.parameter
            if isinstance(bound, ParameterShift) and parameter.domain.triangle:
                cells |= self._backend.footprint(self._backend.select(parameter.name, bound.params.index, "all"))
            if partner := parameter.domain.below or parameter.domain.above:
                cells.add(frozenset((parameter.name, partner)))
            footprints.append(cells)
        return [[self.parameters[at] for at in group] for group in overlapping_groups(footprints)]

    def _check_extremes(self, group: list[WritingShift]) -> None:
        """Check a group at its extremes. Constraints are linear, so all values between valid extremes are valid too."""
        coupled = len(group) <= _MAX_COMBINED and any(bound.selection.parameter.domain.triangle for bound in group)
        value_ranges = [bound.value_range() for bound in group]
        corners = product((1, 2), repeat=len(group)) if coupled else [(1,) * len(group), (2,) * len(group)]
        titles = group[0].shift.title if len(group) == 1 else f"shifts {listing(a.shift.label for a in group)}"
        for corner in corners:
            writes = [
                Write(value_range.selection, np.array(value_range[end])[None])
                for value_range, end in zip(value_ranges, corner, strict=True)
            ]
            try:
                self._diagnostics.rehearse(np.arange(1), writes)
            except ShiftError as error:
                remedy = " Narrow their ranges, with 'clip' on a Gaussian." if len(group) > 1 else ""
                raise ShiftError(f"{titles}: {error}.{remedy}") from None

    def _find_inert(self, value_ranges: Sequence[ValueRange]) -> set[WritingShift]:
        """Add a warning to each shift that can have no effect, and return those shifts."""
        footprints = [self._footprints[bound] for bound in self.parameters]
        later = overriders(footprints, [bool(bound.stacked_on) for bound in self.parameters])
        inert = set()
        for bound, reason, winners in zip(
            self.parameters, self._diagnostics.diagnose(value_ranges), later, strict=True
        ):
            if winners:
                reason = _overridden([self.parameters[at] for at in winners])
            if reason := bound.why_inert() or reason:
                bound.warnings.append(NoEffectWarning(reason))
                inert.add(bound)
        return inert


def _rows_of(bound: ParameterShift) -> _Rows:
    selection = bound.selection
    return {(selection.parameter.name, name): (bound, row) for row, name in enumerate(selection.names)}


def _limit_shifts(parameters: Sequence[WritingShift]) -> _Rows:
    """Return the last shift of each lower and upper limit."""
    rows: _Rows = {}
    for bound in parameters:
        domain = bound.selection.parameter.domain
        if isinstance(bound, ParameterShift) and (domain.below or domain.above):
            rows |= _rows_of(bound)
    return rows


def _schedule_cautions(review: Review, bound: WritingShift) -> list[str]:
    """If a schedule should act within episodes but cannot, say why."""
    schedule, selection = bound.schedule, bound.selection
    if schedule is None or not schedule.varies_by_episode_step or selection.parameter.is_state:
        return []
    reason = len(selection.entities) and review.why_fixed_in_episodes(selection)
    return [f"its schedule does not act within an episode: {reason}. Use clock: training"] if reason else []


def _overridden(winners: Sequence[BoundShift]) -> str:
    labels = listing(bound.shift.label for bound in winners)
    return f"the later shift {labels} overrides all of it; shifts do not multiply. Remove one"


def _bind(shift: Shift, backend: Backend) -> BoundShift:
    for params, kind in _KINDS.items():
        if isinstance(shift.params, params):
            return kind(shift, backend)
    raise UnsupportedError(
        "this acts on an environment's signals, which a simulator does not have; "
        "give it to make_robust, make_robust_vec or build_pipeline"
    )
