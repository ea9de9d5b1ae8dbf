"""`randomization_fn`: one draw for each world, in the form that Playground and Brax take."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from simshift.backends.mjx.backend import MjxBackend
from simshift.executors.host.executor import HostExecutor
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, UnsupportedError, warn
from simshift.spec.validation import check_seed


def randomization_fn(
    mj_model: mujoco.MjModel, shifts: ShiftsLike | FilePath, seed: int | None = 0
) -> Callable[..., tuple[Any, Any]]:
    """Return the function `(model, rng) -> (batched_model, in_axes)` that Brax's trainers take under this name.

    Brax calls it once for training and once for evaluation, so each world keeps its draws for the whole run. To draw
    again at every episode, use `wrap_env_fn` instead.

    `rng` has one key for each world. In the first call, world `i` gets the draws of its first episode, as on any other
    simulator. Each call with other keys gets those of the next episode.

    Args:
        mj_model: The `MjModel` that was given to `mjx.put_model`. For a Playground task, that is `env.mj_model`.
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.

    Raises:
        ShiftError: A shift is invalid, acts during an episode, or changes something that MJX ignores.
    """
    seed = check_seed(seed)
    checked = check_shifts(given_shifts(shifts), seed)
    plan = HostExecutor(MjxBackend(mj_model, None, 1), checked, seed).plan
    for bound in plan.shifts:
        if bound not in plan.parameters or bound.shift.schedule:
            raise UnsupportedError(
                f"{bound.shift.title} acts while the worlds run, but a randomization_fn is called only before that. "
                "Use simshift.integrations.mjx.wrap_env_fn instead"
            )
    for warning in plan.warnings:
        warn(warning)
    episodes: dict[object, int] = {}

    def randomize(model: Any, rng: jax.Array) -> tuple[Any, Any]:
        if isinstance(rng, jax.core.Tracer):
            raise ShiftError("this function draws on the host; call it outside jit, or use MjxRandomizer")
        keys = np.asarray(jax.random.key_data(rng))
        if keys.ndim != 2:
            raise ShiftError("rng must have one key for each world, as jax.random.split(key, num_worlds) returns")
        backend = MjxBackend(mj_model, model, len(keys))
        executor = HostExecutor(backend, checked, seed, reset_writes_model=False)
        for _ in range(1 + episodes.setdefault(keys.tobytes(), len(episodes))):
            executor.draw_episodes(backend.all_worlds, None, {})
        executor.resume()
        # Brax cannot map over a model in which no field has a world axis.
        fields = backend.fields(backend.all_worlds) or backend.fields(backend.all_worlds, ["body_mass"])
        leaves = jax.tree.map(jnp.asarray, backend.as_leaves(fields))
        return model.tree_replace(leaves), backend.in_axes(list(fields))

    return randomize
