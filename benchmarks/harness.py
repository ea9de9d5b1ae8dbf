"""What the benchmarks share: interleaved rounds, and their report."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import mujoco
import numpy as np

from simshift import ShiftSpec

# MuJoCo would print a deprecation warning for every HalfCheetah that is compiled.
mujoco.set_mju_user_warning(lambda text: "settotalmass" in text or print(text))

DYNAMICS = [
    ShiftSpec("dynamics", "uniform", {"param": "body_mass_inertia", "index": "all", "per_entity": True}),
    ShiftSpec("dynamics", "uniform", {"param": "geom_friction", "index": "all"}),
    ShiftSpec("dynamics", "uniform", {"param": "actuator_gear", "index": "all"}),
]
# Long enough for robots to fall and for episodes to fall out of step with each other.
_WARM_UP = 40


def timed(envs: Any, stream: Sequence[np.ndarray]) -> float:
    """Return the seconds that a vector environment takes for some steps. One that times itself has `seconds_for`."""
    if hasattr(envs, "seconds_for"):
        return envs.seconds_for(stream)
    start = time.perf_counter()
    for actions in stream:
        envs.step(actions)
    return time.perf_counter() - start


def measure(contenders: dict[str, Callable[[], Any]], rounds: int, steps: int) -> dict[str, np.ndarray]:
    """Return each vector environment's world steps per second in each round, on the same random actions."""
    built = {name: make() for name, make in contenders.items()}
    space, order = built["simshift"].action_space, np.random.default_rng(0)
    space.seed(0)
    rates: dict[str, list[float]] = {name: [] for name in built}
    for name, envs in built.items():
        # EnvPool takes its seed when it is made.
        envs.reset() if name == "envpool" else envs.reset(seed=0)
    for length in [_WARM_UP] + [steps] * rounds:
        stream = [space.sample() for _ in range(length)]
        # Whoever runs after a slow contender finds cold caches.
        for name in order.permutation(list(built)):
            rates[name].append(length * space.shape[0] / timed(built[name], stream))
    for envs in built.values():
        envs.close()
    return {name: np.array(values[1:]) for name, values in rates.items()}


def median_ratio(rates: dict[str, np.ndarray], ours: str, theirs: str) -> float:
    return float(np.median(rates[ours] / rates[theirs]))


def print_machine(setting: str) -> None:
    packages = ", ".join(f"{name} {version(name)}" for name in ("mujoco", "gymnasium", "numpy"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
    print(f"{setting}\n")


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(row)} |")
