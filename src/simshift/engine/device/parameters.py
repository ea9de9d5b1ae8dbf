"""`ParameterShift` on the device: from the clock to draws, and from draws to the values that are written."""

from typing import Any

import numpy as np
import warp as wp
from scipy.special import ndtr

from simshift.adapters.device.arrays import uploaded
from simshift.adapters.device.lanes import Writer
from simshift.engine import distributions
from simshift.engine.device import clock as on
from simshift.engine.device.clock import HALF, ONE, ZERO, DeviceClock, DeviceSchedule, DeviceStream
from simshift.engine.device.mirror import Mirror
from simshift.engine.parameters import ParameterShift
from simshift.spec.params import Choice, Drawn, Gauss

_FIXED, _UNIFORM, _LOGUNIFORM, _GAUSS, _CHOICE = (wp.constant(code) for code in range(5))
_MODES = {"uniform": _UNIFORM, "loguniform": _LOGUNIFORM, "gauss": _GAUSS, "choice": _CHOICE}
_SCALE, _SET, _ADD = (wp.constant(code) for code in range(3))
_OPERATIONS = {"scale": _SCALE, "set": _SET, "add": _ADD}
_ONCE = wp.constant(wp.int64(-1))
_ON_THE_EDGE = wp.constant(wp.float64(distributions.ON_THE_EDGE))


@wp.struct
class Distribution:
    """`first` and `second` are low and high, or a Gaussian's mean and deviation. Arrays have a row for each draw."""

    mode: wp.int32
    first: wp.float64
    second: wp.float64
    clip: wp.vec2d
    # A choice's values, each with the share of the weights up to and including its own.
    choices: wp.array[wp.vec2d]
    buckets: wp.float64
    rounds_down: wp.bool
    # The draw that changes nothing, towards which `range_schedule` moves the others.
    neutral: wp.float64
    range_schedule: DeviceSchedule
    has_range_schedule: wp.bool
    # The steps that must have passed at a reset for a new draw.
    resample: wp.int64
    notes_draws: wp.bool
    keys: wp.array[wp.uint64]
    # The least and greatest valid draw, then their quantiles.
    valid: wp.array[wp.vec4d]
    bucket_ends: wp.array[wp.vec2d]
    fixed: wp.array[wp.float64]


@wp.struct
class Formula:
    """The arrays have a column for each value."""

    operation: wp.int32
    is_drawn: wp.bool
    has_centre: wp.bool
    centre: wp.float64
    draw_of: wp.array[wp.int32]
    nominal: wp.array2d[wp.float64]
    bounds: wp.array2d[wp.vec2d]


@wp.func
def _weaken(own: Distribution, draw: wp.float64, strength: wp.float64) -> wp.float64:
    return strength * draw + (ONE - strength) * own.neutral


@wp.func
def _quantile(own: Distribution, cell: wp.int32, u: wp.float64) -> wp.float64:
    if own.mode == _UNIFORM:
        return own.first + (own.second - own.first) * u
    if own.mode == _LOGUNIFORM:
        return own.first * wp.exp((wp.log(own.second) - wp.log(own.first)) * u)
    if own.mode == _GAUSS:
        valid = own.valid[cell]
        if own.second == ZERO:
            return own.first
        spread = on.normal_quantile(valid[2] + (valid[3] - valid[2]) * u)
        return wp.clamp(own.first + own.second * spread, valid[0], valid[1])
    chosen = wp.int32(0)
    while own.choices[chosen][1] <= u and chosen < own.choices.shape[0] - 1:
        chosen += 1
    return own.choices[chosen][0]


@wp.func
def _snap(own: Distribution, cell: wp.int32, draw: wp.float64) -> wp.float64:
    if own.buckets == ZERO:
        return draw
    first = own.bucket_ends[cell][0]
    last = own.bucket_ends[cell][1]
    top = own.buckets - ONE
    if first == last:
        return first
    if own.rounds_down:
        bucket = wp.floor((draw - first) / (last - first) * own.buckets + _ON_THE_EDGE)
        return first + (last - first) * wp.clamp(bucket, ZERO, top) / own.buckets
    if top == ZERO:
        return (first + last) * HALF
    spacing = (last - first) / top
    bucket = wp.clamp(wp.rint((draw - first) / spacing), ZERO, top)
    return wp.where(bucket == top, last, first + bucket * spacing)


@wp.func
def _draw(own: Distribution, cell: wp.int32, u: wp.float64, strength: wp.float64) -> wp.float64:
    draw = wp.clamp(_quantile(own, cell, u), own.clip[0], own.clip[1])
    if own.has_range_schedule:
        draw = _weaken(own, draw, strength)
        if own.mode == _LOGUNIFORM and own.neutral == ONE:
            first = _weaken(own, own.first, strength)
            draw = first * wp.exp(wp.log(_weaken(own, own.second, strength) / first) * u)
            draw = wp.clamp(draw, _weaken(own, own.clip[0], strength), _weaken(own, own.clip[1], strength))
    return _snap(own, cell, draw)


@wp.kernel(enable_backward=False)
def _begin(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    stream: DeviceStream,
    own: Distribution,
    schedule: DeviceSchedule,
    drawn_in_episode: wp.array[wp.int64],
    drawn_at_step: wp.array[wp.int64],
    multipliers: wp.array[wp.float64],
    draws: wp.array2d[wp.float64],
) -> None:
    world = wp.tid()
    if not mask[world]:
        return
    multipliers[world] = on.multiplier(clock, schedule, world)
    episode = clock.episodes[world]
    if own.notes_draws:
        waited = own.resample != _ONCE and clock.total_steps[world] - drawn_at_step[world] >= own.resample
        if episode == wp.int64(0) or waited:
            drawn_in_episode[world] = episode
            drawn_at_step[world] = clock.total_steps[world]
        episode = drawn_in_episode[world]
    key = on.stream_key(clock, stream, world, episode)
    strength = on.schedule_at(own.range_schedule, wp.int64(0), drawn_at_step[world])
    for cell in range(draws.shape[1]):
        if own.mode == _FIXED:
            draws[world, cell] = own.fixed[cell]
        else:
            draws[world, cell] = _draw(own, cell, on.to_unit_interval(on.chain(key, own.keys[cell])), strength)


@wp.kernel(enable_backward=False)
def _advance(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    schedule: DeviceSchedule,
    multipliers: wp.array[wp.float64],
    moved: wp.array[wp.bool],
) -> None:
    world = wp.tid()
    now = on.multiplier(clock, schedule, world)
    if mask[world] and now != multipliers[world]:
        multipliers[world] = now
        moved[world] = True


@wp.kernel(enable_backward=False)
def _evaluate(
    mask: wp.array[wp.bool],
    formula: Formula,
    draws: wp.array2d[wp.float64],
    multipliers: wp.array[wp.float64],
    values: wp.array2d[wp.float64],
) -> None:
    world, cell = wp.tid()
    if not mask[world]:
        return
    nominal = formula.nominal[world % formula.nominal.shape[0], cell]
    draw = draws[world, formula.draw_of[cell]]
    # A fixed mode's schedule multiplies its number; a drawn mode's scales the distance from the nominal.
    inner = wp.where(formula.is_drawn, ONE, multipliers[world])
    value = draw
    if formula.operation == _SCALE:
        value = nominal * draw * inner
    elif formula.operation == _ADD:
        value = nominal + draw * inner
    if formula.is_drawn and multipliers[world] != ONE:
        centre = wp.where(formula.has_centre, formula.centre, nominal)
        value = centre + (value - centre) * multipliers[world]
    bounds = formula.bounds[world % formula.bounds.shape[0], cell]
    values[world, cell] = wp.clamp(value, bounds[0], bounds[1])


def why_host_only(active: ParameterShift) -> str | None:
    """Say what about a shift has no kernel, or return `None`."""
    if active.drawn and active.shift.spec.mode not in _MODES:
        return f"the mode {active.shift.spec.mode!r} has no kernel"
    if active.selection.parameter.is_state:
        return "it follows where your reset puts the body"
    if active.beneath:
        return "'stack' is worked out on the host"
    return "moments of inertia that are drawn one by one are mended on the host" if active.mends_triangle else None


class DeviceParameter:
    """One `ParameterShift`, with the writer of its selection."""

    def __init__(self, active: ParameterShift, writer: Writer, mirror: Mirror) -> None:
        self.writer, self._clock, self._device = writer, mirror.clock, mirror.device
        self._draws = mirror.add(active, "draws", columns=True)
        self._multipliers = mirror.add(active, "multipliers")
        self._notes = [mirror.add(active, name) for name in ("drawn_in_episode", "drawn_at_step")]
        self._stream, self._schedule = on.device_stream(active.shift), on.device_schedule(active.schedule)
        self._distribution, self._formula = _distribution(active, self._device), _formula(active, writer, self._device)

    def begin(self, mask: wp.array) -> None:
        """Draw for the episodes that begin, and work out the writer's values."""
        own = [self._stream, self._distribution, self._schedule, *self._notes, self._multipliers, self._draws]
        wp.launch(_begin, len(self._draws), [mask, self._clock, *own], device=self._device)
        self.evaluate(mask)

    def advance(self, mask: wp.array, moved: wp.array) -> None:
        """Read the schedule, and mark in `moved` the worlds in which it has a new value."""
        arguments = [mask, self._clock, self._schedule, self._multipliers, moved]
        wp.launch(_advance, len(self._draws), arguments, device=self._device)

    def evaluate(self, mask: wp.array) -> None:
        """Work out the writer's values."""
        values = self.writer.values
        wp.launch(
            _evaluate, values.shape, [mask, self._formula, self._draws, self._multipliers, values], device=self._device
        )


def _distribution(active: ParameterShift, device: Any) -> Distribution:
    own = Distribution()
    own.range_schedule = on.device_schedule(active.range_schedule)
    drawn = active.drawn
    if drawn is None:
        own.mode, own.fixed = _FIXED, uploaded(active._fixed.ravel(), wp.float64, device)
        return own

    def for_each_draw(*columns: Any) -> np.ndarray:
        return np.stack([np.broadcast_to(column, active._grid).ravel() for column in columns], axis=-1)

    own.mode, own.clip = _MODES[active.shift.spec.mode], wp.vec2d(*distributions.declared_range(drawn))
    own.first, own.second = (drawn.mu, drawn.sigma) if isinstance(drawn, Gauss) else drawn.support
    if isinstance(drawn, Gauss):
        quantiles = [ndtr((end - drawn.mu) / (drawn.sigma or 1.0)) for end in active._valid]
        own.valid = uploaded(for_each_draw(*active._valid, *quantiles), wp.vec4d, device)
    if isinstance(drawn, Choice):
        own.choices = uploaded(np.stack([drawn.values, distributions.choice_edges(drawn)], axis=-1), wp.vec2d, device)
    own.buckets, own.rounds_down = drawn.buckets or 0, drawn.rounding == "down"
    own.bucket_ends = uploaded(for_each_draw(*distributions.bucket_ends(drawn, active._valid)), wp.vec2d, device)
    own.neutral, own.has_range_schedule = float(drawn.operation == "scale"), active.range_schedule is not None
    own.resample = {"episode": 0, "once": -1}.get(drawn.resample, drawn.resample)
    own.notes_draws = drawn.resample != "episode" or active.range_schedule is not None
    own.keys = uploaded(active._cell_keys.ravel(), wp.uint64, device)
    return own


def _formula(active: ParameterShift, writer: Writer, device: Any) -> Formula:
    own, drawn, shape = Formula(), active.drawn, active.selection.shape
    own.operation, own.is_drawn, own.nominal = _OPERATIONS[active.operation], drawn is not None, writer.nominal
    if isinstance(drawn, Drawn) and drawn.operation == "set" and drawn.nominal is not None:
        own.has_centre, own.centre = True, drawn.nominal
    draws = np.arange(np.prod(active._grid)).reshape(active._grid)
    own.draw_of = uploaded(np.broadcast_to(draws, shape).ravel(), wp.int32, device)
    ends = (active.limits.low, active.limits.high) if active.saturates else (-np.inf, np.inf)
    bounds = np.stack(np.broadcast_arrays(*ends, np.zeros((1, *shape)))[:2], axis=-1)
    own.bounds = uploaded(bounds.reshape(len(bounds), -1, 2), wp.vec2d, device)
    return own
