"""The units in which an audit shows and reads values."""

import re
from typing import Any, NamedTuple

from simshift.spec.errors import ShiftError

_QUANTITY = re.compile(r"(?P<number>[+-]?[\d.]+(?:e[+-]?\d+)?)\s*(?P<unit>.*)", re.IGNORECASE)


class Unit(NamedTuple):
    """The unit in which an axis is shown. `factor` converts from SI units, and `si` names those."""

    name: str
    factor: float = 1.0
    si: str = ""

    def show(self, value: float) -> str:
        """Write a value with the unit."""
        return f"{self.number(value)}{' ' * (self.name not in ('%', '°', '×', ''))}{self.name}"

    def number(self, value: float) -> str:
        """Write a value without the unit, to three significant digits."""
        return f"{float(f'{value * self.factor:.3g}'):g}"

    def rounded(self, value: float) -> float:
        """Round to two significant digits in this unit, or to a whole number if that is finer."""
        shown = value * self.factor
        return (round(shown) if abs(shown) >= 100 else float(f"{shown:.2g}")) / self.factor

    def read(self, given: Any) -> float:
        """Parse a number in SI units, or a number followed by this unit."""
        match = _QUANTITY.fullmatch(str(given).strip())
        unit = match and match["unit"].replace("deg", "°").replace("x", "×").replace(" ", "")
        try:
            if match and unit in ("", self.si, self.name.replace(" ", "")):
                return float(match["number"]) / (1.0 if unit in ("", self.si) else self.factor)
        except ValueError:
            pass
        raise ShiftError(f"expected a number such as 2{self.name.replace('°', 'deg').replace('×', 'x')}, got {given!r}")
