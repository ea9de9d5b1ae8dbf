"""Automatic domain randomization (ADR)."""
