"""A conformance check for adapters, to call from your own tests."""

from simshift.analysis.conformance import check_adapter

__all__ = ["check_adapter"]
