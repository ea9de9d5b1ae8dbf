"""The clock, its schedules and its random streams on the device."""

import warp as wp

from simshift.engine import streams
from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule

_GOLDEN, _FIRST, _SECOND = (wp.constant(wp.uint64(int(word))) for word in streams.MIXING_WORDS)
_NONE, _CONSTANT, _STEP, _LINEAR, _SINE = (wp.constant(code) for code in range(5))
_TYPES = {"constant": _CONSTANT, "step": _STEP, "linear": _LINEAR, "sine": _SINE}
ZERO, HALF, ONE, TWO = (wp.constant(wp.float64(number)) for number in (0, 0.5, 1, 2))
# Written out, since Warp takes a plain float for a single-precision one.
TURN, ROOT_TWO = wp.constant(wp.float64(6.283185307179586)), wp.constant(wp.float64(2**0.5))
_UNIT = wp.constant(wp.float64(2.0**-52))


@wp.struct
class DeviceClock:
    seeds: wp.array[wp.uint64]
    entropy: wp.array[wp.uint64]
    episodes: wp.array[wp.int64]
    steps: wp.array[wp.int64]
    total_steps: wp.array[wp.int64]
    running: wp.array[wp.bool]


@wp.struct
class DeviceSchedule:
    type: wp.int32
    on_training_clock: wp.bool
    start: wp.float64
    end: wp.float64
    t0: wp.float64
    t1: wp.float64
    duration: wp.float64
    period: wp.float64


@wp.struct
class DeviceStream:
    root: wp.uint64
    takes_entropy: wp.bool


def device_schedule(schedule: Schedule | None) -> DeviceSchedule:
    """Copy a schedule. Without one, the multiplier is always 1."""
    copy = DeviceSchedule()
    copy.type = _NONE if schedule is None else _TYPES[schedule.type]
    if schedule is not None:
        copy.on_training_clock, copy.duration = schedule.clock == "training", max(schedule.t1 - schedule.t0, 1e-8)
        for name in ("start", "end", "t0", "t1", "period"):
            setattr(copy, name, getattr(schedule, name))
    return copy


def device_stream(shift: Shift) -> DeviceStream:
    """Return what keys a shift's random numbers."""
    stream = DeviceStream()
    stream.root, stream.takes_entropy = streams.root_key(shift.seed, shift.stream), shift.seed is None
    return stream


@wp.func
def chain(key: wp.uint64, word: wp.uint64) -> wp.uint64:
    z = key + word * _GOLDEN + _GOLDEN
    z = (z ^ (z >> wp.uint64(30))) * _FIRST
    z = (z ^ (z >> wp.uint64(27))) * _SECOND
    return z ^ (z >> wp.uint64(31))


@wp.func
def to_unit_interval(key: wp.uint64) -> wp.float64:
    return (wp.float64(key >> wp.uint64(12)) + HALF) * _UNIT


@wp.func
def uniform(key: wp.uint64, position: wp.int32, lane: wp.int32) -> wp.float64:
    return to_unit_interval(chain(key, wp.uint64(position) + (wp.uint64(lane) << wp.uint64(32))))


@wp.func
def normal_quantile(u: wp.float64) -> wp.float64:
    return -ROOT_TWO * wp.erfcinv(TWO * u)


@wp.func
def stream_key(clock: DeviceClock, stream: DeviceStream, world: wp.int32, episode: wp.int64) -> wp.uint64:
    root = stream.root
    if stream.takes_entropy:
        root = root ^ clock.entropy[world]
    return chain(chain(root, clock.seeds[world]), wp.uint64(episode))


@wp.func
def schedule_at(schedule: DeviceSchedule, episode_step: wp.int64, training_step: wp.int64) -> wp.float64:
    t = wp.float64(wp.where(schedule.on_training_clock, training_step, episode_step))
    if schedule.type == _NONE:
        return ONE
    if schedule.type == _CONSTANT:
        return schedule.start
    if schedule.type == _STEP:
        return wp.where(t < schedule.t1, schedule.start, schedule.end)
    share = wp.clamp((t - schedule.t0) / schedule.duration, ZERO, ONE)
    if schedule.type == _SINE:
        share = (ONE + wp.sin(TURN * t / schedule.period)) / TWO
    return schedule.start + (schedule.end - schedule.start) * share


@wp.func
def multiplier(clock: DeviceClock, schedule: DeviceSchedule, world: wp.int32) -> wp.float64:
    return schedule_at(schedule, clock.steps[world], clock.total_steps[world])


@wp.kernel(enable_backward=False)
def start_episodes(mask: wp.array[wp.bool], clock: DeviceClock) -> None:
    world = wp.tid()
    if mask[world]:
        clock.episodes[world] = clock.episodes[world] + wp.int64(1)
        clock.steps[world] = wp.int64(0)
        clock.running[world] = True


@wp.kernel(enable_backward=False)
def select_running(
    mask: wp.array[wp.bool], clock: DeviceClock, running: wp.array[wp.bool], moved: wp.array[wp.bool]
) -> None:
    world = wp.tid()
    running[world] = mask[world] and clock.running[world]
    moved[world] = False


@wp.kernel(enable_backward=False)
def tick(mask: wp.array[wp.bool], clock: DeviceClock) -> None:
    world = wp.tid()
    if mask[world]:
        clock.steps[world] = clock.steps[world] + wp.int64(1)
        clock.total_steps[world] = clock.total_steps[world] + wp.int64(1)
