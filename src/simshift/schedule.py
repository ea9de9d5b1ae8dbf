"""Schedules as plain functions."""

from collections.abc import Callable, Mapping
from typing import Any

from simshift.spec.schedule import Schedule

__all__ = ["make_schedule"]


def make_schedule(schedule: Mapping[str, Any] | None) -> Callable[[float], float]:
    """Return the multiplier as a function of the step. Without a schedule, the multiplier is always 1."""
    parsed = Schedule.parse({"start": 1.0} if schedule is None else schedule, "schedule")
    return lambda step: float(parsed(step))
