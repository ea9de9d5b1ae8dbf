"""A million randomized resets, watched for drift and for growth of memory.

    python benchmarks/soak.py

Exits with 1 if the values drift, or the process grows by 5 MB or more after its first 5% of the resets.
"""

import gc

import numpy as np
import psutil
from harness import DYNAMICS, print_machine
from scipy import stats

from simshift import ShiftSpec, make_robust_vec
from simshift.adapters import get_adapter

WORLDS, ROUNDS, MOST_GROWTH = 250, 4000, 5e6
SHIFTS = [
    *DYNAMICS,
    ShiftSpec("dynamics", "translate", {"param": "body_pos_xyz", "index": "foot", "offset": [0.01, 0, 0]}),
    ShiftSpec("dynamics", "push", {"interval": 2, "duration": 1}),
    ShiftSpec("latency", "buffer", {"high": 3}),
    ShiftSpec("observation", "gauss", {"sigma": 0.01}),
]


def fields(model: object) -> dict[str, bytes]:
    values = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    return {name: value.tobytes() for name, value in values.items() if isinstance(value, np.ndarray)}


def sizes() -> np.ndarray:
    """Return the resident and the mapped bytes. The first alone falls when the system pages something out."""
    gc.collect()
    return np.array(psutil.Process().memory_info()[:2])


def main() -> int:
    envs = make_robust_vec("Hopper-v5", WORLDS, SHIFTS, seed=0)
    nominal, actions = envs.get_model(0), np.zeros(envs.action_space.shape)
    envs.reset(seed=0)
    first, masses = fields(envs.get_model(7)), []
    for number in range(ROUNDS):
        envs.reset()
        envs.step(actions)
        if number == ROUNDS // 20:
            before = sizes()
        if number >= ROUNDS - 10:
            masses.append(envs.batch.expanded("body_mass")[:, 1:] / nominal.body_mass[1:])
    growth, fit = max(sizes() - before), stats.kstest(np.ravel(masses), stats.uniform(0.8, 0.4).cdf).pvalue
    envs.reset(seed=0)
    repeats = fields(envs.get_model(7)) == first
    get_adapter(envs).reset_all()
    restores = fields(envs.get_model(7)) == fields(nominal)
    print_machine(f"{WORLDS * ROUNDS:,} resets of Hopper-v5 under {len(SHIFTS)} shifts, each with one step")
    print(
        f"The first seed gives the same model, bit for bit: {repeats}\nThe nominal comes back, bit for bit: {restores}"
    )
    print(f"The last 10,000 masses against their distribution: p = {fit:.2f}\nGrowth: {growth / 1e6:.2f} MB")
    return int(not (repeats and restores and fit > 1e-3 and growth < MOST_GROWTH))


if __name__ == "__main__":
    raise SystemExit(main())
