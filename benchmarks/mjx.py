"""What new draws at every episode cost in Playground's Go1 joystick task, as a share of a control step.

    python benchmarks/mjx.py [--worlds 8192]

The peer is Playground's own wrapper with the same shifts drawn only once, so both step a model that differs by world.
The actions are random and the episodes are short and out of step, so that some world is reset in nearly every step.
The target is under 5% on the CPU, and under 1% on a GPU with 8,192 worlds. Needs the extra `playground`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from harness import print_machine, print_table
from mujoco_playground import wrapper
from playground_go1 import go1

from simshift import ShiftSpec
from simshift.integrations.mjx import randomization_fn, wrap_env_fn

EPISODE_LENGTH = 100
# Playground's own ranges for this task.
SHIFTS = [
    ShiftSpec("dynamics", "uniform", params)
    for params in (
        {"param": "geom_friction", "index": "floor", "operation": "set", "low": 0.4, "high": 1.0},
        {"param": "dof_frictionloss", "index": "*_joint", "per_entity": True, "low": 0.9, "high": 1.1},
        {"param": "dof_armature", "index": "*_joint", "per_entity": True, "low": 1.0, "high": 1.05},
        {"param": "body_com", "index": "trunk", "operation": "add", "low": -0.05, "high": 0.05},
        {"param": "body_mass", "index": "all", "per_entity": True, "low": 0.9, "high": 1.1},
    )
]


def runner(step: Callable[[Any, Any], Any], state: Any, inputs: jax.Array) -> Callable[[], float]:
    """Return a function that goes on from the last state with all `inputs`, and returns the seconds for each."""
    compiled = jax.jit(lambda state: jax.lax.scan(lambda own, item: (step(own, item), None), state, inputs)[0])
    states = [jax.block_until_ready(compiled(state))]

    def run() -> float:
        start = time.perf_counter()
        states[0] = jax.block_until_ready(compiled(states[0]))
        return (time.perf_counter() - start) / len(inputs)

    run()
    return run


def main() -> int:
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=64 if on_cpu else 8192)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=25 if on_cpu else EPISODE_LENGTH, help="in each round")
    options = parser.parse_args()
    task, keys = go1(), jax.random.split(jax.random.PRNGKey(0), options.worlds)
    once = partial(randomization_fn(task.mj_model, SHIFTS), rng=keys)
    envs = {
        "once": wrapper.wrap_for_brax_training(task, EPISODE_LENGTH, randomization_fn=once),
        "ours": wrap_env_fn(SHIFTS)(task, EPISODE_LENGTH),
    }
    actions = jax.random.uniform(keys[0], (options.steps, options.worlds, task.action_size), minval=-1, maxval=1)
    ages = jax.random.randint(keys[0], [options.worlds], 0, EPISODE_LENGTH).astype(np.float32)
    start = jax.jit(envs["ours"].reset)(keys)
    states = {"once": {key: own for key, own in start.info.items() if "shift" not in key}, "ours": start.info}
    runs = {name: runner(envs[name].step, start.replace(info=states[name] | {"steps": ages}), actions) for name in envs}
    # The difference of two long times is noisy, so the redraws are also timed alone.
    randomizer = envs["ours"].randomizer
    ends = np.arange(4 * EPISODE_LENGTH)[:, None] % EPISODE_LENGTH == np.asarray(ages)
    runs["alone"] = runner(randomizer.resample, randomizer.init(keys), ends)
    runs["all"] = runner(randomizer.resample, randomizer.init(keys), np.ones_like(ends[:20]))
    times: dict[str, Any] = {name: [] for name in runs}
    for turn in range(options.rounds):
        for name in list(runs)[:: (-1) ** turn]:
            times[name].append(runs[name]())
    step = np.array(times["once"])
    shares = {
        "Whole steps with redraws, beyond those without": times["ours"] / step - 1,
        "The redraws alone": times["alone"] / step,
        "The redraws alone, if every world were reset in every step": times["all"] / step,
    }
    print_machine(
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {options.worlds:,} worlds; a control step takes "
        f"{np.median(step) * 1e3:.2f} ms; medians and quartiles of {options.rounds} interleaved rounds"
    )
    quartiles = [np.quantile(share, [0.5, 0.25, 0.75]) for share in shares.values()]
    rows = [[name, "{:.2%} ({:.2%} to {:.2%})".format(*own)] for name, own in zip(shares, quartiles, strict=True)]
    print_table(["Measure", "Share of a step"], rows)
    target, cost = 0.05 if on_cpu else 0.01, max(quartiles[0][0], quartiles[1][0])
    print(f"\nThe larger of the first two is {cost:.2%} (target: under {target:.0%})")
    return int(cost >= target)


if __name__ == "__main__":
    raise SystemExit(main())
