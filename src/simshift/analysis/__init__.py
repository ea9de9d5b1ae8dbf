"""Policies, evaluation, metrics and result files."""
