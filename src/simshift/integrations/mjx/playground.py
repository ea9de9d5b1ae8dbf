"""`wrap_env_fn`: MuJoCo Playground's wrappers for training, with new draws at every episode."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.integrations.mjx.randomizer import MjxRandomizer, has_pushes
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, UnsupportedError, import_extra

_STATE = "simshift"


def wrap_env_fn(shifts: ShiftsLike | FilePath, seed: int | None = 0, *, full_reset: bool = False) -> Callable[..., Any]:
    """Return a replacement for Playground's `wrap_for_brax_training` that draws again at every episode.

    Give the result to Brax's trainers under this name, or call it with a task. In the wrapped environment,
    `state.info["shifts"]` has the current draws by label. Each world's draws follow from its key in `reset`.

    Args:
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.
        full_reset: As in Playground: whether each episode gets a new start state, and not the world's first one again.
    """
    playground = import_extra("mujoco_playground", "playground").wrapper
    specs = [shift.spec for shift in check_shifts(given_shifts(shifts), seed)]

    def wrap(env: Any, episode_length: int = 1000, action_repeat: int = 1, randomization_fn: Any = None) -> Any:
        from brax.envs.wrappers.training import EpisodeWrapper

        if randomization_fn is not None:
            raise ShiftError(
                "a randomization_fn and simshift's wrap_env_fn would overwrite each other's values. Leave "
                "randomization_fn out, and declare what it draws as shifts"
            )
        if not hasattr(getattr(env, "unwrapped", None), "_mjx_model"):
            raise ShiftError(
                f"expected a Playground task, which keeps its model in _mjx_model; got {type(env).__name__}"
            )
        randomizer = MjxRandomizer(env.mj_model, env.mjx_model, specs, seed)
        if has_pushes(randomizer):
            _check_keeps_forces(env)
        worlds = _Worlds(env, randomizer.in_axes)
        episodes = playground.BraxAutoResetWrapper(EpisodeWrapper(worlds, episode_length, action_repeat), full_reset)
        return _Shifted(episodes, worlds, randomizer)

    return wrap


def _check_keeps_forces(env: Any) -> None:
    """Raise `ShiftError` if a task's step replaces `xfrc_applied` before its physics reads it."""
    state, actions = jax.eval_shape(env.reset, jax.random.PRNGKey(0)), jax.numpy.zeros(env.action_size)

    def velocities(forces: jax.Array, state: Any) -> jax.Array:
        return env.step(state.replace(data=state.data.replace(xfrc_applied=forces)), actions).data.qvel

    traced = jax.make_jaxpr(velocities)(state.data.xfrc_applied, state)
    if not dce_jaxpr(traced.jaxpr, [True])[1][0]:
        raise UnsupportedError(
            "this task overwrites xfrc_applied in its step, so a push would be lost. Switch the task's own "
            "perturbations off, or use the mode 'kick'"
        )


class _Wrapper:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


class _Worlds(_Wrapper):
    """Maps a task over the worlds of `batched_model`, which `_Shifted` sets while JAX traces a call."""

    batched_model: Any = None

    def __init__(self, env: Any, in_axes: Any) -> None:
        super().__init__(env)
        self._in_axes = in_axes

    def _mapped(self, method: Callable[..., Any], *arguments: Any) -> Any:
        task = self.env.unwrapped
        nominal = task._mjx_model

        def in_one_world(model: Any, *own: Any) -> Any:
            task._mjx_model = model
            return method(*own)

        try:
            return jax.vmap(in_one_world, (self._in_axes, *[0] * len(arguments)))(self.batched_model, *arguments)
        finally:
            task._mjx_model = nominal

    def reset(self, rng: jax.Array) -> Any:
        return self._mapped(self.env.reset, rng)

    def step(self, state: Any, action: jax.Array) -> Any:
        return self._mapped(self.env.step, state, action)


class _Shifted(_Wrapper):
    """Runs the shifts around Playground's wrappers. Those never see the shifts' state, so a full reset keeps it."""

    def __init__(self, env: Any, worlds: _Worlds, randomizer: MjxRandomizer) -> None:
        super().__init__(env)
        self._worlds, self.randomizer = worlds, randomizer

    def _call(self, shifts: Any, method: Callable[..., Any], *arguments: Any) -> Any:
        self._worlds.batched_model = self.randomizer.model(shifts)
        try:
            return method(*arguments)
        finally:
            self._worlds.batched_model = None

    def _with(self, state: Any, shifts: Any) -> Any:
        return state.replace(info=state.info | {_STATE: shifts, "shifts": self.randomizer.values(shifts)})

    def reset(self, rng: jax.Array) -> Any:
        shifts = self.randomizer.init(rng)
        return self._with(self._call(shifts, self.env.reset, rng), shifts)

    def step(self, state: Any, action: jax.Array) -> Any:
        shifts, data = self.randomizer.step(state.info[_STATE], state.data)
        info = {key: value for key, value in state.info.items() if key not in (_STATE, "shifts")}
        state = self._call(shifts, self.env.step, state.replace(data=data, info=info), action)
        return self._with(state, self.randomizer.resample(shifts, state.done != 0))
