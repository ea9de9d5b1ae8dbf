"""Runs a plan as pure JAX functions."""
