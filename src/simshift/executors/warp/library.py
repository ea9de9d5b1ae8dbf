"""Translates the formulas of `core` into Warp functions, which the kernels of this package call."""

from types import ModuleType
from typing import Any

import numpy as np
import warp as wp

from simshift.core import formulas, streams
from simshift.core.namespace import COMMON_FUNCTIONS, ArrayLibrary

_TYPES: dict[type, Any] = {float: wp.float64, np.int64: wp.int64, np.uint64: wp.uint64}
_MINUS_ROOT_TWO, _TWO = wp.constant(wp.float64(-(2**0.5))), wp.constant(wp.float64(2.0))


@wp.func
def normal_quantile(u: wp.float64) -> wp.float64:
    return _MINUS_ROOT_TWO * wp.erfcinv(_TWO * u)


@wp.func
def _to_float(value: wp.uint64) -> wp.float64:
    return wp.float64(value)


@wp.func
def _to_index(value: wp.float64) -> wp.int32:
    return wp.int32(value)


@wp.func
def _size(values: wp.array[wp.float64]) -> wp.int32:
    return values.shape[0]


@wp.func
def _count_at_most(values: wp.array[wp.float64], count: wp.int32, limit: wp.float64) -> wp.int32:
    found = wp.int32(0)
    while found < count and values[found] <= limit:
        found += 1
    return found


# Warp resolves `xp.name` at compile time only if `xp` is a module.
_xp = ModuleType("xp")
vars(_xp).update(
    {name: getattr(wp, name) for name in COMMON_FUNCTIONS},
    clip=wp.clamp,
    maximum=wp.max,
    minimum=wp.min,
    to_float=_to_float,
    to_index=_to_index,
    normal_quantile=normal_quantile,
    size=_size,
    count_at_most=_count_at_most,
)


def _constant(value: Any) -> Any:
    return wp.constant(_TYPES[type(value)](np.asarray(value).item()))


translate = ArrayLibrary(_xp, _constant, wp.func).translate

derive_key = translate(streams.derive_key)
episode_key = translate(streams.episode_key)
sequence_key = translate(streams.sequence_key)
to_unit_interval = translate(streams.to_unit_interval)
uniform_at = translate(streams.uniform_at)
whole_number_below = translate(streams.whole_number_below)
apply_operation = translate(formulas.apply_operation)
disturbance_direction = translate(formulas.disturbance_direction)
disturbance_number = translate(formulas.disturbance_number)
interpolate = translate(formulas.interpolate)
is_disturbed = translate(formulas.is_disturbed)
is_draw_due = translate(formulas.is_draw_due)
noise_deviation = translate(formulas.noise_deviation)
schedule_multiplier = translate(formulas.schedule_multiplier)
scheduled_drawn_value = translate(formulas.scheduled_drawn_value)
scheduled_fixed_value = translate(formulas.scheduled_fixed_value)
