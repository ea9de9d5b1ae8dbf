"""The limits on users' input, far above real use. Past them comes a quick refusal instead of a stall."""

from simshift.spec.errors import ShiftError

MOST_FILE_BYTES = 16 * 2**20
MOST_POLICY_BYTES = 2**30
MOST_NESTING = 50
# After aliases are expanded.
MOST_VALUES = 2_000_000
MOST_SHIFTS = 2_000
MOST_CONDITIONS = 100_000
# In one study, whose results are held in memory.
MOST_EPISODES = 20_000_000
# In control steps. Histories are kept for every world.
MOST_DELAY = 10_000


def check_count(what: str, count: int, most: int) -> None:
    """Refuse more than `most` of something."""
    if count > most:
        raise ShiftError(f"{count:,} {what} are more than the limit of {most:,}; use fewer, or split them up")


def check_memory(what: str, needed: float, remedy: str) -> None:
    """Refuse to build what needs more bytes than this process can get."""
    # Asking costs more than it saves on what is small.
    if needed > 2**26 and needed > (free := _available_bytes()):
        raise ShiftError(f"{what} need about {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free; {remedy}")


def _available_bytes() -> float:
    from contextlib import suppress
    from pathlib import Path

    import psutil

    process, room = psutil.Process(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(cap - process.memory_info().vms)
    # A container's own limit.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            room.append(int(Path("/sys/fs/cgroup", name).read_text()) - process.memory_info().rss)
    return float(min(room))
