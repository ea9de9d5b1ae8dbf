"""Plays the axes together: as drawn machines, and as the worst machine within the expected values."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from simshift.analysis.audit.axes import Axis
from simshift.analysis.audit.failures import Failures
from simshift.formats.grid import Condition
from simshift.spec.shift import ShiftSpec

_SIDES = ("uphill", "downhill")


def drawn_shifts(axes: Sequence[Axis], ends: Mapping[str, float]) -> list[ShiftSpec]:
    """Return shifts that draw each quantity between its nominal value and the given end of each of its axes."""
    order = list(dict.fromkeys(axis.quantity for axis in axes))
    shifts = []
    for _, group in groupby(sorted(axes, key=lambda axis: order.index(axis.quantity)), lambda axis: axis.quantity):
        first, *others = group
        # Both slopes are shown as positive angles, so the second is negative in the terms of the first.
        values = [
            first.nominal,
            ends[first.name],
            *(ends[axis.name] * (-1 if axis.name in _SIDES else 1) for axis in others),
        ]
        shifts += first.drawn(min(values), max(values))
    return shifts


def drawn_machines(axes: Sequence[Axis], failures: Failures, seeds: Sequence[int]) -> dict[str, Any]:
    """Play episodes in which every quantity is drawn within its expected values."""
    shifts = drawn_shifts(axes, {axis.name: axis.expected for axis in axes})
    condition = Condition.model_construct(name="drawn_machines", shifts=shifts)
    failures.play([condition], seeds)
    return failures.summary(condition)


def _together(name: str, axes: Sequence[Axis]) -> Condition:
    shifts = [shift for axis in axes for shift in axis.fixed(axis.expected)]
    return Condition.model_construct(name=name, shifts=shifts, point={axis.name: axis.expected for axis in axes})


def worst_combination(
    ranked: Sequence[Axis], failures: Failures, seeds: Sequence[int], fresh_seeds: Sequence[int]
) -> dict[str, Any]:
    """Put every quantity at an expected value, on its worse side. If that fails, find the few axes that suffice.

    The search picks the worst of several noisy results, so what it reports is played again with `fresh_seeds`.
    """

    def harm(axes: Sequence[Axis]) -> tuple[int, float]:
        condition = _together("+".join(axis.name for axis in axes), axes)
        failures.play([condition], seeds)
        summary = failures.summary(condition)
        return summary["failed"], -failures.study.metric.sign * summary["score"]

    def rescored(name: str, axes: Sequence[Axis]) -> dict[str, Any]:
        condition = _together(f"{name} of {failures.name}", axes)
        failures.play([condition], fresh_seeds)
        return {"axes": [axis.name for axis in axes], **failures.summary(condition)}

    worst = list({axis.quantity: axis for axis in reversed(ranked)}.values())
    worst.sort(key=ranked.index)
    for other in (axis for axis in ranked if axis not in worst):
        swapped = sorted([other, *(axis for axis in worst if axis.quantity != other.quantity)], key=ranked.index)
        worst = max(worst, swapped, key=harm)
    result = {"worst": rescored("worst combination", worst)}
    if 2 * harm(worst)[0] >= len(seeds):
        # Bisect for the fewest axes, taken from the top of the ranking, with which half of the episodes fail.
        holds, fails = 0, len(worst)
        while fails - holds > 1:
            middle = (holds + fails) // 2
            holds, fails = (holds, middle) if 2 * harm(worst[:middle])[0] >= len(seeds) else (middle, fails)
        if 1 < fails < len(worst):
            result["fewest"] = rescored("smallest combination", worst[:fails])
    return result
