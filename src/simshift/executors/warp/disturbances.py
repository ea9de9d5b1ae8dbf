"""The kernels of pushes, kicks and state noise."""

import warp as wp

from simshift.backends.warp.disturbances import Disturbances
from simshift.core.streams import SEQUENCES
from simshift.engine.arrays import ShiftState
from simshift.engine.bound_shift import BoundShift
from simshift.engine.shifts.disturbances import (
    DIRECTION_SUBSTREAM,
    JITTER_SUBSTREAM,
    SIZE_SUBSTREAM,
    Disturbance,
    KickShift,
    PushShift,
    StateNoiseShift,
)
from simshift.executors.warp import library
from simshift.executors.warp.clock import (
    DeviceClock,
    DeviceSchedule,
    DeviceStream,
    device_schedule,
    device_stream,
    multiplier,
    stream_key,
)
from simshift.executors.warp.mirror import Mirror

_FIRST = wp.constant(wp.uint64(0))


@wp.struct
class DeviceDisturbance:
    interval: wp.int64
    duration: wp.int64
    sizes: wp.vec2d
    jitter: wp.float64
    direction_code: wp.int32
    axis: wp.vec3d


@wp.kernel(enable_backward=False)
def _draw_whole(
    mask: wp.array[wp.bool], clock: DeviceClock, stream: DeviceStream, count: wp.float64, draws: wp.array[wp.float64]
) -> None:
    world = wp.tid()
    if mask[world]:
        key = stream_key(clock, stream, world, clock.episodes[world])
        draws[world] = library.whole_number_below(library.uniform_at(key, _FIRST, _FIRST), count)


@wp.kernel(enable_backward=False)
def _clear(mask: wp.array[wp.bool], vectors: wp.array[wp.vec3d]) -> None:
    if mask[wp.tid()]:
        vectors[wp.tid()] = wp.vec3d()


@wp.kernel(enable_backward=False)
def _due(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    stream: DeviceStream,
    schedule: DeviceSchedule,
    shift: DeviceDisturbance,
    draws: wp.array[wp.float64],
    vectors: wp.array[wp.vec3d],
) -> None:
    world = wp.tid()
    if not mask[world]:
        return
    vectors[world] = wp.vec3d()
    since_first = clock.steps[world] - wp.int64(draws[world])
    number = wp.uint64(library.disturbance_number(since_first, shift.interval))
    key = library.derive_key(stream_key(clock, stream, world, clock.episodes[world]), number)
    share = library.uniform_at(key, _FIRST, wp.uint64(JITTER_SUBSTREAM))
    lateness = wp.int64(library.whole_number_below(share, shift.jitter + wp.float64(1)))
    if not library.is_disturbed(since_first, shift.interval, lateness, shift.duration):
        return
    size = library.interpolate(
        shift.sizes[0], shift.sizes[1], library.uniform_at(key, _FIRST, wp.uint64(SIZE_SUBSTREAM))
    )
    u = library.uniform_at(key, _FIRST, wp.uint64(DIRECTION_SUBSTREAM))
    x, y, z = library.disturbance_direction(shift.direction_code, u, shift.axis[0], shift.axis[1], shift.axis[2])
    vectors[world] = wp.vec3d(x, y, z) * (size * multiplier(clock, schedule, world))


@wp.kernel(enable_backward=False)
def _noise(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    schedule: DeviceSchedule,
    sigma: wp.float64,
    substream: wp.int32,
    sequences: wp.array[wp.float64],
    noise: wp.array2d[wp.float64],
) -> None:
    world, position = wp.tid()
    noise[world, position] = wp.float64(0)
    if mask[world]:
        key = library.sequence_key(wp.uint64(sequences[world]), wp.uint64(clock.steps[world]))
        number = library.normal_quantile(library.uniform_at(key, wp.uint64(position), wp.uint64(substream)))
        noise[world, position] = number * library.noise_deviation(sigma, multiplier(clock, schedule, world))


class _WholeNumberShift:
    """A shift whose draw is a whole number below `count`."""

    def __init__(self, bound: BoundShift, state: ShiftState, mirror: Mirror, count: int) -> None:
        self._clock, self._device, self._count = mirror.clock, mirror.device, float(count)
        self._draws = mirror.add(state, "draws")
        self._stream, self._schedule = device_stream(bound.shift), device_schedule(bound.shift.schedule)

    def draw(self, mask: wp.array) -> None:
        """Draw for the episodes that begin."""
        arguments = [mask, self._clock, self._stream, self._count, self._draws]
        wp.launch(_draw_whole, len(self._draws), arguments, device=self._device)


class _VectorShift(_WholeNumberShift):
    """A push or a kick, which keeps one vector for each world."""

    def __init__(self, bound: Disturbance, state: ShiftState, mirror: Mirror, vectors: wp.array) -> None:
        super().__init__(bound, state, mirror, bound.interval)
        inputs = DeviceDisturbance()
        inputs.interval, inputs.duration, inputs.jitter = bound.interval, bound.duration, bound.jitter
        inputs.sizes = wp.vec2d(*bound.sizes)
        inputs.direction_code, inputs.axis = bound.direction_code, wp.vec3d(*bound.axes[0])
        self._inputs, self._vectors = inputs, vectors

    def apply(self, mask: wp.array) -> None:
        """Compute the vectors that are due in the coming step."""
        arguments = [mask, self._clock, self._stream, self._schedule, self._inputs, self._draws, self._vectors]
        wp.launch(_due, len(self._draws), arguments, device=self._device)


class DevicePush(_VectorShift):
    """Updates the backend's array of this push's forces."""

    def __init__(self, bound: PushShift, state: ShiftState, mirror: Mirror, disturbances: Disturbances) -> None:
        vectors = disturbances.push_vectors(bound.source, bound.bodies.handle)
        super().__init__(bound, state, mirror, mirror.add(state, "forces", array=vectors))

    def end(self, mask: wp.array) -> None:
        """Remove the force."""
        wp.launch(_clear, len(self._draws), [mask, self._vectors], device=self._device)


class DeviceKick(_VectorShift):
    """Adds the kicks that are due to the backend's pending changes of the state."""

    def __init__(self, bound: KickShift, state: ShiftState, mirror: Mirror, disturbances: Disturbances) -> None:
        super().__init__(bound, state, mirror, wp.zeros(len(state.draws), dtype=wp.vec3d, device=mirror.device))
        self._disturbances, self._kicked = disturbances, disturbances.upload_kicked(bound.bodies.handle)

    def apply(self, mask: wp.array) -> None:
        self._vectors.zero_()
        super().apply(mask)
        self._disturbances.add_kicks(self._kicked, self._vectors)


class DeviceNoise(_WholeNumberShift):
    """Adds the noise that follows the last step to the backend's pending changes of the state."""

    def __init__(self, bound: StateNoiseShift, state: ShiftState, mirror: Mirror, disturbances: Disturbances) -> None:
        super().__init__(bound, state, mirror, SEQUENCES)
        self._disturbances, self._sigmas = disturbances, bound.sigmas
        self._noise = [
            wp.zeros((len(state.draws), size if sigma else 0), dtype=wp.float64, device=self._device)
            for size, sigma in zip(disturbances.sizes, self._sigmas, strict=True)
        ]

    def apply(self, mask: wp.array) -> None:
        """Draw the noise."""
        for substream, (sigma, noise) in enumerate(zip(self._sigmas, self._noise, strict=True)):
            arguments = [mask, self._clock, self._schedule, sigma, substream, self._draws, noise]
            wp.launch(_noise, noise.shape, arguments, device=self._device)
        self._disturbances.add_noise(*self._noise)
