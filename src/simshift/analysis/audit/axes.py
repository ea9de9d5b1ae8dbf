"""`Axis`: one way in which a real machine differs, with its unit and the value that real machines reach."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simshift.analysis.units import Unit
from simshift.formats.grid import Condition
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec


@dataclass(frozen=True)
class Axis:
    """The values on one side of the nominal value of one quantity. All numbers are in SI units.

    Attributes:
        phrase: Names a value in a sentence, such as "{} of delay".
        expected: The worst value that real machines are expected to have.
        far: The end of the search.
        fixed: Returns the shifts that give a value.
        drawn: Returns the shifts that draw between two values.
        quantity: Two axes with the same quantity are its two sides, and cannot be combined.
        resolution: Values that are closer together than this act alike.
        is_factor: Whether distances are measured in ratios, so that a quarter is twice as far as a half.
        can_widen: Whether `drawn` covers more when it gets a larger value. Users' own ranges would move instead.
        companions: Shifts that give other quantities their nominal values, to put before and after this axis's own.
            Conditions that differ only in numbers share a batch, which is much faster.
    """

    name: str
    title: str
    phrase: str
    unit: Unit
    nominal: float
    expected: float
    far: float
    fixed: Callable[[float], list[ShiftSpec]]
    drawn: Callable[[float, float], list[ShiftSpec]]
    quantity: str
    resolution: float = 0.0
    is_factor: bool = False
    can_widen: bool = True
    companions: tuple[Sequence[ShiftSpec], Sequence[ShiftSpec]] = ((), ())

    def distance(self, value: float) -> float:
        """Return how far a value is from the nominal one, as a multiple of the expected value's distance."""
        if self.is_factor:
            return math.log(value / self.nominal) / math.log(self.expected / self.nominal) if value > 0 else math.inf
        return (value - self.nominal) / (self.expected - self.nominal)

    def at(self, distance: float) -> float:
        """Return a round value at about this distance, within the search."""
        if distance >= self.distance(self.far):
            return self.far
        value = self.nominal + distance * (self.expected - self.nominal)
        if self.is_factor:
            value = self.nominal * (self.expected / self.nominal) ** distance
        if self.resolution:
            return float(f"{round(value / self.resolution) * self.resolution:.9g}")
        return self.unit.rounded(value)

    def condition(self, value: float) -> Condition:
        """Return the condition at a value."""
        name = f"{self.name}_{value * self.unit.factor:.6g}"
        shifts = [*self.companions[0], *self.fixed(value), *self.companions[1]]
        return Condition.model_construct(name=name, axis=self.name, severity=value, shifts=shifts)

    def read(self, given: Any) -> float:
        """Parse a user's value, and check that it lies within the search."""
        value = self.unit.read(given)
        if not (math.isfinite(value) and 0 < self.distance(value) <= self.distance(self.far) * (1 + 1e-9)):
            hint = f" A number without a unit is not in {self.unit.name}." * (self.unit.factor != 1)
            raise ShiftError(
                f"{self.unit.show(value)} is outside this axis, which goes from {self.unit.show(self.nominal)} "
                f"(nominal) to {self.unit.show(self.far)}.{hint}"
            )
        return self.whole(value)

    def whole(self, value: float) -> float:
        """Round away from the nominal value, to the resolution."""
        steps = math.ceil(value / self.resolution - 1e-9) if self.resolution else 0
        return float(f"{steps * self.resolution:.9g}") if steps else value

    def expecting(self, value: float) -> "Axis":
        """Return the axis with another expected value."""
        return replace(self, expected=value)

    def to_dict(self) -> dict[str, Any]:
        """Return the description that the results store."""
        keys = ("name", "title", "phrase", "nominal", "expected", "far")
        return {key: getattr(self, key) for key in keys} | {"unit": self.unit.name, "factor": self.unit.factor}


def sharing_batches(axes: dict[str, Axis], quantities: Sequence[str]) -> dict[str, Axis]:
    """Give the axes of these quantities the same list of shifts."""
    nominal = {axis.quantity: axis.fixed(axis.nominal) for axis in axes.values() if axis.quantity in quantities}
    order, shared = list(nominal), {}
    for name, axis in axes.items():
        if axis.quantity in nominal:
            at = order.index(axis.quantity)
            before, after = (
                [shift for own in part for shift in nominal[own]] for part in (order[:at], order[at + 1 :])
            )
            shared[name] = replace(axis, companions=(before, after))
    return axes | shared
