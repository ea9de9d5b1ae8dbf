"""How the rate grows with the number of threads, for randomized simshift, EnvPool and the bare batch step.

    python benchmarks/scaling.py [--threads 2 4 8 16]

Each row is measured in interleaved rounds, as in `throughput.py`. Needs the extra `bench`.
"""

import argparse
import os
import statistics

import envpool
import numpy as np
from harness import DYNAMICS, measure, median_ratio, print_machine, print_table
from throughput import TASKS, Bare

from simshift import make_robust_vec


def rates_on(task: str, worlds: int, threads: int, rounds: int, steps: int) -> dict[str, np.ndarray]:
    def ours() -> object:
        return make_robust_vec(task, worlds, DYNAMICS, seed=0, num_threads=threads)

    contenders = {
        "envpool": lambda: envpool.make_gymnasium(task, num_envs=worlds, num_threads=threads, seed=0),
        "bare": lambda: Bare(ours(), threads),
        "simshift": ours,
    }
    return measure(contenders, rounds, steps)


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--threads", type=int, nargs="+", default=[2**power for power in range(cores.bit_length())])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    options = parser.parse_args()
    rows = []
    for threads in options.threads:
        leads = []
        for task in options.tasks:
            rates = rates_on(task, options.worlds, threads, options.rounds, options.steps)
            ratios = [median_ratio(rates, "simshift", peer) for peer in ("envpool", "bare")]
            rows.append([str(threads), task, f"{np.median(rates['simshift']):,.0f}", *map("{:.2f}".format, ratios)])
            leads.append(ratios)
        means = (f"{statistics.geometric_mean(own):.2f}" for own in zip(*leads, strict=True))
        rows.append([str(threads), "Geometric mean", "", *means])
    print_machine(f"{options.worlds} worlds; our rate as a multiple of each peer's")
    print_table(["Threads", "Task", "Steps per second", "EnvPool", "Bare batch"], rows)


if __name__ == "__main__":
    main()
