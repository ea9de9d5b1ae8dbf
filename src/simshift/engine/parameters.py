"""Shifts of a simulator parameter: how far their values reach, and whether all of those are valid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.selection import Reach
from simshift.engine import distributions
from simshift.engine.cells import valid_draws
from simshift.engine.parameter_values import ParameterValues
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing
from simshift.spec.params import Choice, Gauss
from simshift.spec.schedule import extremes_of

# How far a Gaussian reaches for all practical purposes, in standard deviations.
_GAUSS_REACH = 8.3


class ParameterShift(ParameterValues):
    """Any mode that gives a parameter new values."""

    _variety_beneath = 1.0

    def __init__(self, shift: Shift, adapter: DynamicsAdapter) -> None:
        super().__init__(shift, adapter)
        self._extreme_bases = [self.selection.nominal]
        self._warn_of_ignored_keys()

    def stack_on(self, latest: Mapping[tuple[str, str], tuple["ParameterShift", int]]) -> None:
        """With `stack`, start from what the earlier shifts of the same parameter give.

        Args:
            latest: By parameter and entity, the last of the earlier shifts, and the entity's row in that one.
        """
        own = self.selection
        if not (self.drawn and self.drawn.stack):
            return
        shared: dict[ParameterShift, tuple[list[int], list[int]]] = {}
        for row, name in enumerate(own.names):
            if found := latest.get((own.parameter.name, name)):
                rows, theirs = shared.setdefault(found[0], ([], []))
                rows.append(row)
                theirs.append(found[1])
        low, high = own.nominal.copy(), own.nominal.copy()
        for other, (rows, theirs) in shared.items():
            if other.selection.components.tolist() != own.components.tolist():
                raise ShiftError(f"params.stack: {other.shift.label!r} has other components; give both the same")
            low[:, rows], high[:, rows] = (ends[theirs] for ends in other.reach()[1:])
        self.beneath = [(other, *rows) for other, rows in shared.items()]
        self._variety_beneath = math.prod(other.variety for other in shared)
        self._extreme_bases = [low, high]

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
        return float(min(counts) * super().variety * self._variety_beneath)

    def _declared_draws(self) -> list[tuple[str, Floats | float]]:
        """The draws that the user's own numbers commit to, each with the field that gives it."""
        if not self.drawn:
            return [(f"params.{self._key} = {getattr(self.params, self._key)}", self._fixed)]
        if isinstance(self.drawn, Gauss) and (self.unbounded or not self.drawn.clip):
            return [(f"params.mu = {self.drawn.mu:g}", self.drawn.mu)]
        fields = ("values", "values") if self.shift.spec.mode == "choice" else ("low", "high")
        ends = zip(fields, distributions.declared_range(self.drawn), self.drawn.support, strict=True)
        return [(f"params.{field if end == own else 'clip'} = {end:g}", end) for field, end, own in ends]

    def quantiles(self, shares: Floats) -> Floats:
        """Return the (shares, *draw_shape) draws below which those shares lie. A Gaussian's ends are at 0.5%."""
        assert self.drawn
        drawn, inset = self.drawn, 0.005 if self.unbounded else 0.0
        u = np.broadcast_to((inset + (1 - 2 * inset) * shares)[:, None, None], (len(shares), *self._grid))
        if isinstance(drawn, Choice):
            # Each value counts, however rare.
            values = sorted(value for at, value in enumerate(drawn.values) if not drawn.weights or drawn.weights[at])
            drawn, u = drawn.model_copy(update={"values": values, "weights": None}), u * (1 - 1e-12)
        strength = np.full((1, 1, 1), max(self.range_schedule.extremes)) if self.range_schedule else None
        return distributions.draw(self.shift.spec.mode, drawn, u, self._valid, strength).reshape(-1, *self.draw_shape)

    @property
    def is_frozen_at_nominal(self) -> bool:
        """Whether its range is read only when its schedule is still 0."""
        schedule = self.range_schedule
        only_at_first = self.drawn and schedule and (schedule.clock == "episode" or self.drawn.resample == "once")
        return bool(schedule and only_at_first and not schedule(0))

    def reach(self, *, declared: bool = False, draws: Sequence[Floats] | None = None) -> Reach:
        """Return the range of the values, or that of some `draws`.

        With `declared`, a distribution that gives way counts as its centre.
        """
        ends = [own for _, own in self._declared_draws()]
        if draws is not None:
            ends = [own.reshape(1, *self._grid) for own in draws]
        elif isinstance(self.drawn, Gauss) and self.unbounded and not declared:
            spread = _GAUSS_REACH * self.drawn.sigma
            ends = [np.clip(self.drawn.mu + side * spread, *self._valid) for side in (-1, 1)]
        if declared and self.saturates:
            ends = [(ends[0] + ends[-1]) / 2]
        if self.drawn and self.range_schedule and not declared:
            ends = [
                distributions.weaken(self.drawn, end, by) for end in ends for by in (*self.range_schedule.extremes, 1.0)
            ]
        values = np.concatenate([values for end in ends for values in self._at_extremes(end)])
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
