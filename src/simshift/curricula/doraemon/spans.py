"""`Span`: the declared range of one shift, on which its Beta distributions lie. A *place* in it runs from 0 to 1."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betainc

from simshift.core.arrays import Floats
from simshift.curricula.doraemon.solver import MOST_CONCENTRATION
from simshift.engine.draw_facts import DrawFacts
from simshift.spec import params as modes
from simshift.spec import signal_params as signals
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

# alpha + beta at the start. In the middle of the range, that is Beta(100, 100).
_FIRST_CONCENTRATION = 200.0
_GRID = (np.arange(4096) + 0.5) / 4096
# The keys that any drawn mode keeps when its distribution is replaced.
_KEPT_KEYS = modes.Drawn.model_fields.keys() - {"clip"}


def is_drawn(shift: Shift) -> bool:
    """Whether a shift draws one value for a whole episode."""
    params = shift.params
    return isinstance(params, modes.Drawn | signals.DrawnDelay | signals.Bias)


def obstacle(shift: Shift, others: Sequence[Shift]) -> str | None:
    """Return why DORAEMON cannot adapt a shift, or `None` if it can."""
    params: Any = shift.params
    if not is_drawn(shift) or (isinstance(params, signals.Bias) and params.sigma):
        return "it draws nothing from a range for each episode"
    if (when := getattr(params, "resample", None)) in ("once", "step"):
        return f"it has resample: {when}"
    if shift.schedule is not None:
        return "it has a schedule"
    if isinstance(params, modes.Pick):
        return "names have no order"
    stream = getattr(params, "stream", None)
    if stream and sum(getattr(other.params, "stream", None) == stream for other in others) > 1:
        return "it shares its 'stream' with another shift"
    low, high = _declared_ends(shift)
    if not np.isfinite([np.min(low), np.max(high)]).all():
        return "its range has no ends; give it a 'clip'"
    return "its range is a single number" if np.all(np.equal(low, high)) else None


def _declared_ends(shift: Shift) -> tuple[Any, Any]:
    params: Any = shift.params
    if isinstance(params, modes.Drawn):
        return params.separate_ends or params.draw_rule().declared_range
    return params.low, params.high


def _start_draws(start: Shift) -> Floats:
    """Return (samples, entries or 1) draws that stand for a fixed or a drawn shift."""
    params: Any = start.params
    if start.spec.mode in modes.FIXED_KEYS:
        return np.reshape(getattr(params, modes.FIXED_KEYS[start.spec.mode]), (1, -1)).astype(np.float64)
    if isinstance(params, modes.Drawn) and not params.separate_ends:
        return params.draw_rule().draw(_GRID)[:, None]
    low, high = map(np.ravel, _declared_ends(start))
    space = np.geomspace if isinstance(params, modes.LogUniform) else np.linspace
    return space(low, high, len(_GRID))


def _meaning(shift: Shift) -> tuple[str, str | None]:
    """Return what a shift's numbers act on, and by which operation."""
    params, mode = shift.params, shift.spec.mode
    return getattr(params, "param", mode), getattr(params, "operation", modes.FIXED_OPERATIONS.get(mode))


def check_start(shift: Shift, start: Shift) -> None:
    """Raise `ShiftError` unless the numbers of `start` mean the same as the draws of `shift`."""
    if _meaning(shift) != _meaning(start) or not (is_drawn(start) or start.spec.mode in modes.FIXED_KEYS):
        raise ShiftError(
            f"start: {shift.label!r} must have the same parameter and operation as in 'shifts'. "
            "Give DORAEMON the file that the fit had as --vary"
        )


def guessed_facts(shift: Shift, start: Shift | None, size: int = 1) -> DrawFacts:
    """Return the facts of a signal's shift with `size` entries, or those of another shift before it has a simulator."""
    params: Any = shift.params
    ends, shape = None, [size]
    if getattr(params, "separate_ends", None):
        both = np.array(np.broadcast_arrays(*params.separate_ends), dtype=np.float64)
        ends, shape = both.reshape(2, -1).tolist(), list(both.shape[1:])
    elif start and (count := _start_draws(start).shape[1]) > 1:
        shape = [count]
    nominal = {"scale": 1.0, "set": getattr(params, "nominal", None)}.get(getattr(params, "operation", ""), 0.0)
    size = math.prod(shape)
    centres = [math.inf if nominal is None else nominal] * size
    return DrawFacts(leaders=list(range(size)), nominal=centres, ends=ends, list_shape=shape, list_keys={})


class Span:
    """A shift's entries share one distribution, unless the shift or its start lists a range for each entry.

    Attributes:
        owners: For each independent draw, the position of its distribution.
        names: The name of each distribution.
        counts: How many independent draws each distribution makes in an episode.
    """

    def __init__(self, shift: Shift, start: Shift | None, facts: DrawFacts) -> None:
        self.label, self.facts, self._shift, self._start_shift = shift.label, facts, shift, start
        params: Any = shift.params
        self._leaders, self._spread = np.unique(facts["leaders"], return_inverse=True)
        self._start = None if start is None else _start_draws(start)
        self._is_log = isinstance(params, modes.LogUniform)
        self._rule = params.draw_rule() if isinstance(params, modes.Drawn) else None
        self._levels = self._rule.distribution.levels if self._rule else None
        if isinstance(params, signals.Buffer):
            self._levels = np.arange(params.low, params.high + 1.0)
        num_starts = 1 if self._start is None else self._start.shape[1]
        self._is_listed = facts["ends"] is not None or num_starts > 1
        is_stepped = self._levels is not None or getattr(params, "buckets", None)
        if num_starts > 1 and (num_starts != len(self._spread) or is_stepped):
            raise ShiftError(
                f"start: {self.label!r} lists {num_starts} values, so the shift of that label needs as many "
                "independent draws from a range, without 'buckets'. Check its 'index' and 'per_entity'"
            )
        self.owners = np.arange(len(self._leaders)) * self._is_listed
        self.counts = np.bincount(self.owners).astype(np.float64)
        self.names = [f"{self.label}[{entry}]" for entry in self._leaders] if self._is_listed else [self.label]
        ends = np.reshape(facts["ends"] or _declared_ends(shift), (2, -1))
        self.ends = self._per_distribution(ends).astype(np.float64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Span, (self._shift, self._start_shift, self.facts)

    def _per_distribution(self, entries: Floats) -> Floats:
        entries = np.broadcast_to(entries, (len(entries), len(self._spread)))
        return entries[:, self._leaders] if self._is_listed else entries[:, :1]

    def _scaled(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, np.finfo(np.float64).tiny)) if self._is_log else values

    def _places_of(self, values: Floats) -> Floats:
        """Return the places of values. Those outside the range are below 0 or above 1."""
        if (levels := self._levels) is not None:
            return np.interp(values, levels, (np.arange(len(levels)) + 0.5) / len(levels), left=-1, right=2)
        low, high = self._scaled(self.ends)
        return (self._scaled(values) - low) / np.where(high > low, high - low, 1.0)

    def _values_at(self, places: Floats) -> Floats:
        if (levels := self._levels) is not None:
            values = levels[np.minimum((places * len(levels)).astype(np.intp), len(levels) - 1)]
        else:
            low, high = self._scaled(self.ends)
            values = low * (1 - places) + high * places
            values = np.exp(values) if self._is_log else values
        return np.clip(values, *self.ends)

    def draws_at(self, places: Floats) -> Floats:
        """Turn (worlds, independent draws) places into (worlds, entries) draws."""
        values = self._values_at(places)[:, self._spread]
        return self._rule.snap(values) if self._rule else values

    def first_shape(self) -> Floats:
        """Return the narrow distributions around the nominal values, or those with the moments of the start."""
        if self._start is None:
            nominal = np.array([self.facts["nominal"]])
            places = self._places_of(self._per_distribution(nominal if self._is_listed else nominal.mean(1)[None]))
            places = np.where((places >= 0) & (places <= 1), places, 0.5)
        else:
            places = self._places_of(self._per_distribution(self._start))
            if ((places.max(0) < -1e-6) | (places.min(0) > 1 + 1e-6)).any():
                raise ShiftError(
                    f"start: {self.label!r} lies outside the range that 'shifts' declares; widen that range"
                )
            places = places.clip(0, 1)
        mean, variance = places.mean(0), places.var(0)
        sides, is_point = np.array([mean, 1 - mean]), variance < 1e-12
        concentration = np.clip(sides.prod(0) / np.where(is_point, 1, variance) - 1, 2, MOST_CONCENTRATION)
        return np.where(is_point, 1 + (_FIRST_CONCENTRATION - 2) * sides, np.maximum(concentration * sides, 0.5))

    def ranges(self, shape: Floats) -> Floats:
        """Return the (2, distributions) ends of the uniform ranges with the same mean and variance, cut to the span."""
        mean = shape[0] / shape.sum(0)
        reach = np.sqrt(3 * mean * (1 - mean) / (shape.sum(0) + 1))
        return self._values_at(np.clip([mean - reach, mean + reach], 0, 1))

    def spec(self, shape: Floats) -> ShiftSpec:
        """Return a shift with these distributions if a mode can express them, and else one with their `ranges`."""
        spec, params, ranges = copy.deepcopy(self._shift.spec), self._shift.params, self.ranges(shape)
        fields, (low, high) = fold_keys(spec.params, "params"), ranges[:, 0].tolist()
        keys: dict[str, Any]
        if not isinstance(params, modes.Drawn):
            keys = {"low": low, "high": high} if self._levels is None else {"low": int(low), "high": int(high)}
        else:
            fields = {key: own for key, own in fields.items() if key in _KEPT_KEYS}
            if self._is_listed:
                lows, highs = ranges[:, self._spread].reshape(2, *self.facts["list_shape"]).tolist()
                spec.mode = "loguniform" if self._is_log else "uniform"
                keys = {"low": lows, "high": highs, **self.facts["list_keys"]}
            elif self._levels is not None:
                weights = np.diff(betainc(*shape[:, 0], np.linspace(0, 1, len(self._levels) + 1)))
                spec.mode, keys = (
                    "choice",
                    {"values": self._levels.clip(*self.ends).tolist(), "weights": weights.tolist()},
                )
            elif self._is_log:
                keys = {"low": low, "high": high}
            else:
                numbers = [*self.ends[:, 0].tolist(), *np.maximum(shape[:, 0], 0.1).tolist()]
                spec.mode, keys = "beta", dict(zip(("low", "high", "alpha", "beta"), numbers, strict=True))
        spec.name, spec.params = self.label, fields | keys
        return spec
