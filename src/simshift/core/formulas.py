"""The formulas for schedules, buckets, operations and disturbances. `namespace.py` has the rules for writing one."""

import math
from typing import Any

import numpy as np

from simshift.core.namespace import formula, xp

ZERO, HALF, ONE, TWO, TURN = 0.0, 0.5, 1.0, 2.0, 2.0 * math.pi
# A kernel cannot compare text, so each choice of a declaration has a code.
CONSTANT, STEP, LINEAR, SINE = range(4)
SCHEDULE_CODES = {"constant": CONSTANT, "step": STEP, "linear": LINEAR, "sine": SINE}
SCALE, SET, ADD = range(3)
OPERATION_CODES = {"scale": SCALE, "set": SET, "add": ADD}
GIVEN, RANDOM_XY, RANDOM_X = range(3)
DIRECTION_CODES = {"random_xy": RANDOM_XY, "random_x": RANDOM_X}

_NO_STEPS = np.int64(0)
_SHORTEST_RAMP = 1e-8
# Rounding errors can leave a draw just below a bucket. Within this fraction of a bucket, it counts as inside.
_BUCKET_TOLERANCE = 1e-9


@formula
def interpolate(start: Any, end: Any, share: Any) -> Any:
    """Return the value that lies a `share` of the way from `start` to `end`."""
    return start + (end - start) * share


@formula
def schedule_multiplier(t: Any, kind: Any, start: Any, end: Any, t0: Any, t1: Any, period: Any) -> Any:
    """Return a schedule's multiplier after `t` control steps."""
    if kind == CONSTANT:
        return start + ZERO * t
    if kind == STEP:
        return xp.where(t < t1, start, end)
    if kind == LINEAR:
        return interpolate(start, end, xp.clip((t - t0) / xp.maximum(t1 - t0, _SHORTEST_RAMP), ZERO, ONE))
    return interpolate(start, end, (ONE + xp.sin(TURN * t / period)) / TWO)


def resample_interval(resample: str | int) -> int:
    """Convert the key `resample` to the number of steps for which a draw is held."""
    return resample if isinstance(resample, int) else {"episode": 0, "once": 2**63 - 1}[resample]


@formula
def is_draw_due(episode: Any, steps_since_draw: Any, interval: Any) -> Any:
    """Return whether a reset makes a new draw. The first episode after a seed always does."""
    return xp.where(interval == _NO_STEPS, True, xp.where(episode == _NO_STEPS, True, steps_since_draw >= interval))


@formula
def weaken(draw: Any, strength: Any, neutral: Any) -> Any:
    """Move a draw towards the `neutral` draw, which changes nothing. At a strength of 0 the two are equal."""
    return strength * draw + (ONE - strength) * neutral


@formula
def snap_to_bucket(draw: Any, first: Any, last: Any, buckets: Any, rounds_down: Any) -> Any:
    """Move a draw to one of `buckets` evenly spaced values from `first` to `last`."""
    top = buckets - ONE
    if rounds_down:
        width = last - first
        below = xp.floor((draw - first) / xp.where(width > ZERO, width, ONE) * buckets + _BUCKET_TOLERANCE)
        return first + width * xp.clip(below, ZERO, top) / buckets
    if buckets == ONE:
        return (first + last) / TWO + ZERO * draw
    spacing = (last - first) / top
    nearest = xp.clip(xp.rint((draw - first) / xp.where(spacing > ZERO, spacing, ONE)), ZERO, top)
    return xp.where(nearest == top, last, first + nearest * spacing)


@formula
def apply_operation(operation: Any, nominal: Any, draw: Any) -> Any:
    """Return the value that a draw gives a parameter."""
    if operation == SCALE:
        return nominal * draw
    if operation == ADD:
        return nominal + draw
    # The nominal value only gives the result its shape. It may be infinite, so it is not multiplied by 0.
    return xp.where(nominal == draw, nominal, draw)


@formula
def scheduled_fixed_value(operation: Any, nominal: Any, number: Any, multiplier: Any) -> Any:
    """Return the value under a fixed mode. The schedule multiplies a factor or an offset, and `set` ignores it."""
    if operation == ADD:
        return apply_operation(operation, nominal, number * multiplier)
    if operation == SCALE:
        return apply_operation(operation, nominal, number) * multiplier
    return apply_operation(operation, nominal, number)


@formula
def scheduled_drawn_value(value: Any, centre: Any, multiplier: Any) -> Any:
    """Return the value under a drawn mode. The schedule scales its distance from `centre`."""
    return xp.where(multiplier == ONE, value, interpolate(centre, value, multiplier))


@formula
def is_disturbed(steps_since_first: Any, interval: Any, lateness: Any, duration: Any) -> Any:
    """Return whether a push or a kick acts in the coming step. The current one starts `lateness` steps late."""
    elapsed = steps_since_first % interval - lateness
    return xp.where(xp.minimum(steps_since_first, elapsed) >= _NO_STEPS, elapsed < duration, False)


@formula
def disturbance_number(steps_since_first: Any, interval: Any) -> Any:
    """Return how many pushes or kicks of this episode came before the current one."""
    return steps_since_first // interval


@formula
def disturbance_direction(kind: Any, u: Any, x: Any, y: Any, z: Any) -> Any:
    """Return the components of a unit vector. `x`, `y` and `z` are the declared direction, if there is one."""
    zero = ZERO * u
    if kind == RANDOM_XY:
        return xp.cos(TURN * u), xp.sin(TURN * u), zero
    if kind == RANDOM_X:
        return xp.where(u < HALF, -ONE, ONE), zero, zero
    return x + zero, y + zero, z + zero


@formula
def noise_deviation(sigma: Any, multiplier: Any) -> Any:
    """Return the standard deviation of state noise under a schedule."""
    return sigma * xp.abs(multiplier)
