"""What observation noise, action noise and a delay cost on the fast path.

    python benchmarks/signals.py

Exits with 1 if the shifted Hopper keeps less than the target share of the unshifted one's throughput.
"""

import argparse
import sys

import numpy as np
from harness import measure, median_ratio, print_machine, print_table

from simshift import ShiftSpec, make_robust_vec

SIGNALS = [
    ShiftSpec("observation", "gauss", {"sigma": 0.05}),
    ShiftSpec("action", "gauss", {"sigma": 0.05}),
    ShiftSpec("latency", "fixed", {"steps": 2}),
]
TARGET = 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    options = parser.parse_args()
    rates = measure(
        {
            "simshift": lambda: make_robust_vec("Hopper-v5", options.worlds, SIGNALS, seed=0),
            "unshifted": lambda: make_robust_vec("Hopper-v5", options.worlds, seed=0),
        },
        options.rounds,
        options.steps,
    )
    share = median_ratio(rates, "simshift", "unshifted")
    low, high = np.quantile(rates["simshift"] / rates["unshifted"], [0.25, 0.75])
    print_machine(f"Hopper-v5, {options.worlds} worlds; steps per second")
    speeds = [f"{np.median(rates[name]):,.0f}" for name in ("unshifted", "simshift")]
    print_table(
        ["Unshifted", "Shifted", "Share kept (quartiles)"],
        [[*speeds, f"{share:.1%} ({low:.1%} to {high:.1%})"]],
    )
    print(f"\nTarget, {TARGET:.0%}: {'met' if share >= TARGET else 'MISSED'}")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
