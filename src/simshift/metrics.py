"""The metrics that `simshift.evaluate` reports, for returns from anywhere."""

from simshift.analysis.metrics import condition_metrics, cvar, normalize, summary_metrics

__all__ = ["condition_metrics", "cvar", "normalize", "summary_metrics"]
