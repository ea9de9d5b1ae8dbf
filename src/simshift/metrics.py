"""The metrics that `simshift.evaluate` reports. They also work on episode returns from any other source."""

from simshift.analysis.metrics import condition_metrics, cvar, normalize, summary_metrics
from simshift.analysis.statistics import confidence_interval, iqm, paired_difference

__all__ = [
    "condition_metrics",
    "confidence_interval",
    "cvar",
    "iqm",
    "normalize",
    "paired_difference",
    "summary_metrics",
]
