"""The functions that build shifted environments."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from simshift.envs.fallback import FallbackVectorEnv
from simshift.envs.foreign import as_gymnasium, car_scales, load_provider
from simshift.envs.layer import layers_of
from simshift.envs.signal_tasks import VectorTask
from simshift.envs.signal_vector import SignalVectorWrapper
from simshift.envs.signal_wrapper import SignalWrapper
from simshift.envs.single_world import SingleWorldEnv
from simshift.envs.user_tasks import build_user_task, find_user_task
from simshift.envs.wrapper import RobustWrapper
from simshift.executors.host.episodes import Place
from simshift.executors.host.signals import SignalExecutor
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec.capacity import check_memory
from simshift.spec.checked import Shift, ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, install_hint, unknown
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed, check_whole
from simshift.tasks.batched_task import BatchedTask

# The memory that even a small task needs, with its wrappers.
_MIN_ENV_BYTES = 30_000


def build_pipeline(env: Any, shifts: ShiftsLike | FilePath, seed: int | None = None) -> Any:
    """Wrap an environment in shifts. Nothing is written before the first `reset`.

    Args:
        env: A Gymnasium environment. It may already have wrappers and shifts. Shifts of the simulator need an
            adapter for that simulator. A vector environment is also accepted, but only with shifts of signals.
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.
        seed: Every draw depends on it. It also seeds the first `reset` if that call has no seed.

    Raises:
        ShiftError: A shift is invalid, or does not suit the environment.
    """
    if isinstance(env, gymnasium.Env):
        return _wrap(env, _checked(shifts), seed, None)
    if not isinstance(env, VectorEnv):
        raise ShiftError(
            f"build_pipeline needs a Gymnasium environment, got {type(env).__name__}. "
            "For a task's name use make_robust, and for many worlds make_robust_vec."
        )
    checked = _checked(shifts)
    for shift in checked:
        if not shift.is_signal:
            raise ShiftError(
                f"{shift.title} acts on the simulator, which a wrapper around a vector environment cannot access. "
                "Give it to make_robust_vec, or to each single environment through make_robust."
            )
    return SignalVectorWrapper(env, [shift.spec for shift in checked], seed)


def bind_actor(env: Any, actor: Any) -> int:
    """Give `actor` to each adversarial observation shift in an environment, and return their number.

    Args:
        actor: Maps a float32 Torch tensor of shape (1, observation) to an action tensor. It must be differentiable.
            If it has the attribute `batched = True`, it gets the observations of many worlds at once.
    """
    if not callable(actor):
        raise ShiftError(f"the actor must be a function of observation tensors, got {actor!r}")
    count = sum(
        layer._executor.bind_actor(actor) for layer in layers_of(env) if isinstance(layer._executor, SignalExecutor)
    )
    if isinstance(env, VectorEnv) and (binders := VectorTask(env).members_have("_bind_actor")):
        # Members that hold an actor must run in turn, so first ask whether they need one.
        count += binders.call("_bind_actor", None)[0] and binders.call("_bind_actor", actor)[0]
    return count


def make_robust(
    env_id: Any, shifts: ShiftsLike | FilePath = None, seed: int | None = None, **make_kwargs: Any
) -> gymnasium.Env[Any, Any]:
    """Make a task, and wrap it in shifts. A registered task is made with `gymnasium.make(env_id, **make_kwargs)`.

    `env_id` may be anything that `make_robust_vec` takes.

    Example:
        >>> heavy = {"target": "dynamics", "mode": "scale", "params": {"param": "gravity", "factor": 1.2}}
        >>> env = make_robust("Hopper-v5", [heavy], seed=0)
        >>> env.reset()[1]["shifts"]
        {'gravity': 1.2}
    """
    env_id, scales, make_kwargs = car_scales(env_id, make_kwargs)
    checked, built = _checked(shifts, scales), _build(env_id, make_kwargs)
    if not isinstance(built, BatchedTask):
        with _closed_on_error(built):
            return _wrap(built, checked, seed, None)
    options = {key: make_kwargs[key] for key in ("max_episode_steps", "render_mode") if key in make_kwargs}
    specs = [shift.spec for shift in checked]
    return SingleWorldEnv(make_robust_vec(built, 1, specs, seed, num_threads=1, autoreset_mode="Disabled", **options))


def make_robust_vec(
    env_id: Any,
    num_envs: int = 1,
    shifts: ShiftsLike | FilePath = None,
    seed: int | None = None,
    *,
    num_threads: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **make_kwargs: Any,
) -> VectorEnv:
    """Make a vector environment in which each world has its own draws.

    Gymnasium's v4 and v5 MuJoCo tasks, robot cards and any `BatchedTask` run on `mujoco.batch` (the fast path). Any
    other task gets a `SyncVectorEnv` over `make_robust`, which uses worker processes where they pay off. In both cases,
    world `i` after `reset(seed=s)` equals the single environment after `reset(seed=s + i)`.

    Args:
        env_id: A registered task's name, a robot card, a `BatchedTask`, or a class or function that builds a task. Such
            a class or function may be given as `file.py:Name` or `module:Name`.
        num_envs: The number of worlds.
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.
        seed: Every draw depends on it. It also seeds the first `reset` if that call has no seed.
        num_threads: The number of threads on the fast path, and else the most processes. The default is one per core.
            Results do not depend on it.
        autoreset_mode: Gymnasium's `NEXT_STEP`, `SAME_STEP` or `DISABLED`.
        **make_kwargs: For `gymnasium.make`: the task's constructor arguments and `max_episode_steps`.
    """
    env_id, scales, make_kwargs = car_scales(env_id, make_kwargs)
    checked, seed, mode = _checked(shifts, scales), check_seed(seed), _autoreset_mode(autoreset_mode)
    num_envs = check_whole("num_envs", num_envs, least=1)
    threads = usable_cores() if num_threads is None else check_whole("num_threads", num_threads, least=1)
    arguments = {"env_id": env_id, "num_envs": num_envs, "shifts": [shift.spec.to_dict() for shift in checked]}
    arguments |= {"seed": seed, "num_threads": num_threads, "autoreset_mode": mode.value, **make_kwargs}
    built = _build(env_id, make_kwargs)

    def members() -> list[Any]:
        places = ((world, num_envs) for world in range(num_envs))
        return [partial(_make_member, env_id, checked, seed, place, make_kwargs) for place in places]

    if isinstance(built, BatchedTask):
        task, limit = built, make_kwargs.get("max_episode_steps", built.max_episode_steps)
        limit = None if limit is None else check_whole("max_episode_steps", limit, least=1)
    else:
        found = _batched_task_for(built, is_registered=find_user_task(env_id) is None)
        if found is None:
            check_memory(f"{num_envs:,} environments", num_envs * _MIN_ENV_BYTES, "use fewer")
            fallback = FallbackVectorEnv(members(), mode, threads, make_kwargs)
            fallback._seed = seed
            fallback.spec = _vector_spec(fallback.envs[0].unwrapped.spec, fallback.max_episode_steps, arguments)
            return fallback
        task, limit = found, found.max_episode_steps

    from simshift.envs.v4_vector import V4VectorEnv
    from simshift.envs.vector import RobustVectorEnv
    from simshift.tasks.gymnasium.v4 import V4Task
    from simshift.tasks.worlds import check_room

    check_room(task, num_envs)
    physical, signals = _split(checked)
    kind = V4VectorEnv if isinstance(task, V4Task) else RobustVectorEnv
    envs = kind(task, num_envs, check_shifts(physical, seed), seed, threads, mode, limit)
    if isinstance(envs, V4VectorEnv):
        envs.env_fns = members()
    if isinstance(built, BatchedTask):
        envs.render_with_default_camera(make_kwargs.get("render_mode"))
    else:
        envs.spec = _vector_spec(getattr(envs.template, "spec", None), limit, arguments)
    if not signals:
        return envs
    with _closed_on_error(envs):
        wrapper = SignalVectorWrapper(envs, signals, seed)
    wrapper._is_in_spec = True
    return wrapper


def _vector_spec(task: EnvSpec | None, limit: int | None, arguments: dict[str, Any]) -> EnvSpec | None:
    """Return the spec from which `gymnasium.make_vec` calls `make_robust_vec` with these arguments."""
    return task and EnvSpec(
        task.id,
        reward_threshold=task.reward_threshold,
        nondeterministic=task.nondeterministic,
        max_episode_steps=limit,
        kwargs=arguments,
        vector_entry_point="simshift:make_robust_vec",
    )


def make_task(env_id: str, make_kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """Call `gymnasium.make`, with a `ShiftError` for a wrong name or argument."""
    if not isinstance(env_id, str | gymnasium.envs.registration.EnvSpec):
        raise ShiftError(f"expected a task's name, got {env_id!r}. For an environment, use build_pipeline.")
    load_provider(env_id)
    try:
        return gymnasium.make(env_id, **make_kwargs)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise ShiftError(unknown("task", env_id, gymnasium.registry)) from error
    except (
        gymnasium.error.Error,
        ArithmeticError,
        AssertionError,
        ImportError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "box2d" in str(error).lower():
            raise ShiftError(f"{env_id!r} needs Box2D, which is not installed. {install_hint('box2d')}") from error
        raise ShiftError(f"cannot make {env_id!r}: {str(error).partition(' was raised from')[0]}") from error


def _build(env_id: Any, make_kwargs: dict[str, Any]) -> BatchedTask | gymnasium.Env[Any, Any]:
    """Build a registered task or one of the user's own, without shifts."""
    source = find_user_task(env_id)
    return make_task(env_id, make_kwargs) if source is None else build_user_task(source, make_kwargs)


def _make_member(
    env_id: str,
    shifts: list[Shift],
    seed: int | None,
    place: Place | None,
    make_kwargs: dict[str, Any],
) -> gymnasium.Env[Any, Any]:
    with _closed_on_error(_build(env_id, make_kwargs)) as env:
        return _wrap(env, shifts, seed, place)


def _wrap(
    env: gymnasium.Env[Any, Any], shifts: list[Shift], seed: int | None, place: Place | None
) -> gymnasium.Env[Any, Any]:
    if isinstance(env.unwrapped, SingleWorldEnv):
        raise ShiftError(
            "this environment runs a BatchedTask, so it takes no further shifts; give them all to make_robust"
        )
    physical, signals = _split(shifts)
    env = as_gymnasium(env)
    # The innermost layer saves the task's state for copies, so it is added even if it has no shifts.
    if physical or not layers_of(env) or not signals:
        env = RobustWrapper(env, physical, seed, place)
    return SignalWrapper(env, signals, seed, place) if signals else env


def _split(shifts: list[Shift]) -> tuple[list[ShiftSpec], list[ShiftSpec]]:
    """Return the shifts of the simulator, and those of the signals."""
    return [shift.spec for shift in shifts if not shift.is_signal], [shift.spec for shift in shifts if shift.is_signal]


def _batched_task_for(env: gymnasium.Env[Any, Any], *, is_registered: bool) -> BatchedTask | None:
    module = type(env.unwrapped).__module__
    # A function that builds a v4 task is called for each world, and may build each one differently.
    if env.spec and module.startswith("gymnasium.envs.mujoco.") and (is_registered or not module.endswith("_v4")):
        from simshift.tasks.gymnasium import batched_task_for

        if batched_task := batched_task_for(env):
            return batched_task
    env.close()
    return None


@contextmanager
def _closed_on_error(env: Any) -> Iterator[Any]:
    try:
        yield env
    except BaseException:
        env.close()
        raise


def _checked(shifts: ShiftsLike | FilePath, first: Sequence[ShiftSpec] = ()) -> list[Shift]:
    checked = check_shifts(given_shifts(shifts))
    return check_shifts(first) + checked


def _autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    modes = {member.value.lower(): member for member in AutoresetMode}
    key = str(getattr(mode, "value", mode)).lower().replace("_", "").replace("-", "")
    if key not in modes:
        raise ShiftError(unknown("autoreset_mode", mode, [member.value for member in AutoresetMode]))
    return modes[key]


def usable_cores() -> int:
    """Return the number of cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
