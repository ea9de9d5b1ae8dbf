"""How the rate grows with the number of threads, for randomized simshift, EnvPool and the bare batch step.

    python benchmarks/scaling.py [--threads 2 4 8 16] [--other-python PYTHON]

The rates are measured in interleaved rounds, as in `throughput.py`. The figures for 16 and 64 cores are projected from
the serial share by Amdahl's law. `--other-python` names a Python that has EnvPool's version of MuJoCo, and the bare
physics is timed in both versions. Exits with 1 if the serial share misses its target. Needs the extra `bench`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import envpool
import numpy as np
from harness import DYNAMICS, measure, median_ratio, print_machine, print_table
from throughput import TASKS, Bare

from simshift import make_robust_vec

MOST_SERIAL = 0.015
PROJECTED_CORES = (16, 64)


def ours(task: str, worlds: int, threads: int) -> Any:
    return make_robust_vec(task, worlds, DYNAMICS, seed=0, num_threads=threads)


def warmed_up(task: str, worlds: int, threads: int) -> Any:
    envs = ours(task, worlds, threads)
    envs.reset()
    envs.action_space.seed(0)
    for _ in range(60):
        envs.step(envs.action_space.sample())
    return envs


def rates_on(task: str, worlds: int, threads: int, rounds: int, steps: int) -> dict[str, np.ndarray]:
    contenders = {
        "envpool": lambda: envpool.make_gymnasium(task, num_envs=worlds, num_threads=threads, seed=0),
        "bare": lambda: Bare(ours(task, worlds, threads), threads),
        "simshift": lambda: ours(task, worlds, threads),
    }
    return measure(contenders, rounds, steps)


def serial_share(task: str, worlds: int, threads: int, steps: int) -> float:
    """Return the time of a step outside `Batch.step`, as a share of that time plus the CPU time inside it."""
    envs = warmed_up(task, worlds, threads)
    physics, inside, work, whole = envs.batch.step, 0.0, 0.0, 0.0

    def timed_physics(*arguments: Any) -> None:
        nonlocal inside, work
        start, cpu = time.perf_counter(), time.process_time()
        physics(*arguments)
        work += time.process_time() - cpu
        inside += time.perf_counter() - start

    envs.batch.step = timed_physics
    for actions in [envs.action_space.sample() for _ in range(steps)]:
        start = time.perf_counter()
        envs.step(actions)
        whole += time.perf_counter() - start
    envs.close()
    return (whole - inside) / (whole - inside + work)


def share_of_bare_rate(serial: float, cores: int) -> float:
    """Amdahl's law, for physics that scales perfectly."""
    return (1 - serial) / (1 - serial + serial * cores)


def speed_of_our_mujoco(task: str, worlds: int, other_python: str, rounds: int) -> tuple[float, str]:
    """Return how many times as fast this MuJoCo steps the same states as the other one, and the other's version."""
    envs, states, controls = warmed_up(task, worlds, 1), [], []
    for _ in range(4):
        envs.step(actions := envs.action_space.sample())
        states.append(np.hstack([envs.batch.qpos, envs.batch.qvel, envs.batch.qacc_warmstart]))
        controls.append(actions)
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "states.npz")
        np.savez(path, states=np.vstack(states), controls=np.vstack(controls), frame_skip=envs.task.frame_skip)
        command = [str(Path(__file__).with_name("bare_physics.py")), envs.template.fullpath, str(path)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        both = [
            stack.enter_context(subprocess.Popen([own, *command], **pipes)) for own in (sys.executable, other_python)
        ]

        def ask(process: Any) -> str:
            print(file=process.stdin)
            return process.stdout.readline().strip()

        versions = [ask(process) for process in both]
        seconds = np.array([[float(ask(process)) for process in both] for _ in range(rounds)])
    envs.close()
    return float(np.median(seconds[:, 1] / seconds[:, 0])), versions[1]


def with_mean(tasks: list[str], ratios: list[list[float]]) -> list[list[str]]:
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    rows = zip([*tasks, "Geometric mean"], [*ratios, means], strict=True)
    return [[task, *map("{:.2f}".format, row)] for task, row in rows]


def main() -> int:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--threads", type=int, nargs="+", default=[2**power for power in range(cores.bit_length())])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    parser.add_argument("--other-python", help="a Python with NumPy and EnvPool's version of MuJoCo")
    options = parser.parse_args()
    tasks, worlds, most = options.tasks, options.worlds, max(options.threads)

    print_machine(f"Measured, with {worlds} worlds: steps per second, and our rate as a multiple of each peer's")
    rows, leads = [], {}
    for threads in options.threads:
        for task in tasks:
            rates = rates_on(task, worlds, threads, options.rounds, options.steps)
            ratios = [median_ratio(rates, "simshift", peer) for peer in ("envpool", "bare")]
            medians = (f"{np.median(rates[name]):,.0f}" for name in ("simshift", "envpool", "bare"))
            rows.append([str(threads), task, *medians, *map("{:.2f}".format, ratios)])
            leads[task, threads] = ratios[0]
    print_table(["Threads", "Task", "simshift", "EnvPool", "Bare batch", "Against EnvPool", "Against the batch"], rows)

    print(f"\nThe serial share is measured with {most} threads. The other columns are projected, not measured.\n")
    rows, shares = [], [serial_share(task, worlds, most, 20 * options.steps) for task in tasks]
    for task, serial in zip(tasks, shares, strict=True):
        kept = [share_of_bare_rate(serial, count) for count in PROJECTED_CORES]
        # EnvPool is taken to scale perfectly.
        against = [leads[task, most] * own / share_of_bare_rate(serial, most) for own in kept]
        rows.append([task, f"{serial:.1%}", *map("{:.2f}".format, kept + against)])
    columns = [f"Against {peer}, {count} cores" for peer in ("the batch", "EnvPool") for count in PROJECTED_CORES]
    print_table(["Task", "Serial share", *columns], rows)

    if options.other_python:
        speeds = [speed_of_our_mujoco(task, worlds, options.other_python, options.rounds) for task in tasks]
        print(f"\nMeasured: our lead with {most} threads, split with the bare physics of MuJoCo {speeds[0][1]}\n")
        parts = [
            [leads[task, most], own, leads[task, most] / own] for task, (own, _) in zip(tasks, speeds, strict=True)
        ]
        print_table(["Task", "Against EnvPool", "From the newer MuJoCo", "From the rest"], with_mean(tasks, parts))
    return int(max(shares) > MOST_SERIAL)


if __name__ == "__main__":
    sys.exit(main())
