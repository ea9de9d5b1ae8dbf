"""`MjxRandomizer`: shifts as pure functions, for a loop that JAX compiles."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

from simshift.backends.mjx.backend import MjxBackend
from simshift.engine.clock import Clock
from simshift.engine.plan import Plan
from simshift.executors.jax.counters import Counters
from simshift.executors.jax.disturbances import whole_draws
from simshift.executors.jax.executor import JaxExecutor, Program, Tree
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, warn
from simshift.spec.validation import check_seed, check_whole

# The number of worlds whose fields MuJoCo computes at a time.
_WORLDS_ON_THE_HOST = 64


class MjxRandomizer:
    """Applies shifts to many worlds of an MJX model. Its methods are pure, and work inside `jit`, `vmap` and `scan`.

    The state that they take and return is a tree of arrays, each with a leading world axis. Keep it with your data.

    Args:
        mj_model: The `MjModel` that was given to `mjx.put_model`. It has the names.
        model: What `mjx.put_model` returned.
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.
        seed: World `i` draws what a single environment with this seed draws after `reset(seed=seed + i)`.

    Attributes:
        in_axes: The argument `in_axes` of `jax.vmap` for what `model` returns.
        needs_host: Whether new episodes call back to MuJoCo on the host, because a field has no formula for the device.

    Raises:
        ShiftError: A shift is invalid, or changes something that MJX ignores.
    """

    def __init__(
        self, mj_model: mujoco.MjModel, model: mjx.Model, shifts: ShiftsLike | FilePath, seed: int | None = 0
    ) -> None:
        if not isinstance(model, mjx.Model):
            raise ShiftError(f"expected what mjx.put_model returns, got {type(model).__name__}")
        self._model, self._seed = model, check_seed(seed)
        backend = MjxBackend(mj_model, model, _WORLDS_ON_THE_HOST)
        self._plan = Plan(backend, check_shifts(given_shifts(shifts), self._seed))
        self._program = Program(self._plan, backend)
        self.in_axes, self.needs_host = backend.in_axes(self._program.maker.names), self._program.maker.needs_host
        for warning in self._plan.warnings:
            warn(warning)

    def init(self, worlds: int | jax.Array) -> Tree:
        """Return the state of new worlds, which have drawn for their first episode.

        Args:
            worlds: Their number, or a JAX key for each. The key `jax.random.key(s)` stands for `reset(seed=s)`.
        """
        if not jnp.ndim(worlds):
            count = check_whole("worlds", worlds, least=1)
            return self._program.first_state(Clock(count, self._seed), None)
        keys = jax.random.key_data(worlds)
        if keys.ndim != 2:
            raise ShiftError("init takes a number, or a key for each world as jax.random.split(key, count) returns")
        return self._program.first_state(Clock(len(keys), 0), keys[:, 1::-1])

    def resample(self, state: Tree, worlds: Any = None) -> Tree:
        """Begin a new episode in the worlds of a mask, such as `done`. The default is all worlds."""
        mask = _mask(state, worlds)
        with jax.enable_x64(True):
            executor = JaxExecutor(self._program, state)
            executor.begin(mask)
            return executor.state

    def step(self, state: Tree, data: mjx.Data) -> tuple[Tree, mjx.Data]:
        """Apply the schedules, pushes, kicks and state noise that are due before the next control step.

        `data` has a leading world axis. Call `model` after this, because a schedule changes the model.
        """
        mask = _mask(state, None)
        if data.qpos.shape[:-1] != mask.shape:
            raise ShiftError(f"data must have a leading axis of {len(mask)} worlds; its qpos is {data.qpos.shape}")
        with jax.enable_x64(True):
            executor = JaxExecutor(self._program, state, data)
            executor.step(mask)
            return executor.state, executor.data

    def model(self, state: Tree) -> mjx.Model:
        """Return the model with each world's values. Map over it with `in_axes`."""
        return self._model.tree_replace(state["current"]["fields"])

    def values(self, state: Tree) -> dict[str, jax.Array]:
        """Return the current draws by label, with a leading world axis. Those of state noise are left out."""
        values = dict(state["current"]["draws"])
        with jax.enable_x64(True):
            counters = Counters.unpack(self._program.counter_names, state["counters"])
            for bound in (*self._plan.pushes, *self._plan.kicks):
                values[bound.shift.label] = whole_draws(bound, counters, bound.interval).astype(
                    self._program.maker.dtype
                )
        return values


def _mask(state: Tree, worlds: Any) -> jax.Array:
    count = len(state["counters"])
    mask = jnp.ones(count, dtype=bool) if worlds is None else jnp.asarray(worlds)
    if mask.shape != (count,) or jnp.issubdtype(mask.dtype, jnp.integer):
        raise ShiftError(f"worlds must be a mask of {count} booleans, got {mask.dtype} of shape {mask.shape}")
    return mask.astype(bool)


def has_pushes(randomizer: MjxRandomizer) -> bool:
    """Return whether the shifts write `xfrc_applied`. This is for other parts of simshift."""
    return bool(randomizer._plan.pushes)
