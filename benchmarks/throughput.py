"""Randomized simshift against its unrandomized peers and against the physics' own limit, in one run.

    python benchmarks/throughput.py

Every contender gets the same number of worlds, the same threads where it has any, and the same random actions. Rounds
are interleaved, and a ratio is the median of the rounds' ratios, with their quartiles. Exits with 1 if a target is
missed. Needs the extra `bench`.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import envpool
import gymnasium
import numpy as np
import psutil
from harness import DYNAMICS, measure, print_machine, print_table, timed
from mujoco.batch import Batch

from simshift import ShiftSpec, make_robust, make_robust_vec

TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
# Each comparison with its least geometric mean, and its least on any task.
TARGETS = {
    "EnvPool": (1.6, 1.0),
    "Gymnasium": (2.8, 0.0),
    "Bare batch": (0.0, 0.95),
    "No shifts": (0.0, 0.97),
    "Single": (0.0, 0.95),
}
# Tasks that are compared only with Gymnasium, each with its number of worlds and its least ratio.
OTHER_TASKS = {"Hopper-v4": (256, 2.5), "BipedalWalker-v3": (32, 1.3), "FetchPush-v4": (32, 1.3)}
MANY_WORLDS, MOST_GROWTH, MOST_START = 16_384, 1.15, 0.5


class Bare:
    """`Batch.step` alone, on the nominal model, from the states that ours passes through, in the worlds it steps."""

    def __init__(self, envs: Any, threads: int) -> None:
        self._envs, self._batch = envs, Batch(envs.task.model, envs.num_envs, threads)
        self.reset, self.close, self._ended = envs.reset, envs.close, np.zeros(envs.num_envs, dtype=bool)

    def seconds_for(self, stream: Sequence[np.ndarray]) -> float:
        starts, seconds = [], 0.0
        for actions in stream:
            starts.append((self._envs.batch.state.copy(), np.flatnonzero(~self._ended)))
            self._ended = np.logical_or(*self._envs.step(actions)[2:4])
        for (state, worlds), actions in zip(starts, stream, strict=True):
            self._batch.state[...], self._batch.ctrl = state, actions
            start = time.perf_counter()
            self._batch.step(worlds, self._envs.task.frame_skip)
            seconds += time.perf_counter() - start
        return seconds


class Single:
    """One environment that resets itself, behind as much of a vector environment as `measure` needs."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self.reset, self.close = env, env.reset, env.close
        self.action_space = gymnasium.vector.utils.batch_space(env.action_space, 1)

    def step(self, actions: np.ndarray) -> None:
        if any(self._env.step(actions[0])[2:4]):
            self._env.reset()


def against_gymnasium(task: str, worlds: int, ours: Callable[[], Any], rounds: int, steps: int) -> np.ndarray:
    """Return our rate in each round, as a multiple of that of Gymnasium's faster vector environment."""
    contenders = {
        # First, because it forks, which is only safe before the others start their threads.
        "async": lambda: gymnasium.make_vec(task, worlds, "async"),
        "sync": lambda: gymnasium.make_vec(task, worlds, "sync"),
        "simshift": ours,
    }
    rates = measure(contenders, rounds, steps)
    return rates["simshift"] / max(rates["sync"], rates["async"], key=np.median)


def other_task(task: str, threads: int, rounds: int, steps: int) -> np.ndarray:
    worlds = OTHER_TASKS[task][0]
    shifts = DYNAMICS
    if task.startswith("Bipedal"):
        # It has no gears.
        shifts = [DYNAMICS[0], ShiftSpec("dynamics", "uniform", {"param": "friction"})]
    elif task.startswith("Fetch"):
        # Its arm follows a target, and has no motors.
        shifts = DYNAMICS[:2]
    ours = partial(make_robust_vec, task, worlds, shifts, seed=0, num_threads=threads)
    # This imports the package that registers the task.
    make_robust(task).close()
    return against_gymnasium(task, worlds, ours, 3 * rounds, steps)


def ratios_on(task: str, worlds: int, threads: int, rounds: int, steps: int) -> tuple[float, dict[str, np.ndarray]]:
    """Return our median rate, and its ratio to each peer's in each round."""

    def ours(shifts: Any = DYNAMICS) -> Any:
        return make_robust_vec(task, worlds, shifts, seed=0, num_threads=threads)

    fast = {
        "envpool": lambda: envpool.make_gymnasium(task, num_envs=worlds, num_threads=threads, seed=0),
        "bare": lambda: Bare(ours(), threads),
        "plain": lambda: ours(None),
        "simshift": ours,
    }
    alone = {"plain": lambda: Single(gymnasium.make(task)), "simshift": lambda: Single(make_robust(task, DYNAMICS, 0))}
    # The close comparisons get more rounds.
    stock = against_gymnasium(task, worlds, ours, rounds, steps)
    rates, single = measure(fast, 5 * rounds, steps), measure(alone, 5 * rounds, 500)
    peers = {"EnvPool": rates["envpool"], "Bare batch": rates["bare"], "No shifts": rates["plain"]}
    ratios = {name: rates["simshift"] / theirs for name, theirs in peers.items()}
    ratios |= {"Gymnasium": stock, "Single": single["simshift"] / single["plain"]}
    return float(np.median(rates["simshift"])), ratios


def resident_bytes(worlds: int, threads: int, task: str = TASKS[0]) -> int:
    """Return the memory of a process that has stepped this many worlds."""
    envs = make_robust_vec(task, worlds, DYNAMICS, seed=0, num_threads=threads)
    envs.reset()
    envs.action_space.seed(0)
    timed(envs, [envs.action_space.sample()] * 30)
    gc.collect()
    return psutil.Process().memory_info().rss


def resident_in_new_process(*arguments: Any) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(resident_bytes, *arguments).result()


def growth(worlds: int, threads: int) -> dict[str, tuple[float, float]]:
    """Return the time and the memory for each world, with few worlds and with many."""
    sizes = [resident_in_new_process(count, threads) for count in (1, worlds, MANY_WORLDS)]
    both = [make_robust_vec(TASKS[0], count, DYNAMICS, seed=0, num_threads=threads) for count in (worlds, MANY_WORLDS)]
    times = []
    for envs in both:
        envs.reset()
        envs.action_space.seed(0)
    for steps in [30] + [1] * 9:
        streams = [
            [envs.action_space.sample() for _ in range(steps * repeats)]
            for envs, repeats in zip(both, (20, 1), strict=True)
        ]
        times.append(
            [timed(envs, stream) / len(stream) / envs.num_envs for envs, stream in zip(both, streams, strict=True)]
        )
    few, many = np.median(times[1:], axis=0) * 1e6
    return {"us": (few, many), "kB": ((sizes[1] - sizes[0]) / worlds / 1e3, (sizes[2] - sizes[0]) / MANY_WORLDS / 1e3)}


def start_up(*arguments: str) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=12, help="in each round")
    options = parser.parse_args()

    rows, medians = [], {name: [] for name in TARGETS}
    for task in options.tasks:
        rate, ratios = ratios_on(task, options.worlds, options.threads, options.rounds, options.steps)
        quartiles = {name: np.quantile(ratios[name], [0.5, 0.25, 0.75]) for name in TARGETS}
        rows.append([task, f"{rate:,.0f}", *("{:.2f} ({:.2f} to {:.2f})".format(*own) for own in quartiles.values())])
        for name, own in quartiles.items():
            medians[name].append(own[0])
    means = {name: statistics.geometric_mean(own) for name, own in medians.items()}
    missed = [name for name, (mean, each) in TARGETS.items() if means[name] < mean or min(medians[name]) < each]
    print_machine(f"{options.worlds} worlds, {options.threads} threads; our rate as a multiple of each peer's")
    print_table(
        ["Task", "Steps per second", *TARGETS],
        [*rows, ["Geometric mean", "", *(f"{own:.2f}" for own in means.values())]],
    )
    print()
    for task, (worlds, least) in OTHER_TASKS.items():
        own = np.quantile(other_task(task, options.threads, options.rounds, options.steps), [0.5, 0.25, 0.75])
        print("{} against Gymnasium, {} worlds: {:.2f} ({:.2f} to {:.2f})".format(task, worlds, *own))
        missed += [task] * bool(own[0] < least)
    for task in options.tasks:
        few, more = (resident_in_new_process(count, options.threads, task) for count in (256, 2048))
        print(f"kB for each further world of {task}: {(more - few) / (2048 - 256) / 1e3:.1f}")
    for unit, (few, many) in growth(options.worlds, options.threads).items():
        print(f"{unit} for each Hopper: {few:.1f} with {options.worlds} worlds, {many:.1f} with {MANY_WORLDS:,}")
        missed += [f"{unit} with many worlds"] * bool(many > MOST_GROWTH * few)
    for name, arguments in {
        "simshift --help": ("-m", "simshift", "--help"),
        "import simshift": ("-c", "import simshift"),
    }.items():
        print(f"{name}: {(seconds := start_up(*arguments)):.2f} s")
        missed += [name] * (seconds >= MOST_START)
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
