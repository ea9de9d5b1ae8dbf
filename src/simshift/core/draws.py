"""Turns uniform numbers into the draws of a shift: truncate, clip, weaken by the schedule, and snap to buckets."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from simshift.core import formulas
from simshift.core.arrays import Floats
from simshift.core.distributions import UNBOUNDED, Distribution, Interval
from simshift.core.formulas import ONE, ZERO, interpolate, snap_to_bucket, weaken
from simshift.core.namespace import Formula, formula, xp


@formula
def _no_scheduled_factor(u: Any, constants: Any, strength: Any) -> Any:
    return u


@cache
def draw_formula(kind: type[Distribution]) -> Formula:
    """Return the formula that makes a whole draw from a kind of distribution.

    Its arguments are a uniform number, the strength of the range schedule, the distribution's constants, and two
    objects with the attributes of `DrawSettings` and `DrawBounds`.
    """
    quantile, scheduled_factor = kind.quantile_formula, kind.scheduled_factor_formula or _no_scheduled_factor
    has_scheduled_factor = kind.scheduled_factor_formula is not None

    @formula
    def draw(u: Any, strength: Any, constants: Any, settings: Any, bounds: Any) -> Any:
        if settings.is_truncated:
            value = quantile(interpolate(bounds.least_share, bounds.greatest_share, u), constants)
            value = xp.clip(value, bounds.least, bounds.greatest)
        else:
            value = quantile(u, constants)
        value = xp.clip(value, settings.low, settings.high)
        if settings.is_weakened:
            value = weaken(value, strength, settings.neutral)
            if has_scheduled_factor and settings.neutral == ONE:
                low = weaken(settings.low, strength, ONE)
                value = xp.clip(scheduled_factor(u, constants, strength), low, weaken(settings.high, strength, ONE))
        if settings.buckets > ZERO:
            value = snap_to_bucket(value, bounds.first, bounds.last, settings.buckets, settings.rounds_down)
        return value

    # Warp tells functions apart by this name.
    draw.__qualname__ = f"draw_{kind.__name__}"
    return draw


@dataclass(frozen=True)
class DrawSettings:
    """The numbers that `draw_formula` reads and that all entities of a shift share."""

    is_truncated: bool
    is_weakened: bool
    low: float
    high: float
    neutral: float
    buckets: float
    rounds_down: bool


@dataclass(frozen=True)
class DrawBounds:
    """The numbers that `draw_formula` reads and that may differ by entity.

    Attributes:
        least: The least valid draw. `greatest` is the other end.
        least_share: The share of all draws that lie below `least`. `greatest_share` is that for the other end.
        first: The first bucket. `last` is the other end of the range that the buckets divide.
    """

    least: Floats
    greatest: Floats
    least_share: Floats
    greatest_share: Floats
    first: Floats
    last: Floats


@dataclass(frozen=True)
class DrawRule:
    """A distribution, with all that happens to its numbers before they are a shift's draws.

    Attributes:
        clip: Draws outside this range are moved to its ends.
        neutral: The draw that changes nothing. It is 1 for a factor and 0 for an offset.
        valid: An unbounded distribution is truncated to this interval.
    """

    distribution: Distribution
    clip: tuple[float, float] = (-math.inf, math.inf)
    neutral: float = 0.0
    buckets: int | None = None
    rounds_down: bool = False
    valid: Interval = UNBOUNDED

    @cached_property
    def declared_range(self) -> tuple[float, float]:
        """The least and the greatest draw after `clip`. They may be infinite."""
        low, high = np.clip(self.distribution.support, *self.clip)
        return float(low), float(high)

    @property
    def is_bounded(self) -> bool:
        """Whether the declaration alone keeps the draws within a finite range."""
        return all(map(math.isfinite, self.declared_range))

    @cached_property
    def bounds(self) -> DrawBounds:
        """The valid interval and the range of the buckets."""
        distribution, (least, greatest) = self.distribution, self.valid
        least_share, greatest_share = np.array(0.0), np.array(1.0)
        if self._is_truncated:
            least_share, greatest_share = distribution.share_below(least), distribution.share_below(greatest)
        first, last = map(np.asarray, self.declared_range)
        if not self.is_bounded:
            low, high = distribution.typical_range
            first, last = np.maximum(low, least), np.minimum(high, greatest)
        return DrawBounds(least, greatest, least_share, greatest_share, first, last)

    @property
    def _is_truncated(self) -> bool:
        return self.valid is not UNBOUNDED and not self.distribution.is_bounded

    def settings(self, *, is_weakened: bool) -> DrawSettings:
        """Return the shared numbers. `is_weakened` says whether the shift has a range schedule."""
        low, high = self.declared_range
        buckets = float(self.buckets or 0)
        return DrawSettings(self._is_truncated, is_weakened, low, high, self.neutral, buckets, self.rounds_down)

    def draw(self, u: Floats, strength: Floats | None = None) -> Floats:
        """Turn uniform numbers into draws. A `strength` below 1 moves the range towards the neutral draw."""
        settings = self.settings(is_weakened=strength is not None)
        return draw_formula(type(self.distribution))(u, strength, self.distribution.constants, settings, self.bounds)

    def weaken(self, draws: Floats | float, strength: Floats | float) -> Floats:
        """Move draws towards the neutral draw."""
        return np.asarray(formulas.weaken(draws, strength, self.neutral))

    def snap(self, draws: Floats) -> Floats:
        """Move draws to their buckets, if there are any."""
        if self.buckets is None:
            return draws
        return snap_to_bucket(draws, self.bounds.first, self.bounds.last, self.buckets, self.rounds_down)

    def truncated_to(self, valid: Interval) -> "DrawRule":
        """Return the same rule with another valid interval."""
        return replace(self, valid=valid)


@dataclass(frozen=True)
class SeparateRanges(DrawRule):
    """A rule in which each entity or component has its own range. `ends` has the low and the high ends."""

    ends: Any = None

    def draw(self, u: Floats, strength: Floats | None = None) -> Floats:
        return type(self.distribution).quantile_formula(u, self.ends)
