"""Support for tasks that were written for other libraries, or for an older MuJoCo."""

import inspect
import re
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from simshift.envs.layer import stack_of
from simshift.spec.errors import ShiftError, ShiftWarning, warn
from simshift.spec.shift import ShiftSpec

# Packages that register their tasks when they are imported, each with the prefixes of its task names.
_PROVIDERS = {
    "gymnasium_robotics": ("Fetch", "Hand", "Adroit", "PointMaze", "AntMaze", "FrankaKitchen"),
    "shimmy": ("dm_control/",),
}
_CAR_SCALES: dict[str, dict[str, Any]] = {
    "friction_scale": {"param": "friction"},
    "engine_power_scale": {"param": "engine_power"},
    "morphology_scale": {"param": "body_scale"},
    "mass_scale": {"param": "geom_density", "index": "all"},
}
# The attributes that RobustRLlib's tasks have and Gymnasium's lack, by the prefix of the task's name.
_ATTRIBUTES = {
    "CarRacing": _CAR_SCALES,
    "LunarLander": {name: {"param": name, "operation": "set"} for name in ("main_engine_power", "side_engine_power")},
}
_OLD_FETCH = re.compile(r"Fetch(Reach|Push|Slide|PickAndPlace)(Dense)?-v3")


def load_provider(env_id: Any) -> None:
    """Import the installed package that provides a task, and patch it for this version of MuJoCo."""
    name = str(getattr(env_id, "id", env_id)).rpartition(":")[2]
    for package, prefixes in _PROVIDERS.items():
        if name.startswith(prefixes) and find_spec(package):
            import_module(package)
            if package == "gymnasium_robotics":
                mend_gymnasium_robotics()


def mend_gymnasium_robotics() -> None:
    """Let Gymnasium-Robotics 1.4.2 run on MuJoCo 4.2. `make_robust` calls this itself.

    One of its modules asserts `joint_type in (mjJNT_HINGE, mjJNT_SLIDE)`. That fails, because MuJoCo's enums do not
    equal NumPy integers. This function gives that module plain integers instead, and changes nothing else.
    """
    import mujoco

    patched = ModuleType("mujoco")
    kinds = SimpleNamespace(**{kind: int(value) for kind, value in mujoco.mjtJoint.__members__.items()})
    vars(patched).update(vars(mujoco), mjtJoint=kinds)
    vars(import_module("gymnasium_robotics.utils.mujoco_utils"))["mujoco"] = patched


def _replacement_task(env_id: Any, make_kwargs: Mapping[str, Any]) -> Any:
    """Return the task that replaces a task from RobustRLlib's fork of Gymnasium, or else `env_id` itself."""
    if not isinstance(env_id, str):
        return env_id
    lacks_model = env_id.startswith("Pusher") and make_kwargs.get("xml_file") == "pusher_r.xml"
    if (env_id == "Pusher-v5s" and env_id not in gymnasium.registry) or (lacks_model and not _has_pusher_model()):
        raise ShiftError(
            "Pusher-v5s and its model pusher_r.xml are RobustRLlib's own, and Gymnasium has neither. Use 'Pusher-v5', "
            "either with its stock model or with xml_file set to the full path of your copy of pusher_r.xml."
        )
    if env_id == "CarRacing-v2":
        newer, difference = "CarRacing-v3", "in which finishing the lap terminates the episode"
    elif _OLD_FETCH.fullmatch(env_id):
        if not find_spec("gymnasium_robotics"):
            raise ShiftError(f"{env_id} needs Gymnasium-Robotics; pip install gymnasium-robotics")
        load_provider(env_id)
        newer, difference = env_id.replace("-v3", "-v4"), "whose episodes start from the state that its manual gives"
    else:
        return env_id
    if env_id in gymnasium.registry:
        return env_id
    warn(ShiftWarning(f"Gymnasium has no {env_id}; using {newer.rpartition('-')[2]}, {difference}."))
    return newer


def _has_pusher_model() -> bool:
    """Whether the user has put RobustRLlib's model where Gymnasium looks for a bare file name."""
    return Path(gymnasium.__file__).parent.joinpath("envs/mujoco/assets/pusher_r.xml").exists()


def attribute_shifts(env_id: str, ranges: Mapping[str, tuple[float, float]]) -> list[ShiftSpec]:
    """Return a shift for each attribute in `ranges` that only RobustRLlib's version of a task has.

    Each shift has the name of its attribute.
    """
    addresses = next((by_name for task, by_name in _ATTRIBUTES.items() if env_id.startswith(task)), {})
    return [
        ShiftSpec("dynamics", "uniform", {**addresses[name], "low": low, "high": high}, name=name)
        for name, (low, high) in ranges.items()
        if name in addresses
    ]


def car_scales(env_id: Any, make_kwargs: dict[str, Any]) -> tuple[Any, list[ShiftSpec], dict[str, Any]]:
    """Translate a RobustRLlib task. Return the task to make, shifts for CarRacing's scales, and the other arguments."""
    env_id = _replacement_task(env_id, make_kwargs)
    if not (isinstance(env_id, str) and env_id.startswith("CarRacing")):
        return env_id, [], make_kwargs
    scales = [
        ShiftSpec("dynamics", "scale", {**address, "factor": make_kwargs[name]}, name=name)
        for name, address in _CAR_SCALES.items()
        if make_kwargs.get(name, 1.0) != 1.0
    ]
    return env_id, scales, {key: value for key, value in make_kwargs.items() if key not in _CAR_SCALES}


def repeatable_seed(task: Any, seed: int | None, last_seed: int | None) -> int | None:
    """Return the seed to give the reset of an unwrapped task, so that equal seeds give equal episodes.

    Metaworld and robosuite ignore that seed, so their generators are seeded here. gym-aloha takes new entropy at
    each reset that has none.
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(task).__mro__}
    if seed is None:
        return last_seed if "gym_aloha" in packages else None
    if "metaworld" in packages:
        task.seed(seed)
    elif "robosuite" in packages and hasattr(task, "rng"):
        # The objects that place things share this generator, so it must stay the same object.
        task.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    return seed


class RobustInput(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Gives plain actions to a task whose `step` takes `robust_input`, with its built-in perturbations off."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._config = SimpleNamespace(
            noise_factor="none",
            noise_type="none",
            noise_mu=0.0,
            noise_sigma=0.0,
            noise_shift=0.0,
            env_robosuite_robust="none",
        )

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        return self.env.step({"action": action, "robust_config": self._config})


def as_gymnasium(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Return an environment that takes plain actions: `env` itself, unless its task takes `robust_input`."""
    stack = list(stack_of(env))
    try:
        first = next(iter(inspect.signature(stack[-1].step).parameters), None)
    except (TypeError, ValueError):
        return env
    return (
        RobustInput(env)
        if first == "robust_input" and not any(isinstance(layer, RobustInput) for layer in stack)
        else env
    )
