"""How often the 95% intervals hold the truth, by simulation.

python benchmarks/intervals.py
"""

from collections.abc import Callable

import numpy as np
from harness import print_table

from simshift.analysis.statistics import Estimate, estimate, rate, tail_estimate, tail_mean
from simshift.metrics import confidence_interval, iqm, paired_difference

TRIALS = 1000
Draw = Callable[..., np.ndarray]
RANDOM = np.random.default_rng(0)
RETURNS: dict[str, Draw] = {
    "Normal": lambda *shape: RANDOM.normal(0, 1, shape),
    "Skewed": lambda *shape: -RANDOM.gamma(2, 0.7, shape),
    "Falls in 30%": lambda *shape: RANDOM.normal(0, 0.3, shape) - 2 * (RANDOM.random(shape) < 0.3),
}
# Mean returns along an axis.
CURVE = np.array([-1.5, -0.5, 0, -0.3, -2.5])[:, None]


def cases(draw: Draw) -> dict[str, tuple[Callable[[], Estimate], float]]:
    many = draw(2_000_000)
    mean = many.mean()

    def runs() -> np.ndarray:
        return RANDOM.normal(0, 1, (3, 1)) + draw(3, 20)

    def on_curve(statistic: Callable[[np.ndarray], np.ndarray]) -> Callable[[], Estimate]:
        return lambda: estimate(lambda own: statistic(own.mean(axis=-1))[..., None], (CURVE + draw(5, 20))[None])[0]

    return {
        "Mean, 20 episodes": (lambda: confidence_interval(draw(20)), mean),
        "Interquartile mean, 20": (lambda: confidence_interval(draw(20), iqm), iqm(many)),
        "CVaR, 100": (lambda: tail_estimate(estimate(tail_mean, draw(1, 1, 100))[0], 100), tail_mean(many)),
        "CVaR, 500": (lambda: tail_estimate(estimate(tail_mean, draw(1, 1, 500))[0], 500), tail_mean(many)),
        "Success rate, 20": (lambda: rate(1.0 * (draw(1, 1, 20) > -1)), np.mean(many > -1)),
        "Worst of 5 conditions": (on_curve(lambda means: means.min(axis=-1)), mean + CURVE.min()),
        "Area under their curve": (on_curve(np.trapezoid), np.trapezoid(mean + CURVE[:, 0])),
        "Paired difference, 20": (lambda: paired_difference((luck := draw(20)) + draw(20), luck + draw(20)), 0),
        "Mean of 3 training runs": (lambda: confidence_interval(runs() + draw(20)), 2 * mean),
        "Difference of two such methods": (lambda: paired_difference(runs(), runs()), 0),
    }


def main() -> None:
    rows: dict[str, list[str]] = {}
    for draw in RETURNS.values():
        for name, (interval, truth) in cases(draw).items():
            held = np.mean([low <= truth <= high for _, low, high in (interval() for _ in range(TRIALS))])
            rows.setdefault(name, []).append(f"{held:.0%}")
    print_table(["Statistic", *RETURNS], [[name, *shares] for name, shares in rows.items()])


if __name__ == "__main__":
    main()
