"""All that serves earlier releases: their import paths, and their pickles.

Format 1 pickled the engine's own objects. Their classes are gone, so they load as passive `_Removed` objects. The
`__setstate__` method of the outer object then calls one of `UPGRADES`, which turns them into the current plain data.

Importing simshift imports this module, so it imports other modules only inside its functions.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

State = dict[str, Any]


class _Removed:
    """Holds the attributes of an object whose class no longer exists."""


# By old module: the module that has its names now, or `None` if they all load as `_Removed`.
_MOVED_MODULES: dict[str, str | None] = {
    "adapters.limits": "backends.limits",
    "adapters.motion": "backends.stepper",
    "adapters.mujoco.adapter": "adapters.mujoco",
    "adapters.mujoco.backends": "backends.mujoco.field_store",
    "adapters.mujoco.hosts": "backends.mujoco.model_owners",
    "adapters.mujoco_warp.adapter": "adapters.mujoco_warp",
    "adapters.newton.adapter": "adapters.newton",
    "adapters.obstacles": "backends.exclusions",
    "adapters.physx.adapter": "adapters.physx",
    "adapters.selection": "backends.selection",
    "analysis.policies.bridge": "integrations.sb3",
    "engine.randomizer": "randomizer",
    "envs.adr": "curricula.adr.curriculum",
    "envs.adr_hosts": "curricula.wrappers",
    "envs.task": "tasks.batched_task",
    "envs.tasks": "tasks.gymnasium",
    "envs.worlds": "tasks.worlds",
    "spec.arrays": "core.arrays",
    **{f"engine.adr_{name}": f"curricula.adr.{name}" for name in ("ranges", "workers")},
    **{f"envs.tasks.{name}": f"tasks.gymnasium.{name}" for name in ("arms", "humanoids", "pendulums", "runners")},
    **{
        f"adapters.mujoco.{name}": f"backends.mujoco.{name}"
        for name in ("edit", "geom_mass", "source", "stability", "state")
    },
    **dict.fromkeys(f"engine.signals.{name}" for name in ("additive", "noise", "pipeline")),
    **dict.fromkeys(
        f"engine.{name}"
        for name in (
            *("adr_draws", "colours", "distributions", "disturbances", "driver"),
            *("lookahead", "loop", "parameters", "substep"),
        )
    ),
}
_RENAMED = {
    "AdaptiveRandomizer": "CurriculumRandomizer",
    "AdaptiveVectorWrapper": "CurriculumVectorWrapper",
    "Host": "ModelOwner",
    "ModelBackend": "ModelStore",
    "Motion": "Stepper",
    "Obstacle": "Exclusion",
    "Reach": "ValueRange",
}
# These modules were packages. Python looks for a submodule only in something that is marked as a package.
_FORMER_PACKAGES = ("adapters.mujoco", "adapters.mujoco_warp", "adapters.newton", "adapters.physx")
# A new mode used to be added to this table. Such a mode now gets an error that names the method to write instead.
_UNUSED_TABLES: dict[str, State] = {"_QUANTILES": {}}


class _OldPaths:
    """An import finder and loader for the modules that have moved."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "simshift":
            return None
        if module in _FORMER_PACKAGES and (spec := PathFinder.find_spec(name, path)):
            spec.submodule_search_locations = []
            return spec
        return ModuleSpec(name, self, is_package=True) if module in _MOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = _MOVED_MODULES[module.__name__.removeprefix("simshift.")]

        def find(name: str) -> Any:
            if home is not None and not name.startswith("__"):
                return getattr(import_module(f"simshift.{home}"), _RENAMED.get(name, name))
            if name in _UNUSED_TABLES:
                return _UNUSED_TABLES[name]
            if name[0].isupper():
                return _Removed
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = find


def install() -> None:
    """Make the old import paths work."""
    sys.meta_path.insert(0, _OldPaths())


def _new(home: str, name: str) -> Any:
    """Return an instance of one of today's classes, without calling its constructor."""
    return object.__new__(getattr(import_module(f"simshift.{home}"), name))


def _renamed(state: State, **new_names: str) -> State:
    return {new_names.get(key, key): value for key, value in state.items()}


def _executor(checkpoint: State, sampler: Any = None, actors: State | None = None) -> State:
    """Return what an executor's `save` method returns today."""
    return {"checkpoint": checkpoint, "sampler": sampler and tuple(sampler), "curriculum_labels": (), "actors": actors}


def _from_engine(engine: Any) -> State:
    """Convert an old `Driver` or `Signals` object. The names of their arrays are the keys of a checkpoint."""
    holders = {"episodes": engine, "clock": engine.clock} | {old.shift.checkpoint_key: old for old in engine.shifts}
    parts = {
        key: {name: value for name, value in vars(holder).items() if hasattr(value, "dtype")}
        for key, holder in holders.items()
    }
    actors = {old.shift.label: old.actor for old in engine.shifts if hasattr(old, "actor")}
    return _executor({"format": 1, "parts": parts}, getattr(engine, "sampler", None), actors)


def _upgrade_record(record: Any) -> None:
    """Update the record of a MuJoCo model's nominal values in place."""
    if (geoms := record.derived.get("geoms")) and "obstacles" in vars(geoms):
        geoms.exclusions = vars(geoms).pop("obstacles")


def _robust_wrapper(state: State) -> State:
    checkpoint, snapshot, attributes = state.pop("_saved")
    if isinstance(snapshot, dict) and hasattr(snapshot.get("record"), "derived"):
        _upgrade_record(snapshot["record"])
    executor = _executor(checkpoint, state.pop("_sampler", None))
    saved = {"executor": executor, "snapshot": snapshot, "task_attributes": attributes, "has_inner_sampler": False}
    return _renamed(state, _own="_declared_shifts", _relieved="_is_bypassed") | {"_saved": saved}


def _robust_vector_env(state: State) -> State:
    numpy = import_module("numpy")
    checkpoint, snapshot, worlds = state.pop("_saved")
    _upgrade_record(snapshot["record"])
    # The keys began with the position of the layer in its stack, which is always 0 here.
    parts = {key.removeprefix("0|"): part for key, part in checkpoint["parts"].items()}
    executor = _executor(checkpoint | {"parts": parts}, state.pop("_sampler", None))
    saved = {"executor": executor, "snapshot": snapshot, "worlds": worlds, "waiting": state.pop("_ended")}
    added = {
        "_diverged": numpy.zeros(state["num_envs"], dtype=bool),
        "_observes_finite": numpy.ones(state["num_envs"], dtype=bool),
    }
    was_reset = numpy.array([generator is not None for generator in state["_generators"]])
    # The spec was that of one unshifted task, which does not rebuild this environment.
    return added | _renamed(state, _own="_declared_shifts") | {"_saved": saved, "_was_reset": was_reset, "spec": None}


def _signal_wrapper(state: State) -> State:
    engine = state.pop("_episodes")
    added = {"_executor": _from_engine(engine), "_seed": engine.clock.seed, "_place": engine.membership}
    return _renamed(state, _own="_declared_shifts", _ended="_tracker") | added


def _mujoco_adapter(state: State) -> State:
    record, ledgers = state.pop("_shared")
    _upgrade_record(record)
    simulation = _new("backends.mujoco.simulation", "Simulation")
    names = {"_backend": "store", "_task": "task", "_source": "source", "_task_places_bodies": "task_places_bodies"}
    kept = {new: state.pop(old) for old, new in names.items()}
    simulation.__setstate__(kept | {"task_pose": None, "shared": (record, ledgers)})
    return state | {"_simshift_backend": import_module("simshift.backends.mujoco.backend").MujocoBackend(simulation)}


def _recipe(engine: Any) -> State:
    """Return the recipe of a `Randomizer`. All objects that shared the old engine get the same one."""
    if not hasattr(engine, "recipe"):
        # After a prefetched reset the values that were read back are out of date.
        seen = {} if getattr(engine, "_is_ahead", False) else engine._seen
        read_back = {old.shift.label: values for old, values in seen.items()}
        engine.recipe = {
            "adapter": engine.adapter,
            "shifts": [old.shift for old in engine.shifts],
            "seed": engine.clock.seed,
            "saved": {"executor": _from_engine(engine), "read_back": read_back, "awaits_reset": False},
        }
    return engine.recipe


def _randomizer(state: State) -> State:
    if "_workers" in state:
        return {"_recipe": state["_randomizer"]._recipe, "_planner": state["_workers"]}
    recipe, loop = _recipe(state.pop("_driver")), state.pop("_loop", None)
    recipe["saved"]["awaits_reset"] = loop.unsettled if loop else state.pop("_unsettled", False)
    return state | {"_recipe": recipe}


def _external_samples(state: State) -> State:
    target = _new("randomizer", "Randomizer")
    target._recipe = _recipe(state.pop("_drivers")[0])
    return state | {"_target": target}


def _range_user(old: Any) -> tuple[Any, ...]:
    return old.key, old.position, old.shift, old.whole


def _adr(state: State) -> State:
    sources = state["_sources"]
    return _renamed(state, _bound_workers="_planner") | {
        "_settings": state["_settings"].model_dump(),
        "_sources": [_range_user(source) for source in sources],
        "_driven": [source.shift for source in sources if source.shift],
        "_randomizer": None,
    }


def _ranges(state: State) -> State:
    settings = state.pop("_settings").model_dump()
    return state | {"_params": [param.model_dump() for param in state["_params"]], "settings": settings}


def _workers(state: State) -> State:
    del state["_settings"]
    plans = [(_range_user(source), plan) for source, plan in state["_plans"]]
    return _renamed(state, everyone="all_worlds", pins="planned") | {"_plans": plans}


def _curriculum_vector_wrapper(state: State) -> State:
    renamed = _renamed(state, adr="curriculum", _workers="_planner", _ended="_tracker", _supplied="_supplied_version")
    return renamed | {"_supplied_version": None}


# By class: the function that converts its pickled state from format 1 to the current format.
UPGRADES: dict[str, Callable[[State], State]] = {
    "ADR": _adr,
    "CurriculumVectorWrapper": _curriculum_vector_wrapper,
    "ExternalSamples": _external_samples,
    "MujocoDynamicsAdapter": _mujoco_adapter,
    "Randomizer": _randomizer,
    "Ranges": _ranges,
    "RobustVectorEnv": _robust_vector_env,
    "RobustWrapper": _robust_wrapper,
    "SignalVectorWrapper": _signal_wrapper,
    "SignalWrapper": _signal_wrapper,
    "Workers": _workers,
}
