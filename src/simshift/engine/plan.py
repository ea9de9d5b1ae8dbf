"""Binds checked shifts to a simulator, and checks them as a list. Nothing is written here."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Write
from simshift.engine.active import ActiveShift
from simshift.engine.binding import bind_all
from simshift.engine.colours import ColourShift
from simshift.engine.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.parameters import ParameterShift
from simshift.engine.substep import SubstepShift
from simshift.engine.writing import WritingShift
from simshift.spec import params as modes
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

        self._footprints: dict[WritingShift, set[Hashable]] = {}
        for position, active in enumerate(self.parameters):
            with located(active.shift.title):
                if isinstance(active, ParameterShift):
                    active.stack_on(
                        [other for other in self.parameters[:position] if isinstance(other, ParameterShift)]
                    )
                    self._keep_limits_apart(active)
                    active.check_limits()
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
        moving = {active for group in groups if set(group) & set(self.scheduled) for active in group}
        # An adapter that does not know which of its names overlap has them all written again.
        self.rewritten = [
            active for active in during_episodes if active in moving or not adapter.implements("footprint")
        ]

        self.acts_in_steps = bool(self.scheduled or self.pushes or self.kicks or self.noises or self.substep)

        self._find_inert()
        adapter.reserve([(active.selection, active.variety, bool(active.per_entity)) for active in self.parameters])
        for active in self.parameters:
            with located(active.shift.title):
                adapter.prepare([active.reach()])
        cautions = adapter.caution(
            [active.reach() for active in self.parameters], [active.per_entity is True for active in self.parameters]
        )
        for active, texts in zip(self.parameters, cautions, strict=True):
            active.warnings += map(ShiftWarning, texts)

    def _keep_limits_apart(self, active: ParameterShift) -> None:
        """Bound a lower limit by the least upper limit that any shift gives, and the other way round."""
        selection, domain = active.selection, active.selection.parameter.domain
        partner, sign = (domain.below, 1.0) if domain.below else (domain.above, -1.0)
        if partner is None or partner not in self._adapter.list_params():
            return
        nominal = np.reshape(self._adapter.get_nominal(partner, active.params.index), (-1, len(selection.kept)))
        # With the sign, an upper limit becomes a lower one, and both cases read alike.
        bound = (sign * nominal[:, selection.kept]).min(axis=0)
        own = np.max(sign * np.array(active.reach(declared=True)[1:]), axis=0)[:, 0]
        for other in self.parameters:
            if isinstance(other, ParameterShift) and other.selection.parameter.name == partner:
                nearest = np.min(sign * np.array(other.reach(declared=True)[1:]), axis=0)[:, 0]
                for name, value in zip(other.selection.names, nearest, strict=True):
                    if name in selection.names:
                        row = selection.names.index(name)
                        # Two distributions that give way share the room between their centres.
                        bound[row] = (value + own[row]) / 2 if active.gives_way and other.gives_way else value
        limit = sign * (bound[:, None] - _LIMIT_GAP)
        active.keep_within(**{"high" if domain.below else "low": limit})

    def _overlapping_groups(self) -> list[list[WritingShift]]:
        """Split the shifts into groups that write the same numbers, or numbers that constrain each other."""
        groups: list[tuple[set[Hashable], set[WritingShift]]] = []
        for active in self.parameters:
            cells, members = set(self._footprints[active]), {active}
            parameter = active.selection.parameter
            if isinstance(active, ParameterShift) and parameter.domain.triangle:
                cells |= self._adapter.footprint(self._adapter.select(parameter.name, active.params.index, "all"))
            if partner := parameter.domain.below or parameter.domain.above:
                cells.add(frozenset((parameter.name, partner)))
            for group in [group for group in groups if group[0] & cells]:
                groups.remove(group)
                cells, members = cells | group[0], members | group[1]
            groups.append((cells, members))
        return [[active for active in self.parameters if active in members] for _, members in groups]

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

    def _find_inert(self) -> None:
        reasons = self._adapter.diagnose([active.reach() for active in self.parameters])
        for position, (active, reason) in enumerate(zip(self.parameters, reasons, strict=True)):
            cells = self._footprints[active]
            later = [other for other in self.parameters[position + 1 :] if cells & self._footprints[other]]
            later = [other for other in later if not (isinstance(other, ParameterShift) and other.beneath)]
            if later and cells <= set().union(*(self._footprints[other] for other in later)):
                reason = _overridden(later)
            if reason := active.why_inert() or reason:
                active.warnings.append(NoEffectWarning(reason))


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
