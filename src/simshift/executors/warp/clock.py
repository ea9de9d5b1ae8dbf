"""The clock, the schedules and the random streams on the device."""

import warp as wp

from simshift.core.streams import root_key
from simshift.executors.warp.library import episode_key, schedule_multiplier
from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule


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
    on_training_clock: wp.bool
    kind: wp.int32
    start: wp.float64
    end: wp.float64
    t0: wp.float64
    t1: wp.float64
    period: wp.float64


@wp.struct
class DeviceStream:
    root: wp.uint64
    takes_entropy: wp.bool


def device_schedule(schedule: Schedule | None) -> DeviceSchedule:
    """Copy a schedule for the kernels. Without a schedule, the multiplier is always 1."""
    schedule, copy = schedule or Schedule(start=1.0), DeviceSchedule()
    copy.on_training_clock = schedule.clock == "training"
    copy.kind, copy.start, copy.end, copy.t0, copy.t1, copy.period = schedule.formula_arguments
    return copy


def device_stream(shift: Shift) -> DeviceStream:
    """Return what the kernels need to compute a shift's keys."""
    stream = DeviceStream()
    stream.root, stream.takes_entropy = root_key(shift.seed, shift.stream), shift.seed is None
    return stream


@wp.func
def stream_key(clock: DeviceClock, stream: DeviceStream, world: wp.int32, episode: wp.int64) -> wp.uint64:
    entropy = wp.where(stream.takes_entropy, clock.entropy[world], wp.uint64(0))
    return episode_key(stream.root, entropy, clock.seeds[world], wp.uint64(episode))


@wp.func
def schedule_at(schedule: DeviceSchedule, episode_step: wp.int64, training_step: wp.int64) -> wp.float64:
    t = wp.float64(wp.where(schedule.on_training_clock, training_step, episode_step))
    return schedule_multiplier(
        t, schedule.kind, schedule.start, schedule.end, schedule.t0, schedule.t1, schedule.period
    )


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
    mask: wp.array[wp.bool],
    clock: DeviceClock,
    running: wp.array[wp.bool],
    have_stepped: wp.array[wp.bool],
    changed: wp.array[wp.bool],
) -> None:
    world = wp.tid()
    running[world] = mask[world] and clock.running[world]
    have_stepped[world] = running[world] and clock.steps[world] > wp.int64(0)
    changed[world] = False


@wp.kernel(enable_backward=False)
def tick(mask: wp.array[wp.bool], clock: DeviceClock) -> None:
    world = wp.tid()
    if mask[world]:
        clock.steps[world] = clock.steps[world] + wp.int64(1)
        clock.total_steps[world] = clock.total_steps[world] + wp.int64(1)
