"""The physically valid values of a selection, as margins that are linear in those values."""

from dataclasses import dataclass

import numpy as np

from simshift.backends.selection import Selection
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError

# A flat plate is exactly at the limit of the triangle inequality. Rounding must not make it invalid.
TRIANGLE_TOLERANCE = 1e-9


def triangle_margins(moments: Floats) -> Floats:
    """Return by how much each moment of inertia (last axis) is below the sum of the other two."""
    return (1 + TRIANGLE_TOLERANCE) * moments.sum(axis=-1, keepdims=True) - 2 * moments


def within_triangle(moments: Floats, nominal: Floats) -> Floats:
    """Move moments of inertia (last axis) towards the nominal ones, just until the triangle inequality holds."""
    margin, nominal_margin = (values.sum(axis=-1, keepdims=True) - 2 * values for values in (moments, nominal))
    # Stay slightly inside the limit, because a model compiler allows no tolerance.
    nominal_margin = np.maximum(nominal_margin, 0.0) * (1 - TRIANGLE_TOLERANCE)
    share = np.divide(nominal_margin, nominal_margin - margin, out=np.ones_like(margin), where=margin < 0).min(
        axis=-1, keepdims=True
    )
    return np.where(share < 1, nominal + (moments - nominal) * share, moments)


@dataclass(frozen=True, eq=False)
class Limits:
    """Bounds on the values of `selection`. `low` and `high` broadcast against (worlds, entities, components)."""

    selection: Selection
    low: Floats
    high: Floats
    # Whether to also check the triangle inequality, for the parameters that it applies to.
    triangle: bool = True

    @classmethod
    def of(cls, selection: Selection) -> "Limits":
        """Return the vocabulary's bounds, widened to include the nominal values so that those are always valid."""
        parameter = selection.parameter
        low, high = (
            np.broadcast_to(bound, parameter.width)[selection.components]
            for bound in (parameter.domain.low, parameter.domain.high)
        )
        return cls(selection, np.minimum(low, selection.nominal), np.maximum(high, selection.nominal))

    def margins(self, values: Floats) -> Floats:
        """Return (constraints, worlds, entities, components) margins. They are all at least 0 for valid `values`."""
        values, low, high = np.broadcast_arrays(values, self.low, self.high)
        margins = [values - low, high - values]
        if self.triangle and self.selection.parameter.domain.triangle:
            moments = np.broadcast_to(self.selection.nominal_rows, (*values.shape[:2], 3)).copy()
            moments[..., self.selection.components] = values
            margins += [np.broadcast_to(side, values.shape) for side in np.split(triangle_margins(moments), 3, -1)]
        return np.stack(margins)

    def check(self, values: Floats, cause: str) -> None:
        """Raise `ShiftError` unless `values` are valid. `cause` says where they came from."""
        with np.errstate(invalid="ignore"):
            invalid = ~(self.margins(values) >= 0).all(axis=0) | ~np.isfinite(values)
        if not invalid.any():
            return
        selection, parameter = self.selection, self.selection.parameter
        cell = tuple(np.argwhere(invalid)[0])
        value, nominal = (np.broadcast_to(array, invalid.shape)[cell] for array in (values, selection.nominal))
        what = parameter.name
        if parameter.components:
            what += f".{parameter.components[selection.components[cell[2]]]}"
        if parameter.kind != "world":
            what += f" of {selection.names[cell[1]]!r}"
        rule = parameter.domain.rule if np.isfinite(value) else "finite"
        raise ShiftError(f"{cause} takes {what} from {nominal:.6g} to {value:.6g}, but it must be {rule}")
