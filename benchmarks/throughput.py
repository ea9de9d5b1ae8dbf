"""Randomized simshift against unrandomized Gymnasium and EnvPool, in one run.

    python benchmarks/throughput.py

Every contender gets the same number of worlds, the same threads where it has any, and the same random
actions. Rounds are interleaved, and a ratio is the median of the rounds' ratios. Exits with 1 if a target is
missed. Needs the extra `bench`.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import envpool
import gymnasium
import numpy as np
import psutil
from harness import DYNAMICS, measure, median_ratio, print_machine, print_table

from simshift import make_robust_vec

TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
MEAN_TARGET, EACH_TARGET = 2.5, 2.0


def contenders(task: str, worlds: int, threads: int) -> dict[str, Callable[[], Any]]:
    return {
        # First, because it forks, which is only safe before the others start their threads.
        "async": lambda: gymnasium.make_vec(task, worlds, "async"),
        "sync": lambda: gymnasium.make_vec(task, worlds, "sync"),
        "envpool": lambda: envpool.make_gymnasium(task, num_envs=worlds, num_threads=threads, seed=0),
        "simshift": lambda: make_robust_vec(task, worlds, DYNAMICS, seed=0, num_threads=threads),
    }


def resident_bytes(task: str, worlds: int, threads: int) -> int:
    """Return the memory of a process that has stepped this many worlds."""
    envs = make_robust_vec(task, worlds, DYNAMICS, seed=0, num_threads=threads)
    envs.reset()
    envs.action_space.seed(0)
    for _ in range(30):
        envs.step(envs.action_space.sample())
    gc.collect()
    return psutil.Process().memory_info().rss


def kilobytes_per_world(task: str, worlds: int, threads: int) -> float:
    """Return the growth from `worlds` to five times as many, each in a new process, for each added world."""
    sizes = []
    for count in (worlds, 5 * worlds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            sizes.append(pool.submit(resident_bytes, task, count, threads).result())
    return (sizes[1] - sizes[0]) / (4 * worlds) / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=25, help="in each round")
    options = parser.parse_args()

    rows, to_gymnasium, to_envpool = [], [], []
    for task in options.tasks:
        rates = measure(contenders(task, options.worlds, options.threads), options.rounds, options.steps)
        faster = max(("sync", "async"), key=lambda name: np.median(rates[name]))
        ratios = rates["simshift"] / rates[faster]
        to_gymnasium.append(median_ratio(rates, "simshift", faster))
        to_envpool.append(median_ratio(rates, "simshift", "envpool"))
        rows.append(
            [
                task,
                *(f"{np.median(rates[name]):,.0f}" for name in ("simshift", "sync", "async", "envpool")),
                f"{to_gymnasium[-1]:.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
                f"{to_envpool[-1]:.2f}",
                f"{kilobytes_per_world(task, options.worlds, options.threads):.0f}",
            ]
        )
    means = [statistics.geometric_mean(ratios) for ratios in (to_gymnasium, to_envpool)]
    rows.append(["Geometric mean", "", "", "", "", *(f"{mean:.2f}" for mean in means), ""])
    print_machine(f"{options.worlds} worlds, {options.threads} threads; steps per second")
    print_table(
        ["Task", "simshift", "Sync", "Async", "EnvPool", "x Gymnasium (range)", "x EnvPool", "kB per world"],
        rows,
    )
    met = means[0] >= MEAN_TARGET and min(to_gymnasium) >= EACH_TARGET
    print(f"\nTarget, {MEAN_TARGET} x Gymnasium overall and {EACH_TARGET} x on each: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
