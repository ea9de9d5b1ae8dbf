"""The standard grid against a plain Gymnasium loop with the same policy and episodes, and with ten times as many.

    python benchmarks/evaluation.py

The plain loop edits its model by hand. Ours includes its checks and statistics. Exits with 1 if a target is missed.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import mujoco
import numpy as np
from harness import print_machine

from simshift import evaluate
from simshift.formats.grid import standard_grid
from simshift.policies import load_policy

POLICY, EPISODES, TARGET = "hopper-nominal", 20, 3.0
MOST_TIME, MOST_BYTES = 11.0, 4000


def plain_loop() -> float:
    policy, returns = load_policy(POLICY), []
    for condition in standard_grid().conditions:
        env = gymnasium.make("Hopper-v5")
        model = env.unwrapped.model
        arrays = {"gravity": model.opt.gravity, "morphology": model.body_pos, "gear": model.actuator_gear}
        if condition.axis:
            arrays[condition.axis] *= condition.severity
            mujoco.mj_setConst(model, env.unwrapped.data)
        for seed in range(10000, 10000 + EPISODES):
            observation, total, done = env.reset(seed=seed)[0], 0.0, False
            while not done:
                observation, reward, terminated, truncated, _ = env.step(policy(observation))
                total, done = total + float(reward), terminated or truncated
            returns.append(total)
    return float(np.mean(returns))


def ours(episodes: int) -> tuple[float, float, int]:
    """Return the mean return, the seconds, and the process's peak memory in bytes."""
    start = time.perf_counter()
    mean = evaluate("Hopper-v5", POLICY, episodes=episodes)["policies"][POLICY]["summary"]["return_mean_avg"]
    return mean, time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(episodes: int) -> tuple[float, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(ours, episodes).result()


def main() -> int:
    mean, before, peak = in_new_process(EPISODES)
    start = time.perf_counter()
    theirs, plain = plain_loop(), time.perf_counter() - start
    seconds = (before + in_new_process(EPISODES)[1]) / 2
    _, longer, higher = in_new_process(10 * EPISODES)
    each = (higher - peak) / (9 * 25 * EPISODES)
    print_machine(f"25 conditions of {EPISODES} episodes; mean return {mean:.1f}, and {theirs:.1f} in the plain loop")
    print(f"simshift {seconds:.1f} s (before and after), plain loop {plain:.1f} s: {plain / seconds:.2f} times as fast")
    print(f"Ten times the episodes: {longer / seconds:.1f} times as long, and {(higher - peak) / 1e6:.1f} MB more")
    return int(plain / seconds < TARGET or longer / seconds > MOST_TIME or each > MOST_BYTES)


if __name__ == "__main__":
    raise SystemExit(main())
