"""Limits on the size of users' input, far above real use. Larger input raises an error instead of hanging."""

from simshift.spec.errors import ShiftError

MOST_FILE_BYTES = 16 * 2**20
MOST_POLICY_BYTES = 2**30
MOST_LOG_BYTES = 256 * 2**20
MOST_LOG_COLUMNS = 5_000
# The numbers that one fit looks for. Each costs a replay of the logs in every iteration.
MOST_UNKNOWNS = 300
MOST_NESTING = 50
# The values in one file, counted after YAML aliases are expanded.
MOST_VALUES = 2_000_000
MOST_SHIFTS = 2_000
MOST_CONDITIONS = 100_000
# The episodes in one study. Its results are held in memory.
MOST_EPISODES = 20_000_000
# The longest delay, in control steps. A history of this length is kept for every world.
MOST_DELAY = 10_000


def check_count(what: str, count: int, most: int) -> None:
    """Raise `ShiftError` if `count` is above `most`."""
    if count > most:
        raise ShiftError(f"{count:,} {what} are more than the limit of {most:,}; use fewer, or split them up")


def check_memory(what: str, needed: float, remedy: str) -> None:
    """Raise `ShiftError` if this process cannot get `needed` bytes of memory."""
    # Reading the free memory takes time, so small requests are not checked.
    if needed > 2**26 and needed > (free := _available_bytes()):
        raise ShiftError(f"{what} need about {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free; {remedy}")


def _available_bytes() -> float:
    from contextlib import suppress
    from pathlib import Path

    import psutil

    process, room = psutil.Process(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(cap - process.memory_info().vms)
    # A container may have its own memory limit.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            room.append(int(Path("/sys/fs/cgroup", name).read_text()) - process.memory_info().rss)
    return float(min(room))
