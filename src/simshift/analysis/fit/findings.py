"""Turns what a fit has found into the plain data of its results."""

from typing import Any

import numpy as np

from simshift.analysis.fit.advice import advice_for
from simshift.analysis.fit.comparison import Comparison, far_off
from simshift.analysis.fit.identifiability import IDENTIFIED, TOGETHER, Certainty
from simshift.analysis.fit.unknowns import Unknowns
from simshift.core.arrays import Floats

# A value is at a bound if it is within this share of the bounds.
_AT_BOUND = 0.002


def rounded(unknowns: Unknowns, values: Floats) -> Floats:
    """Round to the six digits that an MJCF keeps."""
    return np.clip(np.vectorize(lambda value: float(f"{value:.6g}"))(values), unknowns.low, unknowns.high)


def described_values(unknowns: Unknowns, known: Certainty, best: Floats, ends: Floats) -> list[dict[str, Any]]:
    """Return an entry for each unknown."""
    intervals, described = rounded(unknowns, unknowns.values(known.intervals)), []
    for at, (row, verdict) in enumerate(zip(unknowns.rows, known.verdicts, strict=True)):
        side = "low" if known.point[at] < _AT_BOUND else "high" if known.point[at] > 1 - _AT_BOUND else None
        described.append(
            {key: getattr(row, key) for key in ("name", "label", "param", "operation", "unit", "nominal")}
            | {
                "bounds": [row.low, row.high],
                "value": float(best[at]),
                "interval": intervals[:, at].tolist(),
                "range": ends[:, at].tolist(),
                "verdict": verdict,
                "at_bound": side if verdict in (IDENTIFIED, TOGETHER) else None,
                "reason": row.why_inert,
                "advice": None if verdict == IDENTIFIED else advice_for(row.param),
            }
        )
    return described


def judged_logs(trained: Comparison, tested: Comparison | None, odd_logs: set[str]) -> list[dict[str, Any]]:
    """Return an entry for each log. `odd_logs` are those that would need values of their own."""
    logs = [log | {"role": "training"} for log in trained.logs()]
    logs += [log | {"role": "test"} for log in (tested.logs() if tested else ())]
    return [
        log | {"disagrees": bool(is_far or log["name"] in odd_logs)}
        for log, is_far in zip(logs, far_off(logs, "fitted"), strict=True)
    ]
