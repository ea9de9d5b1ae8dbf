"""Domain randomization and dynamics shifts for physics simulators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simshift.analysis.evaluation import evaluate
    from simshift.engine.randomizer import Randomizer
    from simshift.envs.make import build_pipeline, make_robust, make_robust_vec
    from simshift.envs.task import BatchedTask
    from simshift.formats.native import load_shifts
    from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning
    from simshift.spec.shift import ShiftSpec

__all__ = [
    "BatchedTask",
    "NoEffectWarning",
    "Randomizer",
    "ShiftError",
    "ShiftSpec",
    "ShiftWarning",
    "build_pipeline",
    "evaluate",
    "load_shifts",
    "make_robust",
    "make_robust_vec",
]

# Names load on first use, so that importing the package loads no simulator or plotting library.
_HOMES = {
    "BatchedTask": "envs.task",
    "NoEffectWarning": "spec.errors",
    "Randomizer": "engine.randomizer",
    "ShiftError": "spec.errors",
    "ShiftSpec": "spec.shift",
    "ShiftWarning": "spec.errors",
    "build_pipeline": "envs.make",
    "evaluate": "analysis.evaluation",
    "load_shifts": "formats.native",
    "make_robust": "envs.make",
    "make_robust_vec": "envs.make",
}
_SUBMODULES = ("adapters", "policies", "spec")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"simshift.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"simshift.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("simshift")
    raise AttributeError(f"module 'simshift' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
