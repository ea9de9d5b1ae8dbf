"""Domain randomization and dynamics shifts for physics simulators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simshift import _legacy
from simshift.backends.mujoco_warp import put_model_hook

if TYPE_CHECKING:
    from simshift.analysis.audit.command import audit
    from simshift.analysis.check.command import check
    from simshift.analysis.fit.command import fit
    from simshift.analysis.fit.gap import gap
    from simshift.analysis.report.command import report
    from simshift.analysis.sampling import sample
    from simshift.analysis.study.evaluation import evaluate
    from simshift.analysis.study.limits import limits
    from simshift.analysis.study.replay import replay
    from simshift.analysis.study.sensitivity import sensitivity
    from simshift.analysis.study.worst_case import worst_case
    from simshift.compat.robustrllib import RobustConfig, load_config, make_env
    from simshift.curricula.adr.curriculum import ADR
    from simshift.curricula.doraemon.curriculum import DORAEMON
    from simshift.envs.external import ExternalSamples
    from simshift.envs.make import bind_actor, build_pipeline, make_robust, make_robust_vec
    from simshift.envs.outputs import AsFloat32, AsTorch
    from simshift.envs.sending import AsyncPool
    from simshift.formats.native import load_shifts
    from simshift.randomizer import Randomizer
    from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, StartStateWarning
    from simshift.spec.shift import ShiftSpec
    from simshift.tasks.batched_task import BatchedTask

__all__ = [
    "ADR",
    "DORAEMON",
    "AsFloat32",
    "AsTorch",
    "AsyncPool",
    "BatchedTask",
    "ExternalSamples",
    "NoEffectWarning",
    "Randomizer",
    "RobustConfig",
    "ShiftError",
    "ShiftSpec",
    "ShiftWarning",
    "StartStateWarning",
    "audit",
    "bind_actor",
    "build_pipeline",
    "check",
    "evaluate",
    "fit",
    "gap",
    "limits",
    "load_config",
    "load_shifts",
    "make_env",
    "make_robust",
    "make_robust_vec",
    "replay",
    "report",
    "sample",
    "sensitivity",
    "worst_case",
]

# Names load on first use, so that importing the package loads no simulator or plotting library.
_MODULE_OF = {
    "ADR": "curricula.adr.curriculum",
    "DORAEMON": "curricula.doraemon.curriculum",
    "AsFloat32": "envs.outputs",
    "AsTorch": "envs.outputs",
    "AsyncPool": "envs.sending",
    "BatchedTask": "tasks.batched_task",
    "ExternalSamples": "envs.external",
    "NoEffectWarning": "spec.errors",
    "Randomizer": "randomizer",
    "RobustConfig": "compat.robustrllib",
    "ShiftError": "spec.errors",
    "ShiftSpec": "spec.shift",
    "ShiftWarning": "spec.errors",
    "StartStateWarning": "spec.errors",
    "audit": "analysis.audit.command",
    "bind_actor": "envs.make",
    "build_pipeline": "envs.make",
    "check": "analysis.check.command",
    "evaluate": "analysis.study.evaluation",
    "fit": "analysis.fit.command",
    "gap": "analysis.fit.gap",
    "load_config": "compat.robustrllib",
    "load_shifts": "formats.native",
    "make_env": "compat.robustrllib",
    "make_robust": "envs.make",
    "make_robust_vec": "envs.make",
    "limits": "analysis.study.limits",
    "replay": "analysis.study.replay",
    "report": "analysis.report.command",
    "sample": "analysis.sampling",
    "sensitivity": "analysis.study.sensitivity",
    "worst_case": "analysis.study.worst_case",
}
_SUBMODULES = ("adapters", "compat", "metrics", "newton", "policies", "schedule", "shifts", "spec", "testing")
# These modules exist for programs written for RobustRLlib. They export some of the names above again.
_ROBUSTRLLIB_SUBMODULES = ("config", "pipeline", "tasks")

_legacy.install()
put_model_hook.install()


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"simshift.{_MODULE_OF[name]}"), name)
    if name in (*_SUBMODULES, *_ROBUSTRLLIB_SUBMODULES):
        return import_module(f"simshift.{name}")
    if name == "gym":
        # RobustRLlib exports its fork of Gymnasium under this name.
        return import_module("gymnasium")
    if name == "__version__":
        return import_module("importlib.metadata").version("simshift")
    raise AttributeError(f"module 'simshift' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
