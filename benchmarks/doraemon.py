"""DORAEMON on a task whose truth is known, and the time of one large update.

    python benchmarks/doraemon.py

An episode succeeds only while one mass is within a band, and gravity is harmless. The truth comes from a scan of all
Beta distributions with SciPy. Exits with 1 if a target is missed.
"""

import sys
import time
from typing import Any

import mujoco
import numpy as np
from harness import print_machine, print_table
from mujoco.batch import Batch
from scipy import stats

from simshift import DORAEMON, ShiftSpec

BAND, SEEDS, UPDATES = (0.95, 1.2), 10, 100
MOST_RATE_ERROR, MOST_SECONDS = 0.04, 1.0


def in_loop(masses: int, episodes: int, seed: int, **settings: Any) -> tuple[DORAEMON, Any]:
    bodies = "".join(f'<body name="{at}"><joint type="slide"/><geom size="1"/></body>' for at in range(masses))
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    parameters = {f"mass{at}": {"param": "body_mass", "index": str(at)} for at in range(masses)}
    shifts = [
        ShiftSpec("dynamics", "uniform", {**own, "low": 0.5, "high": 1.5}, name=name)
        for name, own in (parameters | {"gravity": {"param": "gravity"}}).items()
    ]
    method = DORAEMON(shifts, threshold=1, episodes_per_update=episodes, seed=seed, **settings)
    return method, method.randomizer(Batch(model, episodes))


def one_update(method: DORAEMON, randomizer: Any) -> float:
    """Return the seconds of `report`, which updates the distributions and draws the next episode of every world."""
    randomizer.resample()
    mass = randomizer.values["mass0"]
    start = time.perf_counter()
    method.report(None, (BAND[0] <= mass) & (mass <= BAND[1]))
    return time.perf_counter() - start


def rate_of(family: Any) -> Any:
    return family.cdf(BAND[1] - 0.5) - family.cdf(BAND[0] - 0.5)


def main() -> int:
    rows, has_missed = [], False
    grid = np.reshape(np.meshgrid(*[np.geomspace(1, 50, 250)] * 2), (2, -1))
    rates, entropies = rate_of(stats.beta(*grid)), stats.beta(*grid).entropy()
    for asked in (0.5, 0.8):
        ends = []
        for seed in range(SEEDS):
            method, randomizer = in_loop(1, 500, seed, success_rate=asked)
            for _ in range(UPDATES):
                one_update(method, randomizer)
            mass, gravity = (stats.beta(*own) for own in method.distributions.values())
            ends.append([rate_of(mass), mass.entropy(), gravity.entropy()])
        spans = [f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in np.transpose(ends)]
        rows.append([str(asked), spans[0], spans[1], f"{entropies[rates >= asked].max():.3f}", spans[2]])
        has_missed |= abs(np.mean(ends, 0)[0] - asked) > MOST_RATE_ERROR
    print_machine(f"The mean and the extremes of {SEEDS} seeds, after {UPDATES} updates of 500 episodes")
    print_table(["Asked rate", "True rate", "Entropy", "Best entropy", "Entropy of the harmless parameter"], rows)

    method, randomizer = in_loop(49, 10_000, 0)
    seconds = [one_update(method, randomizer) for _ in range(60)]
    print(f"\n50 parameters and 10,000 episodes: median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    return int(has_missed or max(seconds) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
