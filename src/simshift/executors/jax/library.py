"""Translates the formulas of `core` for JAX. They need 64 bits, so call them inside `jax.enable_x64`."""

from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import ndtri

from simshift.core import formulas, streams
from simshift.core.namespace import COMMON_FUNCTIONS, ArrayLibrary


def _count_at_most(values: Any, count: int, limit: Any) -> Any:
    return (values[:count] <= limit[..., None]).sum(axis=-1, dtype=jnp.int32)


_xp = SimpleNamespace(
    **{name: getattr(jnp, name) for name in (*COMMON_FUNCTIONS, "clip", "maximum", "minimum")},
    to_float=lambda value: jnp.asarray(value, dtype=jnp.float64),
    to_index=lambda value: jnp.asarray(value, dtype=jnp.int32),
    normal_quantile=ndtri,
    size=len,
    count_at_most=_count_at_most,
)

translate = ArrayLibrary(_xp, lambda constant: constant, lambda function: function).translate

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
