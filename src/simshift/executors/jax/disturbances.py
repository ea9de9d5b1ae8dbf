"""Pushes, kicks and state noise as JAX functions of the counters."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from simshift.backends.mujoco.state import quaternion_columns
from simshift.core.streams import SEQUENCES
from simshift.engine.bound_shift import BoundShift
from simshift.engine.shifts.disturbances import (
    DIRECTION_SUBSTREAM,
    JITTER_SUBSTREAM,
    SIZE_SUBSTREAM,
    Disturbance,
    StateNoiseShift,
)
from simshift.executors.jax import library
from simshift.executors.jax.counters import Counters


def _uniform(keys: jax.Array, substream: int) -> jax.Array:
    return library.uniform_at(keys, jnp.uint64(0), np.uint64(substream))


def whole_draws(bound: BoundShift, counters: Counters, count: int) -> jax.Array:
    """Return the draws of a shift that draws a whole number below `count`."""
    return library.whole_number_below(_uniform(counters.keys(bound.shift), 0), count).astype(jnp.int64)


def due_vectors(bound: Disturbance, counters: Counters) -> jax.Array:
    """Return the (worlds, 3) force, torque or change of velocity in the coming step."""
    since_first = counters["steps"] - whole_draws(bound, counters, bound.interval)
    numbers = jnp.maximum(library.disturbance_number(since_first, bound.interval), 0)
    keys = library.derive_key(counters.keys(bound.shift), numbers.astype(jnp.uint64))
    lateness = library.whole_number_below(_uniform(keys, JITTER_SUBSTREAM), bound.jitter + 1).astype(jnp.int64)
    sizes = library.interpolate(*bound.sizes, _uniform(keys, SIZE_SUBSTREAM)) * counters.multiplier(
        bound.shift.schedule
    )
    parts = library.disturbance_direction(bound.direction_code, _uniform(keys, DIRECTION_SUBSTREAM), *bound.axes[0])
    is_due = library.is_disturbed(since_first, bound.interval, lateness, bound.duration)
    return jnp.stack(parts, axis=1) * jnp.where(is_due, sizes, 0.0)[:, None]


def with_noise(bound: StateNoiseShift, counters: Counters, model: mujoco.MjModel, data: Any, worlds: jax.Array) -> Any:
    """Return the data with the noise that follows the last step."""
    sequences = whole_draws(bound, counters, SEQUENCES).astype(jnp.uint64)
    keys = library.sequence_key(sequences, counters["steps"].astype(jnp.uint64))[:, None]
    multipliers = jnp.where(worlds, counters.multiplier(bound.shift.schedule), 0.0)[:, None]
    for substream, (field, sigma) in enumerate(zip(("qpos", "qvel"), bound.sigmas, strict=True)):
        if not sigma:
            continue
        before = getattr(data, field)
        u = library.uniform_at(keys, np.arange(before.shape[1], dtype=np.uint64), np.uint64(substream))
        noise = jax.scipy.special.ndtri(u) * library.noise_deviation(sigma, multipliers)
        after = before + noise.astype(before.dtype)
        if field == "qpos" and (columns := quaternion_columns(model)).size:
            after = after.at[:, columns].divide(jnp.linalg.norm(after[:, columns], axis=-1, keepdims=True))
        data = data.replace(**{field: jnp.where(multipliers != 0, after, before)})
    return data
