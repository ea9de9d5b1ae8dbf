"""This checkout against another version of simshift, on the work of throughput.py, signals.py and device.py.

    git worktree add ../released COMMIT && python benchmarks/against.py ../released/src

Each version runs in a process of its own, and the two take turns. A ratio above 1 means that this checkout is faster.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
# A case is slower beyond noise if even the upper quartile of its ratios is below this.
LEAST_RATIO = 0.98
Work = Callable[[], Any]


def vector(task: str, shifts: str) -> Work:
    import harness
    import signals

    from simshift import make_robust_vec

    envs = make_robust_vec(task, 256, harness.DYNAMICS if shifts == "dynamics" else signals.SIGNALS, seed=0)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    stream = [envs.action_space.sample() for _ in range(6)]
    return lambda: [envs.step(actions) for actions in stream]


def single(task: str) -> Work:
    import harness

    from simshift import make_robust

    env = make_robust(task, harness.DYNAMICS, seed=0)
    env.reset(seed=0)
    env.action_space.seed(0)
    stream = [env.action_space.sample() for _ in range(300)]
    return lambda: [env.reset() for action in stream if any(env.step(action)[2:4])]


def on_warp(solver: str, worlds: int) -> Work:
    from unittest import mock

    import device
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    subject, everywhere = getattr(device, solver)(worlds), wp.ones(worlds, dtype=wp.bool)
    # As in device.py, the solver's own refresh is left out.
    with mock.patch.object(*subject.refresh):
        launch = device.graph(lambda: subject.randomizer.resample(everywhere))
    # The graph uses the subject's arrays, so the subject must stay alive.
    return lambda: ([launch() for _ in range(20)], wp.synchronize(), subject)


CASES: dict[str, Callable[[], Work]] = {
    **{f"256 worlds of {task}": partial(vector, task, "dynamics") for task in TASKS},
    "One Hopper-v5": partial(single, "Hopper-v5"),
    "256 Hoppers with signal shifts": partial(vector, "Hopper-v5", "signals"),
    "Draw and write on Steel, 1,024 worlds": partial(on_warp, "steel", 1024),
    "Draw and write on MuJoCo Warp, 1,024 worlds": partial(on_warp, "mujoco_on_warp", 1024),
}


def serve(source: str, pipe: Connection) -> None:
    """Build the case that is named, and then time one round of it for each `None` that is received."""
    sys.path.insert(0, source)
    import simshift

    assert Path(simshift.__file__).is_relative_to(source)
    while (message := pipe.recv()) != "stop":
        if message is not None:
            work = CASES[message]()
            for _ in range(7):
                work()
        start = time.perf_counter()
        work()
        pipe.send(time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the folder `src` of the other version")
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    options = parser.parse_args()
    context, pipes = multiprocessing.get_context("spawn"), []
    for source in (Path(__file__).parent.parent / "src", options.other):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(str(source.resolve()), theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)

    print("| Case | Speed, as a ratio to the other version (quartiles) |\n|---|---|")
    slower = []
    for name in (name for name in CASES if options.only in name):
        for pipe in pipes:
            pipe.send(name)
        for pipe in pipes:
            pipe.recv()
        seconds = np.zeros((options.rounds, 2))
        for row in range(options.rounds):
            for version in (row % 2, 1 - row % 2):
                pipes[version].send(None)
                seconds[row, version] = pipes[version].recv()
        low, median, high = np.quantile(seconds[:, 1] / seconds[:, 0], [0.25, 0.5, 0.75])
        print(f"| {name} | {median:.3f} ({low:.2f} to {high:.2f}) |", flush=True)
        slower += [name] if high < LEAST_RATIO else []
    for pipe in pipes:
        pipe.send("stop")
    print(f"\nSlower beyond noise: {', '.join(slower) or 'none'}")
    return bool(slower)


if __name__ == "__main__":
    sys.exit(main())
