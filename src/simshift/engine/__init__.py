"""Checks shifts, plans them and computes their values. This package does not write to a simulator."""
