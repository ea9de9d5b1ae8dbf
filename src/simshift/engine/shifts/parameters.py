"""The shift of a simulator parameter: which values it can produce, and whether all of them are valid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from simshift.backends.protocols import Backend
from simshift.backends.selection import ValueRange
from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.draws import SeparateRanges
from simshift.engine.bound_shift import check_whole_pins
from simshift.engine.shifts.draw_layout import valid_draws
from simshift.engine.shifts.parameter_values import ParameterValues
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing
from simshift.spec.schedule import extremes_of

_SET_BY_THE_RESET = ("joint_start_pos", "dof_start_vel")


class ParameterShift(ParameterValues):
    """Any mode that gives a parameter new values."""

    _num_stacked_values = 1.0

    def __init__(self, shift: Shift, backend: Backend) -> None:
        super().__init__(shift, backend)
        self._extreme_bases = [self.selection.nominal]
        self._warn_of_ignored_keys()

    def stack_on(self, latest: Mapping[tuple[str, str], tuple["ParameterShift", int]]) -> None:
        """With `stack`, start from the values of the earlier shifts of the same parameter.

        Args:
            latest: Maps (parameter name, entity name) to the last earlier shift and the entity's row in that shift.
        """
        selection = self.selection
        if not (self.drawn and self.drawn.stack):
            return
        shared: dict[ParameterShift, tuple[list[int], list[int]]] = {}
        for row, name in enumerate(selection.names):
            if found := latest.get((selection.parameter.name, name)):
                rows, other_rows = shared.setdefault(found[0], ([], []))
                rows.append(row)
                other_rows.append(found[1])
        low, high = selection.nominal.copy(), selection.nominal.copy()
        for other, (rows, other_rows) in shared.items():
            if other.selection.components.tolist() != selection.components.tolist():
                raise ShiftError(
                    f"params.stack: {other.shift.label!r} has other components; give both the same components"
                )
            low[:, rows], high[:, rows] = (ends[other_rows] for ends in other.value_range()[1:])
        self.stacked_on = [(other, *rows) for other, rows in shared.items()]
        self._num_stacked_values = math.prod(other.num_values for other in shared)
        self._extreme_bases = [low, high]

    def _at_extremes(self, draws: Floats | float) -> list[Floats]:
        """Return the values for `draws` at the schedule's extremes. All other values lie between these."""
        with np.errstate(over="ignore", invalid="ignore"):
            extremes = extremes_of(self.schedule)
            return [self._apply(base, draws, multiplier) for base in self._extreme_bases for multiplier in extremes]

    @property
    def unbounded(self) -> bool:
        """Whether the draws stay valid only because the distribution is truncated."""
        return self.drawn is not None and not self.rule.is_bounded

    @property
    def clamps_to_limits(self) -> bool:
        """True if out-of-range draws are truncated or clipped instead of rejected."""
        return self.unbounded or self.saturates

    @property
    def per_entity(self) -> bool | str:
        return self.drawn.per_entity if self.drawn else False

    @property
    def num_values(self) -> float:
        drawn = self.drawn
        counts = [self.rule.distribution.num_values if drawn and np.ptp(self.rule.declared_range) else 1.0]
        if self.range_schedule and len(set(self.range_schedule.extremes)) > 1:
            counts = [np.inf]
        counts += [drawn.buckets] if drawn and drawn.buckets else []
        return float(min(counts) * super().num_values * self._num_stacked_values)

    def _declared_draws(self) -> list[tuple[str, Floats | float]]:
        """Return the draws that must be valid because the user has declared them. Each comes with its key."""
        if not self.drawn:
            return [(f"params.{self._fixed_key} = {getattr(self.params, self._fixed_key)}", self.fixed)]
        if isinstance(self.rule, SeparateRanges):
            return list(zip(("params.low", "params.high"), self.rule.ends, strict=True))
        if self.asset_ids is not None:
            return [("params.names", float(position)) for position in range(len(self.asset_ids))]
        low, high = self.rule.declared_range
        draws = {"": self.rule.distribution.centre} if self.unbounded else {"low": low, "high": high}
        return [(f"params.{self.drawn.key_of(draw, key)} = {draw:g}", draw) for key, draw in draws.items()]

    def quantiles(self, shares: Floats) -> Floats:
        """Return the quantiles of the draws at the probabilities `shares`, with shape (shares, *draw_shape).

        An unbounded distribution is cut off at 0.5% and 99.5%. All values of a discrete one get equal weight.
        """
        inset, distribution = 0.005 if self.unbounded else 0.0, self.rule.distribution
        u = np.broadcast_to((inset + (1 - 2 * inset) * shares)[:, None, None], (len(shares), *self.grid))
        if distribution.levels is not None:
            u = u * (1 - 1e-12)
        strength = np.full((1, 1, 1), max(self.range_schedule.extremes)) if self.range_schedule else None
        rule = replace(self.rule, distribution=distribution.with_equal_weights())
        return rule.draw(u, strength).reshape(-1, *self.draw_shape)

    @property
    def is_frozen_at_nominal(self) -> bool:
        """Whether the range schedule is read only while it is still 0, so that every draw is neutral."""
        schedule = self.range_schedule
        only_at_first = self.drawn and schedule and (schedule.clock == "episode" or self.drawn.resample == "once")
        return bool(schedule and only_at_first and not schedule(0))

    def value_range(self, *, declared: bool = False, draws: Sequence[Floats] | None = None) -> ValueRange:
        """Return the least and the greatest values that this shift can write, or that the given `draws` produce.

        With `declared`, a distribution that clamps to its limits is represented by its centre alone.
        """
        ends = [draw for _, draw in self._declared_draws()]
        if draws is not None:
            ends = [draw.reshape(1, *self.grid) for draw in draws]
        elif self.unbounded and not declared:
            ends = [np.clip(end, *self.rule.valid) for end in self.rule.distribution.extreme_range]
        if declared and self.saturates:
            ends = [(ends[0] + ends[-1]) / 2]
        if self.drawn and self.range_schedule and not declared:
            ends = [self.rule.weaken(end, by) for end in ends for by in (*self.range_schedule.extremes, 1.0)]
        values = np.concatenate([values for end in ends for values in self._at_extremes(end)])
        extremes = np.stack([values.min(axis=0), values.max(axis=0)])
        return ValueRange(
            self.selection, *(extremes if declared else self._project_to_valid(extremes, np.zeros(2, np.intp)))
        )

    def keep_within(self, low: Floats | float = -np.inf, high: Floats | float = np.inf) -> None:
        """Tighten the limits."""
        self.limits = replace(
            self.limits, low=np.maximum(self.limits.low, low), high=np.minimum(self.limits.high, high)
        )

    def check_limits(self) -> None:
        """Reject declared numbers that give physically invalid values, and truncate an unbounded distribution."""
        for field, draws in self._declared_draws():
            try:
                self._check_draws(draws, field)
            except ShiftError as error:
                if not self.saturates:
                    raise
                self.warnings.append(ShiftWarning(f"{error}; such values become the nearest valid one"))
                break
        if self.unbounded and not self.saturates:
            at_zero, at_one = self._at_extremes(0.0), self._at_extremes(1.0)
            self.rule = self.rule.truncated_to(
                valid_draws(self.limits, at_zero, at_one, self.grid, self.rule.distribution)
            )

    def _check_draws(self, draws: Floats | float, cause: str) -> None:
        extremes = self.schedule.extremes if self.schedule else (None,)
        for values, multiplier in zip(self._at_extremes(draws), extremes * len(self._extreme_bases), strict=True):
            scheduled = "" if multiplier is None else f", with the schedule at {multiplier:g},"
            self.limits.check(values, cause + scheduled)

    def check_pins(self, pins: Floats, worlds: Ints) -> None:
        if self.asset_ids is not None:
            check_whole_pins(pins, "a position in 'names'", len(self.asset_ids))
        elif not self.saturates:
            self._check_draws(self._in_all_worlds(pins, worlds), "the pinned value")

    def accepts(self, draws: Floats, worlds: Ints) -> Bools:
        """Return a mask of the `worlds` in which these finite draws give valid values."""
        margins = [self.limits.margins(values) for values in self._at_extremes(self._in_all_worlds(draws, worlds))]
        valid = np.asarray((np.concatenate(margins) >= 0).all(axis=(0, 2, 3)))
        return valid[worlds] | self.saturates

    def _in_all_worlds(self, draws: Floats, worlds: Ints) -> Floats:
        """Expand `draws` to all worlds, because limits may differ by world. Other worlds get a known valid draw."""
        everywhere = np.broadcast_to(self._declared_draws()[0][1], (self.num_worlds, *self.grid)).copy()
        everywhere[worlds] = draws.reshape(len(worlds), *self.grid)
        return everywhere

    def why_inert(self) -> str | None:
        selection = self.selection
        asks_for_change = (
            self.unbounded or self.schedule or any(np.any(draws != 1) for _, draws in self._declared_draws())
        )
        # A factor on the state applies to what the task's reset has set, which is unknown here.
        asks_for_change = asks_for_change and selection.parameter.name not in _SET_BY_THE_RESET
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
