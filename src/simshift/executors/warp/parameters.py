"""The kernels of a `ParameterShift`: one makes its draws, and one turns the draws into values."""

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np
import warp as wp

from simshift.backends.warp.arrays import uploaded
from simshift.backends.warp.scatter import Writer
from simshift.core.distributions import Distribution
from simshift.core.draws import draw_formula
from simshift.core.formulas import resample_interval
from simshift.engine.arrays import ShiftState
from simshift.engine.shifts.parameters import ParameterShift
from simshift.executors.warp import library
from simshift.executors.warp.clock import (
    DeviceClock,
    DeviceSchedule,
    DeviceStream,
    device_schedule,
    device_stream,
    multiplier,
    schedule_at,
    stream_key,
)
from simshift.executors.warp.mirror import Mirror


@wp.struct
class DeviceDrawSettings:
    """A copy of `core.draws.DrawSettings`."""

    is_truncated: wp.bool
    is_weakened: wp.bool
    low: wp.float64
    high: wp.float64
    neutral: wp.float64
    buckets: wp.float64
    rounds_down: wp.bool


@wp.struct
class DeviceDrawBounds:
    """A copy of `core.draws.DrawBounds`, for one of a world's independent draws."""

    least: wp.float64
    greatest: wp.float64
    least_share: wp.float64
    greatest_share: wp.float64
    first: wp.float64
    last: wp.float64


@wp.struct
class DeviceDraws:
    """What a drawn mode needs. `keys` and `bounds` have one entry for each of a world's independent draws."""

    stream: DeviceStream
    settings: DeviceDrawSettings
    constants: wp.array[wp.float64]
    keys: wp.array[wp.uint64]
    bounds: wp.array[DeviceDrawBounds]
    range_schedule: DeviceSchedule
    records_draws: wp.bool
    resample_interval: wp.int64
    drawn_in_episode: wp.array[wp.int64]
    drawn_at_step: wp.array[wp.int64]


@wp.struct
class DeviceOperation:
    """How draws become values. The arrays have one column for each value."""

    code: wp.int32
    is_drawn: wp.bool
    has_centre: wp.bool
    centre: wp.float64
    draw_of: wp.array[wp.int32]
    nominal: wp.array2d[wp.float64]
    limits: wp.array2d[wp.vec2d]


@cache
def _draw_kernel(kind: type[Distribution]) -> wp.Kernel:
    """Return the kernel that begins episodes for one kind of distribution."""
    draw = library.translate(draw_formula(kind))

    @wp.kernel(enable_backward=False, module="unique")
    def begin_drawn(
        mask: wp.array[wp.bool],
        clock: DeviceClock,
        schedule: DeviceSchedule,
        multipliers: wp.array[wp.float64],
        shift: DeviceDraws,
        draws: wp.array2d[wp.float64],
    ) -> None:
        world = wp.tid()
        if not mask[world]:
            return
        multipliers[world] = multiplier(clock, schedule, world)
        episode = clock.episodes[world]
        if shift.records_draws:
            waited = clock.total_steps[world] - shift.drawn_at_step[world]
            if library.is_draw_due(episode, waited, shift.resample_interval):
                shift.drawn_in_episode[world] = episode
                shift.drawn_at_step[world] = clock.total_steps[world]
            episode = shift.drawn_in_episode[world]
        key = stream_key(clock, shift.stream, world, episode)
        strength = schedule_at(shift.range_schedule, wp.int64(0), shift.drawn_at_step[world])
        for column in range(draws.shape[1]):
            u = library.to_unit_interval(library.derive_key(key, shift.keys[column]))
            draws[world, column] = draw(u, strength, shift.constants, shift.settings, shift.bounds[column])

    return begin_drawn


@wp.kernel(enable_backward=False)
def _begin_fixed(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    schedule: DeviceSchedule,
    multipliers: wp.array[wp.float64],
    numbers: wp.array[wp.float64],
    draws: wp.array2d[wp.float64],
) -> None:
    world = wp.tid()
    if mask[world]:
        multipliers[world] = multiplier(clock, schedule, world)
        for column in range(draws.shape[1]):
            draws[world, column] = numbers[column]


@wp.kernel(enable_backward=False)
def _advance(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    schedule: DeviceSchedule,
    multipliers: wp.array[wp.float64],
    changed: wp.array[wp.bool],
) -> None:
    world = wp.tid()
    now = multiplier(clock, schedule, world)
    if mask[world] and now != multipliers[world]:
        multipliers[world] = now
        changed[world] = True


@wp.kernel(enable_backward=False)
def _evaluate(
    mask: wp.array[wp.bool],
    operation: DeviceOperation,
    draws: wp.array2d[wp.float64],
    multipliers: wp.array[wp.float64],
    values: wp.array2d[wp.float64],
) -> None:
    world, column = wp.tid()
    if not mask[world]:
        return
    nominal = operation.nominal[world % operation.nominal.shape[0], column]
    draw = draws[world, operation.draw_of[column]]
    if operation.is_drawn:
        centre = wp.where(operation.has_centre, operation.centre, nominal)
        unscheduled = library.apply_operation(operation.code, nominal, draw)
        value = library.scheduled_drawn_value(unscheduled, centre, multipliers[world])
    else:
        value = library.scheduled_fixed_value(operation.code, nominal, draw, multipliers[world])
    limits = operation.limits[world % operation.limits.shape[0], column]
    values[world, column] = wp.clamp(value, limits[0], limits[1])


def why_host_only(bound: ParameterShift) -> str | None:
    """Say which part of a shift has no kernel, or return `None`."""
    if bound.selection.parameter.is_state:
        return "it follows where your reset puts the body"
    if bound.drawn and bound.drawn.separate_ends:
        return "a list of ranges is drawn on the host, so write a shift for each range"
    if bound.stacked_on:
        return "'stack' is computed on the host"
    return "moments of inertia that are drawn one by one are made valid on the host" if bound.projects_inertia else None


class DeviceParameter:
    """Launches the kernels of one `ParameterShift`. They fill the values of its `writer`."""

    def __init__(self, bound: ParameterShift, state: ShiftState, writer: Writer, mirror: Mirror) -> None:
        self.writer, self._clock, self._device = writer, mirror.clock, mirror.device
        self._draws = mirror.add(state, "draws", columns=True)
        self._multipliers = mirror.add(state, "multipliers")
        self._schedule, self._operation = device_schedule(bound.schedule), _operation(bound, writer, self._device)
        if bound.drawn:
            self._begin, self._inputs = _draw_kernel(type(bound.rule.distribution)), _draws(bound, state, mirror)
        else:
            self._begin, self._inputs = _begin_fixed, uploaded(bound.fixed.ravel(), wp.float64, self._device)

    def draw(self, mask: wp.array) -> None:
        """Draw for the episodes that begin."""
        arguments = [mask, self._clock, self._schedule, self._multipliers, self._inputs, self._draws]
        wp.launch(self._begin, len(self._draws), arguments, device=self._device)

    def advance(self, mask: wp.array, changed: wp.array) -> None:
        """Read the schedule, and mark in `changed` the worlds in which it has a new value."""
        arguments = [mask, self._clock, self._schedule, self._multipliers, changed]
        wp.launch(_advance, len(self._draws), arguments, device=self._device)

    def evaluate(self, mask: wp.array) -> None:
        """Compute the writer's values from the draws."""
        arguments = [mask, self._operation, self._draws, self._multipliers, self.writer.values]
        wp.launch(_evaluate, self.writer.values.shape, arguments, device=self._device)


def _draws(bound: ParameterShift, state: ShiftState, mirror: Mirror) -> DeviceDraws:
    assert bound.drawn
    rule, device, inputs, settings = bound.rule, mirror.device, DeviceDraws(), DeviceDrawSettings()
    for name, value in asdict(rule.settings(is_weakened=bound.range_schedule is not None)).items():
        setattr(settings, name, value)
    bounds: Any = np.empty(bound.draw_keys.size, DeviceDrawBounds.numpy_dtype())  # type: ignore[attr-defined]
    for name, values in vars(rule.bounds).items():
        bounds[name] = np.broadcast_to(values, bound.grid).ravel()
    inputs.stream, inputs.settings = device_stream(bound.shift), settings
    inputs.bounds = uploaded(bounds, DeviceDrawBounds, device)
    inputs.constants = uploaded(rule.distribution.constants, wp.float64, device)
    inputs.keys = uploaded(bound.draw_keys.ravel(), wp.uint64, device)
    inputs.range_schedule = device_schedule(bound.range_schedule)
    inputs.records_draws, inputs.resample_interval = bound.records_draws, resample_interval(bound.drawn.resample)
    inputs.drawn_in_episode = mirror.add(state, "drawn_in_episode")
    inputs.drawn_at_step = mirror.add(state, "drawn_at_step")
    return inputs


def _operation(bound: ParameterShift, writer: Writer, device: Any) -> DeviceOperation:
    operation, shape = DeviceOperation(), bound.selection.shape
    operation.code, operation.is_drawn, operation.nominal = bound.operation_code, bool(bound.drawn), writer.nominal
    operation.has_centre, operation.centre = bound.centre is not None, bound.centre or 0.0
    draws = np.arange(np.prod(bound.grid)).reshape(bound.grid)
    operation.draw_of = uploaded(np.broadcast_to(draws, shape).ravel(), wp.int32, device)
    ends = (bound.limits.low, bound.limits.high) if bound.saturates else (-np.inf, np.inf)
    limits = np.stack(np.broadcast_arrays(*ends, np.zeros((1, *shape)))[:2], axis=-1)
    operation.limits = uploaded(limits.reshape(len(limits), -1, 2), wp.vec2d, device)
    return operation
