"""Shifts of a simulator parameter: from a draw to the values that are written."""

from dataclasses import replace

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.limits import Limits, within_triangle
from simshift.adapters.selection import Reach, Selection, Write
from simshift.engine import distributions
from simshift.engine.clock import Clock
from simshift.engine.streams import chain, text_key, to_unit_interval
from simshift.engine.writing import WritingShift
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning, listing
from simshift.spec.params import Drawn, Gauss, ParameterParams
from simshift.spec.schedule import extremes_of

# The fixed modes: the key that holds their number, and the operation that applies it.
_FIXED = {"scale": ("factor", "scale"), "set": ("value", "set"), "translate": ("offset", "add")}
# How far a Gaussian reaches for all practical purposes, in standard deviations.
_GAUSS_REACH = 8.3


class ParameterShift(WritingShift):
    """Any mode that gives a parameter new values.

    Inside, a draw is (worlds, entities or 1, components or 1). Users see it without the axes of length 1.
    """

    operation: str
    STATE = ("draws", "multipliers", "bases", "drawn_in_episode", "drawn_at_step")

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        params = shift.params
        assert isinstance(params, ParameterParams)
        self.params = params
        self.drawn = params if isinstance(params, Drawn) else None
        if self.drawn:
            self.operation: str = self.drawn.operation
            self.selection = adapter.select(params.param, params.index, params.component)
            self._cell_keys, shape = _draw_layout(self.drawn, self.selection)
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
        # Moments of inertia that are drawn one by one cannot be kept valid by bounds on each.
        self.mends_triangle = bool(self.drawn and self.selection.parameter.domain.triangle and self._grid[1] > 1)
        if self.mends_triangle:
            self.limits = replace(self.limits, triangle=False)
        self.schedule = None if shift.spec.mode == "set" else shift.schedule
        self._valid = distributions.UNBOUNDED
        self.drawn_in_episode = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.drawn_at_step = np.zeros(adapter.num_worlds, dtype=np.int64)
        self.bases = np.zeros((adapter.num_worlds, *self.selection.shape) if self.follows_task else 0)
        self._warn_of_ignored_keys()

    def draw(self, clock: Clock, worlds: Ints) -> Floats:
        if not self.drawn:
            return self._fixed.reshape(self.draw_shape)
        episodes, when = clock.episodes[worlds], self.drawn.resample
        if when != "episode":
            due = episodes == 0
            if when != "once":
                due |= clock.total_steps[worlds] - self.drawn_at_step[worlds] >= when
            self.drawn_in_episode[worlds[due]] = episodes[due]
            self.drawn_at_step[worlds[due]] = clock.total_steps[worlds[due]]
            episodes = self.drawn_in_episode[worlds]
        keys = clock.stream(self.shift, worlds, episodes).keys
        u = to_unit_interval(chain(keys[:, None, None], self._cell_keys))
        draws = distributions.draw(self.shift.spec.mode, self.drawn, u, self._valid)
        return draws.reshape(len(worlds), *self.draw_shape)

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
        values = self._values(base, draws, self.multipliers[worlds, None, None])
        return Write(self.selection, self._mended(values, worlds) if self.mends_triangle else values)

    def _mended(self, values: Floats, worlds: Ints) -> Floats:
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
            return [self._values(self.selection.nominal, draws, multiplier) for multiplier in extremes]

    @property
    def unbounded(self) -> bool:
        """Whether only truncation keeps the draws valid."""
        return bool(self.drawn and np.isinf(distributions.declared_range(self.drawn)[1]))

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
        """Return the range of the values. With `declared`, an unbounded distribution counts as its centre."""
        ends = [draws for _, draws in self._declared_draws()]
        if isinstance(self.drawn, Gauss) and self.unbounded and not declared:
            spread = _GAUSS_REACH * self.drawn.sigma
            ends = [np.clip(self.drawn.mu + side * spread, *self._valid) for side in (-1, 1)]
        values = np.concatenate([values for draws in ends for values in self._at_extremes(draws)])
        extremes = np.stack([values.min(axis=0), values.max(axis=0)])
        return Reach(
            self.selection, *(self._mended(extremes, np.zeros(2, np.intp)) if self.mends_triangle else extremes)
        )

    def keep_within(self, low: Floats | float = -np.inf, high: Floats | float = np.inf) -> None:
        """Tighten the limits."""
        self.limits = replace(
            self.limits, low=np.maximum(self.limits.low, low), high=np.minimum(self.limits.high, high)
        )

    def check_limits(self) -> None:
        """Refuse declared numbers that leave the physical domain, and truncate an unbounded distribution."""
        for field, draws in self._declared_draws():
            self._check_draws(draws, field)
        if isinstance(self.drawn, Gauss) and self.unbounded:
            self._valid = _valid_draws(
                self.limits, self._at_extremes(0.0), self._at_extremes(1.0), self._grid, self.drawn
            )

    def _check_draws(self, draws: Floats | float, cause: str) -> None:
        extremes = self.schedule.extremes if self.schedule else (None,)
        for values, multiplier in zip(self._at_extremes(draws), extremes, strict=True):
            scheduled = "" if multiplier is None else f", with the schedule at {multiplier:g},"
            self.limits.check(values, cause + scheduled)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        # Limits may differ by world, so the other worlds take part with a draw that is known to be valid.
        draws = np.broadcast_to(self._declared_draws()[0][1], (len(self.draws), *self._grid)).copy()
        draws[worlds] = pins.reshape(len(worlds), *self._grid)
        self._check_draws(draws, "the pinned value")

    def why_inert(self) -> str | None:
        selection = self.selection
        asks_for_change = (
            self.unbounded or self.schedule or any(np.any(draws != 1) for _, draws in self._declared_draws())
        )
        if self.operation == "scale" and asks_for_change and selection.nominal.size and not selection.nominal.any():
            of = "" if selection.parameter.kind == "world" else f" of {listing(selection.names)}"
            remedy = "operation: set" if self.drawn else "mode 'set' (in a drawn mode, operation: set)"
            return f"the nominal {selection.parameter.name}{of} is 0, and so is any multiple. Use {remedy}"
        return None

    def _warn_of_ignored_keys(self) -> None:
        schedule, parameter = self.shift.schedule, self.selection.parameter
        only_at_reset = parameter.is_state or parameter.needs_reset
        if self.shift.spec.target == "appearance" and not parameter.is_visual:
            self.warnings.append(ShiftWarning(f"{parameter.name!r} changes the physics; use the target 'dynamics'"))
        if schedule and not self.schedule:
            self.warnings.append(
                ShiftWarning("mode 'set' ignores its schedule; use 'choice' with one value and operation: set")
            )
        elif schedule and only_at_reset and schedule.varies_by_episode_step:
            self.warn_of_frozen_schedule("use clock: training")
        elif self.shift.spec.mode != "scale":
            self.warn_if_never_on()
        if self.drawn and self.drawn.nominal is not None and self.operation != "set":
            self.warnings.append(ShiftWarning("'nominal' is ignored unless operation is 'set'"))


def _draw_layout(params: Drawn, selection: Selection) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the keys of one world's independent draws, and the shape in which users see those draws."""
    per_component = selection.parameter.per_component if params.per_component is None else params.per_component
    per_component &= len(selection.components) > 1
    # Names, not positions: the same entity has another position in another simulator.
    names = selection.names if params.per_entity else ("",)
    parts = selection.components.tolist() if per_component else [""]
    keys = np.array([[text_key(f"{name}|{part}") for part in parts] for name in names], dtype=np.uint64)
    shape = (len(names),) * params.per_entity + (len(parts),) * per_component
    return keys.reshape(len(names), len(parts)), shape


def _valid_draws(
    limits: Limits, at_zero: list[Floats], at_one: list[Floats], grid: tuple[int, ...], params: Gauss
) -> distributions.Interval:
    """Return the draws that keep every margin at least 0. Margins are linear in the draw."""
    start = np.concatenate([limits.margins(values) for values in at_zero])
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = np.concatenate([limits.margins(values) for values in at_one]) - start
        root = -start / slope
    shared = (0, 1, *(axis + 2 for axis, size in enumerate(grid) if size == 1))
    low = np.where(slope > 0, root, -np.inf).max(axis=shared, initial=-np.inf).reshape(grid)
    high = np.where(slope < 0, root, np.inf).min(axis=shared, initial=np.inf).reshape(grid)
    # A little inside, so that rounding cannot carry a value across.
    inset = 1e-9 * (params.sigma + abs(params.mu))
    return np.minimum(low + inset, params.mu), np.maximum(high - inset, params.mu)
