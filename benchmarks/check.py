"""The time that `simshift check` takes for ten shifts on Humanoid, from the start of the process.

    python benchmarks/check.py

Exits with 1 at 10 seconds or more. Beside it stands how many plain Gymnasium steps take as long.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
from harness import DYNAMICS, print_machine

from simshift import ShiftSpec

TARGET, ROUNDS = 10.0, 5
SHIFTS = [
    *DYNAMICS,
    ShiftSpec("dynamics", "uniform", {"param": "gravity"}),
    *(ShiftSpec("dynamics", "uniform", {"param": name, "index": "all"}) for name in ("dof_damping", "dof_armature")),
    ShiftSpec("dynamics", "gauss", {"param": "body_com", "index": "torso", "operation": "add", "sigma": 0.01}),
    ShiftSpec("dynamics", "push", {"force": 100}),
    ShiftSpec("observation", "gauss", {"sigma": 0.01}),
    ShiftSpec("latency", "buffer", {"high": 2}),
]


def plain_rate() -> float:
    env = gymnasium.make("Humanoid-v5")
    env.reset(seed=0)
    start = time.perf_counter()
    for _ in range(2000):
        if env.step(env.action_space.sample())[2]:
            env.reset()
    return 2000 / (time.perf_counter() - start)


def main() -> int:
    times, steps = [], []
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "shifts.json")).write_text(json.dumps([spec.to_dict() for spec in SHIFTS]))
        for _ in range(ROUNDS):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "simshift", "check", "Humanoid-v5", path], check=True, capture_output=True
            )
            times.append(time.perf_counter() - start)
            steps.append(times[-1] * plain_rate())
    print_machine(f"Medians of {ROUNDS} runs")
    median = statistics.median(times)
    print(
        f"{median:.1f} s ({min(times):.1f} to {max(times):.1f}), as long as {statistics.median(steps):,.0f} plain steps"
    )
    return int(median >= TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
