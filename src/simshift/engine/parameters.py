"""Shifts of a simulator parameter: from a draw to the values that are written."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.limits import within_triangle
from simshift.adapters.selection import Reach, Write
from simshift.engine import distributions
from simshift.engine.cells import draw_layout, valid_draws
from simshift.engine.clock import Clock
from simshift.engine.streams import chain, to_unit_interval
from simshift.engine.writing import WritingShift
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing
from simshift.spec.params import Choice, Drawn, Gauss, ParameterParams
from simshift.spec.schedule import Schedule, extremes_of

# The fixed modes: the key that holds their number, and the operation that applies it.
_FIXED = {"scale": ("factor", "scale"), "set": ("value", "set"), "translate": ("offset", "add")}
# How far a Gaussian reaches for all practical purposes, in standard deviations.
_GAUSS_REACH = 8.3


class ParameterShift(WritingShift):
    """Any mode that gives a parameter new values.

    Inside, a draw is (worlds, entities or 1, components or 1). Users see it without the axes of length 1.

    Attributes:
        range_schedule: The schedule that is read when a value is drawn, if any. `schedule` is then `None`.
        beneath: The earlier shifts whose values this one starts from, with the rows that it shares, its own first.
        supplied: The external samples that stand in for the distribution's numbers, if any do.
    """

    operation: str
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
            self._key, self.operation = _FIXED[shift.spec.mode]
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
        self.beneath: list[tuple[ParameterShift, list[int], list[int]]] = []
        self._extreme_bases = [self.selection.nominal]
        self.supplied: Floats | None = None
        self._valid = distributions.UNBOUNDED
        self.drawn_in_episode = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.drawn_at_step = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.bases = np.zeros((adapter.num_worlds, *self.selection.shape) if self.follows_task else 0)
        self._warn_of_ignored_keys()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        if not self.drawn:
            return self._fixed.reshape(self.draw_shape)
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

    def stack_on(self, earlier: Sequence["ParameterShift"]) -> None:
        """With `stack`, start from what the earlier shifts of the same parameter give."""
        if not (self.drawn and self.drawn.stack):
            return
        own = self.selection
        low, high = own.nominal.copy(), own.nominal.copy()
        for other in (other for other in earlier if other.selection.parameter.name == own.parameter.name):
            if other.selection.components.tolist() != own.components.tolist():
                raise ShiftError(f"params.stack: {other.shift.label!r} has other components; give both the same")
            rows = [row for row, name in enumerate(own.names) if name in other.selection.names]
            theirs = [other.selection.names.index(own.names[row]) for row in rows]
            if rows:
                self.beneath.append((other, rows, theirs))
                low[:, rows], high[:, rows] = (ends[theirs] for ends in other.reach()[1:])
        self._extreme_bases = [low, high]

    def begin(self, clock: Clock, worlds: Ints, pins: Floats | None) -> None:
        super().begin(clock, worlds, pins)
        if self.follows_task:
            self.bases[worlds] = self.selection.nominal_in(worlds)

    def note_placement(self, worlds: Ints, placed: Bools, live: Floats) -> None:
        if self.follows_task:
            self.bases[worlds] = np.where(placed, live, self.bases[worlds])

    def write_for(self, worlds: Ints) -> Write:
        base = self.bases[worlds] if self.follows_task else self.selection.nominal_in(worlds)
        draws = self.draws[worlds].reshape(len(worlds), *self._grid)
        for other, rows, theirs in self.beneath:
            base = np.broadcast_to(base, (len(worlds), *self.selection.shape)).copy()
            base[:, rows] = np.broadcast_to(other.write_for(worlds).values, (len(worlds), *other.selection.shape))[
                :, theirs
            ]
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

    def _at_extremes(self, draws: Floats | float) -> list[Floats]:
        """The values for `draws` at the schedule's extremes, between which all others lie."""
        with np.errstate(over="ignore", invalid="ignore"):
            extremes = extremes_of(self.schedule)
            return [self._values(base, draws, multiplier) for base in self._extreme_bases for multiplier in extremes]

    @property
    def unbounded(self) -> bool:
        """Whether only truncation keeps the draws valid."""
        return bool(self.drawn and np.isinf(distributions.declared_range(self.drawn)[1]))

    @property
    def gives_way(self) -> bool:
        """Whether its values keep to whatever limits it is given."""
        return self.unbounded or self.saturates

    @property
    def per_entity(self) -> bool | str:
        return self.drawn.per_entity if self.drawn else False

    @property
    def variety(self) -> float:
        drawn = self.drawn
        if drawn is None or np.ptp(distributions.declared_range(drawn)) == 0:
            counts = [1.0]
        else:
            counts = [len(drawn.values) if isinstance(drawn, Choice) else np.inf]
        if self.range_schedule and len(set(self.range_schedule.extremes)) > 1:
            counts = [np.inf]
        counts += [drawn.buckets] if drawn and drawn.buckets else []
        return float(min(counts) * super().variety * np.prod([other.variety for other, _, _ in self.beneath]))

    def _declared_draws(self) -> list[tuple[str, Floats | float]]:
        """The draws that the user's own numbers commit to, each with the field that gives it."""
        if not self.drawn:
            return [(f"params.{self._key} = {getattr(self.params, self._key)}", self._fixed)]
        if isinstance(self.drawn, Gauss) and (self.unbounded or not self.drawn.clip):
            return [(f"params.mu = {self.drawn.mu:g}", self.drawn.mu)]
        fields = ("values", "values") if self.shift.spec.mode == "choice" else ("low", "high")
        ends = zip(fields, distributions.declared_range(self.drawn), self.drawn.support, strict=True)
        return [(f"params.{field if end == own else 'clip'} = {end:g}", end) for field, end, own in ends]

    def reach(self, *, declared: bool = False) -> Reach:
        """Return the range of the values. With `declared`, a distribution that gives way counts as its centre."""
        ends = [draws for _, draws in self._declared_draws()]
        if isinstance(self.drawn, Gauss) and self.unbounded and not declared:
            spread = _GAUSS_REACH * self.drawn.sigma
            ends = [np.clip(self.drawn.mu + side * spread, *self._valid) for side in (-1, 1)]
        if declared and self.saturates:
            ends = [(ends[0] + ends[-1]) / 2]
        if self.drawn and self.range_schedule and not declared:
            ends = [
                distributions.weaken(self.drawn, end, by) for end in ends for by in (*self.range_schedule.extremes, 1.0)
            ]
        values = np.concatenate([values for draws in ends for values in self._at_extremes(draws)])
        extremes = np.stack([values.min(axis=0), values.max(axis=0)])
        return Reach(self.selection, *(extremes if declared else self._mended(extremes, np.zeros(2, np.intp))))

    def keep_within(self, low: Floats | float = -np.inf, high: Floats | float = np.inf) -> None:
        """Tighten the limits."""
        self.limits = replace(
            self.limits, low=np.maximum(self.limits.low, low), high=np.minimum(self.limits.high, high)
        )

    def check_limits(self) -> None:
        """Refuse declared numbers that leave the physical domain, and truncate an unbounded distribution."""
        for field, draws in self._declared_draws():
            try:
                self._check_draws(draws, field)
            except ShiftError as error:
                if not self.saturates:
                    raise
                self.warnings.append(ShiftWarning(f"{error}; such values become the nearest valid one"))
                break
        if isinstance(self.drawn, Gauss) and self.unbounded and not self.saturates:
            self._valid = valid_draws(
                self.limits, self._at_extremes(0.0), self._at_extremes(1.0), self._grid, self.drawn
            )

    def _check_draws(self, draws: Floats | float, cause: str) -> None:
        extremes = self.schedule.extremes if self.schedule else (None,)
        for values, multiplier in zip(self._at_extremes(draws), extremes * len(self._extreme_bases), strict=True):
            scheduled = "" if multiplier is None else f", with the schedule at {multiplier:g},"
            self.limits.check(values, cause + scheduled)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if not self.saturates:
            self._check_draws(self._in_all_worlds(pins, worlds), "the pinned value")

    def accepts(self, draws: Floats, worlds: Ints) -> Bools:
        """Return in which of `worlds` finite draws give valid values."""
        margins = [self.limits.margins(values) for values in self._at_extremes(self._in_all_worlds(draws, worlds))]
        valid = np.asarray((np.concatenate(margins) >= 0).all(axis=(0, 2, 3)))
        return valid[worlds] | self.saturates

    def _in_all_worlds(self, draws: Floats, worlds: Ints) -> Floats:
        """Limits may differ by world, so the other worlds take part with a draw that is known to be valid."""
        everywhere = np.broadcast_to(self._declared_draws()[0][1], (len(self.draws), *self._grid)).copy()
        everywhere[worlds] = draws.reshape(len(worlds), *self._grid)
        return everywhere

    def why_inert(self) -> str | None:
        selection = self.selection
        asks_for_change = (
            self.unbounded or self.schedule or any(np.any(draws != 1) for _, draws in self._declared_draws())
        )
        if self.operation == "scale" and asks_for_change and selection.nominal.size and not np.any(self._extreme_bases):
            of = "" if selection.parameter.kind == "world" else f" of {listing(selection.names)}"
            remedy = "operation: set or add" if self.drawn else "mode 'set' (in a drawn mode, operation: set)"
            return f"the nominal {selection.parameter.name}{of} is 0, and so is any multiple. Use {remedy}"
        return None

    def _warn_of_ignored_keys(self) -> None:
        schedule, parameter = self.shift.schedule, self.selection.parameter
        only_at_reset = parameter.is_state or parameter.needs_reset
        if self.shift.spec.target == "appearance" and not parameter.is_visual:
            self.warnings.append(ShiftWarning(f"{parameter.name!r} changes the physics; use the target 'dynamics'"))
        if self.drawn and self.range_schedule and self.range_schedule.varies_by_episode_step:
            self.warn_of_frozen_schedule("use clock: training")
        elif self.drawn and self.range_schedule and self.drawn.resample == "once" and not self.range_schedule(0):
            self.warnings.append(
                NoEffectWarning(
                    "it is drawn only once, when its schedule is still 0. Remove the schedule, or draw it again"
                )
            )
        elif schedule and not (self.schedule or self.range_schedule):
            self.warnings.append(
                ShiftWarning("mode 'set' ignores its schedule; use 'choice' with one value and operation: set")
            )
        elif schedule and only_at_reset and schedule.varies_by_episode_step:
            self.warn_of_frozen_schedule("use clock: training")
        elif self.shift.spec.mode != "scale":
            self.warn_if_never_on()
        if self.drawn and self.drawn.nominal is not None and self.operation != "set":
            self.warnings.append(ShiftWarning("'nominal' is ignored unless operation is 'set'"))
