"""Policies that `simshift.evaluate` and the `simshift` command can store and load."""

from simshift.analysis.mlp import MlpPolicy
from simshift.analysis.policies.sources import load_policy

__all__ = ["MlpPolicy", "load_policy"]
