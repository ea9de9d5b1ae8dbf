"""Computes the draws of a parameter's shift, and from them the values that are written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simshift.backends.limits import within_triangle
from simshift.backends.protocols import Backend
from simshift.backends.selection import Selection, Write
from simshift.core import formulas
from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.draws import DrawRule, SeparateRanges
from simshift.core.streams import derive_key, to_unit_interval
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import draw_records
from simshift.engine.clock import Clock
from simshift.engine.shifts.draw_layout import draw_layout
from simshift.engine.shifts.writing import WritingShift
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.params import FIXED_KEYS, FIXED_OPERATIONS, Drawn, ParameterParams, Pick
from simshift.spec.schedule import Schedule


class ParameterValues(WritingShift):
    """The part of `ParameterShift` that runs during episodes.

    The state's array `bases` has the values that the draws start from. It is empty if they are the nominal values.

    Attributes:
        drawn: The keys of a drawn mode, or `None` for a fixed mode.
        rule: For a drawn mode, how uniform numbers become draws.
        asset_ids: For the mode `pick`, the value for each draw.
        draw_keys: For a drawn mode, the key of each independent draw of one world.
        fixed: For a fixed mode, the declared numbers.
        grid: The shape of a draw as (entities or 1, components or 1). Users see it without the axes of length 1.
        centre: A schedule scales the distance from this value. `None` means the nominal value.
        range_schedule: The schedule that is read when a value is drawn, if any. `schedule` is then `None`.
        follows_task: Whether the draws always start from the values that the task's reset has set.
        adopts_placements: Whether the draws start from such values after a reset has been seen to set some.
        saturates: Whether invalid values are moved to the nearest valid one.
        projects_inertia: Whether moments of inertia are adjusted to satisfy the triangle inequality.
    """

    rule: DrawRule
    asset_ids: Ints | None = None

    def __init__(self, shift: Shift, backend: Backend) -> None:
        params = shift.params
        assert isinstance(params, ParameterParams)
        self.params, self.num_worlds = params, backend.num_worlds
        self.drawn = params if isinstance(params, Drawn) else None
        if self.drawn:
            self.operation: str = self.drawn.operation
            self.rule = self.drawn.draw_rule()
            selection = backend.select(params.param, params.index, params.component)
            self.draw_keys, shape = draw_layout(self.drawn, selection)
            self.grid = self.draw_keys.shape
            if ends := self.drawn.separate_ends:
                self.rule = SeparateRanges(**vars(self.rule), ends=self._fit_ends(selection, ends))
            if isinstance(params, Pick):
                self.asset_ids = _asset_ids(shift, params, selection, backend)
        else:
            self._fixed_key, self.operation = FIXED_KEYS[shift.spec.mode], FIXED_OPERATIONS[shift.spec.mode]
            number = getattr(params, self._fixed_key)
            selection = backend.select_for(number, params.param, params.index, params.component)
            self.fixed = selection.fit(number, f"params.{self._fixed_key}")
            self.grid = self.fixed.shape[1:]
            shape = tuple(size for size in self.grid if size != 1)
        super().__init__(shift, selection, shape)
        self.operation_code = formulas.OPERATION_CODES[self.operation]
        self.centre = self.drawn.nominal if self.drawn and self.operation == "set" else None

        # An offset, and any shift of the state, starts from where the task's reset has put the entity.
        is_offset = (shift.spec.target, shift.spec.mode) == ("dynamics", "translate")
        self.follows_task = is_offset or selection.parameter.is_state
        if self.follows_task:
            backend.require("can_read")
        review = backend.review
        self.adopts_placements = self.operation != "set" and review is not None and review.task_sets_parameters

        self.limits = backend.limits(selection, outright=shift.spec.mode == "set")
        self.saturates = bool(self.drawn and self.drawn.saturate)
        # If the moments of inertia are drawn independently, bounds on each one cannot ensure the triangle inequality.
        is_per_moment = bool(self.drawn) and self.grid[1] > 1
        self.projects_inertia = selection.parameter.domain.triangle and (is_per_moment or self.saturates)
        if self.projects_inertia:
            self.limits = replace(self.limits, triangle=False)

        self.schedule = None if shift.spec.mode == "set" else shift.schedule
        self.range_schedule: Schedule | None = None
        if self.drawn and self.drawn.scheduled == "range" and self.schedule:
            if not all(0 <= multiplier <= 1 for multiplier in self.schedule.extremes):
                raise ShiftError("schedule: with 'scheduled: range', start and end must lie within [0, 1]")
            self.range_schedule, self.schedule = self.schedule, None

    def _fit_ends(self, selection: Selection, ends: tuple[Any, Any]) -> Floats:
        """Return the (2, 1, entities, components) ends of separate ranges."""
        fitted = [selection.fit(end, f"params.{key}") for end, key in zip(ends, ("low", "high"), strict=True)]
        if np.broadcast_shapes(self.grid, *(end.shape[1:] for end in fitted)) != self.grid:
            raise ShiftError("params: a list of ranges needs separate draws; remove 'per_entity' and 'per_component'")
        return np.array([np.broadcast_to(end, (1, *self.grid)) for end in fitted])

    def new_state(self, num_worlds: int) -> ShiftState:
        shape = (num_worlds, *self.selection.shape)
        state = super().new_state(num_worlds)
        state.add(bases=np.zeros(shape if self.follows_task else 0), **draw_records(num_worlds))
        if self.adopts_placements and not self.follows_task:
            state.optional = {"bases": shape}
        if self.drawn and self.drawn.resample != "episode":
            state.holder_title = self.shift.title
        return state

    @property
    def declared_draw(self) -> Floats:
        """The numbers that a fixed mode declares, in the shape of a draw."""
        return self.fixed.reshape(self.draw_shape)

    @property
    def records_draws(self) -> bool:
        """Whether a draw depends on when the last one was made, and not on the episode alone."""
        return self.drawn is not None and (self.drawn.resample != "episode" or self.range_schedule is not None)

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        if not self.drawn:
            return self.declared_draw
        episodes = None
        if self.records_draws:
            self.renew_draws(state, clock, worlds)
            episodes = state.drawn_in_episode[worlds]
        keys = clock.stream(self.shift, worlds, episodes).keys
        u = to_unit_interval(derive_key(keys[:, None, None], self.draw_keys))
        return self.rule.draw(u, self._strength(state, worlds)).reshape(len(worlds), *self.draw_shape)

    def renew_draws(self, state: ShiftState, clock: Clock, worlds: Ints) -> Bools:
        """Return a mask of the `worlds` that draw again at this reset, and record their episode and step."""
        assert self.drawn
        return clock.renew_draws(self.drawn.resample, worlds, state)

    def _strength(self, state: ShiftState, worlds: Ints) -> Floats | None:
        schedule = self.range_schedule
        return None if schedule is None else schedule.at_reset(state.drawn_at_step[worlds])[:, None, None]

    def from_samples(self, state: ShiftState, worlds: Ints) -> Floats:
        """Return the draws for the state's external samples. The range schedule and the buckets apply to them too."""
        draws, strength = state.supplied[worlds].reshape(len(worlds), *self.grid), self._strength(state, worlds)
        draws = draws if strength is None else self.rule.weaken(draws, strength)
        return self.rule.snap(draws).reshape(len(worlds), *self.draw_shape)

    def begin(self, state: ShiftState, clock: Clock, worlds: Ints, supplied: Floats | None = None) -> None:
        super().begin(state, clock, worlds, supplied)
        if state.bases.size:
            state.bases[worlds] = self.selection.nominal_in(worlds)

    @property
    def builds_on_placements(self) -> bool:
        return self.follows_task or self.adopts_placements

    def note_placement(self, state: ShiftState, worlds: Ints, placed: Bools, live: Floats) -> None:
        if self.adopts_placements and not state.bases.size and placed.any():
            state.bases = np.broadcast_to(self.selection.nominal, state.optional["bases"]).copy()
        if state.bases.size:
            state.bases[worlds] = np.where(placed, live, state.bases[worlds])

    def values(self, state: ShiftState, worlds: Ints, earlier: Mapping[WritingShift, Write]) -> Floats:
        base = state.bases[worlds] if state.bases.size else self.selection.nominal_in(worlds)
        if self.stacked_on:
            base = np.broadcast_to(base, (len(worlds), *self.selection.shape)).copy()
            for other, rows, other_rows in self.stacked_on:
                if other in earlier:
                    values = np.broadcast_to(earlier[other].values, (len(worlds), *other.selection.shape))
                    base[:, rows] = values[:, other_rows]
        draws = state.draws[worlds].reshape(len(worlds), *self.grid)
        return self._project_to_valid(self._apply(base, draws, state.multipliers[worlds, None, None]), worlds)

    def _apply(self, base: Floats, draws: Floats | float, multiplier: Floats | float) -> Floats:
        if not self.drawn:
            return formulas.scheduled_fixed_value(self.operation_code, base, draws, multiplier)
        if self.asset_ids is not None:
            draws = self.asset_ids.take(np.rint(draws).astype(np.intp), mode="clip").astype(np.float64)
        values = formulas.apply_operation(self.operation_code, base, draws)
        if not self.schedule:
            return values
        return formulas.scheduled_drawn_value(values, base if self.centre is None else self.centre, multiplier)

    def _project_to_valid(self, values: Floats, worlds: Ints) -> Floats:
        """Make values physically valid, for the shifts whose declaration does not guarantee this."""
        if self.saturates:
            bounds = (self.limits.low, self.limits.high)
            values = np.clip(values, *(end[worlds] if end.ndim == 3 and len(end) > 1 else end for end in bounds))
        if not self.projects_inertia:
            return values
        rows, components = self.selection.nominal_rows, self.selection.components
        nominal = rows if len(rows) == 1 else rows[worlds]
        moments = np.broadcast_to(nominal, (len(values), *nominal.shape[1:])).copy()
        moments[..., components] = values
        return within_triangle(moments, nominal)[..., components]


def _asset_ids(shift: Shift, params: Pick, selection: Selection, backend: Backend) -> Ints:
    if selection.parameter.picks is None:
        raise ShiftError(f"the mode 'pick' is for meshes, materials and textures; for {params.param!r}, use 'choice'")
    if shift.schedule is not None:
        raise ShiftError("schedule: there is nothing between two names, so the mode 'pick' takes no schedule")
    return backend.asset_ids(selection.parameter.picks, params.names)
