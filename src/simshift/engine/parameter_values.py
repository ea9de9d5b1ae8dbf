"""From the draw of a parameter's shift to the values that are written."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.limits import within_triangle
from simshift.adapters.review import Reviewer
from simshift.adapters.selection import Write
from simshift.engine import distributions
from simshift.engine.cells import draw_layout
from simshift.engine.clock import Clock
from simshift.engine.streams import chain, to_unit_interval
from simshift.engine.writing import WritingShift, writes_for
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.params import FIXED_KEYS, FIXED_MODES, Drawn, ParameterParams
from simshift.spec.schedule import Schedule

_OPERATIONS = {mode: operation for operation, mode in FIXED_MODES.items()}


class ParameterValues(WritingShift):
    """The part of `ParameterShift` that runs in episodes.

    Inside, a draw is (worlds, entities or 1, components or 1). Users see it without the axes of length 1.

    Attributes:
        range_schedule: The schedule that is read when a value is drawn, if any. `schedule` is then `None`.
        follows_task: Whether `bases` always holds the values that the draw starts from.
        adopts_placements: Whether it starts from a value that the task's reset sets, once that has happened.
        supplied: The external samples that stand in for the distribution's numbers, if any do.
    """

    operation: str
    adopts_placements = False
    STATE: tuple[str, ...] = ("draws", "multipliers", "bases", "drawn_in_episode", "drawn_at_step")

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        params = shift.params
        assert isinstance(params, ParameterParams)
        self.params = params
        self.drawn = params if isinstance(params, Drawn) else None
        if self.drawn:
            self.operation: str = self.drawn.operation
            self.selection = adapter.select(params.param, params.index, params.component)
            self._cell_keys, shape = draw_layout(self.drawn, self.selection)
            self._grid = self._cell_keys.shape
        else:
            self._key, self.operation = FIXED_KEYS[shift.spec.mode], _OPERATIONS[shift.spec.mode]
            number = getattr(params, self._key)
            self.selection = adapter.select_for(number, params.param, params.index, params.component)
            self._fixed = self.selection.fit(number, f"params.{self._key}")
            self._grid = self._fixed.shape[1:]
            shape = tuple(size for size in self._grid if size != 1)
        super().__init__(shift, self.selection, adapter.num_worlds, shape)
        # An offset, and any shift of the state, starts from wherever the task's reset has put the entity.
        moves = (shift.spec.target, shift.spec.mode) == ("dynamics", "translate")
        self.follows_task = moves or self.selection.parameter.is_state
        if self.follows_task:
            adapter.require("read")
        is_relative = self.operation != "set"
        self.adopts_placements = is_relative and isinstance(adapter, Reviewer) and adapter.task_sets_parameters
        self.limits = adapter.limits(self.selection, outright=shift.spec.mode == "set")
        self.saturates = bool(self.drawn and self.drawn.saturate)
        # Moments of inertia that are drawn one by one cannot be kept valid by bounds on each.
        one_by_one = bool(self.drawn) and self._grid[1] > 1
        self.mends_triangle = self.selection.parameter.domain.triangle and (one_by_one or self.saturates)
        if self.mends_triangle:
            self.limits = replace(self.limits, triangle=False)
        self.schedule = None if shift.spec.mode == "set" else shift.schedule
        self.range_schedule: Schedule | None = None
        if self.drawn and self.drawn.scheduled == "range" and self.schedule:
            if not all(0 <= multiplier <= 1 for multiplier in self.schedule.extremes):
                raise ShiftError("schedule: with 'scheduled: range', start and end must lie within [0, 1]")
            self.range_schedule, self.schedule = self.schedule, None
        self.beneath = []
        self.supplied: Floats | None = None
        self._valid = distributions.UNBOUNDED
        self.drawn_in_episode = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.drawn_at_step = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.bases = np.zeros((adapter.num_worlds, *self.selection.shape) if self.follows_task else 0)

    @property
    def optional_state(self) -> dict[str, tuple[int, ...]]:
        """The arrays of `STATE` that are empty until they are needed, each with the shape that it has then."""
        is_optional = self.adopts_placements and not self.follows_task
        return {"bases": (len(self.draws), *self.selection.shape)} if is_optional else {}

    @property
    def declared_draw(self) -> Floats:
        """The number that a fixed mode declares, in the shape of a draw."""
        return self._fixed.reshape(self.draw_shape)

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        if not self.drawn:
            return self.declared_draw
        if self.drawn.resample == "episode" and not self.range_schedule:
            episodes = clock.episodes[worlds]
        else:
            self.renew(clock, worlds)
            episodes = self.drawn_in_episode[worlds]
        keys = clock.stream(self.shift, worlds, episodes).keys
        u = to_unit_interval(chain(keys[:, None, None], self._cell_keys))
        draws = distributions.draw(self.shift.spec.mode, self.drawn, u, self._valid, self._strength(worlds))
        draws = draws.reshape(len(worlds), *self.draw_shape)
        if self.supplied is None:
            return draws
        # A draw that was being held when the generator came stays until it is due.
        return np.where(np.isnan(self.supplied[worlds]), draws, self.from_samples(self.supplied[worlds], worlds))

    def renew(self, clock: Clock, worlds: Ints) -> Bools:
        """Return in which of `worlds` a new draw is due at this reset, and note that it is made."""
        assert self.drawn
        return clock.renew(self.drawn.resample, worlds, self.drawn_in_episode, self.drawn_at_step)

    def _strength(self, worlds: Ints) -> Floats | None:
        schedule = self.range_schedule
        return None if schedule is None else schedule.at_reset(self.drawn_at_step[worlds])[:, None, None]

    def from_samples(self, samples: Floats, worlds: Ints) -> Floats:
        """Return the draws for external samples, which meet the schedule and the buckets as any draw does."""
        assert self.drawn
        draws, strength = samples.reshape(len(worlds), *self._grid), self._strength(worlds)
        draws = draws if strength is None else distributions.weaken(self.drawn, draws, strength)
        return distributions.snap(self.drawn, draws, self._valid).reshape(len(worlds), *self.draw_shape)

    def begin(self, clock: Clock, worlds: Ints, pins: Floats | None) -> None:
        super().begin(clock, worlds, pins)
        if self.bases.size:
            self.bases[worlds] = self.selection.nominal_in(worlds)

    def note_placement(self, worlds: Ints, placed: Bools, live: Floats) -> None:
        if self.adopts_placements and not self.bases.size and placed.any():
            self.bases = np.broadcast_to(self.selection.nominal, (len(self.draws), *self.selection.shape)).copy()
        if self.bases.size:
            self.bases[worlds] = np.where(placed, live, self.bases[worlds])

    def write_for(self, worlds: Ints, earlier: Mapping[WritingShift, Write] | None = None) -> Write:
        base = self.bases[worlds] if self.bases.size else self.selection.nominal_in(worlds)
        draws = self.draws[worlds].reshape(len(worlds), *self._grid)
        if self.beneath:
            if earlier is None:
                return writes_for([self], worlds)[0]
            base = np.broadcast_to(base, (len(worlds), *self.selection.shape)).copy()
            for other, rows, theirs in self.beneath:
                values = np.broadcast_to(earlier[other].values, (len(worlds), *other.selection.shape))
                base[:, rows] = values[:, theirs]
        return Write(
            self.selection, self._mended(self._values(base, draws, self.multipliers[worlds, None, None]), worlds)
        )

    def _mended(self, values: Floats, worlds: Ints) -> Floats:
        """Bring values into the physical domain, where the declaration does not keep them there."""
        if self.saturates:
            bounds = (self.limits.low, self.limits.high)
            values = np.clip(values, *(end[worlds] if end.ndim == 3 and len(end) > 1 else end for end in bounds))
        if not self.mends_triangle:
            return values
        rows, parts = self.selection.nominal_rows, self.selection.components
        nominal = rows if len(rows) == 1 else rows[worlds]
        moments = np.broadcast_to(nominal, (len(values), *nominal.shape[1:])).copy()
        moments[..., parts] = values
        return within_triangle(moments, nominal)[..., parts]

    def _values(self, nominal: Floats, draws: Floats | float, multiplier: Floats | float) -> Floats:
        if not self.drawn and self.operation != "set":
            return nominal * draws * multiplier if self.operation == "scale" else nominal + draws * multiplier
        if self.operation == "set":
            target = draws + np.zeros_like(nominal)
        else:
            target = nominal * draws if self.operation == "scale" else nominal + draws
        if not (self.drawn and self.schedule):
            return target
        centre = self.drawn.nominal if self.operation == "set" and self.drawn.nominal is not None else nominal
        return np.where(np.equal(multiplier, 1.0), target, centre + (target - centre) * multiplier)
