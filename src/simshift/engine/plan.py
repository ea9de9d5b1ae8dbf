"""Binds checked shifts to a simulator, and checks them as a list. Nothing is written here."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.review import Reviewer
from simshift.adapters.selection import Reach, Write
from simshift.engine.active import ActiveShift
from simshift.engine.binding import bind_all
from simshift.engine.colours import ColourShift
from simshift.engine.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.overlaps import overlapping_groups, overriders
from simshift.engine.parameters import ParameterShift
from simshift.engine.start_state import warn_of_start_state
from simshift.engine.substep import SubstepShift
from simshift.engine.writing import WritingShift
from simshift.spec import params as modes
from simshift.spec.arrays import Floats
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, UnsupportedError, listing, located

_KINDS: dict[type, Callable[[Shift, DynamicsAdapter], ActiveShift]] = {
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
# Overlapping shifts are rehearsed at every combination of their extremes, up to this many shifts.
_MOST_COMBINED = 8
# By parameter and entity: a shift, and the entity's row in its selection.
_Rows = dict[tuple[str, str], tuple[ParameterShift, int]]


class Plan:
    """The shifts of one pipeline on one simulator.

    Attributes:
        shifts: All that the simulator can express, in the order of the declaration.
        skipped: A warning for each optional shift that it cannot.
        parameters: Those that write parameters.
        acts_in_steps: Whether any has something to do between resets.
        rewritten: Those to write again when a schedule moves: the scheduled ones and all that overlap
            them, so that the later shift wins at every step.
    """

    def __init__(self, adapter: DynamicsAdapter, shifts: Sequence[Shift]) -> None:
        self._adapter = adapter
        self.shifts, self.skipped = bind_all(shifts, lambda shift: _activate(shift, adapter))
        self.parameters = [active for active in self.shifts if isinstance(active, WritingShift)]
        self.pushes = [active for active in self.shifts if isinstance(active, PushShift)]
        self.kicks = [active for active in self.shifts if isinstance(active, KickShift)]
        self.noises = [active for active in self.shifts if isinstance(active, StateNoiseShift)]
        substeps = [active for active in self.shifts if isinstance(active, SubstepShift)]
        self.substep = substeps[-1] if substeps else None
        for earlier in substeps[:-1]:
            earlier.warnings.append(NoEffectWarning(_overridden(substeps[-1:])))

        if isinstance(adapter, Reviewer):
            adapter.coordinate([active.selection for active in self.parameters])
        self._footprints: dict[WritingShift, set[Hashable]] = {}
        latest: _Rows = {}
        limits = _limit_shifts(self.parameters)
        for active in self.parameters:
            with located(active.shift.title):
                if isinstance(active, ParameterShift):
                    active.stack_on(latest)
                    self._keep_limits_apart(active, limits)
                    active.check_limits()
                    latest |= _rows_of(active)
                self._footprints[active] = adapter.footprint(active.selection)
        groups = self._overlapping_groups()
        for group in groups:
            self._rehearse(group)
        during_episodes = [
            active
            for active in self.parameters
            if not (active.selection.parameter.is_state or active.selection.parameter.needs_reset)
        ]
        self.scheduled = [active for active in during_episodes if active.schedule]
        scheduled = set(self.scheduled)
        moving = {active for group in groups if not scheduled.isdisjoint(group) for active in group}
        # An adapter that does not know which of its names overlap has them all written again.
        self.rewritten = [
            active for active in during_episodes if active in moving or not adapter.implements("footprint")
        ]

        self.acts_in_steps = bool(self.scheduled or self.pushes or self.kicks or self.noises or self.substep)

        reaches = [active.reach() for active in self.parameters]
        inert = self._find_inert(reaches)
        adapter.reserve([(active.selection, active.variety, bool(active.per_entity)) for active in self.parameters])
        for active, reach in zip(self.parameters, reaches, strict=True):
            with located(active.shift.title):
                adapter.prepare([reach])
        cautions = adapter.caution(reaches, [active.per_entity is True for active in self.parameters])
        for active, texts in zip(self.parameters, cautions, strict=True):
            if isinstance(adapter, Reviewer):
                texts = [] if active in inert else [*texts, *_schedule_cautions(adapter, active)]
            active.cautions = texts
            active.warnings += map(ShiftWarning, texts)
        if isinstance(adapter, Reviewer):
            warn_of_start_state(adapter, self.parameters)

    def _keep_limits_apart(self, active: ParameterShift, limits: _Rows) -> None:
        """Bound a lower limit by the least upper limit that any shift gives, and the other way round."""
        selection, domain = active.selection, active.selection.parameter.domain
        partner, sign = (domain.below, 1.0) if domain.below else (domain.above, -1.0)
        if partner is None or partner not in self._adapter.list_params():
            return
        nominal = np.reshape(self._adapter.get_nominal(partner, active.params.index), (-1, len(selection.kept)))
        # With the sign, an upper limit becomes a lower one, and both cases read alike.
        bound = (sign * nominal[:, selection.kept]).min(axis=0)
        own = np.max(sign * np.array(active.reach(declared=True)[1:]), axis=0)[:, 0]
        nearest: dict[ParameterShift, Floats] = {}
        for row, name in enumerate(selection.names):
            if (partner, name) in limits:
                other, theirs = limits[partner, name]
                if other not in nearest:
                    nearest[other] = np.min(sign * np.array(other.reach(declared=True)[1:]), axis=0)[:, 0]
                value = nearest[other][theirs]
                # Two distributions that give way share the room between their centres.
                bound[row] = (value + own[row]) / 2 if active.gives_way and other.gives_way else value
        limit = sign * (bound[:, None] - _LIMIT_GAP)
        active.keep_within(**{"high" if domain.below else "low": limit})

    def _overlapping_groups(self) -> list[list[WritingShift]]:
        """Split the shifts into groups that write the same numbers, or numbers that constrain each other."""
        footprints = []
        for active in self.parameters:
            cells, parameter = set(self._footprints[active]), active.selection.parameter
            if isinstance(active, ParameterShift) and parameter.domain.triangle:
                cells |= self._adapter.footprint(self._adapter.select(parameter.name, active.params.index, "all"))
            if partner := parameter.domain.below or parameter.domain.above:
                cells.add(frozenset((parameter.name, partner)))
            footprints.append(cells)
        return [[self.parameters[at] for at in group] for group in overlapping_groups(footprints)]

    def _rehearse(self, group: list[WritingShift]) -> None:
        """Try a group at its extremes. Constraints are linear, so all values between them are valid too."""
        coupled = len(group) <= _MOST_COMBINED and any(active.selection.parameter.domain.triangle for active in group)
        reaches = [active.reach() for active in group]
        corners = product((1, 2), repeat=len(group)) if coupled else [(1,) * len(group), (2,) * len(group)]
        titles = group[0].shift.title if len(group) == 1 else f"shifts {listing(a.shift.label for a in group)}"
        for corner in corners:
            writes = [
                Write(reach.selection, np.array(reach[end])[None]) for reach, end in zip(reaches, corner, strict=True)
            ]
            try:
                self._adapter.rehearse(np.arange(1), writes)
            except ShiftError as error:
                remedy = " Narrow their ranges, with 'clip' on a Gaussian." if len(group) > 1 else ""
                raise ShiftError(f"{titles}: {error}.{remedy}") from None

    def _find_inert(self, reaches: Sequence[Reach]) -> set[WritingShift]:
        """Warn of the shifts that cannot act, and return them."""
        footprints = [self._footprints[active] for active in self.parameters]
        later = overriders(footprints, [bool(active.beneath) for active in self.parameters])
        inert = set()
        for active, reason, winners in zip(self.parameters, self._adapter.diagnose(reaches), later, strict=True):
            if winners:
                reason = _overridden([self.parameters[at] for at in winners])
            if reason := active.why_inert() or reason:
                active.warnings.append(NoEffectWarning(reason))
                inert.add(active)
        return inert


def _rows_of(active: ParameterShift) -> _Rows:
    selection = active.selection
    return {(selection.parameter.name, name): (active, row) for row, name in enumerate(selection.names)}


def _limit_shifts(parameters: Sequence[WritingShift]) -> _Rows:
    """Return the last shift of each lower and upper limit."""
    rows: _Rows = {}
    for active in parameters:
        domain = active.selection.parameter.domain
        if isinstance(active, ParameterShift) and (domain.below or domain.above):
            rows |= _rows_of(active)
    return rows


def _schedule_cautions(reviewer: Reviewer, active: WritingShift) -> list[str]:
    """Say why a schedule cannot act within episodes, if it is meant to."""
    schedule, selection = active.schedule, active.selection
    if schedule is None or not schedule.varies_by_episode_step or selection.parameter.is_state:
        return []
    reason = len(selection.entities) and reviewer.why_fixed_in_episodes(selection)
    return [f"its schedule does not act within an episode: {reason}. Use clock: training"] if reason else []


def _overridden(winners: Sequence[ActiveShift]) -> str:
    labels = listing(active.shift.label for active in winners)
    return f"the later shift {labels} overrides all of it; shifts do not multiply. Remove one"


def _activate(shift: Shift, adapter: DynamicsAdapter) -> ActiveShift:
    for params, kind in _KINDS.items():
        if isinstance(shift.params, params):
            return kind(shift, adapter)
    raise UnsupportedError(
        "this acts on an environment's signals, which a simulator does not have; "
        "give it to make_robust, make_robust_vec or build_pipeline"
    )
