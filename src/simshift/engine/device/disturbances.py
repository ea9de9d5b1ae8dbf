"""Pushes, kicks and state noise on the device."""

import warp as wp

from simshift.adapters.device.adapter import DeviceAdapter
from simshift.engine.device import clock as on
from simshift.engine.device.clock import HALF, ONE, TURN, ZERO, DeviceClock, DeviceSchedule, DeviceStream
from simshift.engine.device.mirror import Mirror
from simshift.engine.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.streams import SEQUENCES

_GIVEN, _RANDOM_XY, _RANDOM_X = (wp.constant(code) for code in range(3))
_DIRECTIONS = {"random_xy": _RANDOM_XY, "random_x": _RANDOM_X}


@wp.struct
class Rhythm:
    interval: wp.int64
    duration: wp.int64
    size: wp.float64
    direction: wp.int32
    given_direction: wp.vec3d


@wp.kernel(enable_backward=False)
def _draw_whole(
    mask: wp.array[wp.bool], clock: DeviceClock, stream: DeviceStream, count: wp.float64, draws: wp.array[wp.float64]
) -> None:
    world = wp.tid()
    if mask[world]:
        draws[world] = wp.floor(on.uniform(on.stream_key(clock, stream, world, clock.episodes[world]), 0, 0) * count)


@wp.kernel(enable_backward=False)
def _release(mask: wp.array[wp.bool], vectors: wp.array[wp.vec3d]) -> None:
    if mask[wp.tid()]:
        vectors[wp.tid()] = wp.vec3d(ZERO)


@wp.kernel(enable_backward=False)
def _due(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    stream: DeviceStream,
    schedule: DeviceSchedule,
    rhythm: Rhythm,
    draws: wp.array[wp.float64],
    vectors: wp.array[wp.vec3d],
) -> None:
    world = wp.tid()
    if not mask[world]:
        return
    vectors[world] = wp.vec3d(ZERO)
    since = clock.steps[world] - wp.int64(draws[world])
    if since < wp.int64(0) or since % rhythm.interval >= rhythm.duration:
        return
    key = on.stream_key(clock, stream, world, clock.episodes[world])
    u = on.uniform(on.chain(key, wp.uint64(since // rhythm.interval)), 0, 1)
    direction = rhythm.given_direction
    if rhythm.direction == _RANDOM_XY:
        direction = wp.vec3d(wp.cos(TURN * u), wp.sin(TURN * u), ZERO)
    elif rhythm.direction == _RANDOM_X:
        direction = wp.vec3d(wp.where(u < HALF, -ONE, ONE), ZERO, ZERO)
    vectors[world] = direction * (rhythm.size * on.multiplier(clock, schedule, world))


@wp.kernel(enable_backward=False)
def _noise(
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    schedule: DeviceSchedule,
    sigma: wp.float64,
    lane: wp.int32,
    sequences: wp.array[wp.float64],
    noise: wp.array2d[wp.float64],
) -> None:
    world, position = wp.tid()
    noise[world, position] = ZERO
    if mask[world] and clock.steps[world] > wp.int64(0):
        key = on.chain(on.chain(wp.uint64(sequences[world]), wp.uint64(0)), wp.uint64(clock.steps[world]))
        strength = wp.abs(on.multiplier(clock, schedule, world))
        noise[world, position] = on.normal_quantile(on.uniform(key, position, lane)) * (sigma * strength)


class _DeviceDisturbance:
    """A shift whose draw is a whole number below `count`."""

    def __init__(
        self, active: PushShift | KickShift | StateNoiseShift, adapter: DeviceAdapter, mirror: Mirror, count: int
    ) -> None:
        self._clock, self._device, self._count = mirror.clock, mirror.device, float(count)
        self._disturbances, self._draws = adapter.disturbances, mirror.add(active, "draws")
        self._stream, self._schedule = on.device_stream(active.shift), on.device_schedule(active.shift.schedule)

    def begin(self, mask: wp.array) -> None:
        """Draw for the episodes that begin."""
        arguments = [mask, self._clock, self._stream, self._count, self._draws]
        wp.launch(_draw_whole, len(self._draws), arguments, device=self._device)


class _Rhythmic(_DeviceDisturbance):
    _vectors: wp.array

    def __init__(
        self, active: PushShift | KickShift, adapter: DeviceAdapter, mirror: Mirror, duration: int, size: float
    ) -> None:
        super().__init__(active, adapter, mirror, active.rhythm.interval)
        rhythm = self._rhythm = Rhythm()
        rhythm.interval, rhythm.duration, rhythm.size = active.rhythm.interval, duration, size
        rhythm.direction = _DIRECTIONS.get(str(active.rhythm.direction), _GIVEN)
        rhythm.given_direction = wp.vec3d(*active.axes[0])

    def apply(self, mask: wp.array) -> None:
        """Work out the vectors that are due in the coming step."""
        arguments = [mask, self._clock, self._stream, self._schedule, self._rhythm, self._draws, self._vectors]
        wp.launch(_due, len(self._draws), arguments, device=self._device)


class DevicePush(_Rhythmic):
    """Keeps the adapter's array of this push's forces up to date."""

    def __init__(self, active: PushShift, adapter: DeviceAdapter, mirror: Mirror) -> None:
        super().__init__(active, adapter, mirror, active.params.duration, active.params.force)
        vectors = adapter.disturbances.push_vectors(active.source, active.bodies.handle)
        self._vectors = mirror.add(active, "forces", array=vectors)

    def begin(self, mask: wp.array) -> None:
        super().begin(mask)
        wp.launch(_release, len(self._draws), [mask, self._vectors], device=self._device)


class DeviceKick(_Rhythmic):
    """Adds the kicks that are due to the adapter's pending changes."""

    def __init__(self, active: KickShift, adapter: DeviceAdapter, mirror: Mirror) -> None:
        super().__init__(active, adapter, mirror, 1, active.params.velocity)
        self._vectors = wp.zeros(adapter.num_worlds, dtype=wp.vec3d, device=self._device)
        self._kicked = adapter.disturbances.upload_kicked(active.bodies.handle)

    def apply(self, mask: wp.array) -> None:
        self._vectors.zero_()
        super().apply(mask)
        self._disturbances.add_kicks(self._kicked, self._vectors)


class DeviceNoise(_DeviceDisturbance):
    """Adds the noise that follows the last step to the adapter's pending changes."""

    def __init__(self, active: StateNoiseShift, adapter: DeviceAdapter, mirror: Mirror) -> None:
        super().__init__(active, adapter, mirror, SEQUENCES)
        self._sigmas = active.sigmas
        self._noise = [
            wp.zeros((adapter.num_worlds, size if sigma else 0), dtype=wp.float64, device=self._device)
            for size, sigma in zip(adapter.disturbances.sizes, self._sigmas, strict=True)
        ]

    def apply(self, mask: wp.array) -> None:
        """Draw the noise."""
        for lane, (sigma, noise) in enumerate(zip(self._sigmas, self._noise, strict=True)):
            arguments = [mask, self._clock, self._schedule, sigma, lane, self._draws, noise]
            wp.launch(_noise, noise.shape, arguments, device=self._device)
        self._disturbances.add_noise(*self._noise)
