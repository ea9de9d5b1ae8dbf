"""Finds the adapter for an environment or a simulator."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from simshift.adapters.base import DynamicsAdapter
from simshift.backends.attachments import attachments
from simshift.spec.errors import ShiftError, ShiftWarning, UnsupportedError, warn

ENTRY_POINT_GROUP = "simshift.adapters"

Factory = Callable[[Any], DynamicsAdapter]
_Entry = tuple[Callable[[Any], bool], Factory]

_REGISTERED: list[_Entry] = []
# Each row has a module that is loaded whenever the simulator is in use, the adapter's module and its class. The first
# column lets the search avoid importing any simulator.
_BUNDLED = (
    ("newton", "newton", "NewtonAdapter"),
    ("mujoco_warp", "mujoco_warp", "MujocoWarpAdapter"),
    ("mujoco", "mujoco", "MujocoDynamicsAdapter"),
    ("gymnasium.envs.box2d", "box2d", "Box2DDynamicsAdapter"),
    ("gymnasium.envs.classic_control", "classic_control", "ClassicControlAdapter"),
    ("sapien", "physx", "PhysxAdapter"),
)
_CACHE_ATTRIBUTE = "_simshift_adapter"


class _Kept:
    """An adapter that is cached on its simulator. A copy of the simulator does not get the adapter."""

    def __init__(self, factory: Factory | None = None, adapter: Any = None) -> None:
        self.factory, self.adapter = factory, adapter

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()


class _NoParameters(DynamicsAdapter):
    """The adapter for an unknown simulator, when no shift needs an adapter."""

    def list_params(self) -> list[str]:
        return []

    def get_nominal(self, param: str, index: Any = None) -> Any:
        self.parameter(param)

    def set_param(self, param: str, value: Any, index: Any = None) -> None:
        self.parameter(param)


def register_adapter(accepts: Any, factory: Factory | None = None) -> Any:
    """Make `get_adapter` use your adapter. Registered adapters are tried before all others, newest first.

    Args:
        accepts: A class of (unwrapped) environments, a tuple of them, or a function that says whether the
            adapter suits an environment. You can also pass only an adapter class that has such a function `accepts`.
        factory: Makes the adapter from the unwrapped environment. This is usually the adapter's class.
            If it is left out, the call returns a decorator.
    """
    if isinstance(accepts, type) and issubclass(accepts, DynamicsAdapter):
        predicate = getattr(accepts, "accepts", None)
        if factory is not None or predicate is None:
            raise ShiftError("write register_adapter(YourEnv, YourAdapter), or give the adapter a method 'accepts'")
        return register_adapter(predicate, accepts)
    if not (callable(accepts) or isinstance(accepts, tuple)) or not (factory is None or callable(factory)):
        raise ShiftError(f"expected an environment class or a predicate, and a factory; got {accepts!r}, {factory!r}")
    if factory is None:
        return lambda decorated: register_adapter(accepts, decorated)
    is_kind = isinstance(accepts, type | tuple)
    _REGISTERED.insert(0, ((lambda sim: isinstance(sim, accepts)) if is_kind else accepts, factory))
    return factory


@cache
def _installed() -> list[_Entry]:
    """The adapter classes that other packages declare as entry points."""
    entries = []
    for point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            adapter = point.load()
            entries.append((adapter.accepts, adapter))
        except Exception as error:
            warn(ShiftWarning(f"the installed adapter {point.value!r} is left out, because loading it gave {error!r}"))
    return entries


def get_adapter(env: Any, *, data: Any = None) -> DynamicsAdapter:
    """Return an adapter. All adapters on one simulator share its nominal values.

    Args:
        env: A Gymnasium environment, wrapped or not; a vector environment on the fast path; an `MjModel`;
            a `mujoco.batch.Batch`; a MuJoCo Warp model; a Newton solver; SAPIEN scenes; or an adapter, which is
            returned as it is.
        data: The data that goes with an `MjModel` or a MuJoCo Warp model.

    Raises:
        ShiftError: No adapter knows this simulator.
    """
    if isinstance(env, DynamicsAdapter):
        return env
    sim = getattr(env, "unwrapped", env)
    installed = _installed()
    for accepts, factory in (*_REGISTERED, *installed):
        if accepts(sim):
            return _cached_adapter(sim, factory)
    for needed, module, name in _BUNDLED:
        if needed in sys.modules and (bundled := getattr(import_module(f"simshift.adapters.{module}"), name)).accepts(
            sim
        ):
            return bundled(sim) if data is None else bundled(sim, data)
    if type(sim).__module__.startswith("mujoco.mjx."):
        raise UnsupportedError("an MJX model cannot be edited in place; use simshift.integrations.mjx.MjxRandomizer")
    raise UnsupportedError(
        f"no adapter knows {type(sim).__name__}. Subclass simshift.adapters.DynamicsAdapter with list_params, "
        f"get_nominal and set_param, and call simshift.adapters.register_adapter({type(sim).__name__}, YourAdapter). "
        "simshift.adapters.template is an example to copy, and docs/add-a-simulator.md is the guide. "
        "Shifts of observations, actions, rewards and their delays need no adapter."
    )


def _cached_adapter(sim: Any, factory: Factory) -> DynamicsAdapter:
    """Return the cached adapter of a simulator. An adapter may record nominal values when built, so build it once."""
    attributes = attachments(sim)
    cached = attributes.get(_CACHE_ATTRIBUTE)
    if cached is None or cached.factory is not factory:
        adapter = factory(sim)
        if not isinstance(adapter, DynamicsAdapter):
            raise ShiftError(f"the registered factory returned {adapter!r}, which is not a DynamicsAdapter")
        cached = attributes[_CACHE_ATTRIBUTE] = _Kept(factory, adapter)
    return cached.adapter


def forget_adapter(env: Any) -> None:
    """Make the next `get_adapter` build a registered adapter again."""
    attachments(getattr(env, "unwrapped", env)).pop(_CACHE_ATTRIBUTE, None)


def adapter_or_empty(env: Any) -> DynamicsAdapter:
    """Like `get_adapter`, but an unknown simulator gets an adapter with no parameters."""
    try:
        return get_adapter(env)
    except UnsupportedError:
        return _NoParameters()
