"""How often the 90% intervals of `fit` hold the truth, on noisy logs that a plain loop has simulated.

    python benchmarks/fit_intervals.py [--trials 100]

Each trial has its own true values, commands and noise. The target is at least 80% for each unknown.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import print_table

import simshift

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from logged_arm import NAMES, record, write_log, write_model

VARY = {
    "damping": "dof_damping[shoulder]:=0:2",
    "friction": "dof_frictionloss[elbow]:=0:0.1",
    "kp": "actuator_kp[servo]:=2:20",
    "gear": "actuator_gear[motor]:=0.05:0.6",
    "delay_steps": "actuator_delay:=0:0.05",
}


def trial(seed: int) -> list[bool]:
    random = np.random.default_rng([seed, 1])
    truth = [*random.uniform([0.2, 0.005, 5, 0.15], [1, 0.03, 12, 0.35]), int(random.integers(1, 6))]
    rows = record(8, seed, 10 ** random.uniform(-3.5, -2.3), **dict(zip(VARY, truth, strict=True)))
    # Every other trial has no velocities.
    columns = [0, 1, 2, 5, 6] if seed % 2 else list(range(7))
    with tempfile.TemporaryDirectory() as work:
        log = write_log(Path(work) / "log.csv", rows[:, columns], [NAMES[at] for at in columns])
        results = simshift.fit(write_model(Path(work) / "arm.xml"), log, vary=list(VARY.values()), num_threads=1)
    truth[-1] *= 0.005
    return [row["interval"][0] <= own <= row["interval"][1] for row, own in zip(results["values"], truth, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    with ProcessPoolExecutor() as pool:
        counts = np.sum(list(pool.map(trial, range(trials))), axis=0)
    print_table(
        ["Unknown", f"Held, of {trials}"], [[name, str(own)] for name, own in zip(VARY.values(), counts, strict=True)]
    )
    return int(counts.min() < 0.8 * trials)


if __name__ == "__main__":
    raise SystemExit(main())
