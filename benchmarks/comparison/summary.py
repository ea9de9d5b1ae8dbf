"""The comparison's tables and its picture."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table
from matplotlib.figure import Figure
from scipy import stats

TASKS = {"Servo": "XL330 servo", "CartPole": "Cart-pole"}
METHODS = {"nominal": "Nominal", "wide": "Wide guess", "adr": "ADR", "doraemon": "DORAEMON", "fit": "Fitted ranges"}
_COLUMNS = ("Setting", "Return on the machine", "Minus nominal", "Minus the wide guess", "Minus the best")
_COLUMNS += ("On the nominal model", "Late gain")


def interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, and the ends of its 95% t interval."""
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return values.mean(), values.mean() - reach, values.mean() + reach


def _shown(values: np.ndarray) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*interval(values))


def report(results: list[dict[str, Any]], out: Path) -> None:
    """Print a table for each task, and write `results.json` and `comparison.png`."""
    figure = Figure((9, 2.9), layout="constrained")
    for panel, (task, title) in zip(figure.subplots(1, len(TASKS), sharey=True), TASKS.items(), strict=True):
        runs = {name: [own for own in results if (own["task"], own["method"]) == (task, name)] for name in METHODS}
        scores = {name: np.array([run["machine"] for run in own]) for name, own in runs.items()}
        best = max(scores, key=lambda name: scores[name].mean())
        rows = []
        for place, (name, own) in enumerate(scores.items()):
            differences = ["" if other == name else _shown(own - scores[other]) for other in ("nominal", "wide", best)]
            # The change of the training return over the last fifth of a run shows whether the run has converged.
            late = np.mean([run["curve"][-1] - run["curve"][-3] for run in runs[name]])
            at_nominal = np.mean([run["nominal"] for run in runs[name]])
            cells = [f"{runs[name][0]['setting']:g}", _shown(own), *differences, f"{at_nominal:.1f}", f"{late:.1f}"]
            rows.append([METHODS[name], *cells])
            mean, low, high = interval(own)
            panel.plot(own, np.full(len(own), place + 0.22), "|", color="0.4")
            panel.errorbar(mean, place, xerr=[[mean - low], [high - mean]], fmt="o", color="#0072B2", capsize=3)
        print()
        print_table([title, *_COLUMNS], rows)
        panel.set_yticks(range(len(METHODS)), METHODS.values())
        panel.set(title=title, ylim=(len(METHODS) - 0.4, -0.5))
        panel.grid(axis="x", alpha=0.3)
    figure.supxlabel("Return on the machine, of at most 100: the mean with its 95% interval, and each seed", size=10)
    figure.savefig(out / "comparison.png", dpi=110)
    (out / "results.json").write_text(json.dumps({"format": 1, "runs": results}))
    print(f"\nOne run takes {np.median([run['seconds'] for run in results]):.0f} s of one core.")
