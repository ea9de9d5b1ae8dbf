"""Finds the adapter for an environment or a simulator."""

import sys
from typing import Any

from simshift.adapters.base import DynamicsAdapter
from simshift.spec.errors import ShiftError


class NoAdapterError(ShiftError, NotImplementedError):
    """No adapter knows this simulator. Also a `NotImplementedError`, which RobustRLlib programs catch."""


class _NoParameters(DynamicsAdapter):
    """Stands in where no adapter knows the simulator and no shift needs one."""

    def list_params(self) -> list[str]:
        return []

    def get_nominal(self, param: str, index: Any = None) -> Any:
        self.parameter(param)

    def set_param(self, param: str, value: Any, index: Any = None) -> None:
        self.parameter(param)


def adapter_or_empty(env: Any) -> DynamicsAdapter:
    """As `get_adapter`, but an unknown simulator gets an adapter with no parameters."""
    try:
        return get_adapter(env)
    except NoAdapterError:
        return _NoParameters()


def get_adapter(env: Any, *, data: Any = None) -> DynamicsAdapter:
    """Return an adapter. All adapters on one simulator share its nominal values.

    Args:
        env: A Gymnasium environment, wrapped or not; a vector environment on the fast path; an `MjModel`;
            a `mujoco.batch.Batch`; or an adapter, which is returned as it is.
        data: The `MjData` that goes with an `MjModel`.

    Raises:
        ShiftError: No adapter knows this simulator.
    """
    if isinstance(env, DynamicsAdapter):
        return env
    sim = getattr(env, "unwrapped", env)
    # Nothing can be a MuJoCo object unless MuJoCo is loaded, so there is no need to load it to ask.
    if "mujoco" in sys.modules:
        from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter

        if MujocoDynamicsAdapter.accepts(sim):
            return MujocoDynamicsAdapter(sim, data)
    raise NoAdapterError(
        f"no adapter knows {type(sim).__name__}. Subclass simshift.adapters.DynamicsAdapter with "
        "list_params, get_nominal and set_param, and pass an instance to Randomizer."
    )
