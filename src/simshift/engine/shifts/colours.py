"""The colour modes: `hue`, `tint` and `swap`."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.backends.protocols import Backend
from simshift.backends.selection import ValueRange, Write
from simshift.core.arrays import Floats, Ints
from simshift.core.formulas import interpolate
from simshift.engine.arrays import ShiftState
from simshift.engine.clock import Clock
from simshift.engine.shifts.writing import WritingShift
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, listing, unknown
from simshift.spec.params import Hue, Recolour, Swap, Tint
from simshift.spec.schedule import extremes_of

_OPAQUE_ALPHA = 0.9
# Colours are stored in single precision, so smaller differences do not count.
_COLOUR_TOLERANCE = 1e-6


class ColourShift(WritingShift):
    """Recolours geoms, starting from the colour that they show. The draw is `degrees`, or 1 for a swap."""

    def __init__(self, shift: Shift, backend: Backend) -> None:
        params = self._params = shift.params
        assert isinstance(params, Recolour | Swap)
        index = [params.geom_a, params.geom_b] if isinstance(params, Swap) else _picked_geoms(params, backend)
        selection = backend.select("geom_rgba", index, None if isinstance(params, Swap) else [0, 1, 2])
        super().__init__(shift, selection)
        if isinstance(params, Swap) and selection.shape[0] != 2:
            raise ShiftError(f"params: geom_a and geom_b must be two geoms, got {listing(selection.names)}")
        self._declared = 1.0 if isinstance(params, Swap) else params.degrees
        self._colours = backend.diagnostics.shown_colours(selection)[..., selection.components]
        self._hsv = np.array([colorsys.rgb_to_hsv(*colour[:3]) for colour in self._colours])
        whole_turns = isinstance(params, Hue) and params.degrees % 360 == 0
        change = self._recoloured(np.array([[[self._declared]]]), np.ones((1, 1, 1))) - self._colours
        if np.abs(change[..., :3]).max() < _COLOUR_TOLERANCE and not whole_turns and any(extremes_of(self.schedule)):
            remedy = "grey has no hue, so use 'tint'" if isinstance(params, Hue) else "choose other geoms or colours"
            raise ShiftError(f"this leaves the colour of {listing(selection.names)} as it is; {remedy}")
        self.warn_if_never_on()

    def draw(self, state: ShiftState, clock: Clock, worlds: Ints) -> Floats:
        return np.array(self._declared)

    def values(self, state: ShiftState, worlds: Ints, earlier: Mapping[WritingShift, Write]) -> Floats:
        return self._values(state.draws[worlds], state.multipliers[worlds], worlds)

    def value_range(self) -> ValueRange:
        extremes = np.array(extremes_of(self.schedule))
        count = len(extremes)
        values = self._values(np.full(count, self._declared), extremes, np.zeros(count, dtype=np.intp))
        return ValueRange(self.selection, values.min(axis=0), values.max(axis=0))

    def _values(self, draws: Floats, multipliers: Floats, worlds: Ints) -> Floats:
        colours = self._recoloured(draws[:, None, None], multipliers[:, None, None]).clip(0.0, None)
        unchanged = (np.abs(colours - self._colours) < _COLOUR_TOLERANCE).all(axis=-1, keepdims=True)
        return np.where(unchanged, self.selection.nominal_in(worlds), colours)

    def _recoloured(self, draws: Floats, multipliers: Floats) -> Floats:
        if isinstance(self._params, Hue):
            hue, saturation, value = np.split(self._hsv, 3, axis=-1)
            return _rgb(hue + draws * multipliers / 360, saturation, value)
        if isinstance(self._params, Tint):
            goal = _rgb(draws / 360, self._params.saturation, self._params.value)
            return interpolate(self._colours, goal, multipliers)
        return self._colours + (self._colours[::-1] - self._colours) * draws * multipliers


def _rgb(hue: Floats, saturation: Floats | float, value: Floats | float) -> Floats:
    """Turn (..., 1) HSV arrays into (..., 3) colours."""
    sector = (np.array([5.0, 3.0, 1.0]) + 6 * hue) % 6
    return value * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1))


def _picked_geoms(params: Recolour, backend: Backend) -> Any:
    if params.geom_prefix is None:
        return params.geom if params.geoms is None else params.geoms
    given = params.geom_prefix if isinstance(params.geom_prefix, list) else [params.geom_prefix]
    everything = backend.select("geom_rgba", "all")
    opaque = backend.diagnostics.shown_colours(everything)[:, 3] > _OPAQUE_ALPHA
    names = [name for name, is_opaque in zip(everything.names, opaque, strict=True) if is_opaque]
    for prefix in map(str, given):
        if not any(name.startswith(prefix) for name in names):
            raise ShiftError(f"params.geom_prefix: no opaque geom has this prefix; {unknown('geom', prefix, names)}")
    return [name for name in names if name.startswith(tuple(map(str, given)))]
